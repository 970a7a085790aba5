//! How the fleet is doing. These types serialize to the JSON of the daemon's `/status`.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use futures::Stream;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use seedlet_client_map::{Connection, provider::Provider};
use seedlet_text::printable;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tokio_stream::wrappers::WatchStream;

use crate::{Inventory, Seed, SeedHandle};

/// A live view of a [`Supervisor`](crate::Supervisor). Cheap to clone.
#[derive(Clone)]
pub struct Status {
    board: Arc<Mutex<Board>>,
    pub(crate) changed: watch::Sender<()>,
}

pub(crate) struct Board {
    /// Each with whether its first list has been applied.
    pub inventories: Vec<(Arc<Inventory>, bool)>,
    /// Every seed of the fleet, those of other shards too.
    pub listed: Vec<Arc<Seed>>,
    pub excluded: Vec<Arc<Seed>>,
    pub seeds: BTreeMap<String, SeedHandle>,
    pub tasks: Vec<TaskStatus>,
    pub heartbeat: Instant,
    /// Until then, sources can still be added.
    pub has_started: bool,
}

impl Status {
    pub(crate) fn new() -> Self {
        let board = Board {
            inventories: Vec::new(),
            listed: Vec::new(),
            excluded: Vec::new(),
            seeds: BTreeMap::new(),
            tasks: Vec::new(),
            heartbeat: Instant::now(),
            has_started: false,
        };
        Self {
            board: Arc::new(Mutex::new(board)),
            changed: watch::Sender::default(),
        }
    }

    pub(crate) fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock()
    }

    /// Every seed, by name.
    pub fn seeds(&self) -> Vec<SeedHandle> {
        self.board().seeds.values().cloned().collect()
    }

    /// Those that are listed, and [excluded](crate::Supervisor::exclude).
    pub fn excluded(&self) -> Vec<Arc<Seed>> {
        self.board().excluded.clone()
    }

    /// One seed.
    pub fn seed(&self, name: &str) -> Option<SeedHandle> {
        self.board().seeds.get(name).cloned()
    }

    /// Every task of the whole fleet, in the order they were added.
    pub fn tasks(&self) -> Vec<TaskStatus> {
        self.board().tasks.clone()
    }

    /// Yields after anything here has changed. Changes that come while you are busy count as one.
    pub fn changes(&self) -> impl Stream<Item = ()> + Send + Unpin + use<> {
        WatchStream::from_changes(self.changed.subscribe())
    }

    /// Waits until `look` finds something. It is called now, and after each change.
    pub async fn wait_for<T>(&self, mut look: impl FnMut(&Self) -> Option<T>) -> T {
        let mut changed = self.changed.subscribe();
        loop {
            let began = Instant::now();
            if let Some(found) = look(self) {
                return found;
            }
            // A look at thousands of seeds is slow, and their changes must not keep us looking.
            let next_look = began + began.elapsed() * 10;
            // We hold the sender, so this does not fail.
            let _ = changed.changed().await;
            if next_look > Instant::now() {
                sleep_until(next_look).await;
            }
        }
    }

    /// Waits until every source has listed its seeds.
    pub async fn synced(&self) {
        self.until(Self::is_synced).await;
    }

    /// Every source, in the order they were added.
    pub fn sources(&self) -> Vec<SourceStatus> {
        let status = |(inventory, synced): &(Arc<Inventory>, bool)| SourceStatus {
            synced: *synced,
            ..inventory.status()
        };
        self.board().inventories.iter().map(status).collect()
    }

    /// Whether each source has listed its seeds, or has said why it cannot.
    pub fn have_sources_answered(&self) -> bool {
        // A source can report a problem beside its seeds, before the seed queue has seen those.
        let has_failed = |inventory: &Inventory| !inventory.has_published() && !inventory.status().problems.is_empty();
        let board = self.board();
        board
            .inventories
            .iter()
            .all(|(inventory, synced)| *synced || has_failed(inventory))
    }

    /// Whether the sources have answered, and [so has each seed](SeedHandle::has_answered).
    pub fn has_answered(&self) -> bool {
        self.have_sources_answered() && self.seeds().iter().all(SeedHandle::has_answered)
    }

    /// Waits until a condition such as [`has_answered`](Self::has_answered) holds.
    pub async fn until(&self, holds: impl Fn(&Self) -> bool) {
        self.wait_for(|status| holds(status).then_some(())).await;
    }

    /// Those of the sources' problems that say that an entry is left out, because another has its name.
    pub fn name_clashes(&self) -> Vec<String> {
        let board = self.board();
        board
            .inventories
            .iter()
            .flat_map(|(inventory, _)| inventory.clashes())
            .collect()
    }

    /// Whether every source has listed its seeds at least once.
    pub fn is_synced(&self) -> bool {
        let board = self.board();
        board.has_started && board.inventories.iter().all(|(_, synced)| *synced)
    }

    /// The time since the seed queue last turned. It turns every second, unless the process is stuck.
    pub fn stalled_for(&self) -> Duration {
        self.board().heartbeat.elapsed()
    }
}

/// How a source is doing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SourceStatus {
    /// The source's name.
    pub name: String,
    /// Whether it has listed its seeds at least once.
    pub synced: bool,
    /// How many it lists.
    pub seeds: usize,
    /// What is wrong with it.
    pub problems: Vec<String>,
    /// What is worth knowing, and is no fault.
    #[serde(default)]
    pub notes: Vec<String>,
}

/// How a task of the whole fleet is doing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskStatus {
    /// The task's name.
    pub name: String,
    /// Whether it runs.
    pub state: WorkerState,
    /// The error or panic that ended it, while it waits to be restarted.
    pub failure: Option<String>,
    /// How often it was restarted.
    pub restarts: u64,
}

/// Where a seed is in its life, with the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    /// There are no credentials, or the server does not answer to them.
    Unreachable,
    /// Connected, but a worker or a change of credentials has a problem.
    Degraded,
    /// The source does not hold it ready yet.
    Waiting,
    /// It waits for its turn to connect, or to start its workers. No deadline runs.
    Queued,
    /// The first attempt to connect is under way.
    Connecting,
    /// Its workers are being stopped.
    Stopping,
    /// All is well.
    Running,
}

impl Phase {
    /// Every phase, with the worst first.
    pub const ALL: &[Self] = &[
        Self::Unreachable,
        Self::Degraded,
        Self::Waiting,
        Self::Queued,
        Self::Connecting,
        Self::Stopping,
        Self::Running,
    ];

    /// Whether it is not yet known if the seed answers.
    pub fn is_starting(self) -> bool {
        matches!(self, Self::Queued | Self::Connecting)
    }
}

/// How a seed is doing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SeedStatus {
    /// The seed's name.
    pub name: String,
    /// The seed's uid.
    pub uid: String,
    /// The source that lists it.
    pub source: String,
    /// Its phase.
    pub phase: Phase,
    /// Why it is in that phase, or empty.
    pub reason: String,
    /// Whether it is `Waiting` on purpose, as a hibernated Shoot is.
    #[serde(default)]
    pub asleep: bool,
    /// When it entered the phase.
    pub since: Timestamp,
    /// Its Kubernetes version.
    pub version: Option<String>,
    /// When it last answered a check.
    pub last_contact: Option<Timestamp>,
    /// Where its credentials come from.
    pub credentials: String,
    /// When they stop working, if they say so.
    pub credential_expiry: Option<Timestamp>,
    /// How many connections it has had: one, and one more for each rotation.
    pub connections: u64,
    /// The workers that apply to it.
    pub workers: Vec<WorkerStatus>,
}

impl SeedStatus {
    pub(crate) fn new(seed: &Seed, source: &str) -> Self {
        Self {
            name: seed.name().into(),
            uid: printable(seed.uid()),
            source: source.into(),
            phase: Phase::Connecting,
            reason: String::new(),
            asleep: seed.is_paused(),
            since: Timestamp::now(),
            version: None,
            last_contact: None,
            credentials: String::new(),
            credential_expiry: None,
            connections: 0,
            workers: Vec::new(),
        }
    }

    pub(crate) fn describe(&mut self, seed: &Seed) {
        self.credentials = printable(&seed.credentials.origin());
        self.asleep = seed.is_paused();
    }

    /// Returns whether the phase changed.
    pub(crate) fn derive(&mut self, stage: &(Phase, String), connection: Option<&Connection>) -> bool {
        let (mut phase, mut reason) = stage.clone();
        if let (Phase::Running, Some(connection)) = (phase, connection) {
            self.version = Some(connection.version());
            self.last_contact = Some(connection.last_contact());
            self.credential_expiry = connection.credentials().expiry();
            let trouble = connection.trouble();
            let of_a_worker = || {
                self.workers
                    .iter()
                    .find_map(|w| Some(format!("{}: {}", w.name, w.problems().next()?)))
            };
            (phase, reason) = match (trouble.server, trouble.credentials) {
                (Some(server), Some(credentials)) => (Phase::Unreachable, format!("{server}; {credentials}")),
                (Some(server), None) => (Phase::Unreachable, server),
                (None, credentials) => credentials
                    .or_else(of_a_worker)
                    .map_or((phase, reason), |r| (Phase::Degraded, r)),
            };
        }
        self.reason = reason;
        let changed = std::mem::replace(&mut self.phase, phase) != phase;
        if changed {
            self.since = Timestamp::now();
        }
        changed
    }
}

/// How one worker is doing on one seed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// The worker's name.
    pub name: String,
    /// Whether it runs.
    pub state: WorkerState,
    /// The error or panic that last ended it, until it has recovered.
    pub failure: Option<String>,
    /// How often it was restarted after one.
    pub restarts: u64,
    /// How many reconciliations it has counted.
    pub reconciles: u64,
    /// How many of them failed, by reason.
    pub errors: BTreeMap<String, u64>,
    /// Set if it is a program.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<ProgramStatus>,
    /// What it says of itself.
    #[serde(flatten)]
    pub report: Report,
    /// Whether it has reported work that it can do, and has yet to.
    #[serde(skip)]
    pub(crate) is_busy: bool,
}

impl WorkerStatus {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// Its failure and what it reports.
    pub fn problems(&self) -> impl Iterator<Item = &String> {
        self.failure.iter().chain(&self.report.problems)
    }
}

/// How a worker that is a process of its own is doing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProgramStatus {
    /// Its process id, while it runs.
    pub pid: Option<u32>,
    /// How many of its writes were refused.
    pub refused_writes: u64,
    /// What it printed just before it last failed.
    pub last_lines: Vec<String>,
}

/// Whether a worker runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WorkerState {
    /// It waits for a connection or for the Lease.
    #[default]
    Standby,
    /// It runs.
    Running,
    /// It failed, and waits to be restarted.
    Restarting,
    /// It has returned.
    Finished,
}

/// What a worker says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// What it does on this seed.
    pub mode: Option<Mode>,
    /// Whether it has looked at everything it can see, and has no work waiting but retries.
    pub settled: bool,
    /// How many objects wait for it.
    pub queue_depth: usize,
    /// What keeps it from doing all of its work.
    pub problems: Vec<String>,
    /// What it would change if it were writing.
    pub differences: Vec<Arc<Difference>>,
}

/// What a worker does on a seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// It makes changes.
    Write,
    /// It reports the changes that it would make.
    Observe,
}

/// A change that a worker would make. It holds nothing secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    /// Such as `NetworkPolicy garden/allow-to-runtime-apiserver`.
    pub object: String,
    /// Lines that describe what is there; none if the object would be created.
    pub current: Vec<String>,
    /// Lines that describe what should be there; none if the object would be deleted.
    pub wanted: Vec<String>,
}

impl Difference {
    /// Makes each text printable.
    pub fn new(object: &str, current: &[String], wanted: &[String]) -> Self {
        let clean = |lines: &[String]| lines.iter().map(|line| printable(line)).collect();
        Self {
            object: printable(object),
            current: clean(current),
            wanted: clean(wanted),
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A fleet API is made before the sources are added, and would take the fleet for empty.
    #[test]
    fn a_supervisor_that_has_not_started_is_not_synced() {
        assert!(!Status::new().is_synced());
    }
}
