use jiff::Timestamp;
use serde_json::Value;

use super::{Symptom, condition};
use crate::problems::Cause;

pub fn check(job: &Value, _now: Timestamp) -> Option<Symptom> {
    let failed = condition(job, "Failed");
    (failed["status"] == "True").then(|| Symptom::of_condition(Cause::JobFailed, failed))
}
