use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use seedlet_testbed::{
    Cluster, Daemon, crds, eventually,
    fixtures::namespace,
    pods::{Mix, pod},
};

use super::{list_seeds, row};

const CONTEXTS: usize = 20;
const PODS: usize = 500;

/// A label selector, and the rows that it gives in all.
pub type Question = (&'static str, usize);
const ALL: Question = ("", CONTEXTS * PODS);
const ONE_APP: Question = ("app=app-1", CONTEXTS * PODS / 100);

/// Runs `get pods -A` with each command at once.
pub async fn time(
    commands: impl IntoIterator<Item = anyhow::Result<Command>>,
    (selector, expected): Question,
) -> anyhow::Result<Duration> {
    let commands = commands.into_iter().collect::<Result<Vec<_>, _>>()?;
    let started = Instant::now();
    let runs = commands.into_iter().map(|command| {
        tokio::process::Command::from(command)
            .args(["get", "pods", "-A", "--no-headers", "-l", selector])
            .output()
    });
    let outputs = futures::future::try_join_all(runs).await?;
    let took = started.elapsed();
    let rows = outputs
        .iter()
        .map(|output| memchr::memchr_iter(b'\n', &output.stdout).count())
        .sum::<usize>();
    ensure!(
        rows == expected,
        "{rows} rows: {}",
        String::from_utf8_lossy(&outputs[0].stderr)
    );
    Ok(took)
}

pub async fn median(mut run: impl AsyncFnMut() -> anyhow::Result<Duration>) -> anyhow::Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..5 {
        times.push(run().await?);
    }
    times.sort();
    Ok(times[2])
}

/// A kubectl command line for one of the daemon's seeds.
pub fn kubectl_for(daemon: &Daemon, number: usize) -> anyhow::Result<Command> {
    let mut kubectl = daemon.kubectl()?;
    kubectl.env("KUBECONFIG", daemon.folder.join(format!("seeds/seed-{number}")));
    Ok(kubectl)
}

async fn compare(who: &str, mut run: impl AsyncFnMut(Question) -> anyhow::Result<Duration>) -> anyhow::Result<()> {
    row(format!("{who}: first"), format!("{:.2?}", run(ALL).await?));
    for (name, question) in [("repeated", ALL), ("one app in a hundred", ONE_APP)] {
        row(
            format!("{who}: {name}"),
            format!("{:.2?}", median(async || run(question).await).await?),
        );
    }
    Ok(())
}

/// All contexts name one API server.
pub async fn run(binary: &Path) -> anyhow::Result<()> {
    let cluster = Cluster::start().await?;
    let mut daemon = Daemon::new(binary, "")?;
    let api = cluster.api().await?;
    api.load((0..20).map(|number| namespace(&format!("ns-{number}"), "")))
        .await?;
    api.load((0..PODS as u64).map(|number| pod(Mix::Uniform, 0, number)))
        .await?;
    list_seeds(&daemon, vec![cluster.kubeconfig("admin")?; CONTEXTS])?;
    let of_one = |number| kubectl_for(&daemon, number);
    compare("20 kubectl in parallel", async |question| {
        time((0..CONTEXTS).map(of_one), question).await
    })
    .await?;

    let from_cold =
        async || super::questions::time(&daemon, &["problems", "--all-contexts", "--kubeconfig", "seeds"], 0).await;
    row(
        "seedlet problems, from cold",
        format!("{:.2?}", median(from_cold).await?),
    );

    let kinds = (0..200).map(|number| {
        crds::crd(
            &format!("group-{}.example.com/v1", number % 20),
            &format!("Kind{number}x"),
            true,
        )
    });
    crds::install(&api, kinds.collect()).await?;
    row("the same with 200 CRDs", format!("{:.2?}", median(from_cold).await?));

    let listen = daemon.fleet.address.to_string();
    let started = Instant::now();
    daemon.spawn(&[
        "fleet",
        "--kubeconfig",
        "seeds",
        "--output",
        "fleet.yaml",
        "--listen",
        &listen,
    ])?;
    eventually(async || {
        daemon
            .log()
            .contains("20 of 20")
            .then_some(())
            .context("still connecting")
    })
    .await?;
    row(
        "seedlet fleet: start to all connected",
        format!("{:.2?}", started.elapsed()),
    );
    compare("one kubectl through seedlet fleet", async |question| {
        time([daemon.kubectl()], question).await
    })
    .await?;
    let before = daemon.process()?.usage()?.cpu_seconds;
    time([daemon.kubectl()], ALL).await?;
    row(
        "seedlet's part in a repeated one",
        format!("{:.2} CPU s", daemon.process()?.usage()?.cpu_seconds - before),
    );
    Ok(())
}
