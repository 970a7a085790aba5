//! Each event carries its number, and we note when it was sent and when each watcher had it.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::Context;
use seedlet_testbed::{
    Api, Generator, Lines,
    pods::{Mix, stored_pod},
};
use serde_json::json;
use tokio::task::JoinSet;

use super::{row, serve_pods};

const EVENTS: usize = 10_000;
const MARK: &str = r#""sequence":""#;

type Sent = Arc<Vec<OnceLock<Instant>>>;

pub async fn run(binary: &Path) -> anyhow::Result<()> {
    let generator = Generator::start(Mix::Uniform, 5000).await?;
    for (name, watchers, is_selective) in [
        ("1 watcher of all", 1, false),
        ("10 watchers of all", 10, false),
        ("100 watchers of 1% each", 100, true),
        ("100 watchers of all", 100, false),
    ] {
        let mut daemon = serve_pods(binary, vec![generator.kubeconfig(0)?], 5000).await?;
        let sent: Sent = Arc::new(vec![OnceLock::new(); EVENTS]);
        let mut readers = JoinSet::new();
        let mut clients = Vec::new();
        for number in 0..watchers {
            let api = daemon.fleet_api("fleet").await?;
            let version = api.get("/api/v1/pods?limit=1").await?["metadata"]["resourceVersion"].take();
            let selector = if is_selective {
                format!("app=app-{number}")
            } else {
                String::new()
            };
            let lines = api
                .watch(&format!(
                    "/api/v1/pods?labelSelector={selector}&resourceVersion={}",
                    version.as_str().unwrap_or_default()
                ))
                .await?;
            readers.spawn(delays(
                lines,
                sent.clone(),
                if is_selective { EVENTS / 100 } else { EVENTS },
            ));
            clients.push(api);
        }
        let lines = Vec::from_iter((0..EVENTS).map(event));
        let before = daemon.process()?.usage()?.cpu_seconds;
        let started = Instant::now();
        let through = emit(&generator, lines, &sent, readers).await?;
        let load = (daemon.process()?.usage()?.cpu_seconds - before) / started.elapsed().as_secs_f64();
        drop(daemon);
        let direct = percentiles(direct(&generator, if is_selective { 1 } else { watchers }).await?);
        row(
            name,
            format!(
                "{} through seedlet at {:.0}% of a core; {direct} direct",
                percentiles(through),
                load * 100.0
            ),
        );
    }
    Ok(())
}

/// The delays of readers that get every event from the generator itself.
async fn direct(generator: &Generator, watchers: usize) -> anyhow::Result<Vec<Duration>> {
    let sent: Sent = Arc::new(vec![OnceLock::new(); EVENTS]);
    let mut readers = JoinSet::new();
    let mut clients = Vec::new();
    for _ in 0..watchers {
        let api = Api::connect(generator.kubeconfig(0)?.to_string().as_bytes(), None).await?;
        readers.spawn(delays(api.watch("/api/v1/pods").await?, sent.clone(), EVENTS));
        clients.push(api);
    }
    emit(generator, (0..EVENTS).map(event).collect(), &sent, readers).await
}

fn event(number: usize) -> String {
    let mut pod = stored_pod(Mix::Uniform, 0, number as u64 % 5000);
    pod["metadata"]["annotations"] = json!({"sequence": number.to_string()});
    format!("{{\"type\":\"MODIFIED\",\"object\":{pod}}}\n")
}

/// Sends a line every millisecond, and returns the delays of all readers.
async fn emit(
    generator: &Generator,
    lines: Vec<String>,
    sent: &Sent,
    readers: JoinSet<anyhow::Result<Vec<Duration>>>,
) -> anyhow::Result<Vec<Duration>> {
    let mut ticks = tokio::time::interval(Duration::from_millis(1));
    for (line, sent) in lines.into_iter().zip(sent.iter()) {
        ticks.tick().await;
        sent.get_or_init(Instant::now);
        generator.emit(line);
    }
    let delays: anyhow::Result<Vec<_>> = readers.join_all().await.into_iter().collect();
    Ok(delays?.concat())
}

async fn delays(mut lines: Lines, sent: Sent, count: usize) -> anyhow::Result<Vec<Duration>> {
    let mut delays = Vec::with_capacity(count);
    let mark = memchr::memmem::Finder::new(MARK);
    while delays.len() < count {
        let line = lines.line().await?.context("the watch ended")?;
        let digits = line[mark.find(&line).context("not one of our events")? + MARK.len()..]
            .split(|byte| *byte == b'"')
            .next();
        let number: usize = str::from_utf8(digits.unwrap_or_default())?.parse()?;
        delays.push(sent[number].get().context("not sent yet")?.elapsed());
    }
    Ok(delays)
}

fn percentiles(mut delays: Vec<Duration>) -> String {
    delays.sort_unstable();
    format!(
        "p50 {:.1?}, p99 {:.1?}",
        delays[delays.len() / 2],
        delays[delays.len() * 99 / 100]
    )
}
