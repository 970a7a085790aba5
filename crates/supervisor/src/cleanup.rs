//! Cleaning up on a cluster that has left the fleet.
//!
//! A cluster is not its name: it stays in the fleet while any seed leads to it. So a removed seed only gives a
//! [`Cleanup`] that is pending. When that is due, it is held against the clusters that are listed then.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context as _, anyhow, ensure};
use futures::{StreamExt, future::join_all, stream};
use parking_lot::Mutex;
use seedlet_client_map::{ClientSettings, ClusterId, Connection, Credentials, provider::Provider};
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    Absence, Context, Seed, SeedHandle, Status,
    restart::catch_panic,
    status::Phase,
    worker::{Connections, DynWorker, Tokens},
};

/// How long an absence that is only inferred must last.
const LEAST_ABSENCE: Duration = Duration::from_secs(30);
/// Enough for some 15,000 objects at the default rate limit.
const LONGEST_CLEANUP: Duration = Duration::from_secs(300);
const DIALS_AT_ONCE: usize = 16;

/// The clean-ups that are pending, and those that run.
pub struct Cleanups {
    settings: ClientSettings,
    stop_timeout: Duration,
    ownership: watch::Receiver<bool>,
    status: Status,
    pending: Mutex<Vec<Cleanup>>,
    has_news: Notify,
    running: Mutex<Vec<Running>>,
}

/// That of one removed seed. It holds no connection.
struct Cleanup {
    seed: SeedHandle,
    cluster: ClusterId,
    credentials: Credentials,
    /// Each with its place in the seed's status.
    workers: Vec<(usize, Arc<dyn DynWorker>)>,
    due: Instant,
}

#[derive(Clone)]
struct Running {
    cluster: ClusterId,
    stop: CancellationToken,
    ended: CancellationToken,
}

impl Cleanups {
    pub fn new(
        settings: ClientSettings,
        stop_timeout: Duration,
        ownership: watch::Receiver<bool>,
        status: Status,
    ) -> Self {
        Self {
            settings,
            stop_timeout,
            ownership,
            status,
            pending: Mutex::default(),
            has_news: Notify::new(),
            running: Mutex::default(),
        }
    }

    /// Takes note of a seed that is no longer listed, before its workers are stopped.
    pub fn seed_removed(&self, seed: &SeedHandle, workers: &[Arc<dyn DynWorker>], absence: Absence) {
        let description = seed.description();
        let mut workers = Vec::from_iter(workers.iter().cloned().enumerate());
        workers.retain(|(_, worker)| worker.cleans_up(&description));
        let Some(connection) = seed.connection() else { return };
        if workers.is_empty() {
            return;
        }
        let delay = match absence {
            Absence::Deleted => Duration::ZERO,
            Absence::Inferred => LEAST_ABSENCE,
            Absence::Unknown => {
                return not_cleaning_up(seed, "its source can no longer see it, so it may still be wanted");
            }
        };
        let mut cleanup = Cleanup {
            seed: seed.clone(),
            cluster: connection.cluster_id().clone(),
            credentials: connection.credentials().clone(),
            workers,
            due: Instant::now() + delay,
        };
        // Each worker cleans up once on a cluster, when the last of its names has been absent for long enough.
        let mut pending = self.pending.lock();
        let cluster = cleanup.cluster.clone();
        for earlier in pending.iter_mut().filter(|earlier| earlier.cluster.is_same(&cluster)) {
            cleanup.due = cleanup.due.max(earlier.due);
            earlier.due = cleanup.due;
            let has_passed_on = |worker| cleanup.workers.iter().any(|(_, other)| Arc::ptr_eq(other, &worker));
            earlier.workers.retain(|(_, worker)| !has_passed_on(worker.clone()));
        }
        pending.retain(|earlier| !earlier.workers.is_empty());
        pending.push(cleanup);
        self.has_news.notify_one();
    }

    /// An absence must be unbroken, even if the seed does not get as far as a connection meanwhile.
    pub fn seed_listed(&self, seed: &Seed) {
        let is_back = |gone: &SeedHandle| gone.name() == seed.name() && gone.description().uid() == seed.uid();
        self.pending.lock().retain(|cleanup| !is_back(&cleanup.seed));
    }

    /// Ends the clean-ups on a cluster that has come back, so that none deletes what its new workers rely on.
    pub async fn stop_on(&self, cluster: &ClusterId) {
        let mut running = self.running.lock().clone();
        running.retain(|cleanup| cleanup.cluster.is_same(cluster));
        for cleanup in running {
            cleanup.stop.cancel();
            cleanup.ended.cancelled().await;
        }
    }

    /// Runs until the shutdown. Call it in the task of the seed queue, so that no seed starts during a decision.
    pub async fn run(&self, shutdown: &CancellationToken) {
        let mut tasks = JoinSet::new();
        while let Some(left) = shutdown.run_until_cancelled(self.await_clusters_that_left()).await {
            while tasks.try_join_next().is_some() {}
            self.running.lock().retain(|cleanup| !cleanup.ended.is_cancelled());
            for cleanup in left {
                self.start(cleanup, shutdown, &mut tasks);
            }
        }
        for cleanup in self.pending.lock().drain(..) {
            not_cleaning_up(
                &cleanup.seed,
                "this process stops before it is sure that the cluster has left",
            );
        }
        while tasks.join_next().await.is_some() {}
    }

    async fn await_clusters_that_left(&self) -> Vec<Cleanup> {
        loop {
            let next = self.pending.lock().iter().map(|cleanup| cleanup.due).min();
            tokio::select! {
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => break,
                () = self.has_news.notified() => {}
            }
        }
        let now = Instant::now();
        let fleet = self.clusters_in_the_fleet().await;
        let mut due = Vec::from_iter(self.pending.lock().extract_if(.., |cleanup| cleanup.due <= now));
        due.retain(|cleanup| {
            // A seed that cannot be asked has only its name to go by, as after a move to another source.
            let alias = fleet.iter().find(|(name, cluster)| match cluster {
                Some(cluster) => cluster.is_same(&cleanup.cluster),
                None => name == cleanup.seed.name(),
            });
            if let Some((alias, _)) = alias {
                tracing::info!(seed = cleanup.seed.name(), alias, "its cluster stays in the fleet");
            }
            alias.is_none()
        });
        due
    }

    /// Each with its seed's name. Waits for the sources that have yet to list, and the seeds that have yet to answer.
    async fn clusters_in_the_fleet(&self) -> Vec<(String, Option<ClusterId>)> {
        if !self.status.is_synced() {
            tracing::warn!("a clean-up waits until every source has listed its seeds");
        }
        self.status.synced().await;
        for leaving in self.status.seeds().iter().filter(|seed| seed.departure().is_some()) {
            let has_stopped = |status: &Status| (status.seed(leaving.name()).as_ref() != Some(leaving)).then_some(());
            self.status.wait_for(has_stopped).await;
        }
        let key = |seed: &Seed| (seed.name().to_owned(), seed.uid().to_owned());
        let mut known = HashMap::new();
        loop {
            let mut new = self.status.board().listed.clone();
            new.retain(|seed| !known.contains_key(&key(seed)));
            if new.is_empty() {
                return known.into_iter().map(|((name, _), cluster)| (name, cluster)).collect();
            }
            let lookups = Vec::from_iter(new.iter().map(|seed| async { (key(seed), self.identify(seed).await) }));
            known.extend(
                stream::iter(lookups)
                    .buffer_unordered(DIALS_AT_ONCE)
                    .collect::<Vec<_>>()
                    .await,
            );
        }
    }

    async fn identify(&self, seed: &Seed) -> Option<ClusterId> {
        let once_it_has_answered = |status: &Status| {
            let handle = status.seed(seed.name());
            let is_changing = |handle: &SeedHandle| {
                !handle.has_answered() || handle.phase().0 == Phase::Stopping || handle.departure().is_some()
            };
            (!handle.as_ref().is_some_and(is_changing)).then_some(handle)
        };
        let handle = self.status.wait_for(once_it_has_answered).await;
        if let Some(connection) = handle.as_ref().and_then(SeedHandle::connection) {
            return Some(connection.cluster_id().clone());
        }
        let credentials = match seed.credentials().at_hand() {
            Some(credentials) => credentials,
            None if seed.is_paused() => return None,
            None => timeout(self.settings.connect_timeout, seed.credentials().credentials())
                .await
                .ok()?
                .ok()?,
        };
        let is_of_another_shard = handle.is_none();
        if is_of_another_shard
            && !seed.is_paused()
            && let Ok(connection) = Connection::open(credentials.clone(), &self.settings).await
        {
            return Some(connection.cluster_id().clone());
        }
        Some(credentials.cluster_id())
    }

    fn start(&self, mut cleanup: Cleanup, shutdown: &CancellationToken, tasks: &mut JoinSet<()>) {
        let is_owned = *self.ownership.borrow();
        cleanup.workers.retain(|(_, worker)| is_owned || !worker.writes());
        if cleanup.workers.is_empty() {
            return;
        }
        let running = Running {
            cluster: cleanup.cluster.clone(),
            stop: CancellationToken::new(),
            ended: CancellationToken::new(),
        };
        self.running.lock().push(running.clone());
        let span = tracing::error_span!("seed", seed = cleanup.seed.name());
        let settings = self.settings.clone();
        let shutdown = shutdown.clone();
        let stop_timeout = self.stop_timeout;
        let task = async move {
            let _tells_of_the_end = running.ended.drop_guard();
            // It runs on into a shutdown, because nothing would repeat it.
            let out_of_time = async {
                shutdown
                    .run_until_cancelled(sleep(LONGEST_CLEANUP.saturating_sub(stop_timeout)))
                    .await;
                sleep(stop_timeout).await;
            };
            let outcome = tokio::select! {
                outcome = cleanup.run(&settings) => outcome,
                () = running.stop.cancelled() => Err(anyhow!("the cluster is back in the fleet")),
                () = out_of_time => Err(anyhow!("it did not finish in time")),
            };
            if let Err(error) = outcome {
                tracing::warn!(error = format!("{error:#}"), "the clean-up has ended early");
            }
        };
        tasks.spawn(task.instrument(span));
    }
}

impl Cleanup {
    async fn run(&self, settings: &ClientSettings) -> anyhow::Result<()> {
        let connection = Connection::open(self.credentials.clone(), settings).await;
        let connection = CloseOnDrop(connection.context("cannot connect")?);
        ensure!(
            connection.0.cluster_id().is_same(&self.cluster),
            "the credentials now lead to another cluster"
        );
        let connections = Connections {
            own: connection.0.clone(),
            newest: watch::channel(connection.0.clone()).1,
            gate: settings.write_gate.clone(),
        };
        let token = CancellationToken::new();
        let _ends_what_they_spawn = token.clone().drop_guard();
        let tokens = Tokens {
            seed: token.clone(),
            connection: token.clone(),
            ownership: token,
        };
        let leave = async |(index, worker): &(usize, Arc<dyn DynWorker>)| {
            let context = Context::new(self.seed.clone(), connections.clone(), tokens.clone(), *index);
            if let Err(error) = catch_panic(async { worker.leave(context).await }).await {
                tracing::warn!(
                    worker = worker.name(),
                    error = seedlet_text::describe(error.as_ref()),
                    "could not clean up"
                );
            }
        };
        let mut leaving = Vec::new();
        for worker in &self.workers {
            leaving.push(leave(worker));
        }
        join_all(leaving).await;
        Ok(())
    }
}

/// A worker may have kept its context.
struct CloseOnDrop(Connection);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

fn not_cleaning_up(seed: &SeedHandle, reason: &str) {
    tracing::warn!(seed = seed.name(), reason, "not cleaning up");
}
