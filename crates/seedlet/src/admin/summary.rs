//! The JSON of `/status`, and the words that the page and `seedlet status` share.

use jiff::Timestamp;
use seedlet::supervisor::{
    SeedHandle,
    status::{Phase, SeedStatus, SourceStatus, WorkerState, WorkerStatus},
};
use serde::{Deserialize, Serialize};

use super::Daemon;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub version: String,
    pub ready: bool,
    pub read_only: bool,
    pub config_problem: Option<String>,
    pub garden: Option<GardenStatus>,
    pub coordination: Option<CoordinationStatus>,
    pub sources: Vec<SourceStatus>,
    pub seeds: Vec<SeedStatus>,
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
    pub warning: Option<String>,
}

impl Summary {
    pub fn of(daemon: &Daemon) -> Self {
        let coordination = daemon.election.as_ref().map(|(lease, standing)| {
            let seedlet::coordination::Standing { holder, holding, problem, warning, .. } = standing.borrow().clone();
            CoordinationStatus {
                shard: lease.shard,
                shards: lease.shards,
                identity: lease.identity.clone(),
                holder,
                holding,
                problem,
                warning,
            }
        });
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            ready: daemon.why_not_ready().is_none(),
            read_only: daemon.read_only,
            config_problem: daemon.config_problem.lock().clone(),
            garden: daemon.garden.as_ref().map(|link| GardenStatus { problem: link.problem() }),
            coordination,
            sources: daemon.status.sources(),
            seeds: daemon.status.seeds().iter().map(SeedHandle::status).collect(),
        }
    }

    pub fn put_trouble_first(&mut self) {
        self.seeds.sort_by_key(|seed| (seed.phase, differences(seed) == 0));
    }

    pub fn phases(&self) -> impl Iterator<Item = (Phase, usize)> {
        Phase::ALL.iter().map(|phase| (*phase, self.seeds.iter().filter(|seed| seed.phase == *phase).count()))
    }

    pub fn headline(&self) -> String {
        let mut parts =
            vec![format!("seedlet {}", self.version), if self.ready { "ready" } else { "not ready" }.into()];
        parts.extend(self.read_only.then(|| "read-only".into()));
        parts.extend(self.coordination.as_ref().map(|lease| {
            let role = match &lease.holder {
                _ if lease.holding => "holding the Lease".into(),
                Some(holder) if *holder != lease.identity => format!("standing by for {holder}"),
                _ => "standing by".into(),
            };
            format!("shard {} of {}, {role}", lease.shard, lease.shards)
        }));
        parts.join(", ")
    }

    pub fn notes(&self) -> Vec<String> {
        let of_sources = self.sources.iter().flat_map(|source| source.notes.iter().map(|note| (&source.name, note)));
        of_sources.map(|(source, note)| format!("source {source}: {note}")).collect()
    }

    /// Those that belong to no seed.
    pub fn problems(&self) -> Vec<String> {
        let general = [
            ("config", self.config_problem.as_ref()),
            ("garden", self.garden.as_ref().and_then(|garden| garden.problem.as_ref())),
            ("Lease", self.coordination.as_ref().and_then(|lease| lease.problem.as_ref())),
            ("Lease", self.coordination.as_ref().and_then(|lease| lease.warning.as_ref())),
        ];
        let general = general.into_iter().filter_map(|(place, problem)| Some(format!("{place}: {}", problem?)));
        let of_sources =
            self.sources.iter().flat_map(|s| s.problems.iter().map(|problem| format!("source {}: {problem}", s.name)));
        general.chain(of_sources).collect()
    }
}

pub fn differences(seed: &SeedStatus) -> usize {
    seed.workers.iter().map(|worker| worker.report.differences.len()).sum()
}

fn mode(worker: &WorkerStatus) -> String {
    match (worker.state, worker.report.mode) {
        (WorkerState::Running, Some(mode)) => mode.to_string(),
        (state, _) => format!("{state:?}").to_lowercase(),
    }
}

/// Workers that do the same are counted, to keep a row short: `3 write, cache running`.
pub fn modes(seed: &SeedStatus) -> String {
    let mut groups = Vec::<(String, Vec<&str>)>::new();
    for worker in &seed.workers {
        match groups.iter_mut().find(|(known, _)| *known == mode(worker)) {
            Some((_, names)) => names.push(&worker.name),
            None => groups.push((mode(worker), vec![&worker.name])),
        }
    }
    let group = |(mode, names): &(String, Vec<&str>)| match names[..] {
        [only] => format!("{only} {mode}"),
        _ => format!("{} {mode}", names.len()),
    };
    if groups.is_empty() { "-".into() } else { Vec::from_iter(groups.iter().map(group)).join(", ") }
}

pub fn activity(worker: &WorkerStatus) -> String {
    let (errors, queued) = (worker.errors.values().sum::<u64>(), worker.report.queue_depth);
    format!(
        "{}; reconciles {}, errors {errors}, queued {queued}, restarts {}",
        mode(worker),
        worker.reconciles,
        worker.restarts
    )
}

pub fn facts(seed: &SeedStatus) -> Vec<(&'static str, String)> {
    let time = |at: Option<Timestamp>| at.map(|at| format!("{at:.0} ({})", relative(Some(at)))).unwrap_or_default();
    let facts = [
        ("Reason", seed.reason.clone()),
        ("Since", time(Some(seed.since))),
        ("Source", seed.source.clone()),
        ("Uid", seed.uid.clone()),
        ("Version", seed.version.clone().unwrap_or_default()),
        ("Last contact", time(seed.last_contact)),
        ("Credentials", seed.credentials.clone()),
        ("Expiry", time(seed.credential_expiry)),
        ("Connections", seed.connections.to_string()),
    ];
    facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// `5s ago`, or `in 3d`.
pub fn relative(time: Option<Timestamp>) -> String {
    let Some(time) = time else { return "-".into() };
    let seconds = time.duration_since(Timestamp::now()).as_secs();
    let units = [(365 * 86_400, 'y'), (86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds.abs() >= 2 * size).unwrap_or((1, 's'));
    if seconds > 0 { format!("in {}{unit}", seconds / size) } else { format!("{}{unit} ago", -seconds / size) }
}
