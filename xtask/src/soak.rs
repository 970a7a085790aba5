//! Random changes and faults against the real binary. The sequence is seeded; its timing is not.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, ensure};
use fastrand::Rng;
use http::StatusCode;
use seedlet_testbed::{
    Cluster, Daemon, Fault, Front, Landscape, Nginx, Relay,
    crds::{self, Era},
    eventually_within, failure,
    fixtures::{
        CORE, cidrs, endpoints, extension, installation, namespace, pod, policy_path, registration, required,
        seed_secret, shoot_in_garden, shoot_in_seed, shoot_state_path, with,
    },
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

const CONFIG: &str = "[coordination]\nenabled = true\n[fleet]\nresources = [\"pods\"]\n";
const NAMES: [&str; 3] = ["a", "b", "c"];
const NAMESPACES: [&str; 3] = ["ns-0", "ns-1", "ns-2"];

const MOST_SOCKETS: usize = 20;

struct Soak {
    daemon: Daemon,
    garden: Landscape,
    to_garden: Relay,
    seeds: Vec<Seed>,
    random: Rng,
}

/// A seed, and what we have done to it.
struct Seed {
    name: &'static str,
    landscape: Landscape,
    relay: Relay,
    proxy: Proxy,
    address: u8,
    state: u32,
    has_network: bool,
    shoot_namespaces: BTreeSet<&'static str>,
    pods: BTreeMap<String, String>,
}

/// What stands between a seed's relay and its API server.
enum Proxy {
    None,
    /// Can throttle, and let versions and tokens expire.
    Front(Front),
    Nginx(Box<Nginx>),
}

pub async fn run(seed: u64, minutes: f64, binary: std::path::PathBuf) -> anyhow::Result<()> {
    let daemon = Daemon::new(binary, CONFIG)?;
    let (garden, seeds) = tokio::try_join!(
        Landscape::garden(Era::Old, &[]),
        futures::future::try_join_all(NAMES.map(Seed::start))
    )?;
    let to_garden = Relay::start(garden.cluster.address()).await?;
    let mut soak = Soak {
        daemon,
        garden,
        to_garden,
        seeds,
        random: Rng::with_seed(seed),
    };
    soak.prepare().await?;
    soak.check().await?;

    let end = Instant::now() + Duration::try_from_secs_f64(minutes * 60.0)?;
    let mut steps = BTreeMap::<&str, u32>::new();
    while Instant::now() < end {
        let round_ends = end.min(Instant::now() + Duration::from_secs(90));
        while Instant::now() < round_ends {
            *steps.entry(soak.step().await?).or_default() += 1;
            ensure!(
                soak.daemon.process()?.exit_status().is_none(),
                "seedlet ended:\n{}",
                soak.daemon.log()
            );
            sleep(Duration::from_millis(soak.random.u64(..500))).await;
        }
        let healed = Instant::now();
        soak.check().await?;
        let tasks = soak.daemon.metric("seedlet_tasks").await?;
        let memory = soak.daemon.metric("process_resident_memory_bytes").await;
        let memory = memory
            .map(|bytes| format!(", {:.0} MiB", bytes / 1_048_576.0))
            .unwrap_or_default();
        println!(
            "{} steps: all is as wanted {:.1?} after healing; {tasks} tasks{memory}",
            steps.values().sum::<u32>(),
            healed.elapsed()
        );
    }
    soak.daemon.stop().await?;
    ensure!(
        !soak.daemon.log().contains("panicked"),
        "seedlet panicked:\n{}",
        soak.daemon.log()
    );
    println!("Passed: {steps:?}");
    Ok(())
}

fn heal(relay: &Relay) {
    relay.set(Fault::None);
    relay.limit_rate(None);
    relay.set_round_trip(Duration::ZERO);
}

impl Seed {
    async fn start(name: &'static str) -> anyhow::Result<Self> {
        let cluster = Cluster::start_with(&["--goaway-chance=0.02", "--etcd-compaction-interval=10s"]).await?;
        let landscape = Landscape::on(cluster, ["Cluster", "Worker", "Network"].map(crds::extension).into()).await?;
        landscape
            .apply_all(
                shoot_in_seed(name)
                    .into_iter()
                    .chain(NAMESPACES.map(|name| namespace(name, ""))),
            )
            .await?;
        let proxy = match name {
            "a" => Proxy::None,
            "b" => Proxy::Front(Front::start(&landscape.cluster, true).await?),
            _ => Proxy::Nginx(Box::new(Nginx::start(&landscape.cluster).await?)),
        };
        let target = match &proxy {
            Proxy::None => landscape.cluster.address(),
            Proxy::Front(front) => front.address(),
            Proxy::Nginx(nginx) => nginx.http1.address,
        };
        let seed = Self {
            name,
            landscape,
            relay: Relay::start(target).await?,
            proxy,
            address: 1,
            state: 0,
            has_network: false,
            shoot_namespaces: BTreeSet::new(),
            pods: BTreeMap::new(),
        };
        seed.write_state().await?;
        Ok(seed)
    }

    async fn write_state(&self) -> anyhow::Result<String> {
        let worker = extension("Worker", &format!("shoot--dev--{}/w", self.name), "pinned");
        self.landscape
            .apply(with(worker, json!({"status": {"state": {"n": self.state}}})))
            .await
    }

    fn kubeconfig(&self) -> anyhow::Result<Value> {
        let mut kubeconfig = self
            .landscape
            .cluster
            .kubeconfig_through(self.relay.address, "seedlet")?;
        // A client certificate does not get past nginx.
        kubeconfig["users"][0]["user"]["token"] = Cluster::TOKEN.into();
        Ok(kubeconfig)
    }

    /// Makes the front, if this seed has one, refuse every third request that has `part` in its query.
    fn refuse_some(&self, code: StatusCode, part: &'static str) {
        let Proxy::Front(front) = &self.proxy else { return };
        let requests = AtomicUsize::new(0);
        front.intercept(move |head, _| {
            let is_meant = head.uri.query().unwrap_or_default().contains(part);
            let mut answer = failure(code);
            answer.headers_mut().insert("retry-after", 2.into());
            (is_meant && requests.fetch_add(1, Relaxed).is_multiple_of(3)).then_some(answer)
        });
    }

    fn pass_everything(&self) {
        if let Proxy::Front(front) = &self.proxy {
            front.pass();
        }
    }

    async fn change(&mut self, random: &mut Rng) -> anyhow::Result<&'static str> {
        let chosen = NAMESPACES[random.usize(..NAMESPACES.len())];
        let api = &self.landscape;
        Ok(match random.u8(..6) {
            0 => {
                self.address = random.u8(1..);
                api.apply(endpoints(&[&format!("10.0.0.{}", self.address)]))
                    .await
                    .map(|_| "address")?
            }
            1 => {
                let is_shoot = self.shoot_namespaces.insert(chosen) || !self.shoot_namespaces.remove(chosen);
                api.apply(namespace(chosen, if is_shoot { "shoot" } else { "" }))
                    .await
                    .map(|_| "namespace")?
            }
            2 => {
                self.state += 1;
                self.write_state().await.map(|_| "state")?
            }
            3 => {
                let path = api.apply(extension("Network", "default/n", "toggled")).await?;
                self.has_network ^= true;
                if !self.has_network {
                    api.delete(&path).await?;
                }
                "extension"
            }
            4 => api
                .answer(http::Request::delete(policy_path(chosen, Era::Old)), [])
                .await
                .map(|_| "drift")?,
            _ => {
                let name = format!("p{}", random.u8(..8));
                let app = format!("v{}", random.u16(..));
                let path = api.apply(pod(&format!("default/{name}"), &app, "x")).await?;
                self.pods.insert(name.clone(), app);
                if random.bool() {
                    self.pods.remove(&name);
                    api.delete(&path).await?;
                }
                "pod"
            }
        })
    }
}

impl Soak {
    async fn prepare(&mut self) -> anyhow::Result<()> {
        self.garden
            .apply_all([
                registration("pinned", &[("Worker", "pinned")]),
                registration("toggled", &[("Network", "toggled")]),
            ])
            .await?;
        for name in NAMES {
            self.garden
                .apply_all(
                    shoot_in_garden(name, name, Era::Old)
                        .into_iter()
                        .chain(["pinned", "toggled"].map(|r| installation(r, name))),
                )
                .await?;
        }
        self.daemon.folder.write(
            "garden.yaml",
            self.garden
                .cluster
                .kubeconfig_through(self.to_garden.address, "seedlet")?
                .to_string(),
        )?;
        self.daemon.start().await
    }

    async fn step(&mut self) -> anyhow::Result<&'static str> {
        let index = self.random.usize(..NAMES.len());
        let garden = &self.garden;
        let seed = &mut self.seeds[index];
        let relay = if self.random.u8(..4) == 0 {
            &self.to_garden
        } else {
            &seed.relay
        };
        let set = |fault, name| {
            relay.set(fault);
            name
        };
        Ok(match self.random.u16(..200) {
            0 => self.daemon.start().await.map(|()| "kill -9")?,
            1 => {
                seed.landscape.cluster.halt();
                seed.landscape.cluster.resume().await.map(|()| "seed restart")?
            }
            2..6 => (relay.freeze(), "freeze").1,
            6..12 => (relay.cut(), "cut").1,
            12..15 => (relay.go_down(), "refuse").1,
            15..17 => set(Fault::Silence, "silence"),
            17..20 => set(Fault::Delay(Duration::from_millis(30)), "delay"),
            20..50 => {
                heal(relay);
                seed.pass_everything();
                "heal"
            }
            50..55 => garden
                .answer(http::Request::delete(format!("{CORE}/seeds/{}", seed.name)), [])
                .await
                .map(|_| "remove seed")?,
            55..58 => garden
                .apply(seed_secret(seed.name, &json!("broken")))
                .await
                .map(|_| "break kubeconfig")?,
            58..78 => garden
                .add_seed(seed.name, &seed.kubeconfig()?)
                .await
                .map(|()| "add or rotate")?,
            78..84 => {
                relay.limit_rate(Some(self.random.u32(5_000..200_000)));
                relay.set_round_trip(Duration::from_millis(self.random.u64(50..400)));
                "slow link"
            }
            84..90 => {
                seed.refuse_some(StatusCode::TOO_MANY_REQUESTS, "");
                "throttle"
            }
            90..96 => {
                seed.refuse_some(StatusCode::GONE, "watch=true");
                "expire"
            }
            _ => seed.change(&mut self.random).await?,
        })
    }

    /// Ends all faults, and waits for the wanted state. Frozen connections are left for seedlet to notice.
    async fn check(&self) -> anyhow::Result<()> {
        heal(&self.to_garden);
        for seed in &self.seeds {
            heal(&seed.relay);
            seed.pass_everything();
            self.garden.add_seed(seed.name, &seed.kubeconfig()?).await?;
        }
        let outcome = eventually_within(Duration::from_secs(150), async || self.compare().await).await;
        outcome.with_context(|| self.daemon.log())?;
        // A `False`, however brief, would have taken a second write.
        let writes = self.garden.cluster.writes("seedlet")?;
        let pinned = writes
            .iter()
            .filter(|write| write.code == 200 && write.uri.contains("/pinned-"))
            .count();
        ensure!(
            pinned == NAMES.len(),
            "{pinned} writes to installations that were required throughout"
        );
        Ok(())
    }

    async fn compare(&self) -> anyhow::Result<()> {
        for seed in &self.seeds {
            let Seed { name, landscape, .. } = seed;
            let policies = landscape.list("/apis/networking.k8s.io/v1/networkpolicies").await?;
            let found = BTreeSet::from_iter(
                policies
                    .iter()
                    .map(|policy| format!("{} {}", policy["metadata"]["namespace"], cidrs(policy))),
            );
            let own = format!("shoot--dev--{name}");
            let namespaces = seed.shoot_namespaces.iter().copied().chain(["garden", &own]);
            ensure!(
                found
                    == namespaces
                        .map(|namespace| format!("{namespace:?} 10.0.0.{}/32", seed.address))
                        .collect(),
                "{name} has {found:?}"
            );
            for (registration, wanted) in [("pinned", true), ("toggled", seed.has_network)] {
                let found = required(
                    &self
                        .garden
                        .get(&format!("{CORE}/controllerinstallations/{registration}-{name}"))
                        .await?,
                );
                ensure!(
                    found["status"] == if wanted { "True" } else { "False" },
                    "{registration}-{name} has {found}"
                );
            }
            let state = self.garden.get(&shoot_state_path(name, Era::Old)).await?;
            ensure!(
                state["spec"]["extensions"][0]["state"]["n"] == seed.state,
                "{name} has {}",
                state["spec"]
            );
            let pods = self
                .daemon
                .fleet_api("fleet")
                .await?
                .list(&format!("/seeds/{name}/api/v1/pods"))
                .await?;
            let text = |pod: &Value, pointer| {
                pod.pointer(pointer)
                    .and_then(Value::as_str)
                    .unwrap_or_default()
                    .to_owned()
            };
            let pods = BTreeMap::from_iter(
                pods.iter()
                    .map(|pod| (text(pod, "/metadata/name"), text(pod, "/metadata/labels/app"))),
            );
            ensure!(pods == seed.pods, "the fleet API has {pods:?} for {name}");
            let status = self.daemon.seed(name).await?;
            // HTTP/1.1 takes a socket for each watch, and so can each GOAWAY.
            let most_sockets = if matches!(seed.proxy, Proxy::Front(_)) {
                1
            } else {
                MOST_SOCKETS
            };
            let sockets = seed.relay.open();
            ensure!(
                status["phase"] == "Running" && (1..=most_sockets).contains(&sockets),
                "{sockets} connections: {status}"
            );
        }
        Ok(())
    }
}
