//! Whether a watch's events reach us as they happen. A buffering proxy holds them back until the watch ends, so behind
//! one each watch lasts for just a second.

use std::time::Duration;

use http::{Version, header, response::Parts};

/// A watch whose headers take longer than this is taken to be buffered.
const HEADER_PATIENCE: Duration = Duration::from_secs(1);
/// What arrives this long before the rest of an answer has not waited in a buffer.
const HEAD_START: Duration = Duration::from_millis(500);

pub struct Delivery {
    mode: Mode,
    header_patience: Duration,
    /// Over HTTP/2, nginx sends a watch's headers along with any other frame, and may still buffer the body.
    headers_mislead: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Streamed,
    /// The next watch is a trial. It is long enough for the bookmark that a server sends 2 seconds before the end.
    Doubtful,
    Buffered,
}

impl Default for Delivery {
    fn default() -> Self {
        Self {
            mode: Mode::Streamed,
            header_patience: HEADER_PATIENCE,
            headers_mislead: false,
        }
    }
}

impl Delivery {
    pub fn is_streamed(&self) -> bool {
        self.mode == Mode::Streamed
    }

    /// How long the next watch should last.
    pub fn seconds(&self) -> u64 {
        match self.mode {
            // Watches that began together should not all end together.
            Mode::Streamed => fastrand::u64(200..290),
            Mode::Doubtful => 4,
            Mode::Buffered => 1,
        }
    }

    pub fn header_patience(&self) -> Duration {
        self.header_patience
    }

    pub fn note_list(&mut self, head: &Parts) {
        let server = head
            .headers
            .get(header::SERVER)
            .map_or(&b""[..], |name| name.as_bytes());
        let is_nginx = server.starts_with(b"nginx") || server.starts_with(b"openresty");
        if is_nginx && head.version == Version::HTTP_2 && !self.headers_mislead {
            self.headers_mislead = true;
            self.mode = Mode::Doubtful;
        }
    }

    /// The headers, or the rest of an event, did not come in time.
    pub fn note_held_back(&mut self) {
        self.mode = Mode::Buffered;
    }

    /// The headers came `delay` after the request, and `head_start` before anything else.
    pub fn note_headers(&mut self, delay: Duration, head_start: Duration) {
        if head_start >= HEAD_START && !self.headers_mislead {
            self.mode = Mode::Streamed;
            self.header_patience = HEADER_PATIENCE.max(delay * 3);
        }
    }

    /// A watch has ended in time, this long after its last event if it had one.
    pub fn note_end(&mut self, since_last_event: Option<Duration>) {
        if since_last_event.is_some_and(|head_start| head_start >= HEAD_START) {
            self.mode = Mode::Streamed;
        } else if self.mode == Mode::Doubtful {
            self.mode = Mode::Buffered;
        }
    }
}
