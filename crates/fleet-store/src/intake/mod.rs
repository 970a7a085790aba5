//! How an object is taken in: `worker` watches the seed, and `sink` has each object redacted, shaped and stored.

pub mod cells;
pub mod intent;
pub mod redaction;
pub mod shape;
pub mod sink;
pub mod worker;
