//! Routine events under a real controller manager and scheduler, of which the daemon must report none.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use seedlet_testbed::{ControlPlane, Daemon, Routine, eventually};
use tokio::time::Instant;

const CONFIG: &str = "sources = [{ kind = 'kubeconfig', path = 'seed.yaml' }]\nproblems.enabled = true";
const PROBLEMS: &str = "/apis/fleet.seedlet.dev/v1/problems";
const BETWEEN_EVENTS: Duration = Duration::from_secs(10);

pub async fn run(seed: u64, minutes: f64, binary: PathBuf) -> anyhow::Result<()> {
    let cluster = ControlPlane::start(&["one", "two"]).await?;
    let mut daemon = Daemon::new(binary, CONFIG)?;
    daemon
        .folder
        .write("seed.yaml", cluster.cluster.kubeconfig("seedlet")?.to_string())?;
    daemon.start().await?;
    let fleet = daemon.fleet_api("fleet").await?;
    eventually(async || fleet.get(PROBLEMS).await).await?;

    let end = Instant::now() + Duration::try_from_secs_f64(minutes * 60.0)?;
    let events = async {
        Routine::prepare(&cluster).await?;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut played = 0;
        while Instant::now() < end {
            let event = random.choice(Routine::ALL).context("there is no event")?;
            event
                .play(&cluster, played)
                .await
                .with_context(|| format!("{event:?}"))?;
            played += 1;
            tokio::time::sleep(BETWEEN_EVENTS).await;
        }
        anyhow::Ok(played)
    };
    // A watch begins with what is there, so nothing is missed between two.
    let alarm = async {
        loop {
            if let Some(event) = fleet
                .watch(&format!("{PROBLEMS}?timeoutSeconds=30"))
                .await?
                .line()
                .await?
            {
                anyhow::bail!("an alarm: {}", String::from_utf8_lossy(&event));
            }
        }
    };
    let played = tokio::select! {
        played = events => played?,
        alarm = alarm => return alarm,
    };
    ensure!(
        daemon.metric("seedlet_problems_gaps").await? < 0.5,
        "the diagnosis is incomplete"
    );
    println!("Passed: {played} events in {minutes} minutes, and no alarm");
    Ok(())
}
