//! Work that is done for each seed.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use seedlet_client_map::{Connection, WriteGate};
use seedlet_text::printable;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Seed, SeedHandle,
    status::{ProgramStatus, Report, WorkerStatus},
};

/// Work that is done for each seed. One value serves the whole fleet.
pub trait Worker: Send + Sync + 'static {
    /// A short name for status, logs and metrics.
    fn name(&self) -> &'static str;

    /// Works on one seed until [`Context::cancelled`]. Never runs twice at once for a seed.
    ///
    /// After an error or a panic it is called again, with backoff. After `Ok` it is called again only in the next
    /// [`Lifetime`]. A rotation of the credentials does not end it: its client and its watches move to the new ones.
    /// If it outlasts its cancellation by the stop timeout, its future is dropped; tasks that it spawns should end
    /// with [`Context::token`].
    fn run(&self, context: Context) -> impl Future<Output = anyhow::Result<()>> + Send;

    /// Cleans up on a cluster that has left the fleet, over a new connection with its last credentials.
    ///
    /// A cluster has left when no seed leads to it any more, and its [absence](crate::Absence) is certain. It is
    /// called once then, after `run` has ended, and only where `run` may run. It is never called for a cluster that
    /// went while this process was down. It has five minutes, or from the start of a shutdown the
    /// [stop timeout](crate::Supervisor::stop_timeout), and is dropped if the cluster comes back. A failure is logged.
    fn leave(&self, _context: Context) -> impl Future<Output = anyhow::Result<()>> + Send {
        async { Ok(()) }
    }

    /// Whether [`leave`](Self::leave) has anything to do on this seed. If no worker's has, it is not dialled again.
    fn cleans_up(&self, _seed: &Seed) -> bool {
        true
    }

    /// Whether it may write. If so, it runs only while this replica owns the seed.
    fn writes(&self) -> bool {
        true
    }

    /// Whether to run on this seed. Asked once, when the seed appears. Must not block or panic.
    fn applies_to(&self, _seed: &Seed) -> bool {
        true
    }

    /// Called when a seed appears, ready or not, and whenever its description changes. Must not block.
    fn seed_changed(&self, _seed: &SeedHandle) {}

    /// Called when the [seed lifetime](Lifetime::Seed) is over and `run` has ended. Must not block.
    fn seed_ended(&self, _seed: &SeedHandle) {}
}

pub(crate) trait DynWorker: Send + Sync {
    fn name(&self) -> &'static str;
    fn run(&self, context: Context) -> BoxFuture<'_, anyhow::Result<()>>;
    fn leave(&self, context: Context) -> BoxFuture<'_, anyhow::Result<()>>;
    fn cleans_up(&self, seed: &Seed) -> bool;
    fn writes(&self) -> bool;
    fn applies_to(&self, seed: &Seed) -> bool;
    fn seed_changed(&self, seed: &SeedHandle);
    fn seed_ended(&self, seed: &SeedHandle);
}

impl<W: Worker> DynWorker for W {
    fn name(&self) -> &'static str {
        Worker::name(self)
    }
    fn run(&self, context: Context) -> BoxFuture<'_, anyhow::Result<()>> {
        Worker::run(self, context).boxed()
    }
    fn leave(&self, context: Context) -> BoxFuture<'_, anyhow::Result<()>> {
        Worker::leave(self, context).boxed()
    }
    fn cleans_up(&self, seed: &Seed) -> bool {
        Worker::cleans_up(self, seed)
    }
    fn writes(&self) -> bool {
        Worker::writes(self)
    }
    fn applies_to(&self, seed: &Seed) -> bool {
        Worker::applies_to(self, seed)
    }
    fn seed_changed(&self, seed: &SeedHandle) {
        Worker::seed_changed(self, seed);
    }
    fn seed_ended(&self, seed: &SeedHandle) {
        Worker::seed_ended(self, seed);
    }
}

/// The three nested spans of time in which a worker runs. When one ends, so do those inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lifetime {
    /// Ends when the seed is deleted or deselected, gets another uid or leads to another cluster, or at shutdown.
    /// [`SeedHandle::departure`] tells those apart.
    Seed,
    /// Also ends when the credentials are replaced by others that cannot be shown to lead to the same cluster.
    Connection,
    /// Also ends when this replica loses its Lease. Only workers that write are bound to it.
    Ownership,
}

#[derive(Clone)]
pub(crate) struct Tokens {
    pub seed: CancellationToken,
    pub connection: CancellationToken,
    /// The same as `connection` for a worker that does not write.
    pub ownership: CancellationToken,
}

#[derive(Clone)]
pub(crate) struct Connections {
    /// The one that the worker uses.
    pub own: Connection,
    /// The one that has the seed's current credentials.
    pub newest: watch::Receiver<Connection>,
    pub gate: WriteGate,
}

/// All that a [`Worker`] needs for one seed. Cheap to clone.
#[derive(Clone)]
pub struct Context(Arc<Parts>);

struct Parts {
    seed: SeedHandle,
    connections: Connections,
    tokens: Tokens,
    run: CancellationToken,
    /// The worker's place in the seed's status.
    index: usize,
}

impl Context {
    pub(crate) fn new(seed: SeedHandle, connections: Connections, tokens: Tokens, index: usize) -> Self {
        Self(Arc::new(Parts {
            seed,
            connections,
            run: tokens.ownership.child_token(),
            tokens,
            index,
        }))
    }

    /// The seed.
    pub fn seed(&self) -> &SeedHandle {
        &self.0.seed
    }

    /// A client for the seed.
    pub fn client(&self) -> kube::Client {
        self.connection().client().clone()
    }

    /// The connection that the client belongs to, with its discovery cache.
    pub fn connection(&self) -> &Connection {
        &self.0.connections.own
    }

    /// Follows the connection that has the seed's current credentials and address.
    pub fn rotations(&self) -> watch::Receiver<Connection> {
        let mut newest = self.0.connections.newest.clone();
        newest.mark_unchanged();
        newest
    }

    /// Whether a write would be sent now. It would not in a read-only process, or once the Lease is in doubt.
    pub fn may_write(&self) -> bool {
        self.0.connections.gate.is_open()
    }

    /// Resolves when the worker should stop. Suits `Controller::graceful_shutdown_on`.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        self.0.run.clone().cancelled_owned()
    }

    /// A token that is cancelled when the worker should stop, or when this call of `run` has ended.
    pub fn token(&self) -> &CancellationToken {
        &self.0.run
    }

    /// The outermost lifetime that has ended, if any has.
    pub fn ended(&self) -> Option<Lifetime> {
        let Tokens {
            seed,
            connection,
            ownership,
        } = &self.0.tokens;
        let lifetimes = [
            (seed, Lifetime::Seed),
            (connection, Lifetime::Connection),
            (ownership, Lifetime::Ownership),
        ];
        lifetimes
            .into_iter()
            .find_map(|(token, lifetime)| token.is_cancelled().then_some(lifetime))
    }

    /// Replaces what the status shows of this worker. Any problem makes the seed `Degraded`.
    pub fn report(&self, mut report: Report) {
        report
            .problems
            .iter_mut()
            .for_each(|problem| *problem = printable(problem));
        self.update(|status| {
            status.is_busy = !report.settled && report.problems.is_empty();
            status.report = report;
        });
    }

    /// Counts one reconciliation and, if it failed, its reason: a word from a small fixed set.
    pub fn count(&self, failure: Option<&'static str>) {
        self.update(|status| {
            status.reconciles += 1;
            if let Some(reason) = failure {
                *status.errors.entry(reason.into()).or_default() += 1;
            }
        });
    }

    /// Changes what the status shows of a worker that is a process of its own.
    pub fn report_program(&self, change: impl FnOnce(&mut ProgramStatus)) {
        self.update(|status| change(status.program.get_or_insert_default()));
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut WorkerStatus)) {
        self.0
            .seed
            .update(|state| change(&mut state.status.workers[self.0.index]));
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context")
            .field("seed", &self.seed().name())
            .finish_non_exhaustive()
    }
}
