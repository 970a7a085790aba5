//! The rules, a file for each family. All are pure functions.
//!
//! Those that take an [`Object`] turn it into facts. Each `link` turns the facts of one seed into findings.

pub mod autoscalers;
pub mod certificates;
pub mod claims;
mod containers;
pub mod control_plane;
pub mod custom;
pub mod disruption;
pub mod events;
pub mod gardener;
pub mod jobs;
pub mod nodes;
pub mod pods;
pub mod references;
pub mod refusals;
pub mod routes;
pub mod services;
pub mod terminating;
#[cfg(test)]
mod tests;
pub mod webhooks;
pub mod workloads;

use super::{
    cluster::Cluster,
    facts::{Fact, Finding, Symptom},
    object::Object,
};

pub type Rule = fn(&Object) -> Vec<Fact>;

/// A later one may say of an earlier one's findings that they are effects.
const LINKS: [fn(&Cluster, &mut Vec<Finding>); 13] = [
    own_symptoms,
    claims::link,
    pods::link,
    jobs::link,
    refusals::link,
    workloads::link,
    services::link,
    routes::link,
    disruption::link,
    webhooks::link,
    control_plane::link,
    terminating::link,
    events::link,
];

pub fn findings(cluster: &Cluster) -> Vec<Finding> {
    let mut findings = Vec::new();
    for link in LINKS {
        link(cluster, &mut findings);
    }
    findings
}

/// Applies the rule of its kind. Of an object that is being deleted, all that matters is that it goes.
pub fn facts(object: &Object, rule: Rule) -> Vec<Fact> {
    let mut facts = rule(object);
    if object.deleted().is_some() {
        facts.retain(terminating::still_matters);
        facts.extend(terminating::observe(object));
    }
    facts
}

/// For a kind that others refer to, and that has no health.
pub fn exists(object: &Object) -> Vec<Fact> {
    vec![Fact::Exists(object.metadata.name.clone())]
}

fn shown_by(object: &Object, symptom: Option<Symptom>) -> Vec<Fact> {
    Vec::from_iter(symptom.map(|symptom| Fact::Symptom(object.subject(), symptom)))
}

fn own_symptoms(cluster: &Cluster, findings: &mut Vec<Finding>) {
    let depends_on = std::collections::HashMap::<_, _>::from_iter(cluster.facts().filter_map(|fact| match fact {
        Fact::DependsOn(effect, cause) => Some((effect, cause)),
        _ => None,
    }));
    for fact in cluster.facts() {
        if let Fact::Symptom(subject, symptom) = fact
            && !cluster.clock.is_over(symptom)
        {
            let because = depends_on.get(&subject.key).copied().cloned();
            findings.push(Finding::new(subject, symptom.clone()).because(because));
        }
    }
}
