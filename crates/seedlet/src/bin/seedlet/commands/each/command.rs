//! The command on one seed, from its start to its outcome.

use std::{collections::BTreeMap, future::pending, process::Stdio, time::Duration};

use futures::{FutureExt, StreamExt};
use seedlet::{
    client_map::describe,
    programs::{
        Inherit, Launch, Rights, Route,
        writes::{DryRun, witnessed},
    },
};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    LINGER, Run,
    journal::Event,
    output::Output,
    preview,
    result::{Outcome, SeedResult},
};
use crate::commands::fleet_for_a_command::exit_code;

const LONGEST_LINE: u64 = 16 << 20;

struct Writes(bool);

impl Rights for Writes {
    fn refusal(&self) -> Option<&'static str> {
        (!self.0).then_some("seedlet each is read-only without --write")
    }
}

impl Run<'_> {
    pub(super) async fn run_on(&self, client: kube::Client, result: &mut SeedResult, output: &Output) {
        let outcome = match self.args {
            args if args.dry_run => self.run_dry(client, result, output).await,
            args if args.waves.is_some() || args.journal.is_some() => self.run_on_record(client, result, output).await,
            _ => self.run_command(client, pending(), result, output).await,
        };
        if let Err(error) = outcome {
            result.end(Outcome::Failed, describe(error.as_ref()));
        }
    }

    async fn run_dry(&self, client: kube::Client, result: &mut SeedResult, output: &Output) -> anyhow::Result<()> {
        let dry_run = DryRun::new(client);
        self.run_command(dry_run.client(), dry_run.stalled(), result, output)
            .await?;
        let seen = dry_run.take_preview();
        if let (Some(reason), Some(excuse)) = (&mut result.reason, seen.excuse()) {
            *reason = format!("{reason}, {}", seedlet::client_map::printable(&excuse));
        }
        result.preview = preview::of_a_seed(&result.seed, seen.effects)?;
        Ok(())
    }

    async fn run_on_record(
        &self,
        client: kube::Client,
        result: &mut SeedResult,
        output: &Output,
    ) -> anyhow::Result<()> {
        let (journal, seed) = (self.journal.clone(), result.seed.clone());
        let client = witnessed(client, move |write| journal.record(&seed, Event::Write(write)));
        self.journal.record(&result.seed, Event::Started)?;
        let ran = self.run_command(client, pending(), result, output).await;
        match result.outcome {
            Outcome::Succeeded => self.journal.record(&result.seed, Event::Succeeded)?,
            // It was cut off at some step.
            _ if self.interrupted.is_cancelled() => {}
            _ if result.was_stopped && self.journal.progress(&result.seed).effective_writes().next().is_some() => {}
            _ => self.journal.record(
                &result.seed,
                Event::Failed {
                    exit_code: result.exit_code,
                },
            )?,
        }
        ran
    }

    /// `stalled` resolves, with the reason, if it is no use to wait for the command.
    async fn run_command(
        &self,
        client: kube::Client,
        stalled: impl Future<Output = String>,
        result: &mut SeedResult,
        output: &Output,
    ) -> anyhow::Result<()> {
        let launch = Launch {
            command: &self.args.command,
            env: &BTreeMap::new(),
            inherit: Inherit::Most,
            route: Route {
                seed: result.seed.clone(),
                client,
                rights: Box::new(Writes(self.args.sends_writes())),
            },
            stdin: Stdio::piped(),
            longest_line: LONGEST_LINE,
        };
        let (mut process, mut lines) = self.launcher.start(launch).await?;
        let mut stdin = process.take_stdin();
        let ended = CancellationToken::new();
        let mut stopped_since = None;
        let ending = async {
            let _tells_of_the_end = ended.clone().drop_guard();
            stopped_since = Some(tokio::select! {
                biased;
                status = process.wait() => return status,
                () = self.interrupted.cancelled() => "it was interrupted".into(),
                () = sleep(self.args.timeout.unwrap_or(Duration::MAX)) => "it has run past its --timeout".into(),
                reason = stalled => reason,
                never = self.input.feed(&mut stdin) => match never {},
            });
            process.stop().await
        };
        let copying = async {
            while let Some(Some(line)) = ended.run_until_cancelled(lines.next()).await {
                output.line(result, line).await;
            }
            // Only the time spent waiting for the command counts, not that for our own reader.
            let mut patience = LINGER;
            loop {
                let asked = Instant::now();
                let Ok(Some(line)) = timeout(patience, lines.next()).await else {
                    return;
                };
                patience = patience.saturating_sub(asked.elapsed());
                output.line(result, line).await;
            }
        };
        let until_interrupted = async {
            tokio::select! {
                () = copying => {}
                () = ended.cancelled().then(|()| self.soon_after_an_interruption()) => {}
            }
        };
        let (status, ()) = tokio::join!(ending, until_interrupted);
        let status = status?;
        result.exit_code = Some(exit_code(status));
        result.was_stopped = stopped_since.is_some() || status.code().is_none();
        // A command may answer SIGTERM with 0.
        if let Some(reason) = stopped_since {
            result.end(Outcome::Failed, reason);
        } else if status.success() {
            result.outcome = Outcome::Succeeded;
        } else {
            result.end(Outcome::Failed, status.to_string());
        }
        Ok(())
    }
}
