//! What the API server calls: admission and conversion webhooks, and aggregated APIs.

use std::sync::Arc;

use serde_json::Value;

use super::shown_by;
use crate::{
    fleet::{items, text},
    problems::{
        Cause,
        cluster::Cluster,
        facts::{Fact, Finding, Key, Subject, Symptom},
        object::{Labels, Object, spelled},
    },
};

pub const API_SERVICES: &str = "apiservices.apiregistration.k8s.io";

pub struct Webhook {
    subject: Arc<Subject>,
    name: String,
    service: Option<Key>,
    port: String,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Admission {
        fails_closed: bool,
    },
    Conversion,
    /// It has a condition that says whether it works.
    Api,
}

/// Why a Service has no backend, and the objects that show the same.
struct Outage {
    symptom: Symptom,
    effects: Vec<Key>,
}

/// By which a refusal knows a webhook. It does not name the configuration.
pub fn key(name: &str) -> Key {
    Key::new("webhooks", "", name)
}

pub fn configuration(object: &Object) -> Vec<Fact> {
    let in_use = items(&object.webhooks).filter(|hook| items(&hook["rules"]).next().is_some());
    let webhook = |hook: &Value| {
        let fails_closed = hook["failurePolicy"] != "Ignore";
        fact(
            object,
            text(&hook["name"]),
            &hook["clientConfig"]["service"],
            Role::Admission { fails_closed },
        )
    };
    in_use.map(webhook).collect()
}

pub fn definition(object: &Object) -> Vec<Fact> {
    let service = &object.spec["conversion"]["webhook"]["clientConfig"]["service"];
    Vec::from_iter(
        service
            .is_object()
            .then(|| fact(object, &object.metadata.name, service, Role::Conversion)),
    )
}

pub fn api_service(object: &Object) -> Vec<Fact> {
    let available = object.condition("Available");
    if available["status"] != "False" {
        return Vec::new();
    }
    let mut facts = shown_by(
        object,
        Some(Symptom::of_condition(Cause::ApiUnavailable, available).critical()),
    );
    facts.push(fact(object, "", &object.spec["service"], Role::Api));
    facts
}

fn fact(object: &Object, name: &str, service: &Value, role: Role) -> Fact {
    let key = || Key::new("services", text(&service["namespace"]), text(&service["name"]));
    Fact::Webhook(Box::new(Webhook {
        subject: object.subject(),
        name: name.into(),
        service: service.is_object().then(key),
        port: service["port"].as_u64().unwrap_or(443).to_string(),
        role,
    }))
}

pub fn link(cluster: &Cluster, findings: &mut Vec<Finding>) {
    // Those that share a Service share an entry, which the gravest leads.
    let mut webhooks = Vec::from_iter(cluster.facts().filter_map(|fact| match fact {
        Fact::Webhook(webhook) => Some(webhook),
        _ => None,
    }));
    webhooks.sort_by_key(|webhook| webhook.role == Role::Admission { fails_closed: false });
    let mut leaders = std::collections::HashMap::new();
    for webhook in webhooks {
        let own = &webhook.subject.key;
        let refusal = findings.iter().find(|finding| finding.key == key(&webhook.name));
        let refusal = refusal.map(|finding| Outage {
            symptom: finding.symptom.clone(),
            effects: Vec::new(),
        });
        let outage = webhook
            .service
            .as_ref()
            .and_then(|service| outage(cluster, service, &webhook.port));
        let Some(Outage { symptom, effects }) = outage.or(refusal) else {
            continue;
        };

        let leader = leaders.entry(webhook.service.as_ref().unwrap_or(own)).or_insert(own);
        findings.retain(|finding| finding.key != key(&webhook.name));
        let mut deeper = None;
        for finding in findings.iter_mut() {
            let is_of_the_backend = effects.contains(&finding.key);
            if finding.because == Some(key(&webhook.name)) || (is_of_the_backend && finding.because.is_none()) {
                finding.because = Some(own.clone());
            } else if is_of_the_backend && deeper.is_none() {
                deeper.clone_from(&finding.because);
            }
        }
        let because = deeper
            .filter(|cause| cause != own)
            .or((*leader != own).then(|| leader.clone()));
        if webhook.role != Role::Api && !findings.iter().any(|finding| finding.key == *own) {
            findings.push(Finding::new(&webhook.subject, webhook.grade(symptom)).because(because));
        }
    }
}

impl Webhook {
    fn grade(&self, mut symptom: Symptom) -> Symptom {
        let consequence = match self.role {
            Role::Admission { fails_closed: true } => "failurePolicy Fail, so requests are refused",
            Role::Admission { fails_closed: false } => "failurePolicy Ignore, so it is skipped",
            Role::Conversion | Role::Api => "conversion, so other versions cannot be served",
        };
        symptom.reason = format!("webhook {} ({consequence}): {}", self.name, symptom.reason);
        symptom.critical_if(self.role != Role::Admission { fails_closed: false })
    }
}

fn outage(cluster: &Cluster, key: &Key, port: &String) -> Option<Outage> {
    let down = |said: &str| {
        Symptom::new(
            Cause::WebhookDown,
            None,
            format!("Service/{} in {} {said}", key.name, key.namespace),
        )
    };
    let mut effects = vec![key.clone()];
    if cluster.lacks(key) {
        let symptom = down("does not exist");
        return Some(Outage { symptom, effects });
    }
    let service = cluster.service(key)?;
    if !service.ports.is_empty() && !service.ports.contains(port) {
        let symptom = down(&format!("has no port {port}, only {}", service.ports.join(", ")));
        return Some(Outage { symptom, effects });
    }
    let selector = Some(&service.selector).filter(|selector| !selector.is_empty())?;
    let pods = cluster.pods(&key.namespace, &spelled(selector))?;
    if pods.iter().any(|pod| pod.is_ready) {
        return None;
    }
    let selected = |labels: &Labels| selector.iter().all(|(key, value)| labels.get(key) == Some(value));
    let workloads = cluster
        .workloads(&key.namespace)
        .iter()
        .filter(|workload| selected(&workload.labels));
    effects.extend(workloads.map(|workload| workload.subject.key.clone()));
    effects.extend(pods.iter().map(|pod| pod.subject.key.clone()));
    // Pods that are starting have their grace period, and one that is broken brings this to light.
    let symptom = match pods.iter().map(|pod| pod.unready_since).max() {
        Some(since) => down("has no Pod that is ready").or_since(since).after_grace(),
        None => down("has no Pod"),
    };
    Some(Outage { symptom, effects })
}
