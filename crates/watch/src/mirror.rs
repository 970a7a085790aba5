//! A local copy of some objects, which knows whether it can be believed.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
};

use futures::{Stream, StreamExt};
use kube::Client;
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::{DecodeError, ListWatch, ObjectKey, Query, RawObject, Step, WatchFailure};

/// Wakes its subscribers when any of the mirrors that share it changes.
pub type Signal = watch::Sender<()>;

type Handler<T> = dyn Fn(&ObjectKey, &T) + Send + Sync;

/// The objects of a [`Query`], each reduced to a `T`, kept current until this is dropped.
///
/// Keep in `T` only what you act on: a change that leaves it equal wakes nobody. A list shows only once it is whole.
pub struct Mirror<T> {
    shared: Arc<Shared<T>>,
    _task: AbortOnDropHandle<()>,
}

struct Shared<T> {
    state: RwLock<MirrorState<T>>,
    listeners: Mutex<Vec<Weak<Handler<T>>>>,
    changed: Signal,
}

/// Hears of the changes of a [`Mirror`] until it is dropped.
pub struct Listener<T>(Arc<Handler<T>>);

/// What a [`Mirror`] holds at one moment.
pub struct MirrorState<T> {
    /// The objects that decoded.
    pub objects: BTreeMap<ObjectKey, T>,
    /// The objects that exist but did not decode.
    pub undecodable: BTreeMap<ObjectKey, DecodeError>,
    /// Whether this is current.
    pub freshness: Freshness,
}

/// Whether a copy can be believed.
#[derive(Clone, Debug, PartialEq, Eq)]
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
        let shared = Arc::new(Shared {
            state: RwLock::new(MirrorState::empty()),
            listeners: Mutex::default(),
            changed: changed.clone(),
        });
        let task = shared.clone().follow(ListWatch::new(client.clone(), query), reduce);
        Self {
            shared,
            _task: AbortOnDropHandle::new(tokio::spawn(task.in_current_span())),
        }
    }
}

impl<T> Mirror<T> {
    /// The current contents. This holds up the watch, so keep it briefly.
    pub fn read(&self) -> impl std::ops::Deref<Target = MirrorState<T>> + '_ {
        // A listener is called under this lock, and may read too.
        self.shared.state.read_recursive()
    }

    /// Yields whenever its [`Signal`] is given.
    pub fn changes(&self) -> impl Stream<Item = ()> + Send + Unpin + use<T> {
        WatchStream::from_changes(self.shared.changed.subscribe())
    }

    /// Calls `handler` with each object that is there. From then on it gets each that changes, as it was and as it
    /// is, before the signal is given.
    pub fn listen(&self, handler: impl Fn(&ObjectKey, &T) + Send + Sync + 'static) -> Listener<T> {
        let listener = Listener(Arc::new(handler));
        self.shared.listeners.lock().push(Arc::downgrade(&listener.0));
        self.replay(&listener);
        listener
    }

    /// Tells a listener of all objects again.
    pub fn replay(&self, listener: &Listener<T>) {
        for (key, object) in &self.read().objects {
            listener.0(key, object);
        }
    }
}

impl<T: PartialEq> Shared<T> {
    async fn follow(self: Arc<Self>, mut steps: ListWatch, reduce: impl Fn(&RawObject) -> Result<T, DecodeError>) {
        let mut listed = MirrorState::empty();
        while let Some(step) = steps.next().await {
            match step {
                Step::ListBegan => listed = MirrorState::empty(),
                Step::Item(object) => drop(listed.replace(&object.key(), Some(reduce(&object)))),
                Step::ListEnded => self.replace_all(std::mem::replace(&mut listed, MirrorState::empty())),
                Step::Applied(object) => self.replace(&object.key(), Some(reduce(&object))),
                Step::Deleted(key) => self.replace(&key, None),
                Step::Stale(failure) => self.set_freshness(&Freshness::Stale(failure)),
                Step::Resumed => self.set_freshness(&Freshness::Live),
                Step::Columns(_) => {}
            }
        }
    }

    fn replace(&self, key: &ObjectKey, new: Option<Result<T, DecodeError>>) {
        let mut state = self.state.write();
        if matches!(&new, Some(Ok(new)) if state.objects.get(key) == Some(new)) {
            return;
        }
        let old = state.replace(key, new);
        let state = RwLockWriteGuard::downgrade(state);
        self.tell(old.iter().chain(state.objects.get(key)).map(|object| (key, object)));
        if state.is_live() {
            self.changed.send_replace(());
        }
    }

    fn replace_all(&self, mut new: MirrorState<T>) {
        new.freshness = Freshness::Live;
        let mut state = self.state.write();
        let old = std::mem::replace(&mut *state, new);
        let new = RwLockWriteGuard::downgrade(state);
        self.tell(old.not_in(&new).chain(new.not_in(&old)));
        self.changed.send_replace(());
    }

    fn set_freshness(&self, freshness: &Freshness) {
        let before = std::mem::replace(&mut self.state.write().freshness, freshness.clone());
        if before != *freshness {
            self.changed.send_replace(());
        }
    }

    fn tell<'a>(&'a self, objects: impl Iterator<Item = (&'a ObjectKey, &'a T)>) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        let alive = Vec::from_iter(listeners.iter().filter_map(Weak::upgrade));
        drop(listeners);
        if alive.is_empty() {
            return;
        }
        for (key, object) in objects {
            for listener in &alive {
                // The watch serves others too.
                if catch_unwind(AssertUnwindSafe(|| listener(key, object))).is_err() {
                    tracing::error!(%key, "a listener panicked");
                }
            }
        }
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
        }
    }

    /// Returns what was there, if it had decoded.
    fn replace(&mut self, key: &ObjectKey, new: Option<Result<T, DecodeError>>) -> Option<T> {
        self.undecodable.remove(key);
        let old = self.objects.remove(key);
        match new {
            Some(Ok(value)) => drop(self.objects.insert(key.clone(), value)),
            Some(Err(error)) => drop(self.undecodable.insert(key.clone(), error)),
            None => {}
        }
        old
    }

    fn not_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a ObjectKey, &'a T)>
    where
        T: PartialEq,
    {
        let objects = self.objects.iter();
        objects.filter(|(key, object)| other.objects.get(key) != Some(object))
    }
}
