use crate::setup::*;

const WORKER: &str = "/apis/extensions.gardener.cloud/v1alpha1/namespaces/shoot--dev--x/workers/w";

fn worker(shoot: &str, state: &str) -> Value {
    with(
        extension("Worker", &format!("shoot--dev--{shoot}/w"), "aws"),
        json!({"status": {"state": {"value": state}}}),
    )
}

fn reference(secret: &str) -> Value {
    json!({
        "status": {
            "resources": [{"name": "key", "resourceRef": {"apiVersion": "v1", "kind": "Secret", "name": secret}}],
        },
    })
}

#[track_caller]
fn await_state(garden: &Landscape, path: &str, pointer: &str, wanted: Value) -> impl Future<Output = Result<Value>> {
    eventually(async move || {
        let state = garden.get(path).await?;
        ensure!(state.pointer(pointer) == Some(&wanted), "{}", state["spec"]);
        Ok(state["spec"].clone())
    })
}

#[tokio::test]
async fn an_old_garden_gets_state_and_what_it_refers_to() -> Result<()> {
    let garden = garden_with_seed(&["Worker", "Cluster", "BackupEntry"]).await?;
    let path = shoot_state_path("x", Era::Old);
    let status = format!("{WORKER}/status");
    garden
        .apply_all([shoot_in_garden("x", "a", Era::Old), shoot_in_seed("x")].concat())
        .await?;
    garden
        .apply_all([shoot_in_garden("moved", "b", Era::Old), shoot_in_seed("moved")].concat())
        .await?;
    garden
        .apply_all([
            secret("shoot--dev--x/one", "k", "hunter2"),
            secret("shoot--dev--x/two", "k", "2"),
        ])
        .await?;
    garden
        .apply_all([
            with(worker("x", "private-state"), reference("one")),
            worker("moved", "1"),
        ])
        .await?;
    let seedlet = TestDaemon::on(
        &garden,
        "workers.shoot_state.resync_interval = '300ms'\nlog.level = 'debug'",
    )
    .await?;

    let spec = await_state(&garden, &path, "/spec/extensions/0/state/value", json!("private-state")).await?;
    assert_eq!(spec["gardener"], json!([{"name": "ca", "type": "secret"}]));
    let stored = &spec["resources"][0]["data"];
    assert_eq!(
        (&stored["data"]["k"], &stored["metadata"]),
        (
            &json!("aHVudGVyMg=="),
            &json!({"name": "one", "namespace": "shoot--dev--x"})
        )
    );

    garden.apply(secret("shoot--dev--x/one", "k", "1")).await?;
    await_state(&garden, &path, "/spec/resources/0/data/data/k", json!("MQ==")).await?;
    garden.patch(&status, reference("two")).await?;
    let spec = await_state(&garden, &path, "/spec/resources/0/name", json!("two")).await?;
    assert_eq!(items(&spec["resources"]).count(), 1);
    garden.delete("/api/v1/namespaces/shoot--dev--x/secrets/two").await?;
    seedlet
        .await_problem("a", "shoot_state", "its reference to Secret")
        .await?;
    assert_eq!(garden.get(&path).await?["spec"], spec);

    // The BackupEntry shows that the Shoot has been looked at since.
    garden
        .patch(
            WORKER,
            json!({"metadata": {"annotations": {"gardener.cloud/operation": "migrate"}}}),
        )
        .await?;
    garden
        .patch(
            &status,
            json!({"status": {"state": {"value": "later"}, "resources": null}}),
        )
        .await?;
    garden
        .apply(with(
            extension("BackupEntry", "shoot--dev--x--uid", "aws"),
            json!({"status": {"state": {"b": 1}}}),
        ))
        .await?;
    let spec = await_state(&garden, &path, "/spec/extensions/1/kind", json!("BackupEntry")).await?;
    assert_eq!(spec["extensions"][0]["state"]["value"], "private-state");
    garden.patch(WORKER, json!({"metadata": {"annotations": null}})).await?;
    await_state(&garden, &path, "/spec/extensions/0/state/value", json!("later")).await?;

    garden.delete(WORKER).await?;
    garden
        .patch(
            "/apis/extensions.gardener.cloud/v1alpha1/backupentries/shoot--dev--x--uid/status",
            json!({"status": {"state": {"b": 2}}}),
        )
        .await?;
    let spec = await_state(&garden, &path, "/spec/extensions/1/state/b", json!(2)).await?;
    assert_eq!(
        spec["extensions"][0]["kind"], "Worker",
        "a restore needs the entries of deleted objects"
    );

    garden.delete(&path).await?;
    seedlet.await_problem("a", "shoot_state", "does not exist").await?;
    assert!(!garden.has(&path).await?);
    assert!(garden.get(&shoot_state_path("moved", Era::Old)).await?["spec"]["extensions"].is_null());
    let shown = seedlet.log() + &seedlet.status().await?.to_string();
    assert!(
        ["hunter2", "aHVudGVyMg", "private-state"]
            .iter()
            .all(|secret| !shown.contains(secret))
    );
    Ok(())
}

#[tokio::test]
async fn todays_backups_are_written_only_on_request() -> Result<()> {
    let garden = Landscape::garden(Era::Now, &["Worker", "Cluster"]).await?;
    garden
        .apply_all([
            seed_secret("a", &garden.cluster.kubeconfig("seedlet")?),
            seed("a", Era::Now),
        ])
        .await?;
    for shoot in ["x", "migrating", "without"] {
        garden
            .apply_all([shoot_in_garden(shoot, "a", Era::Now), shoot_in_seed(shoot)].concat())
            .await?;
        garden.apply(worker(shoot, "private-state")).await?;
    }
    garden.delete(&shoot_state_path("without", Era::Now)).await?;
    let migrating = json!({"status": {"lastOperation": {"type": "Migrate", "state": "Processing"}}});
    garden
        .patch(
            &format!("{CORE}/namespaces/{PROJECT}/shoots/migrating/status"),
            migrating,
        )
        .await?;

    let secret = "seeds.secret = 'garden/seed-{name}'\n";
    let seedlet = TestDaemon::on(
        &garden,
        &format!("read_only = true\n{secret}workers.shoot_state.mode = 'write'"),
    )
    .await?;
    let seen = seedlet.await_settled("a").await?["workers"][1].to_string();
    assert!(
        seen.contains("extensions[Worker/w]") && !seen.contains("private-state"),
        "{seen}"
    );
    assert!(garden.cluster.writes("seedlet")?.is_empty());
    drop(seedlet);

    let seedlet = TestDaemon::on(&garden, &format!("{secret}workers.shoot_state.mode = 'write'")).await?;
    await_state(
        &garden,
        &shoot_state_path("x", Era::Now),
        "/spec/extensions/0/state/value",
        json!("private-state"),
    )
    .await?;
    seedlet.await_settled("a").await?;
    assert_eq!(garden.cluster.writes("seedlet")?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_reference_that_the_garden_would_refuse_spoils_only_its_object() -> Result<()> {
    let garden = garden_with_seed(&["Worker", "Cluster"]).await?;
    let path = shoot_state_path("x", Era::Old);
    garden
        .apply_all([shoot_in_garden("x", "a", Era::Old), shoot_in_seed("x")].concat())
        .await?;
    let named = |name: &str| {
        with(
            reference("one")["status"]["resources"][0].clone(),
            json!({"name": name}),
        )
    };
    let bad_lists = [
        ("empty", json!([named("")])),
        ("twice", json!([named("key"), named("key")])),
    ];
    let entries = bad_lists
        .iter()
        .map(|(_, list)| json!({"kind": "Worker", "resources": list}));
    for entry in entries.chain([json!({"kind": "Worker", "novel": 1})]) {
        eventually(async || {
            let answer = garden
                .patch(&format!("{path}?dryRun=All"), json!({"spec": {"extensions": [entry]}}))
                .await;
            ensure!(
                answer.is_err_and(|error| error.to_string().contains("422")),
                "the stand-in takes {entry}"
            );
            Ok(())
        })
        .await?;
    }

    garden
        .apply_all([
            secret("shoot--dev--x/one", "k", "1"),
            with(worker("x", "sound"), reference("one")),
        ])
        .await?;
    for (name, list) in bad_lists {
        garden
            .apply(with(
                worker("x", "bad"),
                json!({"metadata": {"name": name}, "status": {"resources": list}}),
            ))
            .await?;
    }
    let seedlet = TestDaemon::on(&garden, "").await?;
    let spec = await_state(&garden, &path, "/spec/extensions/0/state/value", json!("sound")).await?;
    assert_eq!(items(&spec["extensions"]).count(), 1);
    seedlet
        .await_problem(
            "a",
            "shoot_state",
            "shoot--dev--x/empty: an entry of its status.resources has no name",
        )
        .await
        .map(drop)
}
