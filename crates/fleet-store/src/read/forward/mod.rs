//! What the cache cannot answer is fetched from the seeds into a collection of its own, for one reader.
//!
//! It goes through the same rules and redaction as the cache, so it can show nothing that the cache could not.

mod fetch;
mod targets;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use seedlet_client_map::discovery::Resource;
use seedlet_supervisor::status::Phase;
use seedlet_watch::Step;

use self::fetch::Outcome;
use crate::{
    Collection, Rule, Selection, Store, intake::sink::Intake, member::Part, read::contributions::Contributions,
};

const SEEDS_AT_ONCE: usize = 32;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// All forwarded answers together may take a quarter of the budget, and at least this.
const LEAST_ROOM: usize = 16 << 20;
const HISTORY_BYTES: usize = 2 << 20;

/// What to fetch.
pub struct ForwardRequest {
    /// The resource, at the version that the reader wants.
    pub resource: Resource,
    /// Its seeds and namespace count here. The rest is for the reader to apply.
    pub selection: Selection,
    /// The terms of a field selector for the seeds to apply, each with its field.
    pub fields: Vec<(String, String)>,
    /// How much.
    pub wanted: Wanted,
    /// Whether a kind that no rule names may be fetched.
    pub on_demand: bool,
}

/// How much a forwarded request asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    /// Whole objects.
    List,
    /// A list of metadata, without annotations.
    Metadata,
    /// The one object that the selection names.
    Object,
    /// That object's `scale`.
    Scale,
}

/// Why there is no forwarded answer.
#[derive(Debug, thiserror::Error)]
pub enum ForwardError {
    /// The answer could show what a rule leaves out.
    #[error("{0}")]
    Withheld(String),
    /// It takes too much memory.
    #[error("the forwarded answers would take more than {} MiB", .0 >> 20)]
    TooLarge(usize),
}

/// Some objects, fresh from their seeds.
pub struct Forwarded {
    /// The objects.
    pub collection: Collection,
    /// The seeds that they come from.
    pub contributions: Contributions,
    /// If every seed that was asked refused alike, the status and what the first said.
    pub refusal: Option<(u16, String)>,
    store: Store,
    /// The lists, which go on as watches if they are polled again.
    lists: Vec<(Intake, BoxStream<'static, Step>)>,
    preconditions: Preconditions,
}

/// A forwarded answer holds for as long as these do.
struct Preconditions {
    rules: Vec<Arc<Rule>>,
    seeds: Vec<(Arc<seedlet_supervisor::Seed>, bool)>,
}

impl Store {
    /// Asks the seeds, under the rules that hold for the cache.
    pub async fn forward(&self, request: &ForwardRequest) -> Result<Forwarded, ForwardError> {
        let preconditions = Preconditions::of(self);
        let mut contributions = Contributions::default();
        let sources = targets::sources(self, &preconditions.rules, request, &mut contributions)?;
        let collection = Collection::new(
            request.answer_resource(),
            self.0.clock.clone(),
            self.settings().log_capacity,
        );
        self.0.forwarded.lock().push(Arc::downgrade(&collection.0));

        let mut forwarded = Forwarded {
            collection: collection.clone(),
            contributions,
            refusal: None,
            store: self.clone(),
            lists: Vec::new(),
            preconditions,
        };
        let fetches: Vec<_> = sources
            .into_iter()
            .map(|source| source.fetch(self, request, &collection))
            .collect();
        let mut outcomes = stream::iter(fetches).buffered(SEEDS_AT_ONCE);
        let mut refusals = Vec::new();
        while let Some((seed, outcome)) = outcomes.next().await {
            match outcome? {
                Outcome::Answered(intake, watch) => forwarded.add(&seed, *intake, watch),
                Outcome::Failed(gap, said) => {
                    refusals.extend(gap.code.zip(said));
                    forwarded.contributions.coverage.add(gap);
                }
            }
        }
        let is_unanimous = refusals.iter().all(|(code, _)| *code == refusals[0].0);
        // In one seed's view, a refusal in any namespace is that seed's answer.
        if is_unanimous && (!forwarded.contributions.is_answered || request.selection.seed.is_some()) {
            forwarded.refusal = refusals.into_iter().next();
        }
        Ok(forwarded)
    }

    fn check_room_for_forwarded(&self) -> Result<(), ForwardError> {
        let room = (self.settings().on_demand.budget / 4).max(LEAST_ROOM);
        let mut forwarded = self.0.forwarded.lock();
        forwarded.retain(|forwarded| forwarded.strong_count() > 0);
        let used: usize = forwarded
            .iter()
            .filter_map(Weak::upgrade)
            .map(|one| Collection(one).usage().present)
            .sum();
        if used > room {
            Err(ForwardError::TooLarge(room))
        } else {
            Ok(())
        }
    }
}

impl ForwardRequest {
    fn answer_resource(&self) -> Resource {
        let mut resource = self.resource.clone();
        if let Some(scale) = self
            .resource
            .subresources
            .iter()
            .find(|below| self.wanted == Wanted::Scale && below.name == "scale")
        {
            resource.group.clone_from(&scale.group);
            resource.version.clone_from(&scale.version);
            resource.kind.clone_from(&scale.kind);
        }
        resource
    }
}

impl Preconditions {
    fn of(store: &Store) -> Self {
        let is_up = |phase| matches!(phase, Phase::Running | Phase::Degraded);
        let members = store.members();
        let seeds = members
            .iter()
            .map(|member| (member.handle.description(), is_up(member.handle.phase().0)));
        Self {
            rules: store.0.desired.borrow().rules.clone(),
            seeds: seeds.collect(),
        }
    }

    /// A description changes with each heartbeat of a Gardener Seed, so only what selects seeds is compared.
    fn hold(&self, store: &Store) -> bool {
        let now = Self::of(store);
        let key = |(seed, is_up): &(Arc<seedlet_supervisor::Seed>, bool)| {
            (
                seed.name().to_owned(),
                seed.uid().to_owned(),
                seed.labels().clone(),
                *is_up,
            )
        };
        self.rules == now.rules && self.seeds.iter().map(key).eq(now.seeds.iter().map(key))
    }
}

impl Forwarded {
    fn add(&mut self, seed: &str, intake: Intake, watch: Option<BoxStream<'static, Step>>) {
        let mut part = Part::default();
        part.note_traits(&intake);
        self.contributions.add(seed, &part);
        self.lists.extend(watch.map(|watch| (intake, watch)));
    }

    /// Whether it was cut by the rules that hold now.
    pub fn has_current_rules(&self) -> bool {
        self.store.0.desired.borrow().rules == self.preconditions.rules
    }

    /// Keeps the collection current. Once that fails, or the seeds or rules change, it closes the collection.
    pub async fn follow(self) {
        let Self {
            collection,
            store,
            lists,
            preconditions,
            ..
        } = self;
        let (mut intakes, watches): (Vec<_>, Vec<_>) = lists.into_iter().unzip();
        let numbered = watches
            .into_iter()
            .enumerate()
            .map(|(index, watch)| watch.map(move |step| (index, step)));
        let mut steps = stream::select_all(numbered);
        let mut checks = tokio::time::interval(CHECK_INTERVAL);
        loop {
            tokio::select! {
                biased;
                _ = checks.tick() => {
                    collection.forget_the_past();
                    if !preconditions.hold(&store) {
                        break;
                    }
                }
                Some((index, step)) = steps.next() => {
                    let has_new_rules = store.0.desired.borrow().rules != preconditions.rules;
                    if matches!(step, Step::Stale(_)) || has_new_rules || store.check_room_for_forwarded().is_err() {
                        break;
                    }
                    intakes[index].take_in(step);
                    collection.shrink_history_to(HISTORY_BYTES);
                }
            }
        }
        collection.close();
    }
}
