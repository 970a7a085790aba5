//! The store itself: its collections and its seeds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use seedlet_client_map::discovery::{Catalog, Resource};
use seedlet_supervisor::SeedHandle;
use tokio::{
    runtime::Handle,
    sync::{broadcast, watch},
};

use crate::{
    Cache, CacheWorker, Collection, OnDemand, SeedEvent,
    budget::ListTurns,
    cache::DesiredCaches,
    member::{Member, is_same},
    version::Clock,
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
    pub home: Handle,
    /// The collections of the excerpts that exist.
    pub excerpts: Mutex<Vec<Weak<crate::collection::Shared>>>,
    pub roster: Mutex<Option<Collection>>,
    pub collections: RwLock<Vec<Collection>>,
    pub list_turns: ListTurns,
    pub members: RwLock<BTreeMap<String, Arc<Member>>>,
    pub desired: watch::Sender<DesiredCaches>,
    /// Changes when a seed starts, finishes or fails a list.
    pub progress: watch::Sender<()>,
    pub events: broadcast::Sender<SeedEvent>,
}

impl Store {
    /// An empty store that caches nothing yet. Call this within a Tokio runtime.
    pub fn new(settings: StoreSettings) -> Self {
        let store = Arc::new(Shared {
            list_turns: ListTurns::within(settings.on_demand.budget),
            settings,
            clock: Arc::default(),
            home: Handle::current(),
            excerpts: Mutex::default(),
            roster: Mutex::default(),
            collections: RwLock::default(),
            members: RwLock::default(),
            desired: watch::Sender::default(),
            progress: watch::Sender::default(),
            events: broadcast::Sender::new(1024),
        });
        tokio::spawn(keep_tidy(Arc::downgrade(&store)));
        Self(store)
    }

    /// The worker that fills this store. Give it to one supervisor.
    pub fn worker(&self) -> CacheWorker {
        CacheWorker(self.clone())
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

    /// What each seed was last seen to serve, cached or not.
    pub fn catalogs(&self) -> Vec<Catalog> {
        let mut catalogs: Vec<_> = self
            .members()
            .iter()
            .filter_map(|member| member.state.lock().catalog.clone())
            .collect();
        catalogs.dedup();
        catalogs
    }

    /// One seed, ready or not.
    pub fn seed(&self, name: &str) -> Option<SeedHandle> {
        self.0.members.read().get(name).map(|member| member.handle.clone())
    }

    /// The seeds that have been connected to and that their source holds ready.
    pub fn ready_seeds(&self) -> Vec<SeedHandle> {
        self.members()
            .iter()
            .filter(|member| member.is_ready())
            .map(|member| member.handle.clone())
            .collect()
    }

    /// All other seeds.
    pub fn unready_seeds(&self) -> Vec<SeedHandle> {
        self.members()
            .iter()
            .filter(|member| !member.is_ready())
            .map(|member| member.handle.clone())
            .collect()
    }

    /// A client for a ready seed.
    pub fn client(&self, seed: &str) -> Option<kube::Client> {
        let member = self
            .0
            .members
            .read()
            .get(seed)
            .cloned()
            .filter(|member| member.is_ready())?;
        Some(member.handle.connection()?.client().clone())
    }

    /// Whether exactly these seeds are ready, and all that is cached from them is live.
    pub fn are_synced(&self, seeds: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
        let wanted: BTreeSet<_> = seeds.into_iter().map(|name| name.as_ref().to_owned()).collect();
        let generation = self.0.desired.borrow().generation;
        let ready: Vec<_> = self.members().into_iter().filter(|member| member.is_ready()).collect();
        ready.iter().map(|member| member.handle.name()).eq(&wanted) && ready.iter().all(|m| m.is_synced(generation))
    }

    /// Whether some seed is in the middle of its first lists. One that fails, or is slow to connect, is not.
    pub fn is_loading(&self) -> bool {
        let generation = self.0.desired.borrow().generation;
        self.members().iter().any(|member| member.is_loading(generation))
    }

    /// Each change in the fleet from now on. A receiver that falls 1,024 behind misses some.
    pub fn subscribe(&self) -> broadcast::Receiver<SeedEvent> {
        self.0.events.subscribe()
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
        for collection in store.collections().into_iter().filter(Collection::needs_compacting) {
            // This fails only when the runtime ends.
            let _ = tokio::task::spawn_blocking(move || collection.compact()).await;
        }
    }
}
