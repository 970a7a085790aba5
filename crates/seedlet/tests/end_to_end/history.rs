//! The recorder, and reads of the past.

use std::os::unix::fs::PermissionsExt;

use jiff::Timestamp;

use crate::{
    changes::{changes, outline},
    setup::*,
};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

async fn recording(seeds: &[(&str, &Value)], resources: &str, more: &str) -> Result<TestDaemon> {
    let source = "sources = [{ kind = 'kubeconfig', path = 'all' }]";
    let seedlet = TestDaemon::new(&format!(
        "{source}\nfleet.resources = [{resources}]\nhistory.path = 'history'\n{more}"
    ))?;
    seedlet.folder.write("all", contexts(seeds))?;
    seedlet.started().await
}

fn map(name: &str, value: &str) -> Value {
    object(
        "v1",
        "ConfigMap",
        &format!("default/{name}"),
        json!({"data": {"value": value}}),
    )
}

/// The fleet numbers its objects anew at each start.
async fn list(seedlet: &TestDaemon, path: &str) -> Result<Vec<Value>> {
    let mut objects = seedlet.fleet_api("fleet").await?.list(path).await?;
    for object in &mut objects {
        object["metadata"]["resourceVersion"].take();
    }
    Ok(objects)
}

/// Waits until the fleet serves all that the cluster has. Returns a time, and what was served then.
async fn in_step(seedlet: &TestDaemon, cluster: &Api, path: &str) -> Result<(Timestamp, Vec<Value>)> {
    let truth = cluster.list(path).await?;
    let served = eventually(async || {
        let served = list(seedlet, &format!("/seeds/a{path}")).await?;
        let theirs = served
            .iter()
            .map(|one| &one["metadata"]["annotations"]["seedlet.dev/resource-version"]);
        ensure!(theirs.eq(truth.iter().map(|one| &one["metadata"]["resourceVersion"])));
        Ok(served)
    })
    .await?;
    let time = Timestamp::now();
    // The history counts in milliseconds.
    until(|| Timestamp::now().as_millisecond() > time.as_millisecond()).await?;
    Ok((time, served))
}

fn files(seedlet: &TestDaemon) -> Result<Vec<std::path::PathBuf>> {
    std::fs::read_dir(seedlet.folder.join("history"))?
        .map(|entry| Ok(entry?.path()))
        .collect()
}

#[tokio::test]
async fn the_past_is_what_was_served_or_a_gap_through_kills_relists_and_pruning() -> Result<()> {
    let cluster = Landscape::start(Vec::new()).await?;
    let (relay, kubeconfig) = relayed(&cluster.cluster).await?;
    let mut seedlet = recording(&[("a", &kubeconfig)], "'configmaps'", "history.max_size_mib = 2").await?;
    let mut random = fastrand::Rng::with_seed(27);
    let change = async |random: &mut fastrand::Rng| {
        let name = format!("map-{}", random.u8(..6));
        let value = String::from_iter(std::iter::repeat_with(|| random.alphanumeric()).take(40_000));
        let path = format!("{MAPS}/{name}");
        if random.u8(..5) == 0 && cluster.has(&path).await? {
            return cluster.delete(&path).await.map(drop);
        }
        cluster.apply(map(&name, &value)).await.map(drop)
    };
    let mut moments = Vec::new();
    let mut exact = 0;
    for round in 1..=90 {
        if round % 20 == 5 {
            seedlet.process()?.kill();
            change(&mut random).await?;
            let while_down = Timestamp::now();
            seedlet.start().await?;
            in_step(&seedlet, &cluster, MAPS).await?;
            assert!(list(&seedlet, &format!("/at/{while_down}{MAPS}")).await.is_err());
        } else if round % 20 == 15 {
            relay.go_down();
            seedlet.await_phase("a", "Unreachable", "").await?;
            change(&mut random).await?;
            relay.set(Fault::None);
        }
        change(&mut random).await?;
        moments.push(in_step(&seedlet, &cluster, MAPS).await?);
        let (time, served) = &moments[random.usize(..round)];
        if let Ok(past) = list(&seedlet, &format!("/at/{time}/seeds/a{MAPS}")).await {
            assert!(past == *served, "round {round}: the past at {time} differs");
            exact += 1;
        }
        let (time, served) = &moments[round - 1];
        assert!(
            list(&seedlet, &format!("/at/{time}/seeds/a{MAPS}")).await? == *served,
            "round {round}"
        );
        let sizes = files(&seedlet)?
            .into_iter()
            .filter_map(|file| Some(file.metadata().ok()?.len()));
        assert!(sizes.sum::<u64>() <= 2 << 20);
    }
    assert!(exact > 30, "{exact}");
    let oldest: Timestamp = text(&seedlet.status().await?["history"]["oldest"]).parse()?;
    assert!(oldest > moments[0].0, "nothing was pruned");
    assert!(list(&seedlet, &format!("/at/{}{MAPS}", moments[0].0)).await.is_err());
    Ok(())
}

#[tokio::test]
async fn changes_are_grouped_dated_and_free_of_secrets_and_a_departure_is_none() -> Result<()> {
    let (one, two) = tokio::try_join!(Landscape::start(Vec::new()), Landscape::start(Vec::new()))?;
    let [a, b] = [one.cluster.kubeconfig("seedlet")?, two.cluster.kubeconfig("seedlet")?];
    one.apply(map("settings", "1")).await?;
    two.apply(map("settings", "1")).await?;
    let resources = "'configmaps', 'leases', { name = 'secrets', secret_values = true }";
    let mut seedlet = recording(&[("a", &a), ("b", &b)], resources, "").await?;
    eventually(async || list(&seedlet, MAPS).await).await?;
    let (began, _) = in_step(&seedlet, &one, MAPS).await?;
    let ask = format!("--fleet fleet.yaml -n default --since {began}");

    let path = one.apply(map("settings", "2")).await?;
    two.apply(map("settings", "2")).await?;
    one.apply(secret("default/keys", "password", "hunter2-hunter2")).await?;
    one.apply(secret("default/keys", "password", "hunter3-hunter3")).await?;
    let lease = |second: u8| json!({"spec": {"renewTime": format!("2026-01-01T00:00:0{second}.000000Z")}});
    for second in 0..5 {
        one.apply(object("coordination.k8s.io/v1", "Lease", "default/beat", lease(second)))
            .await?;
    }
    let expected = [
        "a testbed changed Secret/keys data (hidden) (hidden, and written anew)",
        "a testbed created Secret/keys",
        "a,b testbed changed ConfigMap/settings data.value 1 2",
    ];
    eventually(async || {
        let answer = changes(&seedlet, &ask).await?;
        let mut found = outline(&answer["changes"]);
        found.sort();
        ensure!(found == expected && answer["gaps"] == json!([]), "{answer:#}");
        Ok(())
    })
    .await?;
    assert_eq!(
        outline(&changes(&seedlet, &format!("leases --all {ask}")).await?["changes"]).len(),
        1
    );
    let (time, _) = in_step(&seedlet, &one, "/api/v1/namespaces/default/secrets").await?;
    let secrets = list(&seedlet, &format!("/at/{time}/api/v1/namespaces/default/secrets")).await?;
    assert_eq!(secrets[0]["data"], json!({"password": ""}));
    for file in files(&seedlet)? {
        assert_eq!(
            file.metadata()?.permissions().mode() & 0o777,
            0o600,
            "{}",
            file.display()
        );
    }

    seedlet.folder.write("all", contexts(&[("a", &a)]))?;
    seedlet.await_seeds(&["a"]).await?;
    seedlet.stop().await?;
    one.delete(&path).await?;
    seedlet.start().await?;
    in_step(&seedlet, &one, MAPS).await?;
    let answer = changes(&seedlet, &format!("cm {ask}")).await?;
    assert_eq!(
        outline(&answer["changes"]),
        ["a  deleted ConfigMap/settings", expected[2]]
    );
    assert!(answer["changes"][0]["not_before"].is_string() && answer["changes"][1]["not_before"].is_null());
    assert_has(&answer["gaps"].to_string(), &["nothing was recorded"]);

    let (since, _) = in_step(&seedlet, &one, MAPS).await?;
    seedlet.folder.write("all", contexts(&[("b", &b)]))?;
    seedlet.await_seeds(&["b"]).await?;
    seedlet.folder.write("all", contexts(&[("a", &a)]))?;
    seedlet.await_seeds(&["a"]).await?;
    in_step(&seedlet, &one, MAPS).await?;
    let answer = changes(&seedlet, &format!("cm --fleet fleet.yaml --since {since}")).await?;
    assert_has(&answer["gaps"].to_string(), &["began anew"]);
    Ok(())
}

#[tokio::test]
async fn the_questions_and_kubectl_read_the_past_with_or_without_the_daemon() -> Result<()> {
    let cluster = Landscape::start(Vec::new()).await?;
    let broken = cluster.apply(crashing(pod("default/cart", "cart", "x"))).await?;
    let mut seedlet = recording(&[("a", &cluster.cluster.kubeconfig("seedlet")?)], "'pods'", "").await?;
    let then = in_step(&seedlet, &cluster, "/api/v1/pods").await?.0.to_string();
    cluster.delete(&broken).await?;
    in_step(&seedlet, &cluster, "/api/v1/pods").await?;

    let check = async |seedlet: &TestDaemon, from: [&str; 2]| {
        let ask = async |words: &[&str], code| seedlet.says(&[words, &from, &["--at", &then]].concat(), code).await;
        assert_has(&ask(&["problems"], 3).await?, &["Crashing", "Pod/cart"]);
        assert_has(&ask(&["compare", "pod/cart"], 0).await?, &["a has it"]);
        assert_eq!(
            ask(&["query", "--format", "csv", "select name from pods"], 0).await?,
            "name\ncart\n"
        );
        let before = [&["query", "select name from pods", "--at", "2h"], &from[..]].concat();
        assert_has(&everything(&seedlet.output(&before).await?), &["the history begins at"]);
        anyhow::Ok(())
    };
    check(&seedlet, ["--fleet", "fleet.yaml"]).await?;
    seedlet.stop().await?;
    cluster.cluster.halt();
    check(&seedlet, ["--config", "seedlet.toml"]).await?;
    let kubectl = seedlet.kubectl()?;
    let kubectl = kubectl.get_program().to_string_lossy();
    let words = [
        "fleet",
        "--history",
        "history",
        "--at",
        &then,
        "--",
        &kubectl,
        "--context",
        "seeds/a",
        "get",
        "pods",
        "-A",
    ];
    assert_has(&seedlet.says(&words, 0).await?, &["STATUS", "cart", "CrashLoopBackOff"]);
    seedlet.says(&["problems", "--at", "2h"], 2).await.map(drop)
}

#[tokio::test]
async fn a_restart_is_warm_and_a_damaged_file_is_set_aside() -> Result<()> {
    let cluster = Landscape::start(Vec::new()).await?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut filler = || String::from_iter(std::iter::repeat_with(|| random.alphanumeric()).take(20_000));
    cluster
        .apply_all(Vec::from_iter(
            (0..100).map(|number| map(&format!("m{number}"), &filler())),
        ))
        .await?;
    let (relay, kubeconfig) = relayed(&cluster.cluster).await?;
    let mut seedlet = recording(&[("a", &kubeconfig)], "'configmaps'", "").await?;
    in_step(&seedlet, &cluster, MAPS).await?;
    cluster.apply(map("m0", "before")).await?;
    in_step(&seedlet, &cluster, MAPS).await?;
    let first_sync = relay.bytes();
    seedlet.stop().await?;

    cluster.apply(map("m0", "meanwhile")).await?;
    seedlet.start().await?;
    in_step(&seedlet, &cluster, MAPS).await?;
    let restart = relay.bytes() - first_sync;
    assert!(restart < first_sync / 10, "{restart} of {first_sync}");
    seedlet.stop().await?;

    relay.go_down();
    seedlet.start().await?;
    eventually(async || {
        let mut kubectl = seedlet.kubectl()?;
        kubectl.args(["get", "cm", "m7"]);
        let said = everything(&tokio::process::Command::from(kubectl).output().await?);
        ensure!(said.contains("is stale") && said.contains("DATA"), "{said}");
        Ok(())
    })
    .await?;
    seedlet.stop().await?;

    relay.set(Fault::None);
    seedlet.folder.write("history/history.db", filler())?;
    seedlet.start().await?;
    seedlet
        .await_status(|status| status["history"]["losses"] == 1 && status["history"]["problem"].is_null())
        .await?;
    eventually(async || {
        let (time, served) = in_step(&seedlet, &cluster, MAPS).await?;
        ensure!(list(&seedlet, &format!("/at/{time}{MAPS}")).await? == served);
        Ok(())
    })
    .await?;
    assert!(
        files(&seedlet)?
            .iter()
            .any(|file| file.to_string_lossy().contains("damaged-"))
    );
    Ok(())
}

#[tokio::test]
async fn a_folder_that_cannot_be_written_costs_only_the_history() -> Result<()> {
    let cluster = Landscape::start(Vec::new()).await?;
    let kubeconfig = cluster.cluster.kubeconfig("seedlet")?;
    let first = recording(&[("a", &kubeconfig)], "'configmaps'", "").await?;
    first
        .await_status(|status| status["history"]["oldest"].is_string())
        .await?;
    for (path, problem) in [
        (first.folder.join("history"), "another seedlet"),
        (first.folder.join("all/x"), "cannot write"),
    ] {
        let mut second = recording(&[("a", &kubeconfig)], "'configmaps'", "").await?;
        second.stop().await?;
        let second = second
            .with_variable("SEEDLET_HISTORY__PATH", &path.to_string_lossy())
            .started()
            .await?;
        second
            .await_status(|status| text(&status["history"]["problem"]).contains(problem))
            .await?;
        in_step(&second, &cluster, MAPS).await?;
        assert!(second.metric("seedlet_history_recording").await? < 0.5);
    }
    Ok(())
}
