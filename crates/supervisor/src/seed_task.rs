//! One seed's task. It alone starts and stops the seed's workers, so two generations never overlap.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse, FusedFuture},
    stream,
};
use seedlet_client_map::{ClientMap, Connection, WriteGate, provider::Provider};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    Departure, SeedHandle,
    cleanup::Cleanups,
    group::WorkerGroup,
    providers::Providers,
    starts::{Start, Starts},
    status::{Phase, WorkerStatus},
    worker::{Connections, DynWorker, Tokens},
};

/// What all seeds share.
pub struct Shared {
    pub clients: ClientMap<String, Providers>,
    pub cleanups: Cleanups,
    pub starts: Starts,
    pub gate: WriteGate,
    pub ownership: watch::Receiver<bool>,
    pub lookup_interval: Duration,
    pub stop_timeout: Duration,
}

pub struct SeedTask {
    shared: Arc<Shared>,
    seed: SeedHandle,
    workers: Vec<Arc<dyn DynWorker>>,
    token: CancellationToken,
    /// The connection with the current credentials.
    newest: Option<watch::Sender<Connection>>,
    generation: Option<Generation>,
    /// The first connection, until the seed's turn to start has come.
    queued: Option<Connection>,
    turn: Fuse<BoxFuture<'static, Start>>,
    /// Ends when the workers that were last started have caught up.
    starting: Fuse<BoxFuture<'static, ()>>,
}

/// The workers that share a connection lifetime.
struct Generation {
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
            generation: None,
            queued: None,
            turn: Fuse::terminated(),
            starting: Fuse::terminated(),
        }
    }

    /// Runs until the token is cancelled, the seed is paused, or the credentials lead to another cluster.
    pub async fn run(mut self) {
        let reason = self.supervise().await;
        self.set_stage(Phase::Stopping, reason);
        self.token.cancel();
        self.turn = Fuse::terminated();
        self.starting = Fuse::terminated();
        self.stop_workers().await;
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
                    if *ownership.borrow_and_update() && self.generation.is_some() {
                        self.ask_for_a_turn();
                    }
                }
                () = &mut self.starting => {}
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
                                self.queued = None;
                                self.turn = Fuse::terminated();
                                self.set_stage(Phase::Connecting, "");
                            }
                            let provider = provider.insert(seed.credentials.clone());
                            shared.clients.factory().set(&self.seed, provider);
                            shared.clients.credentials_changed(&name);
                            let changes = provider.changes();
                            lookups = shared.clients.follow(name.clone(), shared.lookup_interval, changes).boxed();
                        }
                    }
                }
                start = &mut self.turn => {
                    if let Some(first) = self.queued.take() {
                        self.switch_to(first).await;
                    }
                    self.start_writers(&ownership);
                    self.starting = start.hold_for(self.seed.clone()).boxed().fuse();
                }
                Some(outcome) = lookups.next() => match (outcome, self.connection()) {
                    (Err(error), _) => self.set_stage(Phase::Unreachable, &error.to_string()),
                    (Ok(next), Some(current)) if next == current => self.set_stage(Phase::Running, ""),
                    (Ok(next), Some(current)) if !next.cluster_id().is_same(current.cluster_id()) => {
                        self.seed.depart(Departure::Replaced);
                        return "the credentials now lead to another cluster";
                    }
                    (Ok(next), Some(_)) => {
                        self.switch_to(next).await;
                        self.start_writers(&ownership);
                    }
                    (Ok(first), None) => {
                        if shared.starts.is_full() {
                            self.set_stage(Phase::Queued, "");
                        }
                        self.queued = Some(first);
                        self.ask_for_a_turn();
                    }
                },
            }
        }
    }

    fn ask_for_a_turn(&mut self) {
        if self.turn.is_terminated() {
            self.turn = self.shared.starts.turn().boxed().fuse();
        }
    }

    fn set_stage(&self, phase: Phase, reason: &str) {
        self.seed
            .update(|state| state.stage = (phase, seedlet_text::printable(reason)));
    }

    fn connection(&self) -> Option<Connection> {
        self.newest.as_ref().map(|newest| newest.borrow().clone())
    }

    /// The workers run on if the next connection continues the previous. Else those that only read start afresh.
    async fn switch_to(&mut self, next: Connection) {
        self.shared.cleanups.stop_on(next.cluster_id()).await;
        let previous = self.connection();
        let is_continued = previous.as_ref().is_some_and(|previous| next.continues(previous));
        if !is_continued {
            self.stop_workers().await;
        }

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
        if self.generation.is_none() {
            self.start_readers(Connections {
                own: next.lasting(),
                newest,
                gate: self.shared.gate.clone(),
            });
        }
    }

    fn start_readers(&mut self, connections: Connections) {
        let token = self.token.child_token();
        let tokens = Tokens {
            seed: self.token.clone(),
            connection: token.clone(),
            ownership: token.clone(),
        };
        let readers = self.workers.iter().enumerate().filter(|(_, worker)| !worker.writes());
        self.generation = Some(Generation {
            readers: WorkerGroup::start(readers, &self.seed, &connections, tokens),
            writers: WorkerGroup::default(),
            connections,
            token,
        });
    }

    /// Starts them if this replica is the owner, unless they are running.
    fn start_writers(&mut self, ownership: &watch::Receiver<bool>) {
        // A change that came meanwhile is acted on first, at the loop's next turn.
        let is_owned = *ownership.borrow() && !ownership.has_changed().unwrap_or(false);
        let Some(generation) = &mut self.generation else { return };
        if !is_owned || generation.writers.is_running() {
            return;
        }
        let tokens = Tokens {
            seed: self.token.clone(),
            connection: generation.token.clone(),
            ownership: generation.token.child_token(),
        };
        let writers = self.workers.iter().enumerate().filter(|(_, worker)| worker.writes());
        generation.writers = WorkerGroup::start(writers, &self.seed, &generation.connections, tokens);
    }

    async fn stop_writers(&mut self) {
        if let Some(generation) = &mut self.generation {
            generation.writers.stop(Instant::now() + self.shared.stop_timeout).await;
        }
    }

    async fn stop_workers(&mut self) {
        if let Some(mut generation) = self.generation.take() {
            let deadline = Instant::now() + self.shared.stop_timeout;
            generation.token.cancel();
            tokio::join!(generation.readers.stop(deadline), generation.writers.stop(deadline));
        }
    }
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
