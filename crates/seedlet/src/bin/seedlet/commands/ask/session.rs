//! A fleet to ask: a running one, or one that is served in this process for as long as the question takes.

use std::{
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, bail};
use indicatif::ProgressBar;
use seedlet::supervisor::{Status, status::Phase};
use seedlet_fleet_client::{Fleet, Gap, PATIENCE, Scope};

use super::args::FleetChoice;
use crate::commands::{
    fleet,
    sources::{TEMPORARY_PREFIX, await_inventory_with_notes},
};

const TICK: Duration = Duration::from_millis(100);

pub struct Session {
    pub fleet: Fleet,
    /// Set if the fleet runs in another process.
    pub kubeconfig: Option<PathBuf>,
}

pub async fn with<T>(choice: &FleetChoice, ask: impl AsyncFnOnce(Session) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let scope = Scope {
        namespace: choice.namespace.clone(),
        selector: choice.selector.clone().unwrap_or_default(),
    };
    if let Some(kubeconfig) = choice.running_fleet() {
        let fleet = Fleet::connect(&kubeconfig, scope).await?;
        let kubeconfig = Some(kubeconfig);
        return Box::pin(ask(Session { fleet, kubeconfig })).await;
    }
    let sources = choice.sources();
    let folder = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .tempdir()
        .context("cannot make a temporary folder")?;
    let mut config = fleet::on_demand(&sources)?;
    config.fleet.on_demand_wait = PATIENCE;
    config.fleet.state_dir = Some(folder.path().join("state"));
    config.fleet.kubeconfig = folder.path().join("fleet.yaml");
    let (seedlet, api) = fleet::prepare(&sources, &config, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?)?;
    let status = seedlet.status();
    let mut warmed_up = api.warmed_up();
    let question = async {
        await_seeds(&status).await?;
        warmed_up
            .wait_for(|is_warm| *is_warm)
            .await
            .context("the fleet API has stopped")?;
        let fleet = Fleet::connect(&config.fleet.kubeconfig, scope).await?;
        Box::pin(ask(Session {
            fleet,
            kubeconfig: None,
        }))
        .await
    };
    let serve_it = async {
        tokio::select! {
            outcome = question => outcome,
            never = api.serve() => match never {},
        }
    };
    Box::pin(seedlet.run_until(Box::pin(serve_it))).await
}

/// Waits until each seed has connected or failed. Fails if none has connected.
async fn await_seeds(status: &Status) -> anyhow::Result<()> {
    await_inventory_with_notes(status).await?;
    let progress = ProgressBar::new_spinner();
    let have_answered = |status: &Status| {
        let seeds = status.seeds();
        let waiting = seeds.iter().filter(|seed| seed.phase().0 == Phase::Connecting).count();
        // A plugin may be prompting.
        if !seedlet::client_map::are_plugins_running() {
            progress.set_message(format!(
                "connecting: {} of {} seeds have answered",
                seeds.len() - waiting,
                seeds.len()
            ));
        }
        (waiting == 0).then_some(seeds)
    };
    let seeds = status.wait_for(have_answered).await;
    progress.finish_and_clear();
    if seeds.iter().all(|seed| seed.connection().is_none()) {
        for seed in &seeds {
            seedlet::stderr::say(format!("  {}: {}", seed.name(), seed.phase().1));
        }
        bail!("no seed can be reached");
    }
    Ok(())
}

impl Session {
    /// Shows on a terminal how far `work` has come.
    pub async fn with_progress<T>(&self, work: impl Future<Output = T>) -> T {
        let progress = ProgressBar::new_spinner();
        let show = async {
            loop {
                tokio::time::sleep(TICK).await;
                progress.set_message(format!("{} objects read", self.fleet.rows_read()));
                progress.tick();
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = show => never,
        };
        progress.finish_and_clear();
        outcome
    }

    /// A mistyped namespace would read as a healthy one.
    pub async fn check_the_namespace(&self) {
        if let Some(namespace) = self.fleet.unknown_namespace().await {
            self.fleet.note(Gap {
                seed: None,
                reason: format!("no seed has the namespace {namespace}"),
            });
        }
    }
}
