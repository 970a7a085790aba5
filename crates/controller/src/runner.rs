//! Runs a controller on one seed.

use std::{collections::BTreeSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use seedlet_client_map::{Freshness, ObjectKey};
use seedlet_supervisor::{
    Context, Seed, Worker,
    status::{Phase, Report},
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, sleep_until},
};

use crate::{
    Controller, Next, Request, Target,
    engine::{Completed, Queue},
    target::Writer,
    watched::{Listener, Standing, Watched},
};

/// A burst of changes is reported once.
const BETWEEN_REPORTS: Duration = Duration::from_millis(10);
/// While keys wait, the seed's phase is looked at this often.
const LOOK_AGAIN: Duration = Duration::from_millis(500);
/// A write that was only observed is looked at again, since the mode may have changed.
const OBSERVE_AGAIN: Duration = Duration::from_secs(30);

type Reconcile = Box<dyn Fn(Request, Target) -> BoxFuture<'static, anyhow::Result<Next>> + Send + Sync>;

pub struct Runner {
    controller: Controller,
    reconcile: Reconcile,
    /// Shared by all seeds, first come, first served.
    slots: Semaphore,
}

/// The keys that the watches have named since the last look.
#[derive(Default)]
pub struct Inbox {
    keys: Mutex<BTreeSet<ObjectKey>>,
    has_news: Notify,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Garden,
    Seed,
}

/// Sends keys to an inbox until it is dropped.
pub struct Subscription {
    watch: Arc<dyn Standing>,
    place: Place,
    /// Names the keys of all objects again. It also keeps the listener alive.
    replay: Box<dyn Fn() + Send + Sync>,
}

impl Subscription {
    pub fn new<K: DeserializeOwned + Send + Sync + 'static>(
        watched: Arc<Watched<K>>,
        place: Place,
        inbox: &Arc<Inbox>,
        keys: impl Fn(&ObjectKey, &K) -> Vec<ObjectKey> + Send + Sync + 'static,
    ) -> Self {
        let inbox = inbox.clone();
        let listener: Arc<Listener<K>> = Arc::new(move |news: Option<(&ObjectKey, &K)>| {
            if let Some((key, object)) = news {
                let keys = keys(key, object);
                inbox.keys.lock().extend(keys);
            }
            inbox.has_news.notify_one();
        });
        watched.listen(&listener);
        Self {
            watch: watched.clone(),
            place,
            replay: Box::new(move || watched.replay(&listener)),
        }
    }

    /// Whether keys should wait for it. A garden that is away stops nothing: lookups there are then unknown.
    fn holds_back(&self) -> bool {
        match self.watch.freshness() {
            Freshness::Live => false,
            Freshness::Stale(_) => self.place == Place::Seed,
            _ => true,
        }
    }
}

impl Worker for Runner {
    fn name(&self) -> &'static str {
        self.controller.name
    }

    fn survives_rotation(&self) -> bool {
        true
    }

    async fn run(&self, context: Context) -> anyhow::Result<()> {
        let is_wanted = &self.controller.is_wanted;
        let mut description = context.seed().subscribe();
        let follow_the_selection = async {
            loop {
                let mut idle = Report::default();
                idle.settled = true;
                context.report(idle);
                description.wait_for(|seed| is_wanted(seed)).await?;
                tokio::select! {
                    unwanted = description.wait_for(|seed| !is_wanted(seed)) => drop(unwanted?),
                    () = self.work_on(&context) => {}
                }
            }
        };
        context
            .token()
            .run_until_cancelled(follow_the_selection)
            .await
            .unwrap_or(Ok(()))
    }

    fn cleans_up(&self, seed: &Seed) -> bool {
        self.controller.leave.is_some() && (self.controller.is_wanted)(seed)
    }

    async fn leave(&self, context: Context) -> anyhow::Result<()> {
        let Some(leave) = &self.controller.leave else {
            return Ok(());
        };
        let target = Target::new(Writer::new(&self.controller, &context), None);
        let outcome = leave(target.clone()).await;
        // The seed has no status any more, so an observer's findings go to the log.
        for difference in target.take_differences() {
            tracing::info!(object = difference.object, "would clean up");
        }
        outcome
    }
}

impl Runner {
    pub fn new(controller: Controller, reconcile: Reconcile) -> Self {
        Self {
            slots: Semaphore::new(controller.in_all.min(Semaphore::MAX_PERMITS)),
            controller,
            reconcile,
        }
    }

    async fn work_on(&self, context: &Context) {
        let Controller {
            triggers,
            parent,
            per_seed,
            ..
        } = &self.controller;
        let inbox = Arc::<Inbox>::default();
        let writer = Writer::new(&self.controller, context);
        let subscriptions: Vec<_> = triggers
            .iter()
            .map(|start| start(&writer, &inbox, parent.as_ref()))
            .collect();
        let mut queue = Queue::new(*per_seed);
        let mut rotations = context.rotations();
        let mut description = context.seed().subscribe();
        let mut labels = description.borrow().labels().clone();
        let mut were_all_live = false;
        let mut next_report = Some(Instant::now());
        loop {
            let keys = std::mem::take(&mut *inbox.keys.lock());
            for key in &keys {
                queue.add(key);
            }
            let are_all_live = subscriptions.iter().all(|one| one.watch.freshness() == Freshness::Live);
            if are_all_live && !were_all_live {
                queue.retry_failures_now();
            }
            were_all_live = are_all_live;
            let is_parked =
                context.seed().phase().0 == Phase::Unreachable || subscriptions.iter().any(Subscription::holds_back);
            if is_parked {
                queue.interrupt();
            }

            tokio::select! {
                () = sleep_until(next_report.unwrap_or_else(Instant::now)), if next_report.is_some() => {
                    let report = report(&queue, &subscriptions, &writer);
                    next_report = (!report.settled).then(|| Instant::now() + LOOK_AGAIN);
                    context.report(report);
                    continue;
                }
                failure = queue.work(|key| self.run_key(&writer, key)), if !is_parked => context.count(failure),
                () = inbox.has_news.notified() => {}
                Ok(()) = rotations.changed() => queue.retry_failures_now(),
                Ok(()) = description.changed() => {
                    let now = description.borrow_and_update().labels().clone();
                    if now != labels {
                        labels = now;
                        for one in &subscriptions { (one.replay)(); }
                    }
                }
                () = tokio::time::sleep(LOOK_AGAIN), if is_parked => {}
            }
            let soon = Instant::now() + BETWEEN_REPORTS;
            next_report = Some(next_report.map_or(soon, |planned| planned.min(soon)));
        }
    }

    fn run_key(&self, writer: &Arc<Writer>, key: &ObjectKey) -> BoxFuture<'_, anyhow::Result<Completed>> {
        let target = Target::new(writer.clone(), Some(key.clone()));
        let request = Request {
            seed: target.seed().name().into(),
            key: key.clone(),
        };
        Box::pin(async move {
            let _slot = self.slots.acquire().await?;
            let reconciled = AssertUnwindSafe(async { (self.reconcile)(request, target.clone()).await });
            let next = reconciled
                .catch_unwind()
                .await
                .map_err(|_| anyhow::anyhow!("the reconciler panicked"))??;
            let differences = target.take_differences();
            let again_after = match next {
                Next::After(pause) => Some(pause),
                Next::OnChange => (!differences.is_empty()).then_some(OBSERVE_AGAIN),
            };
            Ok(Completed {
                differences,
                again_after,
            })
        })
    }
}

fn report(queue: &Queue, subscriptions: &[Subscription], writer: &Writer) -> Report {
    let mut report = queue.report();
    report.mode = Some(writer.mode());
    report.settled &= subscriptions
        .iter()
        .all(|one| one.watch.freshness() != Freshness::Listing);
    report
        .problems
        .splice(..0, subscriptions.iter().filter_map(|one| one.watch.problem()));
    report
}
