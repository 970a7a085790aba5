//! What the test bed lacks to run a Pod: a kubelet in the machine, a scheduler and the controllers.

use anyhow::{Context, ensure};
use seedlet_testbed::{Binaries, Port, Process, eventually_within};
use serde_json::json;

use super::{Host, PATIENCE, output};

const SET_UP: &str = include_str!("node.sh");
const CONTROLLERS: &str = "--controllers=deployment-controller,replicaset-controller,garbage-collector-controller,\
    root-ca-certificate-publisher-controller";
/// The Node is called as the machine is.
const NODE: &str = "/api/v1/nodes/host";

/// Pods run for as long as this is kept.
pub struct Node {
    _controllers: Process,
    _scheduler: Process,
    _kubelet_port: Port,
}

impl Node {
    pub async fn start(host: &Host) -> anyhow::Result<Self> {
        let kubelet = Binaries::find()?.path("kubelet");
        ensure!(
            kubelet.exists(),
            "{} is missing: conda-forge's kubernetes-server has it",
            kubelet.display()
        );
        let images = tokio::task::spawn_blocking(super::image::build).await??;
        let kubelet_port = Port::reserve()?;
        let port = kubelet_port.address.port();

        // The API server dials this address for logs, and finds the tunnel there.
        let status = json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "host"}, "status": status});
        host.garden.apply(node).await?;
        // No node controller runs to lift the taint of a new Node.
        host.garden.patch(NODE, json!({"spec": {"taints": null}})).await?;

        let machine = &host.machine;
        machine.expose(port).await?;
        machine.run("mkdir node").await?;
        machine.copy(&kubelet, "node/kubelet").await?;
        for archive in ["pause.tar", "seedlet.tar"] {
            machine.copy(&images.join(archive), &format!("node/{archive}")).await?;
        }
        machine
            .write(
                "node/kubelet.yaml",
                host.garden.cluster.kubeconfig("kubelet")?.to_string(),
            )
            .await?;
        machine.write("node/node.sh", SET_UP).await?;
        machine.run(&format!("cd node; sh node.sh {port}")).await?;

        let controllers = component(host, "kube-controller-manager", &[CONTROLLERS])?;
        let scheduler = component(host, "kube-scheduler", &[])?;
        let wait = ["wait", "node/host", "--for=condition=Ready", "--timeout=10s"];
        eventually_within(PATIENCE, async || output(host.kubectl(&wait)?, &[]).await).await?;

        let node = host.garden.get(NODE).await?;
        ensure!(
            node["status"]["addresses"] == status["addresses"],
            "the kubelet has changed its Node's addresses"
        );
        let version = |name: &str| {
            node["status"]["nodeInfo"][name]
                .as_str()
                .context("the Node names no version")
        };
        host.conclude(&format!(
            "kubelet {} is Ready on {}",
            version("kubeletVersion")?,
            version("containerRuntimeVersion")?
        ));
        Ok(Self {
            _controllers: controllers,
            _scheduler: scheduler,
            _kubelet_port: kubelet_port,
        })
    }
}

fn component(host: &Host, name: &str, args: &[&str]) -> anyhow::Result<Process> {
    let mut command = host.tool(Binaries::find()?.path(name), args).into_std();
    command.arg("--kubeconfig").arg(host.folder.join("admin.yaml"));
    command.args(["--secure-port=0", "--leader-elect=false"]);
    Process::spawn(&mut command, host.folder.join(format!("{name}.log")))
}
