//! On one seed: from findings to entries, each a cause with its effects.

use std::collections::{BTreeMap, HashMap};

use super::{
    Cause,
    clock::Clock,
    facts::{Finding, Key},
};

/// No real chain of causes is longer, and a cycle must end.
const LONGEST_CHAIN: usize = 8;

#[derive(Clone)]
pub struct Entry {
    pub seed: String,
    pub cause: Finding,
    pub effects: Vec<Finding>,
}

impl Entry {
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        std::iter::once(&self.cause).chain(&self.effects)
    }

    /// A grace period holds only while nothing else is known: once a cause or one effect is due, all are.
    pub fn is_due(&self, clock: &Clock) -> bool {
        self.findings().any(|finding| clock.is_due(&finding.symptom))
    }
}

pub fn fold(seed: &str, mut findings: Vec<Finding>, clock: &Clock) -> Vec<Entry> {
    // One object has one finding, the gravest. But two things can be wrong with a Service, or a seed.
    findings.sort_by_cached_key(|Finding { symptom, subject, .. }| {
        (
            !clock.is_due(symptom),
            !subject.is_selected,
            symptom.severity,
            symptom.cause,
        )
    });
    let mut seen = std::collections::HashSet::new();
    let stands_apart = |finding: &Finding| matches!(finding.symptom.cause, Cause::NoAddress | Cause::SeedUnreachable);
    let mut is_new = |finding: &Finding| seen.insert((finding.key.clone(), stands_apart(finding)));
    let repeated = Vec::from_iter(findings.extract_if(.., |finding| !is_new(finding)));
    // The others that need what is missing are its effects.
    let is_a_witness = |one: &Finding| one.symptom.cause == Cause::MissingReference && one.key != one.subject.key;
    let as_an_effect = |one: Finding| Finding::new(&one.subject, one.symptom).because(Some(one.key));
    findings.extend(
        repeated
            .into_iter()
            .filter(is_a_witness)
            .map(as_an_effect)
            .filter(is_new),
    );

    let places: HashMap<&Key, usize> = findings
        .iter()
        .map(|finding| &finding.key)
        .zip(0..findings.len())
        .rev()
        .collect();
    let root = |place: usize| {
        let above = |place: &usize| places.get(findings[*place].because.as_ref()?).copied();
        let chain = Vec::from_iter(std::iter::successors(Some(place), above).take(LONGEST_CHAIN));
        chain
            .last()
            .copied()
            .filter(|_| chain.len() < LONGEST_CHAIN)
            .unwrap_or(place)
    };
    let mut effects = BTreeMap::<usize, Vec<Finding>>::new();
    for (place, finding) in findings.iter().enumerate() {
        let root = root(place);
        let of_the_root = effects.entry(root).or_default();
        of_the_root.extend((root != place && finding.subject.is_selected).then(|| finding.clone()));
    }
    let entries = effects.into_iter().map(|(root, effects)| Entry {
        seed: seed.into(),
        cause: findings[root].clone(),
        effects,
    });
    // Without the control plane, the status of what is asked for is frozen.
    let matters = |finding: &Finding| finding.subject.is_selected || finding.symptom.cause == Cause::ControlPlaneDown;
    let is_asked_for = |entry: &Entry| entry.findings().any(matters);
    entries
        .filter(|entry| is_asked_for(entry) && entry.is_due(clock))
        .collect()
}
