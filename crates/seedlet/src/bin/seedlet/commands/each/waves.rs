//! A run by a plan: in waves, by a journal, or both.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, future::join_all, stream};
use seedlet::{client_map::describe, supervisor::SeedHandle};

use super::{
    Run, Turn,
    aliases::{Destination, Written},
    fingerprint::Fingerprint,
    gate::{self, Closed, Gate},
    journal::{Event, Header, Stage},
    output::Output,
    plan::Plan,
    result::{Outcome, SeedResult},
};
use crate::{commands::terminal::count, config::ConfigError};

const LOOKUPS_AT_ONCE: usize = 16;

/// The seeds as they are before the first step.
pub struct Survey {
    pub plan: Plan,
    /// Why each that is not to run is not.
    left_out: BTreeMap<String, Turn>,
}

impl Run<'_> {
    /// Waits for every seed. Makes the plan, or takes that of the journal. It has run nothing if it fails.
    pub(super) async fn survey(&self, seeds: &[SeedHandle], recorded: Option<Header>) -> anyhow::Result<Survey> {
        let identity = self.identity().await?;
        if let Some(Header { fingerprint, .. }) =
            recorded.as_ref().filter(|header| !header.fingerprint.is_of(&identity))
        {
            let theirs = seedlet::client_map::printable(&fingerprint.command.join(" "));
            bail!(ConfigError(format!(
                "this journal is of another command, input or plan: {theirs}"
            )));
        }
        let mut left_out = BTreeMap::new();
        let mut clusters = BTreeMap::new();
        let mut written = Written::default();
        // What has begun stands for its cluster, whatever its place.
        let mut by_progress = seeds.to_vec();
        by_progress.sort_by_cached_key(|seed| self.journal.progress(seed.name()).stage == Stage::Pending);
        let look_up = async |seed: SeedHandle| match self.connect(&seed).await {
            Turn::Run(connection) => Ok((Destination::of(seed.name(), &connection).await, connection, seed)),
            turn => Err((seed, turn)),
        };
        let mut found = stream::iter(by_progress).map(look_up).buffered(LOOKUPS_AT_ONCE);
        while let Some(outcome) = found.next().await {
            match outcome {
                Ok((destination, connection, seed)) => {
                    clusters.extend(connection.cluster_id().uid().map(|uid| {
                        (
                            seed.name().to_owned(),
                            format!("{uid}/{}", connection.client().default_namespace()),
                        )
                    }));
                    let first = self.args.sends_writes().then(|| written.add(destination)).flatten();
                    left_out.extend(first.map(|first| (seed.name().to_owned(), Turn::AliasOf(first))));
                }
                Err((seed, turn)) => drop(left_out.insert(seed.name().to_owned(), turn)),
            }
        }
        let is_new = recorded.is_none();
        let plan = match recorded {
            Some(Header { plan, .. }) => self.take_up(plan, &clusters, &mut left_out)?,
            None => self.make_a_plan(seeds, clusters, &left_out),
        };
        let survey = Survey { plan, left_out };
        self.require_a_decision(&survey)?;
        if is_new && self.args.journal.is_some() {
            self.journal
                .begin(Fingerprint::new(&self.args.command, &identity)?, survey.plan.clone())?;
        }
        for seed in &self.args.assume_done {
            self.journal.record(seed, Event::AssumedDone)?;
        }
        Ok(survey)
    }

    /// All that makes two runs the same.
    async fn identity(&self) -> anyhow::Result<Vec<u8>> {
        let args = self.args;
        let mut identity = serde_json::to_vec(&(&args.command, args.write, &args.waves, &args.order_by))?;
        if args.journal.is_some() {
            identity.extend(self.input.whole_if_any().await?.iter());
        }
        Ok(identity)
    }

    fn make_a_plan(
        &self,
        seeds: &[SeedHandle],
        clusters: BTreeMap<String, String>,
        left_out: &BTreeMap<String, Turn>,
    ) -> Plan {
        let aliases = BTreeMap::from_iter(left_out.iter().filter_map(|(seed, turn)| match turn {
            Turn::AliasOf(first) => Some((seed.clone(), first.clone())),
            _ => None,
        }));
        let mut names = Vec::from_iter(
            seeds
                .iter()
                .map(|seed| seed.name().to_owned())
                .filter(|name| !aliases.contains_key(name)),
        );
        // A first wave that reaches nobody would test nothing.
        names.sort_by_key(|name| left_out.contains_key(name));
        let waves = self
            .args
            .waves
            .as_ref()
            .map_or_else(|| vec![names.clone()], |waves| waves.cut(&names));
        Plan {
            waves,
            clusters,
            aliases,
        }
    }

    fn take_up(
        &self,
        plan: Plan,
        clusters: &BTreeMap<String, String>,
        left_out: &mut BTreeMap<String, Turn>,
    ) -> anyhow::Result<Plan> {
        let has_moved = |(seed, uid): &(&String, &String)| clusters.get(*seed).is_some_and(|now| now != *uid);
        if let Some((seed, _)) = plan.clusters.iter().find(has_moved) {
            bail!(
                "the seed {seed} is now another cluster or namespace than the journal's; leave it out with --exclude"
            );
        }
        // One that was unreachable then may be an alias of one that has begun, and is not among the seeds now.
        let has_begun = |seed: &String| self.journal.progress(seed).stage != Stage::Pending;
        for (seed, place) in clusters.iter().filter(|(seed, _)| self.args.write && !has_begun(seed)) {
            let first = plan
                .clusters
                .iter()
                .find(|(other, theirs)| *theirs == place && has_begun(other));
            left_out.extend(first.map(|(first, _)| (seed.clone(), Turn::AliasOf(first.clone()))));
        }
        let excluded = self.status.excluded();
        for name in plan.waves.iter().flatten() {
            let turn = match self.status.seed(name) {
                Some(seed) if seed.description().is_asleep() => Turn::NotReached("it is asleep".into()),
                Some(_) => continue,
                None if excluded.iter().any(|seed| seed.name() == name) => Turn::Excluded,
                None => Turn::NotReached("it is no longer among the seeds".into()),
            };
            left_out.insert(name.clone(), turn);
        }
        Ok(plan)
    }

    fn require_a_decision(&self, Survey { plan, left_out }: &Survey) -> anyhow::Result<()> {
        let args = self.args;
        for seed in args.retry.iter().chain(&args.assume_done) {
            let progress = self.journal.progress(seed);
            let is_open = matches!(progress.stage, Stage::Started | Stage::Failed) || progress.versions.is_some();
            ensure!(
                is_open,
                ConfigError(format!(
                    "the journal has no failed, unhealthy or unknown outcome of a seed {seed}"
                ))
            );
        }
        if args.waves.is_none() || args.skip_unreachable || args.dry_run {
            return Ok(());
        }
        let waiting = plan
            .waves
            .iter()
            .flatten()
            .filter(|seed| self.journal.progress(seed).stage != Stage::Passed);
        let mut missing = Vec::from_iter(waiting.filter_map(|seed| match left_out.get(seed)? {
            Turn::NotReached(why) => Some(format!("{seed} is unreachable: {why}")),
            _ => None,
        }));
        missing.extend(self.status.sources().into_iter().flat_map(|source| source.problems));
        for line in &missing {
            seedlet::stderr::say(format!("  {line}"));
        }
        ensure!(
            missing.is_empty(),
            "nothing was run; pass --exclude SEED, or --skip-unreachable to go on without them"
        );
        Ok(())
    }

    pub(super) async fn follow(
        &self,
        Survey { plan, mut left_out }: Survey,
        seeds: &[SeedHandle],
        output: &Output,
    ) -> Vec<SeedResult> {
        let has_waves = self.args.waves.is_some();
        for (wave, number) in plan.waves.iter().zip(1..).filter(|_| has_waves) {
            output.tell(format!("Wave {number}: {}", wave.join(", "))).await;
        }
        let is_planned =
            |name: &str| plan.aliases.contains_key(name) || plan.waves.iter().flatten().any(|planned| planned == name);
        for seed in seeds.iter().filter(|seed| !is_planned(seed.name())) {
            output
                .tell(format!(
                    "Note: {} has joined since the plan was made, and is left out.",
                    seed.name()
                ))
                .await;
        }
        let mut results = Vec::new();
        for (alias, first) in &plan.aliases {
            results.push(self.on_seed(alias, Turn::AliasOf(first.clone()), output).await);
        }
        for (wave, number) in plan.waves.iter().zip(1..) {
            let turns = Vec::from_iter(wave.iter().map(|seed| (seed, left_out.remove(seed))));
            let runs = stream::iter(turns)
                .map(async |(seed, turn)| self.on_seed(seed, self.turn_of(seed, turn).await, output).await);
            let mut done: Vec<_> = runs.buffer_unordered(self.args.parallel.get()).collect().await;
            if let Some(gate) = self.gate.as_ref().filter(|_| !self.gave_up.is_cancelled()) {
                let waiting = Vec::from_iter(done.iter_mut().filter(|result| self.awaits_the_gate(result)));
                if !waiting.is_empty() {
                    output
                        .tell(format!(
                            "Wave {number} has run. Waiting for {} to settle and soak.",
                            count(waiting.len(), "seed")
                        ))
                        .await;
                }
                join_all(waiting.into_iter().map(|result| self.through(gate, result, output))).await;
            }
            for result in &mut done {
                result.wave = has_waves.then_some(number);
                if self.gate.is_some() && self.awaits_the_gate(result) {
                    result.reason = Some("but it has not been through the gate".into());
                    output.explain(result).await;
                }
            }
            results.append(&mut done);
        }
        for result in results.iter_mut().filter(|_| self.args.really_writes()) {
            result.changed = Some(self.journal.progress(&result.seed).effective_writes().next().is_some());
        }
        results
    }

    fn awaits_the_gate(&self, result: &SeedResult) -> bool {
        result.outcome == Outcome::Succeeded && self.journal.progress(&result.seed).stage != Stage::Passed
    }

    async fn turn_of(&self, name: &str, left_out: Option<Turn>) -> Turn {
        let progress = self.journal.progress(name);
        let is_retried = self.args.retry.iter().any(|seed| seed == name);
        match (progress.stage, left_out) {
            (Stage::Succeeded | Stage::Passed, _) if !is_retried => return Turn::Done,
            (_, Some(Turn::Excluded)) => return Turn::Excluded,
            (Stage::Started, _) if !is_retried => return Turn::Unknown,
            (_, Some(Turn::NotReached(why))) if self.args.skip_unreachable => return Turn::PassedOver(why),
            (_, Some(turn)) => return turn,
            (_, None) => {}
        }
        let Some(seed) = self.status.seed(name) else {
            return Turn::NotReached("it has left".into());
        };
        let turn = self.connect(&seed).await;
        let Some(gate) = self
            .gate
            .as_ref()
            .filter(|_| matches!(turn, Turn::Run(_)) && progress.problems_before.is_none())
        else {
            return turn;
        };
        let examine = async {
            let mut problems = gate.look(name).await?;
            // A cluster's text may hold a secret.
            for problem in &mut problems {
                problem.reason.clear();
            }
            self.journal.record(name, Event::Examined { problems })
        };
        match self.gave_up.run_until_cancelled(examine).await {
            Some(Ok(())) => turn,
            Some(Err(error)) => Turn::NotReached(format!("its health cannot be judged: {}", describe(error.as_ref()))),
            None => Turn::GivenUp,
        }
    }

    /// Once the run has stopped, the others are not waited for. The next run takes them through the gate.
    async fn through(&self, gate: &Gate, result: &mut SeedResult, output: &Output) {
        if self
            .status
            .excluded()
            .iter()
            .any(|excluded| excluded.name() == result.seed)
        {
            return;
        }
        let Closed { reason, problems } = match self
            .gave_up
            .run_until_cancelled(self.try_the_gate(gate, &result.seed))
            .await
        {
            None | Some(Ok(None)) => return,
            Some(Ok(Some(closed))) => closed,
            Some(Err(error)) => Closed {
                reason: describe(error.as_ref()),
                problems: Vec::new(),
            },
        };
        result.end(Outcome::Unhealthy, reason);
        result.new_problems = problems;
        self.count_a_failure();
        output.explain(result).await;
    }

    async fn try_the_gate(&self, gate: &Gate, seed: &str) -> anyhow::Result<Option<Closed>> {
        let connection = self.status.seed(seed).and_then(|seed| seed.connection());
        let client = connection.context("it cannot be reached")?.lasting().client().clone();
        let progress = self.journal.progress(seed);
        // A seed on which the change was undone is healthy, and says nothing for the change.
        if let Some(earlier) = &progress.versions {
            let advice = format!("pass --retry {seed} or --assume-done {seed}");
            ensure!(
                *earlier == gate::versions(&client, &progress).await?,
                "what the command wrote has been changed since; {advice}"
            );
        }
        let Err(closed) = gate.admit(seed, client.clone(), &progress).await else {
            return self.journal.record(seed, Event::PassedTheGate).map(|()| None);
        };
        if self.args.journal.is_some()
            && let Ok(versions) = gate::versions(&client, &progress).await
        {
            self.journal.record(seed, Event::GateClosed { versions })?;
        }
        Ok(Some(closed))
    }
}
