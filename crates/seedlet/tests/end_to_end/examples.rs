use std::{path::Path, process::Command};

use seedlet_testbed::{Process, Scratch};

use crate::setup::*;

/// `cargo test` builds the examples, unless it is narrowed with `--test`.
fn start(example: &str, kubeconfig: &str, folder: &Scratch) -> Result<Process> {
    let mut command = Command::new(
        Path::new(env!("CARGO_BIN_EXE_seedlet"))
            .with_file_name("examples")
            .join(example),
    );
    Process::spawn(
        command
            .env_clear()
            .env("KUBECONFIG", folder.write("kubeconfig", kubeconfig)?),
        folder.join("log"),
    )
}

#[tokio::test]
async fn fan_out_copies_and_repairs() -> Result<()> {
    let garden = garden_with_seed(&[]).await?;
    let folder = Scratch::new()?;
    let mut process = start("fan_out", &garden.cluster.kubeconfig("example")?.to_string(), &folder)?;
    let copy = "/api/v1/namespaces/default/configmaps/announcement";
    for words in ["hello", "goodbye"] {
        garden
            .apply(object(
                "v1",
                "ConfigMap",
                "garden/announcement",
                json!({"data": {"text": words}}),
            ))
            .await?;
        let is_copied = async || {
            (garden.get(copy).await?["data"]["text"] == words)
                .then_some(())
                .context("not copied")
        };
        eventually(is_copied).await?;
        garden.delete(copy).await?;
        eventually(is_copied).await?;
    }
    process.signal(Signal::TERM)?;
    assert!(process.wait().await?.success());
    let lease = garden
        .get("/apis/coordination.k8s.io/v1/namespaces/garden/leases/fan-out-0")
        .await?;
    assert!(lease["spec"]["holderIdentity"].is_null());
    Ok(())
}

#[tokio::test]
async fn count_pods_reads_the_store() -> Result<()> {
    let cluster = Cluster::start().await?;
    let folder = Scratch::new()?;
    let api = cluster.api().await?;
    let kubeconfig = cluster.kubeconfig("example")?;
    api.apply_all([
        pod("default/one", "a", "x"),
        with(pod("default/pending", "a", "x"), json!({"status": null})),
    ])
    .await?;
    let process = start(
        "count_pods",
        &contexts(&[("a", &kubeconfig), ("b", &kubeconfig)]),
        &folder,
    )?;
    until(|| process.log().contains(r#"{"a": 1, "b": 1}"#)).await?;
    api.apply(pod("default/two", "a", "x")).await?;
    until(|| process.log().contains(r#"{"a": 2, "b": 2}"#)).await
}

#[tokio::test]
async fn a_program_without_a_subscriber_logs_why_a_seed_fails() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (link, unreachable) = relayed(&cluster).await?;
    link.go_down();
    let folder = Scratch::new()?;
    let process = start("count_pods", &contexts(&[("dead", &unreachable)]), &folder)?;
    until(|| process.log().contains("seed=dead phase=Unreachable")).await
}
