use std::{path::Path, time::Duration};

use seedlet_testbed::{Daemon, Generator, Signal, eventually_within, pods::Mix};

use super::{PATIENCE, REST, await_pods, mib, reads, real, row, serve_pods};

const PER_SEED: usize = 5000;
/// The objects of a seed that left stay in the change log, and in the snapshots behind our pages, for less than this.
const HISTORY: Duration = Duration::from_secs(135);

pub async fn run(binary: &Path, sizes: &[usize]) -> anyhow::Result<()> {
    let generator = Generator::start(Mix::Varied, PER_SEED as u64).await?;
    for seeds in sizes {
        let count = seeds * PER_SEED;
        let started = std::time::Instant::now();
        let kubeconfigs = (0..*seeds as u64)
            .map(|seed| generator.kubeconfig(seed))
            .collect::<Result<_, _>>()?;
        let mut daemon = serve_pods(binary, kubeconfigs, count).await?;
        let who = format!("{count} Pods on {seeds} seeds");
        row(
            format!("{who}: start to synced"),
            format!(
                "{:.1?}, {:.1} CPU s",
                started.elapsed(),
                daemon.process()?.usage()?.cpu_seconds
            ),
        );
        tokio::time::sleep(REST).await;
        let usage = daemon.process()?.usage()?;
        let each = usage.resident_mib * 1_048_576.0 / real(count);
        row(
            format!("{who}: RSS"),
            format!(
                "{}, {each:.0} bytes a Pod; peak {}",
                mib(usage.resident_mib),
                mib(usage.peak_mib)
            ),
        );
        reads::measure(
            &who,
            &daemon.fleet_api("fleet").await?,
            daemon.process()?.id(),
            count <= 15_000,
        )
        .await?;
        add_their_owners(&mut daemon).await?;
        super::questions::measure(&who, &daemon).await?;
        if *seeds == 30 {
            (3..*seeds)
                .try_for_each(|number| std::fs::remove_file(daemon.folder.join(format!("seeds/seed-{number}"))))?;
            await_pods(&daemon, 3 * PER_SEED).await?;
            tokio::time::sleep(HISTORY).await;
            row(
                format!("{who}: RSS {HISTORY:?} after all but 3 seeds left"),
                mib(daemon.process()?.usage()?.resident_mib),
            );
        }
    }
    Ok(())
}

/// Has the daemon cache a Deployment and a Service for every ten Pods too.
async fn add_their_owners(daemon: &mut Daemon) -> anyhow::Result<()> {
    let config = std::fs::read_to_string(daemon.folder.join("seedlet.toml"))?;
    daemon.folder.write(
        "seedlet.toml",
        config.replace("'pods'", "'pods', 'deployments.apps', 'services'"),
    )?;
    daemon.process()?.signal(Signal::HUP)?;
    // Such a list is refused while it lacks a seed.
    for list in ["/apis/apps/v1/deployments?limit=1", "/api/v1/services?limit=1"] {
        eventually_within(PATIENCE, async || daemon.fleet_api("fleet").await?.list(list).await).await?;
    }
    Ok(())
}
