//! Runs what is in `deploy/` on a real systemd and a real kubelet, in a virtual machine.
//!
//! The machine has no way out. It reaches the test bed through ssh tunnels, and all of that is on loopback.

mod image;
mod machine;
mod node;
mod pod;
mod service;

use std::{
    env::consts,
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use machine::Machine;
use seedlet_testbed::{Binaries, Landscape, Scratch, crds::Era};
use tokio::{io::AsyncWriteExt, process::Command};

/// For any one step. The machine's processor is emulated.
const PATIENCE: Duration = Duration::from_secs(240);

#[derive(clap::Args)]
pub struct Options {
    /// Run only this part
    part: Option<Part>,
    /// For the service, use this seedlet instead of building the release binary
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// The manual's systemd recipe
    Service,
    /// The Dockerfile and the chart, on a kubelet with containerd
    Pod,
}

/// The machine, and the garden that it can reach.
struct Host {
    machine: Machine,
    /// It is its own seed, `a`.
    garden: Landscape,
    binary: PathBuf,
    folder: Scratch,
    started: Instant,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    ensure!(
        consts::OS == "linux" && consts::ARCH == "x86_64",
        "this needs Linux on x86-64"
    );
    let binary = match options.binary {
        Some(binary) => binary
            .canonicalize()
            .with_context(|| format!("cannot find {}", binary.display()))?,
        None => crate::cargo::build("seedlet", true)?,
    };
    let host = Host::start(binary).await?;
    if options.part.is_none_or(|part| part == Part::Service) {
        host.with_journal(service::check(&host).await).await?;
    }
    if options.part.is_none_or(|part| part == Part::Pod) {
        host.with_journal(pod::check(&host).await).await?;
    }
    println!("\nAll checks passed.");
    Ok(())
}

impl Host {
    async fn start(binary: PathBuf) -> anyhow::Result<Self> {
        let machine = Machine::boot().await?;
        let garden = Landscape::garden(Era::Now, &["Worker"]).await?;
        garden.apply(seedlet_testbed::fixtures::seed("a", Era::Now)).await?;
        machine.let_reach(garden.cluster.address().port()).await?;
        let folder = Scratch::new()?;
        folder.write("admin.yaml", garden.cluster.kubeconfig("admin")?.to_string())?;
        Ok(Self {
            machine,
            garden,
            binary,
            folder,
            started: Instant::now(),
        })
    }

    /// A kubectl that may do all in the garden.
    fn kubectl(&self, args: &[&str]) -> anyhow::Result<Command> {
        Ok(self.tool(Binaries::find()?.path("kubectl"), args))
    }

    /// A program that knows no cluster but the garden, and keeps its caches in our folder.
    fn tool(&self, program: impl Into<PathBuf>, args: &[&str]) -> Command {
        let mut command = Command::new(program.into());
        command.args(args).current_dir(crate::cargo::root());
        command.env("KUBECONFIG", self.folder.join("admin.yaml"));
        command.env("KUBECACHEDIR", self.folder.join("cache"));
        command.env("NO_PROXY", "*");
        command
    }

    fn conclude(&self, checked: &str) {
        println!("  {:>4} s  checked: {checked}", self.started.elapsed().as_secs());
    }

    /// Prints the end of the machine's journal if `outcome` is an error.
    async fn with_journal(&self, outcome: anyhow::Result<()>) -> anyhow::Result<()> {
        if outcome.is_err() {
            eprintln!(
                "{}",
                self.machine.run("journalctl --lines 60").await.unwrap_or_default()
            );
        }
        outcome
    }
}

/// The standard output of a program that succeeds in time.
async fn output(mut command: Command, input: &[u8]) -> anyhow::Result<String> {
    let program = command.as_std().get_program().display().to_string();
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot start {program}"))?;
    let mut stdin = child.stdin.take().context("no input")?;
    let feed = async move {
        // A program that stops reading says why itself.
        let _ = stdin.write_all(input).await;
    };
    let finish = futures::future::join(feed, child.wait_with_output());
    let ((), output) = tokio::time::timeout(PATIENCE, finish)
        .await
        .with_context(|| format!("{program} hangs"))?;
    let output = output?;
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        output.status.success(),
        "{program} failed:\n{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(printed)
}
