//! The JSON of `/status`.

use crate::supervisor::{
    SeedHandle,
    status::{Phase, SeedStatus, SourceStatus, TaskStatus},
};
use serde::{Deserialize, Serialize};

use super::Daemon;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub version: String,
    pub ready: bool,
    pub read_only: bool,
    pub config_problem: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    pub garden: Option<GardenStatus>,
    pub coordination: Option<CoordinationStatus>,
    pub sources: Vec<SourceStatus>,
    pub seeds: Vec<SeedStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct GardenStatus {
    pub problem: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct CoordinationStatus {
    pub shard: u32,
    pub shards: u32,
    pub identity: String,
    pub holder: Option<String>,
    pub holding: bool,
    pub problem: Option<String>,
}

impl Summary {
    pub fn of(daemon: &Daemon) -> Self {
        let coordination = daemon.election.as_ref().map(|(lease, standing)| {
            let crate::coordination::Standing {
                holder,
                holding,
                problem,
                ..
            } = standing.borrow().clone();
            CoordinationStatus {
                shard: lease.shard,
                shards: lease.shards,
                identity: lease.identity.clone(),
                holder,
                holding,
                problem,
            }
        });
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            ready: daemon.why_not_ready().is_none(),
            read_only: daemon.read_only,
            config_problem: daemon.config_problem.lock().clone(),
            notes: daemon.notes.clone(),
            garden: daemon.garden.as_ref().map(|link| GardenStatus {
                problem: link.problem(),
            }),
            coordination,
            sources: daemon.status.sources(),
            seeds: daemon.status.seeds().iter().map(SeedHandle::status).collect(),
            tasks: daemon.status.tasks(),
        }
    }

    pub fn put_trouble_first(&mut self) {
        self.seeds
            .sort_by_key(|seed| (seed.phase, super::words::differences(seed) == 0));
    }

    pub fn phases(&self) -> impl Iterator<Item = (Phase, usize)> {
        Phase::ALL
            .iter()
            .map(|phase| (*phase, self.seeds.iter().filter(|seed| seed.phase == *phase).count()))
    }
}
