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
    };
    // A run that has succeeded may have had steps that were retried.
    let has_succeeded = states
        .iter()
        .any(|state| is_good(state) && Words::of(&said(state)).has(&["succeeded", "completed"]));
    let counts = |state: &&State| state.depth <= 1 || !has_succeeded;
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
    error(status).or_else(|| unready(object)).map_or_else(
        || {
            if states.is_empty() && flag(status).is_none() {
                Verdict::Nothing
            } else {
                Verdict::NoComplaint
            }
        },
        Verdict::Broken,
    )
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
