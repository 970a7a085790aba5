//! What the store knows about one seed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use seedlet_client_map::discovery::{Catalog, Resource};
use seedlet_supervisor::{Seed, SeedHandle};
use seedlet_watch::Checkpoint;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    Collection, Rule,
    intake::{cells::Columns, sink::Intake},
    past::PartRecord,
    rule::Scope,
};

const CONNECTING_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Member {
    pub handle: SeedHandle,
    pub labels: Arc<RwLock<BTreeMap<String, String>>>,
    /// The description that `labels` are from.
    pub described: Mutex<Arc<Seed>>,
    pub state: Mutex<MemberState>,
    pub joined: Moment,
    /// Cancelled once it has got what the history has of it.
    pub restored: CancellationToken,
}

/// One moment on both clocks: the steady one for ages, and the calendar for showing it.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub instant: Instant,
    pub time: Timestamp,
}

#[derive(Default)]
pub(crate) struct MemberState {
    pub catalog: Option<Catalog>,
    /// The generation of desired caches that `resources` answers.
    pub generation: Option<u64>,
    pub resources: Vec<CachedResource>,
    /// The epoch of the archive in which it has told all that it has.
    pub epoch: u64,
    /// The uid of the cluster that its restored objects are from.
    pub restored_cluster: Option<String>,
    pub has_left: bool,
}

/// A collection that a seed contributes to.
pub(crate) struct CachedResource {
    pub collection: Collection,
    pub rule: Arc<Rule>,
    pub parts: BTreeMap<Scope, Part>,
    pub on_demand: bool,
    /// The seed's own, if it has one that we may read.
    pub definition: Option<Arc<Definition>>,
}

/// What a resource's CustomResourceDefinition says about printing and selecting. Empty for any other resource.
pub(crate) struct Definition {
    /// Its `additionalPrinterColumns`.
    pub columns: serde_json::Value,
    /// Its `selectableFields`, such as `spec.color`.
    pub selectable_fields: Vec<String>,
}

/// How the copy of one scope stands.
#[derive(Clone, Default)]
pub(crate) struct Part {
    /// Set once it has been listed.
    pub columns: Option<Columns>,
    pub has_table: bool,
    pub repeats_a_name: bool,
    pub failure: Option<Failure>,
    /// Set from a warm restart until a watch has gone on from there.
    pub checkpoint: Option<Box<Checkpoint>>,
}

#[derive(Clone)]
pub(crate) struct Failure {
    pub since: Moment,
    pub reason: String,
    /// The HTTP status, if the seed refused.
    pub code: Option<u16>,
}

/// Whether the objects of both can be in one collection.
pub(crate) fn is_same(a: &Resource, b: &Resource) -> bool {
    is_same_kind(a, b) && a.version == b.version && a.namespaced == b.namespaced
}

/// Whether they differ at most in version and scope.
pub(crate) fn is_same_kind(a: &Resource, b: &Resource) -> bool {
    a.plural == b.plural && a.group == b.group
}

impl Moment {
    fn now() -> Self {
        Self {
            instant: Instant::now(),
            time: Timestamp::now(),
        }
    }
}

impl Part {
    /// Its ages are those that it had at `time`.
    pub fn recorded(record: &PartRecord, columns: Option<Columns>, time: Timestamp) -> Self {
        let failure = record.failure.as_ref().map(|failure| {
            let age = time.duration_since(failure.since).try_into().unwrap_or_default();
            let instant = Instant::now().checked_sub(age).unwrap_or_else(Instant::now);
            Failure {
                since: Moment {
                    instant,
                    time: failure.since,
                },
                reason: failure.reason.clone(),
                code: failure.code,
            }
        });
        Self {
            columns,
            has_table: record.has_table,
            failure,
            ..Self::default()
        }
    }

    pub fn is_listed(&self) -> bool {
        self.columns.is_some()
    }

    pub fn is_live(&self) -> bool {
        self.is_listed() && self.failure.is_none()
    }

    pub fn is_loading(&self) -> bool {
        !self.is_listed() && self.failure.is_none()
    }

    pub fn become_live(&mut self) {
        self.columns.get_or_insert_default();
        self.failure = None;
    }

    pub fn note_traits(&mut self, intake: &Intake) {
        self.columns = Some(intake.columns().clone());
        self.has_table = intake.has_table;
        self.repeats_a_name = intake.repeats_a_name;
    }

    pub fn fail(&mut self, reason: &str, code: Option<u16>) {
        let since = self.failure.as_ref().map_or_else(Moment::now, |failure| failure.since);
        self.failure = Some(Failure {
            since,
            reason: reason.into(),
            code,
        });
    }
}

impl CachedResource {
    pub fn new(collection: Collection, rule: Arc<Rule>, scopes: BTreeSet<Scope>, on_demand: bool) -> Self {
        let parts = scopes.into_iter().map(|scope| (scope, Part::default())).collect();
        Self {
            collection,
            rule,
            parts,
            on_demand,
            definition: None,
        }
    }

    /// Takes the parts that stay. `old` keeps the others.
    pub fn take_over_from(&mut self, old: &mut Self) {
        self.definition = old.definition.take();
        for (scope, part) in &mut self.parts {
            *part = old.parts.remove(scope).unwrap_or_default();
        }
    }

    pub fn mark_stale(&mut self, reason: &str) {
        for part in self.parts.values_mut().filter(|part| part.failure.is_none()) {
            part.fail(reason, None);
        }
    }

    /// The parts that answer for one namespace, or for all.
    pub fn parts_for(&self, namespace: Option<&str>) -> Vec<&Part> {
        let Some(namespace) = namespace.filter(|name| !name.is_empty()) else {
            return self.parts.values().collect();
        };
        let own = self.parts.get(&Scope::Namespace(namespace.into()));
        Vec::from_iter(own.or(self.parts.get(&Scope::All)))
    }
}

impl MemberState {
    pub fn cached_in(&mut self, collection: &Collection) -> Option<&mut CachedResource> {
        self.resources
            .iter_mut()
            .find(|cached| cached.collection.is(collection))
    }

    /// A closed collection stays among the cached resources until the seed's worker has seen the new desired caches.
    pub fn cached_as(&self, resource: &Resource) -> Option<&CachedResource> {
        let is_it = |cached: &&CachedResource| is_same(cached.collection.resource(), resource);
        self.resources
            .iter()
            .find(is_it)
            .filter(|cached| !cached.collection.is_closed())
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.resources.iter().flat_map(|cached| cached.parts.values())
    }

    pub fn mark_stale(&mut self, reason: &str) {
        self.resources.iter_mut().for_each(|cached| cached.mark_stale(reason));
    }
}

impl Member {
    pub fn new(handle: &SeedHandle) -> Self {
        let description = handle.description();
        Self {
            handle: handle.clone(),
            labels: Arc::new(RwLock::new(description.labels().clone())),
            described: Mutex::new(description),
            state: Mutex::default(),
            joined: Moment::now(),
            restored: CancellationToken::new(),
        }
    }

    /// Nobody waits beyond this for a seed that has yet to answer at all.
    pub fn end_of_grace(&self) -> Instant {
        self.handle.phase_began() + CONNECTING_GRACE
    }

    /// Whether waiting a little may bring more of its objects.
    pub fn is_loading(&self, generation: u64) -> bool {
        let state = self.state.lock();
        if state.generation == Some(generation) {
            return state.parts().any(Part::is_loading);
        }
        drop(state);
        self.absence(&crate::Selection::default())
            .is_some_and(|gap| gap.is_loading())
    }
}
