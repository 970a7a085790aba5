//! The notes that wait to be written, each with its time.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use seedlet_fleet_store::past::Note;

/// Half a minute of a very busy fleet. Each note keeps an old state in memory.
const MOST_NOTES: usize = 65_536;
const PATIENCE_OF_A_READER: Duration = Duration::from_secs(3);

pub struct Queue {
    state: Mutex<State>,
    /// Wakes the recorder before its time.
    urgent: Condvar,
    written: Condvar,
    records: bool,
}

#[derive(Default)]
struct State {
    /// Each with its time in milliseconds. Those never fall, even if the clock does.
    notes: VecDeque<(i64, Note)>,
    latest: i64,
    /// The time from which on notes have been dropped.
    lost: Option<i64>,
    written: i64,
    last_departure: Option<i64>,
    is_urgent: bool,
    is_closed: bool,
}

/// What the recorder is to write next.
pub struct Batch {
    pub notes: Vec<(i64, Note)>,
    /// With them, all that has happened before this time is known.
    pub complete_until: i64,
    pub then: Next,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    Rest,
    GoOn,
    /// Notes were dropped after these.
    Recover,
    Stop,
}

impl State {
    fn now(&mut self) -> i64 {
        self.latest = self.latest.max(Timestamp::now().as_millisecond());
        self.latest
    }
}

impl Queue {
    pub fn new(records: bool) -> Self {
        Self {
            state: Mutex::default(),
            urgent: Condvar::new(),
            written: Condvar::new(),
            records,
        }
    }

    pub fn records(&self) -> bool {
        self.records
    }

    pub fn push(&self, note: Note) {
        let mut state = self.state.lock();
        let now = state.now();
        if matches!(note, Note::Left(_)) {
            state.last_departure = Some(now);
        }
        if state.notes.len() >= MOST_NOTES {
            state.lost.get_or_insert(now);
        }
        if self.records && state.lost.is_none() {
            state.notes.push_back((now, note));
        }
    }

    pub fn last_departure(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.state.lock().last_departure?).ok()
    }

    pub fn take(&self, most: usize) -> Batch {
        let mut state = self.state.lock();
        let count = state.notes.len().min(most);
        let notes = state.notes.drain(..count).collect();
        let (complete_until, then) = match (state.notes.front(), state.lost) {
            (Some((time, _)), _) => (*time, Next::GoOn),
            (None, _) if state.is_closed => (state.lost.unwrap_or_else(|| state.now()), Next::Stop),
            (None, Some(time)) => (time, Next::Recover),
            (None, None) => (state.now(), Next::Rest),
        };
        Batch {
            notes,
            complete_until,
            then,
        }
    }

    /// Drops all notes, also those to come, until [`resume`](Self::resume).
    pub fn abandon(&self) {
        let mut state = self.state.lock();
        state.lost = Some(state.latest);
        let notes = std::mem::take(&mut state.notes);
        drop(state);
        drop(notes);
        self.written.notify_all();
    }

    /// Times go on from no earlier than `floor`. Returns that of the first note, or the present.
    pub fn resume(&self, floor: i64) -> i64 {
        let mut state = self.state.lock();
        state.lost = None;
        state.latest = state.latest.max(floor);
        state.notes.iter_mut().for_each(|(time, _)| *time = floor.max(*time));
        let now = state.now();
        state.notes.front().map_or(now, |(time, _)| *time)
    }

    /// Returns whether the queue is still open.
    pub fn rest(&self, length: Duration) -> bool {
        let mut state = self.state.lock();
        self.urgent
            .wait_while_for(&mut state, |state| !state.is_urgent && !state.is_closed, length);
        state.is_urgent = false;
        !state.is_closed
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.urgent.notify_all();
    }

    pub fn note_written(&self, until: i64) {
        self.state.lock().written = until;
        self.written.notify_all();
    }

    pub fn await_written(&self, time: Timestamp) {
        let deadline = std::time::Instant::now() + PATIENCE_OF_A_READER;
        let mut state = self.state.lock();
        while state.lost.is_none() && state.written <= time.as_millisecond() {
            state.is_urgent = true;
            self.urgent.notify_all();
            if self.written.wait_until(&mut state, deadline).timed_out() {
                return;
            }
        }
    }
}
