//! The loop that all three workers share: plan from the watches, run the jobs, report.

mod confirmed;
mod fights;
mod pen;
mod queue;

use std::{collections::BTreeMap, num::NonZeroUsize, sync::Arc, time::Duration};

pub use confirmed::Confirmed;
use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream, FuturesUnordered},
};
pub use pen::Pen;
use seedlet_client_map::{MirrorState, ObjectKey, describe, discovery::Catalog, status_code};
use seedlet_gardener::Seed;
use seedlet_supervisor::{
    Context,
    status::{Difference, Mode},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use self::queue::{Failure, Queue};
use crate::ModeSetting;

/// A plan looks at everything, so a burst of changes is planned for once.
const SHORTEST_TURN: Duration = Duration::from_millis(10);

/// What there is to do, as far as can be seen.
pub struct Plan<J> {
    pub jobs: BTreeMap<ObjectKey, J>,
    pub problems: Vec<String>,
    /// Whether some first list has yet to finish.
    pub waiting: bool,
}

impl<J> Default for Plan<J> {
    fn default() -> Self {
        Self { jobs: BTreeMap::new(), problems: Vec::new(), waiting: false }
    }
}

impl<J> Plan<J> {
    /// Notes what is wrong with a mirror, and returns whether it is complete and current.
    pub fn rely_on<T>(&mut self, mirror: &MirrorState<T>) -> bool {
        self.problems.extend(mirror.problem());
        self.waiting |= !mirror.is_live() && mirror.failure().is_none();
        mirror.is_live()
    }
}

/// How a job ended, if it did not fail.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// It would have made this change.
    Observed(Difference),
}

pub struct Pace {
    pub concurrency: NonZeroUsize,
    /// How long after it is done a job runs again, if the plan still has it.
    pub repeat_after: Duration,
}

/// Runs until the context is cancelled. `plan` is called after each of `changes`, and each change of the Seed or of
/// discovery. It gets no catalog until the first has arrived.
pub async fn run<J: Clone + PartialEq, F: Future<Output = anyhow::Result<Outcome>>>(
    pen: &Pen,
    pace: Pace,
    changes: impl Stream<Item = ()> + Send + Unpin,
    mut plan: impl FnMut(&Seed, Option<&Catalog>) -> Plan<J>,
    execute: impl Fn(ObjectKey, J) -> F,
) {
    let context = pen.context();
    let mut changes = stream::select(changes, wakes(context.seed().subscribe()));
    let mut catalogs = context.connection().discovery().subscribe();
    let mut rotations = context.rotations();
    let (mut queue, mut running) = (Queue::new(pace.repeat_after), FuturesUnordered::new());
    let (mut catalog, mut mode, mut last) = (None, None, Plan::default());
    let (mut must_plan, mut next_turn, mut must_turn) = (true, Instant::now(), true);
    loop {
        if must_turn && next_turn <= Instant::now() {
            if std::mem::take(&mut must_plan) {
                if mode.replace(pen.mode()) != mode {
                    announce(pen);
                    queue.start_over();
                }
                last = plan(&pen.seed(), catalog.as_ref());
                queue.replace(std::mem::take(&mut last.jobs));
            }
            let mut report = queue.report();
            report.mode = mode;
            report.settled &= !last.waiting;
            report.problems.splice(..0, last.problems.iter().take(queue::MOST_PROBLEMS).cloned());
            context.report(report);
            (must_turn, next_turn) = (false, Instant::now() + SHORTEST_TURN);
        }
        let mut is_full = running.len() >= pace.concurrency.get();
        while !is_full && let Some((key, job)) = queue.start_next() {
            let work = execute(key.clone(), job);
            running.push(Box::pin(async move {
                let checked = async { pen.check_identity().await.and(Ok(work))?.await };
                (key, checked.await)
            }));
            is_full = running.len() >= pace.concurrency.get();
        }
        let due = queue.next_due().filter(|_| !is_full).into_iter().chain(must_turn.then_some(next_turn)).min();
        tokio::select! {
            biased;
            () = context.token().cancelled() => return,
            Some((key, outcome)) = running.next() => {
                queue.finish(&key, conclude(context, &key, outcome));
                must_turn = true;
            }
            Ok(()) = rotations.changed() => queue.retry_failures_now(),
            Some(next) = catalogs.next() => (catalog, must_plan, must_turn) = (Some(next), true, true),
            Some(()) = changes.next(), if !must_plan => (must_plan, must_turn) = (true, true),
            () = sleep_until(due.unwrap_or(next_turn)), if due.is_some() => {}
        }
    }
}

/// Yields after each change of a channel.
pub fn wakes<T: Send + Sync + 'static>(receiver: watch::Receiver<T>) -> BoxStream<'static, ()> {
    stream::unfold(receiver, async |mut receiver| Some((receiver.changed().await.ok()?, receiver))).boxed()
}

fn announce(pen: &Pen) {
    if (pen.setting(), pen.mode()) == (ModeSetting::Auto, Mode::Observe) {
        tracing::info!(r#"observing, since a gardenlet may be doing this work; set mode = "write" to write anyway"#);
    }
}

fn conclude(
    context: &Context,
    key: &ObjectKey,
    outcome: anyhow::Result<Outcome>,
) -> Result<Option<Arc<Difference>>, Failure> {
    let reason = outcome.as_ref().err().map(|error| match status_code(error.as_ref()) {
        _ if error.is::<fights::Contested>() => "contested",
        _ if error.is::<pen::StaleView>() => "conflict",
        Some(409) => "conflict",
        Some(401 | 403) => "forbidden",
        Some(404) => "not_found",
        Some(429) => "throttled",
        Some(500..) => "server",
        _ => "other",
    });
    context.count(reason);
    match outcome {
        Ok(Outcome::Done) => Ok(None),
        Ok(Outcome::Observed(difference)) => Ok(Some(Arc::new(difference))),
        Err(error) => Err(Failure {
            message: format!("{key}: {}", describe(error.as_ref())),
            routine: reason == Some("conflict"),
        }),
    }
}
