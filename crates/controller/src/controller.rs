//! Describing a controller.

use std::{any::TypeId, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::{Resource, core::ClusterResourceScope};
use seedlet_supervisor::{Seed, SeedHandle, status::Mode};
use seedlet_watch::ObjectKey;
use serde::de::DeserializeOwned;

use crate::{
    GardenObjects, SeedObjects, Target,
    subscription::{Cluster, Inbox, Subscription, subscribe},
    target::Writer,
};

/// What to reconcile. It names an object and no event, so read the state and act on that.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The seed's name.
    pub seed: String,
    /// The object, which may be gone.
    pub key: ObjectKey,
}

/// When to reconcile a key again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next {
    /// When something changes.
    OnChange,
    /// Then too, and at the latest after this long.
    After(Duration),
}

type Trigger = Box<dyn Fn(&Arc<Writer>, &Inbox, Option<&Parent>) -> Box<dyn Subscription> + Send + Sync>;
type UidOf = dyn Fn(&str, &ObjectKey) -> Option<String> + Send + Sync;
type Leave = Box<dyn Fn(Target) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>;

/// The kind that a controller is for.
#[derive(Clone)]
pub(crate) struct Parent {
    group: String,
    kind: String,
    is_namespaced: bool,
    /// The uid that a seed's cache has for a key.
    pub uid_of: Arc<UidOf>,
}

/// Builds a [`Worker`](seedlet_supervisor::Worker) that reconciles keys on each seed.
///
/// A seed that cannot be reached keeps its keys waiting, and takes no slot from the others. A seed that leaves drops
/// them, and a rotation of its credentials keeps them.
#[must_use]
pub struct Controller {
    pub(crate) name: &'static str,
    pub(crate) triggers: Vec<Trigger>,
    pub(crate) parent: Option<Parent>,
    pub(crate) is_wanted: Box<dyn Fn(&Seed) -> bool + Send + Sync>,
    pub(crate) per_seed: usize,
    pub(crate) in_all: usize,
    pub(crate) mode: Mode,
    pub(crate) leave: Option<Leave>,
}

impl Controller {
    /// `name` shows in the status, and marks what it applies. It must be a valid label value.
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            triggers: Vec::new(),
            parent: None,
            is_wanted: Box::new(|_| true),
            per_seed: 4,
            in_all: 256,
            mode: Mode::Write,
            leave: None,
        }
    }

    /// Reconciles each of these objects whenever it changes, and when it is deleted.
    pub fn for_each<K>(mut self, objects: &SeedObjects<K>) -> Self
    where
        K: Resource<DynamicType = (), Scope: 'static> + DeserializeOwned + Send + Sync + 'static,
    {
        let is_namespaced = TypeId::of::<K::Scope>() != TypeId::of::<ClusterResourceScope>();
        let parents = objects.clone();
        self.parent = Some(Parent {
            group: K::group(&()).into(),
            kind: K::kind(&()).into(),
            is_namespaced,
            uid_of: Arc::new(move |seed, key| parents.get(seed, key).known().ok()??.meta().uid.clone()),
        });
        self.on_seed(objects, |key, _, _, _| vec![key.clone()])
    }

    /// When one of these changes, reconciles the keys that [applied](Target::apply) it, or else its controlling owner.
    pub fn owns<C>(self, children: &SeedObjects<C>) -> Self
    where
        C: Resource + DeserializeOwned + Send + Sync + 'static,
    {
        self.on_seed(children, |key, child, writer, parent| {
            let mut keys = writer.requesters_of(key, child.meta());
            if keys.is_empty() {
                keys.extend(parent.and_then(|parent| parent.of(child.meta())));
            }
            keys
        })
    }

    /// When one of these changes, reconciles the keys that `map` gives for it, before and after.
    pub fn watches<K>(
        self,
        objects: &SeedObjects<K>,
        map: impl Fn(&K) -> Vec<ObjectKey> + Send + Sync + 'static,
    ) -> Self
    where
        K: DeserializeOwned + Send + Sync + 'static,
    {
        self.on_seed(objects, move |_, object, _, _| map(object))
    }

    /// The same for objects of the garden, on each seed. `map` is also asked when the seed's labels change.
    pub fn watches_garden<K>(
        mut self,
        objects: &GardenObjects<K>,
        map: impl Fn(&K, &SeedHandle) -> Vec<ObjectKey> + Send + Sync + 'static,
    ) -> Self
    where
        K: DeserializeOwned + Send + Sync + 'static,
    {
        let cache = objects.0.clone();
        let map = Arc::new(map);
        self.triggers.push(Box::new(move |writer, inbox, _| {
            let map = map.clone();
            let seed = writer.context.seed().clone();
            subscribe(cache.clone(), Cluster::Garden, inbox, move |_, object| {
                map(object, &seed)
            })
        }));
        self
    }

    /// Works only on the seeds that pass. That is asked again whenever a seed's description changes.
    pub fn seeds(self, is_wanted: impl Fn(&Seed) -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_wanted: Box::new(is_wanted),
            ..self
        }
    }

    /// How many keys it works on at once. Seeds take turns. By default 4 for each seed, and 256 in all.
    pub fn concurrency(self, per_seed: usize, in_all: usize) -> Self {
        Self {
            per_seed: per_seed.max(1),
            in_all: in_all.max(1),
            ..self
        }
    }

    /// With [`Mode::Observe`], its [`Target`] reports what it would write. So it does in a read-only process.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Cleans up on a cluster that has left the fleet. See [`leave`](seedlet_supervisor::Worker::leave) for when.
    ///
    /// The seed's watches have ended by then, so use [`Target::delete_all`] and not [`SeedObjects`].
    /// A seed that merely stops matching [`seeds`](Self::seeds) keeps what was written to it.
    pub fn on_leave<F>(self, leave: impl Fn(Target) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Self {
            leave: Some(Box::new(move |target| leave(target).boxed())),
            ..self
        }
    }

    fn on_seed<K: DeserializeOwned + Send + Sync + 'static>(
        mut self,
        objects: &SeedObjects<K>,
        map: impl Fn(&ObjectKey, &K, &Writer, Option<&Parent>) -> Vec<ObjectKey> + Send + Sync + 'static,
    ) -> Self {
        let objects = objects.clone();
        let map = Arc::new(map);
        self.triggers.push(Box::new(move |writer, inbox, parent| {
            let cache = objects.join(&writer.context);
            let writer = writer.clone();
            let map = map.clone();
            let parent = parent.cloned();
            let keys = move |key: &ObjectKey, object: &K| map(key, object, &writer, parent.as_ref());
            subscribe(cache, Cluster::Seed, inbox, keys)
        }));
        self
    }
}

impl Parent {
    /// The key of a child's controlling owner, if that is of this kind.
    fn of(&self, child: &kube::api::ObjectMeta) -> Option<ObjectKey> {
        let owner = child
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.controller == Some(true))?;
        let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
        let namespace = if self.is_namespaced {
            child.namespace.as_deref()?
        } else {
            ""
        };
        (owner.kind == self.kind && group == self.group).then(|| ObjectKey::new(namespace, &owner.name))
    }
}
