//! How objects are read: in pages and watches, with their coverage, or forwarded from the seeds.

mod aliases;
pub mod catalogs;
pub mod contributions;
pub mod coverage;
pub mod forward;
pub mod page;
pub mod problems;
pub mod roster;
pub mod selection;
