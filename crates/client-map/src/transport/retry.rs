//! When a request is sent again, as client-go would. A write is repeated only if the server has not acted on it.

use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use seedlet_pacing::{MOST_REPEATS, SHORTEST_RETRY_AFTER, retry_after};

/// What is left of one request's repeats.
pub struct Repeats {
    count: u32,
    waiting_time: Duration,
}

impl Repeats {
    pub fn within(waiting_time: Duration) -> Self {
        Self {
            count: MOST_REPEATS,
            waiting_time,
        }
    }

    /// Uses up one repeat, and returns whether there was one.
    pub fn take(&mut self) -> bool {
        let has_one = self.count > 0;
        self.count = self.count.saturating_sub(1);
        has_one
    }

    /// How long to wait before the request is repeated. None if this answer stands.
    pub fn pause_after(&mut self, method: &Method, status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
        let is_harmless = status == StatusCode::TOO_MANY_REQUESTS || (status.is_server_error() && method.is_safe());
        if !is_harmless {
            return None;
        }
        let pause = retry_after(headers)?.max(SHORTEST_RETRY_AFTER);
        self.waiting_time = self.waiting_time.checked_sub(pause)?;
        self.take().then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use http::header;

    use super::*;

    fn pauses(method: &Method, status: u16, retry_after: &str) -> Vec<u128> {
        let headers = HeaderMap::from_iter([(header::RETRY_AFTER, retry_after.parse().unwrap())]);
        let mut repeats = Repeats::within(Duration::from_secs(30));
        let next = || repeats.pause_after(method, status.try_into().unwrap(), &headers);
        std::iter::from_fn(next).map(|pause| pause.as_millis()).collect()
    }

    #[test]
    fn repeats_are_bounded_and_a_write_that_may_have_happened_has_none() {
        assert_eq!(pauses(&Method::POST, 429, "2"), [2000; 10]);
        assert_eq!(pauses(&Method::GET, 503, "0"), [250; 10]);
        assert_eq!(pauses(&Method::GET, 429, "12"), [12_000; 2]);
        for (method, status, retry_after) in [
            (Method::POST, 504, "1"),
            (Method::GET, 404, "1"),
            (Method::GET, 429, "3600"),
            (Method::GET, 429, "soon"),
        ] {
            assert!(
                pauses(&method, status, retry_after).is_empty(),
                "{method} {status} {retry_after}"
            );
        }
    }
}
