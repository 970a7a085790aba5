//! PodDisruptionBudgets that stand in the way of a drain.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use crate::{
    fleet::{items, text},
    problems::{
        Cause,
        cluster::Cluster,
        facts::{Fact, Finding, Subject, Symptom},
        object::{Object, labels, spelled, time},
    },
};

/// One that allows no disruption.
pub struct Budget {
    subject: Arc<Subject>,
    selector: String,
    /// What it has if one of its Pods is to be evicted.
    symptom: Symptom,
}

pub fn observe(object: &Object) -> Vec<Fact> {
    let [healthy, desired, expected] =
        ["currentHealthy", "desiredHealthy", "expectedPods"].map(|field| object.count(field));
    if expected == 0 || object.count("disruptionsAllowed") > 0 || object.spec["selector"].is_null() {
        return Vec::new();
    }
    let since = time(&object.condition("DisruptionAllowed")["lastTransitionTime"]).or(object.last_written());
    let reason = format!("{healthy} of {expected} Pods are healthy, and it requires {desired}");
    // In any drain, one Pod has to wait until the last has been replaced.
    let will_allow_one = desired < expected;
    let budget = Budget {
        subject: object.subject(),
        selector: selector(&object.spec["selector"]),
        symptom: Symptom::new(Cause::DrainBlocked, since, reason).after_graces(will_allow_one.into()),
    };
    vec![Fact::Budget(budget.into())]
}

fn selector(selector: &Value) -> String {
    let expression = |term: &Value| {
        let (key, values) = (
            text(&term["key"]),
            Vec::from_iter(items(&term["values"]).map(text)).join(","),
        );
        match text(&term["operator"]) {
            "In" => format!("{key} in ({values})"),
            "NotIn" => format!("{key} notin ({values})"),
            "Exists" => key.into(),
            _ => format!("!{key}"),
        }
    };
    let mut terms = vec![spelled(&labels(&selector["matchLabels"]))];
    terms.extend(items(&selector["matchExpressions"]).map(expression));
    terms.join(",").trim_matches(',').into()
}

pub fn link(cluster: &Cluster, findings: &mut Vec<Finding>) {
    let cordoned = BTreeSet::from_iter(cluster.facts().filter_map(|fact| match fact {
        Fact::Cordoned(node) => Some(node.as_str()),
        _ => None,
    }));
    for fact in cluster.facts().filter(|_| !cordoned.is_empty()) {
        let Fact::Budget(budget) = fact else { continue };
        let pods = cluster
            .pods(&budget.subject.key.namespace, &budget.selector)
            .unwrap_or_default();
        // A drain leaves those of DaemonSets.
        let evicted = pods.iter().filter(|pod| !pod.subject.owner.starts_with("DaemonSet/"));
        let nodes = BTreeSet::from_iter(
            evicted
                .map(|pod| pod.node.as_str())
                .filter(|node| cordoned.contains(node)),
        );
        if !nodes.is_empty() {
            let mut symptom = budget.symptom.clone();
            let nodes = Vec::from_iter(nodes).join(", ");
            symptom.reason = format!("it lets no Pod leave the cordoned Node {nodes}: {}", symptom.reason);
            findings.push(Finding::new(&budget.subject, symptom));
        }
    }
}
