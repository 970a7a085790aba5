//! The JSON of `/status`.

use crate::supervisor::{
    SeedHandle,
    status::{Phase, SeedStatus, SourceStatus, TaskStatus},
};
use seedlet_fleet_store::past::ArchiveStatus;
use serde::{Deserialize, Serialize};

use super::Daemon;

/// How a process is doing.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    /// That of seedlet.
    pub version: String,
    /// What `/readyz` says.
    pub ready: bool,
    /// Whether it writes nothing.
    pub read_only: bool,
    /// What went wrong at the last reload.
    pub config_problem: Option<String>,
    /// What is worth knowing, and is no fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Set if it needs a garden.
    pub garden: Option<GardenStatus>,
    /// Set under leader election.
    pub coordination: Option<CoordinationStatus>,
    /// Set if it records one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<ArchiveStatus>,
    /// In the order of the config.
    pub sources: Vec<SourceStatus>,
    /// By name.
    pub seeds: Vec<SeedStatus>,
    /// Those of the whole fleet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskStatus>,
}

/// How the connection to the garden is doing.
#[derive(Serialize, Deserialize)]
pub struct GardenStatus {
    /// Why it does not work.
    pub problem: Option<String>,
}

/// How the leader election stands.
#[derive(Serialize, Deserialize)]
pub struct CoordinationStatus {
    /// The one that this replica competes for.
    pub shard: u32,
    /// How many there are.
    pub shards: u32,
    /// This replica's.
    pub identity: String,
    /// The identity in the Lease.
    pub holder: Option<String>,
    /// Whether this replica may write.
    pub holding: bool,
    /// Why the Lease cannot be read or renewed.
    pub problem: Option<String>,
}

impl Summary {
    /// As it is now.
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
            history: daemon
                .fleet
                .as_ref()
                .and_then(|fleet| Some(fleet.store.archive()?.status())),
            sources: daemon.status.sources(),
            seeds: daemon.status.seeds().iter().map(SeedHandle::status).collect(),
            tasks: daemon.status.tasks(),
        }
    }

    /// Sorts the seeds by phase, and then those with differences first.
    pub fn put_trouble_first(&mut self) {
        self.seeds
            .sort_by_key(|seed| (seed.phase, super::words::differences(seed) == 0));
    }

    /// How many seeds are in each.
    pub fn phases(&self) -> impl Iterator<Item = (Phase, usize)> {
        Phase::ALL
            .iter()
            .map(|phase| (*phase, self.seeds.iter().filter(|seed| seed.phase == *phase).count()))
    }
}
