//! Stand-ins for kubelets. They run nothing, and report what a Pod's image is named for.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::{Api, fixtures::object};

const TURN: Duration = Duration::from_millis(250);
const TURNS_PER_HEARTBEAT: u32 = 20;

/// A Pod starts in two steps. It then runs, unless its image is `crash`, `unready`, `missing`, `done` or `fail`.
pub struct Nodes {
    api: Api,
    alive: Arc<Mutex<BTreeSet<String>>>,
    _task: AbortOnDropHandle<()>,
}

impl Nodes {
    pub(crate) fn start(api: Api) -> Self {
        let alive = Arc::default();
        Self {
            _task: AbortOnDropHandle::new(tokio::spawn(run(api.clone(), Arc::clone(&alive)))),
            api,
            alive,
        }
    }

    /// Registers one, which is not ready at first.
    pub async fn add(&self, name: &str) -> anyhow::Result<()> {
        let room = json!({"cpu": "8", "memory": "32Gi", "pods": "110"});
        let status =
            json!({"capacity": room, "allocatable": room, "conditions": [node_condition("False", "KubeletNotReady")]});
        let labels = json!({"kubernetes.io/hostname": name});
        self.api
            .apply(object(
                "v1",
                "Node",
                name,
                json!({"metadata": {"labels": labels}, "status": status}),
            ))
            .await?;
        self.alive.lock().insert(name.into());
        let ready = json!({"status": {"conditions": [node_condition("True", "KubeletReady")]}});
        self.api
            .patch(&format!("/api/v1/nodes/{name}/status"), ready)
            .await
            .map(drop)
    }

    /// Its kubelet stops. The controller manager notices that within half a minute.
    pub fn lose(&self, name: &str) {
        self.alive.lock().remove(name);
    }
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

fn node_condition(status: &str, reason: &str) -> Value {
    json!({"type": "Ready", "status": status, "reason": reason, "lastHeartbeatTime": now(), "lastTransitionTime": now()})
}

/// What fails is tried again at the next turn.
async fn run(api: Api, alive: Arc<Mutex<BTreeSet<String>>>) {
    for turn in 0_u32.. {
        tokio::time::sleep(TURN).await;
        let alive = alive.lock().clone();
        for name in alive.iter().filter(|_| turn.is_multiple_of(TURNS_PER_HEARTBEAT)) {
            let spec = json!({"spec": {"holderIdentity": name, "renewTime": format!("{:.6}", Timestamp::now())}});
            let _ = api
                .apply(object(
                    "coordination.k8s.io/v1",
                    "Lease",
                    &format!("kube-node-lease/{name}"),
                    spec,
                ))
                .await;
        }
        let is_ours = |pod: &&Value| {
            pod["spec"]["nodeName"]
                .as_str()
                .is_some_and(|node| alive.contains(node))
        };
        for pod in api
            .list("/api/v1/pods")
            .await
            .unwrap_or_default()
            .iter()
            .filter(is_ours)
        {
            let _ = advance(&api, pod).await;
        }
    }
}

async fn advance(api: &Api, pod: &Value) -> anyhow::Result<()> {
    let field = |name: &str| pod["metadata"][name].as_str().unwrap_or_default();
    let namespace = format!("/api/v1/namespaces/{}", field("namespace"));
    let path = format!("{namespace}/pods/{}", field("name"));
    if !field("deletionTimestamp").is_empty() {
        return api.delete(&path).await.map(drop);
    }
    let waiting = |reason: &str| json!({"waiting": {"reason": reason}});
    let current = &pod["status"]["containerStatuses"][0]["state"];
    if current.is_null() {
        return report(api, &path, pod, "Pending", waiting("ContainerCreating"), false).await;
    }
    if *current != waiting("ContainerCreating") {
        return Ok(());
    }
    if let Some(secret) = pod["spec"]["volumes"][0]["secret"]["secretName"].as_str() {
        api.get(&format!("{namespace}/secrets/{secret}")).await?;
    }
    let running = json!({"running": {"startedAt": now()}});
    let ended = |code: u8| json!({"terminated": {"exitCode": code, "finishedAt": now()}});
    let (phase, state, is_ready) = match pod["spec"]["containers"][0]["image"].as_str() {
        Some("crash") => ("Running", waiting("CrashLoopBackOff"), false),
        Some("unready") => ("Running", running, false),
        Some("missing") => ("Pending", waiting("ImagePullBackOff"), false),
        Some("done") => ("Succeeded", ended(0), false),
        Some("fail") => ("Failed", ended(1), false),
        _ => ("Running", running, true),
    };
    report(api, &path, pod, phase, state, is_ready).await
}

async fn report(api: &Api, path: &str, pod: &Value, phase: &str, state: Value, is_ready: bool) -> anyhow::Result<()> {
    let spec = &pod["spec"]["containers"][0];
    let mut container =
        json!({"name": spec["name"], "image": spec["image"], "imageID": "", "ready": is_ready, "restartCount": 0});
    container["state"] = state;
    let condition = |name: &str, holds| json!({"type": name, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now()});
    let conditions = [condition("PodScheduled", true), condition("Ready", is_ready)];
    let status = json!({"phase": phase, "conditions": conditions, "containerStatuses": [container]});
    let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status});
    api.patch(&format!("{path}/status"), patch).await.map(drop)
}
