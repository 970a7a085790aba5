//! A store that has just started is nearly empty, and an informer would take that for deletions.

use std::time::Duration;

use http::StatusCode;
use seedlet_fleet_store::Store;
use seedlet_supervisor::Status;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use crate::protocol::failure::Failure;

/// For other sources, and for seeds that have yet to answer at all.
const FOR_STRAGGLERS: Duration = Duration::from_secs(5);
const FOR_LISTS: Duration = Duration::from_secs(30);
const PATIENCE_OF_A_REQUEST: Duration = Duration::from_secs(10);

pub struct WarmUp {
    /// None for a store of the past.
    status: Option<Status>,
    waits_for_connections: bool,
    is_over: watch::Sender<bool>,
}

impl WarmUp {
    pub fn new(status: Status, waits_for_connections: bool) -> Self {
        Self {
            status: Some(status),
            waits_for_connections,
            is_over: watch::Sender::new(false),
        }
    }

    pub fn over() -> Self {
        Self {
            status: None,
            waits_for_connections: false,
            is_over: watch::Sender::new(true),
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.is_over.subscribe()
    }

    /// Waits until the seeds have had a bounded time for their first lists.
    pub async fn wait_for(&self, store: &Store) {
        let Some(status) = &self.status else { return };
        status
            .until(|status| status.is_synced() || status.sources().iter().any(|source| source.synced))
            .await;
        let began = Instant::now();
        let is_known = |status: &Status| status.is_synced() && (!self.waits_for_connections || status.has_answered());
        // Either way it is time.
        let _ = timeout(FOR_STRAGGLERS, status.until(is_known)).await;
        let has_all_seeds = || status.seeds().iter().all(|seed| store.seed(seed.name()).is_some());
        store.until(began + FOR_STRAGGLERS, has_all_seeds).await;
        store.until(began + FOR_LISTS, || !store.is_loading()).await;
    }

    pub fn finish(&self) {
        self.is_over
            .send_if_modified(|is_over| !std::mem::replace(is_over, true));
    }

    /// Holds a request back for a while, and then refuses it.
    pub async fn admit(&self, strict: bool) -> Result<(), Failure> {
        let is_over = timeout(PATIENCE_OF_A_REQUEST, self.subscribe().wait_for(|is_over| *is_over))
            .await
            .is_ok();
        match self.unknown_source() {
            Some(gap) if strict || !is_over => Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, gap)),
            None if !is_over => Err(Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the caches are still filling",
            )),
            _ => Ok(()),
        }
    }

    pub fn unknown_source(&self) -> Option<String> {
        let source = self
            .status
            .as_ref()?
            .sources()
            .into_iter()
            .find(|source| !source.synced)?;
        let why = source.problems.first().map_or("still connecting", String::as_str);
        Some(format!(
            "the seeds of the source {} are not known yet: {why}",
            source.name
        ))
    }

    /// What is wrong with the inventories that have listed. Each of these may hide a seed.
    pub fn source_problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for source in self
            .status
            .iter()
            .flat_map(Status::sources)
            .filter(|source| source.synced)
        {
            let first = source.problems.first();
            problems.extend(first.map(|problem| format!("the source {} has a problem: {problem}", source.name)));
        }
        problems
    }
}
