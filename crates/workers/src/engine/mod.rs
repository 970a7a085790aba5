//! The loop that all three workers share: plan from the watches, give the jobs to the queue, report.

mod confirmed;
mod guard;

use std::{collections::BTreeMap, num::NonZeroUsize, time::Duration};

pub use confirmed::Confirmed;
use futures::{
    FutureExt, Stream, StreamExt,
    stream::{self, BoxStream},
};
pub use guard::WriteGuard;
use seedlet_client_map::{Changes, MirrorState, ObjectKey, discovery::Catalog};
use seedlet_controller::engine::{Completed, MOST_PROBLEMS, Queue};
use seedlet_gardener::Seed;
use seedlet_supervisor::status::{Difference, Mode};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::ModeSetting;

/// A burst of changes is planned for once.
const SHORTEST_TURN: Duration = Duration::from_millis(10);

/// What there is to do, as far as can be seen.
pub struct Plan<J> {
    pub jobs: BTreeMap<ObjectKey, J>,
    /// The keys that were looked at. Any other keeps the job that it had.
    pub covers: Changes,
    pub problems: Vec<String>,
    /// Whether some first list has yet to finish.
    pub waiting: bool,
}

impl<J> Default for Plan<J> {
    fn default() -> Self {
        Self {
            jobs: BTreeMap::new(),
            covers: Changes::Any,
            problems: Vec::new(),
            waiting: false,
        }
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
pub async fn run<J: Clone + PartialEq, F: Future<Output = anyhow::Result<Outcome>> + Send>(
    guard: &WriteGuard,
    pace: Pace,
    changes: impl Stream<Item = ()> + Send + Unpin,
    mut plan: impl FnMut(&Seed, Option<&Catalog>) -> Plan<J>,
    execute: impl Fn(ObjectKey, J) -> F,
) {
    let context = guard.context();
    let mut changes = stream::select(changes, wakes(context.seed().subscribe()));
    let mut catalogs = context.connection().discovery().subscribe();
    let mut rotations = context.rotations();
    let mut queue = Queue::new(pace.concurrency.get());
    let mut catalog = None;
    let mut current = Current {
        plan: Plan::default(),
        mode: None,
    };
    let mut pending = Pending::Plan;
    let mut next_turn = Instant::now();
    loop {
        if pending != Pending::Nothing && next_turn <= Instant::now() {
            if pending == Pending::Plan {
                current.replace(plan(&guard.seed(), catalog.as_ref()), guard, &mut queue);
            }
            context.report(current.report(&queue));
            pending = Pending::Nothing;
            next_turn = Instant::now() + SHORTEST_TURN;
        }
        let start = |key: &ObjectKey| {
            let work = current.plan.jobs.get(key).map(|job| execute(key.clone(), job.clone()));
            run_job(guard, work, pace.repeat_after).boxed()
        };
        tokio::select! {
            biased;
            () = context.token().cancelled() => return,
            failure = queue.work(start) => {
                context.count(failure);
                pending = pending.max(Pending::Report);
            }
            Ok(()) = rotations.changed() => queue.retry_failures_now(),
            Some(next) = catalogs.next() => {
                catalog = Some(next);
                pending = Pending::Plan;
            }
            Some(()) = changes.next(), if pending != Pending::Plan => pending = Pending::Plan,
            () = sleep_until(next_turn), if pending != Pending::Nothing => {}
        }
    }
}

/// What the next turn has to do. A plan is followed by a report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pending {
    Nothing,
    Report,
    Plan,
}

/// The plan that the queue works on, and the mode that it was made in.
struct Current<J> {
    plan: Plan<J>,
    mode: Option<Mode>,
}

impl<J: PartialEq> Current<J> {
    /// New and changed jobs become due. Those that are left out are dropped, with their problems.
    fn replace(&mut self, plan: Plan<J>, guard: &WriteGuard, queue: &mut Queue) {
        let Plan {
            jobs,
            covers,
            problems,
            waiting,
        } = plan;
        let covered = match covers {
            Changes::Any => self.plan.jobs.keys().cloned().collect(),
            Changes::Only(keys) => keys,
        };
        for key in covered.iter().filter(|key| !jobs.contains_key(key)) {
            self.plan.jobs.remove(key);
            queue.forget(key);
        }
        for (key, job) in jobs {
            if self.plan.jobs.get(&key) != Some(&job) {
                queue.add(&key);
                self.plan.jobs.insert(key, job);
            }
        }
        self.plan.problems = problems;
        self.plan.waiting = waiting;

        let mode = Some(guard.mode());
        if mode != self.mode {
            self.mode = mode;
            announce(guard);
            for key in self.plan.jobs.keys() {
                queue.forget(key);
                queue.add(key);
            }
        }
    }

    fn report(&self, queue: &Queue) -> seedlet_supervisor::status::Report {
        let mut report = queue.report();
        report.mode = self.mode;
        report.settled &= !self.plan.waiting;
        report
            .problems
            .splice(..0, self.plan.problems.iter().take(MOST_PROBLEMS).cloned());
        report
    }
}

async fn run_job(
    guard: &WriteGuard,
    work: Option<impl Future<Output = anyhow::Result<Outcome>>>,
    repeat_after: Duration,
) -> anyhow::Result<Completed> {
    let Some(work) = work else {
        return Ok(Completed::default());
    };
    guard.check_identity().await?;
    let differences = match work.await? {
        Outcome::Done => Vec::new(),
        Outcome::Observed(difference) => vec![difference],
    };
    Ok(Completed {
        differences,
        again_after: Some(repeat_after.mul_f64(1.0 - fastrand::f64() / 10.0)),
    })
}

/// Yields after each change of a channel.
pub fn wakes<T: Send + Sync + 'static>(receiver: watch::Receiver<T>) -> BoxStream<'static, ()> {
    stream::unfold(receiver, async |mut receiver| {
        Some((receiver.changed().await.ok()?, receiver))
    })
    .boxed()
}

fn announce(guard: &WriteGuard) {
    if (guard.setting(), guard.mode()) == (ModeSetting::Auto, Mode::Observe) {
        tracing::info!(r#"observing, since a gardenlet may be doing this work; set mode = "write" to write anyway"#);
    }
}
