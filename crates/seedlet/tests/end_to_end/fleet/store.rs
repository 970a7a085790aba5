//! The federated store as a library.

use seedlet::{
    fleet_api::{FleetService, ServiceSettings},
    fleet_store::{Rule, Selection, Store, StoreSettings},
    sources::Contexts,
};
use seedlet_questions::{
    Client, Scope,
    query::{Cell, Limits, query},
};

use super::*;

#[tokio::test]
async fn the_store_follows_its_seeds_and_keeps_its_contents_at_a_stop() -> Result<()> {
    let fleet = Fleet::prepare("store", "").await?;
    let store = Store::new(StoreSettings::default());
    let mut rule = Rule::new("po");
    rule.namespaces.push("store".into());
    store.cache().set([rule]);
    fleet.b.relay.go_down();
    let program = seedlet::Seedlet::default()
        .source(Contexts::new(fleet.seedlet.folder.join("seeds.yaml")))
        .worker(store.worker());
    let story = async {
        let pods = eventually(async || store.collection("Pod").context("not cached")).await?;
        let lacking = || Vec::from_iter(store.gaps(&pods, &Selection::default()).into_iter().map(|gap| gap.seed));
        until(|| lacking() == ["b"]).await?;

        fleet.b.relay.set(Fault::None);
        until(|| lacking().is_empty()).await?;
        assert!(store.collection("nodes").is_none());
        assert_eq!(
            Vec::from_iter(pods.get_all("store", "twin").iter().map(|pod| pod.seed().to_owned())),
            ["a", "b"]
        );
        assert!(pods.get("a", "store", "one").is_some() && pods.get("b", "store", "one").is_none());

        fleet.list_seeds(&[("a", &fleet.a.kubeconfig)])?;
        until(|| store.seeds().len() == 1 && pods.count() == 2).await
    };
    program.run_until(story).await?;

    let pods = store.collection("pods").context("not cached")?;
    assert_eq!(pods.count(), 2, "a stop is no deletion");
    let ours: Value = pods.get("a", "store", "one").context("no Pod")?.decode()?;
    assert_eq!(ours["spec"], fleet.a.api.get(&fleet.path("pods/one")).await?["spec"]);
    Ok(())
}

#[tokio::test]
async fn questions_run_at_once_in_one_process_each_with_its_own_gaps_and_limits() -> Result<()> {
    let fleet = Fleet::prepare("asked", "").await?;
    fleet.b.relay.go_down();
    let store = Store::new(StoreSettings::default());
    let program = seedlet::Seedlet::default()
        .source(Contexts::new(fleet.seedlet.folder.join("seeds.yaml")))
        .worker(store.worker());
    let settings = ServiceSettings {
        on_demand: true,
        ..ServiceSettings::default()
    };
    let status = program.status();
    let service = FleetService::new(store, status.clone(), settings);
    let client = Client::new(seedlet::kube::Client::new(service, "default"));
    let ask = |selector: &str, sql: &'static str, memory_mib| {
        let client = client.clone();
        let scope = Scope {
            namespace: Some("asked".into()),
            selector: selector.parse().expect("it is a selector"),
            ..Scope::default()
        };
        let time = std::time::Duration::from_secs(600);
        tokio::spawn(async move { query(&client, &scope, sql, Limits { time, memory_mib }).await })
    };
    let story = async {
        status.until(seedlet::supervisor::Status::has_answered).await;
        let large = "select count(*), length(randomblob(8000000)) from pods";
        let (of_all, of_a, confined) = tokio::try_join!(
            ask("", large, 64),
            ask("seedlet.dev/seed=a", large, 64),
            ask("", large, 1)
        )?;
        let (of_all, of_a) = (of_all?, of_a?);
        assert_eq!(of_a.value.rows, [[Cell::Integer(2), Cell::Integer(8_000_000)]]);
        assert_eq!(of_a.gaps, []);
        assert_eq!(
            Vec::from_iter(of_all.gaps.iter().map(|gap| gap.seed.as_deref())),
            [Some("b")]
        );
        assert_has(
            &confined.err().context("it has no limit")?.to_string(),
            &["more than 1 MiB"],
        );
        Ok(())
    };
    program.run_until(story).await
}
