//! Typed views of the garden and of the seeds.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use seedlet_client_map::{Link, ObjectKey, Query};
use seedlet_supervisor::Context;
use serde::de::DeserializeOwned;

use crate::watched::Watched;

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

/// Objects of one cluster, such as the garden. They take one watch, however many seeds there are. Cheap to clone.
pub struct GardenObjects<K>(pub(crate) Arc<Watched<K>>);

impl<K: DeserializeOwned + Send + Sync + 'static> GardenObjects<K> {
    /// Starts to watch. Call this within a Tokio runtime.
    pub fn watch(garden: &Link, query: Query) -> Self {
        Self(Arc::new(Watched::start(garden.client().clone(), query)))
    }

    /// One object.
    pub fn get(&self, key: &ObjectKey) -> Lookup<Arc<K>> {
        self.0.get(key)
    }

    /// All objects.
    pub fn list(&self) -> Lookup<Vec<Arc<K>>> {
        self.0.list()
    }
}

/// Objects of each seed. A seed is watched once, while any controller that names these runs on it. Cheap to clone.
pub struct SeedObjects<K>(Arc<BySeed<K>>);

struct BySeed<K> {
    query: Query,
    watches: Mutex<HashMap<String, Weak<Watched<K>>>>,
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
        self.look(seed, |watched| watched.get(key))
    }

    /// All objects of one seed.
    pub fn list(&self, seed: &str) -> Lookup<Vec<Arc<K>>> {
        self.look(seed, Watched::list)
    }

    fn look<T>(&self, seed: &str, look: impl FnOnce(&Watched<K>) -> Lookup<T>) -> Lookup<T> {
        let watched = self.0.watches.lock().get(seed).and_then(Weak::upgrade);
        match watched {
            Some(watched) => look(&watched),
            None => Lookup::Unknown(format!(
                "the seed {seed} has left, or no controller watches these objects on it"
            )),
        }
    }

    /// The seed's watch, which is started if there is none.
    pub(crate) fn join(&self, context: &Context) -> Arc<Watched<K>> {
        let seed = context.seed().name();
        let mut watches = self.0.watches.lock();
        if let Some(watched) = watches.get(seed).and_then(Weak::upgrade) {
            return watched;
        }
        let watched = Arc::new(Watched::start(context.client(), self.0.query.clone()));
        watches.retain(|_, other| other.strong_count() > 0);
        watches.insert(seed.into(), Arc::downgrade(&watched));
        watched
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
