//! Runs a controller on one seed.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture, stream};
use seedlet_supervisor::{
    Context, Seed, Worker,
    status::{Phase, Report},
};
use seedlet_watch::{Freshness, ObjectKey};
use tokio::sync::Semaphore;

use crate::{
    Controller, Next, Request, Target,
    engine::{self, Completed, Queue, Reconciler, Run},
    subscription::{Cluster, Inbox, Subscription},
    target::Writer,
};

/// A write that was only observed is looked at again, since the mode may have changed.
const OBSERVE_AGAIN: Duration = Duration::from_secs(30);

type Reconcile = Box<dyn Fn(Request, Target) -> BoxFuture<'static, anyhow::Result<Next>> + Send + Sync>;

struct Runner {
    controller: Controller,
    reconcile: Reconcile,
    /// Shared by all seeds, first come, first served.
    slots: Semaphore,
}

/// A controller at work on one seed.
struct OnSeed<'a> {
    runner: &'a Runner,
    writer: Arc<Writer>,
    inbox: Inbox,
    subscriptions: Vec<Box<dyn Subscription>>,
    labels: BTreeMap<String, String>,
    were_all_live: bool,
}

impl Controller {
    /// Finishes it. After an error or a panic, that key is tried again with backoff.
    pub fn reconcile<F>(self, reconcile: impl Fn(Request, Target) -> F + Send + Sync + 'static) -> impl Worker
    where
        F: Future<Output = anyhow::Result<Next>> + Send + 'static,
    {
        Runner {
            slots: Semaphore::new(self.in_all.min(Semaphore::MAX_PERMITS)),
            controller: self,
            reconcile: Box::new(move |request, target| reconcile(request, target).boxed()),
        }
    }
}

impl Worker for Runner {
    fn name(&self) -> &'static str {
        self.controller.name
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
                    () = self.work_on(&context) => return Ok(()),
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
        let target = Target::new(self.writer(&context), None, None);
        let outcome = leave(target.clone()).await;
        // The seed has no status any more, so an observer's findings go to the log.
        for difference in target.take_differences() {
            tracing::info!(object = difference.object, "would clean up");
        }
        outcome
    }
}

impl Runner {
    fn writer(&self, context: &Context) -> Arc<Writer> {
        Writer::new(self.controller.name, self.controller.mode, context)
    }

    async fn work_on(&self, context: &Context) {
        let Controller {
            triggers,
            parent,
            per_seed,
            ..
        } = &self.controller;
        let inbox = Inbox::default();
        let writer = self.writer(context);
        let labels = context.seed().description().labels().clone();
        let subscriptions = Vec::from_iter(triggers.iter().map(|start| start(&writer, &inbox, parent.as_ref())));
        let changes = stream::select_all(subscriptions.iter().map(|one| one.changes()));
        let on_seed = OnSeed {
            runner: self,
            writer,
            inbox,
            subscriptions,
            labels,
            were_all_live: false,
        };
        engine::run(context, *per_seed, changes, on_seed).await;
    }

    async fn run_key(&self, writer: Arc<Writer>, key: ObjectKey) -> anyhow::Result<Completed> {
        let _slot = self.slots.acquire().await?;
        let seed = writer.context.seed().name().to_owned();
        let parent = self.controller.parent.as_ref();
        let parent_uid = parent.and_then(|parent| (parent.uid_of)(&seed, &key));
        let target = Target::new(writer, Some(key.clone()), parent_uid);
        let reconciled = AssertUnwindSafe(async { (self.reconcile)(Request { seed, key }, target.clone()).await });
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
    }
}

impl<'a> Reconciler<'a> for OnSeed<'a> {
    fn observe(&mut self, queue: &mut Queue<'a>) {
        let seed = self.writer.context.seed().description();
        if *seed.labels() != self.labels {
            self.labels.clone_from(seed.labels());
            self.subscriptions.iter().for_each(|one| one.replay());
        }
        let are_all_live = self.subscriptions.iter().all(|one| one.freshness() == Freshness::Live);
        if are_all_live && !self.were_all_live {
            queue.retry_failures_now();
        }
        self.were_all_live = are_all_live;
        let keys = std::mem::take(&mut *self.inbox.lock());
        for key in &keys {
            queue.add(key);
        }
    }

    fn start(&mut self, key: &ObjectKey) -> Run<'a> {
        self.runner.run_key(self.writer.clone(), key.clone()).boxed()
    }

    fn report(&self, report: &mut Report) {
        let is_listing = self
            .subscriptions
            .iter()
            .any(|one| one.freshness() == Freshness::Listing);
        report.mode = Some(self.writer.mode());
        report.settled &= !is_listing && self.inbox.lock().is_empty();
        let problems = self.subscriptions.iter().filter_map(|one| one.problem());
        report.problems.splice(..0, problems);
    }

    /// A garden that is away stops nothing: lookups there are then unknown.
    fn is_held_back(&self) -> bool {
        let waits_for_a_cache = self.subscriptions.iter().any(|one| match one.freshness() {
            Freshness::Live => false,
            Freshness::Stale(_) => one.cluster() == Cluster::Seed,
            Freshness::Listing => true,
        });
        waits_for_a_cache || self.writer.context.seed().phase().0 == Phase::Unreachable
    }
}
