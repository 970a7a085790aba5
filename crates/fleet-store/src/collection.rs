//! The objects of one resource across the fleet, and their recent history.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use seedlet_client_map::discovery::Resource;
use tokio::{sync::watch, time::Instant};

use crate::{
    Object, Version, VersionError,
    contents::Contents,
    labels::LabelIndex,
    object::{OVERHEAD, Origin, Stored},
    pack::{Packed, Packer},
    shape::Shaped,
    version::Clock,
};

/// As long as kube-apiserver keeps changes. Bookmarks come more often, so a watcher that reconnects is within it.
const LOG_AGE: Duration = Duration::from_secs(75);
const SNAPSHOT_AGE: Duration = Duration::from_secs(120);
const MOST_SNAPSHOTS: usize = 64;
/// Readers get the lock between the batches of a large removal.
const REMOVAL_BATCH: usize = 1000;

/// One resource at one version, across the fleet. Cheap to clone.
#[derive(Clone)]
pub struct Collection(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    resource: Resource,
    packer: Packer,
    log_capacity: usize,
    /// What the lists in progress take.
    pending_bytes: AtomicUsize,
    pub clock: Arc<Clock>,
    pub state: Mutex<State>,
    pub changed: watch::Sender<()>,
}

#[derive(Default)]
pub(crate) struct State {
    pub contents: Contents,
    pub labels: LabelIndex,
    pub log: VecDeque<Entry>,
    /// The log holds every change after this.
    pub floor: Version,
    pub last_change: Version,
    /// When the labels of some seed last changed.
    pub relabelled: Version,
    snapshots: VecDeque<Snapshot>,
    bytes: usize,
    definition: Arc<Definition>,
}

/// With neither object, the labels of a seed changed.
#[derive(Clone)]
pub(crate) struct Entry {
    pub version: Version,
    pub old: Option<Object>,
    pub new: Option<Object>,
    at: Instant,
}

struct Snapshot {
    version: Version,
    contents: Contents,
    used: Instant,
}

/// An object that is ready to be stored.
struct Prepared {
    labels: Box<str>,
    digest: u64,
    body: Packed,
    metadata_len: usize,
}

/// A list in progress. Readers see none of it until it is whole.
pub(crate) struct PendingList {
    collection: Collection,
    /// By key; None for an object that is stored as it is.
    items: BTreeMap<Box<str>, Option<Prepared>>,
    bytes: usize,
}

/// What a resource's CustomResourceDefinition says about printing and selecting. Empty for any other resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Definition {
    /// Its `additionalPrinterColumns`.
    pub columns: Vec<Column>,
    /// Its `selectableFields`, such as `spec.color`.
    pub selectable_fields: Vec<String>,
}

/// One of a CustomResourceDefinition's `additionalPrinterColumns`.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Column {
    /// The heading.
    pub name: String,
    /// `string`, `integer`, `number`, `boolean` or `date`.
    pub r#type: String,
    /// Above 0, it shows only with `-o wide`.
    pub priority: i32,
    /// Where the value is.
    pub json_path: String,
}

impl Collection {
    pub(crate) fn new(resource: Resource, clock: Arc<Clock>, log_capacity: usize) -> Self {
        let now = clock.tick();
        let state = Mutex::new(State { floor: now, last_change: now, ..State::default() });
        Self(Arc::new(Shared {
            resource,
            packer: Packer::default(),
            log_capacity,
            pending_bytes: AtomicUsize::new(0),
            clock,
            state,
            changed: watch::Sender::default(),
        }))
    }

    /// What it holds.
    pub fn resource(&self) -> &Resource {
        &self.0.resource
    }

    /// Its definition, from the seed that last showed one.
    pub fn definition(&self) -> Arc<Definition> {
        self.0.state.lock().definition.clone()
    }

    /// How many objects it holds.
    pub fn count(&self) -> usize {
        self.0.state.lock().contents.len()
    }

    /// About how much memory they take.
    pub fn bytes(&self) -> usize {
        self.0.state.lock().bytes
    }

    /// Whether it is no longer cached. It then stays empty: ask the store for the collection again.
    pub fn is_closed(&self) -> bool {
        self.0.state.lock().floor == Version::MAX
    }

    pub(crate) fn define(&self, definition: Definition) {
        self.0.state.lock().definition = Arc::new(definition);
    }

    pub(crate) fn pending_bytes(&self) -> usize {
        self.0.pending_bytes.load(Relaxed)
    }

    /// Stores an object, unless it is there unchanged. Only one task writes for a seed.
    pub(crate) fn apply(&self, origin: &Arc<Origin>, key: String, shaped: &Shaped) {
        if let Some(prepared) = self.prepare(&origin.seed, &key, shaped) {
            self.store(&mut self.0.state.lock(), origin, key.into(), prepared);
            self.0.changed.send_replace(());
        }
    }

    /// None if the object is there unchanged.
    fn prepare(&self, seed: &str, key: &str, shaped: &Shaped) -> Option<Prepared> {
        let mut hasher = DefaultHasher::new();
        shaped.body.hash(&mut hasher);
        let digest = hasher.finish();
        if self.0.state.lock().contents.get(seed, key).is_some_and(|old| old.0.digest == digest) {
            return None;
        }
        let body = self.0.packer.pack(&shaped.body);
        Some(Prepared { labels: shaped.labels.as_str().into(), digest, body, metadata_len: shaped.metadata_len })
    }

    fn store(&self, state: &mut State, origin: &Arc<Origin>, key: Box<str>, prepared: Prepared) {
        let Prepared { labels, digest, body, metadata_len } = prepared;
        let old = state.contents.get(&origin.seed, &key).cloned();
        let version = self.0.clock.tick();
        let labels = state.labels.intern(&labels);
        let new = Stored { origin: origin.clone(), key, version, labels, digest, body, metadata_len };
        state.record(version, old, Some(Object(Arc::new(new))), self.0.log_capacity);
    }

    pub(crate) fn delete(&self, seed: &str, key: &str) {
        let old = self.0.state.lock().contents.get(seed, key).cloned();
        self.remove(old.as_slice());
    }

    /// Removes the objects of a seed that fail `keep`, and returns them.
    pub(crate) fn retain(&self, seed: &str, keep: impl Fn(&Object) -> bool) -> Vec<Object> {
        let contents = self.0.state.lock().contents.clone();
        let gone: Vec<_> = contents.scan(Some(seed), ("", "")).filter(|object| !keep(object)).cloned().collect();
        drop(contents);
        self.remove(&gone);
        gone
    }

    fn remove(&self, objects: &[Object]) {
        for batch in objects.chunks(REMOVAL_BATCH) {
            let mut state = self.0.state.lock();
            for object in batch {
                state.record(self.0.clock.tick(), Some(object.clone()), None, self.0.log_capacity);
            }
            drop(state);
            self.0.changed.send_replace(());
        }
    }

    pub(crate) fn seed_relabelled(&self) {
        let mut state = self.0.state.lock();
        let version = self.0.clock.tick();
        state.relabelled = version;
        state.record(version, None, None, self.0.log_capacity);
        self.0.changed.send_replace(());
    }

    /// Ends every watch as expired.
    pub(crate) fn close(&self) {
        *self.0.state.lock() = State { floor: Version::MAX, last_change: Version::MAX, ..State::default() };
        self.0.changed.send_replace(());
    }

    pub(crate) fn is_watched(&self) -> bool {
        !self.0.changed.is_closed()
    }

    pub(crate) fn forget_the_past(&self) {
        let mut state = self.0.state.lock();
        let old = state.log.partition_point(|entry| entry.at.elapsed() > LOG_AGE);
        let dropped: Vec<_> = state.log.drain(..old).collect();
        state.floor = dropped.last().map_or(state.floor, |entry| entry.version);
        let room = state.log.len() * 2;
        state.log.shrink_to(room);
        state.labels.shrink();
        let (kept, _freed_after_the_lock): (_, VecDeque<_>) = std::mem::take(&mut state.snapshots)
            .into_iter()
            .partition(|snapshot| snapshot.used.elapsed() < SNAPSHOT_AGE);
        state.snapshots = kept;
        drop(state);
    }
}

impl PendingList {
    pub fn new(collection: &Collection) -> Self {
        Self { collection: collection.clone(), items: BTreeMap::new(), bytes: 0 }
    }

    pub fn add(&mut self, seed: &str, key: String, shaped: &Shaped) {
        let prepared = self.collection.prepare(seed, &key, shaped);
        let bytes = key.len() + prepared.as_ref().map_or(0, |prepared| OVERHEAD + prepared.body.size());
        self.bytes += bytes;
        self.collection.0.pending_bytes.fetch_add(bytes, Relaxed);
        self.items.insert(key.into(), prepared);
    }

    /// In one step, makes its items the seed's objects among those that `was_listed` says the list covered.
    pub fn commit(mut self, origin: &Arc<Origin>, was_listed: impl Fn(&Object) -> bool) {
        let collection = &self.collection;
        let before = collection.0.state.lock().contents.clone();
        let is_gone = |object: &&Object| was_listed(object) && !self.items.contains_key(object.key());
        let gone = Vec::from_iter(before.scan(Some(&origin.seed), ("", "")).filter(is_gone).cloned());
        drop(before);

        let mut state = collection.0.state.lock();
        for (key, prepared) in std::mem::take(&mut self.items) {
            if let Some(prepared) = prepared {
                collection.store(&mut state, origin, key, prepared);
            }
        }
        for object in gone {
            state.record(collection.0.clock.tick(), Some(object), None, collection.0.log_capacity);
        }
        drop(state);
        collection.0.changed.send_replace(());
    }
}

impl Drop for PendingList {
    fn drop(&mut self) {
        self.collection.0.pending_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

impl State {
    fn record(&mut self, version: Version, old: Option<Object>, new: Option<Object>, capacity: usize) {
        self.contents.replace(old.as_ref(), new.as_ref());
        if let Some(old) = &old {
            self.labels.remove(old);
            self.bytes = self.bytes.saturating_sub(old.size());
        }
        if let Some(new) = &new {
            self.labels.insert(new);
            self.bytes += new.size();
        }
        if self.log.len() >= capacity {
            self.floor = self.log.pop_front().map_or(self.floor, |entry| entry.version.max(self.floor));
        }
        self.log.push_back(Entry { version, old, new, at: Instant::now() });
        self.last_change = version.max(self.last_change);
    }

    /// The contents at `version`: a kept snapshot, or the present with the changes to undo, newest first.
    pub fn contents_at(&self, version: Version) -> Result<(Contents, Vec<Entry>), VersionError> {
        if let Some(snapshot) = self.snapshots.iter().find(|snapshot| snapshot.version == version) {
            return Ok((snapshot.contents.clone(), Vec::new()));
        }
        if version < self.floor {
            return Err(VersionError::Expired);
        }
        Ok((
            self.contents.clone(),
            self.log.iter().rev().take_while(|entry| entry.version > version).cloned().collect(),
        ))
    }

    /// Keeps `contents`, which held at `version`, for the next page.
    pub fn keep(&mut self, version: Version, contents: Contents) {
        self.snapshots.retain(|snapshot| snapshot.version != version);
        if self.snapshots.len() >= MOST_SNAPSHOTS {
            self.snapshots.pop_front();
        }
        self.snapshots.push_back(Snapshot { version, contents, used: Instant::now() });
    }
}
