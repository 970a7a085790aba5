//! Running an exec plugin.
//!
//! Each runs in a process group of its own. The kernel stops one that touches the terminal from there, which is how
//! we learn that it needs its turn. Others run side by side, eight at a time.

mod messages;
mod terminal;

use std::{
    io::IsTerminal,
    process::{ExitStatus, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use seedlet_guardian::Guardian;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, ChildStderr, ChildStdout, Command},
    sync::{Semaphore, SemaphorePermit, watch},
    time::{Instant, MissedTickBehavior, interval},
};

use self::{
    messages::Messages,
    terminal::{Terminal, Turn},
};
use super::ClientSettings;
use crate::credentials::{ClientCertificate, Plugin};

const LARGEST_OUTPUT: usize = 1 << 20;
/// A person needs longer than a program.
const TIME_FOR_A_PERSON: Duration = Duration::from_secs(300);
/// One that takes three times as long as usual probably waits for a dead network, and gives its place to the next.
const SHORTEST_TURN: Duration = Duration::from_secs(1);
const LONGEST_TURN: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(50);
/// How long we read on after the plugin's exit, if something that it started holds its pipes open.
const LINGER: Duration = Duration::from_millis(200);

/// A plugin such as `aws` takes a core for a second, and a kubeconfig can have hundreds.
static PLACES: Semaphore = Semaphore::const_new(8);
/// Requests wait for a renewal, so it does not queue behind first logins.
static PLACES_FOR_RENEWALS: Semaphore = Semaphore::const_new(8);
/// A moving average of the time that a success takes.
static USUAL: Mutex<Option<Duration>> = Mutex::new(None);
static GUARDIAN: Mutex<Option<Guardian>> = Mutex::new(None);

// The terminal belongs to the process, and so does what we know of it.
static RUNNING: AtomicUsize = AtomicUsize::new(0);
static IS_TERMINAL_TAKEN: AtomicBool = AtomicBool::new(false);

/// Whether some login is under way.
pub fn are_plugins_running() -> bool {
    RUNNING.load(Relaxed) > 0
}

/// From now on no plugin prints or prompts, whatever the settings say, since another program has the terminal.
pub fn leave_the_terminal_alone() {
    IS_TERMINAL_TAKEN.store(true, Relaxed);
}

/// From now on no plugin outlives this process, even if it is killed.
///
/// `guardian` must start a process that calls [`seedlet_guardian::guard`]. That runs only while a plugin does.
pub fn guard_plugins(guardian: std::process::Command) {
    GUARDIAN.lock().get_or_insert_with(|| Guardian::new(guardian));
}

pub struct Issued {
    pub token: Option<String>,
    pub certificate: Option<ClientCertificate>,
    pub lifetime: Option<Duration>,
}

pub enum Occasion {
    /// With where to say that it waits for its place.
    First(watch::Sender<bool>),
    Renewal,
}

/// `name` is shown before what the plugin prints.
pub async fn run(
    plugin: Arc<Plugin>,
    name: String,
    settings: Arc<ClientSettings>,
    occasion: Occasion,
) -> anyhow::Result<Issued> {
    let issue = async {
        let _login = Login::begin();
        let gets_our_input = settings.interactive && plugin.may_prompt && !IS_TERMINAL_TAKEN.load(Relaxed);
        let _turn = if gets_our_input && terminal::lacks_job_control() {
            Some(terminal::wait_in_line().await)
        } else {
            None
        };
        let place = match occasion {
            Occasion::First(is_queued) => {
                is_queued.send_replace(PLACES.available_permits() == 0);
                let place = PLACES.acquire().await?;
                is_queued.send_replace(false);
                place
            }
            Occasion::Renewal => PLACES_FOR_RENEWALS.acquire().await?,
        };
        let output = Run::start(&plugin, name, &settings, gets_our_input)?
            .finish(place)
            .await?;
        parse(&output)
    };
    issue
        .await
        .with_context(|| format!("exec plugin {}", plugin.command.display()))
}

/// Counts as under way, also while it waits for its place.
struct Login;

impl Login {
    fn begin() -> Self {
        RUNNING.fetch_add(1, Relaxed);
        Self
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Relaxed);
    }
}

struct Run {
    child: Child,
    /// Ended when this is dropped, unless the run is complete.
    group: Pid,
    is_complete: bool,
    exit: Option<(ExitStatus, Instant)>,
    /// Each pipe is None once it has closed.
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    output: Vec<u8>,
    messages: Messages,
    terminal: Option<Terminal>,
    turn: Option<Turn>,
    /// Among those that may run at once.
    place: Option<SemaphorePermit<'static>>,
    has_audience: bool,
    started: Instant,
    patience: Duration,
}

impl Run {
    fn start(plugin: &Plugin, name: String, settings: &ClientSettings, gets_our_input: bool) -> anyhow::Result<Self> {
        let mut info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential"});
        info["spec"] = json!({"interactive": gets_our_input});
        if let Some(cluster) = &plugin.cluster_info {
            info["spec"]["cluster"] = serde_json::from_str(cluster)?;
        }
        let mut child = Command::new(&plugin.command)
            .args(&plugin.args)
            .envs(plugin.env.iter().cloned())
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if gets_our_input {
                Stdio::inherit()
            } else {
                Stdio::null()
            })
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(|error| {
                anyhow!(
                    "cannot start it: {error}. {}",
                    plugin.install_hint.as_deref().unwrap_or("")
                )
            })?;
        let group = child
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?))
            .context("it has no process id")?;
        if let Some(guardian) = &mut *GUARDIAN.lock()
            && let Err(error) = guardian.watch(group)
        {
            // A login matters more than its end after a crash.
            tracing::debug!(%error, "the plugin runs without a guardian");
        }
        let has_terminal = !IS_TERMINAL_TAKEN.load(Relaxed);
        let prints = has_terminal && (settings.interactive || settings.print_plugin_messages);
        Ok(Self {
            stdout: child.stdout.take(),
            stderr: child.stderr.take(),
            child,
            group,
            is_complete: false,
            exit: None,
            output: Vec::new(),
            messages: Messages::new(name, prints),
            terminal: if has_terminal { Terminal::open() } else { None },
            turn: None,
            place: None,
            has_audience: prints && (settings.interactive || std::io::stderr().is_terminal()),
            started: Instant::now(),
            patience: settings.plugin_timeout,
        })
    }

    /// Returns its standard output.
    async fn finish(mut self, place: SemaphorePermit<'static>) -> anyhow::Result<Vec<u8>> {
        self.place = Some(place);
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut said = Vec::new();
        let status = loop {
            if let Some(status) = self.final_status() {
                break status;
            }
            tokio::select! {
                read = read(&mut self.stdout, &mut self.output) => read?,
                read = read(&mut self.stderr, &mut said) => read?,
                status = self.child.wait(), if self.exit.is_none() => self.note_exit(status?),
                _ = ticks.tick() => self.look_after_it().await?,
            }
            let turn = USUAL
                .lock()
                .map_or(LONGEST_TURN, |usual| (usual * 3).clamp(SHORTEST_TURN, LONGEST_TURN));
            if self.awaits_a_person() || self.started.elapsed() >= turn {
                self.place = None;
            }
            self.messages.take_in(&std::mem::take(&mut said));
            ensure!(self.output.len() <= LARGEST_OUTPUT, "it printed more than 1 MiB");
        };
        self.is_complete = true;
        if let Some(mut stderr) = self.stderr.take() {
            // A browser or agent that it started would die of a closed pipe.
            tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });
        }
        self.messages.end_line();
        // The last line usually says why, such as an expired login. Standard output may hold a credential.
        ensure!(
            status.success(),
            "{status}: {}",
            self.messages.last_line().unwrap_or("no message")
        );
        let took = self.started.elapsed().min(LONGEST_TURN);
        let mut usual = USUAL.lock();
        *usual = Some(usual.map_or(took, |usual| (usual * 7 + took) / 8));
        Ok(std::mem::take(&mut self.output))
    }

    fn note_exit(&mut self, status: ExitStatus) {
        self.exit = Some((status, Instant::now()));
        if let Some(turn) = self.turn.take() {
            turn.end_after(status);
        }
    }

    /// How it ended, once there is nothing more to read.
    fn final_status(&self) -> Option<ExitStatus> {
        let (status, at) = self.exit?;
        let are_closed = self.stdout.is_none() && self.stderr.is_none();
        let awaits_answer = status.success() && self.stdout.is_some() && self.output.is_empty();
        (are_closed || (at.elapsed() >= LINGER && !awaits_answer)).then_some(status)
    }

    fn awaits_a_person(&self) -> bool {
        self.has_audience && (self.turn.is_some() || self.messages.has_shown_any())
    }

    async fn look_after_it(&mut self) -> anyhow::Result<()> {
        if let Some(terminal) = &self.terminal
            && self.exit.is_none()
            && terminal::has_stopped(self.group)
        {
            if self.turn.is_none() {
                self.place = None;
                self.turn = Some(
                    terminal
                        .hand_to(self.group)
                        .await
                        .context("cannot give it the terminal")?,
                );
                self.messages.announce_turn();
                self.started = Instant::now();
            }
            kill_process_group(self.group, Signal::CONT)?;
        }
        self.messages.show_prompt();
        let patience = if self.awaits_a_person() {
            TIME_FOR_A_PERSON.max(self.patience)
        } else {
            self.patience
        };
        if self.started.elapsed() >= patience {
            self.messages.end_line();
            match self.messages.last_line() {
                Some(line) => bail!("it did not finish within {patience:?}, and last said: {line}"),
                None => bail!("it did not finish within {patience:?}"),
            }
        }
        Ok(())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if !self.is_complete {
            // Fails only if the group has just ended.
            let _ = kill_process_group(self.group, Signal::KILL);
        }
        if let Some(guardian) = &mut *GUARDIAN.lock() {
            guardian.release(self.group);
        }
    }
}

/// Reads once from a pipe, and drops it at its end. A pipe that has ended never yields.
async fn read(pipe: &mut Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>) -> std::io::Result<()> {
    let Some(open) = pipe else {
        return std::future::pending().await;
    };
    into.reserve(8 << 10);
    if open.read_buf(into).await? == 0 {
        *pipe = None;
    }
    Ok(())
}

fn parse(output: &[u8]) -> anyhow::Result<Issued> {
    let answer = crate::credentials::kubeconfig::parse_tree(output)
        .ok()
        .filter(Value::is_object);
    let answer = answer.context("it did not print an ExecCredential, as JSON or YAML")?;
    let field = |name: &str| answer["status"][name].as_str().filter(|text| !text.is_empty());
    let certificate = field("clientCertificateData").zip(field("clientKeyData"));
    if field("token").is_none() && certificate.is_none() {
        bail!("it gave neither a token nor a client certificate with its key");
    }
    // The end of the year 9999 means never, and is beyond what a `Timestamp` holds.
    let expiry = field("expirationTimestamp").filter(|text| !text.starts_with("9999-12-3"));
    let expiry = expiry.map(|text| text.parse::<Timestamp>().ok().context("bad expiry"));
    // Go writes an expiry that is not set as the year 1.
    let expiry = expiry.transpose()?.filter(|at| *at >= Timestamp::UNIX_EPOCH);
    Ok(Issued {
        token: field("token").map(String::from),
        certificate: certificate.map(|(chain, key)| ClientCertificate {
            chain_pem: chain.into(),
            key_pem: key.into(),
        }),
        lifetime: expiry.map(|at| Timestamp::now().duration_until(at).try_into().unwrap_or_default()),
    })
}
