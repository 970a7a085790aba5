//! Unchanged programs on every seed.

use std::{os::unix::fs::PermissionsExt, path::Path};

use seedlet::client_map::Relayed;
use seedlet_testbed::{Binaries, Kubelet, TestFleet};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::setup::*;

fn daemon(fleet: &TestFleet, config: &str) -> Result<TestDaemon> {
    let seedlet = TestDaemon::new(&format!("sources = [{{ kind = 'secrets' }}]\n{config}"))?;
    seedlet
        .folder
        .write("garden.yaml", std::fs::read(fleet.garden_kubeconfig())?)?;
    Ok(seedlet)
}

async fn await_process(seedlet: &TestDaemon, seed: &str, name: &str) -> Result<u64> {
    let worker = seedlet
        .await_worker(seed, name, |worker| worker["program"]["pid"].is_u64())
        .await?;
    worker["program"]["pid"].as_u64().context("no process")
}

/// A process that nobody has reaped yet is gone too.
pub fn is_gone(process: impl std::fmt::Display) -> bool {
    let state = std::process::Command::new("ps")
        .args(["-o", "stat=", "-p", &process.to_string()])
        .output();
    state.is_ok_and(|state| state.stdout.trim_ascii().is_empty() || state.stdout.contains(&b'Z'))
}

fn deployment(name: &str) -> Value {
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "c", "image": "x"}]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    object(
        "apps/v1",
        "Deployment",
        &format!("default/{name}"),
        json!({"spec": spec}),
    )
}

#[tokio::test]
async fn with_kube_controller_manager_each_seed_gets_its_replica_sets() -> Result<()> {
    let fleet = TestFleet::start(2).await?;
    let first = fleet.cluster("seed-0")?.api().await?;
    let second = fleet.cluster("seed-1")?.api().await?;
    let manager = Binaries::find()?.path("kube-controller-manager");
    let arguments = [
        "--kubeconfig={kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        "--controllers=deployment-controller",
    ];
    let command = json!([&[&*manager.to_string_lossy()], &arguments[..]].concat());
    let config = format!("[[programs]]\nname = 'deployments'\nwrites = true\ncommand = {command}");
    let await_replica_set = async |api: &Api, name: &str| {
        api.apply(deployment(name)).await?;
        let path = format!("/apis/apps/v1/replicasets?labelSelector=app={name}");
        eventually(async || api.list(&path).await?.pop().context("no ReplicaSet")).await
    };

    first.apply(deployment("one")).await?;
    let mut observer = daemon(&fleet, &format!("read_only = true\n{config}"))?
        .started()
        .await?;
    observer
        .await_worker("seed-0", "deployments", |worker| {
            worker["program"]["refused_writes"].as_u64() > Some(0)
        })
        .await?;
    observer.await_log("seedlet runs with read_only").await?;
    observer.stop().await?;
    assert!(fleet.cluster("seed-0")?.writes("seed-0")?.is_empty());

    let seedlet = daemon(&fleet, &config)?.started().await?;
    await_replica_set(&first, "one").await?;
    await_replica_set(&second, "one").await?;
    let process = await_process(&seedlet, "seed-0", "deployments").await?;
    fleet.rotate("seed-0").await?;
    seedlet
        .await_status(|status| status["seeds"][0]["connections"] == 2)
        .await?;
    await_replica_set(&first, "two").await?;
    assert_eq!(await_process(&seedlet, "seed-0", "deployments").await?, process);
    until(|| {
        fleet
            .cluster("seed-0")
            .and_then(|seed| seed.writes("seed-0-rotated"))
            .is_ok_and(|writes| !writes.is_empty())
    })
    .await?;

    fleet.remove("seed-0").await?;
    until(|| is_gone(process)).await
}

/// The program only says what it was given, and the test then uses its kubeconfig.
#[tokio::test]
async fn a_program_has_a_kubeconfig_of_its_own_and_only_the_rights_that_it_is_given() -> Result<()> {
    let fleet = TestFleet::start(1).await?;
    let cluster = fleet.cluster("seed-0")?;
    let _kubelet = Kubelet::start(cluster, "node-1").await?;
    cluster.api().await?.apply(pod("default/p", "x", "x")).await?;
    let program = |name: &str, writes: bool| {
        let script = format!(
            r#"{{ env; echo "ARGUMENT=$0"; }} > draft-{name}; mv draft-{name} {name}; tail -c 80 "$KUBECONFIG"; echo; exec sleep 600"#
        );
        let command = json!(["sh", "-c", script, "{seed};{port}"]);
        format!(
            "[[programs]]\nname = '{name}'\nwrites = {writes}\nenv = {{ PLACE = 'at {{seed}}' }}\ncommand = {command}\n"
        )
    };
    let seedlet = daemon(&fleet, &(program("reader", false) + &program("writer", true)))?;
    let mut seedlet = seedlet
        .with_variable("AWS_SECRET_ACCESS_KEY", "hunter2")
        .with_variable("NOTIFY_SOCKET", "/x")
        .started()
        .await?;
    let given = async |name: &str| {
        let variables = eventually(async || Ok(std::fs::read_to_string(seedlet.folder.join(name))?)).await?;
        let path = variables
            .lines()
            .find_map(|line| line.strip_prefix("KUBECONFIG="))
            .context("no kubeconfig")?
            .to_owned();
        Result::<_>::Ok((Api::connect(&std::fs::read(&path)?, None).await?, path, variables))
    };
    let (reader, path, variables) = given("reader").await?;
    let (writer, ..) = given("writer").await?;
    assert_has(&variables, &["SEED_NAME=seed-0", "PLACE=at seed-0", "ARGUMENT=seed-0;"]);
    assert!(
        ["hunter2", "NOTIFY_SOCKET", "GARDEN_KUBECONFIG", "{port}"]
            .iter()
            .all(|part| !variables.contains(part))
    );
    assert_eq!(Path::new(&path).metadata()?.permissions().mode() & 0o777, 0o600);
    seedlet.await_log(r#""token":"[token]""#).await?;
    let kubeconfig: Value = serde_json::from_slice(&std::fs::read(&path)?)?;
    assert!(
        Api::connect(
            with_user(kubeconfig, json!({"token": "made-up"}))
                .to_string()
                .as_bytes(),
            None
        )
        .await
        .is_err()
    );

    let mut watch = reader.watch("/api/v1/pods?resourceVersion=0").await?;
    assert_eq!(watch.event().await?["type"], "ADDED");
    let protobuf = http::Request::get("/api/v1/pods").header("accept", "application/vnd.kubernetes.protobuf");
    assert!(
        reader
            .send(protobuf, [])
            .await?
            .into_body()
            .collect_bytes()
            .await?
            .starts_with(b"k8s\0")
    );
    let own_review = json!({"spec": {"resourceAttributes": {"verb": "get", "resource": "pods"}}});
    reader
        .post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", own_review)
        .await?;

    let lease = object("coordination.k8s.io/v1", "Lease", "default/x", json!({}));
    let exec = || {
        let request = http::Request::get("/api/v1/namespaces/default/pods/p/exec?command=x&stdout=true");
        request
            .header("connection", "Upgrade")
            .header("upgrade", "SPDY/3.1")
            .extension(Relayed)
    };
    assert_has(
        &reader.apply(lease.clone()).await.err().context("written")?.to_string(),
        &["403", "set writes = true"],
    );
    assert_eq!(reader.send(exec(), []).await?.status(), 403);
    assert_eq!(reader.ask("/api/v1/nodes/node-1/proxy/healthz").await?.status(), 403);
    assert_eq!(
        writer
            .send(http::Request::get("/api").header("impersonate-user", "x"), [])
            .await?
            .status(),
        403
    );
    assert!(cluster.writes("seed-0")?.is_empty());
    let refused = r#"seedlet_program_refused_writes_total{seed="seed-0",worker="reader"}"#;
    assert!((seedlet.metric(refused).await? - 3.0).abs() < 0.5);

    writer.apply(lease).await?;
    let mut answer = writer.send(exec(), []).await?;
    assert_eq!(answer.status(), 101);
    let mut tunnel = hyper_util::rt::TokioIo::new(hyper::upgrade::on(&mut answer).await?);
    tunnel.write_all(b"!").await?;
    tunnel.flush().await?;
    assert_eq!(tunnel.read_u8().await?, b'!');

    seedlet.stop().await?;
    assert!(!Path::new(&path).ancestors().nth(2).context("no folder")?.exists());
    Ok(())
}

#[tokio::test]
async fn programs_restart_say_why_and_never_outlive_seedlet() -> Result<()> {
    let fleet = TestFleet::start(1).await?;
    let config = r#"programs = [
        { name = "failing", command = ["sh", "-c", "printf 'first\\n\\033[2Jit broke\\n' >&2; exit 3"] },
        { name = "once", command = ["true"], restart = "on-failure" },
        { name = "again", command = ["true"] },
        { name = "elsewhere", command = ["true"], seeds = ["prod-*"] },
        { name = "stubborn", command = ["sh", "-c", "trap '' TERM; sleep 600 & echo $! $KUBECONFIG > child; wait"] },
    ]"#;
    let mut seedlet = daemon(&fleet, config)?.started().await?;
    let failing = seedlet
        .await_worker("seed-0", "failing", |worker| worker["restarts"].as_u64() > Some(1))
        .await?;
    assert_eq!(failing["program"]["last_lines"], json!(["first", " [2Jit broke"]));
    seedlet
        .await_phase("seed-0", "Degraded", "failing: it ended with exit status: 3")
        .await?;
    seedlet
        .await_worker("seed-0", "again", |worker| worker["restarts"].as_u64() > Some(1))
        .await?;
    let once = seedlet
        .await_worker("seed-0", "once", |worker| worker["state"] == "Finished")
        .await?;
    assert!(once["restarts"] == 0 && seedlet.worker("seed-0", "elsewhere").await.is_err());
    assert_has(&seedlet.log(), &["it broke seed=seed-0 worker=failing program=failing"]);
    assert_has(
        &seedlet.admin_get("/seeds/seed-0").await?.1,
        &["Its last lines before it failed", "refused writes 0"],
    );

    for signal in [Signal::TERM, Signal::KILL] {
        let note = seedlet.folder.join("child");
        let said = eventually(async || {
            Some(std::fs::read_to_string(&note)?)
                .filter(|said| said.ends_with('\n'))
                .context("not yet")
        })
        .await?;
        let (child, kubeconfig) = said.trim().split_once(' ').context("no child")?;
        std::fs::remove_file(&note)?;
        assert!(!is_gone(child));
        seedlet.process()?.signal(signal)?;
        seedlet.process()?.wait().await?;
        until(|| is_gone(child) && !Path::new(kubeconfig).exists()).await?;
        seedlet.start().await?;
    }

    seedlet.folder.write(
        "seedlet.toml",
        "programs = [{ name = 'a', command = ['no-such-program'] }]",
    )?;
    for (command, code) in [("check", 2), ("doctor", 1)] {
        let output = seedlet.output(&[command]).await?;
        assert!(output.status.code() == Some(code) && everything(&output).contains("\"no-such-program\" is not found"));
    }
    Ok(())
}

#[tokio::test]
async fn a_program_that_cannot_start_leaves_no_zombie() -> Result<()> {
    let cluster = Cluster::start().await?;
    let config = "sources = [{ kind = 'kubeconfig', path = 'all' }]
        programs = [{ name = 'idle', command = ['sleep', '600'] }]";
    let seedlet = TestDaemon::new(config)?.with_variable("TMPDIR", "nowhere");
    let own = cluster.kubeconfig("seedlet")?;
    seedlet.folder.write("all", contexts(&[("a", &own)]))?;
    let mut seedlet = seedlet.started().await?;
    until(|| seedlet.log().matches("set TMPDIR").count() >= 4).await?;
    let parent = seedlet.process()?.id().to_string();
    let children = run(program("ps", &["-A", "-o", "ppid=,stat="]), "").await?;
    let is_a_zombie = |line: &&str| line.split_whitespace().next() == Some(&parent) && line.contains('Z');
    // One may be just ending.
    assert!(children.lines().filter(is_a_zombie).count() <= 1, "{children}");
    Ok(())
}
