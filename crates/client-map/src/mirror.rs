//! A local copy of some objects, which knows whether it can be believed.

use std::{collections::BTreeMap, sync::Arc};

use futures::StreamExt;
use kube::Client;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::{Change, DecodeError, ObjectKey, Query, RawObject, WatchFailure};

/// Wakes its subscribers when any of the mirrors that share it changes.
pub type Signal = watch::Sender<()>;

/// The objects of a [`Query`], each reduced to a `T`, kept current until this is dropped.
///
/// Keep in `T` only what you act on: a change that leaves it equal wakes nobody.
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
        let empty =
            MirrorState { objects: BTreeMap::new(), undecodable: BTreeMap::new(), freshness: Freshness::Listing };
        let state = Arc::new(RwLock::new(empty));
        let (mut changes, shared, changed) = (crate::watch(client.clone(), query), state.clone(), changed.clone());
        let task = async move {
            while let Some(change) = changes.next().await {
                if shared.write().apply(change, &reduce) {
                    changed.send_replace(());
                }
            }
        };
        Self { state, _task: AbortOnDropHandle::new(tokio::spawn(task.in_current_span())) }
    }
}

impl<T> Mirror<T> {
    /// The current contents. This holds up the watch, so keep it briefly.
    pub fn read(&self) -> impl std::ops::Deref<Target = MirrorState<T>> + '_ {
        self.state.read()
    }
}

impl<T> MirrorState<T> {
    /// Whether the contents are complete and current.
    pub fn is_live(&self) -> bool {
        self.freshness == Freshness::Live
    }

    /// Why the watch is down, if it is.
    pub fn failure(&self) -> Option<&WatchFailure> {
        if let Freshness::Stale(failure) = &self.freshness { Some(failure) } else { None }
    }

    /// The failure of the watch, or else of the first object that did not decode.
    pub fn problem(&self) -> Option<String> {
        self.failure().map(ToString::to_string).or_else(|| self.undecodable.values().next().map(ToString::to_string))
    }

    /// Returns whether readers should look again. They sleep through a list, and wake at its end.
    fn apply(&mut self, change: Change, reduce: impl Fn(&RawObject) -> Result<T, DecodeError>) -> bool
    where
        T: PartialEq,
    {
        let changed = match change {
            Change::Applied(object) => match (object.key(), reduce(&object)) {
                (key, Ok(value)) if self.objects.get(&key) == Some(&value) => false,
                (key, Ok(value)) => {
                    self.undecodable.remove(&key);
                    self.objects.insert(key, value);
                    true
                }
                (key, Err(error)) => {
                    self.objects.remove(&key);
                    self.undecodable.insert(key, error);
                    true
                }
            },
            Change::Deleted(key) => self.objects.remove(&key).is_some() | self.undecodable.remove(&key).is_some(),
            Change::Listed(present) => {
                self.objects.retain(|key, _| present.contains(key));
                self.undecodable.retain(|key, _| present.contains(key));
                self.freshness = Freshness::Live;
                true
            }
            Change::Failed(failure) => {
                let stale = Freshness::Stale(failure);
                return std::mem::replace(&mut self.freshness, stale.clone()) != stale;
            }
        };
        changed && self.is_live()
    }
}
