//! One seed's life. Only this task starts and stops the seed's workers, so two generations never overlap.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use seedlet_client_map::{
    ClientMap, Connection, Credentials, Factory,
    provider::{DynProvider, Provider},
};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    SeedHandle,
    crew::Crew,
    status::{Phase, WorkerStatus},
    worker::{DynWorker, Tokens},
};

/// What all seeds share.
pub struct Shared {
    pub clients: ClientMap<String, Providers>,
    pub ownership: watch::Receiver<bool>,
    pub lookup_interval: Duration,
    pub stop_timeout: Duration,
}

#[derive(Default)]
pub struct Providers(Mutex<HashMap<String, DynProvider>>);

impl Factory<String> for Providers {
    async fn credentials(&self, seed: &String) -> anyhow::Result<Credentials> {
        let provider = self.0.lock().get(seed).cloned();
        provider.context("the seed is gone")?.credentials().await
    }

    fn forget(&self, seed: &String) {
        self.0.lock().remove(seed);
    }
}

pub struct Life {
    shared: Arc<Shared>,
    seed: SeedHandle,
    workers: Vec<Arc<dyn DynWorker>>,
    token: CancellationToken,
    connection: Option<(Connection, CancellationToken)>,
    readers: Crew,
    writers: Crew,
}

impl Life {
    pub fn new(
        shared: Arc<Shared>,
        seed: SeedHandle,
        workers: Vec<Arc<dyn DynWorker>>,
        token: CancellationToken,
    ) -> Self {
        seed.update(|state| state.status.workers = workers.iter().map(|w| WorkerStatus::new(w.name())).collect());
        Self { shared, seed, workers, token, connection: None, readers: Crew::default(), writers: Crew::default() }
    }

    /// Runs until the token is cancelled or the credentials lead to another cluster.
    pub async fn run(mut self) {
        let reason = self.supervise().await;
        self.set_stage(Phase::Stopping, reason);
        self.token.cancel();
        self.stop_workers().await;
    }

    async fn supervise(&mut self) -> &'static str {
        let (shared, name) = (self.shared.clone(), self.seed.name().to_owned());
        let (mut description, mut ownership) = (self.seed.subscribe(), shared.ownership.clone());
        let mut provider = None;
        let mut lookups = stream::pending().boxed();
        description.mark_changed();
        loop {
            tokio::select! {
                biased;
                () = self.token.cancelled() => return "",
                Ok(()) = ownership.changed() => {
                    self.writers.stop(Instant::now() + shared.stop_timeout).await;
                    self.start_writers(*ownership.borrow_and_update());
                }
                Ok(()) = description.changed() => {
                    let seed = description.borrow_and_update().clone();
                    self.seed.update(|state| state.status.describe(&seed));
                    self.workers.iter().for_each(|worker| worker.seed_changed(&self.seed));
                    match (&provider, seed.unready_reason()) {
                        (None, Some(reason)) => self.set_stage(Phase::Waiting, reason),
                        (Some(current), _) if *current == seed.credentials => {}
                        _ => {
                            if self.connection.is_none() {
                                self.set_stage(Phase::Connecting, "");
                            }
                            let provider = provider.insert(seed.credentials.clone());
                            shared.clients.factory().0.lock().insert(name.clone(), provider.clone());
                            shared.clients.credentials_changed(&name);
                            lookups = shared.clients.follow(name.clone(), shared.lookup_interval, provider.changes()).boxed();
                        }
                    }
                }
                Some(outcome) = lookups.next() => match (outcome, &self.connection) {
                    (Err(error), _) => self.set_stage(Phase::Unreachable, &error.to_string()),
                    (Ok(next), Some((current, _))) if next == *current => self.set_stage(Phase::Running, ""),
                    (Ok(next), Some((current, _))) if !next.is_same_cluster(current) => {
                        return "the credentials now lead to another cluster";
                    }
                    (Ok(next), _) => {
                        self.stop_workers().await;
                        self.start_readers(next);
                        self.start_writers(*ownership.borrow_and_update());
                    }
                },
            }
        }
    }

    fn set_stage(&self, phase: Phase, reason: &str) {
        self.seed.update(|state| state.stage = (phase, seedlet_client_map::printable(reason)));
    }

    fn start_readers(&mut self, connection: Connection) {
        self.seed.update(|state| {
            if state.connection.replace(connection.clone()).is_some() {
                tracing::info!("switched to new credentials");
            }
            state.status.connections += 1;
            state.stage = (Phase::Running, String::new());
        });
        if let Some((previous, _)) = self.connection.replace((connection, self.token.child_token())) {
            previous.close();
        }
        self.readers = self.crew(false);
    }

    fn start_writers(&mut self, owned: bool) {
        if owned {
            self.writers = self.crew(true);
        }
    }

    fn crew(&self, writes: bool) -> Crew {
        let Some((connection, token)) = &self.connection else { return Crew::default() };
        let ownership = if writes { token.child_token() } else { token.clone() };
        let workers = self.workers.iter().enumerate().filter(|(_, worker)| worker.writes() == writes);
        Crew::start(
            workers,
            &self.seed,
            connection,
            Tokens { seed: self.token.clone(), connection: token.clone(), ownership },
        )
    }

    async fn stop_workers(&mut self) {
        if let Some((_, token)) = &self.connection {
            token.cancel();
        }
        let deadline = Instant::now() + self.shared.stop_timeout;
        tokio::join!(self.readers.stop(deadline), self.writers.stop(deadline));
    }
}

/// Here rather than in `run`, so that it happens even if a provider or a worker's hook panics.
impl Drop for Life {
    fn drop(&mut self) {
        self.token.cancel();
        self.shared.clients.invalidate(&self.seed.name().to_owned());
        self.seed.update(|state| state.connection = None);
        self.workers.iter().for_each(|worker| worker.seed_ended(&self.seed));
    }
}
