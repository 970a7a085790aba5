//! The states in which a list is read.

use std::sync::Arc;

use super::{MOST_ATTEMPTS, Machine, State};
use crate::{
    Step,
    list::{Metadata, Page, Part},
    outage::Outages,
    position::Position,
    request::{self, Error},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Paging {
    InPages,
    /// For when the pages take longer than the server keeps their state.
    InOneAnswer,
}

/// A list in progress.
pub struct Listing {
    paging: Paging,
    /// The metadata of the page before, if there was one.
    previous: Option<Metadata>,
    position: Position,
    failures: u32,
}

impl Machine {
    pub(super) fn begin_list(&mut self, paging: Paging) -> State {
        self.emit(Step::ListBegan);
        State::AskPage(Listing {
            paging,
            previous: None,
            position: Position::default(),
            failures: 0,
        })
    }

    pub(super) async fn ask_page(&mut self, mut listing: Listing) -> State {
        let token = listing.previous.as_ref().and_then(|previous| previous.token.as_deref());
        let remaining = listing
            .previous
            .as_ref()
            .and_then(|previous| previous.remaining_item_count);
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

    pub(super) async fn read_page(&mut self, mut listing: Listing, mut page: Box<Page>) -> State {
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
            if listing
                .previous
                .as_ref()
                .is_some_and(|previous| previous.token == metadata.token)
            {
                return self.page_failed(listing, &Error::Malformed("the server sends the same page again"));
            }
            return State::AskPage(Listing {
                previous: Some(metadata),
                failures: 0,
                ..listing
            });
        }
        self.broken_watches = 0;
        self.outages = Outages::default();
        self.become_live(Step::ListEnded);
        let Some(version) = metadata.resource_version else {
            return State::Poll;
        };
        self.position = listing.position;
        self.position.version = version;
        State::OpenWatch
    }

    /// Repeats a later page where that can work, so that the earlier ones are not fetched twice.
    fn page_failed(&mut self, mut listing: Listing, error: &Error) -> State {
        if self.query.tables && matches!(error, Error::EmptyRow | Error::Refused { code: 406, .. }) {
            self.query.tables = false;
            self.emit_columns(Vec::new());
            return State::List(Paging::InPages);
        }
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
            Error::Refused { .. } | Error::Malformed(_) | Error::EmptyRow => false,
        };
        let next = if may_repeat {
            State::AskPage(listing)
        } else {
            State::List(Paging::InPages)
        };
        self.pause_after(error, next)
    }
}
