//! Starting and stopping one process, with its proxy and its kubeconfig.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::OpenOptions,
    io::Write,
    net::{Ipv4Addr, TcpListener},
    os::unix::fs::OpenOptionsExt,
    process::{ExitStatus, Stdio},
    sync::{Arc, Once, Weak},
    time::Duration,
};

use anyhow::Context;
use futures::StreamExt;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use seedlet_guardian::Guardian;
use seedlet_pacing::Throttle;
use tempfile::TempDir;
use tokio::{
    process::{Child, ChildStdin, Command},
    time::{sleep, timeout},
};

use crate::{
    environment::Inherit,
    group,
    lines::{Lines, Stream, lines},
    proxy::{Certificate, Proxy, Route},
    template::{Values, fill},
};

const STARTS_PER_SECOND: u32 = 20;
const GUARDIAN_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// From SIGTERM to SIGKILL. It is within the time that the supervisor gives a worker by default.
const TIME_TO_STOP: Duration = Duration::from_millis(2500);

/// What all programs of a process share. Cheap to clone.
#[derive(Clone)]
pub struct Launcher(Arc<Shared>);

struct Shared {
    certificate: Certificate,
    guardian: Mutex<Guardian>,
    guardian_checks: Once,
    /// Those that programs were given. A program may take a while to bind its own.
    ports: Mutex<BTreeSet<u16>>,
    starts: Throttle,
}

/// One run of a command on one seed.
pub struct Launch<'a> {
    /// With its placeholders.
    pub command: &'a [String],
    /// Likewise.
    pub env: &'a BTreeMap<String, String>,
    /// What it gets of our own variables.
    pub inherit: Inherit,
    /// Its way to the seed.
    pub route: Route,
    /// Its standard input.
    pub stdin: Stdio,
    /// A longer line of its output comes in pieces.
    pub longest_line: u64,
}

/// A running command. Dropping it kills its process group, closes its proxy and removes its kubeconfig.
pub struct Process {
    child: Child,
    group: Pid,
    launcher: Launcher,
    _port: Port,
    proxy: Proxy,
    _folder: TempDir,
}

/// A free port that no other program is given meanwhile.
struct Port(u16, Launcher);

impl Launcher {
    /// `guardian` must start a process that calls [`guard`](crate::guard), such as your own executable with a flag.
    pub fn new(guardian: std::process::Command) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Shared {
            certificate: Certificate::generate()?,
            guardian: Mutex::new(Guardian::new(guardian)),
            guardian_checks: Once::new(),
            ports: Mutex::default(),
            starts: Throttle::new(STARTS_PER_SECOND, 1),
        })))
    }

    /// Waits until another start is due, so that a large fleet does not fork all at once.
    pub(crate) async fn wait_for_a_turn(&self) {
        self.0.starts.turn().await;
    }

    /// Starts a command behind a proxy of its own. Also returns what it prints.
    pub async fn start(&self, launch: Launch<'_>) -> anyhow::Result<(Process, Lines)> {
        let seed = launch.route.seed.clone();
        let proxy = Proxy::start(&self.0.certificate, launch.route).await?;
        let folder = TempDir::new_in(self.0.guardian.lock().folder()?)?;
        self.0
            .guardian_checks
            .call_once(|| drop(tokio::spawn(keep_the_guardian_alive(Arc::downgrade(&self.0)))));
        let kubeconfig = folder.path().join("kubeconfig");
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&kubeconfig)?;
        file.write_all(proxy.kubeconfig.as_bytes())?;

        let port = self.free_port()?;
        let values = Values {
            seed: &seed,
            kubeconfig: &kubeconfig.to_string_lossy(),
            port: port.0,
        };
        let mut arguments = launch.command.iter().map(|argument| fill(argument, &values));
        let executable = arguments.next().context("the command is empty")?;
        let mut command = Command::new(&executable);
        command.args(arguments).env_clear().envs(launch.inherit.variables());
        // kubectl keeps a server's kinds by its address, and this address will be another seed's one day.
        command.env("KUBECACHEDIR", folder.path().join("cache"));
        command.env("KUBECONFIG", &kubeconfig).env("SEED_NAME", &seed);
        command.envs(launch.env.iter().map(|(name, value)| (name, fill(value, &values))));
        command
            .stdin(launch.stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);

        let mut child = command.spawn().with_context(|| format!("cannot start {executable}"))?;
        let group = child
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?))
            .context("it has no process id")?;
        let output = futures::stream::select(
            lines(child.stdout.take(), Stream::Output, launch.longest_line),
            lines(child.stderr.take(), Stream::Error, launch.longest_line),
        );
        let process = Process {
            child,
            group,
            launcher: self.clone(),
            _port: port,
            proxy,
            _folder: folder,
        };
        self.0.guardian.lock().watch(group)?;
        Ok((process, output.boxed()))
    }

    fn free_port(&self) -> std::io::Result<Port> {
        loop {
            let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            if self.0.ports.lock().insert(port) {
                return Ok(Port(port, self.clone()));
            }
        }
    }
}

async fn keep_the_guardian_alive(shared: Weak<Shared>) {
    loop {
        sleep(GUARDIAN_CHECK_INTERVAL).await;
        let Some(shared) = shared.upgrade() else { return };
        // The next start of a program reports a failure.
        let _ = shared.guardian.lock().folder();
    }
}

impl Process {
    /// Its process id.
    pub fn id(&self) -> u32 {
        self.group.as_raw_pid().unsigned_abs()
    }

    /// Its standard input, if that is a pipe.
    pub fn take_stdin(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    /// The token in its kubeconfig, which must not reach a log.
    pub(crate) fn token(&self) -> &str {
        &self.proxy.token
    }

    /// Waits until it has ended by itself, and then kills what it has left behind.
    pub async fn wait(&mut self) -> std::io::Result<ExitStatus> {
        let status = self.child.wait().await;
        self.signal(Signal::KILL);
        status
    }

    /// Sends its group SIGTERM, and SIGKILL after a deadline.
    pub async fn stop(&mut self) -> std::io::Result<ExitStatus> {
        self.signal(Signal::TERM);
        // One that wanted the terminal has been stopped, and would not hear it.
        self.signal(Signal::CONT);
        let all_ended = async {
            let _ = self.child.wait().await;
            group::ended(self.group).await;
        };
        if timeout(TIME_TO_STOP, all_ended).await.is_err() {
            self.signal(Signal::KILL);
        }
        self.child.wait().await
    }

    fn signal(&self, signal: Signal) {
        // It fails only if the whole group has ended.
        let _ = kill_process_group(self.group, signal);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.launcher.0.guardian.lock().release(self.group);
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.1.0.ports.lock().remove(&self.0);
    }
}
