use crate::setup::*;

#[tokio::test]
async fn the_policy_follows_addresses_and_namespaces() -> Result<()> {
    let garden = garden_with_seed(&[]).await?;
    garden
        .apply_all([
            namespace("shoot-1", "shoot"),
            namespace("shoot-2", "shoot"),
            namespace("other", ""),
        ])
        .await?;
    let mut seedlet = TestDaemon::on(&garden, "").await?;
    garden.await_policy("garden", FIRST).await?;
    garden.await_policy("shoot-1", FIRST).await?;
    garden.await_policy("shoot-2", FIRST).await?;

    // A namespace that is going away is no failure.
    garden.delete("/api/v1/namespaces/shoot-2").await?;
    garden.delete(&policy_path("shoot-2", Era::Old)).await?;
    // No empty `to`, a /128 for IPv6, and each port with its own protocol.
    let ports = json!([{"name": "a", "port": 443, "protocol": "TCP"}, {"name": "b", "port": 53, "protocol": "UDP"}]);
    let subsets = json!([
        {"addresses": [{"ip": "10.0.0.2"}, {"ip": "fd00::2"}], "ports": ports},
        {"notReadyAddresses": [{"ip": "10.0.0.3"}], "ports": [{"port": 8443}]},
    ]);
    garden.apply(with(endpoints(&[]), json!({"subsets": subsets}))).await?;
    garden.await_policy("shoot-1", "10.0.0.2/32 fd00::2/128").await?;
    let path = policy_path("shoot-1", Era::Old);
    let wanted = json!({
        "podSelector": {"matchLabels": {"networking.gardener.cloud/to-seed-apiserver": "allowed"}},
        "policyTypes": ["Egress"],
        "egress": [{
            "to": [{"ipBlock": {"cidr": "10.0.0.2/32"}}, {"ipBlock": {"cidr": "fd00::2/128"}}],
            "ports": [{"port": 443, "protocol": "TCP"}, {"port": 53, "protocol": "UDP"}],
        }],
    });
    assert_eq!(garden.get(&path).await?["spec"], wanted);

    // Any part of the spec is repaired, and foreign annotations stay.
    let spec =
        json!({"podSelector": {"matchLabels": {"x": "y"}}, "policyTypes": ["Ingress", "Egress"], "ingress": [{}]});
    garden
        .patch(
            &path,
            json!({"metadata": {"annotations": {"theirs": "kept"}}, "spec": spec}),
        )
        .await?;
    eventually(async || {
        Some(garden.get(&path).await?)
            .filter(|policy| policy["spec"] == wanted)
            .context("not repaired")
    })
    .await?;
    assert_eq!(garden.get(&path).await?["metadata"]["annotations"]["theirs"], "kept");

    // The only DELETE is for the policy that was there.
    garden
        .patch("/api/v1/namespaces/other", json!({"metadata": {"labels": {"a": "b"}}}))
        .await?;
    garden
        .patch(
            "/api/v1/namespaces/shoot-1",
            json!({"metadata": {"labels": {"gardener.cloud/role": null}}}),
        )
        .await?;
    eventually(async || (!garden.has(&path).await?).then_some(()).context("still there")).await?;
    seedlet.await_settled("a").await?;
    let deletes = garden
        .cluster
        .writes("seedlet")?
        .into_iter()
        .filter(|write| write.verb == "delete");
    assert_eq!(
        Vec::from_iter(deletes.map(|write| write.uri.trim_end_matches('?').to_owned())),
        [path]
    );
    assert!(
        !garden.has(&policy_path("other", Era::Old)).await? && !garden.has(&policy_path("shoot-2", Era::Old)).await?
    );

    garden
        .apply(with(endpoints(&[]), json!({"subsets": [subsets[1]]})))
        .await?;
    seedlet.await_phase("a", "Degraded", "no ready address").await?;
    garden.await_policy("garden", "10.0.0.2/32 fd00::2/128").await?;
    seedlet.stop().await
}

#[tokio::test]
async fn beside_a_gardenlet_it_observes_unless_told_to_write() -> Result<()> {
    let garden = Landscape::garden(Era::Now, &[]).await?;
    let mut by_name = garden.cluster.kubeconfig("seedlet")?;
    by_name["clusters"][0]["cluster"]["server"] =
        format!("https://localhost:{}", garden.cluster.address().port()).into();
    garden
        .apply_all([
            seed_secret("a", &by_name),
            seed("a", Era::Now),
            namespace("ext", "extension"),
            namespace("other", ""),
        ])
        .await?;
    let theirs = object(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        "other/allow-to-runtime-apiserver",
        json!({"spec": {"podSelector": {}}}),
    );
    let theirs = garden.apply(theirs).await?;

    let secret = "seeds.secret = 'garden/seed-{name}'\n";
    let mut seedlet = TestDaemon::on(&garden, secret).await?;
    seedlet.await_settled("a").await?;
    let worker = seedlet.worker("a", "network_policy").await?;
    assert_eq!(worker["mode"], "observe");
    let objects = Vec::from_iter(items(&worker["differences"]).map(|difference| text(&difference["object"])));
    assert_eq!(
        objects,
        [
            "NetworkPolicy ext/allow-to-runtime-apiserver",
            "NetworkPolicy garden/allow-to-runtime-apiserver"
        ]
    );
    assert_eq!(
        seedlet
            .log()
            .lines()
            .filter(|line| line.contains("network_policy") && line.contains("set mode"))
            .count(),
        1
    );
    seedlet.stop().await?;
    assert!(garden.cluster.writes("seedlet")?.is_empty());

    let seedlet = TestDaemon::on(
        &garden,
        &format!("{secret}workers.network_policy = {{ mode = 'write', name = 'ours' }}"),
    )
    .await?;
    seedlet.await_settled("a").await?;
    let ours = garden
        .get("/apis/networking.k8s.io/v1/namespaces/ext/networkpolicies/ours")
        .await?;
    assert!(
        cidrs(&ours).starts_with("10.0.0.1/32 127.0.0.1/32"),
        "the host name is resolved: {ours}"
    );
    assert_eq!(
        ours["spec"]["egress"][1]["ports"],
        json!([{"port": garden.cluster.address().port(), "protocol": "TCP"}])
    );
    assert_eq!(
        ours["spec"]["podSelector"]["matchLabels"],
        json!({"networking.gardener.cloud/to-runtime-apiserver": "allowed"})
    );
    drop(seedlet);

    let seedlet = TestDaemon::on(&garden, &format!("{secret}workers.network_policy.mode = 'write'")).await?;
    seedlet.await_settled("a").await?;
    assert!(garden.has(&policy_path("ext", Era::Now)).await? && garden.has(&theirs).await?);
    Ok(())
}

#[tokio::test]
async fn a_missed_deletion_is_repaired_and_a_fight_is_given_up() -> Result<()> {
    let garden = Landscape::garden(Era::Old, &[]).await?;
    let (relay, kubeconfig) = relayed(&garden.cluster).await?;
    garden.add_seed("a", &kubeconfig).await?;
    // This host is the daemon's own, not the seed's.
    let seedlet = TestDaemon::with_garden(&garden.cluster.kubeconfig("seedlet")?, "")?;
    let seedlet = seedlet
        .with_variable("KUBERNETES_SERVICE_HOST", "localhost")
        .with_variable("KUBERNETES_SERVICE_PORT", "443");
    let seedlet = seedlet.started().await?;
    garden.await_policy("garden", FIRST).await?;

    let path = policy_path("garden", Era::Old);
    relay.go_down();
    seedlet.await_phase("a", "Unreachable", "").await?;
    garden.delete(&path).await?;
    relay.set(Fault::None);
    garden.await_policy("garden", FIRST).await?;

    eventually(async || {
        garden.patch(&path, json!({"spec": {"egress": []}})).await?;
        ensure!(
            seedlet.worker("a", "network_policy").await?["problems"]
                .to_string()
                .contains("keeps undoing")
        );
        Ok(())
    })
    .await?;
    let written = garden
        .cluster
        .writes("seedlet")?
        .into_iter()
        .filter(|write| write.code < 300 && write.uri.contains("networkpolicies"));
    assert_eq!(written.count(), 6, "one creation and five repairs");
    garden.apply(endpoints(&["10.0.0.9"])).await?;
    garden.await_policy("garden", "10.0.0.9/32").await
}

#[tokio::test]
async fn nothing_is_written_when_read_only_or_to_the_wrong_cluster_or_after_a_restart() -> Result<()> {
    let garden = garden_with_seed(&["Worker", "Cluster"]).await?;
    let worker = with(
        extension("Worker", "shoot--dev--x/w", "aws"),
        json!({"status": {"state": {"n": 1}}}),
    );
    garden
        .apply_all([shoot_in_garden("x", "a", Era::Old), shoot_in_seed("x")].concat())
        .await?;
    garden
        .apply_all([
            worker,
            registration("aws", &[("Worker", "aws")]),
            registration("gcp", &[("Worker", "gcp")]),
        ])
        .await?;
    garden
        .apply_all([installation("aws", "a"), installation("gcp", "a")])
        .await?;

    let mut seedlet = TestDaemon::on(
        &garden,
        "read_only = true\nseeds.read_secrets = true\n\
         workers = { network_policy.mode = 'write', shoot_state.mode = 'observe' }",
    )
    .await?;
    let seed = seedlet.await_settled("a").await?;
    assert_eq!(
        Vec::from_iter(items(&seed["workers"]).map(|worker| items(&worker["differences"]).count())),
        [2, 1, 2]
    );
    seedlet.stop().await?;

    let identity = |value: &str| {
        object(
            "v1",
            "ConfigMap",
            "kube-system/cluster-identity",
            json!({"data": {"cluster-identity": value}}),
        )
    };
    garden.apply(identity("another")).await?;
    garden
        .patch(
            &format!("{CORE}/seeds/a/status"),
            json!({"status": {"clusterIdentity": "a"}}),
        )
        .await?;
    let mut seedlet = TestDaemon::on(&garden, "garden.events = false").await?;
    for worker in ["installation_required", "shoot_state", "network_policy"] {
        seedlet.await_problem("a", worker, "wrong cluster").await?;
    }
    assert!(garden.cluster.writes("seedlet")?.is_empty());

    garden.apply(identity("a")).await?;
    seedlet.await_settled("a").await?;
    seedlet.stop().await?;
    assert_eq!(garden.cluster.writes("seedlet")?.len(), 5);
    let mut seedlet = TestDaemon::on(&garden, "").await?;
    seedlet.await_settled("a").await?;
    seedlet.stop().await?;
    assert_eq!(garden.cluster.writes("seedlet")?.len(), 5);
    Ok(())
}

#[tokio::test]
async fn what_may_be_someone_elses_is_left_alone() -> Result<()> {
    let garden = garden_with_seed(&[]).await?;
    garden
        .patch(&format!("{CORE}/seeds/a/status"), json!({"status": {"gardener": null}}))
        .await?;
    let policy = |name: &str| {
        object(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            name,
            json!({"spec": {"podSelector": {}}}),
        )
    };
    garden
        .apply_all([namespace("istio-system", ""), namespace("shoot-1", "shoot")])
        .await?;
    garden
        .apply_all(
            [
                "istio-system/allow-to-seed-apiserver",
                "default/deny-all",
                "garden/deny-all",
            ]
            .map(policy),
        )
        .await?;
    // Without a version, the Seed may be of a release that wants that policy.
    TestDaemon::on(&garden, "").await?.await_settled("a").await?;
    let seedlet = TestDaemon::on(&garden, "workers.network_policy.name = 'deny-all'").await?;
    seedlet
        .await_phase("a", "Degraded", "garden/deny-all is someone else's")
        .await?;
    seedlet
        .await_worker("a", "network_policy", |worker| {
            worker["settled"] == true && worker["reconciles"] == 1
        })
        .await?;
    assert!(
        garden
            .cluster
            .writes("seedlet")?
            .iter()
            .all(|write| write.verb == "create")
    );
    Ok(())
}
