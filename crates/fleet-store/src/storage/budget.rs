//! The memory budget for kinds that are cached on demand.
//!
//! Their history gives way first. A kind is refused only if the present objects and the lists in progress are too much.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use seedlet_client_map::discovery::Resource;
use seedlet_watch::Step;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::Store;

/// What a list in progress may hold in the buffers of its socket and its parser.
const BYTES_IN_FLIGHT: usize = 4 << 20;
const FEWEST_LISTS: usize = 4;
/// A list that has been silent this long lets another begin, so that no seed holds up the rest.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);
/// Even a full cache must be able to page and to resume a watch.
const LEAST_HISTORY: usize = 8 << 20;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// The objects, and those of the lists in progress.
    pub present: usize,
    pub history: usize,
}

impl Store {
    pub(crate) fn usage(&self) -> Usage {
        let mut sum = Usage::default();
        for collection in self.0.collections.read().iter() {
            let usage = collection.usage();
            sum.present += usage.present;
            sum.history += usage.history;
        }
        sum
    }

    /// Call this when a resource that is cached on demand has grown.
    pub(crate) fn keep_to_the_budget(&self, grown: &Resource) {
        let budget = self.settings().on_demand.budget;
        let usage = self.usage();
        if usage.present > budget {
            return self.cache().refuse(grown);
        }
        let free = (budget - usage.present).saturating_sub(self.0.list_turns.bytes_in_flight());
        if usage.history > free.max(LEAST_HISTORY) {
            self.shed_history(free, (budget / 8).max(LEAST_HISTORY));
        }
    }

    /// Shares out the room evenly, so that one busy kind cannot take the history of the quiet ones.
    fn shed_history(&self, free: usize, least: usize) {
        let desired = self.0.desired.borrow();
        let (mut on_demand, by_rule): (Vec<_>, Vec<_>) = self
            .collections()
            .into_iter()
            .partition(|collection| desired.is_on_demand(collection.resource()));
        drop(desired);
        let kept_by_rule = by_rule.iter().map(|collection| collection.usage().history).sum();
        let mut room = free.saturating_sub(kept_by_rule).max(least);

        on_demand.sort_by_cached_key(|collection| collection.usage().history);
        for (done, collection) in on_demand.iter().enumerate() {
            let share = room / (on_demand.len() - done);
            room -= collection.shrink_history_to(share);
        }
    }
}

/// Bounds how many first lists are under way, since each holds buffers that no cut makes smaller.
pub struct ListTurns {
    free: Arc<Semaphore>,
    all: usize,
}

enum Turn {
    Awaited(Arc<Semaphore>),
    Held { _permit: OwnedSemaphorePermit },
    Over,
}

impl ListTurns {
    pub fn within(budget: usize) -> Self {
        let all = (budget / BYTES_IN_FLIGHT).max(FEWEST_LISTS);
        Self {
            free: Arc::new(Semaphore::new(all)),
            all,
        }
    }

    fn bytes_in_flight(&self) -> usize {
        (self.all - self.free.available_permits()) * BYTES_IN_FLIGHT
    }

    /// The same steps, with the first list waiting for its turn.
    pub fn pace(&self, steps: BoxStream<'static, Step>) -> BoxStream<'static, Step> {
        let start = (steps, Turn::Awaited(self.free.clone()));
        let paced = stream::unfold(start, async |(mut steps, mut turn)| {
            let step = turn.next_of(&mut steps).await?;
            Some((step, (steps, turn)))
        });
        paced.boxed()
    }
}

impl Turn {
    async fn next_of(&mut self, steps: &mut BoxStream<'static, Step>) -> Option<Step> {
        if let Self::Awaited(free) = self {
            *self = Self::Held {
                _permit: free.clone().acquire_owned().await.ok()?,
            };
        }
        if let Self::Held { .. } = self
            && let Ok(step) = timeout(LONGEST_SILENCE, steps.next()).await
        {
            if matches!(step, Some(Step::ListEnded | Step::Stale(_))) {
                *self = Self::Over;
            }
            return step;
        }
        *self = Self::Over;
        steps.next().await
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_list_holds_its_turn_for_a_second() {
        let turns = ListTurns::within(0);
        for _ in 0..FEWEST_LISTS {
            tokio::spawn(turns.pace(stream::pending().boxed()).count());
        }
        tokio::task::yield_now().await;
        let started = Instant::now();
        assert_eq!(
            turns
                .pace(stream::iter([Step::ListBegan, Step::ListEnded]).boxed())
                .count()
                .await,
            2
        );
        assert_eq!(started.elapsed(), LONGEST_SILENCE);
    }
}
