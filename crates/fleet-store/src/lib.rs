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
mod catalogs;
mod cells;
mod collection;
mod compaction;
mod contents;
mod coverage;
mod cuts;
mod encoded;
mod excerpt;
mod history;
mod intake;
mod json;
mod labels;
mod member;
#[cfg(test)]
mod model_tests;
mod object;
mod pack;
mod read;
mod roster;
mod rule;
mod selection;
mod shape;
mod store;
mod version;
mod worker;

pub use cache::{Cache, OnDemand, OverBudget};
pub use collection::{Collection, Column, Definition};
pub use coverage::Gap;
pub use cuts::Redaction;
pub use member::SeedEvent;
pub use object::{Form, Object, SEED_LABEL};
pub use read::{Cursor, Event, Page, Read, Watch};
pub use rule::{FieldPath, FieldPathError, Rule};
pub use selection::{SEED_LABEL_PREFIX, Selection};
pub use store::{Store, StoreSettings};
pub use version::{Version, VersionError};
pub use worker::CacheWorker;

/// What the fleet API needs beyond the stable interface. It can change in any release.
pub mod serving {
    pub use crate::{
        catalogs::Offer,
        cells::{Age, Cell, Columns, plain_columns},
        coverage::Coverage,
        excerpt::{Errand, Excerpt, ExcerptError},
        json::{push_string, text, values_at},
        roster::roster_resource,
    };
}
