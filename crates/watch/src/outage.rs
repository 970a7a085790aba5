//! Whether etcd may have been restored while we were away.
//!
//! A server that was restored and has passed our version again can look as it did. But a restore comes with an outage,
//! and a mere cut does not. So after an outage the watch is resumed at once, and a list follows a while later.

use std::time::Duration;

use tokio::time::Instant;

/// No API server restarts sooner.
const SHORTEST: Duration = Duration::from_secs(2);
/// In milliseconds. A server that has just come back is spared, and so are we if all seeds come back together.
const UNTIL_THE_LIST: std::ops::Range<u64> = 20_000..70_000;

#[derive(Default)]
pub struct Outages {
    /// When the server was last known to be there, while the watch is broken.
    began: Option<Instant>,
    pub list_at: Option<Instant>,
}

impl Outages {
    pub fn note_failure(&mut self) {
        self.began.get_or_insert_with(Instant::now);
    }

    /// A silence is noticed late, so it is always an outage.
    pub fn note_silence(&mut self) {
        self.began = Instant::now().checked_sub(SHORTEST);
    }

    pub fn note_resumed(&mut self) {
        if self.began.take().is_some_and(|began| began.elapsed() >= SHORTEST) {
            let pause = Duration::from_millis(fastrand::u64(UNTIL_THE_LIST));
            self.list_at.get_or_insert(Instant::now() + pause);
        }
    }
}
