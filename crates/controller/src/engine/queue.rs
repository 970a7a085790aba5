//! Which key runs next. A key never runs twice at once, and one that fails is retried with backoff.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{
    StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
    future::BoxFuture,
    stream::FuturesUnordered,
};
use kube::runtime::scheduler::{ScheduleRequest, Scheduler, scheduler};
use seedlet_pacing::Backoff;
use seedlet_supervisor::status::{Difference, Report};
use seedlet_text::{describe, status_code};
use seedlet_watch::ObjectKey;
use tokio::time::Instant;

use super::{Immutable, StaleView, repairs::Contested};

/// A thousand namespaces usually fail for one reason.
pub const MOST_PROBLEMS: usize = 10;
/// Losing a race is no problem until it has happened this often in a row.
const ROUTINE_FAILURES: u32 = 3;
/// No watch may tell us that a person has deleted the object. Looking costs a read, and no write.
const AFTER_A_REFUSAL: Duration = Duration::from_secs(60);

/// How a key's run ended, if it did not fail.
#[derive(Default)]
pub struct Completed {
    /// What it would have changed, had it been writing.
    pub differences: Vec<Difference>,
    /// When to run it again even if nothing changes.
    pub again_after: Option<Duration>,
}

/// The work for one key.
pub type Run<'a> = BoxFuture<'a, anyhow::Result<Completed>>;

/// The keys of one seed.
pub struct Queue<'a> {
    keys: BTreeMap<ObjectKey, KeyState>,
    /// None while there is no key, since it takes several kilobytes.
    timers: Option<Timers>,
    running: FuturesUnordered<BoxFuture<'a, (ObjectKey, anyhow::Result<Completed>)>>,
    running_keys: BTreeSet<ObjectKey>,
    concurrency: usize,
}

/// The scheduler cannot take a request back, so each key that it yields is checked against its state.
struct Timers {
    requests: UnboundedSender<ScheduleRequest<ObjectKey>>,
    scheduler: Pin<Box<Scheduler<ObjectKey, UnboundedReceiver<ScheduleRequest<ObjectKey>>>>>,
}

#[derive(Default)]
struct KeyState {
    due: Option<Instant>,
    /// Whether something has changed since its last run began.
    is_new: bool,
    backoff: Backoff,
    failures: u32,
    problem: Option<String>,
    differences: Vec<Arc<Difference>>,
}

impl<'a> Queue<'a> {
    /// An empty queue that runs this many keys at once.
    pub(super) fn new(concurrency: usize) -> Self {
        let running = FuturesUnordered::new();
        Self {
            keys: BTreeMap::new(),
            timers: None,
            running,
            running_keys: BTreeSet::new(),
            concurrency,
        }
    }

    /// Makes a key due now. If it is running, it runs again afterwards.
    pub fn add(&mut self, key: &ObjectKey) {
        self.keys.entry(key.clone()).or_default().is_new = true;
        self.make_due(key);
    }

    /// Drops a key with its problem and its differences. A run that has begun goes on.
    pub fn forget(&mut self, key: &ObjectKey) {
        self.keys.remove(key);
    }

    /// For when the cause may be gone, as with new credentials.
    pub fn retry_failures_now(&mut self) {
        let mut failed = Vec::new();
        for (key, state) in self.keys.iter_mut().filter(|(_, state)| state.failures > 0) {
            state.backoff = Backoff::default();
            failed.push(key.clone());
        }
        for key in failed {
            self.make_due(&key);
        }
    }

    /// Drops the runs that have begun, and makes their keys due again.
    pub(super) fn interrupt(&mut self) {
        self.running.clear();
        for key in std::mem::take(&mut self.running_keys) {
            self.add(&key);
        }
    }

    /// Starts the keys that are due, and waits until one has run. Returns the reason if it failed.
    ///
    /// Dropping the future loses nothing.
    pub(super) async fn work(&mut self, mut start: impl FnMut(&ObjectKey) -> Run<'a>) -> Option<&'static str> {
        std::future::poll_fn(|cx| {
            while let Some(key) = self.next_due(cx) {
                let run = start(&key);
                self.running_keys.insert(key.clone());
                self.running.push(Box::pin(async move { (key, run.await) }));
            }
            match self.running.poll_next_unpin(cx) {
                Poll::Ready(Some((key, outcome))) => Poll::Ready(self.finish(&key, outcome)),
                Poll::Ready(None) | Poll::Pending => Poll::Pending,
            }
        })
        .await
    }

    /// What the status should say of it.
    pub(super) fn report(&self) -> Report {
        let mut report = Report::default();
        // A key that is new or has failed is counted below.
        let is_only_running = |state: &&KeyState| !state.is_new && state.failures == 0;
        let running = self.running_keys.iter().filter_map(|key| self.keys.get(key));
        report.settled = running.clone().next().is_none();
        report.queue_depth = running.filter(is_only_running).count();
        for state in self.keys.values() {
            report.settled &= !state.is_new;
            report.queue_depth += usize::from(state.is_new || state.failures > 0);
            report.differences.extend_from_slice(&state.differences);
            if report.problems.len() < MOST_PROBLEMS {
                report.problems.extend(state.problem.clone());
            }
        }
        report
    }

    /// One request for each key bounds the scheduler's channel, which nothing reads while the keys are held back.
    fn make_due(&mut self, key: &ObjectKey) {
        let now = Instant::now();
        let due = self.keys.get(key).and_then(|state| state.due);
        if due.is_none_or(|due| due > now) {
            self.schedule(key, now);
        }
    }

    fn schedule(&mut self, key: &ObjectKey, due: Instant) {
        let Some(state) = self.keys.get_mut(key) else { return };
        state.due = Some(due);
        let timers = self.timers.get_or_insert_with(|| {
            let (requests, received) = unbounded();
            Timers {
                requests,
                scheduler: Box::pin(scheduler(received)),
            }
        });
        // The scheduler holds the other end.
        let _ = timers.requests.unbounded_send(ScheduleRequest {
            message: key.clone(),
            run_at: due,
        });
    }

    fn next_due(&mut self, cx: &mut Context) -> Option<ObjectKey> {
        if self.keys.is_empty() {
            self.timers = None;
        }
        loop {
            let scheduler = self.timers.as_mut()?.scheduler.as_mut();
            if self.running.len() >= self.concurrency {
                // It still has to take in the requests, which it merges by key.
                let _ = scheduler.hold().poll_next_unpin(cx);
                return None;
            }
            let is_free = |key: &ObjectKey| !self.running_keys.contains(key);
            let Poll::Ready(Some(key)) = scheduler.hold_unless(is_free).poll_next_unpin(cx) else {
                return None;
            };
            let Some(state) = self.keys.get_mut(&key) else {
                continue;
            };
            match state.due {
                Some(due) if due > Instant::now() => self.schedule(&key, due),
                Some(_) => {
                    state.due = None;
                    state.is_new = false;
                    return Some(key);
                }
                None => {}
            }
        }
    }

    fn finish(&mut self, key: &ObjectKey, outcome: anyhow::Result<Completed>) -> Option<&'static str> {
        self.running_keys.remove(key);
        let reason = outcome.as_ref().err().map(reason_of);
        // The outcome is about a state that has passed.
        let Some(state) = self.keys.get_mut(key).filter(|state| !state.is_new) else {
            return reason;
        };
        let pause = match outcome {
            Ok(Completed {
                differences,
                again_after,
            }) => {
                *state = KeyState {
                    differences: differences.into_iter().map(Arc::new).collect(),
                    ..KeyState::default()
                };
                again_after
            }
            Err(error) => {
                state.failures += 1;
                let problem = format!("{key}: {}", describe(error.as_ref()));
                let is_routine = reason == Some("conflict") && state.failures <= ROUTINE_FAILURES;
                let (pause, outlook) = if error.is::<Immutable>() {
                    (AFTER_A_REFUSAL, "needs a person")
                } else {
                    (state.backoff.next_delay(), "will try again")
                };
                if !is_routine && state.problem.as_ref() != Some(&problem) {
                    tracing::warn!(problem, "{outlook}");
                    state.problem = Some(problem);
                }
                Some(pause)
            }
        };
        match pause.and_then(|pause| Instant::now().checked_add(pause)) {
            Some(due) => self.schedule(key, due),
            None if state.differences.is_empty() => self.forget(key),
            None => {}
        }
        reason
    }
}

fn reason_of(error: &anyhow::Error) -> &'static str {
    match status_code(error.as_ref()) {
        _ if error.is::<Contested>() => "contested",
        _ if error.is::<Immutable>() => "immutable",
        _ if error.is::<StaleView>() => "conflict",
        Some(409) => "conflict",
        Some(401 | 403) => "forbidden",
        Some(404) => "not_found",
        Some(429) => "throttled",
        Some(500..) => "server",
        _ => "other",
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::{sleep, timeout};

    use super::*;

    const LONG: Duration = Duration::from_secs(1000);

    fn key() -> ObjectKey {
        ObjectKey::new("", "a")
    }

    fn fail(_: &ObjectKey) -> Run<'static> {
        async { anyhow::bail!("garden is away") }.boxed()
    }

    fn succeed(again_after: Option<Duration>) -> impl Fn(&ObjectKey) -> Run<'static> {
        move |_| {
            async move {
                Ok(Completed {
                    again_after,
                    ..Completed::default()
                })
            }
            .boxed()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_is_retried_and_repeated_though_nothing_changes() {
        let mut queue = Queue::new(1);
        queue.add(&key());
        assert_eq!(queue.work(fail).await, Some("other"));
        assert_eq!(queue.report().problems, ["a: garden is away"]);

        let failed = Instant::now();
        assert_eq!(queue.work(succeed(Some(Duration::from_secs(300)))).await, None);
        assert!((100..=260).contains(&failed.elapsed().as_millis()) && queue.report().problems.is_empty());
        queue.work(succeed(None)).await;
        assert_eq!(failed.elapsed().as_secs(), 300);
        assert!(timeout(LONG, queue.work(fail)).await.is_err() && queue.timers.is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_is_forgotten_is_done() {
        let mut queue = Queue::new(1);
        queue.add(&key());
        queue.work(fail).await;
        queue.forget(&key());
        assert!(queue.report().problems.is_empty() && timeout(LONG, queue.work(fail)).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_changes_while_it_runs_waits_for_itself() {
        let slow = |_: &ObjectKey| {
            sleep(Duration::from_secs(10))
                .map(|()| Ok(Completed::default()))
                .boxed()
        };
        let mut queue = Queue::new(5);
        let started = Instant::now();
        queue.add(&key());
        assert!(timeout(Duration::from_secs(1), queue.work(slow)).await.is_err());
        queue.add(&key());
        queue.add(&key());
        for seconds in [10, 20] {
            queue.work(slow).await;
            assert_eq!(started.elapsed().as_secs(), seconds);
        }
        assert!(queue.report().settled && timeout(LONG, queue.work(slow)).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn an_earlier_timer_does_not_shorten_a_later_wait() {
        let mut queue = Queue::new(1);
        let started = Instant::now();
        queue.add(&key());
        queue.work(succeed(Some(Duration::from_secs(5)))).await;
        queue.add(&key());
        queue.work(succeed(Some(Duration::from_secs(60)))).await;
        queue.work(succeed(None)).await;
        assert_eq!(started.elapsed().as_secs(), 60);
    }
}
