//! What needs no cluster.

use std::os::unix::net::UnixDatagram;

use crate::setup::*;

#[tokio::test]
async fn help_stays_as_released() -> Result<()> {
    let seedlet = TestDaemon::new("")?;
    let mut help = seedlet.says(&["--help"], 0).await?;
    for command in [
        "run",
        "fleet",
        "check",
        "kubeconfig",
        "doctor",
        "plan",
        "status",
        "rbac",
        "completions",
    ] {
        help.extend([
            "\n$ seedlet ",
            command,
            " --help\n",
            &seedlet.says(&[command, "--help"], 0).await?,
        ]);
    }
    insta::assert_snapshot!(help);
    assert_eq!(
        seedlet.says(&["--version"], 0).await?,
        format!("seedlet {}\n", env!("CARGO_PKG_VERSION"))
    );
    assert_has(
        &seedlet.says(&["completions", "bash"], 0).await?,
        &["doctor", "--service-account"],
    );
    Ok(())
}

#[tokio::test]
async fn bad_usage_exits_with_2_and_other_failures_with_1() -> Result<()> {
    let seedlet = TestDaemon::new("[workers.network_policy]\nmode = 'wirte'")?;
    for command in ["check", "run", "doctor", "plan"] {
        let output = seedlet.output(&[command]).await?;
        assert_eq!(output.status.code(), Some(2));
        assert_has(
            &everything(&output),
            &["seedlet.toml:2:1", "workers.network_policy.mode", "did you mean write?"],
        );
    }
    seedlet.says(&["check", "--config", "absent.toml"], 2).await?;
    seedlet.says(&["frobnicate"], 2).await?;
    seedlet.says(&["fleet", "--selector", "a=b"], 2).await?;

    let seedlet = TestDaemon::new("")?;
    seedlet.says(&["check"], 0).await?;
    seedlet.says(&["status"], 1).await?;
    seedlet.says(&["fleet"], 1).await?;
    let _taken = std::net::TcpListener::bind(seedlet.admin.address)?;
    let output = seedlet.output(&["run"]).await?;
    assert!(output.status.code() == Some(1) && everything(&output).contains("admin.listen"));
    Ok(())
}

#[tokio::test]
async fn systemd_hears_of_readiness_progress_and_the_stop() -> Result<()> {
    let seedlet = TestDaemon::new("")?;
    let path = seedlet.folder.join("notify");
    let socket = UnixDatagram::bind(&path)?;
    socket.set_nonblocking(true)?;
    let seedlet = seedlet
        .with_variable("NOTIFY_SOCKET", &path.display().to_string())
        .with_variable("WATCHDOG_USEC", "4000000");
    let mut seedlet = seedlet.started().await?;
    let mut heard = String::new();
    let mut await_message = async |message: &str| {
        eventually(async || {
            let mut buffer = [0; 64];
            while let Ok(length) = socket.recv(&mut buffer) {
                heard += str::from_utf8(&buffer[..length])?;
            }
            heard.contains(message).then_some(()).context("not heard")
        })
        .await
    };
    await_message("READY=1").await?;
    await_message("WATCHDOG=1\nWATCHDOG=1").await?;
    seedlet.stop().await?;
    await_message("STOPPING=1").await
}

#[tokio::test]
async fn a_systemd_that_does_not_listen_holds_up_nothing() -> Result<()> {
    let seedlet = TestDaemon::new("")?;
    let path = seedlet.folder.join("notify");
    let _socket = UnixDatagram::bind(&path)?;
    let fill = || {
        let sender = UnixDatagram::unbound()?;
        sender.set_nonblocking(true)?;
        sender.send_to(b"x", &path)
    };
    let full = std::iter::repeat_with(fill)
        .find_map(Result::err)
        .context("never full")?;
    assert_eq!(full.kind(), std::io::ErrorKind::WouldBlock);
    seedlet
        .with_variable("NOTIFY_SOCKET", &path.display().to_string())
        .started()
        .await?
        .stop()
        .await
}

#[tokio::test]
async fn check_fails_for_a_file_that_is_not_there() -> Result<()> {
    for (config, key) in [
        ("sources = [{ kind = 'kubeconfig', path = 'absent' }]", "sources.0.path"),
        ("garden.kubeconfig = 'absent'", "garden.kubeconfig"),
        (
            "fleet = { resources = ['pods'], token_file = 'absent' }",
            "fleet.token_file",
        ),
    ] {
        let output = TestDaemon::new(config)?.output(&["check"]).await?;
        assert_eq!(output.status.code(), Some(2), "{config}");
        assert_has(&everything(&output), &[key, "absent"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_is_one_even_if_nobody_reads_about_it() -> Result<()> {
    let seedlet = TestDaemon::new("sources = [{ kind = 'kubeconfig', path = 'absent' }]")?;
    for command in ["doctor", "plan"] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let mut process = tokio::process::Command::from(seedlet.command(&[command]));
        process.stdout(writer).stderr(std::process::Stdio::null());
        assert_eq!(process.status().await?.code(), Some(1), "{command}");
    }
    Ok(())
}
