//! The store itself: its collections and its seeds.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use futures::{StreamExt, stream};
use parking_lot::{Mutex, RwLock};
use seedlet_client_map::discovery::Resource;
use seedlet_supervisor::SeedHandle;
use tokio::{
    runtime::Handle,
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    Cache, Collection, OnDemand,
    cache::DesiredCaches,
    member::{Member, is_same},
    past::Archive,
    read::problems,
    storage::{budget::ListTurns, version::Clock},
};

const TIDY_INTERVAL: Duration = Duration::from_secs(5);

/// What can be tuned about a [`Store`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoreSettings {
    /// Whether a seed that turns unready leaves, with its objects. By default it stays.
    pub drop_unready: bool,
    /// The most changes of one resource that are kept for watchers. Default 50,000; none is kept beyond 80 s.
    pub log_capacity: usize,
    /// Limits on caching on demand.
    pub on_demand: OnDemand,
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self {
            drop_unready: false,
            log_capacity: 50_000,
            on_demand: OnDemand::default(),
        }
    }
}

/// The federated store. Cheap to clone.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    settings: StoreSettings,
    pub clock: Arc<Clock>,
    /// The runtime that owns the seeds' sockets.
    pub supervisor_runtime: Handle,
    /// The collections of the forwarded answers that exist.
    pub forwarded: Mutex<Vec<Weak<crate::storage::collection::Shared>>>,
    pub roster: Mutex<Option<Collection>>,
    pub problems: OnceLock<Arc<problems::Shared>>,
    pub archive: OnceLock<Arc<dyn Archive>>,
    /// In a store of the past, which has no connections.
    pub recorded_aliases: OnceLock<BTreeMap<String, String>>,
    pub collections: RwLock<Vec<Collection>>,
    pub list_turns: ListTurns,
    pub members: RwLock<BTreeMap<String, Arc<Member>>>,
    pub desired: watch::Sender<DesiredCaches>,
    /// Changes when a seed comes or goes, says what it serves, or starts, finishes or fails a list.
    pub progress: watch::Sender<()>,
}

impl Store {
    /// An empty store that caches nothing yet. Call this within a Tokio runtime.
    pub fn new(settings: StoreSettings) -> Self {
        let store = Arc::new(Shared {
            list_turns: ListTurns::within(settings.on_demand.budget),
            settings,
            clock: Arc::default(),
            supervisor_runtime: Handle::current(),
            forwarded: Mutex::default(),
            roster: Mutex::default(),
            problems: OnceLock::new(),
            archive: OnceLock::new(),
            recorded_aliases: OnceLock::new(),
            collections: RwLock::default(),
            members: RwLock::default(),
            desired: watch::Sender::default(),
            progress: watch::Sender::default(),
        });
        tokio::spawn(keep_tidy(Arc::downgrade(&store)));
        Self(store)
    }

    /// The handle that sets what is cached.
    pub fn cache(&self) -> Cache {
        Cache(self.clone())
    }

    /// The collection that kubectl would take `name` for, once some seed has been seen to serve it.
    pub fn collection(&self, name: &str) -> Option<Collection> {
        let matching = self
            .collections()
            .into_iter()
            .filter(|collection| collection.resource().answers_to(name));
        matching.max_by_key(|c| {
            (
                c.resource().group.is_empty(),
                kube::core::Version::parse(&c.resource().version).priority(),
                c.count(),
            )
        })
    }

    /// Every collection.
    pub fn collections(&self) -> Vec<Collection> {
        self.0.collections.read().clone()
    }

    /// One seed, ready or not.
    pub fn seed(&self, name: &str) -> Option<SeedHandle> {
        self.0.members.read().get(name).map(|member| member.handle.clone())
    }

    /// Every seed, ready or not, by name.
    pub fn seeds(&self) -> Vec<SeedHandle> {
        self.members().iter().map(|member| member.handle.clone()).collect()
    }

    /// Whether some seed is in the middle of its first lists. One that fails, or is slow to connect, is not.
    pub fn is_loading(&self) -> bool {
        let generation = self.0.desired.borrow().generation;
        self.members().iter().any(|member| member.is_loading(generation))
    }

    /// Waits until a condition about the seeds, their kinds or their lists holds, or else until the deadline.
    pub async fn until(&self, deadline: Instant, holds: impl Fn() -> bool) {
        let mut progress = self.0.progress.subscribe();
        loop {
            let members = self.members();
            let phases = members.first().map(|member| member.handle.fleet_changes());
            let mut phases = stream::iter(phases).flatten();
            let now = Instant::now();
            if holds() || now >= deadline {
                return;
            }
            // A look at thousands of seeds is slow, and their changes must not keep us looking.
            let rest = now.elapsed() * 4;
            let ends_of_grace = members.iter().map(|member| member.end_of_grace());
            let next_look = ends_of_grace.filter(|end| *end > now).fold(deadline, Instant::min);
            tokio::select! {
                _ = progress.changed() => {}
                Some(()) = phases.next() => {}
                () = sleep_until(next_look) => {}
            }
            sleep_until(deadline.min(now + rest)).await;
        }
    }

    pub(crate) fn drop_objects_of(&self, member: &Member) {
        let mut current = member.state.lock();
        let state = std::mem::take(&mut *current);
        (current.epoch, current.has_left) = (state.epoch, state.has_left);
        drop(current);
        for cached in &state.resources {
            cached.collection.retain(member.handle.name(), |_| false);
        }
        self.0.progress.send_replace(());
    }

    /// The memory budget for what is cached on demand.
    pub fn budget(&self) -> usize {
        self.0.settings.on_demand.budget
    }

    pub(crate) fn settings(&self) -> &StoreSettings {
        &self.0.settings
    }

    pub(crate) fn member(&self, name: &str) -> Option<Arc<Member>> {
        self.0.members.read().get(name).cloned()
    }

    pub(crate) fn members(&self) -> Vec<Arc<Member>> {
        self.0.members.read().values().cloned().collect()
    }

    pub(crate) fn collection_for(&self, resource: &Resource) -> Collection {
        let mut collections = self.0.collections.write();
        collections
            .iter()
            .find(|collection| is_same(collection.resource(), resource))
            .cloned()
            .unwrap_or_else(|| {
                let collection = Collection::new(resource.clone(), self.0.clock.clone(), self.0.settings.log_capacity);
                collections.push(collection.clone());
                collection
            })
    }

    /// Returns how many it has closed.
    pub(crate) fn close_if(&self, is_unwanted: impl Fn(&Resource) -> bool) -> usize {
        let unwanted: Vec<_> = self
            .0
            .collections
            .write()
            .extract_if(.., |c| is_unwanted(c.resource()))
            .collect();
        unwanted.iter().for_each(Collection::close);
        unwanted.len()
    }

    /// A collection outlives its last seed, so that its watchers go on, but not its last rule.
    pub(crate) fn close_unwanted(&self) {
        let desired = self.0.desired.borrow();
        self.close_if(|resource| !desired.all().any(|(rule, _)| resource.answers_to(&rule.name)));
        drop(desired);
        self.0.progress.send_replace(());
    }
}

async fn keep_tidy(store: Weak<Shared>) {
    loop {
        tokio::time::sleep(TIDY_INTERVAL).await;
        let Some(store) = store.upgrade().map(Store) else {
            return;
        };
        store.cache().drop_unused();
        store.close_unwanted();
        store.collections().iter().for_each(Collection::forget_the_past);
        store.0.roster.lock().iter().for_each(Collection::forget_the_past);
        store
            .0
            .problems
            .get()
            .inspect(|problems| problems.collection.forget_the_past());
        for collection in store.collections().into_iter().filter(Collection::needs_compacting) {
            // This fails only when the runtime ends.
            let _ = tokio::task::spawn_blocking(move || collection.compact()).await;
        }
    }
}
