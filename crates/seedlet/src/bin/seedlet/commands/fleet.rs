//! The fleet API for one person's kubeconfig: read-only, with every kind on demand.

use std::{
    collections::HashMap,
    convert::Infallible,
    io::Write,
    net::TcpListener,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use seedlet::{
    Seedlet,
    client_map::provider::KubeconfigFile,
    sources::Contexts,
    supervisor::{Status, status::Phase},
};

use super::terminal::{self, BAD, count, paint};
use crate::{
    cli::FleetArgs,
    config::{Authentication, Config, ConfigError, Source, SourceKind},
    wiring::{Audience, Wiring},
};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub async fn run(args: FleetArgs) -> anyhow::Result<()> {
    let config = configure(&args)?;
    let wiring = Wiring::new(&config, Audience::Person);
    let seedlet = if args.source == SourceKind::Kubeconfig && args.config.is_none() {
        let contexts = args
            .kubeconfig
            .as_ref()
            .map_or_else(|| own_contexts(&config.fleet.kubeconfig), |path| Ok(Contexts::new(path)))?;
        Seedlet::new(wiring.settings.clone()).source(contexts.matching(&args.context))
    } else {
        wiring.with_sources()
    };
    let (seedlet, _, api) = wiring.add_fleet(seedlet).await?;
    anstream::eprintln!("Serving the fleet, read-only, at https://{}. In another terminal, run:", api.address()?);
    writeln!(std::io::stdout(), "export KUBECONFIG={}", quoted(&config.fleet.kubeconfig))?;

    let status = seedlet.status();
    let stop = async {
        tokio::select! {
            outcome = seedlet::termination() => outcome,
            never = api.serve() => match never {},
            never = show_progress(&status) => match never {},
            error = unusable(&status) => Err(error),
        }
    };
    seedlet.run_until(stop).await
}

fn configure(args: &FleetArgs) -> anyhow::Result<Config> {
    let mut config = Config::load(args.config.as_deref(), std::env::vars_os())?;
    if args.config.is_none() {
        let misplaced = match args.source {
            SourceKind::Kubeconfig if args.namespace.is_some() || args.selector.is_some() => {
                Some("--namespace and --selector need another --source")
            }
            SourceKind::Kubeconfig => None,
            _ if !args.context.is_empty() => Some("--context needs --source kubeconfig"),
            _ => None,
        };
        misplaced.map_or(Ok(()), |why| Err(ConfigError(why.into())))?;
        let selector = args.selector.clone().unwrap_or_default();
        config.seeds.selector = selector.clone();
        config.garden.kubeconfig = args.kubeconfig.clone().or(config.garden.kubeconfig);
        config.sources =
            vec![Source { kind: args.source, namespace: args.namespace.clone(), selector, ..Source::default() }];
    }
    (config.read_only, config.coordination.enabled) = (true, false);
    config.workers.shoot_state.mode = seedlet::workers::ModeSetting::Off;

    let configured = std::mem::take(&mut config.fleet);
    let (fleet, mut name) = (&mut config.fleet, "fleet.yaml".to_owned());
    (fleet.on_demand, fleet.logs, fleet.authentication) = (true, true, Authentication::Token);
    (fleet.on_demand_wait, fleet.on_demand_idle) = (configured.on_demand_wait, configured.on_demand_idle);
    fleet.memory_budget_mib = args.memory_budget.unwrap_or(configured.memory_budget_mib);
    // A second fleet must take neither the port nor the kubeconfig of the first.
    let free = || TcpListener::bind(fleet.listen).or_else(|_| TcpListener::bind((fleet.listen.ip(), 0)))?.local_addr();
    let listen = args.listen.map_or_else(free, Ok)?;
    if std::mem::replace(&mut fleet.listen, listen) != listen {
        name = format!("fleet-{}.yaml", listen.port());
    }
    fleet.kubeconfig =
        std::path::absolute(args.output.clone().map_or_else(|| state_folder().map(|folder| folder.join(name)), Ok)?)?;
    Ok(config)
}

fn state_folder() -> anyhow::Result<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = given.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(base.context("there is no home folder; choose a file with --output")?.join("seedlet"))
}

/// The shell may still have the export from an earlier run, and the fleet must not serve itself.
fn own_contexts(output: &Path) -> anyhow::Result<Contexts> {
    let is_ours = |path: &PathBuf| path == output || state_folder().is_ok_and(|folder| path.starts_with(folder));
    let mut paths = KubeconfigFile::from_env().map(|files| files.paths().to_vec()).unwrap_or_default();
    paths.retain(|path| !is_ours(path));
    if paths.is_empty() {
        paths.push(
            std::env::home_dir().context("KUBECONFIG is not set, and there is no home folder")?.join(".kube/config"),
        );
    }
    Ok(Contexts::merged(paths))
}

fn quoted(path: &Path) -> String {
    let text = path.display().to_string();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// A person at a terminal would rather hear at once that there is nothing to serve.
async fn unusable(status: &Status) -> anyhow::Error {
    loop {
        let sources = status.sources();
        if sources.iter().any(|source| source.seeds > 0) {
            return std::future::pending().await;
        }
        if sources.iter().all(|source| source.synced || !source.problems.is_empty()) {
            let problem = sources.iter().find_map(|source| source.problems.first().cloned());
            return anyhow::anyhow!(problem.unwrap_or("no context or inventory entry matches".into()));
        }
        tokio::time::sleep(PROGRESS_INTERVAL / 10).await;
    }
}

async fn show_progress(status: &Status) -> Infallible {
    let (mut shown, mut problems, mut tally) = (HashMap::new(), Vec::new(), String::new());
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let before =
            std::mem::replace(&mut problems, status.sources().into_iter().flat_map(|source| source.problems).collect());
        for problem in problems.iter().filter(|problem| !before.contains(problem)) {
            anstream::eprintln!("{} {problem}", paint(BAD, "Problem:"));
        }
        let seeds = Vec::from_iter(status.seeds().iter().map(seedlet::supervisor::SeedHandle::status));
        let width = seeds.iter().map(|seed| seed.name.len()).max().unwrap_or(0);
        for seed in seeds.iter().filter(|seed| seed.phase != Phase::Connecting) {
            if shown.insert(seed.name.clone(), seed.phase) != Some(seed.phase) {
                let detail =
                    if seed.reason.is_empty() { seed.version.as_deref().unwrap_or_default() } else { &seed.reason };
                anstream::eprintln!("  {:width$}  {}  {detail}", seed.name, terminal::phase(seed.phase));
            }
        }
        let connected = seeds.iter().filter(|seed| matches!(seed.phase, Phase::Running | Phase::Degraded)).count();
        let next = format!("{connected} of {} connected.", count(seeds.len(), "seed"));
        if next != tally && !seeds.is_empty() && seeds.iter().all(|seed| seed.phase != Phase::Connecting) {
            tally = next;
            anstream::eprintln!("{tally}");
        }
    }
}
