//! Which job runs next. One object never has two jobs running.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use seedlet_client_map::{Backoff, ObjectKey};
use seedlet_supervisor::status::{Difference, Report};
use tokio::time::Instant;

/// A thousand namespaces usually fail for one reason.
pub const MOST_PROBLEMS: usize = 10;
/// Losing a race is no problem until it has happened this often in a row.
const ROUTINE_FAILURES: u32 = 3;

pub struct Failure {
    pub message: String,
    pub routine: bool,
}

pub struct Queue<J> {
    entries: BTreeMap<ObjectKey, Entry<J>>,
    /// Every entry that is not running, by when it is due.
    schedule: BTreeSet<(Instant, ObjectKey)>,
    running: BTreeSet<ObjectKey>,
    repeat_after: Duration,
}

struct Entry<J> {
    job: J,
    due: Instant,
    /// Whether the job has not been started in its present form.
    new: bool,
    backoff: Backoff,
    failures: u32,
    problem: Option<String>,
    difference: Option<Arc<Difference>>,
}

impl<J: Clone + PartialEq> Queue<J> {
    pub fn new(repeat_after: Duration) -> Self {
        Self { entries: BTreeMap::new(), schedule: BTreeSet::new(), running: BTreeSet::new(), repeat_after }
    }

    /// Forgets every outcome, so that the next plan runs in full.
    pub fn start_over(&mut self) {
        self.replace(BTreeMap::new());
    }

    /// New and changed jobs become due at once. Those that are left out are dropped, with their problems.
    pub fn replace(&mut self, jobs: BTreeMap<ObjectKey, J>) {
        for (key, entry) in self.entries.extract_if(.., |key, _| !jobs.contains_key(key)) {
            self.schedule.remove(&(entry.due, key));
        }
        let due = Instant::now();
        for (key, job) in jobs {
            match self.entries.get_mut(&key) {
                Some(entry) if entry.job == job => continue,
                Some(entry) => {
                    self.schedule.remove(&(entry.due, key.clone()));
                    (entry.job, entry.due, entry.new) = (job, due, true);
                }
                None => {
                    let backoff = Backoff::default();
                    let entry = Entry { job, due, new: true, backoff, failures: 0, problem: None, difference: None };
                    self.entries.insert(key.clone(), entry);
                }
            }
            if !self.running.contains(&key) {
                self.schedule.insert((due, key));
            }
        }
    }

    /// For when the cause may be gone, as with new credentials.
    pub fn retry_failures_now(&mut self) {
        let now = Instant::now();
        for (key, entry) in self.entries.iter_mut().filter(|(_, entry)| entry.failures > 0) {
            entry.backoff = Backoff::default();
            if self.schedule.remove(&(entry.due, key.clone())) {
                entry.due = now;
                self.schedule.insert((now, key.clone()));
            }
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.schedule.first().map(|(due, _)| *due)
    }

    pub fn start_next(&mut self) -> Option<(ObjectKey, J)> {
        self.next_due().filter(|due| *due <= Instant::now())?;
        let (_, key) = self.schedule.pop_first()?;
        let entry = self.entries.get_mut(&key)?;
        entry.new = false;
        self.running.insert(key.clone());
        Some((key, entry.job.clone()))
    }

    pub fn finish(&mut self, key: &ObjectKey, outcome: Result<Option<Arc<Difference>>, Failure>) {
        self.running.remove(key);
        let Some(entry) = self.entries.get_mut(key) else { return };
        let pause = match outcome {
            _ if entry.new => Duration::ZERO,
            Ok(difference) => {
                (entry.difference, entry.problem, entry.failures) = (difference, None, 0);
                entry.backoff = Backoff::default();
                self.repeat_after.mul_f64(1.0 - fastrand::f64() / 10.0)
            }
            Err(Failure { message, routine }) => {
                entry.failures += 1;
                if (!routine || entry.failures > ROUTINE_FAILURES) && entry.problem.as_ref() != Some(&message) {
                    tracing::warn!(problem = message, "will try again");
                    entry.problem = Some(message);
                }
                entry.backoff.next_delay()
            }
        };
        entry.due = Instant::now() + pause;
        self.schedule.insert((entry.due, key.clone()));
    }

    pub fn report(&self) -> Report {
        let mut report = Report::default();
        let unfinished = |(key, entry): &(&ObjectKey, &Entry<J>)| entry.new || self.running.contains(*key);
        report.settled = !self.entries.iter().any(|entry| unfinished(&entry));
        report.queue_depth = self.entries.iter().filter(|entry| unfinished(entry) || entry.1.failures > 0).count();
        report.problems = self.entries.values().filter_map(|e| e.problem.clone()).take(MOST_PROBLEMS).collect();
        report.differences = self.entries.values().filter_map(|entry| entry.difference.clone()).collect();
        report
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(job: u8) -> BTreeMap<ObjectKey, u8> {
        [(ObjectKey::new("", "a"), job)].into()
    }

    fn failure() -> Failure {
        Failure { message: "garden is away".into(), routine: false }
    }

    #[tokio::test(start_paused = true)]
    async fn defects_12_18_a_job_is_retried_and_repeated_though_the_plan_is_the_same() {
        let mut queue = Queue::new(Duration::from_secs(300));
        queue.replace(plan(1));
        let (key, _) = queue.start_next().unwrap();
        queue.finish(&key, Err(failure()));
        queue.replace(plan(1));
        assert_eq!(queue.start_next(), None);
        assert_eq!(queue.report().problems, ["garden is away"]);

        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(queue.start_next(), Some((key.clone(), 1)));
        queue.finish(&key, Ok(None));
        assert!(queue.report().problems.is_empty());
        tokio::time::advance(Duration::from_secs(200)).await;
        assert_eq!(queue.start_next(), None);
        tokio::time::advance(Duration::from_secs(100)).await;
        assert_eq!(queue.start_next(), Some((key, 1)));
    }

    #[tokio::test(start_paused = true)]
    async fn defect_15_a_job_whose_object_is_gone_is_done() {
        let mut queue = Queue::new(Duration::from_secs(1));
        queue.replace(plan(1));
        let (key, _) = queue.start_next().unwrap();
        queue.finish(&key, Err(failure()));
        queue.replace(BTreeMap::new());
        assert_eq!((queue.next_due(), queue.report().problems), (None, vec![]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_job_that_changes_while_it_runs_waits_for_itself() {
        let mut queue = Queue::new(Duration::from_secs(60));
        queue.replace(plan(1));
        let (key, _) = queue.start_next().unwrap();
        queue.start_over();
        queue.replace(plan(2));
        assert_eq!(queue.start_next(), None);
        queue.finish(&key, Ok(None));
        assert_eq!(queue.start_next(), Some((key, 2)));
    }
}
