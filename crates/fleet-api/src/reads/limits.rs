//! How much work all readers together can cause. Beyond it they get a 429, which clients repeat after a second.

use std::{num::NonZeroUsize, sync::Arc};

use http::StatusCode;
use seedlet_pacing::Throttle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::protocol::failure::Failure;

const QUEUED_SCANS: usize = 256;
const STREAMED_LISTS: usize = 256;
/// Requests to seeds share the workers' rate limit, so few may be ahead of a worker's.
const FORWARDED_AT_ONCE: usize = 8;
const QUEUED_FORWARDS: usize = 256;
const DOCUMENTS: usize = 16;
const FORWARDED_WATCHES: usize = 64;
/// A send costs more than the event in it. Beyond this rate, each watcher gets several events in one.
const WATCH_SENDS_PER_SECOND: u32 = 12_000;
const WATCH_SENDS_AT_ONCE: u32 = 200;

/// Things of which only so many may be under way.
#[derive(Clone)]
pub struct Limit {
    free: Arc<Semaphore>,
    most: usize,
    what: &'static str,
}

pub struct Limits {
    pub watches: Limit,
    pub watch_sends: Throttle,
    /// Lists that are too large to be sent in one piece.
    pub lists: Limit,
    pub forwarded_watches: Limit,
    /// OpenAPI documents, each of which is held whole while it is sent.
    pub documents: Limit,
    pub forwards: Queue,
    scans: Queue,
}

/// Things of which a few run at once, while a bounded number wait.
pub struct Queue {
    waiting: Limit,
    running: Arc<Semaphore>,
}

impl Queue {
    fn new(at_once: usize, waiting: Limit) -> Self {
        Self {
            waiting,
            running: Arc::new(Semaphore::new(at_once)),
        }
    }

    pub async fn turn(&self) -> Result<Option<OwnedSemaphorePermit>, Failure> {
        let _place = self.waiting.take()?;
        Ok(self.running.clone().acquire_owned().await.ok())
    }
}

impl Limit {
    fn new(most: usize, what: &'static str) -> Self {
        let most = most.min(Semaphore::MAX_PERMITS);
        Self {
            free: Arc::new(Semaphore::new(most)),
            most,
            what,
        }
    }

    pub fn take(&self) -> Result<OwnedSemaphorePermit, Failure> {
        let full = |_| {
            Failure::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("there are {} {} already", self.most, self.what),
            )
        };
        self.free.clone().try_acquire_owned().map_err(full)
    }

    pub fn in_use(&self) -> usize {
        self.most - self.free.available_permits()
    }
}

impl Limits {
    pub fn new(max_watches: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self {
            watches: Limit::new(max_watches, "watches"),
            watch_sends: Throttle::new(WATCH_SENDS_PER_SECOND, WATCH_SENDS_AT_ONCE),
            lists: Limit::new(STREAMED_LISTS, "large lists under way"),
            forwarded_watches: Limit::new(FORWARDED_WATCHES, "forwarded watches"),
            documents: Limit::new(DOCUMENTS, "schemas being sent"),
            forwards: Queue::new(
                FORWARDED_AT_ONCE,
                Limit::new(QUEUED_FORWARDS, "requests waiting to be forwarded"),
            ),
            scans: Queue::new(cores.div_ceil(2), Limit::new(QUEUED_SCANS, "heavy requests waiting")),
        }
    }

    /// Runs heavy work on a thread of its own when its turn comes. Its token is cancelled if the reader goes.
    pub async fn scan<T: Send + 'static>(
        &self,
        work: impl FnOnce(CancellationToken) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let turn = self.scans.turn().await?;
        let abandoned = CancellationToken::new();
        let _unless_awaited = abandoned.clone().drop_guard();
        let running = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work(abandoned)
        });
        running
            .await
            .map_err(|_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the list failed"))
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, executor::block_on};

    use super::*;

    #[tokio::test]
    async fn scans_beyond_the_queue_are_refused_and_an_abandoned_one_frees_its_turn() {
        let limits = Limits::new(1);
        let endless = || Box::pin(limits.scan(|abandoned| block_on(abandoned.cancelled())));
        let room = limits.scans.running.available_permits() + QUEUED_SCANS;
        let mut scans: Vec<_> = std::iter::repeat_with(endless).take(room).collect();
        for scan in &mut scans {
            assert!(tokio::task::unconstrained(scan).now_or_never().is_none());
        }
        assert_eq!(endless().await.unwrap_err().code, StatusCode::TOO_MANY_REQUESTS);
        drop(scans);
        assert_eq!(limits.scan(|_| 7).await.unwrap(), 7);
    }
}
