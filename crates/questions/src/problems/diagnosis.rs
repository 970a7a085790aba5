//! Keeps the facts of a fleet, and reads those that are out of date.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use seedlet_fleet_store::State;

use super::{
    Options, Problem, Sighting, Silence,
    facts::Fact,
    folding::Entry,
    grouping,
    kinds::{self, Kind, Kinds, Need, Way},
    reading::{Reader, Request},
    recent::RecentChanges,
    record::{Outdated, Record},
    rules::control_plane::LEASES,
};
use crate::{Answer, Client, Scope, fleet::Fleet};

const READS_AT_ONCE: usize = 24;
/// How often a kind that is not cached is fetched, unless the fleet is too large for that.
const FETCH_INTERVAL: Duration = Duration::from_secs(300);
const FETCHES_PER_SECOND: u32 = 50;
/// One look may ask for Pods, and their labels for more.
const MOST_LOOKS: usize = 4;
const NAMES_IN_A_NOTE: usize = 3;
const NOTHING_SELECTED: &str =
    "The selector matches no object but perhaps healthy Pods. A seed's label is seed.seedlet.dev/KEY.";

/// What was found.
#[derive(Debug, PartialEq)]
pub struct Problems {
    /// Worst first.
    pub entries: Vec<Problem>,
    /// How many more there would be without the silences.
    pub silenced: usize,
}

/// A diagnosis that is asked for again and again.
pub struct Diagnosis {
    client: Client,
    scope: Scope,
    options: Options,
    /// Whether more looks will follow, so that it is worth caching all that has objects.
    goes_on: bool,
    records: BTreeMap<String, Record>,
    kinds: Option<Kinds>,
    /// The probed kinds that have had objects.
    populated: BTreeSet<String>,
    recent: RecentChanges,
    has_selected_any: bool,
}

impl Diagnosis {
    /// One that has read nothing yet.
    pub fn new(client: &Client, scope: &Scope, options: &Options) -> Self {
        Self {
            client: client.clone(),
            scope: scope.clone(),
            options: options.clone(),
            goes_on: true,
            records: BTreeMap::new(),
            kinds: None,
            populated: BTreeSet::from(["events".into()]),
            recent: RecentChanges::default(),
            has_selected_any: false,
        }
    }

    pub(super) fn once(client: &Client, scope: &Scope, options: &Options) -> Self {
        Self {
            goes_on: false,
            ..Self::new(client, scope, options)
        }
    }

    /// Reads again all that the fleet caches, and of the rest what is due.
    pub async fn again(&mut self) -> anyhow::Result<Answer<Problems>> {
        self.records.values_mut().for_each(Record::invalidate_the_cached);
        let (fleet, _) = self.update().await?;
        Ok(self.answer(&fleet).await)
    }

    pub(super) async fn sightings(mut self) -> anyhow::Result<Answer<Vec<Sighting>>> {
        let mut all = Vec::new();
        self.update().await?;
        all.extend(self.entries().flat_map(|entry| Sighting::all(entry, true)));
        self.options.grace = Duration::ZERO;
        self.records.values_mut().for_each(Record::look_again);
        let (fleet, _) = self.update().await?;
        all.extend(self.entries().flat_map(|entry| Sighting::all(entry, false)));
        // Of those that are alike, the one that is due stays, and then the worst.
        let key = |one: &Sighting| (one.seed.clone(), one.namespace.clone(), one.owner.clone(), one.cause);
        all.sort_by_cached_key(|one| (key(one), !one.is_due, one.severity));
        all.dedup_by_key(|one| key(one));
        self.note_gaps(&fleet);
        Ok(fleet.answer(all))
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.records.values().flat_map(|record| &record.entries)
    }

    /// Without a seed, on all. Without a namespace, in all.
    pub(super) fn invalidate(&mut self, kind: &str, seed: Option<&str>, namespace: Option<&str>) {
        match seed {
            Some(seed) => self
                .records
                .get_mut(seed)
                .into_iter()
                .for_each(|record| record.invalidate(kind, namespace)),
            None => self
                .records
                .values_mut()
                .for_each(|record| record.invalidate(kind, namespace)),
        }
    }

    pub(super) fn set_silences(&mut self, silences: &[Silence]) {
        if self.options.silences != silences {
            self.options.silences = silences.into();
            self.records.values_mut().for_each(Record::look_again);
        }
    }

    pub(super) fn entries_of(&self, seed: &str) -> &[Entry] {
        self.records.get(seed).map_or(&[], |record| &record.entries)
    }

    /// Returns the fleet as it was seen, and the seeds whose entries may have changed.
    pub(super) async fn update(&mut self) -> anyhow::Result<(Fleet, BTreeSet<String>)> {
        let fleet = Fleet::open(&self.client, &self.scope).await?;
        let has_a_namespace = self.scope.namespace.is_some();
        let mut kinds = Kinds::of(&fleet.catalog, &self.options.kinds, has_a_namespace)?;
        // A history has no renewals.
        kinds
            .served
            .retain(|kind| kind.name != LEASES || !self.client.is_of_the_past());
        let names = BTreeSet::from_iter(kinds.served.iter().map(|kind| kind.name.as_str()));
        let mut before = std::mem::take(&mut self.records);
        for seed in &fleet.seeds {
            let mut record = before.remove(&seed.name).unwrap_or_default();
            record.describe(seed, has_a_namespace);
            record.keep_only(&names);
            self.records.insert(seed.name.clone(), record);
        }
        let mut changed = BTreeSet::from_iter(before.into_keys());

        let reader = Reader::new(&fleet, &kinds);
        for _ in 0..MOST_LOOKS {
            self.read(&reader, &kinds, false).await;
            self.read(&reader, &kinds, true).await;
            let now = self.client.now();
            let mut queries = Vec::new();
            let mut has_looked = false;
            for (seed, record) in self.records.iter_mut().filter(|(_, record)| record.needs_a_look(now)) {
                let wants = record.look(seed, self.scope.namespace.as_deref(), &self.options, now);
                queries.extend(wants.pods.into_iter().map(|query| (seed.clone(), query)));
                changed.insert(seed.clone());
                has_looked = true;
            }
            if !has_looked {
                break;
            }
            let reader = &reader;
            let reads = queries
                .into_iter()
                .map(|(seed, query)| async move { (reader.pods(&seed, &query).await, seed, query) });
            let mut answers = stream::iter(Vec::from_iter(reads)).buffer_unordered(READS_AT_ONCE);
            while let Some((pods, seed, query)) = answers.next().await {
                self.records.entry(seed).or_default().knowledge.pods.insert(query, pods);
            }
        }
        self.kinds = Some(kinds);
        Ok((fleet, changed))
    }

    /// Either the kinds that are judged, or those that only explain, where there is something to explain.
    async fn read(&mut self, reader: &Reader<'_>, kinds: &Kinds, context: bool) {
        let fetches = u32::try_from(self.records.len() * kinds.served.len()).unwrap_or(u32::MAX);
        let interval = FETCH_INTERVAL.max(Duration::from_secs((fetches / FETCHES_PER_SECOND).into()));
        let chosen = kinds
            .served
            .iter()
            .filter(|kind| (kind.reading.need == Need::Context) == context);
        let requests = Vec::from_iter(chosen.flat_map(|kind| self.requests(kind, interval)));
        let reads = requests
            .into_iter()
            .map(|request| async move { (reader.read(&request).await, request) });
        let mut answers = stream::iter(Vec::from_iter(reads)).buffer_unordered(READS_AT_ONCE);
        while let Some((shares, request)) = answers.next().await {
            for (seed, share) in shares {
                self.has_selected_any |= share.has_selected_any;
                if share.has_objects {
                    self.populated.insert(request.kind.name.clone());
                }
                let record = self.records.entry(seed).or_default();
                record.store(request.kind, request.namespace.as_deref(), !request.is_one_off, share);
            }
        }
    }

    fn requests<'a>(&self, kind: &'a Kind, interval: Duration) -> Vec<Request<'a>> {
        let is_cached = match kind.reading.way {
            Way::Cached => true,
            Way::Probed => self.goes_on && self.populated.contains(&kind.name),
            Way::Fetched | Way::Names => false,
        };
        let request = |seeds, namespace| Request {
            kind,
            seeds,
            namespace,
            is_one_off: !is_cached,
        };
        let matters_anyway = ["namespaces", LEASES].contains(&kind.name.as_str());
        let is_on_request = kind.reading.need == Need::Context && !matters_anyway && !self.goes_on;
        let mut whole = Vec::new();
        let mut requests = Vec::new();
        for (seed, record) in self
            .records
            .iter()
            .filter(|(_, record)| !is_on_request || record.has_suspects())
        {
            match record.outdated(kind, is_cached, interval) {
                // Within one look, nothing gets old.
                _ if !self.goes_on && record.copies.contains_key(&kind.name) => {}
                Outdated::All => whole.push(seed.clone()),
                Outdated::Namespaces(namespaces) => {
                    requests.extend(
                        namespaces
                            .into_iter()
                            .map(|namespace| request(vec![seed.clone()], Some(namespace))),
                    );
                }
            }
        }
        requests.extend((!whole.is_empty()).then(|| request(whole, None)));
        requests
    }

    pub(super) async fn answer(&mut self, fleet: &Fleet) -> Answer<Problems> {
        let note = self.note_gaps(fleet);
        let mut problems = Problems {
            entries: grouping::group(self.entries()),
            silenced: grouping::group(self.records.values().flat_map(|record| &record.silenced)).len(),
        };
        self.recent.add_to(&mut problems.entries, fleet).await;
        let mut answer = fleet.answer(problems);
        answer.notes.extend(note);
        let is_in_vain = self.scope.selects_objects() && !self.has_selected_any;
        answer.notes.extend(is_in_vain.then(|| NOTHING_SELECTED.into()));
        answer
    }

    /// Returns the note about the kinds that are no gap.
    pub(super) fn note_gaps(&self, fleet: &Fleet) -> Option<String> {
        let kinds = self.kinds.as_ref()?;
        fleet.note_pruned(|path| path.starts_with("status") || ["spec", "spec.replicas"].contains(&path));
        let unserved = |wanted| {
            kinds
                .unserved
                .iter()
                .filter(move |(_, need)| *need == wanted)
                .map(|(name, _)| *name)
        };
        if let names @ [_, ..] = &Vec::from_iter(unserved(Need::Essential))[..] {
            let reason = format!("the fleet does not serve {}; see fleet.resources", names.join(", "));
            fleet.gaps.note(None, &reason);
        }
        // Those are gaps already.
        let missing = fleet.seeds.iter().filter(|seed| seed.is_missing());
        let missing = BTreeSet::from_iter(missing.map(|seed| seed.name.as_str()));
        let mut passed_over = BTreeSet::from_iter(unserved(Need::Optional));
        for kind in &kinds.served {
            let lacks = self
                .records
                .values()
                .filter_map(|record| record.copies.get(&kind.name)?.lack.as_ref());
            for lack in lacks {
                // A refusal, or an API that is down. The other codes say that the seed, or the fleet, is in trouble.
                let is_refused = lack.state == State::NotCached
                    || (lack.state == State::Missing
                        && lack.code.is_some_and(|code| code > 401 && code != 429 && code != 507));
                match kind.reading.need {
                    Need::Context => {}
                    Need::Optional if missing.contains(lack.seed.as_str()) => {}
                    Need::Optional if is_refused => drop(passed_over.insert(&kind.name)),
                    _ => fleet.gaps.note_part(&kind.name, lack),
                }
            }
            self.note_the_unjudged(fleet, kind);
        }
        let mut passed_over = Vec::from_iter(passed_over);
        passed_over.sort_by_key(|name| kinds::rank(name));
        let names = Vec::from_iter(passed_over.iter().take(NAMES_IN_A_NOTE).copied()).join(", ");
        let more = if passed_over.len() > NAMES_IN_A_NOTE {
            ", …"
        } else {
            ""
        };
        match passed_over.len() {
            0 => None,
            1 => Some(format!(
                "1 kind could not be listed everywhere, and was not judged there: {names}."
            )),
            count => Some(format!(
                "{count} kinds could not be listed everywhere, and were not judged there: {names}{more}"
            )),
        }
    }

    fn note_the_unjudged(&self, fleet: &Fleet, kind: &Kind) {
        if kind.reading.need != Need::AskedFor {
            return;
        }
        let facts = self
            .records
            .values()
            .filter_map(|record| record.knowledge.facts.get(&kind.name));
        let count = facts
            .flat_map(BTreeMap::values)
            .flatten()
            .filter(|fact| matches!(fact, Fact::Unjudged))
            .count();
        if count > 0 {
            let reason = format!(
                "{}: {count} could not be judged, since their status says nothing of their health",
                kind.name
            );
            fleet.gaps.note(None, &reason);
        }
    }
}
