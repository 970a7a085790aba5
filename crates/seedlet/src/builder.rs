use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use seedlet_client_map::{ClientSettings, Link, WriteGate, provider::Provider};
use seedlet_coordination::{Elector, LeaseSettings, Standing};
use seedlet_supervisor::{FleetContext, Source, Status, Supervisor, Worker};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::admin::{self, Daemon};

const ADMIN_CONNECTIONS: usize = 256;

/// A supervisor with leader election and signal handling. Build it within a Tokio runtime.
#[must_use]
pub struct Seedlet {
    settings: ClientSettings,
    supervisor: Supervisor,
    elector: Option<Elector>,
    /// What the admin port tells of.
    daemon: Daemon,
    admin: Option<anyhow::Result<TcpListener>>,
}

impl Default for Seedlet {
    fn default() -> Self {
        Self::new(ClientSettings::default())
    }
}

impl Seedlet {
    /// All clients get `settings`. If their write gate is closed, it stays closed, with or without a Lease.
    pub fn new(settings: ClientSettings) -> Self {
        let supervisor = Supervisor::new(settings.clone());
        let daemon = Daemon::new(supervisor.status(), !settings.write_gate.is_open());
        Self {
            settings,
            supervisor,
            elector: None,
            daemon,
            admin: None,
        }
    }

    /// Connects to a cluster that is no seed, such as the garden. Its writes are bound to the Lease, too.
    pub fn connect(&self, provider: impl Provider) -> Link {
        Link::open(provider, self.settings.clone())
    }

    /// Adds a source of seeds.
    pub fn source(self, source: impl Source) -> Self {
        Self {
            supervisor: self.supervisor.source(source),
            ..self
        }
    }

    /// Adds a worker.
    pub fn worker(self, worker: impl Worker) -> Self {
        Self {
            supervisor: self.supervisor.worker(worker),
            ..self
        }
    }

    /// Adds work that is done once for the whole fleet: under leader election, on the holder of shard 0.
    ///
    /// After an error or a panic it is restarted, with backoff. At shutdown it is stopped before the seeds.
    pub fn task<F>(self, name: &'static str, run: impl Fn(FleetContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Self {
            supervisor: self.supervisor.task(name, run),
            ..self
        }
    }

    /// How long a cancelled worker or task may go on before it is dropped. Default 3 s.
    ///
    /// At shutdown, a clean-up that has begun gets the same time.
    pub fn stop_timeout(self, timeout: Duration) -> Self {
        Self {
            supervisor: self.supervisor.stop_timeout(timeout),
            ..self
        }
    }

    /// Leaves out the seeds for which `excludes` is true, whichever source lists them.
    pub fn exclude(self, excludes: impl Fn(&crate::Seed) -> bool + Send + Sync + 'static) -> Self {
        Self {
            supervisor: self.supervisor.exclude(excludes),
            ..self
        }
    }

    /// Serves probes and `/metrics`, and on loopback `/status` and the status page, as the daemon does.
    ///
    /// If the port is taken, [`run`](Self::run) fails and [`run_until`](Self::run_until) logs an error.
    pub fn admin(self, listen: SocketAddr) -> Self {
        let listener = crate::listen(listen).with_context(|| format!("cannot listen on {listen}"));
        Self {
            admin: Some(listener),
            ..self
        }
    }

    /// Serves `/status` and the status page, with their errors and differences, to other hosts too.
    pub fn remote_status(mut self) -> Self {
        self.daemon.remote_status = true;
        self
    }

    /// Adds metrics of your own to those of the [admin port](Self::admin).
    pub fn metrics(self, register: impl FnOnce(&prometheus::Registry)) -> Self {
        register(&self.daemon.registry);
        self
    }

    /// Runs the workers that write only while this replica holds a Lease in `cluster`, and only on its shard's seeds.
    pub fn leader_election(mut self, cluster: &Link, mut lease: LeaseSettings) -> Self {
        lease.read_only |= self.daemon.read_only;
        let gate = if self.daemon.read_only {
            WriteGate::new_closed()
        } else {
            self.settings.write_gate.clone()
        };
        let elector = Elector::new(cluster.client().clone(), lease.clone(), gate);
        self.daemon.garden = Some(cluster.clone());
        self.daemon.election = Some((lease.clone(), elector.standing()));
        let supervisor = self
            .supervisor
            .ownership(elector.ownership())
            .runs_tasks(lease.shard == 0);
        let supervisor = supervisor.shard(move |seed| lease.covers(seed.name()));
        Self {
            supervisor,
            elector: Some(elector),
            ..self
        }
    }

    /// A live view of the seeds.
    pub fn status(&self) -> Status {
        self.supervisor.status()
    }

    /// A live view of the election, if there is one.
    pub fn standing(&self) -> Option<watch::Receiver<Standing>> {
        self.elector.as_ref().map(Elector::standing)
    }

    /// Runs until [`termination`]. It [logs](crate::logging) to standard error, unless the program has a subscriber.
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.admin = self.admin.transpose()?.map(Ok);
        crate::logging::start_by_default();
        let outcome = self.run_until(termination()).await;
        tokio::task::spawn_blocking(crate::stderr::flush).await?;
        outcome
    }

    /// Runs until `stop` resolves, then stops every worker, and only then gives up the Lease.
    pub async fn run_until<T>(self, stop: impl Future<Output = T>) -> T {
        let _admin = self
            .admin
            .map(|listener| AbortOnDropHandle::new(tokio::spawn(serve(listener, self.daemon))));
        let shutdown = CancellationToken::new();
        let release = CancellationToken::new();
        let stopping = async {
            let _then_shut_down = shutdown.clone().drop_guard();
            stop.await
        };
        let supervising = async {
            Box::pin(self.supervisor.run(shutdown.clone())).await;
            release.cancel();
        };
        let electing = async {
            if let Some(elector) = self.elector {
                Box::pin(elector.run(release.clone())).await;
            }
        };
        tokio::join!(stopping, supervising, electing).0
    }
}

async fn serve(listener: anyhow::Result<TcpListener>, daemon: Daemon) {
    let listener = listener.and_then(|listener| {
        listener.set_nonblocking(true)?;
        Ok(tokio::net::TcpListener::from_std(listener)?)
    });
    match listener {
        Ok(listener) => match admin::serve(listener, Arc::new(daemon), ADMIN_CONNECTIONS).await {},
        Err(error) => tracing::error!(error = format!("{error:#}"), "there is no admin port"),
    }
}

/// Resolves at the first SIGTERM or SIGINT after this call. Fails only if those cannot be listened for.
pub fn termination() -> impl Future<Output = anyhow::Result<()>> {
    let signals = (signal(SignalKind::terminate()), signal(SignalKind::interrupt()));
    async {
        let mut terminate = signals.0?;
        let mut interrupt = signals.1?;
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    }
}
