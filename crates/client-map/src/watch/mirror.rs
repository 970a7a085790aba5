//! A local copy of some objects, which knows whether it can be believed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::StreamExt;
use kube::Client;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::{DecodeError, ListWatch, ObjectKey, Query, RawObject, Step, WatchFailure};

/// Wakes its subscribers when any of the mirrors that share it changes.
pub type Signal = watch::Sender<()>;

/// Beyond this many changed keys, a reader may as well look at all.
const MOST_CHANGED_KEYS: usize = 1000;

/// The objects of a [`Query`], each reduced to a `T`, kept current until this is dropped.
///
/// Keep in `T` only what you act on: a change that leaves it equal wakes nobody. A list shows only once it is whole.
pub struct Mirror<T> {
    state: Arc<RwLock<MirrorState<T>>>,
    _task: AbortOnDropHandle<()>,
}

/// What a [`Mirror`] holds at one moment.
#[non_exhaustive]
pub struct MirrorState<T> {
    /// The objects that decoded.
    pub objects: BTreeMap<ObjectKey, T>,
    /// The objects that exist but did not decode.
    pub undecodable: BTreeMap<ObjectKey, DecodeError>,
    /// Whether this is current.
    pub freshness: Freshness,
    changes: Changes,
}

/// Which objects of a [`Mirror`] may have changed.
#[doc(hidden)]
#[derive(Debug, PartialEq, Eq)]
pub enum Changes {
    Any,
    Only(BTreeSet<ObjectKey>),
}

/// Whether a copy can be believed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freshness {
    /// The first list has not finished.
    Listing,
    /// Complete, and following changes.
    Live,
    /// Incomplete or out of date.
    Stale(WatchFailure),
}

impl<T: PartialEq + Send + Sync + 'static> Mirror<T> {
    /// Starts to mirror objects as they deserialize.
    pub fn start(client: &Client, query: Query, changed: &Signal) -> Self
    where
        T: DeserializeOwned,
    {
        Self::start_with(client, query, changed, RawObject::decode)
    }

    /// Starts to mirror what `reduce` makes of each object.
    pub fn start_with(
        client: &Client,
        query: Query,
        changed: &Signal,
        reduce: impl Fn(&RawObject) -> Result<T, DecodeError> + Send + 'static,
    ) -> Self {
        let state = Arc::new(RwLock::new(MirrorState::empty()));
        let mut steps = ListWatch::new(client.clone(), query);
        let shared = state.clone();
        let changed = changed.clone();
        let task = async move {
            let mut listed = MirrorState::empty();
            while let Some(step) = steps.next().await {
                if shared.write().take_in(step, &mut listed, &reduce) {
                    changed.send_replace(());
                }
            }
        };
        Self {
            state,
            _task: AbortOnDropHandle::new(tokio::spawn(task.in_current_span())),
        }
    }
}

impl<T> Mirror<T> {
    /// The current contents. This holds up the watch, so keep it briefly.
    pub fn read(&self) -> impl std::ops::Deref<Target = MirrorState<T>> + '_ {
        self.state.read()
    }

    /// What has changed since this was last called. Call it before [`read`](Self::read), so that nothing is missed.
    #[doc(hidden)]
    pub fn take_changes(&self) -> Changes {
        std::mem::replace(&mut self.state.write().changes, Changes::Only(BTreeSet::new()))
    }
}

impl<T> MirrorState<T> {
    /// Whether the contents are complete and current.
    pub fn is_live(&self) -> bool {
        self.freshness == Freshness::Live
    }

    /// Why the watch is down, if it is.
    pub fn failure(&self) -> Option<&WatchFailure> {
        if let Freshness::Stale(failure) = &self.freshness {
            Some(failure)
        } else {
            None
        }
    }

    /// The failure of the watch, or else of the first object that did not decode.
    pub fn problem(&self) -> Option<String> {
        self.failure()
            .map(ToString::to_string)
            .or_else(|| self.undecodable.values().next().map(ToString::to_string))
    }

    fn empty() -> Self {
        Self {
            objects: BTreeMap::new(),
            undecodable: BTreeMap::new(),
            freshness: Freshness::Listing,
            changes: Changes::Any,
        }
    }
}

impl<T: PartialEq> MirrorState<T> {
    /// Returns whether readers should look again. `listed` gathers the list in progress.
    fn take_in(
        &mut self,
        step: Step,
        listed: &mut Self,
        reduce: impl Fn(&RawObject) -> Result<T, DecodeError>,
    ) -> bool {
        match step {
            Step::ListBegan => {
                *listed = Self::empty();
                false
            }
            Step::Item(object) => {
                listed.insert(object.key(), reduce(&object));
                false
            }
            Step::ListEnded => {
                *self = std::mem::replace(listed, Self::empty());
                self.set_freshness(Freshness::Live)
            }
            Step::Applied(object) => self.insert(object.key(), reduce(&object)) && self.is_live(),
            Step::Deleted(key) => self.remove(&key) && self.is_live(),
            Step::Stale(failure) => self.set_freshness(Freshness::Stale(failure)),
            Step::Resumed => self.set_freshness(Freshness::Live),
            Step::Columns(_) => false,
        }
    }

    /// Returns whether that is a change.
    fn insert(&mut self, key: ObjectKey, reduced: Result<T, DecodeError>) -> bool {
        if reduced
            .as_ref()
            .is_ok_and(|value| self.objects.get(&key) == Some(value))
        {
            return false;
        }
        self.remove(&key);
        match reduced {
            Ok(value) => drop(self.objects.insert(key, value)),
            Err(error) => drop(self.undecodable.insert(key, error)),
        }
        true
    }

    fn remove(&mut self, key: &ObjectKey) -> bool {
        match &mut self.changes {
            Changes::Only(keys) if keys.len() < MOST_CHANGED_KEYS => drop(keys.insert(key.clone())),
            changes => *changes = Changes::Any,
        }
        self.objects.remove(key).is_some() || self.undecodable.remove(key).is_some()
    }

    fn set_freshness(&mut self, freshness: Freshness) -> bool {
        let differs = self.freshness != freshness;
        self.freshness = freshness;
        differs
    }
}
