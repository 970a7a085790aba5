//! `problems`, `query` and `compare`, each as a whole process, against a running fleet.

use std::time::{Duration, Instant};

use anyhow::ensure;
use seedlet_testbed::Daemon;

use super::{contexts::median, row};

pub async fn measure(who: &str, daemon: &Daemon) -> anyhow::Result<()> {
    let count = "select seed, status, count(*) from pods group by 1, 2";
    let names = daemon
        .output(&[
            "query",
            "--fleet",
            "fleet.yaml",
            "--format",
            "csv",
            "-n",
            "ns-1",
            "select min(name) from pods",
        ])
        .await?;
    let one_pod = format!(
        "pod/{}",
        String::from_utf8(names.stdout)?.lines().last().unwrap_or_default()
    );
    let questions: [(&str, &[&str], i32); 3] = [
        ("problems", &["problems"], 3),
        ("query, a count by seed and status", &["query", count], 0),
        ("compare of one Pod", &["compare", "-n", "ns-1", &one_pod], 3),
    ];
    for (name, arguments, code) in questions {
        let arguments = [arguments, &["--fleet", "fleet.yaml"]].concat();
        row(
            format!("{who}: {name}"),
            format!("{:.2?}", median(async || time(daemon, &arguments, code).await).await?),
        );
    }
    Ok(())
}

pub async fn time(daemon: &Daemon, arguments: &[&str], code: i32) -> anyhow::Result<Duration> {
    let started = Instant::now();
    let output = tokio::process::Command::from(daemon.command(arguments))
        .output()
        .await?;
    ensure!(
        output.status.code() == Some(code),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(started.elapsed())
}
