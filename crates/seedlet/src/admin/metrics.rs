//! Metrics are read from the status at each scrape, so a seed that is gone leaves no series.

use std::collections::BTreeMap;

use seedlet_fleet_store::past::ArchiveStatus;

use super::{Daemon, FleetParts, exposition::Exposition, summary::Summary};
use crate::{
    fleet_store::{CAUSE_LABEL, ProblemBoard, SEVERITY_LABEL, Selection},
    supervisor::status::{Mode, SeedStatus, WorkerState, WorkerStatus},
};

pub fn render(daemon: &Daemon) -> String {
    let status = Summary::of(daemon);
    let mut out = Exposition::default();
    of_the_daemon(&mut out, &status);
    of_shards(&mut out, daemon);
    of_seeds(&mut out, &status.seeds);
    of_workers(&mut out, &status.seeds);
    daemon.fleet.iter().for_each(|fleet| of_the_fleet(&mut out, fleet));
    out.single(
        "seedlet_log_lines_dropped_total",
        "Log lines that nothing read in time.",
        Some(crate::stderr::dropped_lines()),
    );
    out.single(
        "process_start_time_seconds",
        "When the process started.",
        Some(daemon.started.as_second()),
    );
    if let Some(usage) = super::usage::usage() {
        out.single(
            "process_cpu_seconds_total",
            "User and system CPU time.",
            Some(usage.cpu_seconds),
        );
        out.single(
            "process_resident_memory_bytes",
            "Resident memory.",
            Some(usage.resident_bytes),
        );
        out.single("process_open_fds", "Open file descriptors.", Some(usage.open_files));
        out.single(
            "process_max_fds",
            "The limit on open file descriptors.",
            Some(usage.max_files),
        );
    }
    out.single(
        "seedlet_tasks",
        "Live asynchronous tasks.",
        Some(tokio::runtime::Handle::current().metrics().num_alive_tasks()),
    );
    out.append(&daemon.registry.gather());
    out.into_text()
}

fn of_the_daemon(out: &mut Exposition, status: &Summary) {
    out.family(
        "seedlet_build_info",
        "Always 1.",
        [(vec![("version", status.version.clone())], 1)],
    );
    out.single(
        "seedlet_ready",
        "Whether /readyz answers 200.",
        Some(u8::from(status.ready)),
    );
    let is_applied = u8::from(status.config_problem.is_none());
    out.single(
        "seedlet_config_applied",
        "Whether the last reload was applied in full.",
        Some(is_applied),
    );
    let is_up = status.garden.as_ref().map(|garden| u8::from(garden.problem.is_none()));
    out.single(
        "seedlet_garden_up",
        "Whether the garden answers and its credentials are in order.",
        is_up,
    );
    let held = status
        .coordination
        .as_ref()
        .map(|lease| (vec![("shard", lease.shard.to_string())], u8::from(lease.holding)));
    out.family(
        "seedlet_lease_held",
        "Whether this replica holds its shard's Lease.",
        held,
    );
    let problems = status
        .sources
        .iter()
        .map(|source| (vec![("source", source.name.clone())], source.problems.len()));
    out.family("seedlet_source_problems", "Problems that a source reports.", problems);
    out.family(
        "seedlet_seeds",
        "Seeds by phase.",
        status
            .phases()
            .map(|(phase, count)| (vec![("phase", phase.to_string())], count)),
    );
}

fn of_shards(out: &mut Exposition, daemon: &Daemon) {
    let election = daemon.election.as_ref();
    let count = election.map(|(lease, _)| lease.shards);
    out.single("seedlet_shards", "How many shards this replica counts.", count);
    let is_disputed = election.map(|(_, standing)| u8::from(standing.borrow().shards_disputed));
    out.single(
        "seedlet_shards_disputed",
        "Whether the holder of a Lease counts the shards differently.",
        is_disputed,
    );
}

fn of_seeds(out: &mut Exposition, seeds: &[SeedStatus]) {
    let phases = seeds
        .iter()
        .map(|seed| (vec![("seed", seed.name.clone()), ("phase", seed.phase.to_string())], 1));
    out.family("seedlet_seed_phase", "1 for the phase that a seed is in.", phases);
    let mut each = |name, help, value: fn(&SeedStatus) -> Option<i64>| {
        out.family(
            name,
            help,
            seeds
                .iter()
                .filter_map(|seed| Some((vec![("seed", seed.name.clone())], value(seed)?))),
        );
    };
    each("seedlet_seed_asleep", "Whether a seed is Waiting on purpose.", |seed| {
        Some(seed.asleep.into())
    });
    each(
        "seedlet_seed_last_contact_timestamp_seconds",
        "When a seed last answered a check.",
        |seed| Some(seed.last_contact?.as_second()),
    );
    each(
        "seedlet_seed_credential_expiry_timestamp_seconds",
        "When a seed's credentials expire, if they say so.",
        |seed| Some(seed.credential_expiry?.as_second()),
    );
    each(
        "seedlet_seed_connections_total",
        "Connections to a seed: one, and one for each rotation.",
        |seed| seed.connections.try_into().ok(),
    );
}

fn of_workers(out: &mut Exposition, seeds: &[SeedStatus]) {
    let workers = || {
        seeds.iter().flat_map(|seed| {
            seed.workers
                .iter()
                .map(|w| (vec![("seed", seed.name.clone()), ("worker", w.name.clone())], w))
        })
    };
    let mut each = |name, help, value: fn(&WorkerStatus) -> u64| {
        out.family(name, help, workers().map(|(labels, worker)| (labels, value(worker))));
    };
    each(
        "seedlet_worker_reconciles_total",
        "Reconciliations, failed ones included.",
        |worker| worker.reconciles,
    );
    each(
        "seedlet_worker_restarts_total",
        "Restarts after an error or a panic.",
        |worker| worker.restarts,
    );
    each(
        "seedlet_worker_queue_depth",
        "Objects that wait for a worker.",
        |worker| worker.report.queue_depth as u64,
    );
    each(
        "seedlet_worker_differences",
        "Changes that an observing worker would make.",
        |w| w.report.differences.len() as u64,
    );
    each("seedlet_worker_writing", "Whether a worker runs in write mode.", |w| {
        (w.report.mode == Some(Mode::Write)).into()
    });
    each("seedlet_worker_running", "Whether a worker or program runs.", |w| {
        (w.state == WorkerState::Running).into()
    });
    let refused = workers().filter_map(|(labels, worker)| Some((labels, worker.program.as_ref()?.refused_writes)));
    out.family(
        "seedlet_program_refused_writes_total",
        "Writes of a program that got a 403 from seedlet.",
        refused,
    );
    let errors = workers().flat_map(|(labels, worker)| {
        worker
            .errors
            .iter()
            .map(move |(reason, count)| ([labels.clone(), vec![("reason", reason.clone())]].concat(), *count))
    });
    out.family(
        "seedlet_worker_errors_total",
        "Failed reconciliations by reason.",
        errors,
    );
}

fn of_problems(out: &mut Exposition, board: &ProblemBoard) {
    // What is left of an earlier diagnosis is not known to hold.
    let Some(coverage) = board.coverage() else { return };
    let mut counts = BTreeMap::<_, usize>::new();
    for problem in board.collection().list(&Selection::default()) {
        let label = |key| problem.label(key).unwrap_or_default().to_owned();
        let labels = vec![
            ("cause", label(CAUSE_LABEL)),
            ("severity", label(SEVERITY_LABEL)),
            ("seed", problem.seed().to_owned()),
        ];
        *counts.entry(labels).or_default() += 1;
    }
    out.family("seedlet_problems", "What is broken on a seed.", counts);
    let gaps = coverage.gaps().count() + coverage.inventory.len();
    out.single(
        "seedlet_problems_gaps",
        "What the diagnosis could not read.",
        Some(gaps),
    );
}

fn of_the_history(out: &mut Exposition, status: &ArchiveStatus) {
    let is_recording = u8::from(status.problem.is_none());
    out.single(
        "seedlet_history_recording",
        "Whether the history is being recorded.",
        Some(is_recording),
    );
    out.single(
        "seedlet_history_bytes",
        "What the history takes on disk.",
        Some(status.bytes),
    );
    out.single(
        "seedlet_history_gaps_total",
        "How often the recorder has lost track.",
        Some(status.losses),
    );
    let oldest = status.oldest.map(jiff::Timestamp::as_second);
    out.single(
        "seedlet_history_oldest_timestamp_seconds",
        "The earliest time that can be read.",
        oldest,
    );
}

fn of_the_fleet(out: &mut Exposition, FleetParts { store, statistics, .. }: &FleetParts) {
    store.problems().inspect(|board| of_problems(out, board));
    store
        .archive()
        .inspect(|archive| of_the_history(out, &archive.status()));
    let collections = store.collections();
    let labelled = collections.iter().map(|collection| {
        let resource = collection.resource();
        (
            vec![
                ("resource", resource.qualified_name()),
                ("version", resource.version.clone()),
            ],
            collection,
        )
    });
    out.family(
        "seedlet_cache_objects",
        "Cached objects.",
        labelled.clone().map(|(labels, c)| (labels, c.count())),
    );
    out.family(
        "seedlet_cache_bytes",
        "About how much memory they take.",
        labelled.map(|(labels, c)| (labels, c.bytes())),
    );
    let requests = statistics
        .requests()
        .into_iter()
        .map(|((verb, code), count)| (vec![("verb", verb.into()), ("code", code.to_string())], count));
    out.family("seedlet_api_requests_total", "Requests to the fleet API.", requests);
    out.single(
        "seedlet_api_watches",
        "Open watches and log streams.",
        Some(statistics.watches()),
    );
}
