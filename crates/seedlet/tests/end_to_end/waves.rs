//! `seedlet each` in waves, and by a journal.

use seedlet_testbed::ControlPlane;

use crate::{
    each_safety::{assert_ends, bash, person},
    setup::*,
};

fn lines(seedlet: &TestDaemon, file: &str) -> Vec<String> {
    let text = std::fs::read_to_string(seedlet.folder.join(file)).unwrap_or_default();
    text.lines().map(String::from).collect()
}

#[tokio::test]
async fn with_kube_controller_manager_a_bad_change_is_stopped_in_its_first_wave() -> Result<()> {
    let (one, (other, seedlet)) = tokio::try_join!(ControlPlane::start(&["one"]), person(&[]))?;
    let other_api = other.api().await?;
    seedlet.folder.write(
        "all",
        contexts(&[
            ("a", &one.cluster.kubeconfig("person")?),
            ("b", &other.kubeconfig("person")?),
        ]),
    )?;
    let cart = workload("Deployment", "default/cart", "ok", 2);
    one.apply_all([cart.clone(), workload("Deployment", "default/old", "crash", 1)])
        .await?;
    let on_the_other = other_api.apply(cart).await?;
    eventually(async || {
        ensure!(
            everything(&seedlet.output(&["problems", "--context", "a"]).await?).contains("Crashing  Deployment/old")
        );
        Ok(())
    })
    .await?;

    let roll_out = async |before: &str, flags: &str, image: &str| {
        let line =
            format!("{before} $S each --write --waves 1,100% {flags} -- kubectl set image deploy/cart '*={image}'");
        bash(&seedlet, &line).await
    };
    let stopped = ["Wave 2: b", "the gate is closed", "Changed: a. Not changed: b."];
    let output = roll_out("", "--journal crash.journal", "crash").await?;
    assert_ends(
        &output,
        1,
        &[&stopped[..], &["Crashing  Deployment/cart in default"]].concat(),
    );
    assert!(!everything(&output).contains("Deployment/old"));
    assert_ends(
        &roll_out("", "--journal crash.journal", "crash").await?,
        1,
        &[&stopped[..], &["in an earlier run"]].concat(),
    );
    assert_eq!(other_api.get(&on_the_other).await?["metadata"]["generation"], 1);

    // The other cluster has no controller, so nothing settles there.
    let output = roll_out("SEEDLET_PROBLEMS__GRACE=12s", "--soak 1s --format json", "ok:2").await?;
    let answer: Value = serde_json::from_slice(&output.stdout)?;
    let outcomes = Vec::from_iter(items(&answer["seeds"]).map(|seed| text(&seed["outcome"])));
    assert_eq!(
        (outcomes, output.status.code()),
        (vec!["succeeded", "unhealthy"], Some(1)),
        "{answer:#}"
    );

    assert_ends(
        &roll_out("", "--journal crash.journal", "crash").await?,
        1,
        &["has been changed since", "1 skipped (b)"],
    );

    let output = roll_out("", "--grace 1s", "unready").await?;
    assert_ends(&output, 1, &[&stopped[..], &["Deployment/cart"]].concat());
    Ok(())
}

#[tokio::test]
async fn a_problem_during_the_soak_and_a_seed_that_cannot_be_read_close_the_gate() -> Result<()> {
    let (cluster, seedlet) = person(&["a", "b"]).await?;
    let api = cluster.api().await?;
    let line = "$S each --write --waves 1 --soak 1h -- sh -c 'echo {seed} >> ran' 2> said";
    let later = async {
        until(|| {
            lines(&seedlet, "said")
                .iter()
                .any(|line| line.contains("to settle and soak"))
        })
        .await?;
        api.apply(crashing(pod("a/late", "x", "x"))).await
    };
    let (output, _) = tokio::try_join!(bash(&seedlet, line), later)?;
    assert_eq!(
        (output.status.code(), lines(&seedlet, "ran")),
        (Some(1), vec!["a".into()])
    );
    assert_has(&lines(&seedlet, "said").concat(), &["Crashing  Pod/late in a"]);

    let line = "SEEDLET_PROBLEMS__GRACE=1s $S each --write --waves 1 -- sh -c 'touch begun; until [ -e down ]; do sleep 0.1; done'";
    let outage = async {
        until(|| seedlet.folder.join("begun").exists()).await?;
        cluster.halt();
        seedlet.folder.write("down", "")
    };
    let (output, _) = tokio::try_join!(bash(&seedlet, line), outage)?;
    assert_ends(&output, 1, &["1 unhealthy (a), 1 skipped (b)"]);
    Ok(())
}

#[tokio::test]
async fn the_plan_has_its_order_its_budget_and_no_unreachable_seed_unasked() -> Result<()> {
    let (cluster, seedlet) = person(&["a", "b", "c", "d"]).await?;
    let run =
        async |flags: &str, script: &str| bash(&seedlet, &format!("$S each --write {flags} -- sh -c '{script}'")).await;
    let ordered = run("--waves 1,50%,100% --order-by seedlet.dev/seed=d,c", "true").await?;
    assert_ends(&ordered, 0, &["Wave 1: d\nWave 2: c\nWave 3: a, b\n", "Changed: none."]);
    assert_ends(&run("--order-by env=stagin", "true").await?, 2, &["matches no seed"]);
    assert_ends(&run("--waves 1", "false").await?, 1, &["1 failed (a), 3 skipped"]);
    assert_ends(
        &run("--waves 1 --max-failures 1", "false").await?,
        1,
        &["2 failed (a, b), 2 skipped"],
    );
    let hangs = "trap \"exit 0\" TERM; sleep 1000 & echo $! >> sleepers; wait";
    assert_ends(
        &run("--timeout 1s", hangs).await?,
        1,
        &["past its --timeout", "4 failed"],
    );
    for sleeper in lines(&seedlet, "sleepers") {
        let state = || std::fs::read_to_string(format!("/proc/{sleeper}/stat")).unwrap_or_default();
        until(|| !state().contains(") S ")).await?;
    }

    let (link, dead) = relayed(&cluster).await?;
    link.go_down();
    seedlet
        .folder
        .write("all", contexts(&[("a", &dead), ("b", &cluster.kubeconfig("person")?)]))?;
    assert_ends(
        &run("--waves 1", "echo {seed} >> ran").await?,
        1,
        &["a is unreachable", "nothing was run"],
    );
    assert_ends(
        &run("--waves 1 --skip-unreachable", "echo {seed} >> ran").await?,
        1,
        &["Wave 1: b", "1 not reached"],
    );
    assert_eq!(lines(&seedlet, "ran"), ["b"]);
    Ok(())
}

#[tokio::test]
async fn whenever_it_is_killed_no_seed_runs_twice_and_each_is_done_or_named() -> Result<()> {
    let names = Vec::from_iter((0..24).map(|number| format!("s{number:02}")));
    let (cluster, mut seedlet) = person(&Vec::from_iter(names.iter().map(String::as_str))).await?;
    let script = "echo {seed} >> ran; kubectl create secret generic x --from-literal=password=hunter2";
    let words = [
        "each",
        "--write",
        "--parallel",
        "2",
        "--format",
        "json",
        "--journal",
        "j",
        "--",
        "sh",
        "-c",
        script,
    ];
    let mut random = fastrand::Rng::with_seed(28);
    for _ in 0..6 {
        let length = lines(&seedlet, "j").len() + random.usize(..12);
        seedlet.spawn(&words)?;
        until(|| lines(&seedlet, "j").len() >= length).await?;
        seedlet.process()?.kill();
    }
    let output = seedlet.output(&words).await?;
    let answer: Value = serde_json::from_slice(&output.stdout).with_context(|| everything(&output))?;
    let ran = lines(&seedlet, "ran");
    let made = cluster
        .api()
        .await?
        .list("/api/v1/secrets?fieldSelector=metadata.name=x")
        .await?;
    let mut unknown = Vec::new();
    for result in items(&answer["seeds"]) {
        let seed = text(&result["seed"]);
        let is_made = made.iter().any(|secret| secret["metadata"]["namespace"] == seed);
        assert!(ran.iter().filter(|line| *line == seed).count() <= 1, "{seed} ran twice");
        assert!(!is_made || result["changed"] == true, "{result}");
        match text(&result["outcome"]) {
            "unknown" => unknown.extend([if is_made { "--assume-done" } else { "--retry" }, seed]),
            outcome => assert!(outcome == "succeeded" && is_made, "{result}"),
        }
    }
    assert!(!unknown.is_empty() && output.status.code() == Some(1));
    seedlet.says(&[&words[..1], &unknown, &words[1..]].concat(), 0).await?;
    assert!(!lines(&seedlet, "j").concat().contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn a_journal_has_one_command_one_input_and_one_process() -> Result<()> {
    let (_cluster, seedlet) = person(&["a"]).await?;
    let waits = "$S each --write --journal j -- sh -c 'touch begun; until [ -e go ]; do sleep 0.1; done'";
    let second = async {
        until(|| seedlet.folder.join("begun").exists()).await?;
        assert_ends(&bash(&seedlet, waits).await?, 1, &["another seedlet is using it"]);
        seedlet.folder.write("go", "")
    };
    assert_ends(&tokio::try_join!(bash(&seedlet, waits), second)?.0, 0, &[]);
    assert_ends(&bash(&seedlet, waits).await?, 0, &["in an earlier run"]);
    for other in ["$S each --write --journal j -- true", &format!("echo x | {waits}")] {
        assert_ends(&bash(&seedlet, other).await?, 2, &["another command"]);
    }
    Ok(())
}
