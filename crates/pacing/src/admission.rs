//! A limit on how many attempts run at once, which those that hang cannot use up.

use std::{pin::pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

/// How long an attempt keeps its place before any has succeeded.
const FIRST_PATIENCE: Duration = Duration::from_millis(500);
const LEAST_PATIENCE: Duration = Duration::from_millis(100);
const MOST_PATIENCE: Duration = Duration::from_secs(5);

/// Admits attempts in the order that they come. Clones share the places.
///
/// One that takes three times as long as successes lately have goes on without its place. It waits for a dead peer,
/// which costs us nothing. Under load all take longer, so they keep their places, and the load stays bounded.
#[derive(Clone, Debug)]
pub struct Admission {
    places: Arc<Semaphore>,
    /// A moving average of the time that a success takes.
    usual: Arc<Mutex<Option<Duration>>>,
}

/// The right to make one attempt.
pub struct Admitted {
    place: OwnedSemaphorePermit,
    usual: Arc<Mutex<Option<Duration>>>,
}

impl Admission {
    /// With this many places.
    pub fn new(places: usize) -> Self {
        Self {
            places: Arc::new(Semaphore::new(places)),
            usual: Arc::default(),
        }
    }

    /// Waits for a place, however long that takes.
    #[expect(clippy::missing_panics_doc, reason = "the semaphore is never closed")]
    pub async fn admit(&self) -> Admitted {
        Admitted {
            place: self.places.clone().acquire_owned().await.expect("it is never closed"),
            usual: self.usual.clone(),
        }
    }
}

impl Admitted {
    /// Runs the attempt to its end.
    pub async fn attempt<T, E>(self, attempt: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let Self { place, usual } = self;
        let patience = usual
            .lock()
            .map_or(FIRST_PATIENCE, |usual| (usual * 3).clamp(LEAST_PATIENCE, MOST_PATIENCE));
        let began = Instant::now();
        let mut attempt = pin!(attempt);
        let in_time = timeout(patience, &mut attempt).await;
        drop(place);
        let outcome = match in_time {
            Ok(outcome) => outcome,
            Err(_) => attempt.await,
        };
        if outcome.is_ok() {
            // A person at a prompt must not set the measure.
            let took = began.elapsed().min(MOST_PATIENCE);
            let mut usual = usual.lock();
            *usual = Some(usual.map_or(took, |usual| (usual * 7 + took) / 8));
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// When the last live one of 3,000 has succeeded, and how many live ones ran at once at most.
    async fn run(latency: Duration, is_silent: impl Fn(usize) -> bool) -> (Duration, usize) {
        let admission = Admission::new(64);
        let began = Instant::now();
        let running = AtomicUsize::new(0);
        let attempt = async |number| {
            if is_silent(number) {
                sleep(Duration::from_secs(10)).await;
                return Err(());
            }
            let at_once = running.fetch_add(1, Relaxed) + 1;
            sleep(latency).await;
            running.fetch_sub(1, Relaxed);
            Ok((began.elapsed(), at_once))
        };
        let attempts = (0..3000).map(async |number| admission.admit().await.attempt(attempt(number)).await);
        let (ends, at_once): (Vec<_>, Vec<_>) = join_all(attempts).await.into_iter().flatten().unzip();
        (ends.into_iter().max().unwrap(), at_once.into_iter().max().unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_third_at_most_doubles_the_time_of_the_rest() {
        let latency = Duration::from_millis(200);
        let (usual, at_once) = run(latency, |_| false).await;
        assert_eq!(at_once, 64);
        assert!(run(latency, |number| number % 3 == 0).await.0 <= usual * 2);
        assert!(run(latency, |number| number < 1000).await.0 <= usual * 2);
    }
}
