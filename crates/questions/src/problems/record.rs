//! One seed within a diagnosis: what is known of it, how old that is, and what follows from it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::{SeedCoverage, roster_resource};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Cause, Options,
    clock::Clock,
    cluster::{Cluster, Knowledge, Wants},
    facts::{Fact, Key, Subject, Symptom},
    folding::{self, Entry},
    kinds::Kind,
    object::{Object, time},
    reading::Share,
    rules::{self, control_plane, gardener},
    silence,
};
use crate::fleet::{Seed, text};

/// No watch tells of a change in a kind that is fetched. One with a problem is fetched this often.
const WHILE_IT_LASTS: Duration = Duration::from_secs(6);
const AFTER_A_FAILURE: Duration = Duration::from_secs(30);
const FOR_LEASES: Duration = Duration::from_secs(30);
/// For more namespaces, the whole kind is read again.
const MOST_NAMESPACES: usize = 8;

#[derive(Default)]
pub struct Record {
    pub knowledge: Knowledge,
    /// By kind.
    pub copies: HashMap<String, Standing>,
    pub entries: Vec<Entry>,
    pub silenced: Vec<Entry>,
    /// Its object in the roster.
    described: Value,
    /// When its entries are next to be made.
    next_look: Timestamp,
}

/// How the facts of one kind stand.
pub struct Standing {
    pub lack: Option<SeedCoverage>,
    is_cached: bool,
    read: Instant,
    /// The namespaces that have been read since, and when.
    confirmed: HashMap<String, Instant>,
    outdated: Outdated,
}

#[derive(Clone, PartialEq)]
pub enum Outdated {
    Namespaces(BTreeSet<String>),
    All,
}

impl Record {
    /// Takes in what the roster says. A seed that has been away is read afresh.
    pub fn describe(&mut self, seed: &Seed, has_a_namespace: bool) {
        let tell_apart = |object: &Value| (object["metadata"]["uid"].clone(), object["status"]["phase"].clone());
        if seed.object == self.described {
            return;
        }
        if tell_apart(&seed.object) != tell_apart(&self.described) {
            self.copies.values_mut().for_each(|copy| copy.outdated = Outdated::All);
        }
        self.described.clone_from(&seed.object);
        let facts = facts_of_the_seed(seed, has_a_namespace);
        self.knowledge
            .facts
            .insert(roster_resource().qualified_name(), [(String::new(), facts)].into());
        self.look_again();
    }

    /// Without a namespace, all of the kind.
    pub fn invalidate(&mut self, kind: &str, namespace: Option<&str>) {
        let Some(copy) = self.copies.get_mut(kind) else { return };
        match (&mut copy.outdated, namespace) {
            (Outdated::Namespaces(known), Some(namespace))
                if !namespace.is_empty() && known.len() < MOST_NAMESPACES =>
            {
                known.insert(namespace.into());
            }
            _ => copy.outdated = Outdated::All,
        }
    }

    pub fn invalidate_the_cached(&mut self) {
        let cached = self.copies.values_mut().filter(|copy| copy.is_cached);
        cached.for_each(|copy| copy.outdated = Outdated::All);
    }

    /// `interval` is how often what is not cached is fetched.
    pub fn outdated(&self, kind: &Kind, is_cached: bool, interval: Duration) -> Outdated {
        let Some(copy) = self.copies.get(&kind.name).filter(|copy| copy.is_cached == is_cached) else {
            return Outdated::All;
        };
        let lifetime = match &copy.lack {
            Some(lack) if lack.code != Some(403) => AFTER_A_FAILURE,
            _ if is_cached => Duration::MAX,
            None if kind.name == control_plane::LEASES => FOR_LEASES.max(interval / 10),
            _ => interval,
        };
        if copy.read.elapsed() >= lifetime {
            return Outdated::All;
        }
        copy.outdated.clone()
    }

    pub fn store(&mut self, kind: &Kind, namespace: Option<&str>, is_cached: bool, mut share: Share) {
        let Knowledge {
            facts,
            whole,
            pods,
            leases_read,
        } = &mut self.knowledge;
        let name = &kind.name;
        if share.lack.is_some() {
            whole.remove(name);
        }
        if let (Some(namespace), Some(copy)) = (namespace, self.copies.get_mut(name)) {
            let of_the_kind = facts.entry(name.clone()).or_default();
            of_the_kind.remove(namespace);
            of_the_kind.append(&mut share.facts);
            copy.confirmed.insert(namespace.into(), Instant::now());
            copy.lack = share.lack.or(copy.lack.take());
            if let Outdated::Namespaces(known) = &mut copy.outdated {
                known.remove(namespace);
            }
        } else {
            whole.extend(share.lack.is_none().then(|| name.clone()));
            facts.remove(name);
            facts.extend((!share.facts.is_empty()).then(|| (name.clone(), share.facts)));
            let copy = Standing {
                lack: share.lack,
                is_cached,
                read: Instant::now(),
                confirmed: HashMap::new(),
                outdated: Outdated::Namespaces(BTreeSet::new()),
            };
            self.copies.insert(name.clone(), copy);
        }
        if name == "pods" {
            pods.retain(|(theirs, _), _| namespace.is_some_and(|namespace| namespace != theirs));
        }
        if name == control_plane::LEASES {
            *leases_read = Timestamp::now();
        }
        self.look_again();
    }

    /// Drops what it has of kinds that are no longer served.
    pub fn keep_only(&mut self, kinds: &BTreeSet<&str>) {
        for (name, _) in self.copies.extract_if(|name, _| !kinds.contains(name.as_str())) {
            self.knowledge.facts.remove(&name);
            self.knowledge.whole.remove(&name);
            self.next_look = Timestamp::MIN;
        }
    }

    pub fn look_again(&mut self) {
        self.next_look = Timestamp::MIN;
    }

    pub fn needs_a_look(&self, now: Timestamp) -> bool {
        self.next_look <= now
    }

    /// Makes its entries. They are final if no Pod is wanted, and nothing has been invalidated.
    pub fn look(&mut self, seed: &str, namespace: Option<&str>, options: &Options, now: Timestamp) -> Wants {
        let clock = Clock::new(now, options.grace);
        let cluster = Cluster::new(&self.knowledge, namespace, &clock);
        let entries = folding::fold(seed, rules::findings(&cluster), &clock);
        (self.entries, self.silenced) = silence::apply(entries, &options.silences, &clock);
        let mut wants = cluster.into_wants();
        self.next_look = if wants.pods.is_empty() {
            clock.next_change()
        } else {
            Timestamp::MIN
        };

        let shown = self
            .entries
            .iter()
            .flat_map(Entry::findings)
            .map(|finding| &finding.subject.key);
        wants
            .missed
            .extend(shown.map(|key| (key.resource.clone(), key.namespace.clone())));
        for (kind, namespace) in &wants.missed {
            let Some(copy) = self.copies.get(kind).filter(|copy| !copy.is_cached) else {
                continue;
            };
            self.next_look = self.next_look.min(now + WHILE_IT_LASTS);
            if copy.confirmed.get(namespace).unwrap_or(&copy.read).elapsed() >= WHILE_IT_LASTS {
                self.invalidate(kind, Some(namespace.as_str()).filter(|_| kind != control_plane::LEASES));
            }
        }
        wants
    }

    /// Whether anything is wrong, or about to be, that other kinds may explain.
    pub fn has_suspects(&self) -> bool {
        self.knowledge.all().any(|fact| match fact {
            Fact::Symptom(..)
            | Fact::Pod(_)
            | Fact::Claim(_)
            | Fact::Budget(_)
            | Fact::Route(..)
            | Fact::Service(_) => true,
            Fact::Workload(workload) => workload.lacks_pods.is_some(),
            _ => false,
        })
    }
}

/// That it is unreachable, and what its inventory says of its health.
fn facts_of_the_seed(seed: &Seed, has_a_namespace: bool) -> Vec<Fact> {
    let roster = roster_resource();
    let subject = |kind: &str, owner: String, is_selected| {
        Arc::new(Subject {
            key: Key::new(&roster.qualified_name(), "", &seed.name),
            kind: kind.into(),
            uid: String::new(),
            owner,
            is_selected,
        })
    };
    let status = &seed.object["status"];
    let mut facts = Vec::new();
    if seed.phase() == "Unreachable" {
        let symptom = Symptom::new(Cause::SeedUnreachable, time(&status["since"]), seed.reason());
        facts.push(Fact::Symptom(subject("Seed", "Seeds".into(), true), symptom.critical()));
    }
    let listed = &status["inventory"];
    if let Ok(mut object) = <Object as serde::Deserialize>::deserialize(listed) {
        let kind = text(&listed["kind"]);
        object.resource = Arc::new(Resource {
            kind: kind.into(),
            ..roster.clone()
        });
        for fact in gardener::observe(&object) {
            if let Fact::Symptom(_, symptom) = fact {
                let owner = format!("{kind}/{}", object.metadata.name);
                facts.push(Fact::Symptom(subject(kind, owner, !has_a_namespace), symptom));
            }
        }
    }
    facts
}
