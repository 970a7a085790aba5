//! The recent past of a collection: its changes for watchers, and its snapshots for those who read in pages.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use crate::{Object, Version, storage::contents::Contents};

/// As long as kube-apiserver keeps changes. Bookmarks come more often, so a watcher that reconnects is within it.
const LOG_AGE: Duration = Duration::from_secs(75);
const SNAPSHOT_AGE: Duration = Duration::from_secs(120);
const MOST_SNAPSHOTS: usize = 64;

#[derive(Default)]
pub struct History {
    log: VecDeque<Record>,
    reach: Reach,
    /// What the replaced objects in the log take.
    log_bytes: usize,
    /// The least recently used first.
    snapshots: VecDeque<Snapshot>,
}

/// How far back the log goes.
#[derive(Default, PartialEq)]
enum Reach {
    /// It holds every change after this version.
    After(Version),
    /// The collection is no longer cached, so no watch can go on.
    #[default]
    Closed,
}

/// With neither object, the labels of a seed changed.
#[derive(Clone)]
pub struct Record {
    pub version: Version,
    pub old: Option<Object>,
    pub new: Option<Object>,
    at: Instant,
}

pub struct Snapshot {
    version: Version,
    contents: Contents,
    used: Instant,
    /// What those of its objects take that the log no longer has.
    own_bytes: usize,
}

/// What a history has let go of. Freeing it takes a while, so drop it after the lock.
#[derive(Default)]
pub struct Forgotten {
    entries: Vec<Record>,
    snapshots: Vec<Snapshot>,
}

impl History {
    pub fn starting_at(version: Version) -> Self {
        Self {
            reach: Reach::After(version),
            ..Self::default()
        }
    }

    pub fn closed() -> Self {
        Self {
            reach: Reach::Closed,
            ..Self::default()
        }
    }

    pub fn is_closed(&self) -> bool {
        self.reach == Reach::Closed
    }

    /// Whether the log has every change after `version`.
    pub fn reaches(&self, version: Version) -> bool {
        matches!(self.reach, Reach::After(oldest) if oldest <= version)
    }

    /// Oldest first.
    pub fn changes_after(&self, version: Version) -> impl DoubleEndedIterator<Item = &Record> {
        self.log
            .range(self.log.partition_point(|entry| entry.version <= version)..)
    }

    /// What it takes beyond the present objects. An object in several snapshots counts for each.
    pub fn bytes(&self) -> usize {
        self.log_bytes + self.snapshots.iter().map(|snapshot| snapshot.own_bytes).sum::<usize>()
    }

    pub fn record(&mut self, version: Version, old: Option<Object>, new: Option<Object>, capacity: usize) {
        if self.log.len() >= capacity {
            self.forget_oldest_change();
        }
        self.log_bytes += old.as_ref().map_or(0, Object::size);
        self.log.push_back(Record {
            version,
            old,
            new,
            at: Instant::now(),
        });
    }

    pub fn snapshot(&self, version: Version) -> Option<&Contents> {
        self.snapshots
            .iter()
            .find(|snapshot| snapshot.version == version)
            .map(|snapshot| &snapshot.contents)
    }

    /// Keeps `contents`, which held at `version`, for the next page.
    pub fn keep(&mut self, version: Version, contents: Contents) {
        let place = self.snapshots.iter().position(|snapshot| snapshot.version == version);
        let own_bytes = place
            .and_then(|place| self.snapshots.remove(place))
            .map_or(0, |earlier| earlier.own_bytes);
        if self.snapshots.len() >= MOST_SNAPSHOTS {
            self.snapshots.pop_front();
        }
        self.snapshots.push_back(Snapshot {
            version,
            contents,
            used: Instant::now(),
            own_bytes,
        });
    }

    pub fn forget_what_is_old(&mut self) -> Forgotten {
        let mut forgotten = Forgotten::default();
        while self.log.front().is_some_and(|entry| entry.at.elapsed() > LOG_AGE) {
            forgotten.entries.extend(self.forget_oldest_change());
        }
        while self
            .snapshots
            .front()
            .is_some_and(|snapshot| snapshot.used.elapsed() >= SNAPSHOT_AGE)
        {
            forgotten.snapshots.extend(self.snapshots.pop_front());
        }
        self.log.shrink_to(self.log.len() * 2);
        forgotten
    }

    /// Forgets, oldest first, until it takes at most `bytes`. The log and the snapshots can each count on half.
    pub fn shrink_to(&mut self, bytes: usize) -> Forgotten {
        let mut forgotten = Forgotten::default();
        while self.bytes() > bytes {
            if self.log_bytes > bytes / 2 {
                forgotten.entries.extend(self.forget_oldest_change());
            } else {
                forgotten.snapshots.extend(self.snapshots.pop_front());
            }
        }
        forgotten
    }

    fn forget_oldest_change(&mut self) -> Option<Record> {
        let entry = self.log.pop_front()?;
        if let Reach::After(oldest) = &mut self.reach {
            *oldest = entry.version.max(*oldest);
        }
        if let Some(old) = &entry.old {
            self.log_bytes -= old.size();
            let held_during = old.version()..entry.version;
            for snapshot in self
                .snapshots
                .iter_mut()
                .filter(|snapshot| held_during.contains(&snapshot.version))
            {
                snapshot.own_bytes += old.size();
            }
        }
        Some(entry)
    }
}
