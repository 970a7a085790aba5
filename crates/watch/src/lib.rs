//! The one list and watch.
//!
//! ```text
//! list.rs, events.rs ─▶ machine/   ─▶ grace.rs ─▶ ListWatch (steps) ─▶ Mirror
//!   read the bytes      what to ask    when a copy is stale
//! ```
//!
//! kube-runtime's `watcher` is not used: it reads each page whole, sizes pages by count, and cannot tell whether a
//! version is still good on a new connection.

mod delivery;
mod events;
mod exchange;
mod grace;
mod list;
mod machine;
mod mirror;
mod object;
mod opening;
mod outage;
mod paging;
mod position;
mod query;
mod request;
mod selector;
mod table;
#[cfg(test)]
mod tests;

pub use exchange::{Exchange, SHORTEST_WATCH};
pub use grace::ListWatch;
pub use mirror::{Freshness, Listener, Mirror, MirrorState, Signal};
pub use object::{DecodeError, ObjectKey, RawObject};
pub use position::{Bookmark, Checkpoint};
pub use query::Query;
pub use selector::{Selector, SelectorError};
pub use table::TableColumn;

/// A step in keeping a copy of some objects, from a [`ListWatch`].
///
/// It tells a list from the events after it, so that a copy can go from one whole state to the next.
#[derive(Debug)]
pub enum Step {
    /// A list begins. Forget the items of an earlier one that did not end.
    ListBegan,
    /// An object of that list. It can come twice.
    Item(RawObject),
    /// The list is whole: its items are the new state, and the copy is live.
    ListEnded,
    /// This object is new, or has changed.
    Applied(RawObject),
    /// This object is gone, or no longer selected.
    Deleted(ObjectKey),
    /// The copy is stale until [`ListEnded`](Self::ListEnded) or [`Resumed`](Self::Resumed).
    Stale(WatchFailure),
    /// The events that were missed have arrived, and the copy is live again.
    Resumed,
    /// The columns of the objects' [cells](RawObject::cells) from here on. Only for [`Query::tables`].
    Columns(Vec<TableColumn>),
}

/// Why a watch is not live.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct WatchFailure {
    /// The HTTP status, if the server refused.
    pub code: Option<u16>,
    /// One printable line.
    pub message: String,
    /// What the server said, if it refused.
    pub refusal: Option<String>,
}
