//! What every worker that reconciles shares, seedlet's own included: a keyed queue, and guarded writes.

mod queue;
mod repairs;
mod writes;

pub use queue::{Completed, MOST_PROBLEMS, Queue};
pub use writes::{Immutable, StaleView, Writes};
