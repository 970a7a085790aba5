use std::time::Duration;

use crate::setup::*;

/// On HTTP/1.1 a request that meets a dead socket waits out its timeout.
const QUICK: &str = "client = { silence_timeout = '3s', request_timeout = '8s' }\n";

#[tokio::test]
async fn fifty_silent_seeds_delay_nobody() -> Result<()> {
    let garden = Landscape::garden(Era::Old, &[]).await?;
    let (silent, kubeconfig) = relayed(&garden.cluster).await?;
    silent.set(Fault::Silence);
    for number in 0..50 {
        garden.add_seed(&format!("dead-{number}"), &kubeconfig).await?;
    }
    // If any of them stood in the way, it would do so for an hour.
    let mut seedlet = TestDaemon::on(&garden, "client = { connect_timeout = '1h', request_timeout = '1h' }").await?;
    until(|| silent.open() == 50).await?;
    let (slow, kubeconfig) = relayed(&garden.cluster).await?;
    slow.set(Fault::Delay(Duration::from_millis(20)));
    garden.add_seed("well", &kubeconfig).await?;
    garden.await_policy("garden", FIRST).await?;
    seedlet.stop().await?;
    until(|| silent.open() == 0).await?;

    let seedlet = TestDaemon::on(&garden, "client.connect_timeout = '1s'").await?;
    seedlet
        .await_phase("dead-7", "Unreachable", "no answer within 1s")
        .await?;
    until(|| silent.accepted() > 200).await?;
    until(|| silent.open() <= 50).await
}

async fn silence_is_noticed(http2: bool) -> Result<()> {
    let garden = Landscape::garden(Era::Old, &["Worker"]).await?;
    let front = Front::start(&garden.cluster, http2).await?;
    let to_garden = Relay::start(front.address()).await?;
    let to_seed = Relay::start(front.address()).await?;
    garden
        .add_seed("a", &garden.cluster.kubeconfig_through(to_seed.address, "seedlet")?)
        .await?;
    garden
        .apply_all([
            registration("aws", &[("Worker", "aws")]),
            installation("aws", "a"),
            registration("gcp", &[("Worker", "gcp")]),
        ])
        .await?;
    let seedlet = TestDaemon::with_garden(&garden.cluster.kubeconfig_through(to_garden.address, "seedlet")?, QUICK)?
        .started()
        .await?;
    garden.await_required("aws-a", "False").await?;
    seedlet.await_settled("a").await?;

    // The stale view has no such Worker, and would call the new installation not required.
    to_seed.freeze();
    garden
        .apply_all([
            extension("Worker", "default/w", "gcp"),
            installation("gcp", "a"),
            endpoints(&["10.0.0.2"]),
        ])
        .await?;
    garden.await_required("gcp-a", "True").await?;
    garden.await_policy("garden", "10.0.0.2/32").await?;
    seedlet.await_settled("a").await?;
    let written = garden
        .cluster
        .writes("front")?
        .into_iter()
        .filter(|write| write.uri.contains("gcp-a") && write.code == 200);
    assert_eq!(written.count(), 1);

    to_garden.freeze();
    garden.remove_seed("a").await?;
    seedlet.await_seeds(&[]).await?;
    until(|| to_seed.open() == 0).await
}

#[tokio::test]
async fn silent_http2_connections_are_replaced() -> Result<()> {
    silence_is_noticed(true).await
}

#[tokio::test]
async fn silent_http1_connections_are_replaced() -> Result<()> {
    silence_is_noticed(false).await
}

#[tokio::test]
async fn a_restart_and_a_restore_from_an_older_etcd_are_survived() -> Result<()> {
    let garden = garden_with_seed(&["Worker"]).await?;
    garden
        .apply_all([
            registration("aws", &[("Worker", "aws")]),
            installation("aws", "a"),
            namespace("shoot-1", "shoot"),
        ])
        .await?;
    garden.cluster.halt();
    garden.cluster.back_up()?;
    let seedlet = TestDaemon::on(&garden, "").await?;
    garden.cluster.resume().await?;
    garden
        .apply_all([extension("Worker", "default/w", "aws"), endpoints(&["10.0.0.2"])])
        .await?;
    garden.add_seed("later", &garden.cluster.kubeconfig("seedlet")?).await?;
    garden.await_required("aws-a", "True").await?;
    garden.await_policy("shoot-1", "10.0.0.2/32").await?;
    seedlet.await_settled("later").await?;

    garden.cluster.halt();
    garden.cluster.restore()?;
    garden.cluster.resume().await?;
    garden.await_required("aws-a", "False").await?;
    garden.await_policy("shoot-1", FIRST).await?;
    seedlet.await_seeds(&["a"]).await?;
    seedlet.await_settled("a").await.map(drop)
}

#[tokio::test]
async fn expired_versions_throttling_and_hang_ups_are_retried_with_backoff() -> Result<()> {
    let garden = Landscape::garden(Era::Old, &[]).await?;
    let front = Front::start(&garden.cluster, true).await?;
    let relay = Relay::start(front.address()).await?;
    garden
        .add_seed("a", &garden.cluster.kubeconfig_through(relay.address, "seedlet")?)
        .await?;
    let expired = r#"{"type":"ERROR","object":{"kind":"Status","status":"Failure","code":410,"reason":"Expired","message":"too old"}}"#;
    let answers = [
        ("HTTP 410", 410, ""),
        ("too old", 200, expired),
        ("HTTP 429", 429, ""),
        ("ended the watch at once", 200, ""),
    ];
    for (number, (reason, code, body)) in answers.into_iter().enumerate() {
        let code = StatusCode::from_u16(code)?;
        let answer = move || {
            if code.is_success() {
                seedlet_testbed::reply(body)
            } else {
                seedlet_testbed::failure(code)
            }
        };
        let seedlet = TestDaemon::on(&garden, "").await?;
        seedlet.await_settled("a").await?;
        front.intercept(move |head, _| {
            (head.uri.path().ends_with("/endpoints") && head.uri.query()?.contains("watch=true")).then(answer)
        });
        let before = front.count("/endpoints?");
        let started = std::time::Instant::now();
        relay.cut();
        seedlet.await_problem("a", "network_policy", reason).await?;
        let address = format!("10.0.1.{number}");
        garden.apply(endpoints(&[&address])).await?;
        front.pass();
        garden.await_policy("garden", &format!("{address}/32")).await?;
        // A list and a watch for each try, and never more than eight tries a second.
        let requests = u128::try_from(front.count("/endpoints?") - before)?;
        assert!(
            requests <= 4 + started.elapsed().as_millis() * 16 / 1000,
            "{requests} requests"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_broken_aggregated_api_or_webhook_degrades_only_its_own_part() -> Result<()> {
    let garden = garden_with_seed(&["Worker", "Network"]).await?;
    let service = json!({
        "group": "dns.gardener.cloud",
        "version": "v1alpha1",
        "groupPriorityMinimum": 9,
        "versionPriority": 9,
        "insecureSkipTLSVerify": true,
        "service": {"namespace": "default", "name": "absent"},
    });
    let service = garden
        .apply(object(
            "apiregistration.k8s.io/v1",
            "APIService",
            "v1alpha1.dns.gardener.cloud",
            json!({"spec": service}),
        ))
        .await?;
    garden.apply(extension("Network", "default/n", "cilium")).await?;
    let mut converting = crds::extension("Network");
    let closed = seedlet_testbed::Port::reserve()?;
    let old = converting["spec"]["versions"][0].clone();
    let stored_as = |versions: [(&str, bool); 2]| {
        Vec::from_iter(versions.map(|(name, storage)| with(old.clone(), json!({"name": name, "storage": storage}))))
    };
    converting["spec"]["versions"] = stored_as([("v1alpha1", false), ("v2", true)]).into();
    garden.apply(converting.clone()).await?;
    eventually(async || {
        garden
            .apply(with(
                extension("Network", "default/new", "cilium"),
                json!({"apiVersion": "extensions.gardener.cloud/v2"}),
            ))
            .await
    })
    .await?;
    let webhook =
        json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://{}", closed.address)}});
    garden
        .apply(with(
            converting.clone(),
            json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}),
        ))
        .await?;
    eventually(async || {
        let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
        let groups = garden
            .answer(http::Request::get("/apis").header("accept", aggregated), [])
            .await?;
        ensure!(groups.body().to_string().contains("Stale"));
        ensure!(
            !garden
                .ask("/apis/extensions.gardener.cloud/v1alpha1/networks")
                .await?
                .status()
                .is_success()
        );
        Ok(())
    })
    .await?;
    for (name, kind) in [("aws", "Worker"), ("calico", "Network"), ("dns", "DNSProvider")] {
        garden
            .apply_all([registration(name, &[(kind, name)]), installation(name, "a")])
            .await?;
    }

    let seedlet = TestDaemon::on(&garden, "").await?;
    garden.await_required("aws-a", "False").await?;
    garden.await_policy("garden", FIRST).await?;
    seedlet
        .await_problem(
            "a",
            "installation_required",
            "discovery of dns.gardener.cloud/v1alpha1 failed",
        )
        .await?;
    seedlet
        .await_problem("a", "installation_required", "watching networks")
        .await?;
    assert!(
        !garden
            .cluster
            .writes("seedlet")?
            .iter()
            .any(|write| write.uri.contains("calico") || write.uri.contains("dns-a"))
    );
    garden.delete(&service).await?;
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/networks.extensions.gardener.cloud";
    garden
        .patch(
            path,
            json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}),
        )
        .await?;
    garden.await_required("dns-a", "False").await?;
    garden.await_required("calico-a", "False").await?;
    seedlet.await_settled("a").await.map(drop)
}

#[tokio::test]
async fn more_watches_than_one_connection_holds_are_all_live() -> Result<()> {
    let garden = Landscape::garden(Era::Old, &[]).await?;
    let (relay, kubeconfig) = relayed(&garden.cluster).await?;
    garden.add_seed("a", &kubeconfig).await?;
    let namespaces = Vec::from_iter((0..130).map(|number| format!("ns-{number}")));
    garden
        .apply_all(namespaces.iter().map(|name| namespace(name, "")))
        .await?;
    let seedlet = TestDaemon::on(
        &garden,
        &format!("fleet.resources = [{{ name = 'secrets', namespaces = {namespaces:?} }}]"),
    )
    .await?;
    seedlet.await_settled("a").await?;
    garden
        .apply_all(namespaces.iter().map(|name| secret(&format!("{name}/s"), "k", "v")))
        .await?;
    let fleet = seedlet.fleet_api("fleet").await?;
    eventually(async || {
        (fleet.list("/api/v1/secrets").await?.len() == 130)
            .then_some(())
            .context("some are missing")
    })
    .await?;
    assert!((2..=3).contains(&relay.open()), "{} connections", relay.open());
    Ok(())
}
