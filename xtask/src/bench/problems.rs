//! The daemon's own diagnosis at rest.

use std::{path::Path, time::Duration};

use seedlet_testbed::{Daemon, Generator, eventually_within, pods::Mix};

use super::{PATIENCE, REST, await_pods, list_seeds, mib, row};

const PER_SEED: usize = 5000;
const IDLE: Duration = Duration::from_secs(60);

async fn serve(binary: &Path, generator: &Generator, seeds: usize, config: &str) -> anyhow::Result<Daemon> {
    let mut daemon = Daemon::new(
        binary,
        &format!("sources = [{{ kind = 'kubeconfig', path = 'seeds' }}]\n{config}"),
    )?;
    let kubeconfigs = (0..seeds as u64).map(|seed| generator.kubeconfig(seed));
    list_seeds(&daemon, kubeconfigs.collect::<Result<Vec<_>, _>>()?)?;
    daemon.start().await?;
    await_pods(&daemon, seeds * PER_SEED).await?;
    tokio::time::sleep(REST).await;
    Ok(daemon)
}

pub async fn run(binary: &Path) -> anyhow::Result<()> {
    let generator = Generator::start(Mix::Varied, PER_SEED as u64).await?;
    let mut daemon = serve(binary, &generator, 30, "problems.enabled = true").await?;
    eventually_within(PATIENCE, async || daemon.metric("seedlet_problems_gaps").await).await?;
    tokio::time::sleep(IDLE).await;
    let before = daemon.process()?.usage()?;
    tokio::time::sleep(IDLE).await;
    let share = (daemon.process()?.usage()?.cpu_seconds - before.cpu_seconds) / IDLE.as_secs_f64();
    row(
        "150,000 Pods: the daemon with its diagnosis, at rest",
        format!("{:.1}% of a core, {}", share * 100.0, mib(before.resident_mib)),
    );
    Ok(())
}
