//! A fleet to ask: a running one, or one that is served in this process for as long as the question takes.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use seedlet::{
    Seedlet,
    client_map::{ClientSettings, Selector},
    fleet_store::{SEED_LABEL, Store},
    supervisor::{SeedHandle, Status},
};
use seedlet_history::History;
use seedlet_questions::{
    Client, PATIENCE, Scope,
    problems::{Monitor, Options, Schedule},
};
use tokio_util::task::AbortOnDropHandle;

use super::args::FleetChoice;
use crate::{
    commands::{exclusions, past, source_flags::await_inventory_with_notes, terminal},
    diagnosis::{self, client_of},
    process::Descriptors,
    sources::{Audience, Views},
};

const TICK: Duration = Duration::from_millis(100);

pub struct Fleet {
    pub client: Client,
    pub scope: Scope,
    pub place: Place,
    /// For `problems`, from the config.
    pub options: Options,
}

pub enum Place {
    /// In another process, which this kubeconfig leads to.
    Running(PathBuf),
    Here(Status),
}

pub async fn with<T>(
    choice: &FleetChoice,
    at: Option<Timestamp>,
    ask: impl AsyncFnOnce(Fleet) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut scope = Scope {
        namespace: choice.namespace.clone(),
        selector: choice.selector.clone().unwrap_or_default(),
        exclude: choice.exclude.clone(),
        with_aliases: choice.all_contexts,
    };
    let (client, place, options) = match choice.running_fleet() {
        Some(kubeconfig) => (
            Client::connect(&kubeconfig).await?,
            Place::Running(kubeconfig),
            Options::default(),
        ),
        None if at.is_some() => {
            let config = choice.sources().config()?;
            let status = Seedlet::new(ClientSettings::default()).status();
            let store = past::open(choice.history.as_ref(), &config)?;
            let client = client_of(diagnosis::service(&store, status.clone()));
            (client, Place::Here(status), config.problems.options())
        }
        None => {
            // The supervisor leaves them out.
            scope.exclude.clear();
            return Box::pin(dial(choice, scope, ask)).await;
        }
    };
    let client = at.into_iter().fold(client, Client::at);
    Box::pin(ask(Fleet {
        client,
        scope,
        place,
        options,
    }))
    .await
}

async fn dial<T>(
    choice: &FleetChoice,
    scope: Scope,
    ask: impl AsyncFnOnce(Fleet) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let (mut sources, config) = choice.sources().load(Views::Taken)?;
    let mut store = config.fleet.store_settings();
    sources.read_only = true;
    sources.client.connect_timeout = choice.connect_timeout().unwrap_or(sources.client.connect_timeout);
    store.on_demand.wait = PATIENCE;
    store.on_demand.namespace.clone_from(&scope.namespace);
    let sources = sources.dial(Audience::Person, &Descriptors::share_out(false));
    let store = Store::new(store);
    let seedlet = sources.add_to(sources.seedlet().worker(store.worker()), Views::Taken);
    let seedlet = exclusions::apply_with(seedlet, &choice.exclude, scope.selector.clone());
    let status = seedlet.status();
    // A config may be of a daemon that runs elsewhere.
    if let Some(folder) = choice
        .history
        .clone()
        .or(config.history.path.clone().filter(|path| path.exists()))
    {
        History::read(folder, &store)?;
    }
    let service = diagnosis::service(&store, status.clone());
    let mut warmed_up = service.warmed_up();
    let client = client_of(service);
    let options = config.problems.options();
    let monitor = Monitor::new(&store, client.clone(), scope.clone(), options.clone());
    let _monitor = AbortOnDropHandle::new(tokio::spawn(monitor.run(Schedule::OnDemand)));
    let question = async {
        await_inventory_with_notes(&status, &choice.exclude).await?;
        await_seeds(&status).await?;
        if !choice.is_kept {
            require_a_seed(&status, &scope.selector)?;
        }
        warmed_up
            .wait_for(|is_warm| *is_warm)
            .await
            .map(drop)
            .context("the fleet API has stopped")?;
        let place = Place::Here(status);
        Box::pin(ask(Fleet {
            client,
            scope,
            place,
            options,
        }))
        .await
    };
    Box::pin(seedlet.run_until(Box::pin(question))).await
}

/// Waits until each seed has connected or failed.
async fn await_seeds(status: &Status) -> anyhow::Result<()> {
    let progress = terminal::progress(status.seeds().len(), "seeds have answered");
    let have_answered = |status: &Status| {
        let seeds = status.seeds();
        let answered = seeds.iter().filter(|seed| seed.has_answered()).count();
        // A plugin may be prompting.
        if !seedlet::client_map::are_plugins_running() {
            progress.set_length(seeds.len() as u64);
            progress.set_position(answered as u64);
        }
        status.has_answered()
    };
    status.until(have_answered).await;
    progress.finish_and_clear();
    ensure!(!status.seeds().is_empty(), "the selector matches no seed");
    Ok(())
}

/// Fails if nothing is known of any.
fn require_a_seed(status: &Status, selector: &Selector) -> anyhow::Result<()> {
    let seeds = status.seeds();
    // The state of the seeds that were asked for by name is an answer.
    let are_chosen = status
        .excluded()
        .iter()
        .any(|seed| !selector.allows(SEED_LABEL, seed.name()));
    let is_unknown = |seed: &SeedHandle| seed.connection().is_none() && seed.description().health().is_none();
    if !are_chosen && seeds.iter().all(is_unknown) {
        for seed in &seeds {
            seedlet::stderr::say(format!("  {}: {}", seed.name(), seed.phase().1));
        }
        bail!("no seed can be reached");
    }
    Ok(())
}

impl Fleet {
    /// Shows on a terminal how far `ask` has come.
    pub async fn with_progress<T>(&self, ask: impl AsyncFnOnce(&Client, &Scope) -> T) -> T {
        let style = ProgressStyle::with_template("{spinner} {pos} objects read");
        let progress = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
        progress.enable_steady_tick(TICK);
        let counter = progress.clone();
        let client = self.client.clone().with_progress(move |rows| counter.inc(rows as u64));
        let outcome = Box::pin(ask(&client, &self.scope)).await;
        progress.finish_and_clear();
        outcome
    }
}
