//! The rules: pure functions from one object and the time to what is wrong with it.

pub mod claims;
pub mod conditions;
pub mod gardener;
pub mod jobs;
pub mod nodes;
pub mod pods;
#[cfg(test)]
mod tests;
pub mod workloads;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    fleet::{items, text},
    problems::Cause,
};

/// How long something may take to start, or to end, before that is a problem.
const GRACE: SignedDuration = SignedDuration::from_mins(5);

pub type Rule = fn(&Value, Timestamp) -> Option<Symptom>;

#[derive(Debug)]
pub struct Symptom {
    pub cause: Cause,
    pub since: Option<Timestamp>,
    pub reason: String,
}

impl Symptom {
    pub fn new(cause: Cause, since: Option<Timestamp>, reason: &str) -> Self {
        Self {
            cause,
            since,
            reason: reason.into(),
        }
    }

    fn of_condition(cause: Cause, condition: &Value) -> Self {
        let mut reason = explanation(condition);
        if reason.is_empty() {
            reason = format!("{}={}", text(&condition["type"]), text(&condition["status"]));
        }
        Self::new(cause, time(&condition["lastTransitionTime"]), &reason)
    }
}

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// The kind and name of the object that controls this one.
pub fn controller_of(object: &Value) -> Option<(&str, &str)> {
    let owners = || items(&object["metadata"]["ownerReferences"]);
    let owner = owners().find(|owner| owner["controller"] == true).or(owners().next())?;
    Some((text(&owner["kind"]), text(&owner["name"])))
}

fn created(object: &Value) -> Option<Timestamp> {
    time(&object["metadata"]["creationTimestamp"])
}

fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// A time that is not known counts as long ago.
fn is_overdue(since: Option<Timestamp>, now: Timestamp) -> bool {
    since.is_none_or(|since| now.duration_since(since) > GRACE)
}

/// Null if there is none.
fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .find(|condition| condition["type"] == name)
        .unwrap_or(&Value::Null)
}

/// The `reason` and `message` of a condition or a container's state.
fn explanation(state: &Value) -> String {
    let parts = [text(&state["reason"]), text(&state["message"])];
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(": ")
}
