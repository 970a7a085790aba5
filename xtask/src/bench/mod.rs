//! Drives the release binary from outside, with default settings, and prints Markdown tables.

mod contexts;
mod history;
mod hostile;
mod kinds;
mod pods;
mod problems;
mod programs;
mod questions;
mod reads;
mod scale;
mod seeds;
mod shoots;
mod wan;
mod watch;

use std::{
    fmt::Display,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::ValueEnum;
use seedlet_testbed::{Api, Daemon, eventually_within};
use serde_json::Value;

/// For the allocator to give back what it can, as the peers were allowed too.
const REST: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(1200);

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: all but peer]
    suites: Vec<Suite>,
    /// For the suite peer: another local server that serves Pods
    #[arg(long, value_name = "FILE", requires = "peer_pid")]
    peer_kubeconfig: Option<PathBuf>,
    /// Its process id
    #[arg(long, value_name = "PID")]
    peer_pid: Option<u32>,
    /// Measure this binary instead of building one
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Suite {
    /// 15,000 Pods on three real API servers
    Pods,
    /// The delay of watch events
    Watch,
    /// 15,000 and 150,000 varied Pods from the generator
    Varied,
    /// A million of them
    Million,
    /// The daemon's diagnosis of 150,000 Pods
    Problems,
    /// The recorder, a warm restart, and reads of ten million changes
    History,
    /// 3, 100 and 1,000 seeds with all workers
    Seeds,
    /// Up to 10,000 that start together, played by a stand-in
    Thousands,
    /// What ConfigMaps, Events, Nodes, CRDs and Shoots take in the cache
    Kinds,
    /// 200 and 2,000 shoot namespaces on one seed
    Namespaces,
    /// `seedlet fleet` against a loop of kubectl
    Contexts,
    /// The same over slow links, with cuts and new tokens
    Wan,
    /// Costly, stalled and vanishing readers beside a supervisor
    Hostile,
    /// The proxy that programs run behind
    Programs,
    /// What 1,000 Shoots cost the garden
    Shoots,
    /// The reads of the suite pods, against --peer-kubeconfig
    Peer,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    // The generator and the readers must be fast too.
    if cfg!(debug_assertions) {
        return Err(std::process::Command::new(crate::cargo::build("xtask", true)?)
            .args(std::env::args_os().skip(1))
            .exec()
            .into());
    }
    let binary = options.binary.map_or_else(
        || crate::cargo::build("seedlet", true),
        |path| Ok(std::path::absolute(path)?),
    )?;
    let wanted = |suite: &&Suite| {
        options.suites.contains(suite)
            || (options.suites.is_empty() && (**suite != Suite::Peer || options.peer_pid.is_some()))
    };
    for suite in Suite::value_variants().iter().filter(wanted) {
        println!("\n## {suite:?}\n\n| Measure | Result |\n|---|---|");
        match suite {
            Suite::Pods => pods::run(&binary).await,
            Suite::Watch => watch::run(&binary).await,
            Suite::Varied => scale::run(&binary, &[3, 30]).await,
            Suite::Million => scale::run(&binary, &[200]).await,
            Suite::Problems => problems::run(&binary).await,
            Suite::History => history::run(&binary).await,
            Suite::Seeds => seeds::many_seeds(&binary).await,
            Suite::Thousands => seeds::cold_starts(&binary).await,
            Suite::Kinds => kinds::run(&binary).await,
            Suite::Namespaces => seeds::many_namespaces(&binary).await,
            Suite::Contexts => contexts::run(&binary).await,
            Suite::Wan => wan::run(&binary).await,
            Suite::Hostile => hostile::run(&binary).await,
            Suite::Programs => programs::run(&binary).await,
            Suite::Shoots => shoots::run(&binary).await,
            Suite::Peer => {
                let (file, id) = options
                    .peer_kubeconfig
                    .as_ref()
                    .zip(options.peer_pid)
                    .context("the suite peer needs --peer-kubeconfig")?;
                row(
                    "RSS before the reads",
                    mib(seedlet_testbed::Usage::of(id)?.resident_mib),
                );
                reads::measure("peer", &Api::connect(&std::fs::read(file)?, None).await?, id, true)
                    .await
                    .map(drop)
            }
        }?;
    }
    Ok(())
}

fn row(measure: impl Display, result: impl Display) {
    println!("| {measure} | {result} |");
}

fn mib(value: f64) -> String {
    format!("{value:.1} MiB")
}

fn real(count: usize) -> f64 {
    u32::try_from(count).map_or(f64::INFINITY, f64::from)
}

/// Writes `seeds/seed-N` for each kubeconfig.
fn list_seeds(daemon: &Daemon, kubeconfigs: impl IntoIterator<Item = Value>) -> anyhow::Result<()> {
    kubeconfigs
        .into_iter()
        .enumerate()
        .try_for_each(|(number, mut kubeconfig)| {
            let name = format!("seed-{number}");
            kubeconfig["contexts"][0]["name"] = name.clone().into();
            kubeconfig["current-context"] = name.clone().into();
            daemon
                .folder
                .write(&format!("seeds/{name}"), kubeconfig.to_string())
                .map(drop)
        })
}

/// Starts a daemon that caches the Pods of these seeds, and waits until it has `count`.
async fn serve_pods(binary: &Path, kubeconfigs: Vec<Value>, count: usize) -> anyhow::Result<Daemon> {
    let mut daemon = Daemon::new(
        binary,
        "sources = [{ kind = 'kubeconfig', path = 'seeds' }]\nfleet.resources = ['pods']",
    )?;
    list_seeds(&daemon, kubeconfigs)?;
    daemon.start().await?;
    await_pods(&daemon, count).await?;
    Ok(daemon)
}

async fn await_pods(daemon: &Daemon, count: usize) -> anyhow::Result<()> {
    eventually_within(PATIENCE, async || {
        let cached = daemon
            .metric(r#"seedlet_cache_objects{resource="pods",version="v1"}"#)
            .await?;
        ensure!((cached - real(count)).abs() < 0.5, "{cached} Pods are cached");
        Ok(())
    })
    .await
}
