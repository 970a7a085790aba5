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
        let mut parked = self.0.lock();
        if parked.len() >= MOST_KEPT {
            parked.pop_front();
        }
        parked.push_back((key, forwarded));
        let parking = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            parking.take(key);
        });
    }

    pub fn take(&self, key: Key) -> Option<Forwarded> {
        let mut parked = self.0.lock();
        let place = parked.iter().position(|(other, _)| *other == key)?;
        parked.remove(place).map(|(_, forwarded)| forwarded)
    }

    /// Frees their memory for a request that needs it.
    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
