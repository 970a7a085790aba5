//! What the programs' proxy costs.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use seedlet_testbed::{Api, Cluster, Daemon, eventually};

use super::{REST, list_seeds, mib, reads::drain, real, row};

const SEEDS: usize = 100;
const READS: usize = 2001;
const OBJECT: &str = "/api/v1/namespaces/default";
const SOURCE: &str = "sources = [{ kind = 'kubeconfig', path = 'seeds' }]\n";
/// The benchmark is the client, and takes each program's kubeconfig.
const PROGRAM: &str =
    "programs = [{ name = 'idle', command = ['sh', '-c', 'ln -s $KUBECONFIG {seed}; exec sleep 3600'] }]";

pub async fn run(binary: &Path) -> anyhow::Result<()> {
    let cluster = Cluster::start().await?;
    let without = start(binary, &cluster, "").await?.process()?.usage()?.resident_mib;
    let mut daemon = start(binary, &cluster, PROGRAM).await?;
    let per_program =
        |daemon: &mut Daemon| anyhow::Ok((daemon.process()?.usage()?.resident_mib - without) / real(SEEDS));
    row(format!("{SEEDS} seeds without a program: RSS"), mib(without));
    row(
        "each program that sends nothing",
        format!("{:.3} MiB", per_program(&mut daemon)?),
    );

    let mut clients = Vec::new();
    for number in 0..SEEDS {
        let kubeconfig = daemon.folder.join(format!("seed-{number}"));
        let client = eventually(async || Api::connect(&std::fs::read(&kubeconfig)?, None).await).await?;
        clients.push((client.watch("/api/v1/namespaces?resourceVersion=0").await?, client));
    }
    tokio::time::sleep(REST).await;
    row(
        "each program with an idle watch",
        format!("{:.3} MiB", per_program(&mut daemon)?),
    );

    let direct = cluster.api().await?;
    let (_, proxied) = clients.first().context("no program")?;
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..READS {
        for (api, times) in [&direct, proxied].into_iter().zip(&mut times) {
            let started = Instant::now();
            drain(api, OBJECT, "application/json").await?;
            times.push(started.elapsed());
        }
    }
    let [direct, proxied] = times.map(median);
    row(
        "a get",
        format!(
            "{direct:.2?} direct, {proxied:.2?} proxied: {:.2?} added",
            proxied.saturating_sub(direct)
        ),
    );
    Ok(())
}

async fn start(binary: &Path, cluster: &Cluster, programs: &str) -> anyhow::Result<Daemon> {
    let mut daemon = Daemon::new(binary, &format!("{SOURCE}{programs}"))?;
    list_seeds(&daemon, vec![cluster.kubeconfig("admin")?; SEEDS])?;
    daemon.start().await?;
    for number in 0..SEEDS {
        daemon.await_settled(&format!("seed-{number}")).await?;
    }
    ensure!(daemon.seeds().await?.len() == SEEDS, "seeds are missing");
    tokio::time::sleep(REST).await;
    Ok(daemon)
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
