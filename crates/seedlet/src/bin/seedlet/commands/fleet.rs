//! The fleet API for one person's kubeconfig: read-only, with every kind on demand.

use std::{collections::HashMap, convert::Infallible, io::Write, net::TcpListener, time::Duration};

use anyhow::Context;
use futures::StreamExt;
use seedlet::{
    Seedlet,
    fleet_api::FleetApi,
    stderr::say,
    supervisor::{SeedHandle, Status, status::Phase},
};

use super::{
    sources::{await_inventory, only_look, state_folder},
    terminal::{self, BAD, count, paint},
};
use crate::{
    cli::{FleetArgs, SourceArgs},
    config::{Authentication, Config, ConfigError},
    wiring::{Audience, Wiring},
};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub async fn run(args: FleetArgs) -> anyhow::Result<()> {
    let mut config = configure(&args)?;
    let listener = listen(&args, &mut config)?;
    let (seedlet, api) = prepare(&args.sources, &config, listener)?;
    say(format!(
        "Serving the fleet, read-only, at https://{}. In another terminal, run:",
        api.address()?
    ));
    seedlet::stderr::flush();
    writeln!(
        std::io::stdout(),
        "export KUBECONFIG={}",
        shlex::try_quote(&config.fleet.kubeconfig.to_string_lossy())?
    )?;

    let status = seedlet.status();
    let stop = async {
        tokio::select! {
            outcome = seedlet::termination() => outcome,
            never = api.serve() => match never {},
            never = show_progress(&status) => match never {},
            Err(error) = await_inventory(&status) => Err(error),
        }
    };
    seedlet.run_until(stop).await
}

pub fn configure(args: &FleetArgs) -> Result<Config, ConfigError> {
    let mut config = on_demand(&args.sources)?;
    config.fleet.strict = args.strict;
    config.fleet.memory_budget_mib = args.memory_budget.unwrap_or(config.fleet.memory_budget_mib);
    Ok(config)
}

/// A config that serves every kind of these sources to the holder of its token, and writes nothing.
pub fn on_demand(sources: &SourceArgs) -> Result<Config, ConfigError> {
    let mut config = sources.load()?;
    only_look(&mut config);
    let configured = std::mem::take(&mut config.fleet);
    let fleet = &mut config.fleet;
    fleet.on_demand = true;
    fleet.logs = true;
    fleet.authentication = Authentication::Token;
    fleet.on_demand_wait = configured.on_demand_wait;
    fleet.on_demand_idle = configured.on_demand_idle;
    fleet.memory_budget_mib = configured.memory_budget_mib;
    Ok(config)
}

pub fn prepare(sources: &SourceArgs, config: &Config, listener: TcpListener) -> anyhow::Result<(Seedlet, FleetApi)> {
    let wiring = Wiring::new(config, Audience::Person);
    let (seedlet, _, api) = wiring.add_fleet(Seedlet::new(wiring.settings.clone()), listener)?;
    Ok((sources.add_to(seedlet, &wiring, Some(&api))?, api))
}

/// Binds the port, and chooses the kubeconfig's path by it. A second fleet takes neither of the first.
fn listen(args: &FleetArgs, config: &mut Config) -> anyhow::Result<TcpListener> {
    let usual = config.fleet.listen;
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
    config.fleet.listen = address;
    config.fleet.kubeconfig = std::path::absolute(output)?;
    Ok(listener)
}

async fn show_progress(status: &Status) -> Infallible {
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
        for seed in seeds.iter().filter(|seed| seed.phase != Phase::Connecting) {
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
        if next != tally && !seeds.is_empty() && seeds.iter().all(|seed| seed.phase != Phase::Connecting) {
            tally = next;
            say(&tally);
        }
        changes.next().await;
    }
}
