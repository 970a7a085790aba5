//! Whatever keeps a number of Pods running.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    references::{self, Reference},
    services::Ports,
    shown_by,
};
use crate::{
    fleet::{items, text},
    problems::{
        Cause, Severity,
        cluster::Cluster,
        facts::{Fact, Finding, Subject, Symptom},
        object::{Labels, Object, labels, time},
    },
};

pub struct Workload {
    pub subject: Arc<Subject>,
    /// Those of its Pods.
    pub labels: Labels,
    pub ports: Ports,
    references: Vec<Reference>,
    pub wanted: u64,
    ready: u64,
    /// If it has fewer Pods than it wants, ready or not: when its spec was last written.
    pub lacks_pods: Option<Timestamp>,
}

impl Workload {
    /// One that wants no Pod at present.
    pub fn idle(object: &Object, template: &Value) -> Self {
        Self {
            subject: object.subject(),
            labels: labels(&template["metadata"]["labels"]),
            ports: Ports::of(&template["spec"]),
            references: Vec::new(),
            wanted: 0,
            ready: 0,
            lacks_pods: None,
        }
    }

    /// The same for one that will start Pods.
    pub fn in_use(object: &Object, template: &Value) -> Self {
        let mut spec = std::borrow::Cow::Borrowed(&template["spec"]);
        // A StatefulSet puts its own claims in the place of volumes of their name.
        for claim in items(&object.spec["volumeClaimTemplates"]) {
            if let Some(volumes) = spec.to_mut().get_mut("volumes").and_then(Value::as_array_mut) {
                volumes.retain(|volume| volume["name"] != claim["metadata"]["name"]);
            }
        }
        Self {
            references: references::of_a_pod(&spec, &object.metadata.namespace),
            ..Self::idle(object, template)
        }
    }
}

/// Also for StatefulSets, ReplicaSets and ReplicationControllers, which have fewer of its conditions.
pub fn deployment(object: &Object) -> Vec<Fact> {
    let wanted = object.spec["replicas"].as_u64().unwrap_or(1);
    let ready = object.count("readyReplicas").max(object.count("availableReplicas"));
    observe(object, wanted, object.count("replicas"), ready)
}

pub fn daemon_set(object: &Object) -> Vec<Fact> {
    let wanted = object.count("desiredNumberScheduled");
    observe(
        object,
        wanted,
        object.count("currentNumberScheduled"),
        object.count("numberReady"),
    )
}

fn observe(object: &Object, wanted: u64, present: u64, ready: u64) -> Vec<Fact> {
    let template = &object.spec["template"];
    let workload = match wanted {
        0 => Workload::idle(object, template),
        _ => Workload {
            wanted,
            ready,
            lacks_pods: object.spec_written().filter(|_| present < wanted),
            ..Workload::in_use(object, template)
        },
    };
    let symptom = check(object, wanted, ready).filter(|_| wanted > 0);
    let mut facts = shown_by(object, symptom);
    facts.extend(shown_by(object, unobserved(object)));
    facts.push(Fact::Workload(workload.into()));
    facts
}

fn check(object: &Object, wanted: u64, ready: u64) -> Option<Symptom> {
    let failure = object.condition("ReplicaFailure");
    if failure["status"] == "True" {
        return Some(Symptom::of_condition(Cause::CannotCreate, failure));
    }
    let progress = object.condition("Progressing");
    if progress["status"] == "False" && object.spec["paused"] != true {
        return Some(Symptom::of_condition(Cause::RolloutStuck, progress));
    }
    // Any write to it is progress, but only a rollout excuses a lasting outage.
    let availability = object.condition("Available");
    let is_rolling = progress["status"] == "True" && progress["reason"] != "NewReplicaSetAvailable";
    let since = match text(&availability["status"]) {
        _ if is_rolling => time(&progress["lastUpdateTime"]),
        "False" => time(&availability["lastTransitionTime"]),
        _ => None,
    };
    let reason = format!("{ready} of {wanted} replicas are ready");
    (ready < wanted)
        .then(|| Symptom::new(Cause::ShortOfReplicas, since.or(object.last_written()), reason).after_grace())
}

fn unobserved(object: &Object) -> Option<Symptom> {
    let generation = object.metadata.generation?;
    let has_no_status = object
        .status
        .as_object()
        .is_none_or(|status| status.values().all(|value| *value == 0));
    let observed = object.status["observedGeneration"]
        .as_i64()
        .or(has_no_status.then_some(0))?;
    let reason = format!("no controller has observed generation {generation} of its spec");
    (observed < generation).then(|| Symptom::new(Cause::Unobserved, object.spec_written(), reason).after_grace())
}

pub fn link(cluster: &Cluster, findings: &mut Vec<Finding>) {
    let owner = |finding: &Finding| (finding.subject.key.namespace.clone(), finding.subject.owner.clone());
    for fact in cluster.facts() {
        let Fact::Workload(workload) = fact else { continue };
        let mut missing = references::missing(cluster, &workload.subject, &workload.references);
        let Some(first) = missing.first().map(|first| first.key.clone()) else {
            continue;
        };
        let shortage = |one: &&mut Finding| one.key == workload.subject.key && one.symptom.cause.follows_from_pods();
        findings
            .iter_mut()
            .filter(shortage)
            .for_each(|one| one.because = Some(first.clone()));
        // Its Pods may have said so.
        let is_of_it = |one: &&Finding| one.subject.owner == workload.subject.owner;
        missing.retain(|missing| !findings.iter().filter(is_of_it).any(|one| one.key == missing.key));
        findings.extend(missing);
    }

    let explains = |finding: &&Finding| {
        let is_below = finding.key.resource == "pods" || finding.symptom.cause == Cause::CannotCreate;
        is_below && (finding.because.is_some() || cluster.clock.is_due(&finding.symptom))
    };
    let explained: HashSet<_> = findings.iter().filter(explains).map(owner).collect();
    findings.retain(|finding| !(finding.symptom.cause.follows_from_pods() && explained.contains(&owner(finding))));
    for finding in findings {
        note_the_impact(cluster, finding);
    }
}

fn note_the_impact(cluster: &Cluster, finding: &mut Finding) {
    let mut workloads = cluster.workloads(&finding.subject.key.namespace).iter();
    let Some(workload) = workloads.find(|workload| workload.subject.owner == finding.owner && workload.wanted > 0)
    else {
        return;
    };
    finding.impact = Some((workload.ready, workload.wanted));
    if workload.ready == 0 {
        finding.symptom.severity = Severity::Critical;
    }
}
