use std::path::Path;

use anyhow::{Context, ensure};
use seedlet_testbed::{
    Cluster, Signal, eventually,
    fixtures::namespace,
    pods::{Mix, pod},
};

use super::{REST, mib, reads, row, serve_pods};

const PER_SEED: u64 = 5000;

pub async fn run(binary: &Path) -> anyhow::Result<()> {
    let mut seeds = Vec::new();
    for seed in 0..3 {
        let cluster = Cluster::start().await?;
        let api = cluster.api().await?;
        api.load((0..20).map(|number| namespace(&format!("ns-{number}"), "")))
            .await?;
        api.load((0..PER_SEED).map(|number| pod(Mix::Uniform, seed, number)))
            .await?;
        seeds.push(cluster);
    }
    let kubeconfigs = seeds.iter().map(|cluster| cluster.kubeconfig("seedlet"));
    let started = std::time::Instant::now();
    let mut daemon = serve_pods(binary, kubeconfigs.collect::<Result<_, _>>()?, 15_000).await?;
    row(
        "start to synced",
        format!(
            "{:.1?}, {:.2} CPU s",
            started.elapsed(),
            daemon.process()?.usage()?.cpu_seconds
        ),
    );
    tokio::time::sleep(REST).await;
    row("RSS when synced", mib(daemon.process()?.usage()?.resident_mib));
    row(
        "bytes per Pod in the store",
        (daemon
            .metric(r#"seedlet_cache_bytes{resource="pods",version="v1"}"#)
            .await?
            / 15_000.0)
            .round(),
    );

    let api = daemon.fleet_api("fleet").await?;
    let ours = reads::measure("seedlet", &api, daemon.process()?.id(), true).await?;
    let server = &seeds[0];
    let theirs = reads::measure(
        "kube-apiserver, 5,000 Pods",
        &server.api().await?,
        server.process_id().context("halted")?,
        true,
    )
    .await?;
    row(
        "CPU per listed Pod, kube-apiserver to seedlet",
        format!("{:.1} to 1", theirs * 3.0 / ours),
    );

    // A rule that selects the same Pods in other words makes every seed list again.
    let config = std::fs::read_to_string(daemon.folder.join("seedlet.toml"))?;
    daemon.folder.write(
        "seedlet.toml",
        config.replace("'pods'", "{ name = 'pods', selector = '!absent' }"),
    )?;
    daemon.process()?.signal(Signal::HUP)?;
    let relisted = || {
        eventually(async || {
            for cluster in &seeds {
                let watches = cluster
                    .requests("seedlet")?
                    .into_iter()
                    .filter(|r| r.verb == "watch" && r.uri.contains("/pods"));
                ensure!(watches.count() > 1, "still listing");
            }
            Ok(())
        })
    };
    let lists =
        || futures::future::try_join_all((0..5).map(|_| reads::drain(&api, "/api/v1/pods", "application/json")));
    tokio::select! {
        relisted = relisted() => relisted?,
        failed = async { loop { if let Err(error) = lists().await { break error } } } => return Err(failed),
    }
    row(
        "peak RSS, through sync and a relist under 5 full lists at once",
        mib(daemon.process()?.usage()?.peak_mib),
    );
    Ok(())
}
