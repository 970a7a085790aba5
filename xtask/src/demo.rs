//! A garden, three seeds and the real binary, all on loopback.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use seedlet_testbed::{
    Binaries, Daemon, Landscape,
    crds::{self, Era},
    eventually,
    fixtures::{
        crashing, endpoints, extension, installation, object, pod, registration, seed_secret, service, shoot_in_garden,
        shoot_in_seed, shoot_state_path, with,
    },
};
use serde_json::json;
use tokio::time::Instant;

const CONFIG: &str = r#"
[fleet]
resources = ["pods", "namespaces", "networkpolicies"]
on_demand = true

[history]
path = "history"

[[programs]]
name = "pod-watch"
command = [KUBECTL, "get", "pods", "--all-namespaces", "--watch", "--output=name"]
"#;
/// Each seed's name, provider and Shoots.
const SEEDS: [(&str, &str, &[&str]); 3] = [
    ("eu-1", "aws", &["shop", "blog"]),
    ("us-1", "gcp", &["api"]),
    ("ap-1", "aws", &["games"]),
];

/// Each with something that its answer has.
const QUESTIONS: [(&[&str], &str); 4] = [
    (&["changes", "-n", "garden", "service/cart"], "created Service/cart"),
    (&["problems"], "CrashLoopBackOff"),
    (&["compare", "-n", "garden", "configmap/settings"], "us-1 differs"),
    (
        &[
            "query",
            "select image, count(*) as pods, sum(restarts) as restarts from containers group by image",
        ],
        "v1.34.3",
    ),
];

/// A change that would take a Service down on every seed.
const TYPO: &str = "-n garden set selector service cart app=crat";
const PREVIEW: &str = "each --config seedlet.toml --dry-run";
const IN_WAVES: &str = "each --config seedlet.toml --write --waves 1,100%";

struct Demo {
    daemon: Daemon,
    garden: Landscape,
    seeds: Vec<Landscape>,
    /// How much of the daemon's log has been shown.
    shown: usize,
}

pub async fn run(once: bool, binary: Option<PathBuf>) -> anyhow::Result<()> {
    let binary = match binary {
        Some(path) => std::path::absolute(path)?,
        None => crate::cargo::build("seedlet", false)?,
    };
    let config = CONFIG.replace("KUBECTL", &json!(Binaries::find()?.path("kubectl")).to_string());
    let daemon = Daemon::new(binary, &config)?;
    println!("Starting a garden and three seeds, each a kube-apiserver with its etcd.");
    let seeds = futures::future::try_join_all((0..SEEDS.len()).map(start_seed));
    let (garden, seeds) = tokio::try_join!(Landscape::garden(Era::Old, &[]), seeds)?;
    let mut demo = Demo {
        daemon,
        garden,
        seeds,
        shown: 0,
    };
    demo.begin().await?;
    if once {
        demo.story().await?;
    } else {
        demo.join(2).await?;
        demo.stay().await?;
    }
    demo.daemon.stop().await?;
    println!("\nseedlet exited with 0, and the clusters are gone.");
    Ok(())
}

fn command_line(question: &[&str]) -> String {
    let quote = |word: &&str| {
        if word.contains(' ') {
            format!("'{word}'")
        } else {
            (*word).to_owned()
        }
    };
    format!(
        "seedlet {} --fleet fleet.yaml",
        Vec::from_iter(question.iter().map(quote)).join(" ")
    )
}

async fn start_seed(index: usize) -> anyhow::Result<Landscape> {
    let (name, provider, shoots) = SEEDS[index];
    let seed = Landscape::start(crds::seed(Era::Old)).await?;
    for shoot in shoots {
        let state = json!({"status": {"state": {"machines": 3}}});
        let server = pod(
            &format!("shoot--dev--{shoot}/kube-apiserver-0"),
            "kube-apiserver",
            "kube-apiserver:v1.34.3",
        );
        seed.apply_all(shoot_in_seed(shoot)).await?;
        seed.apply(with(
            extension("Worker", &format!("shoot--dev--{shoot}/pool"), provider),
            state,
        ))
        .await?;
        seed.apply(if *shoot == "blog" { crashing(server) } else { server })
            .await?;
    }
    let settings = json!({"data": {"log-level": if name == "us-1" { "debug" } else { "info" }, "replicas": "3"}});
    seed.apply(object("v1", "ConfigMap", "garden/settings", settings))
        .await?;
    seed.apply_all([
        pod("garden/cart-0", "cart", "cart:2.0"),
        with(
            service("garden/cart", "cart"),
            json!({"spec": {"ports": [{"port": 80}]}}),
        ),
    ])
    .await?;
    println!("  {name} is up");
    Ok(seed)
}

impl Demo {
    async fn begin(&mut self) -> anyhow::Result<()> {
        self.garden
            .apply_all(["aws", "gcp"].map(|provider| registration(provider, &[("Worker", provider)])))
            .await?;
        self.daemon
            .folder
            .write("garden.yaml", self.garden.cluster.kubeconfig("seedlet")?.to_string())?;
        println!("\nStarting seedlet.");
        self.daemon.start().await?;
        self.join(0).await?;
        self.join(1).await
    }

    async fn join(&mut self, index: usize) -> anyhow::Result<()> {
        let (name, provider, shoots) = SEEDS[index];
        let seed = &self.seeds[index];
        println!("\nThe Seed {name} joins.");
        self.garden
            .apply_all(shoots.iter().flat_map(|shoot| shoot_in_garden(shoot, name, Era::Old)))
            .await?;
        self.garden
            .apply_all(["aws", "gcp"].map(|registration| installation(registration, name)))
            .await?;
        self.garden.add_seed(name, &seed.cluster.kubeconfig("seedlet")?).await?;
        for registration in ["aws", "gcp"] {
            self.garden
                .await_required(
                    &format!("{registration}-{name}"),
                    if registration == provider { "True" } else { "False" },
                )
                .await?;
        }
        for shoot in shoots {
            seed.await_policy(&format!("shoot--dev--{shoot}"), Landscape::FIRST_CIDR)
                .await?;
            let state = async || {
                Ok(
                    self.garden.get(&shoot_state_path(shoot, Era::Old)).await?["spec"]["extensions"][0]["state"]
                        .clone(),
                )
            };
            eventually(async || {
                state()
                    .await
                    .and_then(|state| (state["machines"] == 3).then_some(()).context("no state yet"))
            })
            .await?;
        }
        self.daemon.await_settled(name).await?;
        let said = format!("pod/kube-apiserver-0 seed={name}");
        eventually(async || {
            self.daemon
                .log()
                .contains(&said)
                .then_some(())
                .context("the program is silent")
        })
        .await?;
        self.conclude("its policies, Required conditions and ShootStates are right, and its program runs");
        Ok(())
    }

    async fn story(&mut self) -> anyhow::Result<()> {
        self.join(2).await?;
        println!("\nIts API server's addresses change.");
        self.seeds[2].apply(endpoints(&["10.0.0.2", "fd00::2"])).await?;
        let started = Instant::now();
        self.seeds[2]
            .await_policy("shoot--dev--games", "10.0.0.2/32 fd00::2/128")
            .await?;
        let took = started.elapsed().as_millis();
        self.daemon.await_settled("ap-1").await?;
        self.conclude(&format!("the policy followed within {took} ms"));

        println!("\nIts kubeconfig rotates.");
        self.garden
            .apply(seed_secret("ap-1", &self.seeds[2].cluster.kubeconfig("rotated")?))
            .await?;
        eventually(async || {
            (self.daemon.seed("ap-1").await?["connections"] == 2)
                .then_some(())
                .context("not rotated")
        })
        .await?;
        self.seeds[2].apply(endpoints(&["10.0.0.3"])).await?;
        self.seeds[2].await_policy("shoot--dev--games", "10.0.0.3/32").await?;
        self.daemon.await_settled("ap-1").await?;
        eventually(async || {
            self.seeds[2]
                .cluster
                .writes("rotated")?
                .pop()
                .context("no write by the new user")
        })
        .await?;
        self.conclude("the next write came from the new user");
        ensure!(self.show_pods()?.contains("ap-1"), "the fleet API lacks the seed");
        for (question, finding) in QUESTIONS {
            let output = self
                .daemon
                .output(&[question, &["--fleet", "fleet.yaml"]].concat())
                .await?;
            let answer = String::from_utf8(output.stdout)?;
            print!("\n$ {}\n{answer}", command_line(question));
            ensure!(
                answer.contains(finding),
                "{finding} is not found: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        }

        self.stop_a_bad_change().await?;

        println!("\nThe Seed ap-1 is deleted.");
        self.garden.remove_seed("ap-1").await?;
        self.daemon.await_seeds(&["eu-1", "us-1"]).await?;
        self.conclude("its workers are gone");
        ensure!(!self.show_pods()?.contains("ap-1"), "the fleet API still has the seed");
        Ok(())
    }

    async fn stop_a_bad_change(&self) -> anyhow::Result<()> {
        let kubectl = Binaries::find()?.path("kubectl").display().to_string();
        for (flags, finding) in [(PREVIEW, "on ap-1, eu-1, us-1"), (IN_WAVES, "Not changed: eu-1, us-1.")] {
            let words = Vec::from_iter(flags.split(' ').chain(["--", &kubectl]).chain(TYPO.split(' ')));
            let output = self.daemon.output(&words).await?;
            let answer = String::from_utf8([output.stdout, output.stderr].concat())?;
            print!("\n$ seedlet {flags} -- kubectl {TYPO}\n{answer}");
            ensure!(answer.contains(finding), "{finding} is not found");
        }
        Ok(())
    }

    async fn stay(&mut self) -> anyhow::Result<()> {
        let kubectl = Binaries::find()?.path("kubectl");
        let folder = &self.daemon.folder;
        folder.write(
            "garden-admin.yaml",
            self.garden.cluster.kubeconfig("admin")?.to_string(),
        )?;
        folder.write("eu-1.yaml", self.seeds[0].cluster.kubeconfig("admin")?.to_string())?;
        let admin = self.daemon.admin.address;
        let seedlet = self.daemon.command(&[]).get_program().to_owned();
        println!("\nThe status page is at http://{admin}/. In another terminal, try:\n");
        println!(
            "  cd {}; alias kubectl={} seedlet={}",
            folder.join("").display(),
            kubectl.display(),
            seedlet.display()
        );
        println!("  seedlet status --admin {admin}");
        for (question, _) in QUESTIONS {
            println!("  {}", command_line(question));
        }
        for flags in [PREVIEW, IN_WAVES] {
            println!(
                "  GARDEN_KUBECONFIG=garden.yaml seedlet {flags} -- {} {TYPO}",
                kubectl.display()
            );
        }
        println!("  kubectl --kubeconfig fleet.yaml get pods -A -o wide");
        println!("  kubectl --kubeconfig fleet.yaml get pods -A --field-selector seedlet.dev/status=CrashLoopBackOff");
        println!("  kubectl --kubeconfig fleet.yaml get networkpolicies -A -w");
        println!("  kubectl --kubeconfig eu-1.yaml delete networkpolicies -A --all     # they come back");
        println!("  kubectl --kubeconfig garden-admin.yaml delete seed us-1            # it is let go");
        println!("\nCtrl-C stops everything.");
        let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
        while tokio::time::timeout(Duration::from_millis(200), &mut interrupted)
            .await
            .is_err()
        {
            self.show_log();
            ensure!(self.daemon.process()?.exit_status().is_none(), "seedlet has ended");
        }
        Ok(())
    }

    fn show_pods(&self) -> anyhow::Result<String> {
        let output = self.daemon.kubectl()?.args(["get", "pods", "-A"]).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let table = String::from_utf8(output.stdout)?;
        print!("\n$ kubectl --kubeconfig fleet.yaml get pods -A\n{table}");
        Ok(table)
    }

    fn conclude(&mut self, checked: &str) {
        self.show_log();
        println!("  checked: {checked}");
    }

    fn show_log(&mut self) {
        let log = self.daemon.log();
        let end = log.rfind('\n').map_or(0, |at| at + 1);
        for line in log[self.shown..end].lines().filter(|line| !line.contains(" request ")) {
            println!(
                "  | {}",
                line.split_once(' ').map_or(line, |(_time, rest)| rest.trim_start())
            );
        }
        self.shown = end;
    }
}
