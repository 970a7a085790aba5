//! What the recorder costs, what a restart fetches, and how fast a long history is read.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use rusqlite::Connection;
use seedlet_testbed::{
    Cluster, Daemon, Generator, Relay, Usage, eventually_within,
    pods::{Mix, pod, stored_pod},
};
use serde_json::json;

use super::{PATIENCE, REST, await_pods, contexts::median, list_seeds, mib, questions, real, row};

const PODS: usize = 5000;
const CHANGES: usize = 100_000;
const PER_SECOND: u32 = 2000;
/// The recorded changes are repeated this often, each time an hour earlier.
const COPIES: i64 = 100;
const HOUR: i64 = 3_600_000;
const CACHING: &str = "sources = [{ kind = 'kubeconfig', path = 'seeds' }]\nfleet.resources = ['pods']";
const RECORDING: &str = "history = { path = 'history', max_size_mib = 8192 }";

pub async fn run(binary: &Path) -> anyhow::Result<()> {
    let generator = Generator::start(Mix::Varied, PODS as u64).await?;
    let mut follower = start(binary, generator.kubeconfig(0)?, "", PODS).await?;
    let (following, resident) = load(&mut follower, &generator).await?;
    drop(follower);

    let mut daemon = start(binary, generator.kubeconfig(0)?, RECORDING, PODS).await?;
    let database = Connection::open(daemon.folder.join("history/history.db"))?;
    let number = |sql: &str| database.query_row(sql, [], |row| row.get::<_, i64>(0));
    let bytes = || number("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size");
    let before = bytes()?;
    let (recording, with_the_recorder) = load(&mut daemon, &generator).await?;
    let killed = Timestamp::now().as_millisecond();
    daemon.process()?.kill();
    let more = (recording / following - 1.0) * 100.0;
    row(
        "CPU for 100,000 changes, 2,000 a second",
        format!("{following:.1} s to follow, {recording:.1} s to record: {more:.0}% more"),
    );
    row("RSS then", format!("{} and {}", mib(resident), mib(with_the_recorder)));
    row(
        "A Pod's status change, on disk",
        format!(
            "{} bytes",
            (bytes()? - before) / number("SELECT count(*) FROM changes WHERE role > 0")?
        ),
    );
    row(
        "Lost by kill -9",
        format!("{} ms", killed - number("SELECT max(ended) FROM runs")?),
    );

    // Without its seed, a start has only the history to go by.
    drop(generator);
    row(
        "Start to loaded, with 100,000 changes",
        format!("{:.2?}", restart(&mut daemon).await?),
    );
    daemon.stop().await?;
    lengthen(&database)?;
    row("Changes stored", number("SELECT count(*) FROM changes")?);
    drop(database);
    row(
        "Start to loaded, with those",
        format!("{:.2?}", restart(&mut daemon).await?),
    );
    read(&daemon, killed).await?;
    drop(daemon);
    fetched_by_a_restart(binary).await
}

async fn start(binary: &Path, kubeconfig: serde_json::Value, config: &str, pods: usize) -> anyhow::Result<Daemon> {
    let mut daemon = Daemon::new(binary, &format!("{CACHING}\n{config}"))?;
    list_seeds(&daemon, [kubeconfig])?;
    daemon.start().await?;
    await_pods(&daemon, pods).await?;
    tokio::time::sleep(REST).await;
    Ok(daemon)
}

async fn restart(daemon: &mut Daemon) -> anyhow::Result<Duration> {
    let started = Instant::now();
    daemon.start().await?;
    await_pods(daemon, PODS).await?;
    Ok(started.elapsed())
}

/// Returns its CPU seconds and its RSS.
async fn load(daemon: &mut Daemon, generator: &Generator) -> anyhow::Result<(f64, f64)> {
    let before = daemon.process()?.usage()?.cpu_seconds;
    let mut pods = Vec::from_iter((0..PODS as u64).map(|number| stored_pod(Mix::Varied, 0, number)));
    let mut ticks = tokio::time::interval(Duration::from_secs(1) / PER_SECOND);
    for number in 0..CHANGES {
        ticks.tick().await;
        let (pod, round) = (&mut pods[number % PODS], number / PODS);
        let now = json!(format!("{:.0}", Timestamp::now()));
        pod["metadata"]["resourceVersion"] = (number + (1 << 32)).to_string().into();
        pod["metadata"]["managedFields"][1]["time"] = now.clone();
        pod["status"]["containerStatuses"][0]["ready"] = (round % 2 == 1).into();
        pod["status"]["conditions"][0]["status"] = if round % 2 == 1 { "True" } else { "False" }.into();
        pod["status"]["conditions"][0]["lastTransitionTime"] = now;
        generator.emit(format!("{{\"type\":\"MODIFIED\",\"object\":{pod}}}\n"));
    }
    let Usage {
        cpu_seconds,
        resident_mib,
        ..
    } = daemon.process()?.usage()?;
    Ok((cpu_seconds - before, resident_mib))
}

/// Recording ten million changes would take over an hour. Each copy begins with whole states, and so stands alone.
fn lengthen(database: &Connection) -> anyhow::Result<()> {
    database.execute_batch("PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000; CREATE TEMP TABLE once AS SELECT * FROM changes; DELETE FROM changes")?;
    let columns = "not_before, role, version, depth, checksum, content";
    let copy = format!(
        "INSERT INTO changes (object, time, {columns}) SELECT object, time - ?, {columns} FROM once ORDER BY id"
    );
    for hours in (0..COPIES).rev() {
        database.execute(&copy, [hours * HOUR])?;
    }
    let earlier = (COPIES - 1) * HOUR;
    Ok(database.execute_batch(&format!(
        "UPDATE runs SET began = began - {earlier} WHERE id = 1; UPDATE parts SET began = began - {earlier};
         UPDATE headings SET time = time - {earlier}; PRAGMA wal_checkpoint(TRUNCATE)"
    ))?)
}

async fn read(daemon: &Daemon, end: i64) -> anyhow::Result<()> {
    let api = daemon.fleet_api("fleet").await?;
    let hours = std::cell::Cell::new(0);
    let past = median(async || {
        hours.set(hours.get() + 7);
        let time = Timestamp::from_millisecond(end - hours.get() * HOUR - 10_000)?;
        let started = Instant::now();
        anyhow::ensure!(
            !api.list(&format!("/at/{time}/api/v1/namespaces/ns-1/pods"))
                .await?
                .is_empty()
        );
        Ok(started.elapsed())
    });
    row("One namespace at a past time", format!("{:.2?}", past.await?));
    let words = ["changes", "--fleet", "fleet.yaml", "-n", "ns-1", "--since", "1h"];
    row(
        "changes --since 1h in it",
        format!(
            "{:.2?}",
            median(async || questions::time(daemon, &words, 1).await).await?
        ),
    );
    Ok(())
}

/// From a real API server, on which first none and then a hundredth of the Pods change meanwhile.
async fn fetched_by_a_restart(binary: &Path) -> anyhow::Result<()> {
    const COUNT: u64 = 2000;
    let cluster = Cluster::start().await?;
    let api = cluster.api().await?;
    let pods = Vec::from_iter((0..COUNT).map(|number| pod(Mix::Uniform, 0, number)));
    let namespaces =
        std::collections::BTreeSet::from_iter(pods.iter().filter_map(|pod| pod["metadata"]["namespace"].as_str()));
    api.apply_all(
        namespaces
            .into_iter()
            .map(|name| seedlet_testbed::fixtures::namespace(name, "")),
    )
    .await?;
    api.load(pods.clone()).await?;
    let relay = Relay::start(cluster.address()).await?;
    let mut daemon = start(
        binary,
        cluster.kubeconfig_through(relay.address, "seedlet")?,
        RECORDING,
        pods.len(),
    )
    .await?;
    let first = relay.bytes();
    for changed in [0, pods.len() / 100] {
        daemon.stop().await?;
        for mut pod in pods.iter().take(changed).cloned() {
            pod["metadata"]["labels"]["changed"] = "true".into();
            api.apply(pod).await?;
        }
        tokio::time::sleep(Duration::from_secs(60)).await;
        let before = relay.bytes();
        daemon.start().await?;
        eventually_within(PATIENCE, async || {
            daemon.fleet_api("fleet").await?.list("/api/v1/pods?limit=1").await
        })
        .await?;
        tokio::time::sleep(REST).await;
        let fetched = relay.bytes() - before;
        row(
            format!("Fetched by a restart after a minute, with {changed} of {COUNT} Pods changed"),
            format!(
                "{} KB, {:.1}% of the first sync",
                fetched / 1000,
                real(fetched) / real(first) * 100.0
            ),
        );
    }
    Ok(())
}
