//! One command on every seed, through the programs' proxy.

mod aliases;
mod args;
mod command;
mod fingerprint;
mod gate;
mod input;
mod journal;
mod output;
mod plan;
mod preview;
mod result;
mod settling;
mod spool;
mod waves;

use std::{
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream};
use seedlet::{
    client_map::Connection,
    fleet_store::Store,
    programs::Launcher,
    supervisor::{SeedHandle, Status, status::Phase},
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use self::args::EachArgs;
use self::{
    aliases::{Destination, Written},
    gate::Gate,
    input::{Input, refuse_pipes},
    journal::{Header, Journal},
    output::Output,
    result::{Outcome, SeedResult},
};
use super::{exclusions, interruption, source_flags::await_inventory_with_notes};
use crate::{
    config::{ConfigError, ShootAccessSetting},
    diagnosis,
    process::Descriptors,
    sources::{Audience, Views},
};

/// How long we wait for more output after a command's end, if something has left its group and holds the pipes.
const LINGER: Duration = Duration::from_millis(500);
/// What a shell reports for a command that was ended by Ctrl-C.
const INTERRUPTED: u8 = 130;

struct Run<'a> {
    args: &'a EachArgs,
    status: Status,
    launcher: Launcher,
    input: Input,
    journal: Arc<Journal>,
    /// Set if there are waves.
    gate: Option<Gate>,
    failures: AtomicUsize,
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
    /// It has succeeded in an earlier run.
    Done,
    /// An earlier run has started it, and not seen its end.
    Unknown,
    /// It is in the plan, and `--exclude` names it.
    Excluded,
    /// It is unreachable, and the person knows.
    PassedOver(String),
}

pub async fn run(args: &EachArgs) -> anyhow::Result<ExitCode> {
    let (mut sources, config) = args.sources.load(Views::Skipped)?;
    if args.sends_writes() && sources.read_only {
        let flag = if args.write { "--write" } else { "--dry-run" };
        return Err(ConfigError(format!("{flag} contradicts read_only")).into());
    }
    let (journal, recorded) = args
        .journal
        .as_deref()
        .map(Journal::open)
        .transpose()?
        .unwrap_or_default();
    sources.read_only = !args.really_writes();
    if args.sends_writes() && sources.seeds.shoot_access == ShootAccessSetting::Auto {
        sources.seeds.shoot_access = ShootAccessSetting::Admin;
    }
    let sources = sources.dial(Audience::Person, &Descriptors::share_out(false));
    let seedlet = sources.add_to(sources.seedlet(), Views::Skipped);
    let mut seedlet = exclusions::apply(seedlet, &args.sources.exclude);
    let mut gate = None;
    if args.waves.is_some() && !args.dry_run {
        let store = Store::new(config.fleet.store_settings());
        seedlet = seedlet.worker(store.worker());
        let mut options = config.problems.options();
        options.grace = args.grace.unwrap_or(options.grace);
        let client = diagnosis::client_of(diagnosis::service(&store, seedlet.status()));
        gate = Some(Gate::new(client, options, args.soak.unwrap_or_default()));
    }

    let interrupted = CancellationToken::new();
    let run = Run {
        args,
        status: seedlet.status(),
        launcher: crate::process::launcher()?,
        input: Input::read(),
        journal: journal.into(),
        gate,
        failures: 0.into(),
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
            outcome = Box::pin(run.on_all_seeds(recorded)) => outcome,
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
    async fn on_all_seeds(&self, recorded: Option<Header>) -> anyhow::Result<ExitCode> {
        let get_ready = async {
            await_inventory_with_notes(&self.status, &self.args.sources.exclude).await?;
            anyhow::Ok(self.input.await_if_arriving().await?)
        };
        let Some(ready) = self.interrupted.run_until_cancelled(get_ready).await else {
            return Ok(INTERRUPTED.into());
        };
        ready?;
        let (asleep, mut seeds): (Vec<_>, Vec<_>) = self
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
        if let Some(order) = self.args.order_by.as_ref().filter(|_| recorded.is_none()) {
            order.sort(&mut seeds)?;
        }
        let mut survey = None;
        if self.args.waves.is_some() || self.args.journal.is_some() {
            let Some(surveyed) = self
                .interrupted
                .run_until_cancelled(self.survey(&seeds, recorded))
                .await
            else {
                return Ok(INTERRUPTED.into());
            };
            survey = Some(surveyed?);
        }
        // Writes that are half done are worse than output that nobody reads.
        let unread = if self.args.really_writes() {
            CancellationToken::new()
        } else {
            self.interrupted.clone()
        };
        let output = Output::start(self.args.format, &seeds, unread);
        let mut results = match survey {
            Some(survey) => self.follow(survey, &seeds, &output).await,
            None => self.take_turns(&seeds, &output).await,
        };
        results.sort_by(|a, b| a.seed.cmp(&b.seed));

        // An inventory that cannot be read may hide seeds.
        let problems: Vec<_> = self
            .status
            .sources()
            .into_iter()
            .flat_map(|source| source.problems)
            .collect();
        let is_success = problems.is_empty() && results.iter().all(SeedResult::is_well);
        self.unless_stuck(output.finish(results, problems, self.args.dry_run))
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

    /// Without a plan, each seed runs once it has connected.
    async fn take_turns(&self, seeds: &[SeedHandle], output: &Output) -> Vec<SeedResult> {
        let parallel = self.args.parallel.get();
        let connecting = stream::iter(seeds).map(async |seed| {
            let turn = self.connect(seed).await;
            let destination = match &turn {
                Turn::Run(connection) if self.args.sends_writes() && seeds.len() > 1 => {
                    Some(Destination::of(seed.name(), connection).await)
                }
                _ => None,
            };
            (seed, turn, destination)
        });
        // Where the order can make no difference, a seed that is slow to connect holds up no other.
        let is_ordered =
            self.args.sends_writes() || self.args.failure_budget().is_some() || self.args.order_by.is_some();
        let connected = if is_ordered || parallel == 1 {
            connecting.buffered(1).left_stream()
        } else {
            connecting.buffer_unordered(seeds.len().max(1)).right_stream()
        };
        let mut written = Written::default();
        let runs = connected.map(|(seed, turn, destination)| {
            let first = destination.and_then(|destination| written.add(destination));
            self.on_seed(seed.name(), first.map_or(turn, Turn::AliasOf), output)
        });
        runs.buffer_unordered(parallel).collect().await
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

    async fn on_seed(&self, seed: &str, turn: Turn, output: &Output) -> SeedResult {
        let mut result = SeedResult::skipped(seed);
        let is_expected = matches!(turn, Turn::PassedOver(_));
        match turn {
            Turn::Run(connection) if !self.gave_up.is_cancelled() => {
                self.run_on(connection.lasting().client().clone(), &mut result, output)
                    .await;
            }
            Turn::AliasOf(first) => result.skip_as_alias_of(first),
            Turn::NotReached(reason) | Turn::PassedOver(reason) => result.end(Outcome::NotReached, reason),
            Turn::Done => result.end(Outcome::Succeeded, "in an earlier run".into()),
            Turn::Unknown => {
                let advice =
                    format!("an earlier run did not see it end; look, and pass --retry {seed} or --assume-done {seed}");
                result.end(Outcome::Unknown, advice);
            }
            Turn::Excluded => result.is_excused = true,
            Turn::Run(_) | Turn::GivenUp => {}
        }
        if !result.is_well() && !is_expected {
            self.count_a_failure();
        }
        self.unless_stuck(output.seed_ended(&mut result)).await;
        result
    }

    fn count_a_failure(&self) {
        let earlier = self.failures.fetch_add(1, Relaxed);
        if self.args.failure_budget().is_some_and(|budget| earlier >= budget) {
            self.gave_up.cancel();
        }
    }
}
