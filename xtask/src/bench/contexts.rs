use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use seedlet_testbed::{
    Cluster, Daemon, eventually,
    fixtures::namespace,
    pods::{Mix, pod},
};

use super::{list_seeds, load, row};

const CONTEXTS: usize = 20;
const PODS: usize = 500;

/// Runs `get pods -A` with each command at once.
async fn time(commands: impl IntoIterator<Item = anyhow::Result<Command>>) -> anyhow::Result<Duration> {
    let (commands, started) = (commands.into_iter().collect::<Result<Vec<_>, _>>()?, Instant::now());
    let runs = commands
        .into_iter()
        .map(|command| tokio::process::Command::from(command).args(["get", "pods", "-A", "--no-headers"]).output());
    let outputs = futures::future::try_join_all(runs).await?;
    let (took, rows) = (
        started.elapsed(),
        outputs.iter().map(|output| memchr::memchr_iter(b'\n', &output.stdout).count()).sum::<usize>(),
    );
    ensure!(rows == CONTEXTS * PODS, "{rows} rows: {}", String::from_utf8_lossy(&outputs[0].stderr));
    Ok(took)
}

async fn first_and_repeated(who: &str, mut run: impl AsyncFnMut() -> anyhow::Result<Duration>) -> anyhow::Result<()> {
    let first = run().await?;
    let mut repeats = [run().await?, run().await?, run().await?, run().await?, run().await?];
    repeats.sort();
    row(who, format!("first {first:.2?}, repeated {:.2?}", repeats[2]));
    Ok(())
}

/// All contexts name one API server.
pub async fn run(binary: &Path) -> anyhow::Result<()> {
    let (cluster, mut daemon) = (Cluster::start().await?, Daemon::new(binary, "")?);
    let api = cluster.api().await?;
    load(&api, (0..20).map(|number| namespace(&format!("ns-{number}"), ""))).await?;
    load(&api, (0..PODS as u64).map(|number| pod(Mix::Uniform, 0, number))).await?;
    list_seeds(&daemon, vec![cluster.kubeconfig("admin")?; CONTEXTS])?;
    let of_one = |number| {
        let mut kubectl = daemon.kubectl()?;
        kubectl.env("KUBECONFIG", daemon.folder.join(format!("seeds/seed-{number}")));
        Ok(kubectl)
    };
    first_and_repeated("20 kubectl in parallel, 500 Pods each", async || time((0..CONTEXTS).map(of_one)).await).await?;

    let (listen, started) = (daemon.fleet.address.to_string(), Instant::now());
    daemon.spawn(&["fleet", "--kubeconfig", "seeds", "--output", "fleet.yaml", "--listen", &listen])?;
    eventually(async || daemon.log().contains("20 of 20").then_some(()).context("still connecting")).await?;
    row("seedlet fleet: start to all connected", format!("{:.2?}", started.elapsed()));
    first_and_repeated("one kubectl through seedlet fleet", async || time([daemon.kubectl()]).await).await
}
