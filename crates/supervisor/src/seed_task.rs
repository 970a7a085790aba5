//! One seed's task. It alone starts and stops the seed's workers, so two generations never overlap.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::{StreamExt, future::join_all, stream};
use parking_lot::Mutex;
use seedlet_client_map::{
    ClientMap, Connection, Credentials, Factory, WriteGate,
    provider::{DynProvider, Provider},
};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    Departure, SeedHandle,
    cleanup::Cleanups,
    group::WorkerGroup,
    status::{Phase, WorkerStatus},
    worker::{Connections, DynWorker, Tokens},
};

/// What all seeds share.
pub struct Shared {
    pub clients: ClientMap<String, Providers>,
    pub cleanups: Cleanups,
    pub gate: WriteGate,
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

    async fn turn(&self, seed: &String) {
        let provider = self.0.lock().get(seed).cloned();
        if let Some(provider) = provider {
            provider.turn().await;
        }
    }

    fn name(&self, seed: &String) -> Option<String> {
        Some(seed.clone())
    }

    fn forget(&self, seed: &String) {
        self.0.lock().remove(seed);
    }
}

pub struct SeedTask {
    shared: Arc<Shared>,
    seed: SeedHandle,
    workers: Vec<Arc<dyn DynWorker>>,
    token: CancellationToken,
    /// The connection with the current credentials.
    newest: Option<watch::Sender<Connection>>,
    /// The workers that stop at each rotation.
    per_connection: Option<Generation>,
    /// The workers that survive one.
    lasting: Option<Generation>,
}

/// The workers that share a connection lifetime.
struct Generation {
    survives_rotation: bool,
    connections: Connections,
    token: CancellationToken,
    readers: WorkerGroup,
    writers: WorkerGroup,
}

impl SeedTask {
    pub fn new(
        shared: Arc<Shared>,
        seed: SeedHandle,
        workers: Vec<Arc<dyn DynWorker>>,
        token: CancellationToken,
    ) -> Self {
        seed.update(|state| state.status.workers = workers.iter().map(|w| WorkerStatus::new(w.name())).collect());
        Self {
            shared,
            seed,
            workers,
            token,
            newest: None,
            per_connection: None,
            lasting: None,
        }
    }

    /// Runs until the token is cancelled, the seed is paused, or the credentials lead to another cluster.
    pub async fn run(mut self) {
        let reason = self.supervise().await;
        self.set_stage(Phase::Stopping, reason);
        self.token.cancel();
        stop(
            [self.per_connection.take(), self.lasting.take()],
            self.shared.stop_timeout,
        )
        .await;
    }

    async fn supervise(&mut self) -> &'static str {
        let shared = self.shared.clone();
        let name = self.seed.name().to_owned();
        let mut description = self.seed.subscribe();
        let mut ownership = shared.ownership.clone();
        let mut provider = None;
        let mut lookups = stream::pending().boxed();
        description.mark_changed();
        loop {
            tokio::select! {
                biased;
                () = self.token.cancelled() => return "",
                Ok(()) = ownership.changed() => {
                    self.stop_writers().await;
                    self.start_writers(*ownership.borrow_and_update());
                }
                Ok(()) = description.changed() => {
                    let seed = description.borrow_and_update().clone();
                    self.seed.update(|state| state.status.describe(&seed));
                    if seed.is_paused() && provider.is_some() {
                        self.seed.depart(Departure::Paused);
                        return "its source has paused it";
                    }
                    self.workers.iter().for_each(|worker| worker.seed_changed(&self.seed));
                    match (&provider, seed.unready_reason()) {
                        (None, Some(reason)) => self.set_stage(Phase::Waiting, reason),
                        (Some(current), _) if *current == seed.credentials => {}
                        _ => {
                            if self.newest.is_none() {
                                self.set_stage(Phase::Connecting, "");
                            }
                            let provider = provider.insert(seed.credentials.clone());
                            shared.clients.factory().0.lock().insert(name.clone(), provider.clone());
                            shared.clients.credentials_changed(&name);
                            let changes = provider.changes();
                            lookups = shared.clients.follow(name.clone(), shared.lookup_interval, changes).boxed();
                        }
                    }
                }
                Some(outcome) = lookups.next() => match (outcome, self.connection()) {
                    (Err(error), _) => self.set_stage(Phase::Unreachable, &error.to_string()),
                    (Ok(next), Some(current)) if next == current => self.set_stage(Phase::Running, ""),
                    (Ok(next), Some(current)) if !next.cluster_id().is_same(current.cluster_id()) => {
                        self.seed.depart(Departure::Replaced);
                        return "the credentials now lead to another cluster";
                    }
                    (Ok(next), _) => {
                        shared.cleanups.stop_on(next.cluster_id()).await;
                        self.switch_to(next).await;
                        // A change that came meanwhile is acted on first, at the next turn.
                        if !ownership.has_changed().unwrap_or(false) {
                            self.start_writers(*ownership.borrow());
                        }
                    }
                },
            }
        }
    }

    fn set_stage(&self, phase: Phase, reason: &str) {
        self.seed
            .update(|state| state.stage = (phase, seedlet_client_map::printable(reason)));
    }

    fn connection(&self) -> Option<Connection> {
        self.newest.as_ref().map(|newest| newest.borrow().clone())
    }

    /// Stops the workers that are bound to the previous connection, and starts those that only read on the next.
    async fn switch_to(&mut self, next: Connection) {
        let previous = self.connection();
        let is_continued = previous.as_ref().is_some_and(|previous| next.continues(previous));
        let lasting = if is_continued { None } else { self.lasting.take() };
        stop([self.per_connection.take(), lasting], self.shared.stop_timeout).await;

        self.seed.update(|state| {
            state.connection = Some(next.clone());
            state.status.connections += 1;
            state.stage = (Phase::Running, String::new());
        });
        let newest = self.newest.get_or_insert_with(|| watch::Sender::new(next.clone()));
        newest.send_replace(next.clone());
        let newest = newest.subscribe();
        if let Some(previous) = previous {
            tracing::info!("switched to new credentials");
            // The workers that run on may have writes under way.
            tokio::spawn(async move {
                previous.idle().await;
                previous.close();
            });
        }
        let connections = Connections {
            own: next,
            newest,
            gate: self.shared.gate.clone(),
        };
        if self.lasting.is_none() {
            let lasting = Connections {
                own: connections.own.lasting(),
                ..connections.clone()
            };
            self.lasting = Some(self.start_readers(true, lasting));
        }
        self.per_connection = Some(self.start_readers(false, connections));
    }

    fn start_readers(&self, survives_rotation: bool, connections: Connections) -> Generation {
        let token = self.token.child_token();
        let mut generation = Generation {
            survives_rotation,
            connections,
            token,
            readers: WorkerGroup::default(),
            writers: WorkerGroup::default(),
        };
        generation.readers = generation.start_group(&self.workers, &self.seed, &self.token, false);
        generation
    }

    /// Starts those that are not running.
    fn start_writers(&mut self, is_owned: bool) {
        for generation in [&mut self.per_connection, &mut self.lasting].into_iter().flatten() {
            if is_owned && !generation.writers.is_running() {
                generation.writers = generation.start_group(&self.workers, &self.seed, &self.token, true);
            }
        }
    }

    async fn stop_writers(&mut self) {
        let deadline = Instant::now() + self.shared.stop_timeout;
        let generations = [&mut self.per_connection, &mut self.lasting].into_iter().flatten();
        join_all(generations.map(|generation| generation.writers.stop(deadline))).await;
    }
}

impl Generation {
    fn start_group(
        &self,
        all: &[Arc<dyn DynWorker>],
        seed: &SeedHandle,
        seed_token: &CancellationToken,
        writes: bool,
    ) -> WorkerGroup {
        let ownership = if writes {
            self.token.child_token()
        } else {
            self.token.clone()
        };
        let tokens = Tokens {
            seed: seed_token.clone(),
            connection: self.token.clone(),
            ownership,
        };
        let belongs = |worker: &Arc<dyn DynWorker>| {
            worker.writes() == writes && worker.survives_rotation() == self.survives_rotation
        };
        WorkerGroup::start(
            all.iter().enumerate().filter(|(_, worker)| belongs(worker)),
            seed,
            &self.connections,
            tokens,
        )
    }
}

async fn stop(generations: [Option<Generation>; 2], stop_timeout: Duration) {
    let deadline = Instant::now() + stop_timeout;
    let stop_one = async |mut generation: Generation| {
        generation.token.cancel();
        tokio::join!(generation.readers.stop(deadline), generation.writers.stop(deadline));
    };
    join_all(generations.into_iter().flatten().map(stop_one)).await;
}

/// Here rather than in `run`, so that it happens even if a provider or a worker's hook panics.
impl Drop for SeedTask {
    fn drop(&mut self) {
        self.token.cancel();
        self.shared.clients.invalidate(&self.seed.name().to_owned());
        self.seed.update(|state| state.connection = None);
        self.workers.iter().for_each(|worker| worker.seed_ended(&self.seed));
    }
}
