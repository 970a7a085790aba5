//! Pods that do not run, or are not ready.

use std::sync::Arc;

use serde_json::Value;

use super::{
    containers,
    references::{self, Reference},
    services::Ports,
};
use crate::{
    fleet::{items, text},
    problems::{
        Cause,
        clock::after,
        cluster::Cluster,
        facts::{Fact, Finding, Key, Subject, Symptom},
        object::{Labels, Object, explanation, time},
    },
};

pub const NOT_YET_SCHEDULED: &str = "no scheduler has looked at it";

/// One that is in trouble, or on its way.
pub struct Pod {
    subject: Arc<Subject>,
    /// The first that is not over counts.
    symptoms: Vec<Symptom>,
    node: String,
    /// What it waits to be given, if it has a container that has yet to start.
    references: Vec<Reference>,
}

/// Any Pod that has not ended, as something that selects it sees it.
pub struct Outline {
    pub subject: Arc<Subject>,
    pub labels: Labels,
    pub ports: Ports,
    pub node: String,
    pub is_ready: bool,
    pub unready_since: Option<jiff::Timestamp>,
}

impl Outline {
    pub fn of(pod: &Object) -> Option<Self> {
        let phase = text(&pod.status["phase"]);
        let is_ready = pod.condition("Ready")["status"]
            .as_str()
            .map_or(phase == "Running", |ready| ready == "True");
        (!["Succeeded", "Failed"].contains(&phase)).then(|| Self {
            subject: pod.subject(),
            labels: pod.metadata.labels.clone(),
            ports: Ports::of(&pod.spec),
            node: text(&pod.spec["nodeName"]).into(),
            is_ready,
            unready_since: time(&pod.condition("Ready")["lastTransitionTime"]).or(pod.created()),
        })
    }
}

pub fn observe(pod: &Object) -> Vec<Fact> {
    let node = text(&pod.spec["nodeName"]);
    if pod.deleted().is_some() {
        return vec![Fact::DependsOn(pod.subject().key.clone(), Key::new("nodes", "", node))];
    }
    let symptoms = symptoms(pod);
    if symptoms.is_empty() {
        return Vec::new();
    }
    let shows = |cause| symptoms.iter().any(|symptom| symptom.cause == cause);
    let mut references = Vec::new();
    if pod.status["phase"] == "Pending" || shows(Cause::CannotStart) {
        references = references::of_a_pod(&pod.spec, &pod.metadata.namespace);
    }
    if shows(Cause::CannotPull) {
        references.extend(references::pull_secrets(&pod.spec, &pod.metadata.namespace));
    }
    let pod = Pod {
        subject: pod.subject(),
        symptoms,
        node: node.into(),
        references,
    };
    vec![Fact::Pod(pod.into())]
}

pub fn link(cluster: &Cluster, findings: &mut Vec<Finding>) {
    let is_a_cause = |finding: &&Finding| matches!(finding.symptom.cause, Cause::NodeNotReady | Cause::ClaimPending);
    let causes =
        std::collections::HashSet::<_>::from_iter(findings.iter().filter(is_a_cause).map(|one| one.key.clone()));
    for fact in cluster.facts() {
        let Fact::Pod(pod) = fact else { continue };
        let Some(symptom) = pod.symptoms.iter().find(|symptom| !cluster.clock.is_over(symptom)) else {
            continue;
        };
        let mut places =
            std::iter::once(Key::new("nodes", "", &pod.node)).chain(pod.references.iter().map(|one| one.key.clone()));
        let missing = references::missing(cluster, &pod.subject, &pod.references);
        let because = missing.first().map(|first| first.key.clone());
        let because = because.or_else(|| places.find(|key| causes.contains(key)));
        findings.extend(missing);
        findings.push(Finding::new(&pod.subject, symptom.clone()).because(because));
    }
}

fn symptoms(pod: &Object) -> Vec<Symptom> {
    let status = &pod.status;
    match text(&status["phase"]) {
        "Succeeded" => return Vec::new(),
        // Its owner has replaced it, or has a problem of its own.
        "Failed" if pod.controller().is_some() => return Vec::new(),
        "Failed" if status["reason"].is_string() => {
            return vec![Symptom::new(Cause::Crashing, None, explanation(status))];
        }
        _ => {}
    }
    let always_restarts = !matches!(text(&pod.spec["restartPolicy"]), "Never" | "OnFailure");
    let first =
        items(&status["initContainerStatuses"]).filter_map(|one| containers::check(one, is_a_sidecar(pod, one)));
    let main = items(&status["containerStatuses"]).filter_map(|one| containers::check(one, always_restarts));

    let ready = pod.condition("Ready");
    let unready_since = time(&ready["lastTransitionTime"]).filter(|_| ready["status"] == "False");
    let dated = |symptom: Symptom| Symptom {
        since: unready_since.or(symptom.since).or(pod.created()),
        ..symptom
    };
    let mut symptoms = Vec::from_iter(first.chain(main).map(dated));
    symptoms.sort_by_key(|symptom| symptom.until.is_some());
    symptoms.extend(not_started(pod).or_else(|| not_ready(pod)));
    symptoms
}

fn not_started(pod: &Object) -> Option<Symptom> {
    let scheduled = pod.condition("PodScheduled");
    if pod.status["phase"] != "Pending" || scheduled["reason"] == "SchedulingGated" {
        return None;
    }
    let since = time(&scheduled["lastTransitionTime"]).or(pod.created());
    let has_started = |one: &Value| is_a_sidecar(pod, one) && one["started"] == true;
    let initializing = items(&pod.status["initContainerStatuses"])
        .rfind(|one| one["state"]["running"].is_object() && !has_started(one));
    let symptom = match initializing {
        // A Node may be on its way.
        _ if scheduled["status"] == "False" => Symptom::of_condition(Cause::Unschedulable, scheduled).or_since(since),
        _ if pod.spec["nodeName"].is_null() => Symptom::new(Cause::Unschedulable, since, NOT_YET_SCHEDULED),
        // That may be its work.
        Some(_) if is_of_a_job(pod) => return None,
        Some(container) => {
            let reason = format!("container {}: it is still initializing", text(&container["name"]));
            Symptom::new(
                Cause::CannotStart,
                time(&container["state"]["running"]["startedAt"]).or(since),
                reason,
            )
        }
        None => Symptom::new(Cause::CannotStart, since, "it is still Pending"),
    };
    Some(symptom.after_grace())
}

fn not_ready(pod: &Object) -> Option<Symptom> {
    let ready = pod.condition("Ready");
    let is_running = matches!(text(&pod.status["phase"]), "Running" | "Unknown");
    if !is_running || ready.is_null() || ready["status"] == "True" || is_of_a_job(pod) {
        return None;
    }
    let symptom = Symptom::of_condition(Cause::NeverReady, ready).or_since(pod.created());
    let mut containers = items(&pod.status["containerStatuses"]).chain(items(&pod.status["initContainerStatuses"]));
    let Some(container) = containers.find(|one| one["ready"] == false && one["state"]["running"].is_object()) else {
        return Some(symptom.after_grace());
    };
    let (reason, allowed) = containers::probe(pod, container);
    let probed = time(&container["state"]["running"]["startedAt"]).filter(|_| !allowed.is_zero());
    let since = symptom.since.max(probed.map(|started| after(started, allowed)));
    Some(Symptom::new(Cause::NeverReady, since, reason).after_grace())
}

fn is_a_sidecar(pod: &Object, container: &Value) -> bool {
    items(&pod.spec["initContainers"])
        .any(|spec| spec["name"] == container["name"] && spec["restartPolicy"] == "Always")
}

/// Such a Pod serves nobody, and is not ready once one of its containers is done.
fn is_of_a_job(pod: &Object) -> bool {
    pod.controller().is_some() && matches!(text(&pod.spec["restartPolicy"]), "Never" | "OnFailure")
}
