//! One module per subcommand.

mod doctor;
mod fleet;
mod plan;
mod rbac;
mod run;
mod status;
mod survey;
mod terminal;

use std::io::Write;

use clap::CommandFactory;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::{Cli, Command};

pub async fn dispatch(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Run(file) => run::run(&file).await,
        Command::Fleet(args) => Box::pin(fleet::run(args)).await,
        Command::Doctor(args) => unless_interrupted(Box::pin(doctor::run(&args))).await,
        Command::Plan(args) => unless_interrupted(Box::pin(plan::run(&args))).await,
        Command::Status(args) => status::run(&args).await,
        Command::Rbac(args) => rbac::run(&args),
        Command::Check(file) => {
            file.load()?;
            Ok(writeln!(std::io::stdout(), "The config is valid.")?)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "seedlet", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    }
}

/// Resolves at Ctrl-C, SIGTERM or the end of the terminal. Dying of those would leave login plugins running.
fn interruption() -> anyhow::Result<impl Future<Output = anyhow::Result<()>>> {
    let termination = seedlet::termination();
    let mut hangups = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            outcome = termination => outcome,
            _ = hangups.recv() => Ok(()),
        }
    })
}

async fn unless_interrupted<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::select! {
        _ = interruption()? => anyhow::bail!("interrupted"),
        outcome = command => outcome,
    }
}
