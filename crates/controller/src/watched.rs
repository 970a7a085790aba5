//! One typed watch that tells its listeners which objects have changed.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
};

use futures::StreamExt;
use kube::{Client, Resource};
use parking_lot::{Mutex, RwLock};
use seedlet_client_map::{DecodeError, Freshness, ListWatch, ObjectKey, Query, RawObject, Step};
use serde::de::DeserializeOwned;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::Lookup;

/// Hears of an object before and after each change. With none, it hears that the watch has turned live or stale.
pub type Listener<K> = dyn Fn(Option<(&ObjectKey, &K)>) + Send + Sync;

pub struct Watched<K> {
    shared: Arc<Shared<K>>,
    _task: AbortOnDropHandle<()>,
}

struct Shared<K> {
    state: RwLock<State<K>>,
    listeners: Mutex<Vec<Weak<Listener<K>>>>,
}

struct State<K> {
    objects: BTreeMap<ObjectKey, Entry<K>>,
    freshness: Freshness,
}

struct Entry<K> {
    version: Option<String>,
    object: Result<Arc<K>, DecodeError>,
}

/// What a controller needs to know of a watch, whatever its type.
pub trait Standing: Send + Sync {
    fn freshness(&self) -> Freshness;
    fn problem(&self) -> Option<String>;
}

impl<K: DeserializeOwned + Send + Sync + 'static> Watched<K> {
    pub fn start(client: Client, query: Query) -> Self {
        let state = RwLock::new(State {
            objects: BTreeMap::new(),
            freshness: Freshness::Listing,
        });
        let shared = Arc::new(Shared {
            state,
            listeners: Mutex::default(),
        });
        let task = shared.clone().follow(ListWatch::new(client, query));
        Self {
            shared,
            _task: AbortOnDropHandle::new(tokio::spawn(task.in_current_span())),
        }
    }

    /// It first hears of all objects that are there, and then of changes for as long as it is kept.
    pub fn listen(&self, listener: &Arc<Listener<K>>) {
        self.shared.listeners.lock().push(Arc::downgrade(listener));
        self.replay(listener);
    }

    /// Tells a listener of all objects again.
    pub fn replay(&self, listener: &Arc<Listener<K>>) {
        let all = decoded(&self.shared.state.read().objects);
        for (key, object) in all {
            listener(Some((&key, &object)));
        }
    }

    pub fn get(&self, key: &ObjectKey) -> Lookup<Arc<K>> {
        let state = self.shared.state.read();
        match (state.doubt(), state.objects.get(key).map(|entry| &entry.object)) {
            (Some(doubt), _) => Lookup::Unknown(doubt),
            (None, None) => Lookup::Absent,
            (None, Some(Ok(object))) => Lookup::Found(object.clone()),
            (None, Some(Err(error))) => Lookup::Unknown(error.to_string()),
        }
    }

    pub fn list(&self) -> Lookup<Vec<Arc<K>>> {
        let state = self.shared.state.read();
        let all = state.objects.values().map(|entry| entry.object.clone()).collect();
        match (state.doubt(), all) {
            (Some(doubt), _) => Lookup::Unknown(doubt),
            (None, Ok(all)) => Lookup::Found(all),
            (None, Err(error)) => Lookup::Unknown(DecodeError::to_string(&error)),
        }
    }
}

impl<K: Send + Sync> Standing for Watched<K> {
    fn freshness(&self) -> Freshness {
        self.shared.state.read().freshness.clone()
    }

    fn problem(&self) -> Option<String> {
        let state = self.shared.state.read();
        match &state.freshness {
            Freshness::Stale(failure) => Some(failure.to_string()),
            _ => state
                .objects
                .values()
                .find_map(|entry| Some(entry.object.as_ref().err()?.to_string())),
        }
    }
}

impl<K> State<K> {
    fn doubt(&self) -> Option<String> {
        match &self.freshness {
            Freshness::Live => None,
            Freshness::Stale(failure) => Some(failure.to_string()),
            _ => Some("the first list has not finished".into()),
        }
    }
}

impl<K: DeserializeOwned> Shared<K> {
    async fn follow(self: Arc<Self>, mut steps: ListWatch) {
        let mut listed = BTreeMap::new();
        while let Some(step) = steps.next().await {
            match step {
                Step::ListBegan => listed.clear(),
                Step::Item(object) => drop(listed.insert(object.key(), Entry::new(&object))),
                Step::ListEnded => self.replace_all(std::mem::take(&mut listed)),
                Step::Applied(object) => self.replace(&object.key(), Some(Entry::new(&object))),
                Step::Deleted(key) => self.replace(&key, None),
                Step::Stale(failure) => self.set_freshness(Freshness::Stale(failure)),
                Step::Resumed => self.set_freshness(Freshness::Live),
                _ => {}
            }
        }
    }

    fn replace(&self, key: &ObjectKey, new: Option<Entry<K>>) {
        let after = new.as_ref().and_then(Entry::object);
        let old = match new {
            Some(new) => self.state.write().objects.insert(key.clone(), new),
            None => self.state.write().objects.remove(key),
        };
        for object in old.as_ref().and_then(Entry::object).into_iter().chain(after) {
            self.tell(Some((key, &object)));
        }
    }

    fn replace_all(&self, new: BTreeMap<ObjectKey, Entry<K>>) {
        let mut state = self.state.write();
        let old = std::mem::replace(&mut state.objects, new);
        let is_same = |key: &ObjectKey| {
            let versions = old
                .get(key)
                .zip(state.objects.get(key))
                .map(|(old, new)| (&old.version, &new.version));
            versions.is_some_and(|(old, new)| old.is_some() && old == new)
        };
        let mut changed = [decoded(&old), decoded(&state.objects)].concat();
        changed.retain(|(key, _)| !is_same(key));
        state.freshness = Freshness::Live;
        drop(state);
        for (key, object) in changed {
            self.tell(Some((&key, &object)));
        }
        self.tell(None);
    }

    fn set_freshness(&self, freshness: Freshness) {
        self.state.write().freshness = freshness;
        self.tell(None);
    }

    fn tell(&self, news: Option<(&ObjectKey, &K)>) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        let alive: Vec<_> = listeners.iter().filter_map(Weak::upgrade).collect();
        drop(listeners);
        for listener in alive {
            // The watch serves other seeds and controllers too.
            if catch_unwind(AssertUnwindSafe(|| listener(news))).is_err() {
                tracing::error!("a controller panicked while it mapped an object to keys");
            }
        }
    }
}

impl<K: DeserializeOwned> Entry<K> {
    fn new(raw: &RawObject) -> Self {
        Self {
            version: raw.meta().resource_version.clone(),
            object: raw.decode().map(Arc::new),
        }
    }

    fn object(&self) -> Option<Arc<K>> {
        self.object.as_ref().ok().cloned()
    }
}

fn decoded<K: DeserializeOwned>(objects: &BTreeMap<ObjectKey, Entry<K>>) -> Vec<(ObjectKey, Arc<K>)> {
    objects
        .iter()
        .filter_map(|(key, entry)| Some((key.clone(), entry.object()?)))
        .collect()
}
