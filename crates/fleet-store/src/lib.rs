//! The objects of many clusters in one store, with one change log.
//!
//! ```text
//! Rules ─▶ Cache (the handle) ─▶ CacheWorker, one per seed ─▶ Collection, one per resource ─▶ lists, pages, watches
//!                                intake/                      storage/                        read/
//! ```
//!
//! Give [`Store::worker`] to a supervisor, say what to cache with [`Store::cache`], and read from
//! [`Store::collection`]. Every change, a seed's coming and going included, gets the next [`Version`] of one sequence.
//! Objects are kept as compressed JSON and lose no field. This crate knows nothing of HTTP.

mod cache;
mod intake;
mod member;
#[cfg(test)]
mod model_tests;
pub mod past;
mod read;
mod rule;
mod storage;
mod store;

pub use cache::{Cache, OnDemand, OverBudget};
pub use intake::cells::{Age, Cell, Columns, plain_columns};
pub use intake::{intent::Intent, redaction::Redaction, worker::CacheWorker};
pub use read::{
    catalogs::Offer,
    contributions::Contributions,
    coverage::{Coverage, SeedCoverage, State},
    forward::{ForwardError, ForwardRequest, Forwarded, Wanted},
    page::{Cursor, Event, Page, Read, Watch},
    problems::{CAUSE_LABEL, ProblemBoard, SEVERITY_LABEL, problem_resource},
    roster::roster_resource,
    selection::{SEED_LABEL_PREFIX, Selection},
};
pub use rule::{FieldPath, FieldPathError, Rule};
pub use storage::{
    collection::Collection,
    json::{push_string, text, values_at},
    object::{Form, Object, SEED_LABEL},
    version::{Version, VersionError},
};
pub use store::{Store, StoreSettings};
