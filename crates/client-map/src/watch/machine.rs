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

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::Client;
use tokio::time::{Instant, sleep, timeout};

use super::{
    Query, Step, TableColumn, WatchFailure,
    delivery::Delivery,
    events::{Event, EventKind, Events, Reading},
    list::{Metadata, Page, Part},
    paging::PageSize,
    position::{Position, Verdict},
    request::{self, Error},
};
use crate::{
    Backoff, printable,
    transport::{Exchange, LONGEST_RETRY_AFTER, MOST_REPEATS, SHORTEST_RETRY_AFTER, SHORTEST_WATCH},
};

/// For a kind that cannot be watched, since its lists have no version or it lacks the verb.
pub const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// A watch that goes silent for this long in the middle of an event is taken to be buffered.
const EVENT_PATIENCE: Duration = Duration::from_secs(2);
/// A server sends what we have missed in one go, so a watch that is silent for this long has caught up.
const CAUGHT_UP_AFTER: Duration = Duration::from_millis(300);
/// After this many failures in a row of one page, or of watches from one version, we list from the start.
const MOST_ATTEMPTS: u32 = 3;

#[expect(clippy::large_enum_variant, reason = "nearly all progress is a step")]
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
    ReadWatch(Watch),
    /// Waiting for this long, or until the client gets a new connection.
    Pause(Duration, Box<State>),
    /// Between two lists of a kind that cannot be watched.
    Poll,
}

#[derive(Clone, Copy, PartialEq)]
enum Paging {
    InPages,
    /// For when the pages take longer than the server keeps their state.
    InOneAnswer,
}

/// A list in progress.
struct Listing {
    paging: Paging,
    /// The metadata of the page before, if there was one.
    previous: Option<Metadata>,
    position: Position,
    failures: u32,
}

struct Watch {
    events: Events,
    asked: Instant,
    opened: Instant,
    has_data: bool,
    last_event: Option<Instant>,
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
    standing: Standing,
    delivery: Delivery,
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
            standing: Standing::Behind(None),
            delivery: Delivery::default(),
            page_size: PageSize::default(),
            columns: None,
            backoff: Backoff::default(),
            throttled: 0,
            broken_watches: 0,
            expired_watches: 0,
        }
    }

    pub fn into_stream(self) -> BoxStream<'static, Progress> {
        let start = (Box::new(self), State::List(Paging::InPages));
        let progress = stream::unfold(start, async |(mut machine, mut state)| {
            loop {
                if let Some(progress) = machine.output.pop_front() {
                    return Some((progress, (machine, state)));
                }
                state = machine.advance(state).await;
            }
        });
        progress.boxed()
    }

    /// The larger futures are boxed, so that a watch at rest does not carry their room.
    async fn advance(&mut self, state: State) -> State {
        match state {
            State::List(paging) => {
                self.emit(Step::ListBegan);
                State::AskPage(Listing { paging, previous: None, position: Position::default(), failures: 0 })
            }
            State::AskPage(listing) => Box::pin(self.ask_page(listing)).await,
            State::ReadPage(listing, page) => Box::pin(self.read_page(listing, page)).await,
            State::Check => Box::pin(self.check()).await,
            State::OpenWatch => Box::pin(self.open_watch()).await,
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

    async fn ask_page(&mut self, mut listing: Listing) -> State {
        let token = listing.previous.as_ref().and_then(|previous| previous.token.as_deref());
        let remaining = listing.previous.as_ref().and_then(|previous| previous.remaining_item_count);
        let limit = (listing.paging == Paging::InPages).then(|| self.page_size.limit(remaining));
        self.exchange = Arc::default();
        let (head, body) = match request::send(&self.client, self.query.page(limit, token), &self.exchange).await {
            Ok(answer) => answer.into_parts(),
            Err(error) => return self.page_failed(listing, &error),
        };
        if token.is_some() && listing.position.cluster != self.exchange.cluster() {
            return self.list_again("this is another cluster", Paging::InPages);
        }
        listing.position.cluster = self.exchange.cluster();
        self.delivery.note_list(&head);
        self.throttled = 0;
        State::ReadPage(listing, Box::new(Page::new(body)))
    }

    async fn read_page(&mut self, mut listing: Listing, mut page: Box<Page>) -> State {
        match page.next().await {
            Ok(Part::Columns(columns)) => self.emit_columns(columns),
            Ok(Part::Object(object)) => {
                listing.position.note_item(&object);
                self.emit(Step::Item(object));
            }
            Ok(Part::End(metadata)) => {
                self.page_size.note_page(page.objects, page.bytes());
                return self.page_ended(listing, metadata);
            }
            Err(error) => {
                self.page_size.note_broken_page(page.objects, page.bytes());
                return self.page_failed(listing, &error);
            }
        }
        State::ReadPage(listing, page)
    }

    fn page_ended(&mut self, listing: Listing, metadata: Metadata) -> State {
        if metadata.token.is_some() {
            if listing.previous.as_ref().is_some_and(|previous| previous.token == metadata.token) {
                return self.page_failed(listing, &Error::Malformed("the server sends the same page again"));
            }
            return State::AskPage(Listing { previous: Some(metadata), failures: 0, ..listing });
        }
        self.broken_watches = 0;
        self.become_live(Step::ListEnded);
        let Some(version) = metadata.resource_version else { return State::Poll };
        self.position = listing.position;
        self.position.version = version;
        State::OpenWatch
    }

    /// Repeats a later page where that can work, so that the earlier ones are not fetched twice.
    fn page_failed(&mut self, mut listing: Listing, error: &Error) -> State {
        let has_pages = listing.previous.is_some();
        if has_pages && error.code() == Some(410) {
            return self.list_again("the list took longer than the server keeps it", Paging::InOneAnswer);
        }
        let may_repeat = match error {
            Error::Refused { code: 429, .. } => true,
            Error::Connection(_) | Error::Refused { code: 401 | 500.., .. } => {
                listing.failures += 1;
                has_pages && listing.failures <= MOST_ATTEMPTS
            }
            Error::Refused { .. } | Error::Malformed(_) => false,
        };
        let next = if may_repeat { State::AskPage(listing) } else { State::List(Paging::InPages) };
        self.pause_after(error, next)
    }

    async fn check(&mut self) -> State {
        self.exchange = Arc::default();
        match self.position.check(&self.client, &self.query, &self.exchange).await {
            Ok(Verdict::Resume(current)) => {
                self.throttled = 0;
                self.standing = Standing::Behind(Some(current));
                State::OpenWatch
            }
            Ok(Verdict::ListAgain(why)) => self.list_again(why, Paging::InPages),
            Err(error) if rules_out_resuming(&error) => self.pause_after(&error, State::List(Paging::InPages)),
            Err(error) => self.pause_after(&error, State::Check),
        }
    }

    async fn open_watch(&mut self) -> State {
        self.exchange = Arc::default();
        let ask = self.query.watch(&self.position.version, self.delivery.seconds());
        let asked = Instant::now();
        let held_back = async {
            self.exchange.sent().await;
            sleep(self.delivery.header_patience()).await;
        };
        let answer = tokio::select! {
            biased;
            answer = request::send(&self.client, ask, &self.exchange) => answer,
            () = held_back, if self.delivery.is_streamed() => {
                self.delivery.note_held_back();
                return State::OpenWatch;
            }
        };
        match answer {
            Ok(_) if self.exchange.cluster() != self.position.cluster => {
                self.list_again("this is another cluster", Paging::InPages)
            }
            Ok(answer) => {
                self.throttled = 0;
                let events = Events::new(answer.into_body(), self.query.tables);
                State::ReadWatch(Watch { events, asked, opened: Instant::now(), has_data: false, last_event: None })
            }
            Err(error) if error.code() == Some(405) && self.standing == Standing::Live => State::Poll,
            Err(error) if error.code() == Some(429) && error.retry_after().is_some() => {
                self.pause_after(&error, State::OpenWatch)
            }
            Err(error) => self.watch_failed(&error),
        }
    }

    async fn read_watch(&mut self, mut watch: Watch) -> State {
        let is_within_an_event = watch.events.is_within_an_event();
        let patience = match self.standing {
            _ if !self.delivery.is_streamed() => Duration::MAX,
            _ if is_within_an_event => EVENT_PATIENCE,
            Standing::Behind(_) => CAUGHT_UP_AFTER,
            Standing::Live => Duration::MAX,
        };
        let Ok(reading) = timeout(patience, watch.events.next()).await else {
            if is_within_an_event {
                self.delivery.note_held_back();
                self.fall_behind("the rest of an event is held back");
                return State::Check;
            }
            self.watch_works();
            return State::ReadWatch(watch);
        };
        if !watch.has_data {
            self.delivery.note_headers(watch.opened - watch.asked, watch.opened.elapsed());
        }
        watch.has_data = true;
        if watch.asked.elapsed() >= SHORTEST_WATCH {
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
                self.watch_works();
                return State::OpenWatch;
            }
            Err(error) => return self.watch_failed(&error),
        }
        State::ReadWatch(watch)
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
        self.pause_after(error, if must_list { State::List(Paging::InPages) } else { State::Check })
    }

    fn list_again(&mut self, why: &str, paging: Paging) -> State {
        self.fall_behind(&format!("listing again, since {why}"));
        State::List(paging)
    }

    fn pause_after(&mut self, error: &Error, next: State) -> State {
        let asked = error.retry_after().map(|asked| asked.clamp(SHORTEST_RETRY_AFTER, LONGEST_RETRY_AFTER));
        if let Some(asked) = asked
            && self.throttled < MOST_REPEATS
        {
            self.throttled += 1;
            self.fall_behind(&error.to_string());
            return State::Pause(asked, Box::new(next));
        }
        let failure = self.failure(error.code(), &error.to_string());
        tracing::debug!(error = failure.message, "watch failed");
        self.standing = Standing::Behind(None);
        self.output.push_back(Progress::Failed(failure));
        State::Pause(self.backoff.next_delay().max(asked.unwrap_or_default()), Box::new(next))
    }

    fn fall_behind(&mut self, why: &str) {
        self.standing = Standing::Behind(None);
        self.output.push_back(Progress::Delayed(self.failure(None, why)));
    }

    fn become_live(&mut self, step: Step) {
        self.standing = Standing::Live;
        self.backoff.working();
        self.emit(step);
    }

    fn failure(&self, code: Option<u16>, why: &str) -> WatchFailure {
        WatchFailure { code, message: printable(&format!("watching {}: {why}", self.query.resource.plural)) }
    }

    /// Every page and watch repeats the columns, so only a change is passed on.
    fn emit_columns(&mut self, columns: Vec<TableColumn>) {
        let hash = Some(crate::credentials::hash(&columns));
        if self.columns != hash {
            self.columns = hash;
            self.emit(Step::Columns(columns));
        }
    }

    fn emit(&mut self, step: Step) {
        self.output.push_back(Progress::Step(step));
    }
}

/// Whether the server objects to the request itself, rather than to its moment or its credentials.
fn rules_out_resuming(error: &Error) -> bool {
    matches!(error.code(), Some(400 | 402..=407 | 409..=428))
}
