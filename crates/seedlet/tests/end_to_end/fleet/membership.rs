//! Seeds that join, fail and leave.

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    runtime::{reflector, watcher},
};

use super::*;

#[tokio::test]
async fn a_stock_reflector_stays_exactly_right() -> Result<()> {
    let (mut fleet, _) = Fleet::start("informer", "").await?;
    let qualified = fleet.seedlet.fleet_api("qualified").await?;
    let stores = [
        watcher::Config::default().page_size(2),
        watcher::Config::default().streaming_lists(),
    ]
    .map(|config| {
        let (store, writer) = reflector::store::<Pod>();
        let events = reflector(writer, watcher(kube::Api::all(qualified.client()), config));
        tokio::spawn(kube::runtime::WatchStreamExt::default_backoff(events).for_each(async |_| ()));
        store
    });
    let stores = &stores;
    let holds = |wanted: &'static str| {
        let names = |store: &reflector::Store<Pod>| {
            std::collections::BTreeSet::from_iter(store.state().iter().map(|pod| pod.name_any()))
        };
        until(move || {
            stores
                .iter()
                .all(|store| Vec::from_iter(names(store)).join(" ") == wanted)
        })
    };
    holds("one.a twin.a twin.b two.b").await?;
    fleet.a.api.delete(&fleet.path("pods/twin")).await?;
    holds("one.a twin.b two.b").await?;

    fleet.b.relay.go_down();
    fleet.seedlet.await_phase("b", "Unreachable", "").await?;
    fleet.b.api.delete(&fleet.path("pods/two")).await?;
    fleet.a.api.apply(fleet.pod("new", "x")).await?;
    holds("new.a one.a twin.b two.b").await?;
    fleet.b.relay.set(Fault::None);
    holds("new.a one.a twin.b").await?;

    fleet.list_seeds(&[("b", &fleet.b.kubeconfig), ("c", &fleet.a.kubeconfig)])?;
    holds("new.c one.c twin.b").await?;
    fleet.seedlet.stop().await?;
    fleet.b.api.delete(&fleet.path("pods/twin")).await?;
    fleet.seedlet.start().await?;
    holds("new.c one.c").await
}

#[tokio::test]
async fn pages_show_one_snapshot_and_a_watch_from_it_misses_nothing() -> Result<()> {
    let (fleet, api) = Fleet::start("paging", "").await?;
    let first = api.get(&fleet.path("pods?limit=1")).await?;
    fleet.list_seeds(&[("0", &fleet.a.kubeconfig), ("a", &fleet.a.kubeconfig)])?;
    await_list(&api, &fleet.path("pods"), &["one@0", "one@a", "twin@0", "twin@a"]).await?;
    let rest = api
        .get(&fleet.path(&format!(
            "pods?limit=9&continue={}",
            text(&first["metadata"]["continue"])
        )))
        .await?;
    assert_eq!(
        ([names(&first), names(&rest)].concat(), version(&rest)),
        (ALL.iter().map(ToString::to_string).collect(), version(&first))
    );
    let mut changes = events(
        &mut api
            .watch(&fleet.path(&format!("pods?resourceVersion={}", version(&rest))))
            .await?,
        4,
    )
    .await?;
    changes.sort();
    assert_eq!(
        changes,
        ["ADDED one@0", "ADDED twin@0", "DELETED twin@b", "DELETED two@b"]
    );
    Ok(())
}

#[tokio::test]
async fn a_relist_or_a_rotation_yields_only_true_differences_and_another_cluster_replaces_all() -> Result<()> {
    let (fleet, api) = Fleet::start("rotation", "").await?;
    let start = api.get(&fleet.path("pods")).await?;
    let mut watch = api
        .watch(&fleet.path(&format!("pods?resourceVersion={}", version(&start))))
        .await?;
    fleet.a.relay.cut();
    fleet.list_seeds(&[
        ("a", &fleet.a.kubeconfig),
        ("b", &fleet.b.cluster.kubeconfig("rotated")?),
    ])?;
    fleet
        .seedlet
        .await_status(|status| status["seeds"][1]["connections"] == 2)
        .await?;
    for (member, own, seed) in [(&fleet.a, "one", "a"), (&fleet.b, "two", "b")] {
        fleet.seedlet.await_settled(seed).await?;
        member
            .api
            .patch(
                &fleet.path(&format!("pods/{own}")),
                json!({"metadata": {"labels": {"app": "x"}}}),
            )
            .await?;
        assert_eq!(events(&mut watch, 1).await?, [format!("MODIFIED {own}@{seed}")]);
    }

    fleet.list_seeds(&[("a", &fleet.a.kubeconfig), ("b", &fleet.a.kubeconfig)])?;
    assert_eq!(
        events(&mut watch, 4).await?,
        ["DELETED twin@b", "DELETED two@b", "ADDED one@b", "ADDED twin@b"]
    );
    assert_eq!(fleet.seedlet.await_settled("b").await?["connections"], 1);
    Ok(())
}

#[tokio::test]
async fn a_seed_that_is_down_keeps_its_objects_and_is_named() -> Result<()> {
    let (mut fleet, api) = Fleet::start("down", "strict = false").await?;
    let (silent, never) = relayed(fleet.a.cluster).await?;
    silent.set(Fault::Silence);
    fleet.list_seeds(&[
        ("a", &fleet.a.kubeconfig),
        ("b", &fleet.b.kubeconfig),
        ("never", &never),
    ])?;
    fleet.b.relay.go_down();
    let answer = eventually(async || {
        let answer = api.ask(&fleet.path("pods")).await?;
        ensure!(
            ["seed b is stale, its data is", "seed never is missing"]
                .iter()
                .all(|part| warnings(&answer).contains(part))
        );
        Ok(answer)
    });
    assert_eq!(names(answer.await?.body()), ALL);
    assert_eq!(name(&api.get(&fleet.path("pods/two")).await?), "two@b");
    assert_eq!(
        warnings(&api.ask(&format!("/seeds/a{}", fleet.path("pods"))).await?),
        ""
    );

    fleet.b.relay.set(Fault::None);
    fleet.list_seeds(&[("a", &fleet.a.kubeconfig), ("b", &fleet.b.kubeconfig)])?;
    fleet.configure("resources = [{ name = 'pods', namespaces = [NS] }]\nstrict = true")?;
    let api = fleet.serve().await?;
    let mut watch = api.watch(&fleet.path("pods")).await?;
    events(&mut watch, 4).await?;
    fleet.b.relay.go_down();
    assert_eq!(watch.event().await?["object"]["code"], 503);
    assert_eq!(api.ask(&fleet.path("pods")).await?.status(), 503);
    api.get(&format!("/seeds/a{}", fleet.path("pods"))).await.map(drop)
}

#[tokio::test]
async fn inventory_labels_select_seeds_and_an_unready_one_leaves_only_on_request() -> Result<()> {
    let garden = garden_with_seed(&[]).await?;
    garden.add_seed("b", &garden.cluster.kubeconfig("seedlet")?).await?;
    garden.apply(pod("default/p", "x", "x")).await?;
    garden
        .patch(
            &format!("{CORE}/seeds/b"),
            json!({"metadata": {"labels": {"env": "prod"}}}),
        )
        .await?;
    let config = "read_only = true\nseeds.read_secrets = true\nfleet.resources = ['pods']\n";
    let keeps = TestDaemon::on(&garden, config).await?;
    let drops = TestDaemon::on(&garden, &format!("{config}fleet.drop_unready = true")).await?;
    let lists = async |seedlet: &TestDaemon, query: &str, wanted: &[&str]| {
        await_list(
            &seedlet.fleet_api("fleet").await?,
            &format!("/api/v1/pods?{query}"),
            wanted,
        )
        .await
        .map(drop)
    };
    lists(&drops, "", &["p@a", "p@b"]).await?;
    lists(&keeps, "labelSelector=seed.seedlet.dev/env=prod", &["p@b"]).await?;
    garden
        .patch(
            &format!("{CORE}/seeds/b/status"),
            json!({"status": {"conditions": null}}),
        )
        .await?;
    lists(&drops, "", &["p@a"]).await?;
    keeps.await_settled("b").await?;
    lists(&keeps, "", &["p@a", "p@b"]).await?;
    let late = TestDaemon::on(&garden, config).await?;
    assert_has(
        &warnings(&late.fleet_api("fleet").await?.ask("/api/v1/pods").await?),
        &["seed b is missing"],
    );

    // An informer that lists again at its old version must not get a list that it cannot watch from.
    let api = keeps.fleet_api("fleet").await?;
    let query = "/api/v1/pods?limit=1&labelSelector=!seed.seedlet.dev/paused";
    let before = api.get(query).await?;
    garden
        .patch(
            &format!("{CORE}/seeds/b"),
            json!({"metadata": {"labels": {"env": "dev"}}}),
        )
        .await?;
    lists(&keeps, "labelSelector=seed.seedlet.dev/env=prod", &[]).await?;
    eventually(async || {
        (api.ask(&format!("{query}&resourceVersion={}", version(&before)))
            .await?
            .status()
            == 410)
            .then_some(())
            .context("served")
    })
    .await?;
    garden.apply(seed("b", Era::Old)).await?;
    lists(&drops, "", &["p@a", "p@b"]).await
}
