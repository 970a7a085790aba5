//! Objects that do not go away.

use std::collections::HashSet;

use super::{shown_by, webhooks::API_SERVICES};
use crate::{
    fleet::{items, text},
    problems::{
        Cause,
        cluster::Cluster,
        facts::{Fact, Finding, Key, Symptom},
        object::Object,
    },
};

/// In grace periods. Draining a Node, or deleting something in a cloud, takes longer than deleting a Pod.
const FOR_OUTSIDE_WORK: u32 = 3;
const FOR_AN_OPERATION: u32 = 12;

/// Whether a fact holds of an object that is being deleted.
pub fn still_matters(fact: &Fact) -> bool {
    match fact {
        Fact::Exists(_) | Fact::DependsOn(..) | Fact::Cordoned(_) | Fact::BindsLate(_) => true,
        Fact::Symptom(_, symptom) => matches!(symptom.cause, Cause::OperationFailed | Cause::UserError),
        _ => false,
    }
}

pub fn observe(object: &Object) -> Vec<Fact> {
    let resource = object.resource.qualified_name();
    let mut holders = Vec::from_iter(object.finalizers());
    let mut remains = Vec::new();
    if resource == "namespaces" {
        holders.extend(items(&object.spec["finalizers"]).map(text));
        let obstacles = items(&object.status["conditions"]).filter(|condition| condition["status"] == "True");
        remains.extend(obstacles.map(|condition| text(&condition["message"])));
    }
    let waits_for = match &holders[..] {
        [] if resource == "pods" => "it waits for its kubelet".into(),
        [] => "it has no finalizer, and is still there".into(),
        holders => format!("it waits for the finalizers {}", holders.join(", ")),
    };
    remains.insert(0, &waits_for);
    let graces = match text(&object.status["lastOperation"]["state"]) {
        "Processing" => FOR_AN_OPERATION,
        _ if resource == "nodes" || (object.resource.group.contains('.') && object.status.is_object()) => {
            FOR_OUTSIDE_WORK
        }
        _ => 1,
    };
    let symptom = Symptom::new(Cause::StuckTerminating, object.deleted(), remains.join("; "));
    shown_by(object, Some(symptom.after_graces(graces)))
}

pub fn link(_: &Cluster, findings: &mut Vec<Finding>) {
    let is_stuck = |finding: &Finding| finding.symptom.cause == Cause::StuckTerminating;
    let explained: HashSet<_> = findings
        .iter()
        .filter(|one| !is_stuck(one))
        .map(|one| one.key.clone())
        .collect();
    findings.retain(|finding| !(is_stuck(finding) && explained.contains(&finding.key)));

    let apis = Vec::from_iter(explained.iter().filter(|key| key.resource == API_SERVICES));
    for finding in findings.iter_mut().filter(|finding| is_stuck(finding)) {
        // The namespace names a group and version that it cannot list.
        let is_named = |api: &&&Key| {
            let (version, group) = api.name.split_once('.').unwrap_or_default();
            finding.symptom.reason.contains(&format!("{group}/{version}"))
        };
        let api = apis
            .iter()
            .filter(is_named)
            .min_by_key(|api| &api.name)
            .map(|api| Key::clone(api));
        let nearer = finding.because.take().filter(|cause| explained.contains(cause)).or(api);
        finding.because = nearer.or(Some(Key::new("namespaces", "", &finding.key.namespace)));
    }
}
