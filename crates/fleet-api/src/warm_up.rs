//! A store that has just started is nearly empty, and an informer would take that for deletions.

use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use seedlet_fleet_store::Store;
use seedlet_supervisor::{Status, status::Phase};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::failure::Failure;

/// For other sources, and for seeds that have yet to answer at all.
const FOR_STRAGGLERS: Duration = Duration::from_secs(5);
const FOR_LISTS: Duration = Duration::from_secs(30);
const PATIENCE_OF_A_REQUEST: Duration = Duration::from_secs(10);

pub struct WarmUp {
    status: Status,
    waits_for_connections: bool,
    /// When the first source listed its seeds.
    began: Mutex<Option<Instant>>,
    is_over: watch::Sender<bool>,
}

impl WarmUp {
    pub fn new(status: Status, waits_for_connections: bool) -> Self {
        Self {
            status,
            waits_for_connections,
            began: Mutex::default(),
            is_over: watch::Sender::new(false),
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.is_over.subscribe()
    }

    pub async fn wait_for(&self, store: &Store) {
        while !*self.is_over.borrow() && !self.has_waited_enough(store) {
            sleep(Duration::from_millis(20)).await;
        }
    }

    pub fn finish(&self) {
        self.is_over.send_replace(true);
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
        let source = self.status.sources().into_iter().find(|source| !source.synced)?;
        let why = source.problems.first().map_or("still connecting", String::as_str);
        Some(format!(
            "the seeds of the source {} are not known yet: {why}",
            source.name
        ))
    }

    /// What is wrong with the inventories that have listed. Each of these may hide a seed.
    pub fn source_problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for source in self.status.sources().into_iter().filter(|source| source.synced) {
            let first = source.problems.first();
            problems.extend(first.map(|problem| format!("the source {} has a problem: {problem}", source.name)));
        }
        problems
    }

    fn has_waited_enough(&self, store: &Store) -> bool {
        let all_listed = self.status.is_synced();
        if !all_listed && !self.status.sources().iter().any(|source| source.synced) {
            return false;
        }
        let waited = self.began.lock().get_or_insert_with(Instant::now).elapsed();
        let is_connecting = self.waits_for_connections
            && self
                .status
                .seeds()
                .iter()
                .any(|seed| seed.phase().0 == Phase::Connecting);
        ((all_listed && !is_connecting) || waited >= FOR_STRAGGLERS) && (!store.is_loading() || waited >= FOR_LISTS)
    }
}
