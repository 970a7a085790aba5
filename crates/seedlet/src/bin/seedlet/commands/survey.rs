//! A look at the fleet that ends, for `doctor` and `plan`.

use std::time::Duration;

use seedlet::{
    Seedlet,
    supervisor::status::{Phase, SeedStatus, SourceStatus, WorkerState},
};
use tokio::time::timeout;

pub struct Survey {
    pub sources: Vec<SourceStatus>,
    pub seeds: Vec<(std::sync::Arc<seedlet::Seed>, SeedStatus)>,
}

/// Whether every worker has seen all that it can.
pub fn is_settled(seed: &SeedStatus) -> bool {
    seed.workers
        .iter()
        .all(|worker| worker.report.settled || worker.state == WorkerState::Finished)
}

/// Runs until each source and seed has answered or failed, or for `patience`.
pub async fn take(seedlet: Seedlet, patience: Duration) -> Survey {
    let status = seedlet.status();
    let look = || Survey {
        sources: status.sources(),
        seeds: status
            .seeds()
            .iter()
            .map(|seed| (seed.description(), seed.status()))
            .collect(),
    };
    let is_complete = |survey: &Survey| {
        let has_answered = |seed: &SeedStatus| {
            matches!(seed.phase, Phase::Unreachable | Phase::Waiting) || (seed.connections > 0 && is_settled(seed))
        };
        survey
            .sources
            .iter()
            .all(|source| source.synced || !source.problems.is_empty())
            && survey.seeds.iter().all(|(_, seed)| has_answered(seed))
    };
    let complete = status.wait_for(|_| Some(look()).filter(is_complete));
    seedlet
        .run_until(async { timeout(patience, complete).await.unwrap_or_else(|_| look()) })
        .await
}
