//! One command on every seed, through the programs' proxy.

mod aliases;
mod input;
mod output;
mod spool;

use std::{
    collections::BTreeMap,
    process::{ExitCode, Stdio},
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream};
use seedlet::{
    client_map::{Connection, describe},
    programs::{Inherit, Launch, Launcher, Rights, Route},
    supervisor::{SeedHandle, Status, status::Phase},
};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::{
    aliases::{Destination, Written},
    input::{Input, refuse_pipes},
    output::{Outcome, Output, SeedResult},
};
use super::{exclusions, fleet_for_a_command::exit_code, interruption, source_flags::await_inventory_with_notes};
use crate::{
    cli::EachArgs,
    config::{ConfigError, ShootAccessSetting},
    process::Descriptors,
    sources::{Audience, Views},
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
    input: Input,
    /// Once it is cancelled, the command is started on no more seeds.
    gave_up: CancellationToken,
    interrupted: CancellationToken,
}

/// What becomes of a seed when its turn has come.
enum Turn {
    Run(Connection),
    /// It is the same cluster and namespace as the seed of this name.
    AliasOf(String),
    NotReached(String),
    GivenUp,
}

struct Writes(bool);

impl Rights for Writes {
    fn refusal(&self) -> Option<&'static str> {
        (!self.0).then_some("seedlet each is read-only without --write")
    }
}

pub async fn run(args: &EachArgs) -> anyhow::Result<ExitCode> {
    let (mut sources, _) = args.sources.load(Views::Skipped)?;
    if args.write && sources.read_only {
        return Err(ConfigError("--write contradicts read_only".into()).into());
    }
    sources.read_only = !args.write;
    if args.write && sources.seeds.shoot_access == ShootAccessSetting::Auto {
        sources.seeds.shoot_access = ShootAccessSetting::Admin;
    }
    let sources = sources.dial(Audience::Person, &Descriptors::share_out(false));
    let seedlet = sources.add_to(sources.seedlet(), Views::Skipped);
    let seedlet = exclusions::apply(seedlet, &args.sources.exclude);

    let interrupted = CancellationToken::new();
    let run = Run {
        args,
        status: seedlet.status(),
        launcher: crate::process::launcher()?,
        input: Input::read(),
        gave_up: interrupted.child_token(),
        interrupted,
    };
    let signals = interruption()?;
    let follow_signals = async {
        tokio::select! {
            _ = signals => {}
            _ = run.input.refusal() => {}
        }
        run.interrupted.cancel();
        std::future::pending().await
    };
    let work = async {
        tokio::select! {
            outcome = run.on_all_seeds() => outcome,
            never = follow_signals => never,
        }
    };
    let outcome = seedlet.run_until(work).await;
    match run.input.refusal().now_or_never() {
        Some(refusal) => Err(refusal.into()),
        None => outcome,
    }
}

impl Run<'_> {
    async fn on_all_seeds(&self) -> anyhow::Result<ExitCode> {
        let get_ready = async {
            await_inventory_with_notes(&self.status, &self.args.sources.exclude).await?;
            anyhow::Ok(self.input.await_if_arriving().await?)
        };
        let Some(ready) = self.interrupted.run_until_cancelled(get_ready).await else {
            return Ok(INTERRUPTED.into());
        };
        ready?;
        let (asleep, seeds): (Vec<_>, Vec<_>) = self
            .status
            .seeds()
            .into_iter()
            .partition(|seed| seed.description().is_asleep());
        for seed in asleep {
            let reason = seed.description().unready_reason().unwrap_or_default().to_owned();
            seedlet::stderr::say(format!("{} is passed over: {reason}", seed.name()));
        }
        // The entry that has won the name may be an old copy.
        if self.args.write
            && let Some(clash) = self.status.name_clashes().pop()
        {
            return Err(ConfigError(clash).into());
        }
        if seeds.len() > 1 {
            refuse_pipes(&self.args.command)?;
            // What a script would read from another descriptor, only the first seed would get.
            close_fds::set_fds_cloexec(3, &[]);
        }
        // Writes that are half done are worse than output that nobody reads.
        let unread = if self.args.write {
            CancellationToken::new()
        } else {
            self.interrupted.clone()
        };
        let output = Output::start(self.args.format, &seeds, unread);
        let results = self.take_turns(&seeds, &output).await;

        // An inventory that cannot be read may hide seeds.
        let problems: Vec<_> = self
            .status
            .sources()
            .into_iter()
            .flat_map(|source| source.problems)
            .collect();
        let is_success = problems.is_empty() && results.iter().all(SeedResult::is_well);
        self.unless_stuck(output.finish(results, problems)).await.transpose()?;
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

    /// `seeds` and the results are in the order of their names.
    async fn take_turns(&self, seeds: &[SeedHandle], output: &Output) -> Vec<SeedResult> {
        let parallel = self.args.parallel.get();
        let connecting = stream::iter(seeds).map(async |seed| {
            let turn = self.connect(seed).await;
            let destination = match &turn {
                Turn::Run(connection) if self.args.write && seeds.len() > 1 => {
                    Some(Destination::of(seed.name(), connection).await)
                }
                _ => None,
            };
            (seed, turn, destination)
        });
        // Where the order can make no difference, a seed that is slow to connect holds up no other.
        let connected = if self.args.write || self.args.fail_fast || parallel == 1 {
            connecting.buffered(1).left_stream()
        } else {
            connecting.buffer_unordered(seeds.len().max(1)).right_stream()
        };
        let mut written = Written::default();
        let runs = connected.map(|(seed, turn, destination)| {
            let first = destination.and_then(|destination| written.add(destination));
            self.on_seed(seed, first.map_or(turn, Turn::AliasOf), output)
        });
        let mut results: Vec<_> = runs.buffer_unordered(parallel).collect().await;
        results.sort_by(|a, b| a.seed.cmp(&b.seed));
        results
    }

    async fn connect(&self, seed: &SeedHandle) -> Turn {
        let answered = self.gave_up.run_until_cancelled(seed.until(SeedHandle::has_answered));
        if answered.await.is_none() {
            return Turn::GivenUp;
        }
        match (seed.phase(), seed.connection()) {
            ((Phase::Running | Phase::Degraded, _), Some(connection)) => Turn::Run(connection),
            ((phase, reason), _) if reason.is_empty() => Turn::NotReached(phase.to_string()),
            ((_, reason), _) => Turn::NotReached(reason),
        }
    }

    async fn on_seed(&self, seed: &SeedHandle, turn: Turn, output: &Output) -> SeedResult {
        let mut result = SeedResult::skipped(seed.name());
        match turn {
            Turn::Run(connection) if !self.gave_up.is_cancelled() => {
                let client = connection.lasting().client().clone();
                if let Err(error) = self.run_command(client, &mut result, output).await {
                    result.end(Outcome::Failed, describe(error.as_ref()));
                }
            }
            Turn::AliasOf(first) => result.skip_as_alias_of(first),
            Turn::NotReached(reason) => result.end(Outcome::NotReached, reason),
            Turn::Run(_) | Turn::GivenUp => {}
        }
        if self.args.fail_fast && !result.is_well() {
            self.gave_up.cancel();
        }
        self.unless_stuck(output.seed_ended(&mut result)).await;
        result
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
            stdin: Stdio::piped(),
            longest_line: LONGEST_LINE,
        };
        let (mut process, mut lines) = self.launcher.start(launch).await?;
        let mut stdin = process.take_stdin();
        let ended = CancellationToken::new();
        let ending = async {
            let _tells_of_the_end = ended.clone().drop_guard();
            tokio::select! {
                biased;
                status = process.wait() => status,
                () = self.interrupted.cancelled() => process.stop().await,
                never = self.input.feed(&mut stdin) => match never {},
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
