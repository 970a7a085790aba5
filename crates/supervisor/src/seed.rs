//! A seed as its source describes it, and as it is seen while supervised.

use std::{
    any::Any,
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use futures::Stream;
use parking_lot::Mutex;
use seedlet_client_map::{
    Connection,
    provider::{DynProvider, Provider},
};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_stream::wrappers::WatchStream;
use tokio_util::sync::CancellationToken;

use crate::status::{Phase, SeedStatus, WorkerState};

/// One cluster, as a [`Source`](crate::Source) describes it. A seed is its name together with its uid.
#[derive(Clone, PartialEq)]
pub struct Seed {
    name: String,
    given_name: String,
    uid: String,
    labels: BTreeMap<String, String>,
    readiness: Readiness,
    namespaces: Vec<String>,
    pub(crate) credentials: DynProvider,
    payload: Option<Payload>,
    health: Option<String>,
}

/// Each but the first has its reason.
#[derive(Clone, PartialEq)]
enum Readiness {
    Ready,
    Unready(String),
    Paused(String),
    Asleep(String),
}

#[derive(Clone)]
struct Payload {
    value: Arc<dyn Any + Send + Sync>,
    equals: fn(&dyn Any, &dyn Any) -> bool,
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        (self.equals)(self.value.as_ref(), other.value.as_ref())
    }
}

impl Seed {
    /// A ready seed. A `name` that is no DNS label is made one: `admin@Prod` becomes `admin-prod`.
    pub fn new(name: &str, uid: impl Into<String>, credentials: impl Provider) -> Self {
        Self {
            name: crate::name::dns_label(name),
            given_name: name.into(),
            uid: uid.into(),
            labels: BTreeMap::new(),
            readiness: Readiness::Ready,
            namespaces: Vec::new(),
            credentials: DynProvider::new(credentials),
            payload: None,
            health: None,
        }
    }

    /// Sets the inventory's labels.
    pub fn with_labels(self, labels: BTreeMap<String, String>) -> Self {
        Self { labels, ..self }
    }

    /// Says why the seed is not ready. That delays the start of its workers, but never stops them.
    pub fn unready(self, reason: impl Into<String>) -> Self {
        Self {
            readiness: Readiness::Unready(reason.into()),
            ..self
        }
    }

    /// Says why the seed is to be left alone. Its workers stop, and it is not dialled.
    pub fn paused(self, reason: impl Into<String>) -> Self {
        Self {
            readiness: Readiness::Paused(reason.into()),
            ..self
        }
    }

    /// Says why the seed has no API server. It is [paused](Self::paused), and no answer about the fleet misses it.
    pub fn asleep(self, reason: impl Into<String>) -> Self {
        Self {
            readiness: Readiness::Asleep(reason.into()),
            ..self
        }
    }

    /// Says that its credentials are good only for these namespaces. None means all.
    pub fn with_namespaces(self, namespaces: Vec<String>) -> Self {
        Self { namespaces, ..self }
    }

    /// Attaches something that only workers look into.
    pub fn with_payload<T: Any + PartialEq + Send + Sync>(self, payload: T) -> Self {
        let equals = |a: &dyn Any, b: &dyn Any| a.downcast_ref::<T>() == b.downcast_ref::<T>();
        Self {
            payload: Some(Payload {
                value: Arc::new(payload),
                equals,
            }),
            ..self
        }
    }

    /// Attaches, as JSON, as much of its object in the inventory as tells what is wrong with it.
    pub fn with_health(self, object: String) -> Self {
        let health = Some(object);
        Self { health, ..self }
    }

    /// See [`with_health`](Self::with_health).
    pub fn health(&self) -> Option<&str> {
        self.health.as_deref()
    }

    /// The name as its source gave it, such as that of a context.
    pub fn given_name(&self) -> &str {
        &self.given_name
    }

    /// A DNS label, unique in the fleet.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Tells this seed from an earlier one of the same name.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// The inventory's labels.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.labels
    }

    /// Why the source holds the seed not to be ready.
    pub fn unready_reason(&self) -> Option<&str> {
        match &self.readiness {
            Readiness::Ready => None,
            Readiness::Unready(reason) | Readiness::Paused(reason) | Readiness::Asleep(reason) => Some(reason),
        }
    }

    /// Whether it is [paused](Self::paused) or [asleep](Self::asleep).
    pub fn is_paused(&self) -> bool {
        matches!(self.readiness, Readiness::Paused(_) | Readiness::Asleep(_))
    }

    /// Whether it is [asleep](Self::asleep).
    pub fn is_asleep(&self) -> bool {
        matches!(self.readiness, Readiness::Asleep(_))
    }

    /// The namespaces that it is limited to. None means all.
    pub fn namespaces(&self) -> &[String] {
        &self.namespaces
    }

    /// The payload, if it is a `T`.
    pub fn payload<T: Any>(&self) -> Option<&T> {
        self.payload.as_ref()?.value.downcast_ref()
    }

    /// Where the credentials come from.
    pub fn credentials(&self) -> &DynProvider {
        &self.credentials
    }
}

/// Why a seed's [lifetime](crate::Lifetime::Seed) has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Departure {
    /// Its source no longer lists it. Its cluster may stay under another name, so clean up in
    /// [`leave`](crate::Worker::leave).
    Removed,
    /// Its name has passed to another cluster.
    Replaced,
    /// This process is stopping. The seed is still in the fleet, so clean up nothing.
    Shutdown,
    /// It is [paused](Seed::paused) or asleep, and will start afresh when that is over.
    Paused,
}

/// A live view of one supervised seed. Cheap to clone.
#[derive(Clone)]
pub struct SeedHandle(pub(crate) Arc<Cell>);

pub(crate) struct Cell {
    name: String,
    pub description: watch::Sender<Arc<Seed>>,
    state: Mutex<State>,
    departure: OnceLock<Departure>,
    shutdown: CancellationToken,
    /// That of the whole status.
    fleet_changed: watch::Sender<()>,
    changed: Notify,
}

pub(crate) struct State {
    /// The phase and reason that the seed's task has set. `Running` gives way to whatever is wrong.
    pub stage: (Phase, String),
    pub connection: Option<Connection>,
    pub status: SeedStatus,
    phase_began: Instant,
}

impl SeedHandle {
    pub(crate) fn new(
        seed: Arc<Seed>,
        source: &str,
        shutdown: CancellationToken,
        fleet_changed: watch::Sender<()>,
    ) -> Self {
        let status = SeedStatus::new(&seed, source);
        let state = Mutex::new(State {
            stage: (status.phase, String::new()),
            connection: None,
            status,
            phase_began: Instant::now(),
        });
        let name = seed.name.clone();
        let description = watch::Sender::new(seed);
        Self(Arc::new(Cell {
            name,
            description,
            state,
            departure: OnceLock::new(),
            shutdown,
            fleet_changed,
            changed: Notify::new(),
        }))
    }

    /// One that no supervisor has, and that stays in this status, as in a record of the past.
    pub fn frozen(seed: Seed, status: SeedStatus) -> Self {
        let handle = Self::new(seed.into(), "", CancellationToken::new(), watch::Sender::default());
        handle.0.state.lock().status = status;
        handle
    }

    /// The seed's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The source's latest description.
    pub fn description(&self) -> Arc<Seed> {
        self.0.description.borrow().clone()
    }

    /// Follows the description.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Seed>> {
        self.0.description.subscribe()
    }

    /// The current connection.
    pub fn connection(&self) -> Option<Connection> {
        self.0.state.lock().connection.clone()
    }

    /// Why it is going. This is set before its workers are cancelled.
    pub fn departure(&self) -> Option<Departure> {
        self.0
            .departure
            .get()
            .copied()
            .or_else(|| self.0.shutdown.is_cancelled().then_some(Departure::Shutdown))
    }

    /// The first reason stands.
    pub(crate) fn depart(&self, departure: Departure) {
        self.0.departure.get_or_init(|| {
            if self.0.shutdown.is_cancelled() {
                Departure::Shutdown
            } else {
                departure
            }
        });
    }

    /// The phase and its reason.
    pub fn phase(&self) -> (Phase, String) {
        let state = self.0.state.lock();
        (state.status.phase, state.status.reason.clone())
    }

    /// When it entered its phase, by Tokio's clock.
    pub fn phase_began(&self) -> Instant {
        self.0.state.lock().phase_began
    }

    /// Whether it is past its first attempt to connect, however that went, or is not to be dialled.
    pub fn has_answered(&self) -> bool {
        !self.0.state.lock().status.phase.is_starting()
    }

    /// Waits until a condition such as [`has_answered`](Self::has_answered) holds. Other seeds do not wake it.
    pub async fn until(&self, holds: impl Fn(&Self) -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if holds(self) {
                return;
            }
            changed.await;
        }
    }

    /// Whether some worker says that it has yet to catch up.
    pub(crate) fn is_busy(&self) -> bool {
        let state = self.0.state.lock();
        let mut workers = state.status.workers.iter();
        workers.any(|worker| worker.state == WorkerState::Running && worker.is_busy)
    }

    /// Yields after the status of this seed, or of any other, has changed.
    pub fn fleet_changes(&self) -> impl Stream<Item = ()> + Send + Unpin + use<> {
        WatchStream::from_changes(self.0.fleet_changed.subscribe())
    }

    /// All that is known about the seed now.
    pub fn status(&self) -> SeedStatus {
        self.0.state.lock().status.clone()
    }

    /// Changes the state, derives the phase from it, and logs a new phase.
    pub(crate) fn update(&self, change: impl FnOnce(&mut State)) {
        let mut guard = self.0.state.lock();
        let state = &mut *guard;
        change(state);
        self.0.fleet_changed.send_replace(());
        self.0.changed.notify_waiters();
        if !state.status.derive(&state.stage, state.connection.as_ref()) {
            return;
        }
        state.phase_began = Instant::now();
        let phase = state.status.phase;
        let reason = state.status.reason.clone();
        drop(guard);
        let seed = self.name();
        match phase {
            Phase::Degraded | Phase::Unreachable => tracing::warn!(parent: None, seed, %phase, reason, "phase changed"),
            Phase::Queued | Phase::Connecting => tracing::debug!(parent: None, seed, %phase, "phase changed"),
            _ if reason.is_empty() => tracing::info!(parent: None, seed, %phase, "phase changed"),
            _ => tracing::info!(parent: None, seed, %phase, reason, "phase changed"),
        }
    }
}

impl PartialEq for SeedHandle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl std::fmt::Debug for Seed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Seed")
            .field("name", &self.name)
            .field("uid", &self.uid)
            .finish_non_exhaustive()
    }
}
