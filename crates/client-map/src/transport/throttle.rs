//! A limit on a rate, such as that of one client's requests.

use std::time::Duration;

use anyhow::ensure;
use parking_lot::Mutex;
use tokio::time::Instant;

const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A token bucket, kept as the time at which it will be full again. Requests pass in the order they came.
#[doc(hidden)]
pub struct Throttle {
    interval: Duration,
    capacity: Duration,
    full_at: Mutex<Instant>,
}

impl Throttle {
    /// Admits `burst` at once, and then `qps` a second.
    pub fn new(qps: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / qps.max(1);
        Self {
            interval,
            capacity: interval * burst.max(1),
            full_at: Mutex::new(Instant::now()),
        }
    }

    /// Waits for a turn. Fails at once if that is over a minute away.
    pub async fn admit(&self) -> anyhow::Result<()> {
        let wait = {
            let now = Instant::now();
            let mut full_at = self.full_at.lock();
            let next = full_at.max(now) + self.interval;
            let wait = (next - now).saturating_sub(self.capacity);
            ensure!(
                wait <= LONGEST_WAIT,
                "a minute's worth of requests already waits for the client's rate limit"
            );
            *full_at = next;
            wait
        };
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_then_the_rate_holds_and_the_queue_is_bounded() {
        let throttle = Throttle::new(10, 5);
        let start = Instant::now();
        for (requests, elapsed) in [(5, 0), (20, 2)] {
            futures::future::try_join_all((0..requests).map(|_| throttle.admit()))
                .await
                .unwrap();
            assert_eq!(start.elapsed(), Duration::from_secs(elapsed));
        }
        let outcomes = futures::future::join_all((0..700).map(|_| throttle.admit())).await;
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 600);
    }
}
