//! Seeds, Shoots, extension objects, ManagedResources and Gardener's other kinds.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{custom, shown_by};
use crate::{
    fleet::{items, text},
    problems::{
        Cause,
        facts::{Fact, Key, Symptom},
        object::{Object, time},
    },
};

/// The conditions that should be true end in one of these. `Progressing` and `Required` may be either.
const SHOULD_BE_TRUE: [&str; 7] = [
    "Ready",
    "Healthy",
    "Available",
    "Applied",
    "Valid",
    "Installed",
    "Bootstrapped",
];
/// Only the owner of the Shoot, or of its cloud account, can mend these.
const OF_USERS: [&str; 10] = [
    "ERR_CLEANUP_CLUSTER_RESOURCES",
    "ERR_CONFIGURATION_PROBLEM",
    "ERR_INFRA_DEPENDENCIES",
    "ERR_INFRA_QUOTA_EXCEEDED",
    "ERR_INFRA_RESOURCES_DEPLETED",
    "ERR_INFRA_UNAUTHENTICATED",
    "ERR_INFRA_UNAUTHORIZED",
    "ERR_PROBLEMATIC_WEBHOOK",
    "ERR_RETRYABLE_CONFIGURATION_PROBLEM",
    "ERR_RETRYABLE_INFRA_DEPENDENCIES",
];

pub fn observe(object: &Object) -> Vec<Fact> {
    let has_its_ways =
        object.status["lastOperation"].is_object() || items(&object.status["conditions"]).next().is_some();
    if !has_its_ways || object.resource.group.starts_with("cert.") {
        return custom::observe(object);
    }
    // One that fails to wake up is still hibernated, but no longer wants to be.
    let is_asleep = object.status["hibernated"] == true && object.spec["hibernation"]["enabled"] != false;
    if is_asleep || object.annotation("resources.gardener.cloud/ignore") == Some("true") {
        return Vec::new();
    }
    let mut facts = shown_by(object, operation(object).or_else(|| conditions(object)));
    if let (Some(seed), false) = (object.spec["seedName"].as_str(), facts.is_empty()) {
        let seed = Key::new("seeds.core.gardener.cloud", "", seed);
        facts.push(Fact::DependsOn(object.subject().key.clone(), seed));
    }
    facts
}

/// `Error` is retried, and `Failed` is not. A retry is `Processing` again, and keeps the errors.
fn operation(object: &Object) -> Option<Symptom> {
    let operation = &object.status["lastOperation"];
    let errors = Vec::from_iter(items(&object.status["lastErrors"]).chain(object.status.get("lastError")));
    let state = text(&operation["state"]);
    let about = match (state, errors.first()) {
        ("Error" | "Failed", _) => operation,
        ("Processing", Some(error)) if error.is_object() => error,
        _ => return None,
    };
    let reason = format!("{} {state}: {}", text(&operation["type"]), text(&about["description"]));
    let symptom = Symptom::new(Cause::OperationFailed, time(&about["lastUpdateTime"]), reason);
    Some(with_codes(symptom.critical_if(is_out(object)), &errors))
}

fn conditions(object: &Object) -> Option<Symptom> {
    let operation = &object.status["lastOperation"];
    if operation["type"] == "Create" && operation["state"] == "Processing" {
        return None;
    }
    let failing = Vec::from_iter(items(&object.status["conditions"]).filter(|condition| {
        let should_be_true = SHOULD_BE_TRUE.iter().any(|end| text(&condition["type"]).ends_with(end));
        should_be_true && matches!(text(&condition["status"]), "False" | "Unknown")
    }));
    let is_certain = |condition: &&&Value| condition["status"] == "False" || condition["type"] == "GardenletReady";
    let certain = failing.iter().find(is_certain);
    let first = certain.or(failing.first())?;
    let mut symptom = Symptom::of_condition(Cause::NotReady, first).or_since(object.last_written());
    let names = failing
        .iter()
        .map(|one| format!("{}={}", text(&one["type"]), text(&one["status"])));
    symptom.reason = format!("{}: {}", Vec::from_iter(names).join(", "), text(&first["message"]));
    symptom.reason = symptom.reason.trim_end_matches([':', ' ']).into();
    let is_rolling = ["ResourcesProgressing", "Progressing"]
        .iter()
        .any(|name| object.condition(name)["status"] == "True");
    let symptom = symptom
        .critical_if(is_out(object))
        .after_graces((certain.is_none() || is_rolling).into());
    Some(with_codes(symptom, &failing))
}

fn is_out(object: &Object) -> bool {
    object.condition("APIServerAvailable")["status"] == "False"
        || matches!(text(&object.condition("GardenletReady")["status"]), "False" | "Unknown")
}

fn with_codes(symptom: Symptom, errors: &[&Value]) -> Symptom {
    let codes: BTreeSet<_> = errors
        .iter()
        .flat_map(|error| items(&error["codes"]))
        .map(text)
        .collect();
    if codes.is_empty() {
        return symptom;
    }
    let is_of_users = codes.iter().all(|code| OF_USERS.contains(code));
    Symptom {
        cause: if is_of_users { Cause::UserError } else { symptom.cause },
        reason: format!("{}: {}", Vec::from_iter(codes).join(", "), symptom.reason),
        ..symptom
    }
}
