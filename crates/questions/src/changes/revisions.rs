//! A workload's earlier templates, from its ReplicaSets or ControllerRevisions.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use seedlet_client_map::discovery::{Resource, Served};
use serde_json::Value;

use super::managers::{self, time};
use crate::fleet::{Fleet, items, seed_of, text};

const REVISION: &str = "deployment.kubernetes.io/revision";
/// The numbers that a ReplicaSet had before rollbacks to it.
const FORMER: &str = "deployment.kubernetes.io/revision-history";

/// By seed and the owner's uid, and then by number.
pub struct Revisions(HashMap<(String, String), BTreeMap<u64, Revision>>);

struct Revision {
    template: Value,
    /// None if it was made for an earlier number.
    created: Option<Timestamp>,
    written: Option<Timestamp>,
}

/// From one template to the next.
pub struct Step<'a> {
    pub old: &'a Value,
    pub new: &'a Value,
    pub time: Timestamp,
    pub not_before: Option<Timestamp>,
    pub is_current: bool,
}

/// None for a kind that has no revisions, or if the fleet does not serve them.
pub fn kind_for<'a>(fleet: &'a Fleet, resource: &Resource) -> Option<&'a Resource> {
    let plural = match resource.qualified_name().as_str() {
        "deployments.apps" => "replicasets",
        "statefulsets.apps" | "daemonsets.apps" => "controllerrevisions",
        _ => return None,
    };
    match fleet.catalog.find("apps", None, plural) {
        Served::Yes(resource) => Some(resource),
        _ => None,
    }
}

/// The labels that the revisions of all these workloads have.
pub fn selector(workloads: &[Value]) -> String {
    let labels = |workload: &'_ Value| {
        workload["spec"]["selector"]["matchLabels"]
            .as_object()
            .cloned()
            .unwrap_or_default()
    };
    let mut shared = workloads.first().map(labels).unwrap_or_default();
    for others in workloads.iter().map(labels) {
        shared.retain(|key, value| others.get(key) == Some(value));
    }
    Vec::from_iter(shared.iter().map(|(key, value)| format!("{key}={}", text(value)))).join(",")
}

fn key(object: &Value, uid: &Value) -> (String, String) {
    (seed_of(object).into(), text(uid).into())
}

impl Revisions {
    /// None yet, for these workloads.
    pub fn of(workloads: &[Value]) -> Self {
        Self(
            workloads
                .iter()
                .map(|one| (key(one, &one["metadata"]["uid"]), BTreeMap::new()))
                .collect(),
        )
    }

    pub fn add(&mut self, object: &Value) {
        let metadata = &object["metadata"];
        let mut owners = items(&metadata["ownerReferences"]).map(|owner| key(object, &owner["uid"]));
        let Some(known) = owners
            .find(|owner| self.0.contains_key(owner))
            .and_then(|owner| self.0.get_mut(&owner))
        else {
            return;
        };
        let mut template = object.get("data").unwrap_or(object)["spec"]["template"].clone();
        if let Some(labels) = template.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
            labels.remove("pod-template-hash");
        }
        let annotations = &metadata["annotations"];
        let numbers = text(&annotations[FORMER])
            .split(',')
            .chain([text(&annotations[REVISION])]);
        let numbers = numbers
            .filter_map(|number| number.parse().ok())
            .chain(object["revision"].as_u64());
        let mut created = time(&metadata["creationTimestamp"]);
        let written = managers::entries(object).filter_map(|entry| time(&entry["time"])).max();
        for number in numbers {
            let (template, created) = (template.clone(), created.take());
            known.insert(
                number,
                Revision {
                    template,
                    created,
                    written,
                },
            );
        }
    }

    fn numbered(&self, workload: &Value) -> impl DoubleEndedIterator<Item = (&u64, &Revision)> {
        self.0
            .get(&key(workload, &workload["metadata"]["uid"]))
            .into_iter()
            .flatten()
    }

    /// Whether its controller has made a revision of its present spec.
    pub fn are_current(&self, workload: &Value) -> bool {
        let is_observed = workload["status"]["observedGeneration"] == workload["metadata"]["generation"];
        is_observed && workload["spec"]["paused"] != true && self.numbered(workload).next().is_some()
    }

    /// Oldest first.
    pub fn steps(&self, workload: &Value) -> Vec<Step<'_>> {
        let all = with_former_numbers(
            self.numbered(workload)
                .map(|(number, revision)| (*number, revision))
                .collect(),
        );
        // A rollback takes up an old revision, whose creation is then not its time.
        let mut latest = None;
        let times = Vec::from_iter(all.iter().map(|(_, revision)| {
            let time = revision.created.filter(|created| Some(*created) >= latest);
            latest = latest.max(time);
            time
        }));
        let step = |place: usize| {
            let ((before, old), (number, new)) = (all[place - 1], all[place]);
            let is_current = place + 1 == all.len();
            let of_the_template =
                managers::entries(workload).filter(|entry| entry["fieldsV1"]["f:spec"]["f:template"].is_object());
            let last_write = of_the_template.filter_map(|entry| time(&entry["time"])).max();
            let earliest = times[..place].iter().flatten().max().copied();
            // An undo that only removes fields leaves its manager's time as it was.
            let bounds = times[place..]
                .iter()
                .copied()
                .chain([new.written, last_write.filter(|time| Some(*time) > earliest)]);
            let latest = bounds
                .flatten()
                .filter(|time| Some(*time) >= earliest)
                .min()
                .or(earliest);
            Some(Step {
                old: &old.template,
                new: &new.template,
                time: times[place].or(latest)?,
                not_before: earliest.filter(|_| times[place].is_none()),
                is_current,
            })
            .filter(|_| before + 1 == number)
        };
        (1..all.len()).filter_map(step).collect()
    }
}

/// A rollback renumbers a ControllerRevision. It once stood just before the first that was made after it.
fn with_former_numbers(mut all: BTreeMap<u64, &Revision>) -> Vec<(u64, &Revision)> {
    for (number, revision) in all
        .clone()
        .into_iter()
        .filter(|(_, revision)| revision.created.is_some())
    {
        let younger = all.range(..number).find(|(_, other)| other.created > revision.created);
        if let Some(former) = younger.and_then(|(younger, _)| younger.checked_sub(1)) {
            all.entry(former).or_insert(revision);
        }
    }
    all.into_iter().collect()
}
