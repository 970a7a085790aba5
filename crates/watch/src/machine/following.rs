//! The states in which changes are followed.

use std::{sync::Arc, time::Duration};

use kube::client::Body;
use tokio::time::{Instant, timeout};

use super::{MOST_ATTEMPTS, Machine, Paging, Standing, State};
use crate::{
    SHORTEST_WATCH, Step,
    events::{Event, EventKind, Events, Reading},
    opening::{News, Opening},
    position::Verdict,
    request::Error,
};

/// A watch that goes silent for this long in the middle of an event is taken to be buffered.
const EVENT_PATIENCE: Duration = Duration::from_secs(2);
/// A server sends what we have missed in one go, so a watch that is silent for this long has caught up.
const CAUGHT_UP_AFTER: Duration = Duration::from_millis(300);
/// A watch that is silent for this long after it should have ended is dead, even if a proxy answers our pings.
const OVERDUE: Duration = Duration::from_secs(10);

pub struct Watch {
    events: Events,
    asked: Instant,
    opened: Instant,
    should_end: Instant,
    has_data: bool,
    last_event: Option<Instant>,
}

enum Silence {
    HeldBack,
    CaughtUp,
    ListIsDue,
    Dead,
}

impl Machine {
    pub(super) async fn check(&mut self) -> State {
        if self.exchange.went_silent() {
            self.outages.note_silence();
        }
        self.exchange = Arc::default();
        match self.position.check(&self.client, &self.query, &self.exchange).await {
            Ok(Verdict::Resume(current)) => {
                self.throttled = 0;
                self.outages.note_resumed();
                self.standing = Standing::Behind(Some(current));
                State::OpenWatch
            }
            Ok(Verdict::ListAgain(why)) => self.list_again(why, Paging::InPages),
            Err(error) if rules_out_resuming(&error) => self.pause_after(&error, State::List(Paging::InPages)),
            Err(error) => self.pause_after(&error, State::Check),
        }
    }

    pub(super) fn open_watch(&mut self) -> State {
        self.exchange = Arc::default();
        let seconds = self.delivery.seconds();
        let ask = self.query.watch(&self.position.version, seconds);
        State::AwaitWatch(Opening::new(&self.client, ask, seconds, &self.exchange))
    }

    pub(super) async fn await_watch(&mut self, mut opening: Opening) -> State {
        match opening.next(&self.delivery).await {
            News::Answered(answer) => self.watch_answered(&opening, answer),
            News::Late => {
                if self.standing == Standing::Live {
                    self.fall_behind("the next watch is slow to open");
                }
                State::AwaitWatch(opening)
            }
            News::HeldBack => {
                self.delivery.note_held_back();
                State::OpenWatch
            }
        }
    }

    fn watch_answered(&mut self, opening: &Opening, answer: Result<Body, Error>) -> State {
        // Any other way of falling behind leads through a check, which learns how far we have to go.
        let was_live = matches!(self.standing, Standing::Live | Standing::Behind(None));
        match answer {
            Ok(_) if self.exchange.cluster() != self.position.cluster => {
                self.list_again("this is another cluster", Paging::InPages)
            }
            Ok(body) => {
                self.throttled = 0;
                if was_live && self.standing != Standing::Live {
                    self.become_live(Step::Resumed);
                }
                let opened = Instant::now();
                State::ReadWatch(Watch {
                    events: Events::new(body, self.query.tables),
                    asked: opening.asked,
                    opened,
                    should_end: opened + opening.length,
                    has_data: false,
                    last_event: None,
                })
            }
            Err(error) if error.code() == Some(405) && was_live => State::Poll,
            Err(error) if error.code() == Some(429) && error.retry_after().is_some() => {
                self.pause_after(&error, State::Check)
            }
            Err(error) => self.watch_failed(&error),
        }
    }

    pub(super) async fn read_watch(&mut self, mut watch: Watch) -> State {
        let (silence, patience) = self.next_silence(&watch);
        let Ok(reading) = timeout(patience, watch.events.next()).await else {
            return match silence {
                Silence::HeldBack => {
                    self.delivery.note_held_back();
                    self.fall_behind("the rest of an event is held back");
                    State::Check
                }
                Silence::CaughtUp => {
                    self.watch_works();
                    State::ReadWatch(watch)
                }
                Silence::ListIsDue => State::ReadWatch(watch),
                Silence::Dead => {
                    self.outages.note_silence();
                    self.watch_failed(&Error::Connection("the watch is silent, and overdue".into()))
                }
            };
        };
        if !watch.has_data {
            self.delivery
                .note_headers(watch.opened - watch.asked, watch.opened.elapsed());
        }
        watch.has_data = true;
        // A late first reading may be a 410 on a slow link. Behind a buffer, only the end shows that a watch lasted.
        if watch.opened.elapsed() >= SHORTEST_WATCH || matches!(reading, Ok(Reading::End)) {
            self.expired_watches = 0;
        }
        match reading {
            Ok(Reading::Event(event)) => {
                watch.last_event = Some(Instant::now());
                self.take_in(event);
            }
            Ok(Reading::Progress) => {}
            Ok(Reading::End) if watch.asked.elapsed() < SHORTEST_WATCH => {
                return self.watch_failed(&Error::Malformed("the server ended the watch at once"));
            }
            Ok(Reading::End) => {
                self.delivery.note_end(watch.last_event.map(|at| at.elapsed()));
                // A short watch can end in the middle of what we have missed.
                if watch.last_event.is_none() {
                    self.watch_works();
                }
                return State::OpenWatch;
            }
            Err(error) => return self.watch_failed(&error),
        }
        State::ReadWatch(watch)
    }

    /// What it would mean if the watch said nothing now, and after how long.
    fn next_silence(&self, watch: &Watch) -> (Silence, Duration) {
        let is_streamed = self.delivery.is_streamed();
        if is_streamed && watch.events.is_within_an_event() {
            return (Silence::HeldBack, EVENT_PATIENCE);
        }
        if is_streamed && self.standing != Standing::Live {
            return (Silence::CaughtUp, CAUGHT_UP_AFTER.max(watch.opened - watch.asked));
        }
        let until = |time: Instant| time.saturating_duration_since(Instant::now());
        match self.outages.list_at {
            Some(due) if due < watch.should_end => (Silence::ListIsDue, until(due)),
            _ => (Silence::Dead, until(watch.should_end) + OVERDUE),
        }
    }

    fn take_in(&mut self, event: Event) {
        if let Some(columns) = event.columns {
            self.emit_columns(columns);
        }
        match event.kind {
            EventKind::Applied(object) => {
                self.position.note_applied(&object);
                self.emit(Step::Applied(object));
            }
            EventKind::Deleted(object) => {
                self.position.note_deleted(object.key());
                self.emit(Step::Deleted(object.key()));
            }
            EventKind::Bookmark => {}
        }
        if let Some(version) = event.version {
            self.position.version = version;
            self.broken_watches = 0;
        }
        if matches!(self.standing, Standing::Behind(Some(current)) if self.position.has_reached(current)) {
            self.watch_works();
        }
    }

    fn watch_works(&mut self) {
        self.broken_watches = 0;
        if self.standing != Standing::Live {
            self.become_live(Step::Resumed);
        }
    }

    fn watch_failed(&mut self, error: &Error) -> State {
        if error.code() == Some(410) {
            self.expired_watches += 1;
            // One is routine. If the version of the next list expires at once too, listing at full speed won't help.
            if self.expired_watches == 1 {
                return self.list_again("our version has expired", Paging::InPages);
            }
        }
        self.broken_watches += 1;
        let must_list = rules_out_resuming(error) || self.broken_watches >= MOST_ATTEMPTS;
        self.pause_after(
            error,
            if must_list {
                State::List(Paging::InPages)
            } else {
                State::Check
            },
        )
    }
}

/// Whether the server objects to the request itself, rather than to its moment or its credentials.
fn rules_out_resuming(error: &Error) -> bool {
    matches!(error.code(), Some(400 | 402..=407 | 409..=428))
}
