//! A bound on the seeds whose workers are starting. Each lists what it watches, and may write to the one garden.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

use crate::SeedHandle;

const AT_ONCE: usize = 128;
/// A worker that has not reported by then is not waited for.
const TIME_TO_REPORT: Duration = Duration::from_millis(50);
/// A seed with much to do, or one that hangs, gives its place to the next.
const LONGEST_START: Duration = Duration::from_secs(5);

pub struct Starts(Arc<Semaphore>);

/// The right to start one seed's workers.
pub struct Start(OwnedSemaphorePermit);

impl Default for Starts {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(AT_ONCE)))
    }
}

impl Starts {
    pub fn is_full(&self) -> bool {
        self.0.available_permits() == 0
    }

    pub fn turn(&self) -> impl Future<Output = Start> + use<> {
        let places = self.0.clone();
        async { Start(places.acquire_owned().await.expect("it is never closed")) }
    }
}

impl Start {
    /// Keeps the place until the workers have caught up.
    pub async fn hold_for(self, seed: SeedHandle) {
        sleep(TIME_TO_REPORT).await;
        // Either way it is time.
        let _ = timeout(LONGEST_START, seed.until(|seed| !seed.is_busy())).await;
        drop(self.0);
    }
}
