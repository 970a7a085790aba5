//! The objects of one resource across the fleet, and their recent history.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use seedlet_client_map::discovery::Resource;
use seedlet_watch::TableColumn;
use tokio::sync::watch;

use crate::{
    Intent, Object, Version, VersionError,
    intake::{cells::Columns, shape::Shaped},
    storage::{
        budget::Usage,
        contents::Contents,
        encoded::Encoded,
        history::{History, Record},
        labels::LabelIndex,
        object::{OVERHEAD, Origin, Stored},
        pack::{Packed, Packer, short},
        version::Clock,
    },
};

/// Readers get the lock between the batches of a large removal.
const REMOVAL_BATCH: usize = 1000;

/// One resource at one version, across the fleet. Cheap to clone.
#[derive(Clone)]
pub struct Collection(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub resource: Arc<Resource>,
    /// The distinct columns of its seeds.
    columns: Mutex<Vec<Weak<[TableColumn]>>>,
    pub packer: Packer,
    log_capacity: usize,
    /// What the lists in progress take.
    pending_bytes: AtomicUsize,
    pub clock: Arc<Clock>,
    pub state: Mutex<State>,
    pub changed: watch::Sender<()>,
    pub encoded: Encoded,
}

#[derive(Default)]
pub(crate) struct State {
    pub contents: Contents,
    pub labels: LabelIndex,
    pub history: History,
    pub last_change: Version,
    /// When the labels of some seed last changed.
    pub relabelled: Version,
    /// The most objects that it has held since it was last compacted.
    pub most_objects: usize,
    bytes: usize,
}

/// An object that is ready to be stored.
struct Prepared {
    labels: Box<str>,
    digest: u64,
    body: Packed,
    metadata_len: u32,
    object_len: u32,
    identity: u32,
    intent: Option<Intent>,
    /// In place of the next, for an object of the past.
    version: Option<Version>,
}

/// A list in progress. Readers see none of it until it is whole.
pub(crate) struct PendingList {
    collection: Collection,
    /// By key, each with its identity; None for an object that is stored as it is.
    items: BTreeMap<Box<str>, (u32, Option<Prepared>)>,
    bytes: usize,
    /// Whether two objects had one key.
    pub repeats_a_name: bool,
}

impl Collection {
    pub(crate) fn new(resource: Resource, clock: Arc<Clock>, log_capacity: usize) -> Self {
        let now = clock.tick();
        let state = Mutex::new(State {
            history: History::starting_at(now),
            last_change: now,
            ..State::default()
        });
        Self(Arc::new(Shared {
            resource: resource.into(),
            columns: Mutex::default(),
            packer: Packer::default(),
            log_capacity,
            pending_bytes: AtomicUsize::new(0),
            clock,
            state,
            changed: watch::Sender::default(),
            encoded: Encoded::default(),
        }))
    }

    /// What it holds.
    pub fn resource(&self) -> &Resource {
        &self.0.resource
    }

    /// How many objects it holds.
    pub fn count(&self) -> usize {
        self.0.state.lock().contents.len()
    }

    /// About how much memory they take.
    pub fn bytes(&self) -> usize {
        self.0.state.lock().bytes + self.0.packer.template_bytes()
    }

    /// Whether it is no longer cached. It then stays empty: ask the store for the collection again.
    pub fn is_closed(&self) -> bool {
        self.0.state.lock().history.is_closed()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn share_columns(&self, columns: Vec<TableColumn>) -> Columns {
        let mut known = self.0.columns.lock();
        known.retain(|other| other.strong_count() > 0);
        if let Some(equal) = known
            .iter()
            .filter_map(Weak::upgrade)
            .find(|other| **other == columns[..])
        {
            return equal;
        }
        let columns = Columns::from(columns);
        known.push(Arc::downgrade(&columns));
        columns
    }

    pub(crate) fn usage(&self) -> Usage {
        let state = self.0.state.lock();
        let present = state.bytes + self.0.packer.template_bytes() + self.0.pending_bytes.load(Relaxed);
        Usage {
            present,
            history: state.history.bytes(),
        }
    }

    /// Returns what the history takes now.
    pub(crate) fn shrink_history_to(&self, bytes: usize) -> usize {
        let mut state = self.0.state.lock();
        let forgotten = state.history.shrink_to(bytes);
        let left = state.history.bytes();
        drop(state);
        drop(forgotten);
        left
    }

    /// Stores an object, unless it is there unchanged. Only one task writes for a seed.
    ///
    /// Returns whether it took the place of another object of its name, which had not been deleted.
    pub(crate) fn apply(&self, origin: &Arc<Origin>, key: String, shaped: &Shaped) -> bool {
        let Some(prepared) = self.prepare(origin, &key, shaped) else {
            return false;
        };
        let old = self.store(&mut self.0.state.lock(), origin, key.into(), prepared);
        self.0.changed.send_replace(());
        old.is_some_and(|old| old.0.identity != shaped.identity)
    }

    /// None if the object is there unchanged.
    fn prepare(&self, origin: &Origin, key: &str, shaped: &Shaped) -> Option<Prepared> {
        let Shaped { digest, identity, .. } = *shaped;
        let former = self.0.state.lock().contents.get(&origin.seed, key).cloned();
        if let Some(former) = &former
            && former.0.digest == digest
            && former.0.identity == identity
            && Arc::ptr_eq(former.columns(), &origin.columns)
        {
            return None;
        }
        Some(Prepared {
            labels: shaped.labels.as_str().into(),
            digest,
            body: self.0.packer.pack(
                &shaped.body,
                shaped.family,
                former.as_ref().map(|former| &former.0.body),
            ),
            metadata_len: short(shaped.metadata_len),
            object_len: short(shaped.object_len),
            identity,
            intent: shaped.intent,
            version: None,
        })
    }

    /// Returns the object that it replaces.
    fn store(&self, state: &mut State, origin: &Arc<Origin>, key: Box<str>, prepared: Prepared) -> Option<Object> {
        let Prepared {
            labels,
            digest,
            body,
            metadata_len,
            object_len,
            identity,
            intent,
            version: its_own,
        } = prepared;
        let old = state.contents.get(&origin.seed, &key).cloned();
        let version = self.0.clock.tick();
        let labels = state.labels.intern(&labels);
        let origin = origin.clone();
        let new = Stored {
            origin,
            key,
            version: its_own.unwrap_or(version),
            labels,
            digest,
            body,
            metadata_len,
            object_len,
            identity,
            intent,
        };
        state.record(version, old.clone(), Some(Object(Arc::new(new))), self.0.log_capacity);
        old
    }

    pub(crate) fn delete(&self, seed: &str, key: &str) {
        let old = self.0.state.lock().contents.get(seed, key).cloned();
        self.remove(old.as_slice());
    }

    /// Removes the objects of a seed that fail `keep`, and returns them.
    pub(crate) fn retain(&self, seed: &str, keep: impl Fn(&Object) -> bool) -> Vec<Object> {
        let contents = self.0.state.lock().contents.clone();
        let gone: Vec<_> = contents
            .scan(Some(seed), ("", ""))
            .filter(|object| !keep(object))
            .cloned()
            .collect();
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
        *self.0.state.lock() = State {
            history: History::closed(),
            ..State::default()
        };
        self.0.changed.send_replace(());
    }

    pub(crate) fn is_watched(&self) -> bool {
        !self.0.changed.is_closed()
    }

    pub(crate) fn forget_the_past(&self) {
        let mut state = self.0.state.lock();
        let forgotten = state.history.forget_what_is_old();
        state.labels.shrink();
        drop(state);
        drop(forgotten);
        self.0.encoded.clear();
    }
}

impl PendingList {
    pub fn new(collection: &Collection) -> Self {
        Self {
            collection: collection.clone(),
            items: BTreeMap::new(),
            bytes: 0,
            repeats_a_name: false,
        }
    }

    pub fn add(&mut self, origin: &Origin, key: String, shaped: &Shaped) {
        self.add_as(origin, key, shaped, None);
    }

    pub fn add_as(&mut self, origin: &Origin, key: String, shaped: &Shaped, version: Option<Version>) {
        let prepared = self.collection.prepare(origin, &key, shaped);
        let prepared = prepared.map(|prepared| Prepared { version, ..prepared });
        let bytes = key.len() + prepared.as_ref().map_or(0, |prepared| OVERHEAD + prepared.body.size());
        self.bytes += bytes;
        self.collection.0.pending_bytes.fetch_add(bytes, Relaxed);
        // Some APIs, such as that of external metrics, list things that have no name at all.
        self.repeats_a_name |= key.ends_with('/') && self.items.contains_key(key.as_str());
        let earlier = self.items.insert(key.into(), (shaped.identity, prepared));
        self.repeats_a_name |= earlier.is_some_and(|(identity, _)| identity != shaped.identity);
    }

    /// In one step, makes its items the seed's objects among those that `was_listed` says the list covered.
    pub fn commit(mut self, origin: &Arc<Origin>, was_listed: impl Fn(&Object) -> bool) {
        let collection = &self.collection;
        let before = collection.0.state.lock().contents.clone();
        let is_gone = |object: &&Object| was_listed(object) && !self.items.contains_key(object.key());
        let gone = Vec::from_iter(before.scan(Some(&origin.seed), ("", "")).filter(is_gone).cloned());
        drop(before);

        let mut state = collection.0.state.lock();
        for (key, (_, prepared)) in std::mem::take(&mut self.items) {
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
        self.labels.replace(old.as_ref(), new.as_ref());
        self.bytes = self.bytes.saturating_sub(old.as_ref().map_or(0, Object::size));
        self.bytes += new.as_ref().map_or(0, Object::size);
        self.most_objects = self.most_objects.max(self.contents.len());
        self.history.record(version, old, new, capacity);
        self.last_change = version.max(self.last_change);
    }

    /// The contents at `version`: a kept snapshot, or the present with the changes to undo, newest first.
    pub fn contents_at(&self, version: Version) -> Result<(Contents, Vec<Record>), VersionError> {
        if let Some(contents) = self.history.snapshot(version) {
            return Ok((contents.clone(), Vec::new()));
        }
        if !self.history.reaches(version) {
            return Err(VersionError::Expired);
        }
        let to_undo = self.history.changes_after(version).rev();
        Ok((self.contents.clone(), to_undo.cloned().collect()))
    }
}
