//! What 1,000 Shoots cost the garden. The stand-in cuts each kubeconfig's life short, so that all are renewed soon.

use std::{
    collections::HashMap,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use seedlet_testbed::{Daemon, Front, Landscape, crds::Era, eventually_within, fixtures::shoot};

use super::{mib, real, row};

const SHOOTS: usize = 1000;
const LIFETIME: Duration = Duration::from_secs(1020);
const ASKED_LIFETIME: Duration = Duration::from_secs(6 * 3600);

/// When each Shoot's kubeconfigs were asked for.
type Requests = HashMap<String, Vec<Instant>>;

pub async fn run(binary: &Path) -> anyhow::Result<()> {
    let garden = Landscape::garden(Era::Now, &[]).await?;
    let address = garden.cluster.address();
    garden
        .load((0..SHOOTS).map(|number| shoot(&format!("garden-dev/s{number}"), &[address])))
        .await?;
    let front = Front::start(&garden.cluster, true).await?;
    let requests = Arc::new(Mutex::new(Requests::new()));
    let seen = requests.clone();
    front.issue_kubeconfigs_for(&garden.cluster, LIFETIME, move |name| {
        seen.lock().entry(name.into()).or_default().push(Instant::now());
        vec![address]
    });
    let mut daemon = Daemon::new(binary, "sources = [{ kind = 'shoots' }]")?;
    daemon.folder.write(
        "garden.yaml",
        garden
            .cluster
            .kubeconfig_through(front.address(), "seedlet")?
            .to_string(),
    )?;
    let started = Instant::now();
    daemon.start().await?;

    let await_round = async |round: usize| {
        let have_had_it = || requests.lock().values().filter(|times| times.len() >= round).count();
        eventually_within(2 * LIFETIME, async || {
            (have_had_it() == SHOOTS).then_some(()).context("some are left")
        })
        .await
    };
    await_round(1).await?;
    row(
        format!("{SHOOTS} Shoots: until each has a kubeconfig"),
        format!("{:.0?}", started.elapsed()),
    );
    let other_requests = || front.count("") - front.count("/viewerkubeconfig");
    let others_before = other_requests();
    let joined = Instant::now();
    await_round(2).await?;
    ensure!(!daemon.log().contains("Unreachable"), "a seed was unreachable");

    let others = real(other_requests() - others_before) / joined.elapsed().as_secs_f64();
    let requests = requests.lock().clone();
    let kept: Duration = requests.values().map(|times| times[1] - times[0]).sum();
    let share = kept.as_secs_f64() / real(SHOOTS) / LIFETIME.as_secs_f64();
    let per_hour = |lifetime: Duration| format!("{:.0}", real(SHOOTS) * 3600.0 / (share * lifetime.as_secs_f64()));
    row("share of its life after which one is renewed", format!("{share:.2}"));
    row(
        "kubeconfigs an hour at that share, for a viewer",
        per_hour(ASKED_LIFETIME),
    );
    row(
        "other requests to the garden an hour",
        format!("{:.0}", others * 3600.0),
    );
    row("most kubeconfigs in any second", most_in_a_second(&requests));
    row("RSS", mib(daemon.process()?.usage()?.resident_mib));
    Ok(())
}

fn most_in_a_second(requests: &Requests) -> usize {
    let mut times: Vec<_> = requests.values().flatten().collect();
    times.sort();
    let within_a_second = |first: usize| times[first..].partition_point(|at| (**at - *times[first]).as_secs() == 0);
    (0..times.len()).map(within_a_second).max().unwrap_or(0)
}
