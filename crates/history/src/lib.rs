//! The history of a fleet store, in one SQLite file.
//!
//! ```text
//! store ─▶ queue ─▶ recorder, on its own thread ─▶ writer, pruning ─▶ history.db ─▶ reader ─▶ store
//! ```
//!
//! The store never waits for any of it. When the queue overflows or the disk fails, the *run* ends, which readers see
//! as a gap. The next run begins with every seed telling all that it has.

mod changes;
mod content;
mod database;
mod pruning;
mod queue;
mod reader;
mod recorder;
mod writer;

use std::{
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use seedlet_fleet_store::{
    Store,
    past::{Archive, ArchiveStatus, ChangePage, ChangeQuery, Note, Recorded, SeedRecord},
};
use seedlet_supervisor::Status;
use tokio::sync::watch;

pub use self::recorder::Recorder;
use self::{queue::Queue, reader::Reader};

/// Where a history is, and how much of it is kept.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The folder. It is made if need be.
    pub path: PathBuf,
    /// Older changes are dropped.
    pub keep: Duration,
    /// So are the oldest, when the files would take more than this.
    pub max_bytes: u64,
}

/// One history.
pub struct History {
    settings: Settings,
    queue: Queue,
    epoch: watch::Sender<u64>,
    status: Mutex<ArchiveStatus>,
    /// Set by a reader that has met damage.
    is_damaged: AtomicBool,
}

impl History {
    fn new(settings: Settings, records: bool) -> Arc<Self> {
        Arc::new(Self {
            settings,
            queue: Queue::new(records),
            epoch: watch::Sender::new(0),
            status: Mutex::default(),
            is_damaged: false.into(),
        })
    }

    /// Records a store that has no seeds yet, until the recorder is dropped. Trouble with the disk shows in the status.
    ///
    /// `status` is that of the store's supervisor.
    pub fn record(settings: Settings, store: &Store, status: Status) -> std::io::Result<Recorder> {
        let history = Self::new(settings, true);
        store.record_to(history.clone());
        Recorder::start(history, store.clone(), status)
    }

    /// Gives a store the past that is in a folder, to which another process may be writing.
    pub fn read(path: PathBuf, store: &Store) -> anyhow::Result<()> {
        let settings = Settings {
            path,
            keep: Duration::MAX,
            max_bytes: u64::MAX,
        };
        let history = Self::new(settings, false);
        anyhow::ensure!(
            history.reader()?.is_some(),
            "there is no history in {}",
            history.settings.path.display()
        );
        store.record_to(history);
        Ok(())
    }

    fn reader(&self) -> anyhow::Result<Option<Reader>> {
        Reader::open(&self.settings.path)
    }

    /// Reads once all that has happened up to `time` is written, or after a moment if the recorder is behind.
    fn read_at<T: Default>(
        &self,
        time: Option<Timestamp>,
        read: impl FnOnce(&mut Reader) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        match time {
            Some(time) if self.queue.records() => self.queue.await_written(time),
            // Another process may be about to write that.
            Some(time) => {
                let age = Duration::try_from(Timestamp::now().duration_since(time)).unwrap_or_default();
                std::thread::sleep((recorder::FLUSH_INTERVAL * 2).saturating_sub(age));
            }
            None => {}
        }
        let outcome = self
            .reader()
            .and_then(|reader| reader.map_or_else(|| Ok(T::default()), |mut reader| read(&mut reader)));
        if outcome.as_ref().is_err_and(database::is_damage) {
            self.is_damaged.store(true, std::sync::atomic::Ordering::Relaxed);
        }
        outcome
    }
}

impl Archive for History {
    fn epoch(&self) -> watch::Receiver<u64> {
        self.epoch.subscribe()
    }

    fn status(&self) -> ArchiveStatus {
        self.status.lock().clone()
    }

    fn note(&self, note: Note) {
        self.queue.push(note);
    }

    fn last(&self, seed: &str) -> anyhow::Result<Option<SeedRecord>> {
        if !self.queue.records() {
            return Ok(None);
        }
        // A seed that has just left, and is back, must not get what it had.
        self.read_at(self.queue.last_departure(), |reader| reader.last(seed))
    }

    fn seeds_at(&self, time: Timestamp) -> anyhow::Result<Vec<SeedRecord>> {
        self.read_at(Some(time), |reader| reader.seeds_at(time))
    }

    fn objects(
        &self,
        part: i64,
        namespace: Option<&str>,
        time: Timestamp,
        take: &mut dyn FnMut(Recorded) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.read_at(None, |reader| reader.objects(part, namespace, time, take))
    }

    fn changes(&self, query: &ChangeQuery) -> anyhow::Result<ChangePage> {
        self.read_at(Some(query.until), |reader| reader.changes(query))
    }
}
