//! Reading a collection: lists, pages and watches.

use tokio::sync::watch;

use crate::{Collection, Object, Selection, Version, VersionError};

/// How much of the log a watcher looks at in one go.
const BATCH: usize = 64;

/// Which state a page shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Read {
    /// The latest.
    Latest,
    /// The latest, provided that this store issued the version.
    NotOlderThan(Version),
    /// The state at this version.
    Exactly(Version),
    /// The state that the previous page showed.
    Continue(Cursor),
}

/// Where a list goes on. Its serialized form is opaque, and good only for the store that issued it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Cursor {
    version: Version,
    key: String,
    seed: String,
}

impl Cursor {
    /// Whether the next object has the same namespace and name as this one.
    pub fn is_at_a_twin_of(&self, object: &Object) -> bool {
        self.key == object.key()
    }
}

/// A part of a list, ordered by namespace, name and seed.
#[derive(Debug)]
pub struct Page {
    /// The objects.
    pub objects: Vec<Object>,
    /// The version of the whole list. A watch from it misses nothing.
    pub version: Version,
    /// Set if there are more.
    pub next: Option<Cursor>,
}

/// A change, as seen through a [`Selection`].
#[derive(Clone, Debug)]
pub enum Event {
    /// It is new, or has begun to match.
    Added(Object),
    /// It has changed.
    Modified(Object),
    /// It is gone or no longer matches. This is its last matching state, and the version of the change.
    Deleted(Object, Version),
}

impl Collection {
    /// The object of one seed. The namespace of a cluster-scoped object is empty.
    pub fn get(&self, seed: &str, namespace: &str, name: &str) -> Option<Object> {
        self.0
            .state
            .lock()
            .contents
            .get(seed, &format!("{namespace}/{name}"))
            .cloned()
    }

    /// The object of this name from each seed that has one.
    pub fn get_all(&self, namespace: &str, name: &str) -> Vec<Object> {
        self.list(&Selection::default().namespace(namespace).name(name))
    }

    /// Every selected object, as last seen.
    pub fn list(&self, selection: &Selection) -> Vec<Object> {
        self.page(selection, &Read::Latest, None)
            .map(|page| page.objects)
            .unwrap_or_default()
    }

    /// At most `limit` objects. The state behind a page that has a successor is kept for two minutes.
    pub fn page(&self, selection: &Selection, read: &Read, limit: Option<usize>) -> Result<Page, VersionError> {
        let prefix = selection.key_prefix();
        let (asked, from) = match read {
            Read::Latest => (None, (prefix.as_str(), "")),
            Read::NotOlderThan(version) => self.0.clock.check(*version).map(|()| (None, (prefix.as_str(), "")))?,
            Read::Exactly(version) => (Some(*version), (prefix.as_str(), "")),
            Read::Continue(cursor) => (Some(cursor.version), (cursor.key.as_str(), cursor.seed.as_str())),
        };
        let state = self.0.state.lock();
        let version = asked.unwrap_or_else(|| self.0.clock.now());
        self.0.clock.check(version)?;
        // An informer would list at such a version and fail to watch from it, for ever.
        let labels_still_hold = selection.seed_labels.is_empty() || version >= state.relabelled;
        let is_watchable = state.history.reaches(version) && labels_still_hold;
        if matches!(read, Read::Exactly(_)) && !is_watchable {
            return Err(VersionError::Expired);
        }
        let (mut contents, to_undo) = state.contents_at(version)?;
        let candidates = if version >= state.last_change {
            state.labels.candidates(&selection.labels)
        } else {
            None
        };
        drop(state);
        for entry in to_undo {
            contents.replace(entry.new.as_ref(), entry.old.as_ref());
        }

        let candidates = candidates.map(|mut candidates| {
            candidates.retain(|entry| (entry.0.key(), entry.0.seed()) >= from);
            candidates.sort_unstable();
            candidates.dedup();
            candidates
        });
        let scan = match &candidates {
            Some(candidates) => Box::new(candidates.iter().map(|entry| &entry.0)),
            None => contents.scan(selection.only_seed(), from),
        };
        let mut matching = scan
            .take_while(|object| object.key().starts_with(&prefix))
            .filter(|o| selection.matches(o));
        let objects = matching.by_ref().take(limit.unwrap_or(usize::MAX)).cloned().collect();
        let next = matching.next().map(|next| Cursor {
            version,
            key: next.key().into(),
            seed: next.seed().into(),
        });
        if next.is_some() {
            self.0.state.lock().history.keep(version, contents.clone());
        }
        Ok(Page { objects, version, next })
    }

    /// Follows the changes after a version. A watch holds no buffer, so one that is not read costs nothing.
    pub fn watch(&self, selection: Selection, after: Version) -> Result<Watch, VersionError> {
        self.0.clock.check(after)?;
        Ok(Watch {
            collection: self.clone(),
            selection,
            position: after,
            is_behind: false,
            changed: self.0.changed.subscribe(),
        })
    }
}

/// See [`Collection::watch`].
pub struct Watch {
    collection: Collection,
    selection: Selection,
    position: Version,
    is_behind: bool,
    changed: watch::Receiver<()>,
}

impl Watch {
    /// Waits for the next events. After an error, list again. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Vec<Event>, VersionError> {
        loop {
            self.changed.mark_unchanged();
            match self.advance()? {
                Some(events) if !events.is_empty() => return Ok(events),
                Some(_) => tokio::task::yield_now().await,
                None => self.changed.changed().await.map_err(|_| VersionError::Expired)?,
            }
        }
    }

    /// A version up to which every event has been returned: what a bookmark carries.
    pub fn position(&self) -> Version {
        let state = self.collection.0.state.lock();
        let is_up_to_date = self.position >= state.last_change && !state.history.is_closed();
        if is_up_to_date {
            self.collection.0.clock.now()
        } else {
            self.position
        }
    }

    /// Whether the latest events were as many as are read at once, so that more may be waiting.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// None at the end of the log.
    pub(crate) fn advance(&mut self) -> Result<Option<Vec<Event>>, VersionError> {
        let state = self.collection.0.state.lock();
        if !state.history.reaches(self.position) {
            return Err(VersionError::Expired);
        }
        let entries: Vec<_> = state
            .history
            .changes_after(self.position)
            .take(BATCH)
            .cloned()
            .collect();
        drop(state);
        self.is_behind = entries.len() == BATCH;
        let Some(last) = entries.last().map(|entry| entry.version) else {
            return Ok(None);
        };
        let mut events = Vec::new();
        for entry in entries {
            // No object changes when its seed's labels do, so a selection by those has to start over.
            if entry.old.is_none() && entry.new.is_none() && !self.selection.seed_labels.is_empty() {
                return Err(VersionError::Expired);
            }
            let selected = |object: Option<Object>| object.filter(|object| self.selection.matches(object));
            events.extend(match (selected(entry.old), selected(entry.new)) {
                (None, new) => new.map(Event::Added),
                (Some(_), Some(new)) => Some(Event::Modified(new)),
                (Some(old), None) => Some(Event::Deleted(old, entry.version)),
            });
        }
        self.position = last;
        Ok(Some(events))
    }
}
