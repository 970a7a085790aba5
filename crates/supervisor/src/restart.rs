//! The one restart loop, for sources, workers and tasks.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::{FutureExt, Stream, StreamExt};
use seedlet_pacing::Backoff;
use seedlet_text::{describe, printable};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::status::WorkerState;

/// What was restarted is believed to have recovered once it has run this long.
const RECOVERY: Duration = Duration::from_secs(5);

/// Return this as the error of a run to be restarted with backoff, although nothing has failed.
#[derive(Debug, thiserror::Error)]
#[error("it has ended, and will run again")]
pub struct RunAgain;

pub enum Event {
    Started,
    Recovered,
    /// It has returned `Ok`, and is not run again.
    Finished,
    /// It will be restarted. There is no failure after [`RunAgain`].
    Ended {
        failure: Option<String>,
    },
}

impl Event {
    /// Updates the fields that the status of a worker and of a task share.
    pub fn record(self, state: &mut WorkerState, last_failure: &mut Option<String>, restarts: &mut u64) {
        match self {
            Self::Started => *state = WorkerState::Running,
            Self::Recovered => *last_failure = None,
            Self::Finished => {
                *state = WorkerState::Finished;
                *last_failure = None;
            }
            Self::Ended { failure } => {
                *state = WorkerState::Restarting;
                *last_failure = failure;
                *restarts += 1;
            }
        }
    }
}

/// Calls `run` until it succeeds or `stop` is cancelled. Each of `news` cuts a pause short, and resets the backoff.
pub async fn keep_running<F: Future<Output = anyhow::Result<()>>>(
    stop: &CancellationToken,
    mut news: impl Stream<Item = ()> + Unpin,
    mut run: impl FnMut() -> F,
    tell: impl Fn(Event),
) {
    let mut backoff = Backoff::default();
    while !stop.is_cancelled() {
        tell(Event::Started);
        backoff.working();
        let recovered = async {
            sleep(RECOVERY).await;
            tell(Event::Recovered);
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = catch_panic(async { run().await }) => outcome,
            never = recovered => never,
        };
        let failure = match outcome {
            _ if stop.is_cancelled() => return,
            Ok(()) => return tell(Event::Finished),
            Err(error) if error.is::<RunAgain>() => None,
            Err(error) => Some(describe(error.as_ref())),
        };
        // What came during the run has had its effect.
        while news.next().now_or_never().flatten().is_some() {}
        tell(Event::Ended { failure });
        tokio::select! {
            () = stop.cancelled() => {}
            () = sleep(backoff.next_delay()) => {}
            Some(()) = news.next() => backoff = Backoff::default(),
        }
    }
}

/// Turns a panic into an error.
pub async fn catch_panic(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let text = formatted.or_else(|| panic.downcast_ref().copied());
        anyhow::bail!("panicked: {}", printable(text.unwrap_or("no message")))
    })
}
