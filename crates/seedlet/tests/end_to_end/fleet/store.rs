//! The federated store as a library.

use seedlet::{
    fleet_store::{Rule, SeedEvent, Store, StoreSettings},
    sources::Contexts,
};

use super::*;

#[tokio::test]
async fn the_store_tells_of_seeds_and_their_last_contents() -> Result<()> {
    let fleet = Fleet::prepare("store", "").await?;
    let store = Store::new(StoreSettings::default());
    let mut events = store.subscribe();
    let mut rule = Rule::new("po");
    rule.namespaces.push("store".into());
    store.cache().set([rule]);
    fleet.b.relay.go_down();
    let program = seedlet::Seedlet::default()
        .source(Contexts::new(fleet.seedlet.folder.join("seeds.yaml")))
        .worker(store.worker());
    let story = async {
        until(|| store.are_synced(["a"])).await?;
        assert!(matches!(events.recv().await?, SeedEvent::Available { seed, .. } if seed.name() == "a"));
        assert_eq!(
            Vec::from_iter(store.unready_seeds().iter().map(|seed| seed.name().to_owned())),
            ["b"]
        );
        assert!(store.client("b").is_none() && !store.are_synced(["a", "b"]));
        store.client("a").context("no client")?.apiserver_version().await?;

        fleet.b.relay.set(Fault::None);
        until(|| store.are_synced(["a", "b"])).await?;
        let pods = store.collection("pods").context("not cached")?;
        assert!(store.cache().is_cached("Pod") && !store.cache().is_cached("nodes") && !store.are_synced(["a"]));
        assert_eq!(
            Vec::from_iter(pods.get_all("store", "twin").iter().map(|pod| pod.seed().to_owned())),
            ["a", "b"]
        );
        assert!(pods.get("a", "store", "one").is_some() && pods.get("b", "store", "one").is_none());

        fleet.list_seeds(&[("a", &fleet.a.kubeconfig)])?;
        until(|| store.are_synced(["a"]) && pods.count() == 2).await?;
        loop {
            if let SeedEvent::Unavailable { seed, objects, .. } = events.recv().await? {
                assert_eq!(
                    (
                        seed.name(),
                        Vec::from_iter(objects.iter().map(|pod| pod.name().to_owned()))
                    ),
                    ("b", vec!["twin".into(), "two".into()])
                );
                break;
            }
        }
        fleet.list_seeds(&[("a", &fleet.a.cluster.kubeconfig("rotated")?)])?;
        assert!(matches!(events.recv().await?, SeedEvent::Updated { seed, .. } if seed.name() == "a"));
        anyhow::Ok(())
    };
    program.run_until(story).await?;

    let pods = store.collection("pods").context("not cached")?;
    assert_eq!(pods.count(), 2, "a stop is no deletion");
    let original = pods
        .get("a", "store", "one")
        .context("no Pod")?
        .decode_original::<Value>()?;
    assert_eq!(original, fleet.a.api.get(&fleet.path("pods/one")).await?);
    Ok(())
}
