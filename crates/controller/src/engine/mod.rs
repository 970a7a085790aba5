//! What is under a [`Controller`](crate::Controller), for a worker that plans its keys itself: the reconcile loop, its
//! queue, and guarded writes.

mod queue;
mod repairs;
mod run;
mod writes;

pub use queue::{Completed, MOST_PROBLEMS, Queue, Run};
pub use run::{Reconciler, run};
pub use writes::{Immutable, StaleView, Writes};
