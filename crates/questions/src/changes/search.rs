//! The changes of one kind: from the history, and before that from the objects.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::{SeedCoverage, past::RecordedSpan};

use super::{Change, Options};
use crate::{
    compare::Differ,
    fleet::{Fleet, List, SEED_LABEL},
};

pub struct Search<'a> {
    pub fleet: &'a Fleet,
    pub options: &'a Options,
    pub namespace: Option<&'a str>,
    /// A label selector for the objects.
    pub labels: String,
    /// Set to search just this one.
    pub seed: Option<&'a str>,
}

/// One kind, while it is searched.
pub(super) struct Target<'a> {
    pub list: List<'a>,
    pub differ: Differ<'a>,
    /// For each seed that has a history of it.
    pub recorded: HashMap<String, RecordedSpan>,
}

#[derive(Default)]
pub struct Found {
    pub changes: Vec<Change>,
    pub lacks: Vec<SeedCoverage>,
    /// Whether the history does not cover all.
    pub is_inferred: bool,
}

/// A refusal, or an API that is down. The other codes say that the seed, or the fleet, is in trouble.
pub fn is_refusal(code: Option<u16>) -> bool {
    code.is_some_and(|code| matches!(code, 403..=405))
}

impl<'a> Search<'a> {
    pub fn of_the_scope(fleet: &'a Fleet, options: &'a Options) -> Self {
        Self {
            fleet,
            options,
            namespace: fleet.scope.namespace.as_deref(),
            labels: fleet.scope.selector.to_string(),
            seed: None,
        }
    }

    pub async fn kind(&self, resource: &Resource, name: Option<&str>) -> anyhow::Result<Found> {
        let list = self.list(resource, &self.labels);
        let mut target = Target {
            list: name.iter().fold(list, |list, name| list.named(name)),
            differ: Differ::new(resource, self.options.with_derived),
            recorded: HashMap::new(),
        };
        let mut found = Found::default();
        self.read_the_history(&mut target, &mut found).await?;
        let seeds = self.fleet.seeds.iter().filter(|seed| !seed.is_asleep());
        let mut seeds = seeds.filter(|seed| self.seed.is_none_or(|only| only == seed.name));
        found.is_inferred = seeds.any(|seed| {
            target.recorded.get(&seed.name).is_none_or(|span| {
                self.options.since < span.since || span.until.as_second() < self.options.until.as_second()
            })
        });
        if found.is_inferred {
            let recorded = std::mem::take(&mut found.changes);
            self.infer(&target, &mut found).await?;
            // Both may tell of the second in which the history begins.
            let key = |one: &Change| {
                (
                    one.seeds.clone(),
                    one.namespace.clone(),
                    one.name.clone(),
                    one.action,
                    one.time.as_second(),
                )
            };
            let known = BTreeSet::from_iter(recorded.iter().map(key));
            found.changes.retain(|inferred| !known.contains(&key(inferred)));
            found.changes.extend(recorded);
        }
        Ok(found)
    }

    pub fn list<'b>(&'b self, resource: &'b Resource, labels: &str) -> List<'b> {
        let of_the_seed = self.seed.map(|seed| format!("{SEED_LABEL}={seed}"));
        List {
            namespace: self.namespace,
            labels: crate::fleet::both(labels, &of_the_seed.unwrap_or_default()),
            is_aside: true,
            is_one_off: true,
            ..List::of(resource)
        }
    }

    /// Whether a time is asked about, and lies outside the seed's history. Objects have their times in whole seconds.
    pub(super) fn is_unrecorded(&self, target: &Target, seed: &str, time: Timestamp) -> bool {
        let is_outside =
            |span: &RecordedSpan| !(span.since.as_second() + 1..span.until.as_second()).contains(&time.as_second());
        let Options { since, until, .. } = self.options;
        (since.as_second()..=until.as_second()).contains(&time.as_second())
            && target.recorded.get(seed).is_none_or(is_outside)
    }
}
