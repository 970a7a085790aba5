//! How objects are held: packed, in one `collection` for each resource, with its history.

pub mod budget;
pub mod collection;
pub mod compaction;
pub mod contents;
pub mod encoded;
pub mod history;
pub mod json;
pub mod labels;
pub mod object;
pub mod pack;
pub mod version;
