use jiff::Timestamp;
use serde_json::Value;

use super::{Symptom, condition, is_overdue, time};
use crate::problems::Cause;

pub fn api_service(service: &Value, _now: Timestamp) -> Option<Symptom> {
    let available = condition(service, "Available");
    (available["status"] == "False").then(|| Symptom::of_condition(Cause::ApiUnavailable, available))
}

/// `Unknown` is what controllers say while they work, so it counts only once it has lasted.
pub fn any_kind(object: &Value, now: Timestamp) -> Option<Symptom> {
    let is_bad = |condition: &&Value| match condition["status"].as_str() {
        Some("False") => true,
        Some("Unknown") => is_overdue(time(&condition["lastTransitionTime"]), now),
        _ => false,
    };
    let bad = ["Ready", "Available", "Healthy"]
        .map(|name| condition(object, name))
        .into_iter()
        .find(is_bad)?;
    Some(Symptom::of_condition(Cause::NotReady, bad))
}
