//! Work that is done once for the whole fleet.

use futures::{future::BoxFuture, stream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Status,
    restart::{Event, keep_running},
    status::{TaskStatus, WorkerState},
};

/// All that a task of the whole fleet needs. Cheap to clone.
#[derive(Clone)]
pub struct FleetContext {
    status: Status,
    token: CancellationToken,
}

impl FleetContext {
    /// The seeds, with their connections.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// Resolves when the task should stop: at shutdown, or when this replica loses its Lease.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        self.token.clone().cancelled_owned()
    }
}

pub struct Task {
    /// Its place in the status.
    pub index: usize,
    pub run: Box<dyn Fn(FleetContext) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>,
}

/// What decides when tasks run.
pub struct Conditions {
    pub status: Status,
    pub ownership: watch::Receiver<bool>,
    pub shutdown: CancellationToken,
    pub stop_timeout: std::time::Duration,
}

impl Task {
    /// Runs it whenever this replica is the owner, until the shutdown.
    pub async fn supervise(self, conditions: &Conditions) {
        let Conditions {
            status,
            shutdown,
            stop_timeout,
            ..
        } = conditions;
        let mut ownership = conditions.ownership.clone();
        while shutdown
            .run_until_cancelled(becomes(&mut ownership, true))
            .await
            .is_some()
        {
            let token = shutdown.child_token();
            let out_of_time = async {
                token.run_until_cancelled(becomes(&mut ownership, false)).await;
                token.cancel();
                tokio::time::sleep(*stop_timeout).await;
            };
            tokio::select! {
                () = self.run_until(status, &token) => {}
                () = out_of_time => {}
            }
            self.update(status, |task| {
                task.state = WorkerState::Standby;
                task.failure = None;
            });
        }
    }

    async fn run_until(&self, status: &Status, token: &CancellationToken) {
        let context = FleetContext {
            status: status.clone(),
            token: token.clone(),
        };
        let tell = |event| {
            self.update(status, |task| {
                if let Event::Ended { failure: Some(error) } = &event {
                    tracing::warn!(task = task.name, error, "task failed and will restart");
                }
                event.record(&mut task.state, &mut task.failure, &mut task.restarts);
            });
        };
        keep_running(token, stream::empty(), || (self.run)(context.clone()), tell).await;
        token.cancelled().await;
    }

    fn update(&self, status: &Status, change: impl FnOnce(&mut TaskStatus)) {
        change(&mut status.board().tasks[self.index]);
        status.changed.send_replace(());
    }
}

/// An ownership that nobody decides any more stays as it is.
async fn becomes(ownership: &mut watch::Receiver<bool>, wanted: bool) {
    if ownership.wait_for(|is_owned| *is_owned == wanted).await.is_err() {
        std::future::pending::<()>().await;
    }
}
