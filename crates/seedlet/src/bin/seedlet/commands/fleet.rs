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
    stderr::say,
    wiring::{Audience, Wiring},
};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub async fn run(args: FleetArgs) -> anyhow::Result<()> {
    let mut config = configure(&args)?;
    let listener = listen(&args, &mut config)?;
    let wiring = Wiring::new(&config, Audience::Person);
    let (seedlet, _, api) = wiring.add_fleet(Seedlet::new(wiring.settings.clone()), listener)?;
    let seedlet = if args.source == SourceKind::Kubeconfig && args.config.is_none() {
        let contexts = match &args.kubeconfig {
            Some(path) => Contexts::new(path),
            None => own_contexts(&config.fleet.kubeconfig)?,
        };
        seedlet.source(contexts.matching(&args.context).except_own_fleet(api.recognizer()))
    } else {
        wiring.add_sources(seedlet, Some(&api))
    };
    say(format!("Serving the fleet, read-only, at https://{}. In another terminal, run:", api.address()?));
    crate::stderr::flush();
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
    let fleet = &mut config.fleet;
    (fleet.on_demand, fleet.logs, fleet.authentication) = (true, true, Authentication::Token);
    (fleet.on_demand_wait, fleet.on_demand_idle) = (configured.on_demand_wait, configured.on_demand_idle);
    fleet.strict = args.strict;
    fleet.memory_budget_mib = args.memory_budget.unwrap_or(configured.memory_budget_mib);
    Ok(config)
}

/// Binds the port, and chooses the kubeconfig's path by it. A second fleet takes neither of the first.
fn listen(args: &FleetArgs, config: &mut Config) -> anyhow::Result<TcpListener> {
    let usual = config.fleet.listen;
    let listener = match args.listen {
        Some(address) => TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?,
        None => TcpListener::bind(usual).or_else(|_| TcpListener::bind((usual.ip(), 0)))?,
    };
    let address = listener.local_addr()?;
    let name = if address == usual { "fleet.yaml".into() } else { format!("fleet-{}.yaml", address.port()) };
    let output = match &args.output {
        Some(path) => path.clone(),
        None => state_folder()?.join(name),
    };
    config.fleet.listen = address;
    config.fleet.kubeconfig = std::path::absolute(output)?;
    Ok(listener)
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
            let problem = sources.iter().find_map(|source| source.problems.first().or(source.notes.first()).cloned());
            return anyhow::anyhow!(problem.unwrap_or("no context or inventory entry matches".into()));
        }
        tokio::time::sleep(PROGRESS_INTERVAL / 10).await;
    }
}

async fn show_progress(status: &Status) -> Infallible {
    let mut shown = HashMap::new();
    let mut remarks = Vec::new();
    let mut tally = String::new();
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let before = std::mem::take(&mut remarks);
        for source in status.sources() {
            remarks.extend(source.problems.iter().map(|problem| format!("{} {problem}", paint(BAD, "Problem:"))));
            remarks.extend(source.notes.iter().map(|note| format!("Note: {note}")));
        }
        remarks.iter().filter(|remark| !before.contains(remark)).for_each(say);
        let seeds = Vec::from_iter(status.seeds().iter().map(seedlet::supervisor::SeedHandle::status));
        let width = seeds.iter().map(|seed| seed.name.len()).max().unwrap_or(0);
        for seed in seeds.iter().filter(|seed| seed.phase != Phase::Connecting) {
            if shown.insert(seed.name.clone(), seed.phase) != Some(seed.phase) {
                let detail =
                    if seed.reason.is_empty() { seed.version.as_deref().unwrap_or_default() } else { &seed.reason };
                say(format!("  {:width$}  {}  {detail}", seed.name, terminal::phase(seed.phase)));
            }
        }
        let connected = seeds.iter().filter(|seed| matches!(seed.phase, Phase::Running | Phase::Degraded)).count();
        let next = format!("{connected} of {} connected.", count(seeds.len(), "seed"));
        if next != tally && !seeds.is_empty() && seeds.iter().all(|seed| seed.phase != Phase::Connecting) {
            tally = next;
            say(&tally);
        }
    }
}
