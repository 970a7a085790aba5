//! What a cluster serves, cached and kept current.

mod catalog;
mod fetch;
mod name;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::Client;
use seedlet_pacing::Backoff;
use seedlet_watch::{ListWatch, Query, Step};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

pub use catalog::{Catalog, GroupVersion, Resource, Served, Subresource};

/// The groups whose objects kube-apiserver itself defines.
pub const BUILT_IN: [&str; 19] = [
    "",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "apps",
    "autoscaling",
    "batch",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

const FIRST_REFRESH: Duration = Duration::from_secs(60);
const LATER_REFRESHES: Duration = Duration::from_secs(300);
/// A server updates its discovery documents a moment after the CRD that caused it.
const SETTLING: Duration = Duration::from_secs(1);
/// Installing many CRDs at once should cost a few refreshes, not one each.
const DEBOUNCE: Duration = Duration::from_millis(100);

/// Someone who asks can have a cache refreshed this often, if nothing tells it of changes.
const ON_REQUEST: Duration = Duration::from_secs(2);
/// A server that is starting serves its CRDs before its discovery shows them. A CRD that is never served looks alike.
const TIME_TO_PUBLISH: Duration = Duration::from_secs(10);

/// The discovery cache of one cluster. Clones share it.
///
/// It is invalidated by any change to a CRD or APIService, after one minute, and then every five.
#[derive(Clone)]
pub struct Discovery(Arc<Cache>);

struct Cache {
    client: Client,
    /// Counts invalidations.
    generation: watch::Sender<u64>,
    /// Held while refreshing, so that it happens once for all readers.
    held: tokio::sync::Mutex<Option<Held>>,
    /// Set while CRDs cannot be watched: when the cache may next be refreshed on request.
    unfollowed: parking_lot::Mutex<Option<Instant>>,
    /// The groups in the last list of CRDs, and when it ended.
    expected: parking_lot::Mutex<Option<(BTreeSet<String>, Instant)>>,
}

struct Held {
    catalog: Catalog,
    generation: u64,
    backoff: Backoff,
    /// Set while some group has failed.
    retry_at: Option<Instant>,
}

impl Discovery {
    /// A cache that is refreshed only when you invalidate it. That of a [`Connection`](crate::Connection) does more.
    pub fn new(client: Client) -> Self {
        Self(Arc::new(Cache {
            client,
            generation: watch::Sender::new(0),
            held: None.into(),
            expected: None.into(),
            unfollowed: None.into(),
        }))
    }

    /// Marks the cache, so that the next reader refreshes it.
    pub fn invalidate(&self) {
        self.0.generation.send_modify(|generation| *generation += 1);
    }

    /// Marks the cache if it could be out of date, as it can where CRDs may not be watched. Returns whether it did.
    pub fn invalidate_unless_followed(&self) -> bool {
        let mut unfollowed = self.0.unfollowed.lock();
        let is_due = unfollowed.is_some_and(|due| Instant::now() >= due);
        if is_due {
            *unfollowed = Some(Instant::now() + ON_REQUEST);
            self.invalidate();
        }
        is_due
    }

    /// What the cluster serves. What could not be refreshed keeps its last answer, marked stale.
    pub async fn catalog(&self) -> Catalog {
        self.read().await.0
    }

    async fn read(&self) -> (Catalog, Option<Instant>) {
        let mut held = self.0.held.lock().await;
        let generation = *self.0.generation.borrow();
        let current =
            |held: &&Held| held.generation == generation && held.retry_at.is_none_or(|at| Instant::now() < at);
        if let Some(held) = held.as_ref().filter(current) {
            return (held.catalog.clone(), held.retry_at);
        }
        let fetched = Box::pin(fetch::groups(&self.0.client)).await;
        let mut catalog = Catalog::merge(held.as_ref().map(|held| &held.catalog), fetched);
        if let Some((groups, listed)) = &*self.0.expected.lock()
            && listed.elapsed() < TIME_TO_PUBLISH
        {
            catalog.doubt_unless_it_has(groups);
        }
        let mut backoff = held
            .take()
            .filter(|held| held.retry_at.is_some())
            .map(|h| h.backoff)
            .unwrap_or_default();
        let retry_at = catalog.problem().map(|_| Instant::now() + backoff.next_delay());
        *held = Some(Held {
            catalog: catalog.clone(),
            generation,
            backoff,
            retry_at,
        });
        (catalog, retry_at)
    }

    /// The catalog, and then each that differs from the one before: when a kind comes or goes, fails or recovers.
    pub fn subscribe(&self) -> impl futures::Stream<Item = Catalog> + Send + Unpin + use<> {
        let start = (self.clone(), self.0.generation.subscribe(), None);
        Box::pin(stream::unfold(start, async |(discovery, mut invalidated, last)| {
            loop {
                invalidated.mark_unchanged();
                let (catalog, retry_at) = discovery.read().await;
                if last.as_ref() != Some(&catalog) {
                    return Some((catalog.clone(), (discovery, invalidated, Some(catalog))));
                }
                tokio::select! {
                    _ = invalidated.changed() => sleep(DEBOUNCE).await,
                    () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => {}
                }
            }
        }))
    }

    /// Invalidates the cache whenever it may be out of date. Sets `synced` once both watches have listed or failed.
    pub(crate) async fn keep_current(self, synced: watch::Sender<bool>) {
        let queries = [Query::of::<CustomResourceDefinition>(), Query::of::<APIService>()];
        let mut steps = stream::select_all(queries.into_iter().enumerate().map(|(index, query)| {
            ListWatch::new(self.0.client.clone(), query.metadata_only()).map(move |step| (index, step))
        }));
        let mut has_answered = [false; 2];
        let mut groups = BTreeSet::new();
        let mut due = Instant::now() + FIRST_REFRESH;
        loop {
            let Ok(Some((index, step))) = tokio::time::timeout_at(due, steps.next()).await else {
                self.invalidate();
                due = Instant::now() + LATER_REFRESHES;
                continue;
            };
            if index == 0 {
                self.note_crds(&step, &mut groups);
            }
            let is_starting = !*synced.borrow();
            has_answered[index] |= matches!(step, Step::ListEnded | Step::Stale(_));
            if matches!(step, Step::ListEnded | Step::Applied(_) | Step::Deleted(_)) {
                self.invalidate();
                if !is_starting {
                    due = due.min(Instant::now() + SETTLING);
                }
            }
            if is_starting && has_answered == [true; 2] {
                synced.send_replace(true);
            }
        }
    }

    /// `groups` gathers those of the list in progress.
    fn note_crds(&self, step: &Step, groups: &mut BTreeSet<String>) {
        match step {
            Step::Item(crd) => groups.extend(crd.key().name.split_once('.').map(|(_, group)| group.into())),
            Step::ListEnded => {
                *self.0.expected.lock() = Some((std::mem::take(groups), Instant::now()));
                *self.0.unfollowed.lock() = None;
            }
            Step::Deleted(_) => *self.0.expected.lock() = None,
            Step::Resumed => *self.0.unfollowed.lock() = None,
            Step::Stale(_) => {
                self.0.unfollowed.lock().get_or_insert(Instant::now() + ON_REQUEST);
            }
            _ => {}
        }
    }

    /// Refreshes a catalog that has failed in part at once, rather than after its backoff.
    pub(crate) fn retry_now(&self) {
        if self
            .0
            .held
            .try_lock()
            .is_ok_and(|held| held.as_ref().is_some_and(|held| held.retry_at.is_some()))
        {
            self.invalidate();
        }
    }
}
