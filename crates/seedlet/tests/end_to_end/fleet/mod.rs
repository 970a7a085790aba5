//! The fleet API, with real clients on one side and real seeds on the other.
//!
//! These tests share two clusters. Each has a namespace of its own there, and its own relays to them.

mod access;
mod caching;
mod clients;
mod command;
mod differential;
mod forwarding;
mod like_a_seed;
mod membership;
mod protocol;
mod readers;
mod refusals;
mod secrets;
mod states;
mod store;
mod views;
mod wholeness;

use tokio::sync::OnceCell;

use crate::setup::*;

async fn clusters() -> Result<&'static [Cluster; 2]> {
    static CLUSTERS: OnceCell<[Cluster; 2]> = OnceCell::const_new();
    CLUSTERS
        .get_or_try_init(async || Ok(tokio::try_join!(Cluster::start(), Cluster::start())?.into()))
        .await
}

/// The seeds `a` and `b`, and a daemon that serves them.
struct Fleet {
    seedlet: TestDaemon,
    namespace: &'static str,
    a: Member,
    b: Member,
}

struct Member {
    cluster: &'static Cluster,
    api: Api,
    relay: Relay,
    kubeconfig: Value,
}

impl Fleet {
    /// `a` has the Pods `one` and `twin`, and `b` has `twin` and `two`. Nothing runs yet.
    async fn prepare(namespace: &'static str, config: &str) -> Result<Self> {
        let member = async |cluster: &'static Cluster, own: &str| {
            let api = cluster.api().await?;
            let (relay, kubeconfig) = relayed(cluster).await?;
            api.apply(crate::setup::namespace(namespace, "")).await?;
            api.apply_all([
                pod(&format!("{namespace}/{own}"), own, "nginx:1.27"),
                pod(&format!("{namespace}/twin"), "twin", "redis:7"),
            ])
            .await?;
            Result::<_>::Ok(Member {
                cluster,
                api,
                relay,
                kubeconfig,
            })
        };
        let [a, b] = clusters().await?;
        let seedlet = TestDaemon::new("")?;
        let fleet = Self {
            seedlet,
            namespace,
            a: member(a, "one").await?,
            b: member(b, "two").await?,
        };
        fleet.configure(config)?;
        fleet.list_seeds(&[("a", &fleet.a.kubeconfig), ("b", &fleet.b.kubeconfig)])?;
        Ok(fleet)
    }

    /// Starts with the namespace's Pods cached, and returns a client for the merged view too.
    async fn start(namespace: &'static str, config: &str) -> Result<(Self, Api)> {
        let mut fleet = Self::prepare(
            namespace,
            &format!("resources = [{{ name = 'pods', namespaces = [NS] }}]\n{config}"),
        )
        .await?;
        let api = fleet.serve().await?;
        Ok((fleet, api))
    }

    /// `keys` are those of `[fleet]`, in which `NS` stands for the test's namespace.
    fn configure(&self, keys: &str) -> Result<()> {
        let keys = keys.replace("NS", &format!("'{}'", self.namespace));
        let config = format!("sources = [{{ kind = 'kubeconfig', path = 'seeds.yaml' }}]\n[fleet]\n{keys}");
        self.seedlet.folder.write("seedlet.toml", config).map(drop)
    }

    async fn serve(&mut self) -> Result<Api> {
        self.seedlet.start().await?;
        for seed in ["a", "b"] {
            self.seedlet
                .await_worker(seed, "cache", |cache| cache["settled"] == true)
                .await?;
        }
        self.seedlet.fleet_api("fleet").await
    }

    fn list_seeds(&self, seeds: &[(&str, &Value)]) -> Result<()> {
        self.seedlet.folder.write("seeds.yaml", contexts(seeds)).map(drop)
    }

    fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.namespace)
    }

    fn pod(&self, name: &str, app: &str) -> Value {
        pod(&format!("{}/{name}", self.namespace), app, "nginx:1.27")
    }

    /// All that kubectl prints, with runs of spaces made one.
    async fn kubectl(&self, line: &str) -> Result<String> {
        let (_, printed) = self.try_kubectl(line).await?;
        Ok(String::from_iter(
            printed
                .lines()
                .map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n"),
        ))
    }

    /// Whether kubectl succeeds, and all that it prints.
    async fn try_kubectl(&self, line: &str) -> Result<(bool, String)> {
        let mut command = tokio::process::Command::from(self.seedlet.kubectl()?);
        let output = command
            .args(["-n", self.namespace])
            .args(line.split(' '))
            .kill_on_drop(true)
            .output()
            .await?;
        Ok((output.status.success(), everything(&output)))
    }

    /// Leaves kubectl running.
    fn spawn_kubectl(&self, log: &str, line: &str) -> Result<seedlet_testbed::Process> {
        let mut command = self.seedlet.kubectl()?;
        seedlet_testbed::Process::spawn(
            command.args(["-n", self.namespace]).args(line.split(' ')),
            self.seedlet.folder.join(log),
        )
    }
}

/// Waits until a list has exactly these objects.
#[track_caller]
fn await_list(api: &Api, path: &str, wanted: &[&str]) -> impl Future<Output = Result<Value>> {
    eventually(async move || {
        let list = api.get(path).await?;
        ensure!(names(&list) == wanted, "{:?}", names(&list));
        Ok(list)
    })
}

/// `NAME@SEED`.
fn name(object: &Value) -> String {
    format!(
        "{}@{}",
        text(&object["metadata"]["name"]),
        text(&object["metadata"]["labels"]["seedlet.dev/seed"])
    )
}

fn names(list: &Value) -> Vec<String> {
    items(&list["items"]).map(name).collect()
}

fn version(object: &Value) -> &str {
    text(&object["metadata"]["resourceVersion"])
}

/// `TYPE NAME@SEED` for each of the next events.
async fn events(watch: &mut seedlet_testbed::Lines, count: usize) -> Result<Vec<String>> {
    let mut all = Vec::new();
    while all.len() < count {
        let event = watch.event().await?;
        all.push(format!("{} {}", text(&event["type"]), name(&event["object"])));
    }
    Ok(all)
}

fn warnings(answer: &http::Response<Value>) -> String {
    String::from_iter(
        answer
            .headers()
            .get_all("warning")
            .iter()
            .filter_map(|value| value.to_str().ok()),
    )
}

const ALL: &[&str] = &["one@a", "twin@a", "twin@b", "two@b"];
const ON_DEMAND: &str = "on_demand = true\non_demand_wait = '80s'";
