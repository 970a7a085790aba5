//! Typed views of the garden and of the seeds.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use kube::{Client, Resource};
use parking_lot::Mutex;
use seedlet_client_map::Link;
use seedlet_supervisor::Context;
use seedlet_watch::{DecodeError, Freshness, Mirror, ObjectKey, Query, RawObject, Signal};
use serde::de::DeserializeOwned;

/// What a watch knows. Unknown is not absent, so nothing is deleted because a watch is down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lookup<T> {
    /// It exists.
    Found(T),
    /// It does not exist, by a watch that is live.
    Absent,
    /// The watch is not live or the object does not decode, for this reason.
    Unknown(String),
}

impl<T> Lookup<T> {
    /// Makes the unknown an error, after which the key is tried again.
    pub fn known(self) -> anyhow::Result<Option<T>> {
        match self {
            Self::Found(found) => Ok(Some(found)),
            Self::Absent => Ok(None),
            Self::Unknown(why) => Err(anyhow::anyhow!(why)),
        }
    }
}

/// A whole object. It has changed whenever its resource version has, so `K` need not be comparable.
pub(crate) struct Versioned<K> {
    version: Option<String>,
    pub object: Arc<K>,
}

pub(crate) type Cache<K> = Arc<Mirror<Versioned<K>>>;

impl<K> PartialEq for Versioned<K> {
    fn eq(&self, other: &Self) -> bool {
        self.version.is_some() && self.version == other.version
    }
}

fn start<K: DeserializeOwned + Send + Sync + 'static>(client: &Client, query: Query) -> Cache<K> {
    let decode = |raw: &RawObject| {
        Ok(Versioned {
            version: raw.meta().resource_version.clone(),
            object: Arc::new(raw.decode()?),
        })
    };
    Arc::new(Mirror::start_with(client, query, &Signal::default(), decode))
}

fn get<K>(cache: &Cache<K>, key: &ObjectKey) -> Lookup<Arc<K>> {
    let state = cache.read();
    match doubt(&state.freshness, state.undecodable.get(key)) {
        Some(doubt) => Lookup::Unknown(doubt),
        None => state
            .objects
            .get(key)
            .map_or(Lookup::Absent, |found| Lookup::Found(found.object.clone())),
    }
}

fn list<K>(cache: &Cache<K>) -> Lookup<Vec<Arc<K>>> {
    let state = cache.read();
    match doubt(&state.freshness, state.undecodable.values().next()) {
        Some(doubt) => Lookup::Unknown(doubt),
        None => Lookup::Found(state.objects.values().map(|found| found.object.clone()).collect()),
    }
}

fn doubt(freshness: &Freshness, undecodable: Option<&DecodeError>) -> Option<String> {
    match freshness {
        Freshness::Live => undecodable.map(ToString::to_string),
        Freshness::Stale(failure) => Some(failure.to_string()),
        Freshness::Listing => Some("the first list has not finished".into()),
    }
}

/// Objects of one cluster, such as the garden. They take one watch, however many seeds there are. Cheap to clone.
pub struct GardenObjects<K>(pub(crate) Cache<K>);

impl<K: DeserializeOwned + Send + Sync + 'static> GardenObjects<K> {
    /// Starts to watch. Call this within a Tokio runtime.
    pub fn watch(garden: &Link, query: Query) -> Self {
        Self(start(garden.client(), query))
    }

    /// One object.
    pub fn get(&self, key: &ObjectKey) -> Lookup<Arc<K>> {
        get(&self.0, key)
    }

    /// All objects.
    pub fn list(&self) -> Lookup<Vec<Arc<K>>> {
        list(&self.0)
    }
}

/// Objects of each seed. A seed is watched once, while any controller that names these runs on it. Cheap to clone.
pub struct SeedObjects<K>(Arc<BySeed<K>>);

struct BySeed<K> {
    query: Query,
    watches: Mutex<HashMap<String, Weak<Mirror<Versioned<K>>>>>,
}

impl<K: DeserializeOwned + Send + Sync + 'static> SeedObjects<K> {
    /// Says what to watch on each seed.
    pub fn watch(query: Query) -> Self {
        Self(Arc::new(BySeed {
            query,
            watches: Mutex::default(),
        }))
    }

    /// One object of one seed.
    pub fn get(&self, seed: &str, key: &ObjectKey) -> Lookup<Arc<K>> {
        self.look(seed, |cache| get(cache, key))
    }

    /// All objects of one seed.
    pub fn list(&self, seed: &str) -> Lookup<Vec<Arc<K>>> {
        self.look(seed, list)
    }

    fn look<T>(&self, seed: &str, look: impl FnOnce(&Cache<K>) -> Lookup<T>) -> Lookup<T> {
        let cache = self.0.watches.lock().get(seed).and_then(Weak::upgrade);
        match cache {
            Some(cache) => look(&cache),
            None => Lookup::Unknown(format!(
                "the seed {seed} has left, or no controller watches these objects on it"
            )),
        }
    }

    /// The seed's watch, which is started if there is none.
    pub(crate) fn join(&self, context: &Context) -> Cache<K> {
        let seed = context.seed().name();
        let mut watches = self.0.watches.lock();
        if let Some(cache) = watches.get(seed).and_then(Weak::upgrade) {
            return cache;
        }
        let cache = start(&context.client(), self.0.query.clone());
        watches.retain(|_, other| other.strong_count() > 0);
        watches.insert(seed.into(), Arc::downgrade(&cache));
        cache
    }
}

impl<K> Clone for GardenObjects<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Clone for SeedObjects<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
