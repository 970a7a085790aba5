//! `seedlet each` changes what was meant, once, or nothing.

use std::process::{Output, Stdio};

use seedlet_testbed::Binaries;

use crate::setup::*;

/// One cluster, with a context and a namespace of each of these names.
pub async fn person(names: &[&str]) -> Result<(Cluster, TestDaemon)> {
    let cluster = Cluster::start().await?;
    let api = cluster.api().await?;
    api.apply_all(names.iter().map(|name| namespace(name, ""))).await?;
    let own = cluster.kubeconfig("person")?;
    let kubeconfigs = Vec::from_iter(names.iter().map(|name| in_namespace(own.clone(), name)));
    let all = Vec::from_iter(names.iter().copied().zip(&kubeconfigs));
    let path = format!("{}:{}", Binaries::find()?.path("").display(), std::env::var("PATH")?);
    let seedlet = TestDaemon::new("")?
        .with_variable("KUBECONFIG", "all")
        .with_variable("PATH", &path);
    seedlet.folder.write("all", contexts(&all))?;
    Ok((cluster, seedlet))
}

/// Runs a line of bash, in which `$S` is seedlet.
pub async fn bash(seedlet: &TestDaemon, line: &str) -> Result<Output> {
    let model = seedlet.command(&[]);
    let variables = model.get_envs().filter_map(|(name, value)| Some((name, value?)));
    let mut shell = tokio::process::Command::new("bash");
    shell.env_clear().envs(variables).env("S", model.get_program());
    shell.current_dir(seedlet.folder.join("")).stdin(Stdio::null());
    Ok(shell.args(["-c", line]).kill_on_drop(true).output().await?)
}

#[track_caller]
pub fn assert_ends(output: &Output, code: i32, parts: &[&str]) {
    assert_eq!(output.status.code(), Some(code), "{}", everything(output));
    assert_has(&everything(output), parts);
}

const MAP: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}}"#;
const ALL_MAPS: &str = "/api/v1/configmaps?fieldSelector=metadata.name=x";

#[tokio::test]
async fn writes_go_in_the_order_of_the_names_however_slow_the_first_is() -> Result<()> {
    let (cluster, seedlet) = person(&[]).await?;
    let (link, slow) = relayed(&cluster).await?;
    link.set_round_trip(std::time::Duration::from_millis(200));
    let fast = cluster.kubeconfig("person")?;
    let [a, b, c] = [(slow, "a"), (fast.clone(), "b"), (fast, "c")].map(|(one, name)| in_namespace(one, name));
    seedlet
        .folder
        .write("all", contexts(&[("c", &c), ("a", &a), ("b", &b)]))?;
    let output = bash(&seedlet, "$S each --write --parallel 1 -- echo ran").await?;
    assert_ends(&output, 0, &["a | ran\nb | ran\nc | ran\n"]);
    Ok(())
}

#[tokio::test]
async fn a_context_that_matches_nothing_stops_every_command() -> Result<()> {
    let (cluster, seedlet) = person(&["staging"]).await?;
    for (command, rest) in [
        ("each", "--write -- touch ran"),
        ("fleet", "-- touch ran"),
        ("problems", ""),
        ("compare", "pods"),
        ("query", "'select 1'"),
        ("fleet", "--output out.yaml"),
    ] {
        let line = format!("$S {command} --context staging --context stagnig-2 {rest}");
        assert_ends(&bash(&seedlet, &line).await?, 2, &["no context matches stagnig-2"]);
    }
    assert!(!seedlet.folder.join("ran").exists() && cluster.requests("person")?.is_empty());

    let from_a_pipe = bash(&seedlet, "$S each --kubeconfig <(cat all) --context staging -- true").await?;
    assert_ends(&from_a_pipe, 0, &["1 succeeded"]);
    Ok(())
}

#[tokio::test]
async fn every_seed_gets_the_whole_input_or_none_gets_any() -> Result<()> {
    let (cluster, seedlet) = person(&["a", "b"]).await?;
    let api = cluster.api().await?;
    seedlet.folder.write("x.json", MAP)?;
    for (line, left) in [
        ("$S each --write -- kubectl create -f - < x.json", 2),
        ("cat x.json | $S each --write -- kubectl delete -f -", 0),
        // This input begins only once the command has.
        (
            "{ until test -e begun; do sleep 0.05; done; cat x.json; } |
             $S each --write --parallel 1 -- sh -c 'touch begun; kubectl create -f /dev/stdin'",
            2,
        ),
    ] {
        assert_ends(&bash(&seedlet, line).await?, 0, &["2 succeeded"]);
        assert_eq!(api.list(ALL_MAPS).await?.len(), left, "{line}");
    }

    let largest = bash(&seedlet, "head -c 64M /dev/zero | $S each -- wc -c").await?;
    assert_ends(&largest, 0, &["a | 67108864", "b | 67108864"]);
    let endless = bash(&seedlet, "yes | $S each --write -- sh -c 'read line && touch ran'").await?;
    assert_ends(&endless, 2, &["larger than 64 MiB"]);
    assert!(!seedlet.folder.join("ran").exists());

    let open_and_silent = bash(&seedlet, "mkfifo idle; $S each -- true <> idle").await?;
    assert_ends(&open_and_silent, 0, &["2 succeeded"]);
    Ok(())
}

#[tokio::test]
async fn a_pipe_that_only_one_seed_could_read_is_refused() -> Result<()> {
    let (cluster, seedlet) = person(&["a", "b"]).await?;
    seedlet.folder.write("x.json", MAP)?;
    for command in [
        "kubectl create -f <(cat x.json)",
        "kubectl create --filename=<(cat x.json)",
        "kubectl create -f<(cat x.json)",
        "sh -c 'kubectl create -f - </dev/fd/7' 7< <(cat x.json)",
        "sh -c 'kubectl create -f - <&7' 7< x.json",
        "test -p named",
    ] {
        let line = format!("test -p named || mkfifo named; $S each --write -- {command}");
        assert_ends(&bash(&seedlet, &line).await?, 2, &["can be read only once"]);
    }
    assert!(cluster.writes("person")?.is_empty());

    let unseen = "F=<(cat x.json) $S each --write -- sh -c 'cat $F'";
    assert_ends(&bash(&seedlet, unseen).await?, 1, &["2 failed"]);

    let on_one = bash(
        &seedlet,
        "$S each --write --context a -- kubectl create -f <(cat x.json)",
    )
    .await?;
    assert_ends(&on_one, 0, &["created"]);
    let own_streams = bash(&seedlet, "$S each -- sh -c 'echo hi >/dev/stderr 2>&1'").await?;
    assert_ends(&own_streams, 0, &["2 succeeded"]);
    Ok(())
}

#[tokio::test]
async fn a_write_runs_once_for_each_cluster_and_namespace() -> Result<()> {
    let (cluster, seedlet) = person(&["shop"]).await?;
    let (_link, by_another_address) = relayed(&cluster).await?;
    let own = cluster.kubeconfig("person")?;
    let all = [
        ("prod", &own),
        ("prod-admin", &by_another_address),
        ("prod-limited", &cluster.kubeconfig("limited")?),
        ("prod-shop", &in_namespace(own.clone(), "shop")),
    ];
    seedlet.folder.write("all", contexts(&all))?;
    seedlet.folder.write("x.json", MAP.replace("name", "generateName"))?;

    let output = bash(&seedlet, "$S each --write --fail-fast -- kubectl create -f x.json").await?;
    let skipped = "prod-admin   | skipped: the same cluster and namespace as prod\n";
    assert_ends(
        &output,
        0,
        &[
            skipped,
            "prod-shop is the same cluster as prod",
            "2 succeeded, 2 skipped (prod-admin, prod-limited)",
        ],
    );
    assert_eq!(cluster.writes("person")?.len(), 2);
    assert!(cluster.writes("seedlet")?.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_inventory_is_read_through_the_current_context() -> Result<()> {
    let (cluster, seedlet) = person(&[]).await?;
    let label = json!({"metadata": {"labels": {"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"}}});
    let own = cluster.kubeconfig("person")?.to_string();
    let entry = with(secret("default/mine", "kubeconfig", &own), label);
    cluster.api().await?.apply(entry).await?;
    seedlet.folder.write("all", own)?;
    seedlet
        .folder
        .write("garden.yaml", cluster.kubeconfig("gardener")?.to_string())?;

    let output = bash(&seedlet, "$S each --write --source secrets -- echo ran").await?;
    assert_ends(&output, 0, &["mine | ran"]);
    assert!(cluster.requests("gardener")?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_fleets_kubeconfig_is_known_wherever_it_is() -> Result<()> {
    let (_cluster, mut seedlet) = person(&["a"]).await?;
    seedlet
        .folder
        .write("both/real", std::fs::read(seedlet.folder.join("all"))?)?;
    seedlet
        .folder
        .write("views.toml", "sources = [{ kind = 'kubeconfig', path = 'views' }]")?;
    seedlet.spawn(&["fleet", "--output", "views"])?;
    seedlet.await_log("1 of 1 seed connected").await?;
    for line in [
        "KUBECONFIG=views $S each",
        "KUBECONFIG=views $S each --context seeds/a",
        "KUBECONFIG=views $S each --source secrets",
        "$S each --kubeconfig views",
        "$S each --config views.toml",
    ] {
        let output = bash(&seedlet, &format!("{line} --write -- touch ran")).await?;
        assert_ends(&output, 2, &["a fleet's kubeconfig"]);
    }
    assert!(!seedlet.folder.join("ran").exists());

    for line in [
        "KUBECONFIG=views:all $S each",
        "cp views both; $S each --kubeconfig both",
        "KUBECONFIG=all:views kubectl config view --flatten > merged; KUBECONFIG=merged $S each",
    ] {
        let output = bash(&seedlet, &format!("{line} -- true")).await?;
        assert_ends(&output, 0, &["1 seed: 1 succeeded"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_path_is_judged_as_the_server_decodes_it() -> Result<()> {
    let (cluster, mut seedlet) = person(&["a"]).await?;
    let admin = cluster.api().await?;
    seedlet.spawn(&[
        "each",
        "--",
        "sh",
        "-c",
        "cp $KUBECONFIG draft; mv draft own; exec sleep 600",
    ])?;
    let reader = eventually(async || Api::connect(&std::fs::read(seedlet.folder.join("own"))?, None).await).await?;
    for path in [
        "/api/v1/nodes/n/%70roxy/x",
        "/api/v1/%6Eodes/n/proxy/x",
        "/%61pi/v1/nodes/n/proxy/x",
        "/api/v1/nodes/n%2Fproxy/x",
    ] {
        // The server gets as far as looking for the Node to pass it on to.
        assert_eq!(
            admin.ask(path).await?.body()["message"],
            r#"nodes "n" not found"#,
            "{path}"
        );
        let answer = reader.ask(path).await?;
        assert_has(text(&answer.body()["message"]), &["read-only without --write"]);
    }
    assert_eq!(reader.ask("/api/v1/namespaces/a/pods/proxy").await?.status(), 404);
    seedlet.process()?.signal(Signal::INT)?;
    seedlet.process()?.wait().await.map(drop)
}

#[tokio::test]
async fn backups_in_a_folder_are_no_seeds() -> Result<()> {
    let (cluster, seedlet) = person(&[]).await?;
    let own = cluster.kubeconfig("person")?;
    seedlet.folder.write("clusters/prod", contexts(&[("prod", &own)]))?;
    for name in ["prod~", "prod.bak", "prod.orig"] {
        let old = contexts(&[("retired", &own)]);
        seedlet.folder.write(&format!("clusters/{name}"), old)?;
    }
    let output = bash(&seedlet, "$S each --kubeconfig clusters -- true").await?;
    assert_ends(
        &output,
        0,
        &["1 seed: 1 succeeded", "backups: prod.bak, prod.orig, prod~"],
    );

    seedlet
        .folder
        .write("clusters/a copy of prod", contexts(&[("prod", &own)]))?;
    let output = bash(&seedlet, "$S each --write --kubeconfig clusters -- touch ran").await?;
    assert_ends(&output, 2, &["its name prod is taken"]);
    assert!(!seedlet.folder.join("ran").exists());
    Ok(())
}

#[tokio::test]
async fn seeds_are_chosen_and_excluded_by_either_name_and_a_typo_stops_the_command() -> Result<()> {
    let (cluster, seedlet) = person(&[]).await?;
    let own = cluster.kubeconfig("person")?;
    seedlet
        .folder
        .write("all", contexts(&[("admin@Prod", &own), ("staging", &own)]))?;
    for (flags, chosen) in [
        ("--context admin-prod", "admin-prod"),
        ("--exclude 'stag*'", "admin-prod"),
        ("--exclude admin@Prod", "staging"),
        ("--exclude admin-prod", "staging"),
    ] {
        let output = bash(&seedlet, &format!("$S each {flags} -- echo ran")).await?;
        assert_ends(&output, 0, &[&format!("{chosen} | ran"), "1 seed"]);
    }
    for command in ["each --write", "fleet"] {
        let output = bash(&seedlet, &format!("$S {command} --exclude prdo -- touch ran")).await?;
        assert_ends(&output, 2, &["--exclude prdo matches no seed"]);
    }
    assert!(!seedlet.folder.join("ran").exists());
    Ok(())
}
