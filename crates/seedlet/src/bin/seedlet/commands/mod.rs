//! One module per subcommand.

pub mod ask;
mod doctor;
pub mod each;
mod exclusions;
mod fleet;
mod fleet_for_a_command;
mod kubeconfig;
mod mcp;
pub mod past;
mod plan;
mod rbac;
mod run;
mod source_flags;
mod status;
mod survey;
mod terminal;

use std::{io::Write, process::ExitCode};

use clap::CommandFactory;
use futures::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{
    cli::{Cli, Command, ConfigFile},
    config::ConfigError,
    process,
};

pub async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(file) => Box::pin(run::run(&file)).await?,
        Command::Fleet(args) if args.command.is_empty() => Box::pin(fleet::run(args)).await?,
        Command::Fleet(args) => return Box::pin(fleet_for_a_command::run(args)).await,
        Command::Each(args) => return Box::pin(each::run(&args)).await,
        Command::Problems(args) => return unless_interrupted(Box::pin(ask::problems(&args))).await,
        Command::Changes(args) => return unless_interrupted(Box::pin(ask::changes(&args))).await,
        Command::Compare(args) => return unless_interrupted(Box::pin(ask::compare(&args))).await,
        Command::Query(args) => return unless_interrupted(Box::pin(ask::query(&args))).await,
        Command::Mcp(choice) => Box::pin(mcp::run(choice)).await?,
        Command::Doctor(args) => unless_interrupted(Box::pin(doctor::run(&args))).await?,
        Command::Plan(args) => unless_interrupted(Box::pin(plan::run(&args))).await?,
        Command::Status(args) => status::run(&args).await?,
        Command::Rbac(args) => rbac::run(&args)?,
        Command::Kubeconfig(args) => kubeconfig::run(&args)?,
        Command::Check(file) => check(&file)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "seedlet", &mut script);
            std::io::stdout().write_all(&script)?;
        }
        Command::Guardian => unreachable!("it runs before the runtime does"),
    }
    Ok(ExitCode::SUCCESS)
}

/// Only here and in `doctor` is a missing file or executable an error, since other commands run on other machines too.
fn check(file: &ConfigFile) -> anyhow::Result<()> {
    let config = file.load()?;
    for (key, path) in config.files_to_read() {
        if let Err(error) = path.metadata() {
            return Err(ConfigError(format!("{key}: cannot read {}: {error}", path.display())).into());
        }
    }
    for (index, program) in config.programs.iter().enumerate() {
        program
            .executable()
            .map_err(|error| ConfigError(format!("programs.{index}.command: {error}")))?;
    }
    if let Some(note) = config.blind_spot() {
        writeln!(std::io::stdout(), "Note: {note}")?;
    }
    Ok(writeln!(std::io::stdout(), "The config is valid.")?)
}

/// Resolves at Ctrl-C, SIGTERM or the end of the terminal. Dying of those would leave login plugins running.
fn interruption() -> anyhow::Result<impl Future<Output = anyhow::Result<()>>> {
    let termination = seedlet::termination();
    let mut hangups = (!process::ignores_hangups())
        .then(|| signal(SignalKind::hangup()))
        .transpose()?;
    Ok(async move {
        tokio::select! {
            outcome = termination => outcome,
            Some(_) = OptionFuture::from(hangups.as_mut().map(Signal::recv)) => Ok(()),
        }
    })
}

async fn unless_interrupted<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::select! {
        _ = interruption()? => anyhow::bail!("interrupted"),
        outcome = command => outcome,
    }
}
