use seedlet_client_map::{ClientSettings, Link, WriteGate, provider::Provider};
use seedlet_coordination::{Elector, LeaseSettings, Standing};
use seedlet_supervisor::{Source, Status, Supervisor, Worker};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tokio_util::sync::CancellationToken;

/// A supervisor with leader election and signal handling. Build it within a Tokio runtime.
#[must_use]
pub struct Seedlet {
    settings: ClientSettings,
    supervisor: Supervisor,
    elector: Option<Elector>,
    is_read_only: bool,
}

impl Default for Seedlet {
    fn default() -> Self {
        Self::new(ClientSettings::default())
    }
}

impl Seedlet {
    /// All clients get `settings`. If their write gate is closed, it stays closed, with or without a Lease.
    pub fn new(settings: ClientSettings) -> Self {
        let is_read_only = !settings.write_gate.is_open();
        Self { supervisor: Supervisor::new(settings.clone()), settings, elector: None, is_read_only }
    }

    /// Connects to a cluster that is no seed, such as the garden. Its writes are bound to the Lease, too.
    pub fn connect(&self, provider: impl Provider) -> Link {
        Link::open(provider, self.settings.clone())
    }

    /// Adds a source of seeds.
    pub fn source(self, source: impl Source) -> Self {
        Self { supervisor: self.supervisor.source(source), ..self }
    }

    /// Adds a worker.
    pub fn worker(self, worker: impl Worker) -> Self {
        Self { supervisor: self.supervisor.worker(worker), ..self }
    }

    /// Runs the workers that write only while this replica holds a Lease in `cluster`, and only on its shard's seeds.
    pub fn leader_election(self, cluster: &Link, mut lease: LeaseSettings) -> Self {
        lease.read_only |= self.is_read_only;
        let gate = if self.is_read_only { WriteGate::new_closed() } else { self.settings.write_gate.clone() };
        let elector = Elector::new(cluster.client().clone(), lease.clone(), gate);
        let supervisor = self.supervisor.ownership(elector.ownership()).shard(move |seed| lease.covers(seed.name()));
        Self { supervisor, elector: Some(elector), ..self }
    }

    /// A live view of the seeds.
    pub fn status(&self) -> Status {
        self.supervisor.status()
    }

    /// A live view of the election, if there is one.
    pub fn standing(&self) -> Option<watch::Receiver<Standing>> {
        self.elector.as_ref().map(Elector::standing)
    }

    /// Runs until [`termination`].
    pub async fn run(self) -> anyhow::Result<()> {
        self.run_until(termination()).await
    }

    /// Runs until `stop` resolves, then stops every worker, and only then gives up the Lease.
    pub async fn run_until<T>(self, stop: impl Future<Output = T>) -> T {
        let (shutdown, release) = (CancellationToken::new(), CancellationToken::new());
        let stopping = async {
            let _then_shut_down = shutdown.clone().drop_guard();
            stop.await
        };
        let supervising = async {
            self.supervisor.run(shutdown.clone()).await;
            release.cancel();
        };
        let electing = async {
            if let Some(elector) = self.elector {
                elector.run(release.clone()).await;
            }
        };
        tokio::join!(stopping, supervising, electing).0
    }
}

/// Resolves at the first SIGTERM or SIGINT after this call. Fails only if those cannot be listened for.
pub fn termination() -> impl Future<Output = anyhow::Result<()>> {
    let signals = (signal(SignalKind::terminate()), signal(SignalKind::interrupt()));
    async {
        let (mut terminate, mut interrupt) = (signals.0?, signals.1?);
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    }
}
