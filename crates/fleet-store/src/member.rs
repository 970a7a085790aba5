//! What the store knows about one seed.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use seedlet_client_map::discovery::{Catalog, Resource};
use seedlet_supervisor::{Seed, SeedHandle, status::Phase};
use tokio::time::Instant;

use crate::{Collection, Object, Selection};

/// Nobody waits longer than this for a seed that has yet to answer at all.
const CONNECTING_GRACE: Duration = Duration::from_secs(2);

/// A change in the fleet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum SeedEvent {
    /// The seed is connected, and its caches are starting.
    #[non_exhaustive]
    Available {
        /// The seed.
        seed: Arc<Seed>,
    },
    /// The description of an available seed has changed.
    #[non_exhaustive]
    Updated {
        /// The seed as it is now.
        seed: Arc<Seed>,
    },
    /// The seed has left.
    #[non_exhaustive]
    Unavailable {
        /// The seed.
        seed: Arc<Seed>,
        /// Its last contents.
        objects: Arc<[Object]>,
    },
}

/// A seed whose part of an answer is missing or out of date.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The seed's name.
    pub seed: String,
    /// How old its objects are, if it has ever been listed.
    pub age: Option<Duration>,
    /// Why.
    pub reason: String,
    /// Whether it is only a matter of waiting for a list.
    pub loading: bool,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.age {
            Some(age) => write!(f, "seed {} is stale, its data is {}s old: {}", self.seed, age.as_secs(), self.reason),
            None => write!(f, "seed {} is missing from this answer: {}", self.seed, self.reason),
        }
    }
}

pub(crate) struct Member {
    pub handle: SeedHandle,
    pub labels: Arc<RwLock<BTreeMap<String, String>>>,
    pub state: Mutex<MemberState>,
    /// The description that `labels` are from.
    pub described: Mutex<Arc<Seed>>,
    joined: Instant,
}

#[derive(Default)]
pub(crate) struct MemberState {
    pub available: bool,
    pub catalog: Option<Catalog>,
    /// The generation of wishes that `holdings` answers.
    pub generation: Option<u64>,
    pub holdings: Vec<Holding>,
}

/// A collection that a seed contributes to.
pub(crate) struct Holding {
    pub collection: Collection,
    /// By namespace; the empty one stands for all.
    pub parts: BTreeMap<String, Part>,
    /// Whether the watch of its CustomResourceDefinition has yet to list or fail.
    pub awaits_definition: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Part {
    pub listed: bool,
    /// Since when it is not live, and why.
    pub failure: Option<(Instant, String)>,
}

impl Part {
    pub fn is_live(&self) -> bool {
        self.listed && self.failure.is_none()
    }
}

pub(crate) fn is_same(a: &Resource, b: &Resource) -> bool {
    (&a.plural, &a.group, &a.version) == (&b.plural, &b.group, &b.version)
}

impl Holding {
    pub fn mark_stale(&mut self, reason: &str) {
        for part in self.parts.values_mut() {
            part.failure.get_or_insert_with(|| (Instant::now(), reason.into()));
        }
    }
}

impl MemberState {
    pub fn holding(&mut self, collection: &Collection) -> Option<&mut Holding> {
        self.holdings.iter_mut().find(|holding| Arc::ptr_eq(&holding.collection.0, &collection.0))
    }
}

impl Member {
    pub fn new(handle: &SeedHandle) -> Self {
        let labels = Arc::new(RwLock::new(handle.description().labels().clone()));
        let described = Mutex::new(handle.description());
        Self { handle: handle.clone(), labels, described, state: Mutex::default(), joined: Instant::now() }
    }

    pub fn is_ready(&self) -> bool {
        self.state.lock().available && self.handle.description().unready_reason().is_none()
    }

    pub fn is_synced(&self, generation: u64) -> bool {
        let state = self.state.lock();
        state.generation == Some(generation) && state.holdings.iter().flat_map(|h| h.parts.values()).all(Part::is_live)
    }

    /// Whether waiting a little may bring more of its objects.
    pub fn is_loading(&self, generation: u64) -> bool {
        let state = self.state.lock();
        if state.generation == Some(generation) {
            return state
                .holdings
                .iter()
                .flat_map(|h| h.parts.values())
                .any(|part| !part.listed && part.failure.is_none());
        }
        drop(state);
        self.absence().is_some_and(|gap| gap.loading)
    }

    /// `is_wanted` says whether some rule would put this resource into the cache for a seed.
    pub fn gap(
        &self,
        resource: &Resource,
        selection: &Selection,
        generation: u64,
        is_wanted: impl Fn(&Seed) -> bool,
    ) -> Option<Gap> {
        let state = self.state.lock();
        let holding = state.holdings.iter().find(|holding| is_same(holding.collection.resource(), resource));
        let gap = if let Some(holding) = holding {
            self.staleness(holding, selection.namespace.as_deref(), state.generation == Some(generation))?
        } else {
            let seed = self.handle.description();
            if !is_wanted(&seed) {
                return None;
            }
            match &state.catalog {
                Some(catalog) if state.generation == Some(generation) => self.unserved(catalog, &state, resource)?,
                _ => self.absence()?,
            }
        };
        selection.may_match_on(&self.handle.description()).then_some(gap)
    }

    fn missing(&self, reason: impl Into<String>, loading: bool) -> Gap {
        Gap { seed: self.handle.name().into(), age: None, reason: reason.into(), loading }
    }

    fn absence(&self) -> Option<Gap> {
        Some(match self.handle.phase() {
            (Phase::Stopping, _) => return None,
            (Phase::Connecting, _) => self.missing("still connecting", self.joined.elapsed() < CONNECTING_GRACE),
            (Phase::Unreachable | Phase::Waiting, reason) => self.missing(reason, false),
            _ => match self.handle.description().unready_reason().filter(|_| self.handle.connection().is_some()) {
                Some(reason) => self.missing(reason, false),
                None => self.missing("still loading", true),
            },
        })
    }

    /// A seed that is known not to serve a resource has none of its objects, which is no gap.
    fn unserved(&self, catalog: &Catalog, state: &MemberState, resource: &Resource) -> Option<Gap> {
        use seedlet_client_map::discovery::Served;
        let mut held = state.holdings.iter().map(|holding| holding.collection.resource());
        let reason = match catalog.find(&resource.group, None, &resource.plural) {
            Served::No => return None,
            Served::Unknown => catalog.problem()?,
            Served::Yes(preferred) => {
                let other =
                    held.find(|r| (&r.group, &r.plural) == (&resource.group, &resource.plural)).unwrap_or(preferred);
                format!("it has {} at version {}, not {}", resource.qualified_name(), other.version, resource.version)
            }
        };
        Some(self.missing(reason, false))
    }

    fn staleness(&self, holding: &Holding, namespace: Option<&str>, is_current: bool) -> Option<Gap> {
        let parts: Vec<_> = match namespace.filter(|name| !name.is_empty()) {
            Some(name) => holding.parts.get(name).or(holding.parts.get("")).into_iter().collect(),
            None => holding.parts.values().collect(),
        };
        let Some(worst) = parts.into_iter().filter(|part| !part.is_live()).min_by_key(|part| part.failure.is_some())
        else {
            return holding.awaits_definition.then(|| self.missing("still loading", true));
        };
        let Some((since, reason)) = &worst.failure else { return Some(self.missing("still loading", true)) };
        // A worker that has yet to see the latest wishes may be about to try this namespace on its own.
        let loading = !is_current && !worst.listed;
        Some(Gap { age: worst.listed.then(|| since.elapsed()), ..self.missing(reason, loading) })
    }
}
