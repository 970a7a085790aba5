//! Phases, states, flags and errors: what a status says without conditions.

use serde_json::Value;

use super::{Verdict, exceptions, words::Words};
use crate::{
    fleet::text,
    problems::{Cause, facts::Symptom, object::Object},
};

const DEEPEST: usize = 3;
/// A field that holds a state has a name that ends in one of these.
const NAMES: [&str; 6] = ["phase", "state", "status", "health", "result", "compliant"];
const GOOD: [&str; 14] = [
    "active",
    "available",
    "complete",
    "completed",
    "deployed",
    "done",
    "finished",
    "green",
    "healthy",
    "ok",
    "ready",
    "succeeded",
    "success",
    "successful",
];
const IN_SERVICE: [&str; 7] = ["created", "enabled", "normal", "online", "running", "stable", "up"];
const ERRORS: [&str; 5] = ["error", "errorMessage", "errors", "failureMessage", "failureReason"];
/// A longer text is a message, and may quote anything.
const LONGEST_STATE: usize = 48;

pub fn is_of_the_past(field: &str) -> bool {
    Words::of(field).has(&["history", "previous", "last", "old", "desired", "events"])
}

/// `is_healthy` is what its conditions say.
pub fn check(object: &Object, is_healthy: bool) -> Verdict {
    let status = &object.status;
    let mut states = Vec::new();
    gather(status, "status", 0, &mut states);
    let said = |state: &State| {
        exceptions::meaning(&object.resource.group, state.value)
            .unwrap_or(text(state.value))
            .to_owned()
    };
    let is_good = |state: &State| state.depth <= 1 && Words::of(&said(state)).is_just(&GOOD);
    let is_bad = |state: &&State| {
        let said = said(state);
        let words = Words::of(
            said.split([',', ':'])
                .next()
                .filter(|start| start.len() <= LONGEST_STATE)
                .unwrap_or_default(),
        );
        words.is_a_failure()
            || words.has(&["warn", "warning", "red", "offline", "disconnected"])
            || (words.is_a_missed_goal() && words.ends_in(&["compliant"]))
            || (state.depth <= 1 && words.is_just(&["down"]))
    };
    // A run speaks for its steps, which may be retried.
    let own = || states.iter().filter(|state| state.depth <= 1);
    let is = |wanted: &[&str]| own().any(|state| Words::of(&said(state)).is_just(wanted));
    let is_a_run = is(&["succeeded", "completed"]) || (is(&["running"]) && status["startedAt"].is_string());
    let counts = |state: &&State| state.depth <= 1 || !is_a_run;
    if let Some(State {
        path, value, parent, ..
    }) = states
        .iter()
        .filter(counts)
        .filter(is_bad)
        .min_by_key(|state| state.depth)
    {
        let message = ["message", "reason", "error", "description"]
            .iter()
            .find_map(|field| parent[field].as_str());
        let value = exceptions::meaning(&object.resource.group, value).unwrap_or(text(value));
        let reason = format!("{path} is {value}: {}", message.unwrap_or_default());
        return Verdict::Broken(Symptom::new(Cause::NotReady, None, reason.trim_end_matches([':', ' '])));
    }
    if is_healthy || states.iter().any(is_good) {
        return Verdict::Healthy;
    }
    let unsettled = own().find_map(|state| unsettled(object, &state.path, &said(state)));
    if let Some(symptom) = error(status).or_else(|| unready(object)).or(unsettled) {
        return Verdict::Broken(symptom);
    }
    let is_known = |state: &State| {
        let words = Words::of(&said(state));
        words.is_a_goal() || words.has(&GOOD) || words.has(&IN_SERVICE)
    };
    if states.iter().any(is_known) || flag(status).is_some() {
        Verdict::NoComplaint
    } else {
        Verdict::Nothing
    }
}

/// A state that is fine for a while, and not for good.
fn unsettled(object: &Object, path: &str, said: &str) -> Option<Symptom> {
    let words = Words::of(Some(said).filter(|said| said.len() <= LONGEST_STATE)?);
    let graces = match words {
        words if words.is_a_missed_goal() || words.is_just(&["pending", "unknown"]) => 1,
        // A database takes its time.
        words if words.is_progress() && !words.has(&IN_SERVICE) => 12,
        _ => return None,
    };
    Some(Symptom::new(Cause::NotReady, object.last_written(), format!("{path} is {said}")).after_graces(graces))
}

struct State<'a> {
    path: String,
    depth: usize,
    value: &'a Value,
    parent: &'a Value,
}

fn gather<'a>(parent: &'a Value, path: &str, depth: usize, states: &mut Vec<State<'a>>) {
    match parent {
        Value::String(_) if depth == 0 => states.push(State {
            path: path.into(),
            depth,
            value: parent,
            parent,
        }),
        Value::Array(values) => values.iter().for_each(|value| gather(value, path, depth, states)),
        Value::Object(fields) if depth <= DEEPEST => {
            for (name, value) in fields
                .iter()
                .filter(|(name, _)| *name != "conditions" && !is_of_the_past(name))
            {
                let (path, depth) = (format!("{path}.{name}"), depth + 1);
                if value.is_object() || value.is_array() {
                    gather(value, &path, depth, states);
                } else if Words::of(name).ends_in(&NAMES) {
                    states.push(State {
                        path,
                        depth,
                        value,
                        parent,
                    });
                }
            }
        }
        _ => {}
    }
}

fn error(status: &Value) -> Option<Symptom> {
    ERRORS.iter().find_map(|field| {
        let error = status[field].get(0).unwrap_or(&status[field]);
        let message = error
            .as_str()
            .or(error["message"].as_str())
            .filter(|message| !message.is_empty())?;
        Some(Symptom::new(
            Cause::NotReady,
            None,
            format!("status.{field}: {message}"),
        ))
    })
}

fn flag(status: &Value) -> Option<(&'static str, bool)> {
    ["ready", "readyToUse", "healthy"]
        .into_iter()
        .find_map(|field| Some((field, status[field].as_bool()?)))
}

fn unready(object: &Object) -> Option<Symptom> {
    let ready = ["readyReplicas", "availableReplicas"]
        .iter()
        .find_map(|field| object.status[field].as_u64());
    let reason = match (flag(&object.status), ready.zip(object.spec["replicas"].as_u64())) {
        (Some((field, false)), _) => format!("status.{field} is false"),
        (None, Some((ready, wanted))) if ready < wanted => format!("{ready} of {wanted} replicas are ready"),
        _ => return None,
    };
    Some(Symptom::new(Cause::NotReady, object.last_written(), reason).after_grace())
}
