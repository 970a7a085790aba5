//! Across seeds: from entries to one problem for each cause and owner.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Cause, Severity, facts::Finding, folding::Entry};
use crate::changes::Change;

/// One entry of the answer. Its texts are the seeds' own, and may hold any character.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    /// What is wrong.
    pub cause: Cause,
    /// The worst of it and its effects, on any seed.
    pub severity: Severity,
    /// Such as `Deployment/cart`, or `Nodes`.
    pub owner: String,
    /// The owner's namespace.
    pub namespace: Option<String>,
    /// How many objects have it.
    pub count: usize,
    /// Where they are.
    pub seeds: BTreeSet<String>,
    /// The earliest that one of them shows.
    pub since: Option<Timestamp>,
    /// What the example says.
    pub reason: String,
    /// How the example's workload fares on its seed: `0 of 2 ready`.
    pub impact: Option<String>,
    /// The latest Warning Event about the example.
    pub event: Option<String>,
    /// One of the worst, and of those the one with the latest Event.
    pub example: Example,
    /// What follows from it, worst first. These have no effects of their own.
    pub effects: Vec<Problem>,
    /// On the example's seed, to the owners and what they refer to, shortly before it began. Newest first.
    #[serde(default)]
    pub changes: Vec<Change>,
}

/// One object.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Example {
    /// Its seed.
    pub seed: String,
    /// Such as `Pod`.
    pub kind: String,
    /// As kubectl knows it: `pods`, or `deployments.apps`.
    pub resource: String,
    /// Its namespace.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
}

/// A finding on its seed, with its effects.
#[derive(Clone, Copy)]
struct Case<'a> {
    seed: &'a str,
    finding: &'a Finding,
    effects: &'a [Finding],
}

impl Case<'_> {
    fn severity(&self) -> Severity {
        let of_effects = self.effects.iter().map(|effect| effect.symptom.severity);
        of_effects.fold(self.finding.symptom.severity, Severity::min)
    }
}

pub fn group<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<Problem> {
    group_cases(entries.map(|entry| Case {
        seed: &entry.seed,
        finding: &entry.cause,
        effects: &entry.effects,
    }))
}

fn group_cases<'a>(cases: impl IntoIterator<Item = Case<'a>>) -> Vec<Problem> {
    let mut groups = BTreeMap::<_, Vec<Case>>::new();
    for case in cases {
        let Finding {
            symptom, key, owner, ..
        } = case.finding;
        groups
            .entry((symptom.cause, &key.namespace, owner))
            .or_default()
            .push(case);
    }
    let mut problems = Vec::from_iter(groups.values().filter_map(|cases| sum_up(cases)));
    problems.sort_by_key(Problem::rank);
    problems
}

/// Joins the problems that were grouped for each seed and namespace.
pub fn merge(mut parts: Vec<Problem>) -> Vec<Problem> {
    parts.sort_by_key(|part| part.severity);
    let mut merged = BTreeMap::<_, Problem>::new();
    for part in parts {
        let key = (part.cause, part.namespace.clone(), part.owner.clone());
        let Some(whole) = merged.get_mut(&key) else {
            merged.insert(key, part);
            continue;
        };
        // A cause is repeated in each namespace where it has effects.
        if !whole.seeds.is_superset(&part.seeds) {
            whole.count += part.count;
        }
        whole.seeds.extend(part.seeds);
        whole.since = whole.since.into_iter().chain(part.since).min();
        whole.effects.extend(part.effects);
    }
    let mut problems = Vec::from_iter(merged.into_values());
    for problem in &mut problems {
        problem.effects = merge(std::mem::take(&mut problem.effects));
    }
    problems.sort_by_key(Problem::rank);
    problems
}

impl Problem {
    fn rank(&self) -> (Severity, Cause, Reverse<usize>) {
        (self.severity, self.cause, Reverse(self.count))
    }
}

fn sum_up(cases: &[Case]) -> Option<Problem> {
    let latest_event = |case: &Case| case.finding.event.as_ref().map(|(at, _)| *at);
    let worst = cases
        .iter()
        .min_by_key(|case| (case.severity(), Reverse(latest_event(case))))?;
    let Finding {
        key,
        owner,
        subject,
        symptom,
        impact,
        event,
        ..
    } = worst.finding;
    let effects = cases.iter().flat_map(|case| {
        case.effects.iter().map(|finding| Case {
            seed: case.seed,
            finding,
            effects: &[],
        })
    });
    let unless_empty = |namespace: &String| Some(namespace.clone()).filter(|namespace| !namespace.is_empty());
    Some(Problem {
        cause: symptom.cause,
        severity: worst.severity(),
        owner: owner.clone(),
        namespace: unless_empty(&key.namespace),
        count: cases.len(),
        seeds: cases.iter().map(|case| case.seed.into()).collect(),
        since: cases.iter().filter_map(|case| case.finding.symptom.since).min(),
        reason: symptom.reason.clone(),
        impact: impact.map(|(ready, wanted)| format!("{ready} of {wanted} ready")),
        event: event.clone().map(|(_, text)| text),
        example: Example {
            seed: worst.seed.into(),
            kind: subject.kind.clone(),
            resource: subject.key.resource.clone(),
            namespace: unless_empty(&subject.key.namespace),
            name: subject.key.name.clone(),
        },
        effects: group_cases(Vec::from_iter(effects)),
        changes: Vec::new(),
    })
}
