use jiff::Timestamp;
use serde_json::Value;

use super::{Symptom, condition, time};
use crate::{fleet::text, problems::Cause};

/// For Seeds, Shoots and extension objects alike. `Error` is retried, and `Failed` is not.
pub fn check(object: &Value, _now: Timestamp) -> Option<Symptom> {
    let operation = &object["status"]["lastOperation"];
    let state = text(&operation["state"]);
    // One that fails to wake up is still hibernated, but no longer wants to be.
    if object["status"]["hibernated"] == true && object["spec"]["hibernation"]["enabled"] != false {
        return None;
    }
    if matches!(state, "Error" | "Failed") {
        let reason = format!(
            "{} {state}: {}",
            text(&operation["type"]),
            text(&operation["description"])
        );
        return Some(Symptom::new(
            Cause::OperationFailed,
            time(&operation["lastUpdateTime"]),
            &reason,
        ));
    }
    let gardenlet = condition(object, "GardenletReady");
    matches!(text(&gardenlet["status"]), "False" | "Unknown").then(|| Symptom::of_condition(Cause::NotReady, gardenlet))
}
