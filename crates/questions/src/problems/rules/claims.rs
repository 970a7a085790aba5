use jiff::Timestamp;
use serde_json::Value;

use super::{Symptom, created, is_overdue, is_terminating};
use crate::problems::Cause;

pub fn check(claim: &Value, now: Timestamp) -> Option<Symptom> {
    match claim["status"]["phase"].as_str()? {
        _ if is_terminating(claim) => None,
        "Pending" if is_overdue(created(claim), now) => {
            Some(Symptom::new(Cause::ClaimPending, created(claim), "it has no volume"))
        }
        "Lost" => Some(Symptom::new(Cause::ClaimPending, None, "its volume is lost")),
        _ => None,
    }
}
