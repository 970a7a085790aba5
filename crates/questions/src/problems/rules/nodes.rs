//! Nodes that are lost, or short of something.

use super::shown_by;
use crate::{
    fleet::{items, text},
    problems::{
        Cause,
        facts::{Fact, Symptom},
        object::Object,
    },
};

const PRESSURES: [&str; 4] = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];
const TAINTS_OF_A_REMOVAL: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];

pub fn observe(node: &Object) -> Vec<Fact> {
    let is_leaving = items(&node.spec["taints"]).any(|taint| TAINTS_OF_A_REMOVAL.contains(&text(&taint["key"])));
    let is_cordoned = node.spec["unschedulable"] == true || is_leaving;
    let mut facts = shown_by(node, check(node, is_cordoned));
    facts.extend(is_cordoned.then(|| Fact::Cordoned(node.metadata.name.clone())));
    facts
}

fn check(node: &Object, is_cordoned: bool) -> Option<Symptom> {
    let ready = node.condition("Ready");
    let (symptom, may_be_joining) = match text(&ready["status"]) {
        "True" => {
            let pressure = PRESSURES
                .map(|name| node.condition(name))
                .into_iter()
                .find(|one| one["status"] == "True")?;
            (
                Symptom::of_condition(Cause::NodeUnderPressure, pressure),
                pressure["type"] == "NetworkUnavailable",
            )
        }
        "" => (
            Symptom::new(Cause::NodeNotReady, None, "its kubelet has never reported"),
            true,
        ),
        // One that joins is not ready until its network is.
        status => {
            let may_be_joining = status == "False" || ready["reason"] == "NodeStatusNeverUpdated";
            (Symptom::of_condition(Cause::NodeNotReady, ready), may_be_joining)
        }
    };
    let symptom = symptom.or_since(node.created());
    // One that was drained is about to be restarted or removed.
    if is_cordoned {
        return Some(symptom.after_grace());
    }
    let first_sign = symptom.since.into_iter().chain(node.created()).min();
    Some(match first_sign.filter(|_| may_be_joining) {
        Some(time) => symptom.after_grace_from(time),
        None => symptom,
    })
}
