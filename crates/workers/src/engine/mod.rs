//! What all three workers share: a plan from the watches, whose jobs the controller's loop runs.

mod confirmed;
mod guard;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
    time::Duration,
};

pub use confirmed::Confirmed;
use futures::{FutureExt, Stream, StreamExt, stream};
pub use guard::WriteGuard;
use parking_lot::Mutex;
use seedlet_client_map::discovery::Catalog;
use seedlet_controller::engine::{self, Completed, MOST_PROBLEMS, Queue, Reconciler, Run};
use seedlet_gardener::Seed;
use seedlet_supervisor::status::{Difference, Mode, Report};
use seedlet_watch::{MirrorState, ObjectKey};

use crate::ModeSetting;

/// What there is to do, as far as can be seen.
pub struct Plan<J> {
    pub jobs: BTreeMap<ObjectKey, J>,
    /// The keys that were looked at, if not all. Any other keeps the job that it had.
    pub covers: Option<BTreeSet<ObjectKey>>,
    pub problems: Vec<String>,
    /// Whether some first list has yet to finish.
    pub waiting: bool,
}

impl<J> Default for Plan<J> {
    fn default() -> Self {
        Self {
            jobs: BTreeMap::new(),
            covers: None,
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

pub struct Schedule {
    pub concurrency: NonZeroUsize,
    /// How long after it is done a job runs again, if the plan still has it.
    pub repeat_after: Duration,
}

/// Runs until the context is cancelled. `plan` is called after each of `changes`, and each change of the Seed or of
/// discovery. It gets no catalog until the first has arrived.
pub async fn run<J: Clone + PartialEq + Send, F: Future<Output = anyhow::Result<Outcome>> + Send>(
    guard: &WriteGuard,
    schedule: Schedule,
    changes: impl Stream<Item = ()> + Send + Unpin,
    mut plan: impl FnMut(&Seed, Option<&Catalog>) -> Plan<J> + Send,
    execute: impl Fn(ObjectKey, J) -> F + Send,
) {
    let context = guard.context();
    let catalog = Mutex::new(None);
    let catalogs = context.connection().discovery().subscribe();
    let changes = stream::select(changes, catalogs.map(|next| *catalog.lock() = Some(next)));
    let planned = Planned {
        guard,
        make_plan: || plan(&guard.seed(), catalog.lock().as_ref()),
        execute,
        repeat_after: schedule.repeat_after,
        plan: Plan::default(),
        mode: None,
    };
    engine::run(context, schedule.concurrency.get(), changes, planned).await;
}

/// The plan that the queue works on, and the mode that it was made in.
struct Planned<'a, J, P, E> {
    guard: &'a WriteGuard,
    make_plan: P,
    execute: E,
    repeat_after: Duration,
    plan: Plan<J>,
    mode: Option<Mode>,
}

impl<'a, J, P, E, F> Reconciler<'a> for Planned<'a, J, P, E>
where
    J: Clone + PartialEq + Send,
    P: FnMut() -> Plan<J> + Send,
    E: Fn(ObjectKey, J) -> F + Send,
    F: Future<Output = anyhow::Result<Outcome>> + Send + 'a,
{
    /// New and changed jobs become due. Those that are left out are dropped, with their problems.
    fn observe(&mut self, queue: &mut Queue<'a>) {
        let Plan {
            jobs,
            covers,
            problems,
            waiting,
        } = (self.make_plan)();
        let covered = covers.unwrap_or_else(|| self.plan.jobs.keys().cloned().collect());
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

        let mode = Some(self.guard.mode());
        if mode != self.mode {
            self.mode = mode;
            announce(self.guard);
            for key in self.plan.jobs.keys() {
                queue.forget(key);
                queue.add(key);
            }
        }
    }

    fn start(&mut self, key: &ObjectKey) -> Run<'a> {
        let job = self.plan.jobs.get(key).cloned();
        let work = job.map(|job| (self.execute)(key.clone(), job));
        run_job(self.guard, work, self.repeat_after).boxed()
    }

    fn report(&self, report: &mut Report) {
        report.mode = self.mode;
        report.settled &= !self.plan.waiting;
        let problems = self.plan.problems.iter().take(MOST_PROBLEMS).cloned();
        report.problems.splice(..0, problems);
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

fn announce(guard: &WriteGuard) {
    if (guard.setting(), guard.mode()) == (ModeSetting::Auto, Mode::Observe) {
        tracing::info!(r#"observing, since a gardenlet may be doing this work; set mode = "write" to write anyway"#);
    }
}
