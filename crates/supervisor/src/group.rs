//! The running workers of one seed.

use std::sync::Arc;

use futures::StreamExt;
use tokio::{task::JoinSet, time::Instant};
use tokio_stream::wrappers::WatchStream;
use tracing::Instrument;

use crate::{
    Context, SeedHandle,
    restart::{Event, keep_running},
    status::{Report, WorkerState},
    worker::{Connections, DynWorker, Tokens},
};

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
            tasks.spawn(run_worker(worker.clone(), context).instrument(span));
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

async fn run_worker(worker: Arc<dyn DynWorker>, context: impl Fn() -> Context) {
    let whole = OnStandbyAfter(context());
    let whole = &whole.0;
    let rotations = WatchStream::from_changes(whole.rotations()).map(drop);
    let run = || {
        let context = context();
        let worker = &worker;
        async move {
            let _ends_what_it_spawned = context.token().clone().drop_guard();
            worker.run(context).await
        }
    };
    let tell = |event| {
        if let Event::Ended { failure: Some(error) } = &event {
            tracing::warn!(error, "worker failed and will restart");
        }
        whole.update(|status| {
            if matches!(event, Event::Ended { .. }) {
                status.report = Report::default();
            }
            event.record(&mut status.state, &mut status.failure, &mut status.restarts);
        });
    };
    keep_running(whole.token(), rotations, run, tell).await;
    whole.cancelled().await;
}
