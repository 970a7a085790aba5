//! The thread that writes, and what it does when it cannot.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    time::Duration,
};

use anyhow::ensure;
use rusqlite::ErrorCode;
use seedlet_fleet_store::Store;
use seedlet_supervisor::Status;
use seedlet_text::describe;

use crate::{
    History,
    database::{self, Damaged},
    queue::Next,
    writer::Writer,
};

/// About this much is lost to `kill -9`.
pub const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(300);
/// A disk that hangs must not hold up the exit.
const TIME_TO_STOP: Duration = Duration::from_secs(2);

/// Dropping it writes what is left.
pub struct Recorder {
    history: Arc<History>,
    ended: mpsc::Receiver<()>,
}

struct Thread {
    history: Arc<History>,
    store: Store,
    supervisor: Status,
    /// Whether notes have been dropped, so that the next run needs a new epoch.
    has_lost_track: bool,
}

impl Recorder {
    pub(crate) fn start(history: Arc<History>, store: Store, supervisor: Status) -> std::io::Result<Self> {
        let (running, ended) = mpsc::channel();
        let thread = Thread {
            history: history.clone(),
            store,
            supervisor,
            has_lost_track: false,
        };
        std::thread::Builder::new().name("history".into()).spawn(move || {
            thread.run();
            drop(running);
        })?;
        Ok(Self { history, ended })
    }

    /// Why it does not record.
    pub fn problem(&self) -> Option<String> {
        self.history.status.lock().problem.clone()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.history.queue.close();
        // Either way it is time.
        let _ = self.ended.recv_timeout(TIME_TO_STOP);
    }
}

impl Thread {
    fn run(mut self) {
        let mut pause = FIRST_RETRY;
        let mut lock = None;
        loop {
            let began = std::time::Instant::now();
            let Err(error) = self.record(&mut lock) else { return };
            self.history.queue.abandon();
            self.has_lost_track = true;
            let mut problem = describe(error.as_ref());
            if database::is_damage(&error) {
                self.history.is_damaged.store(false, Relaxed);
                problem = match database::set_aside(&self.history.settings.path) {
                    Ok(name) => format!("{problem}; it is set aside as {name}"),
                    Err(error) => format!("{problem}, and cannot be set aside: {error}"),
                };
            } else if database::code_of(&error) == Some(ErrorCode::DiskFull) {
                problem = "the disk is full, or history.max_size_mib is too small for one state of the cache".into();
            }
            tracing::warn!(problem, "the history is not recorded");
            let mut status = self.history.status.lock();
            status.problem = Some(problem);
            status.losses += 1;
            drop(status);

            pause = if began.elapsed() > LAST_RETRY {
                FIRST_RETRY
            } else {
                (pause * 2).min(LAST_RETRY)
            };
            let next_try = std::time::Instant::now() + pause;
            while let Some(left) = next_try.checked_duration_since(std::time::Instant::now()) {
                if !self.history.queue.rest(left) {
                    return;
                }
            }
        }
    }

    /// One run. It ends well only when the queue is closed.
    fn record(&mut self, lock: &mut Option<std::fs::File>) -> anyhow::Result<()> {
        let History {
            settings,
            queue,
            epoch,
            status,
            is_damaged,
        } = &*self.history;
        if lock.is_none() {
            *lock = Some(database::lock(&settings.path)?);
        }
        let mut writer = Writer::open(settings)?;
        writer.make_room(self.has_lost_track)?;
        // First, so that no seed is taken for live before it has told all again.
        if self.has_lost_track {
            epoch.send_modify(|epoch| *epoch += 1);
        }
        writer.begin_run(queue.resume(writer.end_of_the_last_run()?))?;
        if self.has_lost_track {
            epoch.send_modify(|epoch| *epoch += 1);
        }
        let mut last_look = None;
        let mut has_met_all_seeds = false;
        let mut is_stopping = false;
        loop {
            ensure!(!is_damaged.load(Relaxed), Damaged);
            self.store.record_seeds(last_look.replace(tokio::time::Instant::now()));
            let bookmarks = writer.read_bookmarks();
            let batch = queue.take(writer.batch_size());
            writer.write(&batch, bookmarks)?;
            if !has_met_all_seeds && self.supervisor.is_synced() && batch.then == Next::Rest {
                writer.note_the_absent(batch.complete_until, |seed| self.supervisor.seed(seed).is_some())?;
                has_met_all_seeds = true;
            }
            queue.note_written(batch.complete_until);
            writer.make_room(false)?;
            let (oldest, bytes) = (writer.oldest()?, database::bytes(&settings.path));
            let mut status = status.lock();
            (status.problem, status.oldest, status.bytes) = (None, oldest, bytes);
            drop(status);
            match batch.then {
                Next::GoOn => {}
                Next::Rest => drop(queue.rest(FLUSH_INTERVAL)),
                Next::Recover => anyhow::bail!("the disk is too slow for the changes"),
                // The lists of this batch have had no position yet.
                Next::Stop if !batch.notes.is_empty() && !std::mem::replace(&mut is_stopping, true) => {}
                Next::Stop => return Ok(()),
            }
        }
    }
}
