//! Conditions of both polarities, wherever in the status they are.

use serde_json::Value;

use super::{Verdict, states::is_of_the_past, words::Words};
use crate::{
    fleet::{items, text},
    problems::{
        Cause,
        facts::Symptom,
        object::{Object, explanation, time},
    },
};

const DEEPEST: usize = 4;
/// These speak for the whole object.
const SUMMARIES: [&str; 6] = ["ready", "available", "healthy", "succeeded", "complete", "completed"];
/// An object can be ready by its old spec, and fail these.
const BESIDE_THE_SUMMARY: [&str; 8] = [
    "accepted",
    "installed",
    "programmed",
    "refs",
    "synced",
    "reconciled",
    "healthy",
    "valid",
];

pub fn check(object: &Object) -> Verdict {
    let own = current(&object.status["conditions"]);
    let is_true = |condition: &Value, test: fn(&Words) -> bool| {
        condition["status"] == "True" && test(&Words::of(text(&condition["type"])))
    };
    let is_healthy = own.iter().any(|one| is_true(one, |words| words.is_just(&SUMMARIES)));
    let is_working = own
        .iter()
        .any(|one| is_true(one, |words| words.is_just(&["reconciling", "issuing", "progressing"])));
    let mut all = own.clone();
    nested(&object.status, 0, &mut all);

    let judged = all
        .iter()
        .filter_map(|condition| Some((urgency(condition, is_healthy)?, *condition)));
    let is_a_summary = |condition: &Value| Words::of(text(&condition["type"])).is_just(&SUMMARIES);
    let Some((urgency, condition)) = judged.min_by_key(|(urgency, condition)| (*urgency, !is_a_summary(condition)))
    else {
        let is_known = |one: &&Value| {
            let words = Words::of(text(&one["type"]));
            words.is_a_goal() || words.is_a_failure() || words.is_a_missed_goal()
        };
        return match all.iter().any(is_known) {
            _ if is_healthy => Verdict::Healthy,
            true => Verdict::NoComplaint,
            false => Verdict::Nothing,
        };
    };
    let state = format!("{}={}", text(&condition["type"]), status(condition));
    let reason = format!("{state}: {}", explanation(condition));
    let is_outdated = condition["observedGeneration"]
        .as_i64()
        .is_some_and(|seen| Some(seen) < object.metadata.generation);
    let mut since = time(&condition["lastTransitionTime"]);
    if is_outdated {
        since = since.max(object.spec_written());
    }
    let may_pass = urgency == Urgency::OnItsWay || is_outdated || (is_working && urgency == Urgency::Unmet);
    Verdict::Broken(
        Symptom::new(Cause::NotReady, since, reason.trim_end_matches([':', ' '])).after_graces(may_pass.into()),
    )
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// It speaks of a failure.
    Failed,
    Unmet,
    /// That is what controllers say while they work.
    OnItsWay,
}

fn urgency(condition: &Value, is_healthy: bool) -> Option<Urgency> {
    let name = Words::of(text(&condition["type"]));
    let reason = Words::of(text(&condition["reason"]));
    let is_a_summary = name.is_just(&SUMMARIES);
    let has_failed = reason.is_a_failure() && !reason.ends_in(&["unavailable"]);
    let awaits_another = reason.has(&["dependency", "dependencies"]) && reason.is_a_missed_goal();
    let is_on_its_way = reason.is_progress() || awaits_another || condition["severity"] == "Info";
    let matters = is_a_summary || !is_healthy || name.ends_in(&BESIDE_THE_SUMMARY);
    match status(condition).as_str() {
        "True" if name.is_a_failure() && (!is_healthy || name.is_about_a_failure()) => Some(Urgency::Failed),
        // It is left over from before.
        "True" if name.is_a_missed_goal() && is_healthy => None,
        "True" if name.is_a_missed_goal() && is_on_its_way => Some(Urgency::OnItsWay),
        "True" if name.is_a_missed_goal() => Some(Urgency::Unmet),
        "True" => None,
        _ if name.is_a_failure() || name.is_a_missed_goal() => None,
        "False" if has_failed && (name.is_a_goal() || !is_healthy) => Some(Urgency::Failed),
        "False" if is_a_summary && name.ends_in(&["complete", "completed"]) => None,
        "False" if name.is_a_goal() && matters && is_on_its_way => Some(Urgency::OnItsWay),
        "False" if name.is_a_goal() && matters => Some(Urgency::Unmet),
        _ if is_a_summary && has_failed => Some(Urgency::Failed),
        // A run that takes long has `Succeeded=Unknown`.
        _ if name.is_just(&["ready", "available", "healthy", "accepted", "programmed"]) => Some(Urgency::OnItsWay),
        _ => None,
    }
}

/// Some controllers write a boolean, or lower case.
fn status(condition: &Value) -> String {
    let status = condition["status"]
        .as_str()
        .map_or_else(|| condition["status"].to_string(), String::from);
    match status.to_lowercase().as_str() {
        "true" => "True".into(),
        "false" => "False".into(),
        _ => status,
    }
}

/// Some controllers append, and keep the past. Of each type the latest counts.
fn current(conditions: &Value) -> Vec<&Value> {
    let mut all = Vec::from_iter(items(conditions).filter(|one| one["type"].is_string() && !one["status"].is_null()));
    all.sort_by_key(|condition| time(&condition["lastTransitionTime"]));
    let mut seen = std::collections::HashSet::new();
    all.reverse();
    all.retain(|condition| seen.insert(text(&condition["type"])));
    all
}

/// Such as those of each listener, or for each parent.
fn nested<'a>(value: &'a Value, depth: usize, all: &mut Vec<&'a Value>) {
    match value {
        _ if depth > DEEPEST => {}
        Value::Array(values) => values.iter().for_each(|value| nested(value, depth, all)),
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|(name, _)| !is_of_the_past(name)) {
                match name.as_str() {
                    "conditions" if depth > 0 => all.extend(current(value)),
                    "conditions" => {}
                    _ => nested(value, depth + 1, all),
                }
            }
        }
        _ => {}
    }
}
