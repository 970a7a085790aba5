//! A diagnosis that stays current beside a store, and is served from it.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    mem::Discriminant,
    time::Duration,
};

use futures::FutureExt;
use seedlet_fleet_store::{Coverage, Event, ProblemBoard, Read, SeedCoverage, Selection, State, Store, Watch};
use seedlet_text::describe;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{Diagnosis, Options, Silence, rules::control_plane::LEASES, served};
use crate::{Client, Scope};

const INTERVAL: Duration = Duration::from_secs(3);
/// However busy the fleet is, the diagnosis leaves this much of the time to others, up to the longest rest.
const REST_PER_WORK: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(8);

/// Keeps `problems.fleet.seedlet.dev` current. It reads again only the namespaces in which something has changed.
pub struct Monitor {
    store: Store,
    board: ProblemBoard,
    client: Client,
    scope: Scope,
    options: Options,
    silences: Silences,
}

/// See [`Monitor::silences`].
pub type Silences = watch::Sender<Vec<Silence>>;

/// When a [`Monitor`] works.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    /// From its start.
    Always,
    /// While somebody reads the problems.
    OnDemand,
}

/// The diagnosis, and how far it has followed each collection.
struct Following {
    diagnosis: Diagnosis,
    /// By kind and version.
    collections: HashMap<(String, String), Followed>,
}

struct Followed {
    watch: Watch,
    /// By seed. No event tells that a seed has become stale.
    gaps: BTreeMap<String, Discriminant<State>>,
}

impl Monitor {
    /// Has the store offer the kind. `client` must lead to the same store, and cache on demand.
    pub fn new(store: &Store, client: Client, scope: Scope, options: Options) -> Self {
        Self {
            store: store.clone(),
            board: store.offer_problems(),
            client,
            scope: Scope {
                with_aliases: true,
                ..scope
            },
            silences: Silences::new(options.silences.clone()),
            options,
        }
    }

    /// A handle by which to replace those of its options.
    pub fn silences(&self) -> Silences {
        self.silences.clone()
    }

    /// Runs for ever.
    pub async fn run(self, schedule: Schedule) -> Infallible {
        loop {
            if schedule == Schedule::OnDemand {
                self.board.asked_for().await;
            }
            self.follow_while(|| schedule == Schedule::Always || self.board.is_in_use())
                .await;
            self.board.set_coverage(None);
        }
    }

    async fn follow_while(&self, is_wanted: impl Fn() -> bool) {
        let mut following = Following {
            diagnosis: Diagnosis::new(&self.client, &self.scope, &self.options),
            collections: HashMap::new(),
        };
        while is_wanted() {
            let began = Instant::now();
            following.diagnosis.set_silences(&self.silences.borrow());
            following.take_in_changes(&self.store);
            let coverage = self
                .update(&mut following.diagnosis)
                .await
                .unwrap_or_else(|error| Coverage {
                    inventory: vec![format!("the diagnosis is out of date: {}", describe(error.as_ref()))],
                    ..Coverage::default()
                });
            self.board.set_coverage(Some(coverage));
            sleep((began.elapsed() * REST_PER_WORK).clamp(INTERVAL, LONGEST_REST)).await;
        }
    }

    async fn update(&self, diagnosis: &mut Diagnosis) -> anyhow::Result<Coverage> {
        self.board.keep_only_present_seeds();
        if self.store.seeds().is_empty() {
            return Ok(Coverage::default());
        }
        let (fleet, changed) = diagnosis.update().await?;
        for seed in changed {
            self.board.set(&seed, &served::objects(diagnosis.entries_of(&seed)));
        }
        let mut coverage = Coverage {
            notes: Vec::from_iter(diagnosis.note_gaps(&fleet)),
            ..Coverage::default()
        };
        coverage.extend(
            fleet
                .seeds
                .iter()
                .map(|seed| SeedCoverage::new(&seed.name, State::Current, "")),
        );
        for gap in fleet.gaps.all() {
            match gap.seed {
                Some(seed) => coverage.add(SeedCoverage::new(&seed, State::Partial, gap.reason)),
                None => coverage.inventory.push(gap.reason),
            }
        }
        Ok(coverage)
    }
}

impl Following {
    fn take_in_changes(&mut self, store: &Store) {
        let mut before = std::mem::take(&mut self.collections);
        let all = Selection::default();
        for collection in store.collections() {
            let kind = collection.resource().qualified_name();
            // They change every second.
            if kind == LEASES {
                continue;
            }
            let key = (kind.clone(), collection.resource().version.clone());
            let gaps = store.gaps(&collection, &all).into_iter();
            let gaps = BTreeMap::from_iter(gaps.map(|gap| (gap.seed, std::mem::discriminant(&gap.state))));
            let watch = before
                .remove(&key)
                .and_then(|followed| self.catch_up(&kind, followed, &gaps));
            let watch = watch.or_else(|| {
                self.diagnosis.invalidate(&kind, None, None);
                let now = collection.page(&all, &Read::Latest, Some(0)).ok()?.version;
                collection.watch(all.clone(), now).ok()
            });
            self.collections
                .extend(watch.map(|watch| (key, Followed { watch, gaps })));
        }
        for (kind, _) in before.keys() {
            self.diagnosis.invalidate(kind, None, None);
        }
    }

    /// None if changes were missed.
    fn catch_up(
        &mut self,
        kind: &str,
        mut followed: Followed,
        gaps: &BTreeMap<String, Discriminant<State>>,
    ) -> Option<Watch> {
        for seed in gaps
            .keys()
            .chain(followed.gaps.keys())
            .filter(|seed| gaps.get(*seed) != followed.gaps.get(*seed))
        {
            self.diagnosis.invalidate(kind, Some(seed), None);
        }
        while let Some(events) = tokio::task::unconstrained(followed.watch.next()).now_or_never() {
            for Event::Added(object) | Event::Modified(object) | Event::Deleted(object, _) in events.ok()? {
                self.diagnosis
                    .invalidate(kind, Some(object.seed()), Some(object.namespace()));
            }
        }
        Some(followed.watch)
    }
}
