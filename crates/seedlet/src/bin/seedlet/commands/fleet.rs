//! The fleet API for one person's kubeconfig: read-only, with every kind on demand.

use std::{collections::HashMap, convert::Infallible, io::Write, net::TcpListener, path::PathBuf, time::Duration};

use anyhow::Context;
use futures::StreamExt;
use seedlet::{
    Seedlet,
    client_map::ClientSettings,
    fleet_api::{ApiSettings, FleetApi},
    fleet_store::Store,
    stderr::say,
    supervisor::{SeedHandle, Status, status::Phase},
};
use seedlet_history::{History, Recorder};
use seedlet_questions::problems::{Monitor, Schedule};

use super::{
    exclusions, interruption, past,
    source_flags::{await_inventory, state_folder},
    terminal::{self, BAD, count, paint},
};
use crate::{
    cli::FleetArgs,
    config, diagnosis,
    process::Descriptors,
    sources::{Audience, Views},
};

const WHILE_A_SEED_IS_DOWN: &str =
    "Only tables are served without every seed. For k9s or `-o json`, pass --exclude SEED or --strict=false.";
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub async fn run(args: FleetArgs) -> anyhow::Result<()> {
    let (listener, kubeconfig) = listen(&args)?;
    let settings = ApiSettings::new(listener.local_addr()?, &kubeconfig);
    let Prepared {
        seedlet,
        api,
        monitor,
        recorder,
    } = prepare(&args, listener, settings)?;
    say(format!(
        "Serving the fleet, read-only, at https://{}. In another terminal, run:",
        api.address()?
    ));
    seedlet::stderr::flush();
    writeln!(
        std::io::stdout(),
        "export KUBECONFIG={}",
        shlex::try_quote(&kubeconfig.to_string_lossy())?
    )?;

    let status = seedlet.status();
    let stop = async {
        let recorder = recorder;
        tokio::select! {
            outcome = interruption()? => outcome,
            never = Box::pin(monitor.run(Schedule::OnDemand)) => match never {},
            never = api.serve() => match never {},
            never = show_progress(&status, args.strict) => match never {},
            never = report_trouble(recorder.as_ref()) => match never {},
            Err(error) = await_inventory(&status, &args.sources.exclude), if args.at.is_none() => Err(error),
        }
    };
    seedlet.run_until(stop).await
}

pub struct Prepared {
    pub seedlet: Seedlet,
    pub api: FleetApi,
    pub monitor: Monitor,
    /// Drop it before the seeds stop, which is not their departure.
    pub recorder: Option<Recorder>,
}

/// Serves every kind of the sources to the holder of its token, and writes to no cluster.
pub fn prepare(args: &FleetArgs, listener: TcpListener, mut settings: ApiSettings) -> anyhow::Result<Prepared> {
    let descriptors = Descriptors::share_out(true);
    settings.max_connections = descriptors.readers;
    settings.service.on_demand = true;
    settings.service.logs = true;
    settings.service.strict = args.strict.or(settings.service.strict);
    settings.service.at = args.at;
    if args.at.is_some() {
        return prepare_the_past(args, listener, settings);
    }

    let (mut sources, mut config) = args.sources.load(Views::Taken)?;
    let mut store = config.fleet.store_settings();
    sources.read_only = true;
    store.on_demand.survives_a_restart = true;
    if let Some(mib) = args.memory_budget {
        store.on_demand.budget = mib.get().saturating_mul(1 << 20);
    }
    let sources = sources.dial(Audience::Person, &descriptors);
    let store = Store::new(store);
    let seedlet = exclusions::apply(sources.seedlet().worker(store.worker()), &args.sources.exclude);
    // That of a config is its daemon's.
    config.history.path.clone_from(&args.history);
    let record = |settings| History::record(settings, &store, seedlet.status());
    let recorder = config.history.settings().map(record).transpose()?;
    let monitor = diagnosis::monitor(&store, seedlet.status(), config.problems.options());
    let api = FleetApi::new(listener, store, seedlet.status(), settings)?;
    Ok(Prepared {
        seedlet: sources.add_to(seedlet, Views::ExceptOwn(&api)),
        api,
        monitor,
        recorder,
    })
}

fn prepare_the_past(args: &FleetArgs, listener: TcpListener, settings: ApiSettings) -> anyhow::Result<Prepared> {
    let config = args.sources.config()?;
    let store = past::open(args.history.as_ref(), &config)?;
    let seedlet = Seedlet::new(ClientSettings::default());
    Ok(Prepared {
        monitor: diagnosis::monitor(&store, seedlet.status(), config.problems.options()),
        api: FleetApi::new(listener, store, seedlet.status(), settings)?,
        seedlet,
        recorder: None,
    })
}

/// Binds the port, and chooses the kubeconfig's path by it. A second fleet takes neither of the first.
fn listen(args: &FleetArgs) -> anyhow::Result<(TcpListener, PathBuf)> {
    let usual = config::Fleet::default().listen;
    let listener = match args.listen {
        Some(address) => seedlet::listen(address).with_context(|| format!("cannot listen on {address}"))?,
        None => TcpListener::bind(usual).or_else(|_| TcpListener::bind((usual.ip(), 0)))?,
    };
    let address = listener.local_addr()?;
    let name = if address == usual {
        "fleet.yaml".into()
    } else {
        format!("fleet-{}.yaml", address.port())
    };
    let output = match &args.output {
        Some(path) => path.clone(),
        None => state_folder()?.join(name),
    };
    Ok((listener, std::path::absolute(output)?))
}

/// Says when the history is not recorded, since this command has no log.
pub async fn report_trouble(recorder: Option<&Recorder>) -> Infallible {
    let mut said = None;
    while let Some(recorder) = recorder {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let problem = recorder.problem();
        if let Some(problem) = problem.as_ref().filter(|_| problem != said) {
            say(format!(
                "{} the history is not recorded: {problem}",
                paint(BAD, "Problem:")
            ));
        }
        said = problem;
    }
    std::future::pending().await
}

async fn show_progress(status: &Status, strict: Option<bool>) -> Infallible {
    let mut shown = HashMap::new();
    let mut remarks = Vec::new();
    let mut tally = String::new();
    let mut changes = status.changes();
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let before = std::mem::take(&mut remarks);
        for source in status.sources() {
            remarks.extend(
                source
                    .problems
                    .iter()
                    .map(|problem| format!("{} {problem}", paint(BAD, "Problem:"))),
            );
            remarks.extend(source.notes.iter().map(|note| format!("Note: {note}")));
        }
        remarks.iter().filter(|remark| !before.contains(remark)).for_each(say);
        let seeds = Vec::from_iter(status.seeds().iter().map(SeedHandle::status));
        let width = seeds.iter().map(|seed| seed.name.len()).max().unwrap_or(0);
        for seed in seeds.iter().filter(|seed| !seed.phase.is_starting()) {
            if shown.insert(seed.name.clone(), seed.phase) != Some(seed.phase) {
                let detail = if seed.reason.is_empty() {
                    seed.version.as_deref().unwrap_or_default()
                } else {
                    &seed.reason
                };
                say(format!(
                    "  {:width$}  {}  {detail}",
                    seed.name,
                    terminal::phase(seed.phase)
                ));
            }
        }
        let connected = seeds
            .iter()
            .filter(|seed| matches!(seed.phase, Phase::Running | Phase::Degraded))
            .count();
        let next = format!("{connected} of {} connected.", count(seeds.len(), "seed"));
        if next != tally && !seeds.is_empty() && status.has_answered() {
            tally = next;
            say(&tally);
            if strict.is_none() && seeds.iter().any(|seed| seed.phase == Phase::Unreachable) {
                say(WHILE_A_SEED_IS_DOWN);
            }
        }
        changes.next().await;
    }
}
