//! The one place where a symptom meets the time.

use std::{cell::Cell, time::Duration};

use jiff::Timestamp;

use super::facts::{Onset, Symptom};

/// One moment. It remembers the next at which it would have answered differently.
pub struct Clock {
    now: Timestamp,
    grace: Duration,
    next_change: Cell<Timestamp>,
}

impl Clock {
    pub fn new(now: Timestamp, grace: Duration) -> Self {
        Self {
            now,
            grace,
            next_change: Timestamp::MAX.into(),
        }
    }

    pub fn has_passed(&self, time: Timestamp) -> bool {
        if time > self.now {
            self.next_change.set(time.min(self.next_change.get()));
        }
        time <= self.now
    }

    pub fn next_change(&self) -> Timestamp {
        self.next_change.get()
    }

    /// Whether it is a problem by now. A start that is not known counts as long ago.
    pub fn is_due(&self, symptom: &Symptom) -> bool {
        match (symptom.onset, symptom.since) {
            (Onset::At(time), _) => self.has_passed(time),
            (Onset::GraceFrom(time), _) => self.has_passed(after(time, self.grace)),
            (Onset::Graces(count @ 1..), Some(since)) => {
                self.has_passed(after(since, self.grace.saturating_mul(count)))
            }
            (Onset::Graces(_), _) => true,
        }
    }

    pub fn is_over(&self, symptom: &Symptom) -> bool {
        symptom.until.is_some_and(|until| self.has_passed(until))
    }
}

/// Times and lengths come from clusters, and can be anything.
pub fn after(time: Timestamp, length: Duration) -> Timestamp {
    time.checked_add(length).unwrap_or(Timestamp::MAX)
}
