//! From one finding for each object to one entry for each cause and owner.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use seedlet_client_map::discovery::Resource;
use serde::Serialize;
use serde_json::Value;

use crate::{
    fleet::{Seed, seed_of, text},
    problems::{
        Cause,
        rules::{Symptom, controller_of, time},
    },
};

/// One entry of the answer. Its texts are the seeds' own, and may hold any character.
#[derive(Debug, PartialEq, Serialize)]
pub struct Problem {
    /// What is wrong.
    pub cause: Cause,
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
    /// The latest Warning Event about any of them, which makes that one the example.
    pub event: Option<String>,
    /// One of them.
    pub example: Example,
}

/// One object.
#[derive(Debug, PartialEq, Serialize)]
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

pub struct Finding {
    pub symptom: Symptom,
    pub owner: String,
    pub object: Example,
    pub uid: String,
    pub event: Option<(Option<Timestamp>, String)>,
}

impl Finding {
    pub fn of_seed(seed: &Seed) -> Option<Self> {
        if seed.phase() != "Unreachable" {
            return None;
        }
        let object = Example {
            seed: seed.name.clone(),
            kind: "Seed".into(),
            resource: "seeds.fleet.seedlet.dev".into(),
            namespace: None,
            name: seed.name.clone(),
        };
        let symptom = Symptom::new(
            Cause::SeedUnreachable,
            time(&seed.object["status"]["since"]),
            seed.reason(),
        );
        Some(Self {
            symptom,
            owner: "Seeds".into(),
            object,
            uid: String::new(),
            event: None,
        })
    }

    pub fn of_object(symptom: Symptom, object: &Value, resource: &Resource) -> Self {
        let metadata = &object["metadata"];
        let example = Example {
            seed: seed_of(object).into(),
            kind: resource.kind.clone(),
            resource: resource.qualified_name(),
            namespace: metadata["namespace"].as_str().map(String::from),
            name: text(&metadata["name"]).into(),
        };
        let owner = owner_of(object, &resource.kind);
        Self {
            symptom,
            owner,
            object: example,
            uid: text(&metadata["uid"]).into(),
            event: None,
        }
    }

    fn owner_on_its_seed(&self) -> (String, Option<String>, String) {
        (
            self.object.seed.clone(),
            self.object.namespace.clone(),
            self.owner.clone(),
        )
    }
}

/// The thing that people manage. A Deployment names its ReplicaSets by the hash that their Pods are labelled with.
fn owner_of(object: &Value, kind: &str) -> String {
    let hash = text(&object["metadata"]["labels"]["pod-template-hash"]);
    match (kind, controller_of(object)) {
        ("Node", _) => "Nodes".into(),
        ("Pod", Some(("ReplicaSet", name))) if let Some(deployment) = name.strip_suffix(&format!("-{hash}")) => {
            format!("Deployment/{deployment}")
        }
        ("Pod" | "Job", Some((kind, name))) if kind != "Node" => format!("{kind}/{name}"),
        _ => format!("{kind}/{}", text(&object["metadata"]["name"])),
    }
}

pub fn group(findings: Vec<Finding>) -> Vec<Problem> {
    let of_pods = findings.iter().filter(|finding| finding.object.kind == "Pod");
    let explained: BTreeSet<_> = of_pods.map(Finding::owner_on_its_seed).collect();
    let mut groups = BTreeMap::<_, Vec<Finding>>::new();
    for finding in findings {
        let cause = finding.symptom.cause;
        if !(cause.follows_from_pods() && explained.contains(&finding.owner_on_its_seed())) {
            groups
                .entry((cause, finding.object.namespace.clone(), finding.owner.clone()))
                .or_default()
                .push(finding);
        }
    }
    let mut problems: Vec<_> = groups.into_values().filter_map(sum_up).collect();
    problems.sort_by_key(|problem| (problem.cause, std::cmp::Reverse(problem.count)));
    problems
}

fn sum_up(findings: Vec<Finding>) -> Option<Problem> {
    let count = findings.len();
    let seeds = findings.iter().map(|finding| finding.object.seed.clone()).collect();
    let since = findings.iter().filter_map(|finding| finding.symptom.since).min();
    let example = findings
        .into_iter()
        .rev()
        .max_by_key(|finding| finding.event.as_ref().map(|(at, _)| *at))?;
    Some(Problem {
        cause: example.symptom.cause,
        owner: example.owner,
        namespace: example.object.namespace.clone(),
        count,
        seeds,
        since,
        reason: example.symptom.reason,
        event: example.event.map(|(_, text)| text),
        example: example.object,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn finding(cause: Cause, seed: &str, kind: &str, name: &str) -> Finding {
        let object = json!({"metadata": {
            "namespace": "shop", "name": name,
            "labels": {"seedlet.dev/seed": seed, "pod-template-hash": seed},
            "ownerReferences": [{"kind": "ReplicaSet", "name": format!("cart-{seed}"), "controller": true}],
        }});
        let resource = Resource {
            kind: kind.into(),
            ..Resource::default()
        };
        Finding::of_object(Symptom::new(cause, None, ""), &object, &resource)
    }

    #[test]
    fn the_pods_of_a_deployment_are_one_entry_which_explains_its_missing_replicas() {
        let problems = group(vec![
            finding(Cause::ShortOfReplicas, "a", "Deployment", "cart"),
            finding(Cause::ShortOfReplicas, "c", "Deployment", "cart"),
            finding(Cause::Crashing, "a", "Pod", "cart-1"),
            finding(Cause::Crashing, "a", "Pod", "cart-2"),
            finding(Cause::Crashing, "b", "Pod", "cart-3"),
        ]);
        let entries: Vec<_> = problems
            .iter()
            .map(|one| json!([one.cause, one.owner, one.count, one.seeds]))
            .collect();
        let expected = [
            json!(["crashing", "Deployment/cart", 3, ["a", "b"]]),
            json!(["short_of_replicas", "Deployment/cart", 1, ["c"]]),
        ];
        assert_eq!(entries, expected);
    }
}
