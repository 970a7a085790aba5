//! How far a server's `Retry-After` is obeyed.

use std::time::Duration;

use http::{HeaderMap, header};

/// How often one request is sent again, as in client-go.
pub const MOST_REPEATS: u32 = 10;
/// A server that asks for less gets this.
pub const SHORTEST_RETRY_AFTER: Duration = Duration::from_millis(250);
/// A server that asks for more gets this, or an error is returned.
pub const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

/// What the header says, if it is a number of seconds.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    seconds.trim().parse().ok().map(Duration::from_secs)
}
