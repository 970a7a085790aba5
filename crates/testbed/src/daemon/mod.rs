#[cfg(target_os = "linux")]
pub mod terminal;

use std::{
    path::PathBuf,
    process::{Command, Output},
};

use anyhow::{Context, ensure};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Api, Binaries, Port, Process, Scratch, Signal, eventually};

/// The real binary, in a folder of its own and with nothing from our environment but `PATH`.
pub struct Daemon {
    process: Option<Process>,
    binary: PathBuf,
    /// Holds `seedlet.toml`, and is its home and working folder.
    pub folder: Scratch,
    /// The admin port.
    pub admin: Port,
    /// The fleet API's port.
    pub fleet: Port,
    /// Further variables.
    pub environment: Vec<(String, String)>,
}

impl Daemon {
    /// Writes the config, and starts nothing yet. A garden's kubeconfig goes into `garden.yaml`.
    pub fn new(binary: impl Into<PathBuf>, config: &str) -> anyhow::Result<Self> {
        let folder = Scratch::new()?;
        let admin = Port::reserve()?;
        let fleet = Port::reserve()?;
        folder.write("seedlet.toml", config)?;
        Ok(Self {
            process: None,
            binary: binary.into(),
            folder,
            admin,
            fleet,
            environment: Vec::new(),
        })
    }

    /// A command line for the binary, in its environment.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(args)
            .current_dir(self.folder.join(""))
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
            .env("HOME", self.folder.join(""))
            .env("GARDEN_KUBECONFIG", "garden.yaml")
            .env("SEEDLET_CONFIG", "seedlet.toml");
        command.env("SEEDLET_ADMIN__LISTEN", self.admin.address.to_string());
        command
            .env("SEEDLET_FLEET__LISTEN", self.fleet.address.to_string())
            .envs(self.environment.clone());
        command
    }

    /// Runs a subcommand to its end.
    pub async fn output(&self, args: &[&str]) -> anyhow::Result<Output> {
        Ok(tokio::process::Command::from(self.command(args))
            .kill_on_drop(true)
            .output()
            .await?)
    }

    /// Starts a subcommand, in place of any that runs.
    pub fn spawn(&mut self, args: &[&str]) -> anyhow::Result<()> {
        self.process = None;
        self.process = Some(Process::spawn(
            &mut self.command(args),
            self.folder.join("seedlet.log"),
        )?);
        Ok(())
    }

    /// Starts `seedlet run`, and waits for its admin port.
    pub async fn start(&mut self) -> anyhow::Result<()> {
        self.spawn(&["run"])?;
        let answered = eventually(async || match self.process()?.exit_status() {
            Some(_) => Ok(false),
            None => self.admin_get("/healthz").await.map(|_| true),
        });
        ensure!(answered.await?, "seedlet ended:\n{}", self.log());
        Ok(())
    }

    /// Sends SIGTERM, and fails unless it then exits with 0.
    pub async fn stop(&mut self) -> anyhow::Result<()> {
        self.process()?.signal(Signal::TERM)?;
        let status = self.process()?.wait().await?;
        ensure!(status.success(), "seedlet ended with {status}");
        Ok(())
    }

    /// The process last started.
    pub fn process(&mut self) -> anyhow::Result<&mut Process> {
        self.process.as_mut().context("it has not been started")
    }

    /// What all its runs have printed.
    pub fn log(&self) -> String {
        self.process.as_ref().map(Process::log).unwrap_or_default()
    }

    /// The status and body of an answer from the admin port.
    pub async fn admin_get(&self, path: &str) -> anyhow::Result<(u16, String)> {
        let mut stream = tokio::net::TcpStream::connect(self.admin.address).await?;
        let mut answer = String::new();
        stream
            .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
            .await?;
        stream.read_to_string(&mut answer).await?;
        let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
        Ok((head.split(' ').nth(1).context("no status")?.parse()?, body.into()))
    }

    /// `/status`.
    pub async fn status(&self) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&self.admin_get("/status").await?.1)?)
    }

    /// The seeds in `/status`.
    pub async fn seeds(&self) -> anyhow::Result<Vec<Value>> {
        Ok(serde_json::from_value(self.status().await?["seeds"].take())?)
    }

    /// One of them.
    pub async fn seed(&self, name: &str) -> anyhow::Result<Value> {
        self.seeds()
            .await?
            .into_iter()
            .find(|seed| seed["name"] == name)
            .with_context(|| format!("there is no seed {name}"))
    }

    /// The value of a series, such as `seedlet_seeds{phase="Running"}`.
    pub async fn metric(&self, series: &str) -> anyhow::Result<f64> {
        let (_, text) = self.admin_get("/metrics").await?;
        Ok(text
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' '))
            .context("no such series")?
            .parse()?)
    }

    /// Waits until a seed is in a phase, for a reason that contains `reason`.
    #[track_caller]
    pub fn await_phase(&self, name: &str, phase: &str, reason: &str) -> impl Future<Output = anyhow::Result<Value>> {
        eventually(async move || {
            let seed = self.seed(name).await?;
            ensure!(
                seed["phase"] == phase && seed["reason"].as_str().is_some_and(|text| text.contains(reason)),
                "{seed}"
            );
            Ok(seed)
        })
    }

    /// Waits until a seed is running and its workers have nothing left to do.
    #[track_caller]
    pub fn await_settled(&self, name: &str) -> impl Future<Output = anyhow::Result<Value>> {
        eventually(async move || {
            let seed = self.seed(name).await?;
            let is_idle = |worker: &Value| worker["settled"] == true && worker["queue_depth"] == 0;
            ensure!(
                seed["phase"] == "Running" && seed["workers"].as_array().is_some_and(|all| all.iter().all(is_idle)),
                "{seed}"
            );
            Ok(seed)
        })
    }

    /// Waits until exactly these seeds are supervised.
    #[track_caller]
    pub fn await_seeds(&self, names: &[&str]) -> impl Future<Output = anyhow::Result<()>> {
        eventually(async move || {
            let found = Vec::from_iter(self.seeds().await?.iter().map(|seed| seed["name"].clone()));
            ensure!(found == names, "the seeds are {found:?}");
            Ok(())
        })
    }

    /// Connects to the fleet API with a context of `fleet.yaml`.
    pub async fn fleet_api(&self, context: &str) -> anyhow::Result<Api> {
        eventually(async || Api::connect(&std::fs::read(self.folder.join("fleet.yaml"))?, Some(context)).await).await
    }

    /// A kubectl command line for the fleet API.
    pub fn kubectl(&self) -> anyhow::Result<Command> {
        let mut command = Command::new(Binaries::find()?.path("kubectl"));
        command
            .env_clear()
            .current_dir(self.folder.join(""))
            .env("HOME", self.folder.join(""))
            .env("KUBECONFIG", self.folder.join("fleet.yaml"));
        Ok(command)
    }
}
