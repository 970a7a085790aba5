//! The one rule for staleness: a copy is stale once it has been behind for the grace, whatever the cause.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{Stream, StreamExt, stream::BoxStream};
use kube::Client;
use tokio::time::{Instant, Sleep, sleep};

use crate::{
    Bookmark, Checkpoint, Query, Step, WatchFailure,
    machine::{Machine, Progress},
};

/// Long enough to reconnect and resume across an ocean.
pub(super) const GRACE: Duration = Duration::from_millis(1500);

/// Lists the objects of a [`Query`], and then follows them for ever, as a stream of [`Step`]s.
///
/// It resumes after a lost connection, waits when it is throttled, and lists again when it must. None of that shows
/// unless the copy stays behind for 1.5 seconds, after which it is [stale](Step::Stale).
pub struct ListWatch {
    progress: BoxStream<'static, Progress>,
    standing: Standing,
}

enum Standing {
    Live,
    Behind {
        grace: Pin<Box<Sleep>>,
        cause: WatchFailure,
    },
    /// There is no copy yet, or it is known to be stale.
    NotLive,
}

impl ListWatch {
    /// Sends nothing until it is polled.
    pub fn new(client: Client, query: Query) -> Self {
        Self {
            progress: Machine::new(client, query).into_stream(None, None),
            standing: Standing::NotLive,
        }
    }

    /// For a copy that is stored: it keeps `bookmark` current, and can go on from a checkpoint, after the usual checks.
    pub fn resumable(client: Client, query: Query, from: Option<&Checkpoint>, bookmark: Bookmark) -> Self {
        Self {
            progress: Machine::new(client, query).into_stream(from, Some(bookmark)),
            standing: Standing::NotLive,
        }
    }

    /// For a reader who serves an older copy until the first list ends. That copy is behind from now on.
    pub fn replacing_a_copy(mut self, why: &str) -> Self {
        self.standing = Standing::behind(WatchFailure {
            code: None,
            message: seedlet_text::printable(why),
            refusal: None,
        });
        self
    }
}

impl Standing {
    fn behind(cause: WatchFailure) -> Self {
        Self::Behind {
            grace: Box::pin(sleep(GRACE)),
            cause,
        }
    }

    /// Returns what the reader should hear of it.
    fn take_in(&mut self, progress: Progress) -> Option<Step> {
        match (progress, &mut *self) {
            (Progress::Delayed(cause) | Progress::Failed(cause), Self::Live) => *self = Self::behind(cause),
            (Progress::Delayed(next) | Progress::Failed(next), Self::Behind { cause, .. }) => *cause = next,
            (Progress::Delayed(_), Self::NotLive) => {}
            (Progress::Failed(cause), Self::NotLive) => return Some(Step::Stale(cause)),
            (Progress::Step(Step::Resumed), Self::Behind { .. }) => *self = Self::Live,
            (Progress::Step(step @ (Step::Resumed | Step::ListEnded)), _) => {
                *self = Self::Live;
                return Some(step);
            }
            (Progress::Step(step), _) => return Some(step),
        }
        None
    }
}

impl Stream for ListWatch {
    type Item = Step;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Step>> {
        loop {
            // The clock is asked too, since a task that is busy with a list may not hear its timer.
            if let Standing::Behind { grace, cause } = &mut self.standing
                && (grace.as_mut().poll(cx).is_ready() || Instant::now() >= grace.deadline())
            {
                let stale = Step::Stale(cause.clone());
                self.standing = Standing::NotLive;
                return Poll::Ready(Some(stale));
            }
            let Some(progress) = ready!(self.progress.poll_next_unpin(cx)) else {
                return Poll::Ready(None);
            };
            if let Some(step) = self.standing.take_in(progress) {
                return Poll::Ready(Some(step));
            }
        }
    }
}

impl std::fmt::Debug for ListWatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ListWatch").finish_non_exhaustive()
    }
}
