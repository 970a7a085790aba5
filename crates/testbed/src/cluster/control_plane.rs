//! A cluster in which things happen: a real controller manager and scheduler, and stand-ins for the kubelets.

use std::{ops::Deref, process::Command};

use parking_lot::Mutex;

use crate::{Api, Binaries, Cluster, Nodes, Process, Scratch};

/// It stops when this is dropped.
pub struct ControlPlane {
    /// Its Nodes. There is none at first.
    pub nodes: Nodes,
    controller_manager: Mutex<Option<Process>>,
    _scheduler: Process,
    api: Api,
    /// Its API server.
    pub cluster: Cluster,
    _folder: Scratch,
}

impl ControlPlane {
    /// Starts one with Nodes of these names.
    pub async fn start(nodes: &[&str]) -> anyhow::Result<Self> {
        let cluster = Cluster::start().await?;
        let folder = Scratch::new()?;
        let kubeconfig = folder.write("admin.yaml", cluster.kubeconfig("admin")?.to_string())?;
        let start = |name: &str, flags: &[&str]| {
            let mut command = Command::new(Binaries::find()?.path(name));
            command
                .env("NO_PROXY", "*")
                .arg("--kubeconfig")
                .arg(&kubeconfig)
                .args(flags);
            // A busy test machine must not cost it the Lease.
            command.args([
                "--secure-port=0",
                "--leader-elect-lease-duration=120s",
                "--leader-elect-renew-deadline=100s",
            ]);
            Process::spawn(&mut command, folder.join(format!("{name}.log")))
        };
        let api = cluster.api().await?;
        let control_plane = Self {
            nodes: Nodes::start(api.clone()),
            controller_manager: Some(start(
                "kube-controller-manager",
                &["--node-monitor-grace-period=25s", "--node-monitor-period=1s"],
            )?)
            .into(),
            _scheduler: start("kube-scheduler", &[])?,
            api,
            cluster,
            _folder: folder,
        };
        for name in nodes {
            control_plane.nodes.add(name).await?;
        }
        Ok(control_plane)
    }

    /// Kills the controller manager.
    pub fn kill_the_controller_manager(&self) {
        self.controller_manager.lock().take();
    }
}

impl Deref for ControlPlane {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
