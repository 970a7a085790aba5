//! The daemon.

use std::{convert::Infallible, sync::Arc};

use anyhow::Context;
use seedlet::{
    admin::{self, Daemon, FleetParts},
    fleet_store::Store,
    logging,
    programs::ProgramWorker,
};
use seedlet_history::History;
use seedlet_questions::problems::{Schedule, Silences};
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
};
use tracing::Level;
use tracing_subscriber::filter::Targets;

use crate::{
    cli::ConfigFile,
    config::Config,
    diagnosis, events,
    sources::{Audience, Views},
    systemd,
    wiring::Wiring,
};

pub async fn run(file: &ConfigFile) -> anyhow::Result<()> {
    let termination = seedlet::termination();
    let hangups = signal(SignalKind::hangup())?;
    let config = file.load()?;
    let only_ours = Targets::new().with_target("seedlet", Level::from(config.log.level));
    logging::start(config.log.format, only_ours);
    let notes = Vec::from_iter(config.blind_spot().map(String::from));
    for note in &notes {
        tracing::info!("{note}");
    }
    let address = config.admin.listen;
    let listener = seedlet::listen(address).with_context(|| format!("admin.listen: cannot listen on {address}"))?;
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        admin = %listener.local_addr()?,
        read_only = config.read_only,
        "starting"
    );

    let wiring = Wiring::new(&config, Audience::Log);
    let lease = wiring.lease();
    let mut seedlet = wiring.add_workers(wiring.sources.seedlet());
    if !config.programs.is_empty() {
        let launcher = crate::process::launcher()?;
        for program in &config.programs {
            seedlet = seedlet.worker(ProgramWorker::new(program.clone(), &launcher));
        }
    }
    if config.coordination.enabled
        && let Some(garden) = &wiring.sources.garden
    {
        seedlet = seedlet.leader_election(garden, lease.clone());
    }
    let mut services = JoinSet::<Infallible>::new();
    let mut fleet = None;
    let mut silences = None;
    let mut recorder = None;
    if config.serves_the_fleet() {
        let address = config.fleet.listen;
        let listener = seedlet::listen(address).with_context(|| format!("fleet: cannot listen on {address}"))?;
        let (with_fleet, store, api) = wiring.add_fleet(seedlet, listener).context("fleet")?;
        seedlet = wiring.sources.add_to(with_fleet, Views::ExceptOwn(&api));
        let record = |settings| History::record(settings, &store, seedlet.status());
        recorder = config.history.settings().map(record).transpose()?;
        let kubeconfig = config.fleet.kubeconfig.display();
        tracing::info!(address = %api.address()?, %kubeconfig, "serving the fleet API");
        if config.problems.enabled || config.fleet.on_demand {
            let monitor = diagnosis::monitor(&store, seedlet.status(), config.problems.options());
            silences = Some(monitor.silences());
            services.spawn(monitor.run(if config.problems.enabled {
                Schedule::Always
            } else {
                Schedule::OnDemand
            }));
        }
        fleet = Some(FleetParts {
            store,
            statistics: api.service().statistics(),
            warmed_up: api.service().warmed_up(),
        });
        services.spawn(api.serve());
    } else {
        seedlet = wiring.sources.add_to(seedlet, Views::Taken);
    }
    if config.writes_events()
        && let Some(garden) = wiring.sources.garden.clone()
    {
        services.spawn(events::publish(
            seedlet.status(),
            garden,
            wiring.sources.settings.write_gate.clone(),
            lease.clone(),
        ));
    }
    let daemon = Arc::new(Daemon {
        garden: wiring.sources.garden.clone(),
        election: seedlet.standing().map(|standing| (lease, standing)),
        fleet,
        notes,
        remote_status: config.admin.remote_status,
        ..Daemon::new(seedlet.status(), config.read_only)
    });
    services.spawn(admin::serve(listener, daemon.clone(), wiring.descriptors.admin));
    services.spawn(systemd::report_running(seedlet.status()));
    services.spawn(reload_on(hangups, file.clone(), config.clone(), daemon, silences));

    let stop = async {
        let outcome = tokio::select! {
            outcome = termination => outcome,
            Some(Err(panic)) = services.join_next() => Err(panic.into()),
        };
        tracing::info!("stopping");
        systemd::report_stopping().await;
        // Readers must not see the seeds stop, which would look like the deletion of every object.
        services.shutdown().await;
        drop(recorder);
        outcome
    };
    seedlet.run_until(stop).await
}

async fn reload_on(
    mut hangups: Signal,
    file: ConfigFile,
    running: Config,
    daemon: Arc<Daemon>,
    silences: Option<Silences>,
) -> Infallible {
    loop {
        hangups.recv().await;
        let problem = match file.load() {
            Ok(next) => apply(
                next,
                &running,
                daemon.fleet.as_ref().map(|fleet| &fleet.store),
                silences.as_ref(),
            ),
            Err(error) => Some(format!(
                "the old config stays in use: {}",
                seedlet::client_map::describe(&error)
            )),
        };
        if let Some(problem) = &problem {
            tracing::warn!(problem, "reloaded with a problem");
        } else {
            tracing::info!("reloaded");
        }
        *daemon.config_problem.lock() = problem;
    }
}

fn apply(mut next: Config, running: &Config, store: Option<&Store>, silences: Option<&Silences>) -> Option<String> {
    if let Some(store) = store {
        store.cache().set(next.fleet.rules());
        next.fleet.resources.clone_from(&running.fleet.resources);
    }
    if let Some(silences) = silences {
        silences.send_replace(next.problems.silence.clone());
    }
    next.problems.silence.clone_from(&running.problems.silence);
    next.problems.silence_file.clone_from(&running.problems.silence_file);
    let next = serde_json::json!(next);
    let running = serde_json::json!(running);
    let changed = next
        .as_object()?
        .iter()
        .filter(|(table, value)| running[*table] != **value)
        .map(|(table, _)| table.as_str());
    let changed = Vec::from_iter(changed).join(", ");
    (!changed.is_empty()).then(|| format!("the changes to {changed} need a restart"))
}
