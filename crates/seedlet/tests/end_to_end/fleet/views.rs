//! No view gives a false all-clear.

use super::*;

fn cart(namespace: &str, is_available: bool) -> Value {
    let template =
        json!({"metadata": {"labels": {"app": "cart"}}, "spec": {"containers": [{"name": "c", "image": "x"}]}});
    let ready = u8::from(is_available);
    let condition = json!({"type": "Available", "status": if is_available { "True" } else { "False" }});
    let rest = json!({
        "metadata": {"labels": {"app": "cart"}},
        "spec": {"selector": {"matchLabels": {"app": "cart"}}, "template": template},
        "status": {
            "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1,
            "readyReplicas": ready, "availableReplicas": ready, "conditions": [condition],
        },
    });
    object("apps/v1", "Deployment", &format!("{namespace}/cart"), rest)
}

#[tokio::test]
async fn waiting_for_a_name_that_several_seeds_have_is_refused() -> Result<()> {
    let mut fleet = Fleet::prepare("waits", ON_DEMAND).await?;
    fleet.a.api.apply(cart("waits", false)).await?;
    fleet.b.api.apply(cart("waits", true)).await?;
    let api = fleet.serve().await?;
    for line in [
        "wait --for=condition=Available deploy -l app=cart",
        "wait --for=condition=Available deploy -l app=cart,seedlet.dev/seed=a",
        "wait --for=delete deploy --all",
        "rollout status deploy -l app=cart",
        "rollout status deploy/cart",
    ] {
        let (has_succeeded, printed) = fleet.try_kubectl(line).await?;
        assert!(!has_succeeded, "{line}: {printed}");
        assert_has(
            &printed,
            &["--context seeds/a", "--context unique with -n waits.a", "a, b"],
        );
    }
    assert_has(
        &fleet.kubectl("get deploy --field-selector metadata.name=cart").await?,
        &["cart a 0/1", "cart b 1/1"],
    );

    let wait = "wait --for=condition=Available deploy/cart --timeout=1s";
    assert!(
        fleet
            .try_kubectl(&format!("--context unique -n waits.b {wait}"))
            .await?
            .0
    );
    assert_has(
        &fleet.kubectl(&format!("--context unique -n waits.a {wait}")).await?,
        &["timed out"],
    );

    // An informer that follows one name is refused from the start, or once a twin appears.
    let by_name = |name: &str, rest: &str| fleet.path(&format!("pods?fieldSelector=metadata.name={name}&{rest}"));
    assert_eq!(api.ask(&by_name("twin", "resourceVersion=0")).await?.status(), 409);
    let mut watch = api.watch(&by_name("one", "allowWatchBookmarks=true")).await?;
    assert_eq!(events(&mut watch, 1).await?, ["ADDED one@a"]);
    fleet.b.api.apply(fleet.pod("one", "x")).await?;
    assert_eq!(watch.event().await?["object"]["code"], 409);
    Ok(())
}

#[tokio::test]
async fn a_seed_that_never_answered_is_an_error_and_shows_among_the_seeds() -> Result<()> {
    let mut fleet = Fleet::prepare("dead", "").await?;
    fleet.b.relay.go_down();
    fleet
        .run_command(&["--kubeconfig", "seeds.yaml"], "1 of 2 seeds connected")
        .await?;
    for line in [
        "--context seeds/b get pods",
        "--context seeds/b wait --for=delete pod/x",
        "--context unique -n dead.b get pods",
        "--context qualified get pod two.b",
        "get pods -l seedlet.dev/seed=b",
    ] {
        let (has_succeeded, printed) = fleet.try_kubectl(line).await?;
        assert!(!has_succeeded && printed.contains("connecting to"), "{line}: {printed}");
    }
    assert_has(
        &fleet.kubectl("get seeds.fleet").await?,
        &["NAME PHASE VERSION STALE", "a Running v1.34", "b Unreachable"],
    );

    let api = fleet.seedlet.fleet_api("fleet").await?;
    assert_eq!(api.ask("/seeds/b/api/v1/pods").await?.status(), 503);
    let mut watch = api
        .watch("/apis/fleet.seedlet.dev/v1/seeds?fieldSelector=metadata.name=b")
        .await?;
    assert!(watch.event().await?["object"]["status"]["staleSince"].is_string());
    fleet.b.relay.set(Fault::None);
    while watch.event().await?["object"]["status"]["phase"] != "Running" {}

    fleet.b.relay.go_down();
    fleet
        .run_command(&["--kubeconfig", "seeds.yaml", "--strict"], "")
        .await?;
    eventually(async || {
        let (has_succeeded, printed) = fleet.try_kubectl("get pods").await?;
        ensure!(
            !has_succeeded && printed.contains("(ServiceUnavailable): seed b is missing"),
            "{printed}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn in_the_unique_view_references_stay_within_their_seed() -> Result<()> {
    let mut fleet = Fleet::prepare("unique", ON_DEMAND).await?;
    for (member, seed) in [(&fleet.a, "a"), (&fleet.b, "b")] {
        let uid = member.api.get(&fleet.path("pods/twin")).await?["metadata"]["uid"].take();
        let about = json!({"kind": "Pod", "namespace": "unique", "name": "twin", "uid": uid});
        let event = json!({"involvedObject": about, "message": format!("said in {seed}")});
        member.api.apply(object("v1", "Event", "unique/e", event)).await?;
    }
    fleet.serve().await?;
    let kubectl = async |line: &str| fleet.kubectl(&format!("--context unique {line}")).await;
    assert_has(
        &kubectl("get pods -A -o wide").await?,
        &["unique.a twin a", "unique.b twin b", "node-1.b"],
    );
    assert_has(&kubectl("get namespace unique.b").await?, &["unique.b b Active"]);
    assert_eq!(
        kubectl("-n unique.b get pods -l app=twin -o jsonpath={..spec.nodeName}").await?,
        "node-1.b\n"
    );
    let on_node =
        kubectl("get pods -A --field-selector spec.nodeName=node-1.a,metadata.namespace=unique.a -o name").await?;
    assert_eq!(on_node, "pod/one\npod/twin\n");
    let described = kubectl("-n unique.b describe pod twin").await?;
    assert!(
        described.contains("said in b") && !described.contains("said in a"),
        "{described}"
    );
    assert_has(&kubectl("-n unique.b get pod one").await?, &["pods \"one\" not found"]);
    assert_has(&kubectl("get pods").await?, &["named like unique.SEED"]);
    Ok(())
}

#[tokio::test]
async fn ages_advance_and_a_seed_that_repeats_a_name_is_named() -> Result<()> {
    let (inner, _) = Fleet::start("nested", "").await?;
    let outer = TestDaemon::new(
        "sources = [{ kind = 'kubeconfig', path = 'inner.yaml', contexts = ['fleet'] }]\nfleet.resources = ['pods']",
    )?;
    outer
        .folder
        .write("inner.yaml", std::fs::read(inner.seedlet.folder.join("fleet.yaml"))?)?;
    let outer = outer.started().await?;
    let api = outer.fleet_api("fleet").await?;
    let answer = eventually(async || {
        Some(api.ask(&inner.path("pods")).await?)
            .filter(|answer| answer.status() == 200)
            .context("no list")
    });
    assert_has(
        &warnings(&answer.await?),
        &["seed fleet is missing in part", "several objects of one name"],
    );

    let row = async || inner.kubectl("get pod one --no-headers").await;
    let first = row().await?;
    eventually(async || (row().await? != first).then_some(()).context("the age stands still")).await
}
