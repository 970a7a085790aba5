//! The objects of many clusters in one store, with one change log.
//!
//! ```text
//! Rules ─▶ Cache (the handle) ─▶ CacheWorker, one per seed ─▶ Collection, one per resource ─▶ lists, pages, watches
//! ```
//!
//! Give [`Store::worker`] to a supervisor, say what to cache with [`Store::cache`], and read from
//! [`Store::collection`]. Every change, a seed's coming and going included, gets the next [`Version`] of one sequence.
//! Objects are kept as compressed JSON and lose no field. This crate knows nothing of HTTP.

mod budget;
mod cache;
mod collection;
mod contents;
mod cuts;
mod feed;
mod history;
mod json;
mod labels;
mod member;
#[cfg(test)]
mod model;
mod object;
mod pack;
mod read;
mod rule;
mod secrets;
mod selection;
mod shape;
mod store;
mod version;
mod worker;

pub use cache::{Cache, OnDemand, OverBudget};
pub use collection::{Collection, Column, Definition};
pub use member::{Gap, SeedEvent};
pub use object::{Form, Object, SEED_LABEL};
pub use read::{Cursor, Event, Page, Read, Watch};
pub use rule::{FieldPath, FieldPathError, Rule};
pub use selection::{SEED_LABEL_PREFIX, Selection};
pub use store::{Store, StoreSettings};
pub use version::{Version, VersionError};
pub use worker::CacheWorker;
