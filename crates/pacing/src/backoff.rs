//! The one retry schedule.

use std::time::Duration;

use tokio::time::Instant;

const FIRST: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(30);
/// Success that ends sooner than this does not count, or a flapping peer would be retried at full speed.
const LASTING: Duration = Duration::from_secs(30);

/// Delays that double from a quarter of a second up to 30 seconds, each shortened at random by up to a half.
#[derive(Clone, Debug, Default)]
pub struct Backoff {
    failures: u32,
    working_since: Option<Instant>,
}

impl Backoff {
    /// Notes that the thing works. If it then lasts for 30 seconds, the delays start over.
    pub fn working(&mut self) {
        self.working_since.get_or_insert_with(Instant::now);
    }

    /// Notes a failure and returns the time to wait.
    pub fn next_delay(&mut self) -> Duration {
        if self
            .working_since
            .take()
            .is_some_and(|since| since.elapsed() >= LASTING)
        {
            self.failures = 0;
        }
        let full = FIRST.saturating_mul(1 << self.failures.min(16)).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        full.mul_f64(1.0 - fastrand::f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn grows_to_the_cap_and_resets_only_after_lasting_success() {
        let mut backoff = Backoff::default();
        let delays: Vec<_> = (0..100).map(|_| backoff.next_delay()).collect();
        assert!(delays[0] <= FIRST);
        assert!(delays[8..].iter().all(|delay| (LONGEST / 2..=LONGEST).contains(delay)));
        assert!(delays[8..].iter().any(|delay| *delay != delays[8]), "no jitter");

        backoff.working();
        tokio::time::advance(LASTING / 2).await;
        assert!(backoff.next_delay() >= LONGEST / 2);

        backoff.working();
        tokio::time::advance(LASTING).await;
        assert!(backoff.next_delay() <= FIRST);
    }
}
