//! Readers that do their worst, beside a supervisor that has work to do.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use futures::future::{join_all, try_join_all};
use seedlet_testbed::{
    Api, Daemon, Generator, Landscape,
    crds::Era,
    fixtures::{namespace, policy_path},
    pods::Mix,
};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{await_pods, list_seeds, mib, reads::drain, row};

const SEEDS: u64 = 3;
const NAMESPACES: usize = 40;
/// For the heap and all other private mappings. Beyond it an allocation fails, and the process ends.
const MEMORY_CAP_KIB: u32 = 768 << 10;
const CRASHING: &str = "/api/v1/pods?fieldSelector=seedlet.dev/status=CrashLoopBackOff";
const NOT_AN_IMAGE: &str = "/api/v1/pods?fieldSelector=seedlet.dev/image!=a/b";
const CONFIG: &str = "
sources = [{ kind = 'gardener' }, { kind = 'kubeconfig', path = 'seeds' }]
coordination.enabled = true
fleet = { resources = [{ name = 'pods', seeds = ['seed-*'] }], stall_timeout = '2s' }";

pub async fn run(binary: &Path) -> anyhow::Result<()> {
    let generator = Generator::start(Mix::Uniform, 5000).await?;
    let garden = Landscape::garden(Era::Old, &[]).await?;
    garden.add_seed("a", &garden.cluster.kubeconfig("admin")?).await?;
    garden
        .load((0..NAMESPACES).map(|number| namespace(&format!("shoot-{number}"), "shoot")))
        .await?;

    let mut daemon = Daemon::new("sh", CONFIG)?;
    daemon
        .folder
        .write("garden.yaml", garden.cluster.kubeconfig("seedlet")?.to_string())?;
    let seeds: Vec<_> = (0..SEEDS)
        .map(|seed| generator.kubeconfig(seed))
        .collect::<Result<_, _>>()?;
    list_seeds(&daemon, seeds.clone())?;
    let capped = format!(r#"ulimit -d {MEMORY_CAP_KIB} && exec "$0" run"#);
    daemon.spawn(&["-c", &capped, binary.to_str().context("the binary's path is no text")?])?;
    await_pods(&daemon, 15_000).await?;
    daemon.await_settled("a").await?;

    let quiet = repairs(&garden).await?;
    row("a repair, quiet", format!("{quiet:.1?}"));
    let readers = try_join_all((0..100).map(|_| daemon.fleet_api("fleet"))).await?;
    let started = jiff::Timestamp::now();
    let mut slowest_probe = Duration::ZERO;
    let loaded = tokio::select! {
        median = repairs(&garden) => median?,
        failure = harass(&readers) => return Err(failure),
        failure = come_and_go(&daemon, &seeds) => return Err(failure),
        failure = probe(&daemon, &mut slowest_probe) => return Err(failure),
    };
    row(
        "a repair, beside the readers",
        format!("{loaded:.1?}, {:.1} times", loaded.div_duration_f64(quiet)),
    );
    row(
        "longest gap between renewals, of 1 s",
        format!("{:.2?}", longest_gap(&garden, started)?),
    );
    row("slowest /healthz", format!("{slowest_probe:.1?}"));
    row("peak RSS", mib(daemon.process()?.usage()?.peak_mib));
    Ok(())
}

/// The median time from the deletion of a policy to its return. Each is deleted once, to stay below the repair limit.
async fn repairs(garden: &Landscape) -> anyhow::Result<Duration> {
    let mut times = Vec::new();
    for number in 0..NAMESPACES {
        sleep(Duration::from_millis(500)).await;
        let path = policy_path(&format!("shoot-{number}"), Era::Old);
        let (policies, _) = path.rsplit_once('/').context("no collection")?;
        let mut watch = garden.watch(&format!("{policies}?resourceVersion=0")).await?;
        watch.event().await?;
        let started = Instant::now();
        garden.delete(&path).await?;
        while watch.event().await?["type"] != "ADDED" {}
        times.push(started.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2])
}

/// Each reader keeps a watch with a costly selector and one that it never reads, and abandons costly lists.
async fn harass(readers: &[Api]) -> anyhow::Error {
    let watch_for_ever = async |api: &Api| loop {
        let Ok(mut watch) = api.watch(CRASHING).await else {
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        while let Ok(Some(_)) = watch.line().await {}
    };
    let stall_for_ever = async |api: &Api| loop {
        let _unread = api.watch("/api/v1/pods").await;
        sleep(Duration::from_secs(10)).await;
    };
    let abandon_for_ever = async |api: &Api| loop {
        let turn = sleep(Duration::from_secs(1));
        let _ = timeout(Duration::from_secs(1), drain(api, NOT_AN_IMAGE, "application/json")).await;
        turn.await;
    };
    tokio::join!(
        join_all(readers.iter().map(watch_for_ever)),
        join_all(readers.iter().map(stall_for_ever)),
        join_all(readers.iter().take(60).map(abandon_for_ever)),
    );
    anyhow::anyhow!("the readers have stopped")
}

/// Takes all seeds but one away, and brings them back.
async fn come_and_go(daemon: &Daemon, seeds: &[Value]) -> anyhow::Error {
    let round = async || {
        sleep(Duration::from_secs(4)).await;
        for number in 1..SEEDS {
            std::fs::remove_file(daemon.folder.join(format!("seeds/seed-{number}")))?;
        }
        sleep(Duration::from_secs(4)).await;
        list_seeds(daemon, seeds.to_vec())
    };
    loop {
        if let Err(failure) = round().await {
            return failure;
        }
    }
}

async fn probe(daemon: &Daemon, slowest: &mut Duration) -> anyhow::Error {
    loop {
        let started = Instant::now();
        if let Err(failure) = daemon.admin_get("/healthz").await {
            return failure.context(daemon.log().lines().last().unwrap_or_default().to_owned());
        }
        *slowest = started.elapsed().max(*slowest);
        sleep(Duration::from_millis(100)).await;
    }
}

fn longest_gap(garden: &Landscape, since: jiff::Timestamp) -> anyhow::Result<Duration> {
    let writes = garden.cluster.writes("seedlet")?;
    let renewals: Vec<_> = writes
        .iter()
        .filter(|write| write.is_lease() && write.at >= since)
        .collect();
    ensure!(renewals.len() > 1, "the Lease was not renewed");
    let gaps = renewals
        .windows(2)
        .map(|pair| pair[1].at.duration_since(pair[0].at).unsigned_abs());
    Ok(gaps.max().unwrap_or_default())
}
