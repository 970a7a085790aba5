//! `seedlet each` and `seedlet fleet -- COMMAND`.

use std::time::Duration;

use seedlet_testbed::Binaries;

use crate::{programs::is_gone, setup::*};

/// The contexts `a` and `b` lead to two namespaces of one cluster, and `dead` to none.
async fn three_contexts() -> Result<(Cluster, Relay, TestDaemon)> {
    let cluster = Cluster::start().await?;
    let (dead, unreachable) = relayed(&cluster).await?;
    dead.go_down();
    let own = cluster.kubeconfig("person")?;
    let kubectl = Binaries::find()?.path("");
    let path = format!("{}:{}", kubectl.display(), std::env::var("PATH")?);
    let seedlet = TestDaemon::new("")?
        .with_variable("KUBECONFIG", "all")
        .with_variable("PATH", &path);
    let other = in_namespace(own.clone(), "kube-public");
    seedlet
        .folder
        .write("all", contexts(&[("a", &own), ("b", &other), ("dead", &unreachable)]))?;
    Ok((cluster, dead, seedlet))
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[tokio::test]
async fn each_runs_on_every_seed_and_writes_only_if_asked() -> Result<()> {
    let (cluster, _dead, mut seedlet) = three_contexts().await?;
    let listed = seedlet
        .output(&words("each -- kubectl get namespace default -o name"))
        .await?;
    assert_eq!(listed.status.code(), Some(1));
    let printed = everything(&listed);
    assert_has(
        &printed,
        &[
            "a    | namespace/default\n",
            "b    | namespace/default\n",
            "dead | not reached: connecting to",
        ],
    );
    assert!(
        printed.ends_with("3 seeds: 2 succeeded, 1 not reached (dead).\n"),
        "{printed}"
    );

    let create = "--context ? --format json -- kubectl create configmap from-{seed}";
    let refused: Value = serde_json::from_str(&seedlet.says(&words(&format!("each {create}")), 1).await?)?;
    assert!(
        refused["seeds"][1]["seed"] == "b" && refused["seeds"][1]["exit_code"] == 1,
        "{refused}"
    );
    assert_has(text(&refused["seeds"][1]["stderr"]), &["read-only without --write"]);
    assert!(cluster.writes("person")?.is_empty());
    let created: Value = serde_json::from_str(&seedlet.says(&words(&format!("each --write {create}")), 0).await?)?;
    assert_eq!(created["seeds"][0]["stdout"], "configmap/from-a created\n");

    let stopped = seedlet
        .output(&words("each --context ? --parallel 1 --fail-fast -- false"))
        .await?;
    assert_has(
        &everything(&stopped),
        &["failed: exit status: 1", "1 failed", "1 skipped"],
    );

    let script = "echo one; while ! test -e closed; do sleep 0.05; done; echo two; sleep 0.2; touch done-{seed}";
    let mut unread = seedlet.command(&[
        "each",
        "--write",
        "--parallel",
        "1",
        "--context",
        "?",
        "--",
        "sh",
        "-c",
        script,
    ]);
    let mut unread = unread.stdout(std::process::Stdio::piped()).spawn()?;
    drop(unread.stdout.take());
    seedlet.folder.write("closed", "")?;
    assert!(tokio::task::spawn_blocking(move || unread.wait()).await??.success());
    assert!(seedlet.folder.join("done-a").exists() && seedlet.folder.join("done-b").exists());

    seedlet.spawn(&[
        "each",
        "--context",
        "?",
        "--",
        "sh",
        "-c",
        "sleep 600 & echo child $!; wait",
    ])?;
    let children = |log: String| {
        Vec::from_iter(
            log.lines()
                .filter_map(|line| Some(line.split_once("child ")?.1.to_owned())),
        )
    };
    until(|| children(seedlet.log()).len() == 2).await?;
    seedlet.process()?.signal(Signal::INT)?;
    assert_eq!(seedlet.process()?.wait().await?.code(), Some(130));
    until(|| children(seedlet.log()).iter().all(is_gone)).await
}

#[tokio::test]
async fn a_fleet_for_one_command_leaves_it_the_output_and_the_exit_status() -> Result<()> {
    let (_cluster, _dead, seedlet) = three_contexts().await?;
    let ask = words(
        "fleet --strict=false -- kubectl --context unique get namespace -l kubernetes.io/metadata.name=default -o name",
    );
    for printed in <[_; 2]>::from(tokio::try_join!(seedlet.says(&ask, 0), seedlet.says(&ask, 0))?) {
        assert_eq!(printed, "namespace/default.a\nnamespace/default.b\n");
    }
    let strict = seedlet.output(&words("fleet --strict -- kubectl get pods")).await?;
    assert!(
        strict.status.code() == Some(1) && everything(&strict).contains("seed dead is missing"),
        "{strict:?}"
    );

    let output = seedlet
        .output(&["fleet", "--", "sh", "-c", "printf %s $KUBECONFIG; exit 7"])
        .await?;
    assert!(
        output.status.code() == Some(7) && output.stderr.is_empty(),
        "{output:?}"
    );
    assert!(!std::path::Path::new(&everything(&output)).exists());
    seedlet.says(&words("fleet -- no-such-program"), 127).await.map(drop)
}

#[tokio::test]
async fn an_exported_fleet_never_stands_for_other_clusters() -> Result<()> {
    let (cluster, _dead, seedlet) = three_contexts().await?;
    let home = seedlet.folder.join("home");
    let seedlet = seedlet.with_variable("HOME", &home.to_string_lossy());
    let everyone = std::fs::read(seedlet.folder.join("all"))?;
    seedlet.folder.write("home/.kube/config", everyone)?;
    let inside_the_fleet_of_a = async |line: &str| {
        let line = format!("fleet --context a -- {} {line}", env!("CARGO_BIN_EXE_seedlet"));
        seedlet.output(&words(&line)).await
    };

    let write = inside_the_fleet_of_a("each --write -- kubectl create configmap oops").await?;
    assert_eq!(write.status.code(), Some(2), "{write:?}");
    assert_has(&everything(&write), &["KUBECONFIG names a fleet's kubeconfig"]);
    assert!(cluster.writes("person")?.is_empty());

    let question = inside_the_fleet_of_a("problems").await?;
    assert_eq!(everything(&question), "No problems on 1 seed.\n");

    let second_fleet = inside_the_fleet_of_a("fleet -- true").await?;
    assert_has(&everything(&second_fleet), &[".kube/config is read instead"]);
    Ok(())
}

#[tokio::test]
async fn a_command_waits_for_the_slow_seed_that_it_asks_about() -> Result<()> {
    let (cluster, _dead, seedlet) = three_contexts().await?;
    let (link, slow) = relayed(&cluster).await?;
    link.set_round_trip(Duration::from_millis(1500));
    let fast = cluster.kubeconfig("person")?;
    seedlet
        .folder
        .write("all", contexts(&[("fast", &fast), ("slow", &slow)]))?;
    let ask = words("fleet -- kubectl --context seeds/slow get namespace default -o name");
    assert_eq!(seedlet.says(&ask, 0).await?, "namespace/default\n");
    Ok(())
}
