//! Exec plugins and kubeconfig files over time.

use std::time::Duration;

use seedlet_testbed::{Server, reply};

use crate::setup::*;

const FOLDER: &str = "sources = [{ kind = 'kubeconfig', path = 'all' }]\n";

fn add(seedlet: &TestDaemon, name: &str, kubeconfig: &Value) -> Result<()> {
    seedlet
        .folder
        .write(&format!("all/{name}"), contexts(&[(name, kubeconfig)]))
        .map(drop)
}

/// A shell command that prints an answer with a token, which may be a variable.
fn answer(token: &str) -> String {
    format!(r#"echo "status: {{token: {token}}}""#)
}

fn add_plugin(seedlet: &TestDaemon, cluster: &Cluster, name: &str, script: &str) -> Result<()> {
    add(seedlet, name, &with_user(cluster.kubeconfig("unused")?, exec(script)))
}

fn lines_in(seedlet: &TestDaemon, file: &str) -> usize {
    std::fs::read_to_string(seedlet.folder.join(file))
        .unwrap_or_default()
        .lines()
        .count()
}

#[tokio::test]
async fn plugins_are_shared_and_renewed_and_have_a_deadline() -> Result<()> {
    let cluster = Cluster::start().await?;
    let seedlet = TestDaemon::new(&format!("{FOLDER}client.plugin_timeout = '3s'"))?;
    let expired = json!({"status": {"token": Cluster::TOKEN, "expirationTimestamp": "2020-01-01T00:00:00Z"}});
    let shared = format!("echo run >> shared; {}", answer(Cluster::TOKEN));
    for (name, script) in [
        ("renewed", format!("echo run >> runs; printf '%s' '{expired}'")),
        ("first", shared.clone()),
        ("second", shared),
        (
            "hangs",
            "sleep 600 & echo $! >> children; printf 'open https://login.test \\033[1mCODE-42' >&2; wait".into(),
        ),
        ("fails", "echo hunter2; echo 'please log in again' >&2; exit 3".into()),
    ] {
        add_plugin(&seedlet, &cluster, name, &script)?;
    }
    let mut seedlet = seedlet.started().await?;
    for name in ["renewed", "first", "second"] {
        seedlet.await_phase(name, "Running", "").await?;
    }
    until(|| lines_in(&seedlet, "runs") >= 3).await?;
    assert_eq!(seedlet.seed("renewed").await?["connections"], 1);
    assert_eq!(lines_in(&seedlet, "shared"), 1);

    seedlet
        .await_log(r#"the login plugin says seed=hangs text="open https://login.test CODE-42""#)
        .await?;
    seedlet
        .await_phase("hangs", "Unreachable", "did not finish within 3s")
        .await?;
    seedlet
        .await_phase("fails", "Unreachable", "please log in again")
        .await?;
    assert!(!seedlet.log().contains("hunter2"));
    seedlet.stop().await?;
    for child in std::fs::read_to_string(seedlet.folder.join("children"))?.lines() {
        until(|| {
            std::fs::read(format!("/proc/{child}/cmdline"))
                .unwrap_or_default()
                .is_empty()
        })
        .await?;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn at_a_terminal_only_the_plugins_that_read_it_take_turns() -> Result<()> {
    let cluster = Cluster::start().await?;
    let seedlet = TestDaemon::new("")?.with_variable("SEEDLET_CLIENT__PLUGIN_TIMEOUT", "20s");
    let wait_for = |condition: &str| format!("until {condition}; do sleep 0.2; done");
    // Each of these waits until four have started.
    let together = wait_for(r#"[ "$(wc -l < started)" -ge 4 ]"#);
    for number in 0..30 {
        let script = format!("echo {number} >> started; {together}; {}", answer(Cluster::TOKEN));
        add_plugin(&seedlet, &cluster, &format!("cloud-{number}"), &script)?;
    }
    let device_code = format!(
        "echo 'enter CODE-42' >&2; {}; {}",
        wait_for("[ -e approved ]"),
        answer(Cluster::TOKEN)
    );
    add_plugin(&seedlet, &cluster, "device", &device_code)?;
    add_plugin(&seedlet, &cluster, "stuck", "exec sleep 600")?;
    let tokens = [("ask-a", Cluster::TOKEN), ("ask-b", Cluster::SECOND_TOKEN)];
    for (name, _) in tokens {
        let script = format!(
            "printf 'Token: ' >&2; stty -echo; read -r t; echo $t > {name}; {}",
            answer("$t")
        );
        add_plugin(&seedlet, &cluster, name, &script)?;
    }

    let listen = seedlet.fleet.address.to_string();
    let command = seedlet.command(&[
        "fleet",
        "--kubeconfig",
        "all",
        "--output",
        "fleet.yaml",
        "--listen",
        &listen,
    ]);
    let mut terminal = seedlet_testbed::Terminal::start(&command, seedlet.folder.join("screen"))?;
    let screen = || std::fs::read_to_string(seedlet.folder.join("screen")).unwrap_or_default();
    let shows = async |part: &str| until(|| screen().contains(part)).await.with_context(screen);
    until(|| screen().matches("Running").count() == 30)
        .await
        .with_context(screen)?;
    shows("device: enter CODE-42").await?;

    let mut waiting = Vec::from(tokens);
    while !waiting.is_empty() {
        let asking = || {
            Vec::from_iter(
                waiting
                    .iter()
                    .filter(|(name, _)| screen().contains(&format!("{name}: Token:")))
                    .copied(),
            )
        };
        until(|| !asking().is_empty()).await.with_context(screen)?;
        let [(name, token)] = asking()[..] else {
            anyhow::bail!("two ask at once:\n{}", screen())
        };
        terminal.type_in(&format!("{token}\n"))?;
        until(|| std::fs::read_to_string(seedlet.folder.join(name)).is_ok_and(|typed| typed.trim() == token)).await?;
        waiting.retain(|(other, _)| *other != name);
    }
    // The device code was shown before this plugin timed out, and so has outlasted the same timeout.
    shows("did not finish within 20s").await?;
    seedlet.folder.write("approved", "")?;
    shows("33 of 34 seeds connected").await?;
    assert_eq!(screen().matches("CODE-42").count(), 1);
    terminal.type_in("\x03")?;
    assert!(terminal.process.wait().await?.success());
    Ok(())
}

#[tokio::test]
async fn a_file_of_a_kubeconfig_list_keeps_its_seeds_while_it_is_rewritten() -> Result<()> {
    let cluster = Cluster::start().await?;
    let kubeconfig = cluster.kubeconfig("seedlet")?;
    let mut seedlet = TestDaemon::new("")?.with_variable("KUBECONFIG", "a:b");
    seedlet.folder.write("a", contexts(&[("a", &kubeconfig)]))?;
    seedlet.folder.write("b", contexts(&[("b", &kubeconfig)]))?;
    let listen = seedlet.fleet.address.to_string();
    seedlet.spawn(&["fleet", "--output", "fleet.yaml", "--listen", &listen])?;
    seedlet.await_log("2 of 2 seeds connected").await?;

    seedlet.folder.write("b", "")?;
    seedlet.await_log("b is empty").await?;
    seedlet
        .folder
        .write("a", contexts(&[("a", &kubeconfig), ("c", &kubeconfig)]))?;
    seedlet.await_log("3 of 3 seeds connected").await?;
    assert!(!seedlet.log().contains("1 of 1"), "{}", seedlet.log());
    seedlet.folder.write("b", contexts(&[]))?;
    until(|| seedlet.log().matches("2 of 2 seeds connected").count() == 2).await
}

#[tokio::test]
async fn an_endless_answer_or_event_is_cut_off() -> Result<()> {
    let authority = seedlet_testbed::Authority::new()?;
    let endless = |_| async { seedlet_testbed::streamed(futures::stream::repeat(vec![b' '; 1 << 20].into())) };
    let version = Server::start(&authority, true, endless).await?;
    let seedlet = TestDaemon::new(&format!("{FOLDER}fleet.resources = ['pods']"))?;
    add(
        &seedlet,
        "answer",
        &authority.kubeconfig(&format!("https://{}", version.address), "x")?,
    )?;
    let cluster = Cluster::start().await?;
    let front = Front::start(&cluster, true).await?;
    front.intercept(|head, _| {
        (head.uri.path().ends_with("/pods") && head.uri.query()?.contains("watch=true"))
            .then(|| reply(vec![b' '; 17 << 20]))
    });
    add(&seedlet, "event", &cluster.kubeconfig_through(front.address(), "x")?)?;
    let expired = cluster
        .authority
        .user("late", &seedlet_testbed::KeyPair::generate()?, Duration::ZERO)?;
    add(
        &seedlet,
        "expired",
        &cluster
            .authority
            .kubeconfig_with(&format!("https://{}", cluster.address()), &expired),
    )?;
    let seedlet = seedlet
        .with_variable("SEEDLET_CLIENT__REQUEST_TIMEOUT", "80s")
        .started()
        .await?;
    seedlet
        .await_phase("answer", "Unreachable", "larger than 256 MiB")
        .await?;
    seedlet.await_log("larger than 16 MiB").await?;
    seedlet
        .await_phase("expired", "Unreachable", "they expired at")
        .await
        .map(drop)
}

#[tokio::test]
async fn eight_plugins_run_at_once_and_those_that_hang_keep_no_other_out() -> Result<()> {
    let cluster = Cluster::start().await?;
    let seedlet = TestDaemon::new(&format!("{FOLDER}client.plugin_timeout = '10m'"))?;
    for number in 0..12 {
        // The whole seconds since the machine started, which no change of the clock moves.
        let script = format!("cut -d. -f1 /proc/uptime >> starts; exec sleep 60{number}");
        add_plugin(&seedlet, &cluster, &format!("s{number}"), &script)?;
    }
    let mut seedlet = seedlet.started().await?;
    until(|| lines_in(&seedlet, "starts") == 12).await?;
    let starts = std::fs::read_to_string(seedlet.folder.join("starts"))?;
    let starts: Vec<u64> = starts.lines().map(str::parse).collect::<Result<_, _>>()?;
    // The ninth had to wait for a place.
    assert!(starts[8] - starts[0] >= 5, "{starts:?}");
    seedlet.stop().await.map(drop)
}

#[tokio::test]
async fn a_question_about_one_seed_logs_in_to_no_other() -> Result<()> {
    let cluster = Cluster::start().await?;
    let seedlet = TestDaemon::new("")?;
    for name in ["a", "b"] {
        add_plugin(
            &seedlet,
            &cluster,
            name,
            &format!("echo run >> {name}; {}", answer(Cluster::TOKEN)),
        )?;
    }
    for (selector, code, part) in [
        ("seedlet.dev/seed=a", 0, "default"),
        ("seedlet.dev/seed=c", 1, "matches no seed"),
    ] {
        let line = [
            "query",
            "--kubeconfig",
            "all",
            "-l",
            selector,
            "select name from namespaces",
        ];
        let output = seedlet.output(&line).await?;
        assert_eq!(output.status.code(), Some(code), "{}", everything(&output));
        assert_has(&everything(&output), &[part]);
    }
    add_plugin(&seedlet, &cluster, "down", "exit 1")?;
    let line = [
        "problems",
        "--kubeconfig",
        "all",
        "-l",
        "seedlet.dev/seed=down",
        "--format",
        "json",
    ];
    assert_has(&seedlet.says(&line, 3).await?, &["seed_unreachable"]);
    assert_eq!(["a", "b"].map(|name| lines_in(&seedlet, name)), [1, 0]);
    Ok(())
}

#[tokio::test]
async fn a_hangup_ends_the_plugins_of_a_fleet() -> Result<()> {
    let cluster = Cluster::start().await?;
    let mut seedlet = TestDaemon::new("")?;
    add_plugin(&seedlet, &cluster, "a", "echo $$ >> plugin; exec sleep 600")?;
    seedlet.spawn(&["fleet", "--kubeconfig", "all"])?;
    until(|| lines_in(&seedlet, "plugin") == 1).await?;
    // Under nohup the signal is ignored, here as there.
    let is_ignored = std::process::Command::new("sh")
        .args(["-c", "kill -HUP $$"])
        .status()?
        .success();
    seedlet.process()?.signal(Signal::HUP)?;
    if is_ignored {
        seedlet.process()?.signal(Signal::TERM)?;
    }
    assert!(seedlet.process()?.wait().await?.success());
    let plugin = std::fs::read_to_string(seedlet.folder.join("plugin"))?;
    until(|| crate::programs::is_gone(plugin.trim())).await
}

#[tokio::test]
async fn a_signal_that_cannot_be_handled_ends_a_plugin_and_its_children() -> Result<()> {
    let cluster = Cluster::start().await?;
    let script = "sleep 600 & echo $$ $! > plugin; echo begun >&2; wait";
    for command in [&["run"][..], &["problems", "--kubeconfig", "all"]] {
        let mut seedlet = TestDaemon::new(FOLDER)?;
        add_plugin(&seedlet, &cluster, "a", script)?;
        seedlet.spawn(command)?;
        // The guardian knows of a plugin before its messages are read.
        until(|| seedlet.log().contains("begun")).await?;
        seedlet.process()?.signal(Signal::KILL)?;
        let processes = std::fs::read_to_string(seedlet.folder.join("plugin"))?;
        until(|| processes.split_whitespace().all(crate::programs::is_gone)).await?;
    }
    Ok(())
}
