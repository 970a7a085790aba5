//! One seed's entries as objects of `problems.fleet.seedlet.dev`.

use std::collections::BTreeMap;

use seedlet_client_map::discovery::{Catalog, Served};
use seedlet_fleet_store::{CAUSE_LABEL, SEVERITY_LABEL, problem_resource};
use seedlet_text::stable_hash;
use serde_json::{Value, json};

use super::{
    Problem, Problems,
    folding::Entry,
    grouping::{group, merge},
};
use crate::{
    Answer,
    fleet::{Fleet, List},
};

/// As for the Events of cluster-scoped objects.
const FOR_THE_CLUSTER: &str = "default";

/// Whether a fleet serves its own diagnosis, and not the objects that we would need for ours.
pub fn is_all_there_is(catalog: &Catalog) -> bool {
    let serves = |name: &str| matches!(catalog.resolve(name), Served::Yes(_));
    !serves("pods") && serves(&problem_resource().qualified_name())
}

/// The diagnosis of a daemon.
pub async fn read(fleet: &Fleet) -> anyhow::Result<Answer<Problems>> {
    let mut parts = Vec::new();
    let take = |mut object: Value| parts.push(serde_json::from_value(object["status"].take()));
    let coverage = fleet.objects(&List::of(&problem_resource()), take).await?;
    let mut answer = fleet.answer(Problems {
        entries: merge(parts.into_iter().collect::<Result<_, _>>()?),
        silenced: 0,
    });
    answer.notes.extend(coverage.notes);
    answer
        .notes
        .push("This is the fleet's own diagnosis, with its grace period and silences.".into());
    Ok(answer)
}

/// An entry is shown in each namespace where it has effects, with those. So `-n shop` shows the Node that took it down.
pub fn objects(entries: &[Entry]) -> Vec<Value> {
    let mut by_namespace = BTreeMap::<&str, Vec<Entry>>::new();
    for entry in entries {
        let place = |namespace| {
            Some(namespace)
                .filter(|name: &&str| !name.is_empty())
                .unwrap_or(FOR_THE_CLUSTER)
        };
        let mut effects = BTreeMap::<&str, Vec<_>>::new();
        for effect in &entry.effects {
            effects
                .entry(place(&effect.key.namespace))
                .or_default()
                .push(effect.clone());
        }
        if effects.is_empty() {
            effects.insert(place(&entry.cause.key.namespace), Vec::new());
        }
        for (namespace, effects) in effects {
            let (seed, cause) = (entry.seed.clone(), entry.cause.clone());
            by_namespace
                .entry(namespace)
                .or_default()
                .push(Entry { seed, cause, effects });
        }
    }
    let of_a_namespace = |(namespace, entries): (&str, Vec<Entry>)| {
        Vec::from_iter(group(entries.iter()).iter().map(|problem| object(namespace, problem)))
    };
    by_namespace.into_iter().flat_map(of_a_namespace).collect()
}

fn object(namespace: &str, problem: &Problem) -> Value {
    let hash = stable_hash(
        &json!([
            problem.example.seed,
            namespace,
            problem.cause,
            problem.namespace,
            problem.owner
        ])
        .to_string(),
    );
    let words = problem
        .owner
        .split(|character: char| !character.is_ascii_alphanumeric());
    let stem = Vec::from_iter(words.filter(|word| !word.is_empty()))
        .join("-")
        .to_lowercase();
    let metadata = json!({
        "namespace": namespace,
        "name": format!("{}-{:08x}", format!("{stem:.40}").trim_end_matches('-'), hash >> 32),
        "uid": format!("{hash:016x}"),
        "creationTimestamp": problem.since.map(|since| format!("{since:.0}")),
        "labels": {CAUSE_LABEL: problem.cause, SEVERITY_LABEL: problem.severity},
    });
    json!({"metadata": metadata, "status": problem})
}
