//! `seedlet fleet` beside a loop of kubectl, with each context behind a slow link of its own.

use std::{
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use seedlet_testbed::{
    Api, Cluster, Daemon, Lines, Relay, eventually, eventually_within,
    fixtures::{self, namespace},
    pods::{Mix, pod},
};
use serde_json::json;

use super::{
    PATIENCE, REST,
    contexts::{self, Question},
    list_seeds, real, row,
};

const CONTEXTS: usize = 20;
const PODS: usize = 2000;
const ROUND_TRIP: Duration = Duration::from_millis(50);
const BYTES_PER_SECOND: u32 = 20_000_000 / 8;
const ONE_APP: Question = ("app=app-1", CONTEXTS * PODS / 100);

/// All contexts name one API server.
struct Wan {
    cluster: Cluster,
    links: Vec<Relay>,
    daemon: Daemon,
}

#[derive(Clone, Copy)]
struct Cost {
    time: Duration,
    bytes: usize,
}

pub async fn run(binary: &Path) -> anyhow::Result<()> {
    let mut wan = Wan::start(binary).await?;
    // Fills kubectl's discovery cache, which is not counted against it.
    wan.loop_for_one_app().await?;
    let theirs = wan.cost_of(wan.loop_for_everything()).await?;
    row("20 kubectl get pods -A -o json", theirs);

    let listen = wan.daemon.fleet.address.to_string();
    wan.daemon
        .environment
        .push(("SEEDLET_FLEET__ON_DEMAND_WAIT".into(), "10m".into()));
    let before = wan.bytes();
    let started = Instant::now();
    wan.daemon.spawn(&[
        "fleet",
        "--kubeconfig",
        "seeds",
        "--output",
        "fleet.yaml",
        "--listen",
        &listen,
    ])?;
    let (fleet, version) = wan.first_sync().await?;
    let ours = Cost {
        time: started.elapsed(),
        bytes: wan.bytes() - before,
    };
    row("seedlet fleet: start to synced", ours);
    let time_ratio = ours.time.div_duration_f64(theirs.time);
    row(
        "against the loop",
        format!(
            "{:.2} times the bytes, {time_ratio:.2} times the time",
            real(ours.bytes) / real(theirs.bytes)
        ),
    );

    let of_the_loop = contexts::median(async || wan.loop_for_one_app().await).await?;
    let of_the_fleet = contexts::median(async || contexts::time([wan.daemon.kubectl()], ONE_APP).await).await?;
    let ratio = of_the_fleet.div_duration_f64(of_the_loop);
    row(
        "one app again",
        format!("{of_the_fleet:.2?} against the loop's {of_the_loop:.2?}: {ratio:.3} times"),
    );

    let mut watch = fleet.watch(&format!("/api/v1/pods?resourceVersion={version}")).await?;
    let recovery = wan.cost_of(wan.cut_and_rotate()).await?;
    let share = 100.0 * real(recovery.bytes) / real(ours.bytes);
    row(
        "every link cut, every token replaced",
        format!("{} bytes, {share:.1}% of the first sync", recovery.bytes),
    );
    row("false events", wan.events_before_a_true_one(&mut watch).await?);
    Ok(())
}

impl Wan {
    async fn start(binary: &Path) -> anyhow::Result<Self> {
        let cluster = Cluster::start().await?;
        let api = cluster.api().await?;
        api.load((0..20).map(|number| namespace(&format!("ns-{number}"), "")))
            .await?;
        api.load((0..PODS as u64).map(|number| pod(Mix::Uniform, 0, number)))
            .await?;
        let links = try_join_all((0..CONTEXTS).map(|_| Relay::start(cluster.address()))).await?;
        for link in &links {
            link.set_round_trip(ROUND_TRIP);
            link.limit_rate(Some(BYTES_PER_SECOND));
        }
        let wan = Self {
            cluster,
            links,
            daemon: Daemon::new(binary, "")?,
        };
        wan.hand_out(Cluster::TOKEN)?;
        Ok(wan)
    }

    fn hand_out(&self, token: &str) -> anyhow::Result<()> {
        let kubeconfig = |link: &Relay| {
            let mut kubeconfig = self.cluster.kubeconfig_through(link.address, "unused")?;
            kubeconfig["users"][0]["user"] = json!({"token": token});
            Ok(kubeconfig)
        };
        list_seeds(
            &self.daemon,
            self.links.iter().map(kubeconfig).collect::<anyhow::Result<Vec<_>>>()?,
        )
    }

    fn bytes(&self) -> usize {
        self.links.iter().map(Relay::bytes).sum()
    }

    async fn cost_of(&self, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<Cost> {
        let before = self.bytes();
        let started = Instant::now();
        work.await?;
        Ok(Cost {
            time: started.elapsed(),
            bytes: self.bytes() - before,
        })
    }

    async fn loop_for_one_app(&self) -> anyhow::Result<Duration> {
        contexts::time(
            (0..CONTEXTS).map(|number| contexts::kubectl_for(&self.daemon, number)),
            ONE_APP,
        )
        .await
    }

    async fn loop_for_everything(&self) -> anyhow::Result<()> {
        let list = async |number| {
            let mut kubectl = tokio::process::Command::from(contexts::kubectl_for(&self.daemon, number)?);
            let status = kubectl
                .args(["get", "pods", "-A", "-o", "json"])
                .stdout(Stdio::null())
                .status()
                .await?;
            ensure!(status.success(), "kubectl failed");
            Ok(())
        };
        try_join_all((0..CONTEXTS).map(list)).await.map(drop)
    }

    /// Returns a client for the fleet API, and the version at which every seed's Pods were there.
    async fn first_sync(&self) -> anyhow::Result<(Api, String)> {
        eventually(async || {
            self.daemon
                .log()
                .contains("20 of 20")
                .then_some(())
                .context("still connecting")
        })
        .await?;
        let fleet = self.daemon.fleet_api("fleet").await?;
        let version = eventually_within(PATIENCE, async || {
            let list = fleet.get(&format!("/api/v1/pods?labelSelector={}", ONE_APP.0)).await?;
            ensure!(
                list["items"].as_array().map(Vec::len) == Some(ONE_APP.1),
                "some seed is missing"
            );
            Ok(list["metadata"]["resourceVersion"]
                .as_str()
                .context("no version")?
                .to_owned())
        });
        let version = version.await?;
        Ok((fleet, version))
    }

    async fn cut_and_rotate(&self) -> anyhow::Result<()> {
        let watches_of = async |user: &str, wanted: usize| {
            let requests = self.cluster.requests(user)?;
            let watches = requests
                .iter()
                .filter(|request| request.verb == "watch" && request.uri.contains("/pods?"));
            (watches.count() >= wanted)
                .then_some(())
                .context("some seed has yet to watch again")
        };
        self.links.iter().for_each(Relay::cut);
        eventually(async || watches_of("token-user", CONTEXTS * 2).await).await?;
        tokio::time::sleep(REST).await;
        self.hand_out(Cluster::SECOND_TOKEN)?;
        eventually(async || watches_of("second-token-user", CONTEXTS).await).await?;
        tokio::time::sleep(REST).await;
        Ok(())
    }

    async fn events_before_a_true_one(&self, watch: &mut Lines) -> anyhow::Result<usize> {
        self.cluster
            .api()
            .await?
            .apply(fixtures::pod("ns-0/marker", "marker", "x"))
            .await?;
        let mut count = 0;
        while watch.event().await?["object"]["metadata"]["name"] != "marker" {
            count += 1;
        }
        Ok(count)
    }
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.1?}, {:.2} MB", self.time, real(self.bytes) / 1e6)
    }
}
