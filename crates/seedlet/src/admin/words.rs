//! The words for people that the page and `seedlet status` share.

use jiff::Timestamp;
use seedlet_fleet_store::Age;
use seedlet_supervisor::status::{SeedStatus, WorkerState, WorkerStatus};

use super::summary::Summary;

impl Summary {
    /// One line about the whole process.
    pub fn headline(&self) -> String {
        let mut parts = vec![
            format!("seedlet {}", self.version),
            if self.ready { "ready" } else { "not ready" }.into(),
        ];
        parts.extend(self.read_only.then(|| "read-only".into()));
        let oldest = self.history.as_ref().and_then(|history| history.oldest);
        parts.extend(oldest.map(|oldest| format!("history since {oldest:.0}")));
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

    /// Its own, and those of its sources.
    pub fn notes(&self) -> Vec<String> {
        let of_sources = self
            .sources
            .iter()
            .flat_map(|source| source.notes.iter().map(|note| (&source.name, note)));
        let of_sources = of_sources.map(|(source, note)| format!("source {source}: {note}"));
        self.notes.iter().cloned().chain(of_sources).collect()
    }

    /// Those that belong to no seed.
    pub fn problems(&self) -> Vec<String> {
        let general = [
            ("config", self.config_problem.as_ref()),
            (
                "garden",
                self.garden.as_ref().and_then(|garden| garden.problem.as_ref()),
            ),
            (
                "history",
                self.history.as_ref().and_then(|history| history.problem.as_ref()),
            ),
            (
                "Lease",
                self.coordination.as_ref().and_then(|lease| lease.problem.as_ref()),
            ),
        ];
        let general = general
            .into_iter()
            .filter_map(|(place, problem)| Some(format!("{place}: {}", problem?)));
        let of_sources = self
            .sources
            .iter()
            .flat_map(|s| s.problems.iter().map(|problem| format!("source {}: {problem}", s.name)));
        let of_tasks = self
            .tasks
            .iter()
            .filter_map(|task| Some(format!("task {}: {}", task.name, task.failure.as_ref()?)));
        general.chain(of_sources).chain(of_tasks).collect()
    }
}

/// How many changes its workers would make.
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
    if groups.is_empty() {
        "-".into()
    } else {
        Vec::from_iter(groups.iter().map(group)).join(", ")
    }
}

/// One line about what a worker does.
pub fn activity(worker: &WorkerStatus) -> String {
    if let Some(program) = &worker.program {
        let process = program.pid.map(|pid| format!(", pid {pid}")).unwrap_or_default();
        return format!(
            "{}{process}; refused writes {}, restarts {}",
            mode(worker),
            program.refused_writes,
            worker.restarts
        );
    }
    let errors: u64 = worker.errors.values().sum();
    let queued = worker.report.queue_depth;
    format!(
        "{}; reconciles {}, errors {errors}, queued {queued}, restarts {}",
        mode(worker),
        worker.reconciles,
        worker.restarts
    )
}

/// Each with its label.
pub fn facts(seed: &SeedStatus) -> Vec<(&'static str, String)> {
    let time = |at: Option<Timestamp>| {
        at.map(|at| format!("{at:.0} ({})", relative(Some(at))))
            .unwrap_or_default()
    };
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
    if seconds > 0 {
        format!("in {}", Age(seconds))
    } else {
        format!("{} ago", Age(-seconds))
    }
}
