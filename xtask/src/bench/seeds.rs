//! The Gardener workers.

use std::{
    collections::HashSet,
    net::TcpListener,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Context;
use seedlet_testbed::{
    Api, Daemon, Landscape, Replay,
    crds::{self, Era},
    fixtures::{
        CORE, cidrs, endpoints, installation, namespace, policy_path, registration, required, seed, seed_secret,
    },
};
use serde_json::{Value, json};

use super::{REST, mib, real, row};

/// Past the first refresh of discovery, which comes early.
const SETTLING: Duration = Duration::from_secs(70);
/// Long enough for every watch to be renewed and for discovery to be refreshed.
const IDLE: Duration = Duration::from_secs(300);
const MEASURED_AT_REST: [usize; 2] = [100, 1000];
const REPAIRS: usize = 300;
/// How many seeds start together, and whether every third is silent.
const COLD_STARTS: [(usize, bool); 4] = [(500, false), (5000, false), (5000, true), (10_000, false)];

/// Opens a watch, so that waiting costs the API server no lists. The result resolves once `count` objects pass.
async fn awaiting(
    api: &Api,
    path: String,
    count: usize,
    passes: impl Fn(&Value) -> bool,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>>> {
    let list = api.get(&format!("{path}?limit=1")).await?;
    let open = async move |version: &Value| {
        api.watch(&format!(
            "{path}?resourceVersion={}",
            version.as_str().context("no version")?
        ))
        .await
    };
    let mut version = list["metadata"]["resourceVersion"].clone();
    let mut passed = HashSet::new();
    let mut watch = open(&version).await?;
    Ok(async move {
        while passed.len() < count {
            // The API server ends a watch that falls behind.
            let Some(line) = watch.line().await? else {
                watch = open(&version).await?;
                continue;
            };
            let object = serde_json::from_slice::<Value>(&line)?["object"].take();
            anyhow::ensure!(object["kind"] != "Status", "{object}");
            version = object["metadata"]["resourceVersion"].clone();
            passed.extend(passes(&object).then(|| object["metadata"]["uid"].to_string()));
        }
        Ok(())
    })
}

fn daemon(binary: &Path, garden: &Landscape) -> anyhow::Result<Daemon> {
    let daemon = Daemon::new(binary, "")?;
    daemon
        .folder
        .write("garden.yaml", garden.cluster.kubeconfig("seedlet")?.to_string())?;
    Ok(daemon)
}

async fn garden_with_extension() -> anyhow::Result<Landscape> {
    let garden = Landscape::garden(Era::Old, &[]).await?;
    let resources = ["ControlPlane", "Infrastructure", "Worker"].map(|kind| (kind, "aws"));
    garden.apply(registration("aws", &resources)).await?;
    Ok(garden)
}

/// Adds Seeds, each with one ControllerInstallation.
async fn add_seeds(garden: &Landscape, kubeconfigs: Vec<Value>) -> anyhow::Result<()> {
    let objects = kubeconfigs.into_iter().enumerate().flat_map(|(number, kubeconfig)| {
        let name = format!("seed-{number}");
        [
            seed_secret(&name, &kubeconfig),
            seed(&name, Era::Old),
            installation("aws", &name),
        ]
    });
    garden.load(objects).await
}

/// Returns the daemon once `live` installations have their `Required` condition.
async fn converge(binary: &Path, garden: &Landscape, live: usize, fleet: &str) -> anyhow::Result<Daemon> {
    let path = format!("{CORE}/controllerinstallations");
    let converged = awaiting(garden, path, live, |installation| !required(installation).is_null()).await?;
    let mut daemon = daemon(binary, garden)?;
    let started = Instant::now();
    daemon.spawn(&["run"])?;
    converged.await?;
    let cpu = daemon.process()?.usage()?.cpu_seconds;
    row(
        format!("{fleet}: start to converged"),
        format!("{:.1?}, {cpu:.2} CPU s", started.elapsed()),
    );
    Ok(daemon)
}

async fn report_memory(daemon: &mut Daemon, count: usize) -> anyhow::Result<()> {
    tokio::time::sleep(REST).await;
    let usage = daemon.process()?.usage()?;
    row(
        format!("{count} seeds: RSS"),
        format!(
            "{}; peak {}; {} descriptors",
            mib(usage.resident_mib),
            mib(usage.peak_mib),
            usage.files
        ),
    );
    Ok(())
}

/// All Seeds name one API server, which has the extension CRDs and no Shoot.
pub async fn many_seeds(binary: &Path) -> anyhow::Result<()> {
    let shared = Landscape::start(crds::seed(Era::Old)).await?;
    for count in [3, 100, 1000] {
        let garden = garden_with_extension().await?;
        add_seeds(&garden, vec![shared.cluster.kubeconfig("admin")?; count]).await?;
        let mut daemon = converge(binary, &garden, count, &format!("{count} seeds")).await?;
        report_memory(&mut daemon, count).await?;
        if !MEASURED_AT_REST.contains(&count) {
            continue;
        }
        let watches = garden
            .cluster
            .requests("seedlet")?
            .iter()
            .filter(|r| r.verb == "watch")
            .count();
        tokio::time::sleep(SETTLING).await;
        let before = garden.cluster.requests("seedlet")?.len();
        let usage = daemon.process()?.usage()?;
        tokio::time::sleep(IDLE).await;
        let share = (daemon.process()?.usage()?.cpu_seconds - usage.cpu_seconds) / IDLE.as_secs_f64();
        let requests = garden.cluster.requests("seedlet")?.len() - before;
        row(
            format!("{count} seeds: {IDLE:?} at rest"),
            format!(
                "{:.1}% of a core; {watches} garden watches opened at the start, {requests} garden requests",
                share * 100.0
            ),
        );
    }
    Ok(())
}

/// The garden is real, and a [`Replay`] plays the seeds.
pub async fn cold_starts(binary: &Path) -> anyhow::Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let real = Landscape::start(crds::seed(Era::Old)).await?;
    // Nothing can be written to the stand-in, so the policy must be there.
    let first = garden_with_extension().await?;
    add_seeds(&first, vec![real.cluster.kubeconfig("admin")?]).await?;
    let mut daemon = daemon(binary, &first)?;
    daemon.start().await?;
    real.await_policy("garden", Landscape::FIRST_CIDR).await?;
    drop((daemon, first));
    let replay = Replay::start(Api::clone(&real)).await?;
    let never_accepts = TcpListener::bind("127.0.0.1:0")?;
    let silent = real.cluster.kubeconfig_through(never_accepts.local_addr()?, "admin")?;
    for (count, has_silent_ones) in COLD_STARTS {
        let is_silent = |number: usize| has_silent_ones && number.is_multiple_of(3);
        let kubeconfig = |number| {
            if is_silent(number) {
                Ok(silent.clone())
            } else {
                replay.kubeconfig(number)
            }
        };
        let garden = garden_with_extension().await?;
        add_seeds(&garden, (0..count).map(kubeconfig).collect::<Result<_, _>>()?).await?;

        let live = Vec::from_iter((0..count).filter(|number| !is_silent(*number)));
        let fleet = format!("{count} seeds, {} of them silent", count - live.len());
        let mut daemon = converge(binary, &garden, live.len(), &fleet).await?;
        report_memory(&mut daemon, count).await?;
        let log = daemon.log();
        for phase in ["Unreachable", "Degraded"] {
            let lines = log.lines().filter(|line| line.contains(phase));
            let words: HashSet<_> = lines.flat_map(|line| line.split(['"', '=', ' '])).collect();
            let wronged = live.iter().filter(|number| words.contains(&*format!("seed-{number}")));
            row(format!("{fleet}: live ones that were ever {phase}"), wronged.count());
        }
    }
    Ok(())
}

pub async fn many_namespaces(binary: &Path) -> anyhow::Result<()> {
    let garden = Landscape::garden(Era::Old, &[]).await?;
    let path = "/apis/networking.k8s.io/v1/networkpolicies";
    garden.add_seed("a", &garden.cluster.kubeconfig("admin")?).await?;
    let mut daemon = daemon(binary, &garden)?;
    daemon.start().await?;
    for (round, count) in [200, 2000].into_iter().enumerate() {
        garden
            .load((1..count).map(|number| namespace(&format!("shoot-{number}"), "shoot")))
            .await?;
        // This also refills the client's burst.
        tokio::time::sleep(REST).await;
        daemon.await_settled("a").await?;
        tokio::time::sleep(REST).await;
        let address = format!("10.0.1.{round}");
        let before = daemon.process()?.usage()?.cpu_seconds;
        let followed = awaiting(&garden, path.into(), count, |policy| {
            cidrs(policy).starts_with(&address)
        })
        .await?;
        let started = Instant::now();
        garden.apply(endpoints(&[&address])).await?;
        followed.await?;
        let cpu = daemon.process()?.usage()?.cpu_seconds - before;
        row(
            format!("{count} namespaces: address change to last policy"),
            format!(
                "{:.2?}, {:.2} CPU ms a write",
                started.elapsed(),
                cpu * 1000.0 / real(count)
            ),
        );

        let before = daemon.process()?.usage()?.cpu_seconds;
        for number in 0..REPAIRS {
            let repaired = awaiting(&garden, path.into(), 1, |policy| !cidrs(policy).is_empty()).await?;
            let policy = policy_path(&format!("shoot-{}", 1 + number % 100), Era::Old);
            garden.patch(&policy, json!({"spec": {"egress": null}})).await?;
            repaired.await?;
        }
        let cpu = daemon.process()?.usage()?.cpu_seconds - before;
        row(
            format!("{count} namespaces: one repair at a time"),
            format!("{:.2} CPU ms", cpu * 1000.0 / real(REPAIRS)),
        );
    }
    Ok(())
}
