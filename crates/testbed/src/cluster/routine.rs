//! What happens in a healthy cluster every day, and is no problem.

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::{
    ControlPlane, eventually,
    fixtures::{cron_job, namespace, object, service, with, workload},
};

const APPS: &str = "/apis/apps/v1/namespaces/routine";
const PODS: &str = "/api/v1/namespaces/routine/pods";

/// One event. Each returns when the cluster has come to rest.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Routine {
    ScaleUpAndDown,
    RollAllWorkloads,
    AddANodeAndDrainIt,
    RunAJob,
}

impl Routine {
    /// Every one.
    pub const ALL: [Self; 4] = [
        Self::ScaleUpAndDown,
        Self::RollAllWorkloads,
        Self::AddANodeAndDrainIt,
        Self::RunAJob,
    ];

    /// Sets up what the events act on, and things that are switched off or waiting on purpose.
    pub async fn prepare(cluster: &ControlPlane) -> anyhow::Result<()> {
        let late = json!({"provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer"});
        let claim = json!({"spec": {"storageClassName": "late", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
        let budget = json!({"spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}}});
        let objects = [
            namespace("routine", ""),
            workload("Deployment", "routine/web", "ok", 2),
            workload("StatefulSet", "routine/db", "ok", 2),
            workload("DaemonSet", "routine/agent", "ok", 0),
            workload("Deployment", "routine/off", "crash", 0),
            service("routine/web", "web"),
            service("routine/off", "off"),
            object("policy/v1", "PodDisruptionBudget", "routine/web", budget),
            object("storage.k8s.io/v1", "StorageClass", "late", late),
            object("v1", "PersistentVolumeClaim", "routine/unused", claim),
            cron_job("routine/report", "done"),
            with(cron_job("routine/off", "fail"), json!({"spec": {"suspend": true}})),
        ];
        cluster.apply_all(objects).await?;
        await_rest(cluster).await
    }

    /// `round` must differ each time.
    pub async fn play(self, cluster: &ControlPlane, round: u32) -> anyhow::Result<()> {
        match self {
            Self::ScaleUpAndDown => {
                for replicas in [8, 2] {
                    cluster
                        .patch(
                            &format!("{APPS}/deployments/web"),
                            json!({"spec": {"replicas": replicas}}),
                        )
                        .await?;
                    await_rest(cluster).await?;
                }
            }
            Self::RollAllWorkloads => {
                let patch = json!({"spec": {"template": {"metadata": {"annotations": {"round": round.to_string()}}}}});
                for workload in ["deployments/web", "statefulsets/db", "daemonsets/agent"] {
                    cluster.patch(&format!("{APPS}/{workload}"), patch.clone()).await?;
                }
            }
            Self::AddANodeAndDrainIt => add_a_node_and_drain_it(cluster, &format!("extra-{round}")).await?,
            Self::RunAJob => {
                let template = &cron_job("routine/once", "done")["spec"]["jobTemplate"];
                let job = object("batch/v1", "Job", &format!("routine/once-{round}"), template.clone());
                let path = cluster
                    .apply(with(job, json!({"spec": {"ttlSecondsAfterFinished": 60}})))
                    .await?;
                eventually(async || {
                    cluster.get(&path).await?["status"]["completionTime"]
                        .as_str()
                        .map(drop)
                        .context("it runs")
                })
                .await?;
            }
        }
        await_rest(cluster).await
    }
}

async fn add_a_node_and_drain_it(cluster: &ControlPlane, node: &str) -> anyhow::Result<()> {
    let only_there = json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}}});
    let waiting = cluster
        .apply(with(workload("Deployment", "routine/waiting", "ok", 1), only_there))
        .await?;
    let is_unschedulable = |pod: &Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    eventually(async || {
        cluster
            .list(PODS)
            .await?
            .iter()
            .any(is_unschedulable)
            .then_some(())
            .context("it was not refused")
    })
    .await?;
    cluster.nodes.add(node).await?;
    await_rest(cluster).await?;

    let path = format!("/api/v1/nodes/{node}");
    cluster.patch(&path, json!({"spec": {"unschedulable": true}})).await?;
    cluster.delete(&waiting).await?;
    cluster.nodes.lose(node);
    cluster.delete(&path).await?;
    for pod in cluster
        .list(&format!("{PODS}?fieldSelector=spec.nodeName={node}"))
        .await?
    {
        // The garbage collector may be quicker.
        let _ = cluster
            .delete(&format!(
                "{PODS}/{}",
                pod["metadata"]["name"].as_str().unwrap_or_default()
            ))
            .await;
    }
    Ok(())
}

async fn await_rest(cluster: &ControlPlane) -> anyhow::Result<()> {
    let is_at_rest = async |plural: &str| {
        for workload in cluster.list(&format!("{APPS}/{plural}")).await? {
            let status = &workload["status"];
            let number = |fields: [&str; 2]| fields.iter().find_map(|field| status[field].as_u64()).unwrap_or(0);
            let wanted = workload["spec"]["replicas"]
                .as_u64()
                .or(status["desiredNumberScheduled"].as_u64());
            let numbers = [
                ["replicas", "currentNumberScheduled"],
                ["readyReplicas", "numberReady"],
                ["updatedReplicas", "updatedNumberScheduled"],
            ];
            let is_observed = status["observedGeneration"] == workload["metadata"]["generation"];
            ensure!(
                is_observed && numbers.map(number).iter().all(|count| Some(*count) == wanted),
                "{plural}: {status}"
            );
        }
        Ok(())
    };
    for plural in ["deployments", "statefulsets", "daemonsets"] {
        eventually(async || is_at_rest(plural).await).await?;
    }
    Ok(())
}
