//! The running workers of one seed.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use seedlet_client_map::{Backoff, describe, printable};
use tokio::{task::JoinSet, time::Instant};
use tracing::Instrument;

use crate::{
    Context, SeedHandle,
    status::{Report, WorkerState},
    worker::{Connections, DynWorker, Tokens},
};

/// A restarted worker is believed to have recovered once it has run this long.
const RECOVERY: Duration = Duration::from_secs(5);

/// Workers that start and stop together.
#[derive(Default)]
pub struct WorkerGroup {
    tasks: JoinSet<()>,
    tokens: Option<Tokens>,
}

impl WorkerGroup {
    pub fn start<'a>(
        workers: impl Iterator<Item = (usize, &'a Arc<dyn DynWorker>)>,
        seed: &SeedHandle,
        connections: &Connections,
        tokens: Tokens,
    ) -> Self {
        let mut tasks = JoinSet::new();
        for (index, worker) in workers {
            let span = tracing::error_span!("worker", worker = worker.name());
            let seed = seed.clone();
            let connections = connections.clone();
            let tokens = tokens.clone();
            let context = move || Context::new(seed.clone(), connections.clone(), tokens.clone(), index);
            context().update(|status| status.state = WorkerState::Running);
            tasks.spawn(keep_running(worker.clone(), context).instrument(span));
        }
        Self {
            tasks,
            tokens: Some(tokens),
        }
    }

    pub fn is_running(&self) -> bool {
        self.tokens.is_some()
    }

    /// Cancels the workers, waits for them until `deadline`, and aborts what is left.
    pub async fn stop(&mut self, deadline: Instant) {
        if let Some(tokens) = self.tokens.take() {
            tokens.ownership.cancel();
        }
        let joined = async { while self.tasks.join_next().await.is_some() {} };
        if tokio::time::timeout_at(deadline, joined).await.is_err() {
            tracing::warn!(
                workers = self.tasks.len(),
                "aborting workers that ignored their cancellation"
            );
            self.tasks.shutdown().await;
        }
    }
}

/// Puts the status right however the task ends, an abort included.
struct OnStandbyAfter(Context);

impl Drop for OnStandbyAfter {
    fn drop(&mut self) {
        self.0.update(|status| {
            status.state = WorkerState::Standby;
            status.failure = None;
            status.report = Report::default();
        });
    }
}

async fn keep_running(worker: Arc<dyn DynWorker>, context: impl Fn() -> Context) {
    let whole = OnStandbyAfter(context());
    let whole = &whole.0;
    let mut backoff = Backoff::default();
    while whole.ended().is_none() {
        let context = context();
        let ends_what_it_spawned = context.token().clone().drop_guard();
        backoff.working();
        let recovered = async {
            tokio::time::sleep(RECOVERY).await;
            whole.update(|status| status.failure = None);
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = catch_panic(async { worker.run(context).await }) => outcome,
            never = recovered => never,
        };
        drop(ends_what_it_spawned);
        match outcome {
            _ if whole.ended().is_some() => {}
            Ok(()) => {
                whole.update(|status| {
                    status.state = WorkerState::Finished;
                    status.failure = None;
                });
                whole.cancelled().await;
            }
            Err(error) => {
                let delay = backoff.next_delay();
                tracing::warn!(error, ?delay, "worker failed and will restart");
                whole.update(|status| {
                    status.state = WorkerState::Restarting;
                    status.failure = Some(error);
                    status.report = Report::default();
                    status.restarts += 1;
                });
                let mut rotations = whole.rotations();
                tokio::select! {
                    () = whole.cancelled() => {}
                    () = tokio::time::sleep(delay) => {}
                    Ok(()) = rotations.changed() => backoff = Backoff::default(),
                }
                whole.update(|status| status.state = WorkerState::Running);
            }
        }
    }
}

/// Turns an error or a panic into one printable line.
pub async fn catch_panic(work: impl Future<Output = anyhow::Result<()>>) -> Result<(), String> {
    match AssertUnwindSafe(work).catch_unwind().await {
        Ok(outcome) => outcome.map_err(|error| describe(error.as_ref())),
        Err(panic) => {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or_else(|| panic.downcast_ref().copied());
            Err(printable(&format!("panicked: {}", text.unwrap_or("no message"))))
        }
    }
}
