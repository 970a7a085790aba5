//! What to ask the server next.
//!
//! ```text
//!            ┌──── next page ────┐              ┌── ended in time ──┐
//!            ▼                   │              ▼                   │
//! List ─▶ AskPage ─────────▶ ReadPage ─────▶ OpenWatch ───────▶ ReadWatch
//!  ▲                                            ▲                   │
//!  │                                            │ same history      │ broke
//!  └─────────── other history, or 410 ─────── Check ◀───────────────┘
//! ```
//!
//! A request that fails is followed by a pause: as long as the server asks, or else by [`Backoff`].

mod following;
mod listing;

use std::{
    collections::VecDeque,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::Client;
use seedlet_pacing::{Backoff, LONGEST_RETRY_AFTER, MOST_REPEATS, SHORTEST_RETRY_AFTER};
use seedlet_text::printable;
use tokio::time::{Instant, sleep, timeout};

use self::{
    following::Watch,
    listing::{Listing, Paging},
};
use crate::{
    Bookmark, Checkpoint, Exchange, Query, Step, TableColumn, WatchFailure, delivery::Delivery, list::Page,
    opening::Opening, outage::Outages, paging::PageSize, position::Position, request::Error,
};

/// For a kind that cannot be watched, since its lists have no version or it lacks the verb.
pub const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// After this many failures in a row of one page, or of watches from one version, we list from the start.
const MOST_ATTEMPTS: u32 = 3;

pub enum Progress {
    Step(Step),
    /// The copy is behind, for a reason that is no failure.
    Delayed(WatchFailure),
    Failed(WatchFailure),
}

enum State {
    /// About to list from the start.
    List(Paging),
    AskPage(Listing),
    ReadPage(Listing, Box<Page>),
    /// About to ask whether a watch can go on from our position.
    Check,
    OpenWatch,
    AwaitWatch(Opening),
    ReadWatch(Watch),
    /// Waiting for this long, or until the client gets a new connection.
    Pause(Duration, Box<State>),
    /// Between two lists of a kind that cannot be watched.
    Poll,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Live,
    /// Events may have been missed, up to this version if it is known.
    Behind(Option<u64>),
}

pub struct Machine {
    client: Client,
    query: Query,
    output: VecDeque<Progress>,
    exchange: Arc<Exchange>,
    position: Position,
    bookmark: Option<Bookmark>,
    standing: Standing,
    delivery: Delivery,
    outages: Outages,
    page_size: PageSize,
    columns: Option<u64>,
    backoff: Backoff,
    /// How often in a row the server has told us to wait.
    throttled: u32,
    /// Watches that failed since one last worked, or since the last list.
    broken_watches: u32,
    /// Watches that got a 410 since one last worked.
    expired_watches: u32,
}

impl Machine {
    pub fn new(client: Client, query: Query) -> Self {
        Self {
            client,
            query,
            output: VecDeque::with_capacity(1),
            exchange: Arc::default(),
            position: Position::default(),
            bookmark: None,
            standing: Standing::Behind(None),
            delivery: Delivery::default(),
            outages: Outages::default(),
            page_size: PageSize::default(),
            columns: None,
            backoff: Backoff::default(),
            throttled: 0,
            broken_watches: 0,
            expired_watches: 0,
        }
    }

    pub fn into_stream(
        mut self,
        from: Option<&Checkpoint>,
        bookmark: Option<Bookmark>,
    ) -> BoxStream<'static, Progress> {
        let mut first = State::List(Paging::InPages);
        if let Some(checkpoint) = from {
            self.position = Position::at(checkpoint);
            self.columns = Some(hash_of(&checkpoint.columns));
            first = State::Check;
        }
        self.bookmark = bookmark;
        let start = (Box::new(self), first);
        let progress = stream::unfold(start, async |(mut machine, mut state)| {
            loop {
                if let Some(progress) = machine.output.pop_front() {
                    return Some((progress, (machine, state)));
                }
                // Only now has the reader taken every step up to there.
                machine
                    .bookmark
                    .iter()
                    .for_each(|bookmark| bookmark.set(&machine.position.version));
                state = machine.advance(state).await;
            }
        });
        progress.boxed()
    }

    /// The larger futures are boxed, so that a watch at rest does not carry their room.
    async fn advance(&mut self, state: State) -> State {
        match state {
            State::List(paging) => self.begin_list(paging),
            State::AskPage(listing) => Box::pin(self.ask_page(listing)).await,
            State::ReadPage(listing, page) => Box::pin(self.read_page(listing, page)).await,
            State::Check => Box::pin(self.check()).await,
            State::OpenWatch => self.open_watch(),
            State::AwaitWatch(opening) => Box::pin(self.await_watch(opening)).await,
            State::ReadWatch(_) if self.outages.list_at.is_some_and(|due| due <= Instant::now()) => {
                self.list_again("etcd may have been restored during an outage", Paging::InPages)
            }
            State::ReadWatch(watch) => self.read_watch(watch).await,
            State::Pause(duration, next) => {
                if timeout(duration, self.exchange.rerouted()).await.is_ok() {
                    self.backoff = Backoff::default();
                }
                *next
            }
            State::Poll => {
                sleep(POLL_INTERVAL).await;
                self.list_again("the kind cannot be watched", Paging::InPages)
            }
        }
    }

    fn list_again(&mut self, why: &str, paging: Paging) -> State {
        self.fall_behind(&format!("listing again, since {why}"));
        State::List(paging)
    }

    fn pause_after(&mut self, error: &Error, next: State) -> State {
        self.outages.note_failure();
        let asked = error
            .retry_after()
            .map(|asked| asked.clamp(SHORTEST_RETRY_AFTER, LONGEST_RETRY_AFTER));
        if let Some(asked) = asked
            && self.throttled < MOST_REPEATS
        {
            self.throttled += 1;
            self.fall_behind(&error.to_string());
            return State::Pause(asked, Box::new(next));
        }
        let mut failure = self.failure(&error.to_string());
        if let Error::Refused { code, message, .. } = error {
            failure.code = Some(*code);
            failure.refusal = Some(message.clone());
        }
        tracing::debug!(error = failure.message, "watch failed");
        self.standing = Standing::Behind(None);
        self.output.push_back(Progress::Failed(failure));
        State::Pause(self.backoff.next_delay().max(asked.unwrap_or_default()), Box::new(next))
    }

    fn fall_behind(&mut self, why: &str) {
        self.standing = Standing::Behind(None);
        self.output.push_back(Progress::Delayed(self.failure(why)));
    }

    fn become_live(&mut self, step: Step) {
        self.standing = Standing::Live;
        self.backoff.working();
        self.emit(step);
    }

    fn failure(&self, why: &str) -> WatchFailure {
        let message = printable(&format!("watching {}: {why}", self.query.resource.plural));
        WatchFailure {
            code: None,
            message,
            refusal: None,
        }
    }

    /// Every page and watch repeats the columns, so only a change is passed on.
    fn emit_columns(&mut self, columns: Vec<TableColumn>) {
        let hash = Some(hash_of(&columns));
        if self.columns != hash {
            self.columns = hash;
            self.emit(Step::Columns(columns));
        }
    }

    fn emit(&mut self, step: Step) {
        self.output.push_back(Progress::Step(step));
    }
}

fn hash_of(columns: &[TableColumn]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(columns)
}
