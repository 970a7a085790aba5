//! The seedlet daemon and its command line.

mod built_in;
mod cli;
mod commands;
mod config;
mod diagnosis;
mod events;
mod permissions;
mod process;
mod sources;
mod systemd;
mod wiring;

use std::{process::ExitCode, time::Duration};

use clap::Parser;
use seedlet::stderr;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    let command = cli::Cli::parse().command;
    if matches!(command, cli::Command::Guardian) {
        return if seedlet::programs::guard().is_ok() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        };
    }
    process::prepare();
    let outcome = process::runtime().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(Box::pin(commands::dispatch(command)));
        // Dropping the tasks ends their login plugins.
        // A name lookup cannot be cancelled, and must not hold up the exit.
        runtime.shutdown_timeout(Duration::from_millis(200));
        outcome
    });
    let code = report(outcome);
    stderr::flush();
    code
}

fn report(outcome: anyhow::Result<ExitCode>) -> ExitCode {
    let error = match outcome {
        Ok(code) => return code,
        Err(error) => error,
    };
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    stderr::say(format!("seedlet: {}", seedlet::client_map::describe(error.as_ref())));
    ExitCode::from(if error.is::<config::ConfigError>() { 2 } else { 1 })
}
