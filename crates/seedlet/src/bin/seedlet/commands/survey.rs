//! A look at the fleet that ends, for `doctor` and `plan`.

use seedlet::{
    Seedlet,
    supervisor::{
        SeedHandle,
        status::{Phase, SeedStatus, SourceStatus, WorkerState},
    },
};
use tokio::time::timeout;

use super::exclusions;
use crate::cli::SurveyArgs;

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

/// Runs until each source and seed has answered or failed, or for the timeout.
pub async fn take(seedlet: Seedlet, args: &SurveyArgs) -> anyhow::Result<Survey> {
    let seedlet = exclusions::apply(seedlet, &args.exclude);
    let status = seedlet.status();
    let look = || Survey {
        sources: status.sources(),
        seeds: status
            .seeds()
            .iter()
            .map(|seed| (seed.description(), seed.status()))
            .collect(),
    };
    let has_seen_all = |seed: &SeedHandle| {
        let seed = seed.status();
        matches!(seed.phase, Phase::Unreachable | Phase::Waiting) || (seed.connections > 0 && is_settled(&seed))
    };
    let complete = status.until(|status| status.has_answered() && status.seeds().iter().all(has_seen_all));
    let work = async {
        // Either way it is time.
        let _ = timeout(args.timeout, complete).await;
        if status.is_synced() {
            exclusions::check(&status, &args.exclude)?;
        }
        Ok(look())
    };
    seedlet.run_until(work).await
}
