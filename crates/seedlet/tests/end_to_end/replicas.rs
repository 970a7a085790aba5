//! Who wrote is read from the API server's audit log.

use crate::setup::*;

const ELECTED: &str = "garden.events = false\ncoordination = { enabled = true, lease_duration = '4s' }\n";

/// It reaches both the garden and the seed `a` as `user`, the garden through the relay.
async fn replica(garden: &Landscape, user: &str, config: &str) -> Result<(TestDaemon, Relay)> {
    let relay = Relay::start(garden.cluster.address()).await?;
    let kubeconfig = garden.cluster.kubeconfig_through(relay.address, user)?;
    let seedlet = TestDaemon::with_garden(&kubeconfig, &format!("seeds.kubeconfigs.a = 'a.yaml'\n{config}"))?;
    seedlet
        .folder
        .write("a.yaml", garden.cluster.kubeconfig(user)?.to_string())?;
    Ok((seedlet.started().await?, relay))
}

#[track_caller]
fn await_holding(seedlet: &TestDaemon, holding: bool) -> impl Future<Output = Result<Value>> {
    seedlet.await_status(move |status| {
        status["coordination"]["holding"] == holding && !status["coordination"]["holder"].is_null()
    })
}

#[tokio::test]
async fn one_replica_writes_through_stops_kills_pauses_and_a_frozen_link() -> Result<()> {
    let garden = garden_with_seed(&[]).await?;
    garden
        .apply(object("coordination.k8s.io/v1", "Lease", "garden/seedlet-0", json!({})))
        .await?;
    let mut number = 1;
    let mut change = async || {
        number += 1;
        garden.apply(endpoints(&[&format!("10.0.0.{number}")])).await?;
        garden.await_policy("garden", &format!("10.0.0.{number}/32")).await
    };
    let (mut one, one_relay) = replica(&garden, "one", ELECTED).await?;
    await_holding(&one, true).await?;
    let (mut two, _two_relay) = replica(&garden, "two", ELECTED).await?;
    await_holding(&two, false).await?;
    change().await?;
    eventually(async || {
        (two.admin_get("/readyz").await?.0 == 200)
            .then_some(())
            .context("not ready")
    })
    .await?;

    one_relay.set(Fault::Silence);
    one_relay.freeze();
    await_holding(&two, true).await?;
    assert_eq!(one.status().await?["coordination"]["holding"], false);
    change().await?;
    one_relay.set(Fault::None);
    one_relay.cut();

    // On waking, it finds a change that it has not acted on.
    two.process()?.signal(Signal::STOP)?;
    change().await?;
    two.process()?.signal(Signal::CONT)?;
    await_holding(&two, false).await?;
    change().await?;

    one.process()?.kill();
    change().await?;
    two.stop().await?;
    let lease = garden
        .get("/apis/coordination.k8s.io/v1/namespaces/garden/leases/seedlet-0")
        .await?;
    assert!(
        lease["spec"]["holderIdentity"].is_null(),
        "a clean stop releases the Lease"
    );

    let mut writes = [garden.cluster.writes("one")?, garden.cluster.writes("two")?].concat();
    writes.retain(|write| !write.is_lease());
    writes.sort_by_key(|write| write.at);
    let mut writers = Vec::from_iter(writes.iter().map(|write| write.user.as_str()));
    writers.dedup();
    assert_eq!(writers, ["one", "two", "one", "two"]);
    Ok(())
}

#[tokio::test]
async fn shards_split_the_seeds_and_a_replica_that_counts_differently_stays_out() -> Result<()> {
    let garden = garden_with_seed(&[]).await?;
    for name in ["b", "c", "d", "e", "f"] {
        garden.add_seed(name, &garden.cluster.kubeconfig("seedlet")?).await?;
    }
    let config = |shards, shard| {
        format!("garden.events = false\ncoordination = {{ enabled = true, shards = {shards}, shard = {shard} }}")
    };
    let (zero, _first) = replica(&garden, "zero", &config(2, 0)).await?;
    let (one, _second) = replica(&garden, "one", &config(2, 1)).await?;
    let mut shares = Vec::new();
    for seedlet in [&zero, &one] {
        let status = seedlet
            .await_status(|status| status["ready"] == true && status["coordination"]["holding"] == true)
            .await?;
        shares.push(String::from_iter(
            items(&status["seeds"]).map(|seed| text(&seed["name"])),
        ));
    }
    // Pinned, since replicas of different releases must agree.
    assert_eq!(shares, ["ace", "bdf"]);

    let (odd, _third) = replica(&garden, "odd", &config(3, 2)).await?;
    let status = odd
        .await_status(|status| text(&status["coordination"]["problem"]).contains("counts 2 shards, we count 3"))
        .await?;
    assert_eq!(status["coordination"]["holding"], false);
    assert!(
        !garden
            .has("/apis/coordination.k8s.io/v1/namespaces/garden/leases/seedlet-2")
            .await?
    );
    Ok(())
}

#[tokio::test]
async fn a_read_only_replica_writes_only_its_own_lease_and_keeps_no_writer_waiting() -> Result<()> {
    let garden = garden_with_seed(&[]).await?;
    let counts_otherwise = "read_only = true\ncoordination = { enabled = true, shards = 2 }";
    let (observer, _first) = replica(&garden, "observer", counts_otherwise).await?;
    await_holding(&observer, true).await?;
    let (writer, _second) = replica(&garden, "writer", ELECTED).await?;
    await_holding(&writer, true).await?;
    garden.await_policy("garden", FIRST).await?;
    await_holding(&observer, true).await?;

    let writes = garden.cluster.writes("observer")?;
    let is_own_lease = |uri: &str| uri.starts_with("/apis/coordination.k8s.io/v1/namespaces/garden/leases");
    assert!(
        !writes.is_empty() && writes.iter().all(|write| is_own_lease(&write.uri)),
        "{writes:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_closed_gate_sends_no_write_that_lacks_a_pass() -> Result<()> {
    use seedlet::client_map::{ClientSettings, Connection, Kubeconfig, Pass, Trust, WriteGate, describe};

    let cluster = Cluster::start().await?;
    let mut settings = ClientSettings::default();
    settings.write_gate = WriteGate::new_closed();
    let kubeconfig = Kubeconfig::parse(cluster.kubeconfig("guarded")?.to_string().as_bytes())?;
    let connection = Connection::open(kubeconfig.credentials(None, &Trust::everything())?, &settings).await?;
    let lease = || kube::client::Body::from(json!({"metadata": {"name": "x"}}).to_string().into_bytes());
    let leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
    for request in [
        http::Request::post(leases),
        http::Request::put("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/x"),
        http::Request::post("/apis/authentication.k8s.io/v1/tokenreviews"),
        http::Request::post("/apis/core.gardener.cloud/v1beta1/namespaces/garden/shoots/x/adminkubeconfig"),
        http::Request::get("/api/v1/namespaces/default/pods/x/exec").header("upgrade", "websocket"),
    ] {
        let refusal = connection
            .client()
            .send(request.body(lease())?)
            .await
            .err()
            .context("it was sent")?;
        assert_has(&describe(&refusal), &["refused to send"]);
    }
    let with_pass = Pass::Leases.give_to(connection.client().clone());
    assert_eq!(
        with_pass
            .send(http::Request::post(leases).body(lease())?)
            .await?
            .status(),
        201
    );
    until(|| cluster.writes("guarded").is_ok_and(|writes| writes.len() == 1)).await
}
