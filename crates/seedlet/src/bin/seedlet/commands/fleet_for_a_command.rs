//! `seedlet fleet -- COMMAND`: a fleet of its own, for as long as the command runs.

use std::{
    ffi::OsString,
    io::ErrorKind,
    net::Ipv4Addr,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{ExitCode, ExitStatus},
    time::Duration,
};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use seedlet::{
    client_map::{are_plugins_running, leave_the_terminal_alone},
    fleet_api::ApiSettings,
    programs::Inherit,
    stderr,
    supervisor::{
        Status,
        status::{Phase, SeedStatus},
    },
};
use seedlet_questions::problems::Schedule;
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use super::{fleet, source_flags::await_inventory_with_notes, unless_interrupted};
use crate::cli::FleetArgs;

/// A seed that is silent for longer does not hold up the command, unless every seed is needed.
const FOR_SLOW_SEEDS: Duration = Duration::from_secs(2);
const PLUGIN_CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub async fn run(args: FleetArgs) -> anyhow::Result<ExitCode> {
    let folder = tempfile::Builder::new()
        .prefix("seedlet-fleet-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let address = args.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    let listener = seedlet::listen(address).with_context(|| format!("cannot listen on {address}"))?;
    let kubeconfig = std::path::absolute(args.output.clone().unwrap_or(folder.path().join("fleet.yaml")))?;
    let mut settings = ApiSettings::new(address, &kubeconfig);
    settings.state_dir = folder.path().join("state");
    // k9s reads through informers, and yet a person is looking.
    let is_k9s = args
        .command
        .first()
        .is_some_and(|executable| Path::new(executable).ends_with("k9s"));
    settings.service.strict = is_k9s.then_some(false);
    let fleet::Prepared {
        seedlet,
        api,
        monitor,
        recorder,
    } = fleet::prepare(&args, listener, settings)?;

    let status = seedlet.status();
    let mut warmed_up = api.service().warmed_up();
    let command = async {
        let get_ready = async {
            if args.at.is_none() {
                await_inventory_with_notes(&status, &args.sources.exclude).await?;
                await_logins(&status, args.strict == Some(true)).await;
            }
            warmed_up
                .wait_for(|is_warm| *is_warm)
                .await
                .map(drop)
                .context("the fleet API has stopped")
        };
        unless_interrupted(get_ready).await?;
        leave_the_terminal_alone();
        let name_the_missing = || is_k9s.then(|| name_the_missing_seeds(&status));
        name_the_missing();
        let outcome = run_command(&args.command, &kubeconfig, &folder.path().join("cache")).await;
        name_the_missing();
        outcome
    };
    let serve_it = async {
        let recorder = recorder;
        tokio::select! {
            outcome = command => outcome,
            never = Box::pin(monitor.run(Schedule::OnDemand)) => match never {},
            never = fleet::report_trouble(recorder.as_ref()) => match never {},
            never = api.serve() => match never {},
        }
    };
    seedlet.run_until(serve_it).await
}

/// k9s shows no Warning, and has the screen while it runs.
fn name_the_missing_seeds(status: &Status) {
    let seeds = status.seeds().into_iter().map(|seed| seed.status());
    for seed in seeds.filter(|seed| !seed.asleep && !matches!(seed.phase, Phase::Running | Phase::Degraded)) {
        let SeedStatus {
            name, phase, reason, ..
        } = seed;
        stderr::say(format!(
            "Warning: k9s lacks the seed {name}, which is {phase}; its view :seeds shows all. {reason}"
        ));
    }
    stderr::flush();
}

/// Plugins may need the terminal, so they go first.
async fn await_logins(status: &Status, needs_every_seed: bool) {
    let waited_enough = async {
        sleep(FOR_SLOW_SEEDS).await;
        while are_plugins_running() {
            sleep(PLUGIN_CHECK_INTERVAL).await;
        }
    };
    tokio::select! {
        () = status.until(Status::has_answered) => {}
        () = waited_enough, if !needs_every_seed => {}
    }
}

async fn run_command(command: &[OsString], kubeconfig: &Path, cache: &Path) -> anyhow::Result<ExitCode> {
    // Ctrl-C and Ctrl-\ reach the command by themselves, and it decides what they mean.
    let _ignored = [signal(SignalKind::interrupt())?, signal(SignalKind::quit())?];
    let mut terminations = signal(SignalKind::terminate())?;
    let mut hangups = signal(SignalKind::hangup())?;
    let (executable, arguments) = command.split_first().context("the command is empty")?;
    let mut process = Command::new(executable);
    process
        .args(arguments)
        .args(extra_arguments(Path::new(executable), arguments));
    process.env_clear().envs(Inherit::Most.variables());
    process.env("KUBECONFIG", kubeconfig).env("KUBECACHEDIR", cache);
    let mut child = match process.spawn() {
        Ok(child) => child,
        Err(error) => {
            stderr::say(format!("seedlet: cannot start {}: {error}", executable.display()));
            // As a shell would have it.
            return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            }));
        }
    };
    loop {
        let received = tokio::select! {
            status = child.wait() => return Ok(exit_code(status?).into()),
            _ = terminations.recv() => Signal::TERM,
            _ = hangups.recv() => Signal::HUP,
        };
        if let Some(process) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process(process, received)?;
        }
    }
}

/// k9s shows one object for each namespace and name, so in the merged view it would hide those of other seeds.
fn extra_arguments(executable: &Path, given: &[OsString]) -> &'static [&'static str] {
    if executable.ends_with("k9s") && given.is_empty() {
        &["--context", "unique", "--all-namespaces"]
    } else {
        &[]
    }
}

/// As a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(1)
}
