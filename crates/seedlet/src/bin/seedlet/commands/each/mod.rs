//! One command on every seed, through the programs' proxy.

mod output;

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use futures::{FutureExt, StreamExt, future::join_all};
use seedlet::{
    Seedlet,
    client_map::describe,
    programs::{
        Launcher,
        running::{Inherit, Launch, Rights, Route},
    },
    supervisor::{SeedHandle, Status, status::Phase},
};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use self::output::{Outcome, Output, SeedResult};
use super::{
    fleet_for_a_command::exit_code,
    interruption,
    sources::{await_inventory_with_notes, only_look},
};
use crate::{
    cli::EachArgs,
    config::{ConfigError, ShootAccessSetting},
    wiring::{Audience, Wiring},
};

const LONGEST_LINE: u64 = 16 << 20;
/// How long we wait for more output after a command's end, if something has left its group and holds the pipes.
const LINGER: Duration = Duration::from_millis(500);
/// What a shell reports for a command that was ended by Ctrl-C.
const INTERRUPTED: u8 = 130;

struct Run<'a> {
    args: &'a EachArgs,
    status: Status,
    launcher: Launcher,
    slots: Semaphore,
    /// Once it is cancelled, the command is started on no more seeds.
    gave_up: CancellationToken,
    interrupted: CancellationToken,
}

struct Writes(bool);

impl Rights for Writes {
    fn refusal(&self) -> Option<&'static str> {
        (!self.0).then_some("seedlet each is read-only without --write")
    }
}

pub async fn run(args: &EachArgs) -> anyhow::Result<ExitCode> {
    let mut config = args.sources.load()?;
    if args.write && config.read_only {
        return Err(ConfigError("--write contradicts read_only".into()).into());
    }
    only_look(&mut config);
    config.fleet = crate::config::Fleet::default();
    config.read_only = !args.write;
    if args.write && config.seeds.shoot_access == ShootAccessSetting::Auto {
        config.seeds.shoot_access = ShootAccessSetting::Admin;
    }
    let wiring = Wiring::new(&config, Audience::Person);
    let seedlet = args
        .sources
        .add_to(Seedlet::new(wiring.settings.clone()), &wiring, None)?;

    let interrupted = CancellationToken::new();
    let run = Run {
        args,
        status: seedlet.status(),
        launcher: crate::process::launcher()?,
        slots: Semaphore::new(args.parallel.get().min(Semaphore::MAX_PERMITS)),
        gave_up: interrupted.child_token(),
        interrupted,
    };
    let signals = interruption()?;
    let follow_signals = async {
        let _ = signals.await;
        run.interrupted.cancel();
        std::future::pending().await
    };
    let work = async {
        tokio::select! {
            outcome = run.on_all_seeds() => outcome,
            never = follow_signals => never,
        }
    };
    seedlet.run_until(work).await
}

impl Run<'_> {
    async fn on_all_seeds(&self) -> anyhow::Result<ExitCode> {
        let Some(inventory) = self
            .interrupted
            .run_until_cancelled(await_inventory_with_notes(&self.status))
            .await
        else {
            return Ok(INTERRUPTED.into());
        };
        inventory?;
        let (asleep, seeds): (Vec<_>, Vec<_>) = self
            .status
            .seeds()
            .into_iter()
            .partition(|seed| seed.description().is_asleep());
        for seed in asleep {
            let reason = seed.description().unready_reason().unwrap_or_default().to_owned();
            crate::stderr::say(format!("{} is passed over: {reason}", seed.name()));
        }
        // Writes that are half done are worse than output that nobody reads.
        let unread = if self.args.write {
            CancellationToken::new()
        } else {
            self.interrupted.clone()
        };
        let output = Output::start(self.args.format, &seeds, unread);
        let results = join_all(seeds.iter().map(|seed| self.on_seed(seed, &output))).await;

        // An inventory that cannot be read may hide seeds.
        let problems: Vec<_> = self
            .status
            .sources()
            .into_iter()
            .flat_map(|source| source.problems)
            .collect();
        let is_success = problems.is_empty() && results.iter().all(|result| result.outcome == Outcome::Succeeded);
        self.unless_stuck(output.finish(&results, &problems))
            .await
            .transpose()?;
        Ok(match is_success {
            _ if self.interrupted.is_cancelled() => INTERRUPTED.into(),
            true => ExitCode::SUCCESS,
            false => ExitCode::FAILURE,
        })
    }

    /// After an interruption, a reader that has stalled must not keep us.
    async fn unless_stuck<T>(&self, printing: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = printing => Some(done),
            () = self.soon_after_an_interruption() => None,
        }
    }

    async fn soon_after_an_interruption(&self) {
        self.interrupted.cancelled().await;
        sleep(LINGER).await;
    }

    async fn on_seed(&self, seed: &SeedHandle, output: &Output) -> SeedResult {
        let mut result = SeedResult::skipped(seed.name());
        // A seed that is slow to connect takes no slot.
        let get_ready = async { Ok::<_, String>((self.connect(seed).await?, self.slots.acquire().await)) };
        let mut slot = None;
        match self.gave_up.run_until_cancelled(get_ready).await {
            Some(Ok((client, taken))) if !self.gave_up.is_cancelled() => {
                slot = Some(taken);
                if let Err(error) = self.run_command(client, &mut result, output).await {
                    result.end(Outcome::Failed, describe(error.as_ref()));
                }
            }
            Some(Err(reason)) => result.end(Outcome::NotReached, reason),
            _ => {}
        }
        if self.args.fail_fast && result.outcome != Outcome::Succeeded {
            self.gave_up.cancel();
        }
        drop(slot);
        self.unless_stuck(output.seed_ended(&result)).await;
        result
    }

    async fn connect(&self, seed: &SeedHandle) -> Result<kube::Client, String> {
        let answer = |_: &Status| match (seed.phase(), seed.connection()) {
            ((Phase::Connecting, _), _) => None,
            ((Phase::Running | Phase::Degraded, _), Some(connection)) => {
                Some(Ok(connection.lasting().client().clone()))
            }
            ((phase, reason), _) => Some(Err(if reason.is_empty() { phase.to_string() } else { reason })),
        };
        self.status.wait_for(answer).await
    }

    async fn run_command(&self, client: kube::Client, result: &mut SeedResult, output: &Output) -> anyhow::Result<()> {
        let launch = Launch {
            command: &self.args.command,
            env: &BTreeMap::new(),
            inherit: Inherit::Most,
            route: Route {
                seed: result.seed.clone(),
                client,
                rights: Box::new(Writes(self.args.write)),
            },
            longest_line: LONGEST_LINE,
        };
        let (mut process, mut lines) = self.launcher.start(launch).await?;
        let ended = CancellationToken::new();
        let ending = async {
            let _tells_of_the_end = ended.clone().drop_guard();
            match self.interrupted.run_until_cancelled(process.wait()).await {
                Some(status) => status,
                None => process.stop().await,
            }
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
        if status.success() {
            result.outcome = Outcome::Succeeded;
        } else {
            result.end(Outcome::Failed, status.to_string());
        }
        Ok(())
    }
}
