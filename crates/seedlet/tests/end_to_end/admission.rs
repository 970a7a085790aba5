//! Many seeds that start together.

use crate::setup::*;

#[tokio::test]
async fn a_seed_is_queued_until_its_turn_and_silent_ones_keep_no_live_one_out() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (relay, silent) = relayed(&cluster).await?;
    relay.set(Fault::Silence);
    let live = cluster.kubeconfig("seedlet")?;
    let names = Vec::from_iter((0..700).map(|number| format!("silent-{number}")));
    let mut all = Vec::from_iter(names.iter().map(|name| (name.as_str(), &silent)));
    all.push(("the-last", &live));
    // Every place would be taken for the whole test, if silent seeds kept theirs.
    let config = "sources = [{ kind = 'kubeconfig', path = 'all' }]
        client.connect_timeout = '30m'
        fleet = { resources = ['namespaces'] }";
    let seedlet = TestDaemon::new(config)?;
    seedlet.folder.write("all", contexts(&all))?;
    let seedlet = seedlet.started().await?;

    eventually(async || {
        let queued = seedlet.metric(r#"seedlet_seeds{phase="Queued"}"#).await?;
        (queued > 0.0).then_some(()).context("none is queued")
    })
    .await?;
    seedlet.await_phase("the-last", "Running", "").await?;
    seedlet
        .await_status(|status| items(&status["seeds"]).all(|seed| seed["phase"] != "Queued"))
        .await?;
    assert!(!seedlet.log().contains("Unreachable"));
    Ok(())
}

#[tokio::test]
async fn a_queued_seed_does_not_read_its_secret() -> Result<()> {
    const SEEDS: usize = 400;
    let garden = Landscape::garden(Era::Old, &[]).await?;
    let (relay, silent) = relayed(&garden.cluster).await?;
    relay.set(Fault::Silence);
    let names = (0..SEEDS).map(|number| format!("s{number}"));
    garden
        .load(names.flat_map(|name| [seed_secret(&name, &silent), seed(&name, Era::Old)]))
        .await?;
    let seedlet = TestDaemon::on(&garden, "client.connect_timeout = '30m'").await?;
    eventually(async || {
        let requests = garden
            .cluster
            .requests("seedlet")?
            .into_iter()
            .map(|request| request.uri);
        let read = std::collections::BTreeSet::from_iter(requests.filter(|uri| uri.contains("/secrets/"))).len();
        let queued = seedlet
            .seeds()
            .await?
            .iter()
            .filter(|seed| seed["phase"] == "Queued")
            .count();
        assert!(read + queued <= SEEDS, "{read} are read, and {queued} queued");
        ensure!(read == SEEDS);
        Ok(())
    })
    .await
}
