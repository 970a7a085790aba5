//! `seedlet fleet`.

use seedlet_testbed::Kubelet;

use super::*;

impl Fleet {
    pub(super) async fn run_command(&mut self, args: &[&str], tally: &str) -> Result<()> {
        let listen = self.seedlet.fleet.address.to_string();
        self.seedlet
            .environment
            .push(("SEEDLET_FLEET__ON_DEMAND_WAIT".into(), "80s".into()));
        self.seedlet
            .spawn(&[&["fleet", "--output", "fleet.yaml", "--listen", &listen], args].concat())?;
        self.seedlet.await_log(tally).await
    }
}

#[tokio::test]
async fn it_serves_a_kubeconfig_list_and_names_what_is_dead() -> Result<()> {
    let mut fleet = Fleet::prepare("command", "").await?;
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}]);
    fleet.b.api.apply_all(grant("limited-reader", "command", rules)).await?;
    let (dead, unreachable) = relayed(fleet.a.cluster).await?;
    let limited = fleet.b.cluster.kubeconfig("limited-reader")?;
    dead.go_down();
    let own = fleet.a.cluster.kubeconfig("on-call")?;
    fleet.seedlet.folder.write(
        "first",
        contexts(&[("prod-a", &own), ("prod-dead", &unreachable), ("dev", &own)]),
    )?;
    fleet
        .seedlet
        .folder
        .write("second", contexts(&[("prod-b", &limited)]))?;
    fleet
        .seedlet
        .environment
        .push(("KUBECONFIG".into(), "first:missing:second".into()));
    fleet
        .run_command(&["--context", "prod-*"], "2 of 3 seeds connected")
        .await?;
    let export = format!(
        "export KUBECONFIG={}\n",
        fleet.seedlet.folder.join("fleet.yaml").canonicalize()?.display()
    );
    assert_has(
        &fleet.seedlet.log(),
        &[&export, "prod-dead  Unreachable  connecting to"],
    );

    assert_has(
        &fleet.kubectl("get pods").await?,
        &[
            "Warning: seed prod-dead is missing",
            "one prod-a",
            "twin prod-a",
            "twin prod-b",
            "two prod-b",
        ],
    );
    assert_has(
        &fleet.kubectl("get pods -A").await?,
        &["command two prod-b", "seed prod-b is missing"],
    );
    assert_has(&fleet.kubectl("api-resources").await?, &["cronjobs cj batch/v1"]);
    fleet.seedlet.stop().await?;
    assert!(fleet.a.cluster.writes("on-call")?.is_empty());
    Ok(())
}

#[tokio::test]
async fn logs_come_from_the_pods_own_seed_in_every_view() -> Result<()> {
    let mut fleet = Fleet::prepare("logs", "").await?;
    let _of_a = Kubelet::start(fleet.a.cluster, "node-a").await?;
    let of_b = Kubelet::start(fleet.b.cluster, "node-b").await?;
    let placed = |name, node| {
        with(
            fleet.pod(name, "x"),
            json!({"spec": {"nodeName": node, "initContainers": [{"name": "init", "image": "x"}]}}),
        )
    };
    fleet.a.api.apply(placed("both", "node-a")).await?;
    fleet
        .b
        .api
        .apply_all([placed("both", "node-b"), placed("only", "node-b")])
        .await?;
    fleet
        .run_command(&["--kubeconfig", "seeds.yaml"], "2 of 2 seeds connected")
        .await?;
    for (line, wanted) in [
        ("logs only -c main --tail 1", "node-b logs/only/main current 3\n"),
        (
            "--context seeds/a logs both -c init -p --tail 1",
            "node-a logs/both/init previous 3\n",
        ),
        (
            "--context qualified logs both.b -c main --tail 2",
            "node-b logs/both/main current 2\nnode-b logs/both/main current 3\n",
        ),
    ] {
        assert_eq!(fleet.kubectl(line).await?, wanted);
    }
    assert_has(&fleet.kubectl("logs both").await?, &["exists on 2 seeds"]);
    let mut following = fleet.spawn_kubectl("follow", "logs only -c main -f")?;
    until(|| following.log().contains("current 3")).await?;
    of_b.say("just now");
    until(|| following.log().contains("just now")).await?;
    fleet.b.relay.cut();
    assert!(
        !following.wait().await?.success(),
        "a log that is cut short is a failure"
    );
    assert_has(&fleet.kubectl("exec only -c main -- id").await?, &["read-only"]);
    Ok(())
}

/// Each `kubectl` line under the manual's heading, with what it must print here and what it must not.
#[tokio::test]
async fn the_manuals_recipes_work() -> Result<()> {
    let hub = Cluster::start().await?;
    let mut fleet = Fleet::prepare("shop", "").await?;
    fleet
        .b
        .api
        .apply(crashing(pod("shop/broken", "x", "registry.example/shop/cart:2")))
        .await?;
    fleet
        .a
        .api
        .apply(with(
            pod("shop/prepared", "x", "x"),
            json!({"spec": {"initContainers": [{"name": "i", "image": "docker.io/library/busybox:1.36"}]}}),
        ))
        .await?;
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    fleet
        .a
        .api
        .apply(with(pod("shop/calm", "y", "y"), ready.clone()))
        .await?;
    let mut recovered = with(pod("shop/recovered", "y", "y"), ready);
    let container = &mut recovered["status"]["containerStatuses"][0];
    container["restartCount"] = 1.into();
    container["lastState"] = json!({"terminated": {"exitCode": 1, "finishedAt": "2026-01-01T00:00:00Z"}});
    fleet.a.api.apply(recovered).await?;
    for (member, seed, env) in [(&fleet.a, "eu", "prod"), (&fleet.b, "us", "staging")] {
        let about = json!({
            "kind": "Pod",
            "namespace": "shop",
            "name": "twin",
            "uid": member.api.get(&fleet.path("pods/twin")).await?["metadata"]["uid"],
        });
        member
            .api
            .apply(object(
                "v1",
                "Event",
                "shop/e",
                json!({
                    "involvedObject": about,
                    "reason": "Pulled",
                    "type": "Warning",
                    "message": format!("said in {seed}"),
                }),
            ))
            .await?;
        let labels =
            json!({"metadata": {"labels": {"env": env, "sigs.k8s.io/multicluster-runtime-kubeconfig": "true"}}});
        hub.api()
            .await?
            .apply(with(
                secret(&format!("default/{seed}"), "kubeconfig", member.kubeconfig.to_string()),
                labels,
            ))
            .await?;
    }
    fleet
        .seedlet
        .folder
        .write("hub.yaml", hub.kubeconfig("seedlet")?.to_string())?;
    fleet
        .run_command(
            &["--source", "secrets", "--kubeconfig", "hub.yaml"],
            "2 of 2 seeds connected",
        )
        .await?;

    let manual = std::fs::read_to_string(project_path("docs/fleet-api.md"))?;
    let section = manual
        .split("\n## ")
        .find(|section| section.starts_with("Recipes"))
        .context("no recipes")?;
    let recipes = Vec::from_iter(section.lines().filter_map(|line| line.strip_prefix("kubectl ")));
    let expected = [
        ("shop broken us 0/1 CrashLoopBackOff", "shop one"),
        ("shop recovered eu", "shop one"),
        ("shop recovered eu", "shop calm"),
        ("shop broken us", "shop one"),
        ("shop prepared eu", "shop one"),
        ("shop one eu", "shop twin"),
        ("shop twin eu", "shop twin us"),
        ("shop twin us", "shop twin eu"),
        ("said in eu", "said in us"),
        ("said in us", "said in eu"),
    ];
    assert_eq!(recipes.len(), expected.len());
    for (recipe, (present, absent)) in recipes.into_iter().zip(expected) {
        let printed = fleet.kubectl(recipe).await?;
        assert!(
            printed.contains(present) && !printed.contains(absent),
            "kubectl {recipe}\n{printed}"
        );
    }
    Ok(())
}
