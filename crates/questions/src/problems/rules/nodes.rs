use jiff::Timestamp;
use serde_json::Value;

use super::{Symptom, condition, created, is_overdue, time};
use crate::problems::Cause;

const PRESSURES: [&str; 4] = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];

pub fn check(node: &Value, now: Timestamp) -> Option<Symptom> {
    let ready = condition(node, "Ready");
    if ready["status"] == "True" {
        let pressure = PRESSURES
            .map(|name| condition(node, name))
            .into_iter()
            .find(|one| one["status"] == "True")?;
        return Some(Symptom::of_condition(Cause::NodeUnderPressure, pressure));
    }
    if ready.is_null() {
        let symptom = Symptom::new(Cause::NodeNotReady, created(node), "its kubelet has never reported");
        return is_overdue(created(node), now).then_some(symptom);
    }
    // A Node that is joining is not ready until its network is.
    let changed = time(&ready["lastTransitionTime"]);
    let is_joining = ready["status"] == "False" && !is_overdue(created(node), now) && !is_overdue(changed, now);
    (!is_joining).then(|| Symptom::of_condition(Cause::NodeNotReady, ready))
}
