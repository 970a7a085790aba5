//! A limit on a rate, such as that of one client's requests.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A token bucket. Each caller is given its turn as it comes, and one that is not polled holds up no other.
pub struct Throttle {
    interval: Duration,
    capacity: Duration,
    state: Mutex<State>,
}

struct State {
    /// When the bucket will be full again.
    full_at: Instant,
    /// The turns of callers that gave up.
    returned: BTreeSet<Instant>,
}

/// The next turn is over a minute away.
#[derive(Debug, thiserror::Error)]
#[error("a minute's worth of requests already waits for the client's rate limit")]
pub struct Overloaded;

/// A turn that goes back to its throttle if it is dropped early.
struct Reservation<'a> {
    throttle: &'a Throttle,
    at: Instant,
}

impl Throttle {
    /// Admits `burst` at once, and then `per_second`.
    pub fn new(per_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second.max(1);
        Self {
            interval,
            capacity: interval * burst.max(1),
            state: Mutex::new(State {
                full_at: Instant::now(),
                returned: BTreeSet::new(),
            }),
        }
    }

    /// Waits for a turn, however long that takes. A wait that is dropped leaves its turn to the next caller.
    pub async fn turn(&self) {
        if let Some(reservation) = self.reserve(Duration::MAX) {
            reservation.wait().await;
        }
    }

    /// The same, but it fails at once if the turn is over a minute away.
    pub async fn admit(&self) -> Result<(), Overloaded> {
        self.reserve(LONGEST_WAIT).ok_or(Overloaded)?.wait().await;
        Ok(())
    }

    /// Takes a turn if one is free now.
    pub fn try_turn(&self) -> bool {
        self.reserve(Duration::ZERO).is_some()
    }

    fn reserve(&self, longest_wait: Duration) -> Option<Reservation<'_>> {
        let now = Instant::now();
        let mut state = self.state.lock();
        state.returned = state.returned.split_off(&now);
        let full_at = state.full_at.max(now) + self.interval;
        let new_turn = now + (full_at - now).saturating_sub(self.capacity);
        let at = state.returned.first().copied().unwrap_or(new_turn);
        if at - now > longest_wait {
            return None;
        }
        if state.returned.pop_first().is_none() {
            state.full_at = full_at;
        }
        Some(Reservation { throttle: self, at })
    }
}

impl Reservation<'_> {
    async fn wait(self) {
        if self.at > Instant::now() {
            sleep_until(self.at).await;
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if self.at > Instant::now() {
            self.throttle.state.lock().returned.insert(self.at);
        }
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

    #[tokio::test(start_paused = true)]
    async fn a_wait_that_is_dropped_uses_up_no_turn() {
        let throttle = Throttle::new(2, 5);
        let started = Instant::now();
        let take_turn = async |_| {
            throttle.turn().await;
            started.elapsed().as_millis()
        };
        let turns = futures::future::join_all((0..8).map(take_turn)).await;
        assert_eq!(turns, [0, 0, 0, 0, 0, 500, 1000, 1500]);
        let given_up = tokio::time::timeout(Duration::from_millis(100), throttle.turn()).await;
        assert!(given_up.is_err() && !throttle.try_turn());
        assert_eq!([take_turn(0).await, take_turn(0).await], [2000, 2500]);
    }
}
