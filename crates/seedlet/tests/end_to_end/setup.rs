//! What all tests share.

use std::{
    io::Write,
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

pub use anyhow::{Context, Result, ensure};
pub use http::StatusCode;
pub use seedlet_testbed::{
    Api, Cluster, Daemon, Fault, Front, Landscape, Relay, Signal,
    crds::{self, Era},
    eventually,
    fixtures::*,
};
pub use serde_json::{Value, json};

pub const FIRST: &str = Landscape::FIRST_CIDR;

/// A daemon whose log shows if the test fails.
pub struct TestDaemon(Daemon);

impl TestDaemon {
    pub fn new(config: &str) -> Result<Self> {
        let mut daemon = Daemon::new(env!("CARGO_BIN_EXE_seedlet"), config)?;
        daemon
            .environment
            .push(("SEEDLET_CLIENT__RECHECK_INTERVAL".into(), "250ms".into()));
        Ok(Self(daemon))
    }

    pub fn with_garden(garden: &Value, config: &str) -> Result<Self> {
        let seedlet = Self::new(config)?;
        seedlet.folder.write("garden.yaml", garden.to_string())?;
        Ok(seedlet)
    }

    pub async fn started(mut self) -> Result<Self> {
        self.start().await?;
        Ok(self)
    }

    /// Runs as the user `seedlet`.
    pub async fn on(garden: &Landscape, config: &str) -> Result<Self> {
        Self::with_garden(&garden.cluster.kubeconfig("seedlet")?, config)?
            .started()
            .await
    }

    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    pub async fn worker(&self, seed: &str, name: &str) -> Result<Value> {
        let seed = self.seed(seed).await?;
        items(&seed["workers"])
            .find(|worker| worker["name"] == name)
            .cloned()
            .context("no such worker")
    }

    #[track_caller]
    pub fn await_worker(
        &self,
        seed: &str,
        name: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> impl Future<Output = Result<Value>> {
        eventually(async move || {
            let worker = self.worker(seed, name).await?;
            ensure!(holds(&worker), "{worker}");
            Ok(worker)
        })
    }

    #[track_caller]
    pub fn await_problem(&self, seed: &str, worker: &str, problem: &str) -> impl Future<Output = Result<Value>> {
        self.await_worker(seed, worker, move |worker| {
            worker["problems"].to_string().contains(problem)
        })
    }

    #[track_caller]
    pub fn await_status(&self, holds: impl Fn(&Value) -> bool) -> impl Future<Output = Result<Value>> {
        eventually(async move || {
            let status = self.status().await?;
            ensure!(holds(&status), "{status}");
            Ok(status)
        })
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) -> impl Future<Output = Result<()>> {
        until(move || self.log().contains(part))
    }

    /// The standard output of a subcommand that exits with `code`.
    pub async fn says(&self, args: &[&str], code: i32) -> Result<String> {
        let output = self.output(args).await?;
        ensure!(
            output.status.code() == Some(code),
            "{args:?} ended with {}:\n{}",
            output.status,
            everything(&output)
        );
        Ok(String::from_utf8(output.stdout)?)
    }
}

impl Deref for TestDaemon {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.0
    }
}

impl DerefMut for TestDaemon {
    fn deref_mut(&mut self) -> &mut Daemon {
        &mut self.0
    }
}

impl Drop for TestDaemon {
    fn drop(&mut self) {
        let log = self.log();
        let lines = Vec::from_iter(log.lines());
        eprintln!("{}", lines[lines.len().saturating_sub(60)..].join("\n"));
    }
}

#[track_caller]
pub fn until(holds: impl Fn() -> bool) -> impl Future<Output = Result<()>> {
    eventually(async move || holds().then_some(()).context("it does not hold"))
}

/// A garden that is also the old Seed `a`, which is reached as the user `seedlet`.
pub async fn garden_with_seed(extensions: &[&str]) -> Result<Landscape> {
    let garden = Landscape::garden(Era::Old, extensions).await?;
    garden.add_seed("a", &garden.cluster.kubeconfig("seedlet")?).await?;
    Ok(garden)
}

/// A relay to a cluster, and a kubeconfig that leads through it as the user `seedlet`.
pub async fn relayed(cluster: &Cluster) -> Result<(Relay, Value)> {
    let relay = Relay::start(cluster.address()).await?;
    let kubeconfig = cluster.kubeconfig_through(relay.address, "seedlet")?;
    Ok((relay, kubeconfig))
}

/// One kubeconfig with a context for each of these.
pub fn contexts(all: &[(&str, &Value)]) -> String {
    let entry = |list: &str, field: &str| {
        Vec::from_iter(
            all.iter()
                .map(|(name, one)| json!({"name": name, field: one[list][0][field]})),
        )
    };
    let context = |(name, one): &(&str, &Value)| {
        let namespace = &one["contexts"][0]["context"]["namespace"];
        json!({"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}})
    };
    let contexts = Vec::from_iter(all.iter().map(context));
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "contexts": contexts,
        "clusters": entry("clusters", "cluster"),
        "users": entry("users", "user"),
    })
    .to_string()
}

pub fn in_namespace(mut kubeconfig: Value, namespace: &str) -> Value {
    kubeconfig["contexts"][0]["context"]["namespace"] = namespace.into();
    kubeconfig
}

pub fn with_user(mut kubeconfig: Value, user: Value) -> Value {
    kubeconfig["users"][0]["user"] = user;
    kubeconfig
}

pub const EXEC_VERSION: &str = "client.authentication.k8s.io/v1";

/// A user whose plugin is a shell script.
pub fn exec(script: &str) -> Value {
    let plugin =
        json!({"apiVersion": EXEC_VERSION, "interactiveMode": "IfAvailable", "command": "sh", "args": ["-c", script]});
    json!({"exec": plugin})
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn everything(output: &Output) -> String {
    [&output.stdout, &output.stderr]
        .map(|bytes| String::from_utf8_lossy(bytes))
        .concat()
}

pub fn project_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)
}

pub fn documents(yaml: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple::<Value>(yaml)?
        .into_iter()
        .filter(|document| !document.is_null())
        .collect())
}

/// The standard output of a program that succeeds.
pub async fn run(mut command: Command, input: &str) -> Result<String> {
    let program = command.get_program().display().to_string();
    let input = input.to_owned();
    let finish = move || {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        child
            .stdin
            .take()
            .map(|mut stdin| stdin.write_all(input.as_bytes()))
            .transpose()?;
        child.wait_with_output()
    };
    let output = tokio::task::spawn_blocking(finish)
        .await?
        .with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed:\n{}", everything(&output));
    Ok(String::from_utf8(output.stdout)?)
}

pub fn program(name: &str, args: &[&str]) -> Command {
    let mut command = Command::new(name);
    command.args(args).current_dir(project_path(""));
    command
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
