//! The one list and watch.
//!
//! ```text
//! list.rs, events.rs ─▶ machine/   ─▶ grace.rs ─▶ ListWatch (steps) ─▶ watch (changes), Mirror
//!   read the bytes      what to ask    when a copy is stale
//! ```
//!
//! kube-runtime's `watcher` is not used: it reads each page whole, sizes pages by count, and cannot tell whether a
//! version is still good on a new connection.

mod delivery;
mod events;
mod grace;
mod list;
mod machine;
pub(crate) mod mirror;
pub(crate) mod object;
mod opening;
mod paging;
mod position;
mod query;
mod request;
pub(crate) mod selector;
mod table;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use futures::{Stream, StreamExt, future::ready};
use kube::Client;

pub use self::{grace::ListWatch, query::Query, table::TableColumn};
use crate::{ObjectKey, RawObject};

/// A step in keeping a copy of some objects, from [`watch`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Change {
    /// This object exists. A list repeats those that did not change.
    Applied(RawObject),
    /// This object is gone, or no longer selected.
    Deleted(ObjectKey),
    /// Exactly these objects exist, and the copy is live from here on. It follows each list, and each recovery.
    Listed(HashSet<ObjectKey>),
    /// The copy is stale until the next [`Listed`](Self::Listed). The watch retries by itself.
    Failed(WatchFailure),
    /// The columns of the objects' [cells](RawObject::cells) from here on. Only for [`Query::tables`].
    Columns(Vec<TableColumn>),
}

/// A step in keeping a copy of some objects, from a [`ListWatch`].
///
/// Unlike [`Change`] it tells a list from the events after it, so that a copy can go from one whole state to the next.
#[derive(Debug)]
#[non_exhaustive]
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
#[non_exhaustive]
pub struct WatchFailure {
    /// The HTTP status, if the server refused.
    pub code: Option<u16>,
    /// One printable line.
    pub message: String,
    /// What the server said, if it refused.
    #[doc(hidden)]
    pub refusal: Option<String>,
}

/// Follows the objects of `query` for ever. It remembers each object's key, which a [`ListWatch`] does not.
pub fn watch(client: Client, query: Query) -> impl Stream<Item = Change> + Send + Unpin + 'static {
    let mut present = HashSet::new();
    ListWatch::new(client, query).filter_map(move |step| ready(to_change(step, &mut present)))
}

fn to_change(step: Step, present: &mut HashSet<ObjectKey>) -> Option<Change> {
    match step {
        Step::ListBegan => {
            present.clear();
            None
        }
        Step::Item(object) | Step::Applied(object) => {
            present.insert(object.key());
            Some(Change::Applied(object))
        }
        Step::Deleted(key) => {
            present.remove(&key);
            Some(Change::Deleted(key))
        }
        Step::ListEnded | Step::Resumed => Some(Change::Listed(present.clone())),
        Step::Stale(failure) => Some(Change::Failed(failure)),
        Step::Columns(columns) => Some(Change::Columns(columns)),
    }
}
