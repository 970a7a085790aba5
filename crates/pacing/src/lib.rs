//! When to try again, and how often to do a thing. Both go by Tokio's clock, so tests can pause them.

mod backoff;
mod retry_after;
mod throttle;

pub use backoff::Backoff;
pub use retry_after::{LONGEST_RETRY_AFTER, MOST_REPEATS, SHORTEST_RETRY_AFTER, retry_after};
pub use throttle::{Overloaded, Throttle};
