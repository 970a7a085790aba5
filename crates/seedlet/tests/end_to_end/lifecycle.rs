use crate::setup::*;

#[tokio::test]
async fn readiness_opens_the_gate_and_only_leaving_closes_it() -> Result<()> {
    let garden = Landscape::garden(Era::Old, &[]).await?;
    let (relay, kubeconfig) = relayed(&garden.cluster).await?;
    let labelled = |name| with(seed(name, Era::Old), json!({"metadata": {"labels": {"env": "prod"}}}));
    // No conditions at all.
    let path = garden.apply(with(labelled("a"), json!({"status": null}))).await?;
    garden
        .apply_all([seed_secret("a", &kubeconfig), seed("unselected", Era::Old)])
        .await?;
    let mut seedlet = TestDaemon::on(&garden, "seeds.selector = 'env=prod'\nlog.format = 'json'").await?;
    seedlet.await_phase("a", "Waiting", "Bootstrapped").await?;
    seedlet.await_seeds(&["a"]).await?;
    assert_eq!((relay.accepted(), seedlet.admin_get("/readyz").await?.0), (0, 200));

    garden.apply(labelled("a")).await?;
    garden.await_policy("garden", FIRST).await?;
    garden
        .patch(&format!("{path}/status"), json!({"status": {"conditions": null}}))
        .await?;
    let seed = seedlet
        .await_worker("a", "network_policy", |worker| worker["mode"] == "observe")
        .await?;
    assert_eq!((&seed["state"], relay.open()), (&json!("Running"), 1));

    garden
        .patch(&path, json!({"metadata": {"labels": {"env": "dev"}}}))
        .await?;
    seedlet.await_seeds(&[]).await?;
    until(|| relay.open() == 0).await?;
    seedlet.stop().await?;
    let lines = seedlet
        .log()
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<Vec<Value>, _>>()?;
    assert!(
        lines
            .iter()
            .any(|line| line["message"] == "created" && line["seed"] == "a" && line["worker"] == "network_policy")
    );

    // A Seed that is terminating at our start, and not ready.
    garden
        .patch(&path, json!({"metadata": {"finalizers": ["gardener.cloud/test"]}}))
        .await?;
    garden.delete(&path).await?;
    garden
        .apply_all([registration("aws", &[("Worker", "aws")]), installation("aws", "a")])
        .await?;
    let _seedlet = TestDaemon::on(
        &garden,
        "seeds.names = ['a']\nworkers.installation_required.mode = 'write'",
    )
    .await?;
    garden.await_required("aws-a", "False").await.map(drop)
}

#[tokio::test]
async fn the_garden_is_waited_for_and_what_it_missed_is_caught_up_on() -> Result<()> {
    let garden = Landscape::garden(Era::Old, &[]).await?;
    let (to_garden, kubeconfig) = relayed(&garden.cluster).await?;
    let (to_b, of_b) = relayed(&garden.cluster).await?;
    garden.add_seed("a", &garden.cluster.kubeconfig("seedlet")?).await?;
    garden.add_seed("b", &of_b).await?;
    to_garden.go_down();
    let seedlet = TestDaemon::with_garden(&kubeconfig, "")?.started().await?;
    seedlet
        .await_status(|status| text(&status["garden"]["problem"]).contains("connecting to"))
        .await?;
    assert_eq!(
        (
            seedlet.admin_get("/readyz").await?.0,
            seedlet.admin_get("/healthz").await?.0
        ),
        (503, 200)
    );
    to_garden.set(Fault::None);
    let before = seedlet.await_settled("a").await?;
    seedlet.await_settled("b").await?;

    to_garden.go_down();
    seedlet
        .await_status(|status| !status["garden"]["problem"].is_null())
        .await?;
    garden.apply(endpoints(&["10.0.0.2"])).await?;
    garden.await_policy("garden", "10.0.0.2/32").await?;
    garden.remove_seed("a").await?;
    garden.remove_seed("b").await?;
    garden.apply(seed("a", Era::Old)).await?;
    seedlet.await_seeds(&["a", "b"]).await?;
    to_garden.set(Fault::None);
    seedlet
        .await_status(|status| items(&status["seeds"]).count() == 1 && status["seeds"][0]["uid"] != before["uid"])
        .await?;
    assert_eq!(seedlet.await_settled("a").await?["connections"], 1);
    until(|| to_b.open() == 0).await
}

#[tokio::test]
async fn new_credentials_are_used_and_broken_ones_are_not() -> Result<()> {
    let garden = Landscape::garden(Era::Old, &[]).await?;
    let (old_route, kubeconfig) = relayed(&garden.cluster).await?;
    garden.add_seed("a", &kubeconfig).await?;
    let seedlet = TestDaemon::on(&garden, "").await?;
    seedlet.await_settled("a").await?;

    let stranger = with_user(garden.cluster.kubeconfig("x")?, json!({"token": "wrong-hunter2"}));
    for (broken, reason) in [
        (json!("token: hunter2"), "not a kubeconfig"),
        (stranger, "rejects the credentials"),
    ] {
        garden.apply(seed_secret("a", &broken)).await?;
        assert_eq!(seedlet.await_phase("a", "Degraded", reason).await?["connections"], 1);
    }
    garden.apply(endpoints(&["10.0.0.2"])).await?;
    garden.await_policy("garden", "10.0.0.2/32").await?;

    // The old route no longer answers when the new credentials come.
    old_route.set(Fault::Silence);
    old_route.freeze();
    garden
        .apply(seed_secret("a", &garden.cluster.kubeconfig("rotated")?))
        .await?;
    garden.apply(endpoints(&["10.0.0.3"])).await?;
    garden.await_policy("garden", "10.0.0.3/32").await?;
    until(|| old_route.open() == 0).await?;
    assert_eq!(seedlet.await_settled("a").await?["connections"], 2);
    assert_eq!(garden.cluster.writes("rotated")?.len(), 1);

    seedlet
        .folder
        .write("garden.yaml", garden.cluster.kubeconfig("garden-rotated")?.to_string())?;
    until(|| {
        garden
            .cluster
            .requests("garden-rotated")
            .is_ok_and(|all| all.iter().any(|r| r.verb == "watch" && r.uri.contains("/seeds")))
    })
    .await?;
    assert!(!seedlet.log().contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_from_the_garden_may_not_run_or_read_anything() -> Result<()> {
    let garden = Landscape::garden(Era::Old, &[]).await?;
    let (relay, kubeconfig) = relayed(&garden.cluster).await?;
    let seedlet = TestDaemon::on(&garden, "").await?;
    let marker = seedlet.folder.join("marker");
    let token = seedlet.folder.write("token", Cluster::TOKEN)?;
    let exec = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker]}});
    for (name, user, reason) in [
        ("exec", exec, "allow.plugins"),
        ("file", json!({"tokenFile": token}), "allow.files"),
    ] {
        garden.add_seed(name, &with_user(kubeconfig.clone(), user)).await?;
        seedlet.await_phase(name, "Unreachable", reason).await?;
    }
    assert!(!marker.exists() && relay.accepted() == 0);
    garden.apply(seed("bare", Era::Now)).await?;
    seedlet
        .await_phase("bare", "Unreachable", "set seeds.kubeconfigs.bare or seeds.secret")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_sidecar_serves_its_own_seed_from_a_file() -> Result<()> {
    let garden = garden_with_seed(&[]).await?;
    garden.apply(seed("b", Era::Old)).await?;
    let seedlet = TestDaemon::with_garden(&garden.cluster.kubeconfig("seedlet")?, "seeds.kubeconfigs.b = 'b.yaml'")?;
    seedlet
        .folder
        .write("b.yaml", garden.cluster.kubeconfig("first")?.to_string())?;
    let seedlet = seedlet.with_variable("SEED_NAME", "b").started().await?;
    seedlet.await_settled("b").await?;
    seedlet.await_seeds(&["b"]).await?;
    seedlet
        .folder
        .write("b.yaml", garden.cluster.kubeconfig("second")?.to_string())?;
    eventually(async || {
        (seedlet.seed("b").await?["connections"] == 2)
            .then_some(())
            .context("not yet")
    })
    .await?;
    garden.apply(endpoints(&["10.0.0.2"])).await?;
    garden.await_policy("garden", "10.0.0.2/32").await?;
    until(|| garden.cluster.writes("second").is_ok_and(|writes| writes.len() == 1)).await?;
    assert!(
        !garden
            .cluster
            .requests("seedlet")?
            .iter()
            .any(|request| request.uri.contains("secrets"))
    );
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_thousand_seeds_come_and_go_and_leave_nothing() -> Result<()> {
    let garden = Landscape::garden(Era::Old, &[]).await?;
    let (relay, kubeconfig) = relayed(&garden.cluster).await?;
    garden.add_seed("a", &garden.cluster.kubeconfig("seedlet")?).await?;
    garden.apply(seed_secret("shared", &kubeconfig)).await?;
    let seedlet = TestDaemon::on(
        &garden,
        "read_only = true\nseeds.read_secrets = true\nseeds.wait_until_ready = false\nfleet.resources = ['namespaces']",
    )
    .await?;
    seedlet.await_settled("a").await?;
    let levels = async || {
        let series = ["seedlet_tasks", "process_open_fds", "process_resident_memory_bytes"];
        Result::<_>::Ok([
            seedlet.metric(series[0]).await?,
            seedlet.metric(series[1]).await?,
            seedlet.metric(series[2]).await?,
        ])
    };
    let [tasks, files, mut memory] = levels().await?;
    let names = Vec::from_iter((0..10).map(|number| format!("s{number}")));
    for round in 0..100 {
        let seed = |name| {
            with(
                seed(name, Era::Old),
                json!({"spec": {"secretRef": {"name": "seed-shared"}}, "status": null}),
            )
        };
        futures::future::try_join_all(names.iter().map(|name| garden.apply(seed(name)))).await?;
        // Most go in mid-start.
        if round % 20 == 0 {
            seedlet.await_settled("s9").await?;
        }
        futures::future::try_join_all(names.iter().map(|name| garden.remove_seed(name))).await?;
        // By now all the code is paged in, and the allocator's caches are warm.
        if round == 20 {
            memory = levels().await?[2];
        }
    }
    seedlet.await_seeds(&["a"]).await?;
    eventually(async || {
        let now = levels().await?;
        ensure!(
            relay.open() == 0 && now[0] <= tasks + 2.0 && now[1] <= files + 1.0,
            "{now:?}, before {tasks} {files}"
        );
        ensure!(now[2] < memory + 12e6, "{now:?}, before {memory}");
        Ok(())
    })
    .await?;
    assert!(!seedlet.admin_get("/metrics").await?.1.contains("seed=\"s"));
    Ok(())
}
