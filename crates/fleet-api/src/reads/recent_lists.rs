//! A client lists, and then watches from the list's version. A forwarded list waits here for that watch.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use seedlet_fleet_store::{Forwarded, Version};

const KEPT_FOR: Duration = Duration::from_secs(5);
const MOST_KEPT: usize = 16;

/// A list's question, and its version.
type Key = (u64, Version);

#[derive(Clone, Default)]
pub struct RecentLists(Arc<Mutex<VecDeque<(Key, Forwarded)>>>);

impl RecentLists {
    pub fn keep(&self, key: Key, forwarded: Forwarded) {
        let mut kept = self.0.lock();
        if kept.len() >= MOST_KEPT {
            kept.pop_front();
        }
        kept.push_back((key, forwarded));
        let lists = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            lists.take(key);
        });
    }

    pub fn take(&self, key: Key) -> Option<Forwarded> {
        let mut kept = self.0.lock();
        let place = kept.iter().position(|(other, _)| *other == key)?;
        kept.remove(place).map(|(_, forwarded)| forwarded)
    }

    /// Frees their memory for a request that needs it.
    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
