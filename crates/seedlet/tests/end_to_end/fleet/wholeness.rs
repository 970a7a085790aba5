//! A part of the fleet is never taken for the whole.

use super::*;

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
const PODS: &str = "resources = [{ name = 'pods', namespaces = [NS] }]";

async fn table(api: &Api, path: &str) -> Result<http::Response<Value>> {
    api.answer(http::Request::get(path).header("accept", TABLE), []).await
}

#[tokio::test]
async fn with_a_seed_missing_only_a_table_is_served() -> Result<()> {
    let mut fleet = Fleet::prepare("lacking", PODS).await?;
    fleet.b.relay.go_down();
    fleet.seedlet.start().await?;
    fleet.seedlet.await_settled("a").await?;
    fleet.seedlet.await_phase("b", "Unreachable", "").await?;
    let api = fleet.seedlet.fleet_api("fleet").await?;
    for rest in [
        "pods",
        "pods?resourceVersion=0",
        "pods?watch=true",
        "pods/one",
        "pods/two",
    ] {
        let answer = api.ask(&fleet.path(rest)).await?;
        assert_eq!(answer.status(), 503, "{rest}");
        assert_has(
            text(&answer.body()["message"]),
            &["seed b", "seedlet.dev/seed notin (b)"],
        );
    }
    let rows = table(&api, &fleet.path("pods")).await?;
    assert_eq!(items(&rows.body()["rows"]).count(), 2);
    assert_has(&warnings(&rows), &["seed b is missing"]);
    assert_eq!(table(&api, &fleet.path("pods/two")).await?.status(), 503);
    for selector in ["seedlet.dev/seed!=b", "seedlet.dev/seed+notin+(b)"] {
        let rest = api.ask(&fleet.path(&format!("pods?labelSelector={selector}"))).await?;
        assert_eq!((names(rest.body()).len(), warnings(&rest)), (2, String::new()));
    }
    Ok(())
}

#[tokio::test]
async fn old_objects_are_served_to_those_who_accept_them() -> Result<()> {
    let (fleet, api) = Fleet::start("ageing", "").await?;
    fleet.b.relay.go_down();
    eventually(async || {
        ensure!(api.ask(&fleet.path("pods")).await?.status() == 503);
        Ok(())
    })
    .await?;
    assert_has(
        &warnings(&table(&api, &fleet.path("pods")).await?),
        &["seed b is stale"],
    );

    // As an informer reads.
    let first = api.get(&fleet.path("pods?resourceVersion=0&limit=3")).await?;
    let token = text(&first["metadata"]["continue"]);
    let second = api.get(&fleet.path(&format!("pods?limit=3&continue={token}"))).await?;
    assert_eq!([names(&first), names(&second)].concat(), ALL);
    let mut watch = api
        .watch(&fleet.path(&format!("pods?resourceVersion={}", version(&first))))
        .await?;
    fleet.a.api.apply(fleet.pod("new", "x")).await?;
    assert_eq!(events(&mut watch, 1).await?, ["ADDED new@a"]);
    Ok(())
}

#[tokio::test]
async fn k9s_and_those_who_ask_for_it_get_the_rest() -> Result<()> {
    let fleet = Fleet::prepare("lenient", "").await?;
    fleet.b.relay.go_down();
    let kubectl = seedlet_testbed::Binaries::find()?.path("kubectl").display().to_string();
    let script = fleet.seedlet.folder.write(
        "k9s",
        format!("#!/bin/sh\nexec {kubectl} -n lenient get pods -o name\n"),
    )?;
    std::fs::set_permissions(&script, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    for (rest, code, parts) in [
        ("-- /bin/sh k9s", 1, ["seed b", "notin (b)"]),
        ("--strict=false -- /bin/sh k9s", 0, ["pod/one", "Warning: seed b"]),
        (
            &format!("-- {kubectl} -n lenient describe pod one"),
            0,
            ["Name:", "Warning: seed b"],
        ),
        ("--exclude b -- /bin/sh k9s", 0, ["pod/one", "pod/twin"]),
        ("-- ./k9s", 0, ["pod/one", "k9s lacks the seed b"]),
    ] {
        let line = format!("fleet --kubeconfig seeds.yaml {rest}");
        let output = fleet.seedlet.output(&Vec::from_iter(line.split(' '))).await?;
        assert_eq!(output.status.code(), Some(code), "{rest}: {}", everything(&output));
        assert_has(&everything(&output), &parts);
    }
    Ok(())
}

#[tokio::test]
async fn what_a_daemon_does_not_cache_is_a_gap_in_every_question() -> Result<()> {
    let keys = "resources = [{ name = 'pods', seeds = ['a'], namespaces = [NS], prune = ['spec.containers.env', 'metadata.managedFields'] }]";
    let mut fleet = Fleet::prepare("uncached", keys).await?;
    let api = fleet.serve().await?;
    assert_has(
        &warnings(&table(&api, "/api/v1/pods").await?),
        &["seed a is not cached whole", "1 more"],
    );
    for (line, code, gaps) in [
        (
            "query select\tcount(*)from\tpods",
            1,
            &["only the namespaces uncached", "seed b is not cached"][..],
        ),
        ("query -n uncached --exclude b select\tcount(*)from\tpods", 0, &[]),
        (
            "compare -n uncached pod/one",
            1,
            &["seed b is not cached", "prunes spec.containers.env"],
        ),
        (
            "compare -n uncached --exclude b --ignore spec.containers.env pod/one",
            1,
            &["whether spec.nodeName was chosen"],
        ),
        (
            "compare -n uncached --exclude b --ignore spec.containers.env --ignore spec.nodeName pod/one",
            0,
            &[],
        ),
        ("problems -n uncached", 1, &["seed b is not cached"]),
    ] {
        let line = format!("{line} --fleet fleet.yaml");
        let output = fleet.seedlet.output(&Vec::from_iter(line.split(' '))).await?;
        assert_eq!(output.status.code(), Some(code), "{line}: {}", everything(&output));
        assert_has(&everything(&output), gaps);
    }
    Ok(())
}
