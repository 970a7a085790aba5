//! When to try again, how often to do a thing, and how many at once. All go by Tokio's clock, so tests can pause them.

mod admission;
mod backoff;
mod retry_after;
mod throttle;
mod window;

pub use admission::{Admission, Admitted};
pub use backoff::Backoff;
pub use retry_after::{LONGEST_RETRY_AFTER, MOST_REPEATS, SHORTEST_RETRY_AFTER, retry_after};
pub use throttle::{Overloaded, Throttle};
pub use window::{InFlight, Window};
