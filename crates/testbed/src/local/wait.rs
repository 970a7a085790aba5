use std::{panic::Location, time::Duration};

use anyhow::Context;
use tokio::time::{Instant, sleep, timeout_at};

/// Repeats `check` until it succeeds. It gives up after 90 seconds, or as many as `TESTBED_PATIENCE` says.
#[track_caller]
pub fn eventually<T>(check: impl AsyncFnMut() -> anyhow::Result<T>) -> impl Future<Output = anyhow::Result<T>> {
    let seconds = std::env::var("TESTBED_PATIENCE")
        .ok()
        .and_then(|seconds| seconds.parse().ok());
    eventually_within(Duration::from_secs(seconds.unwrap_or(90)), check)
}

/// The same, with a deadline of your own.
#[track_caller]
pub fn eventually_within<T>(
    patience: Duration,
    mut check: impl AsyncFnMut() -> anyhow::Result<T>,
) -> impl Future<Output = anyhow::Result<T>> {
    let place = Location::caller();
    let started = Instant::now();
    Box::pin(async move {
        let mut last = anyhow::anyhow!("the check did not finish");
        while let Ok(outcome) = timeout_at(started + patience, check()).await {
            last = match outcome {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if started.elapsed() >= patience {
                break;
            }
            sleep((started.elapsed() / 20).clamp(Duration::from_millis(10), Duration::from_millis(200))).await;
        }
        Err(last).context(format!("waited {patience:?} at {place}"))
    })
}
