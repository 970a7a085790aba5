//! Any custom resource, by the conventions that controllers share.

mod conditions;
mod exceptions;
mod runs;
mod states;
mod words;

use std::sync::Arc;

use jiff::Timestamp;
use seedlet_client_map::discovery::Resource;
use serde_json::Value;

pub use self::exceptions::is_left_out;
use self::words::Words;
use super::{certificates, shown_by};
use crate::{
    fleet::{items, text},
    problems::{
        Cause, GRACE,
        clock::Clock,
        facts::{Fact, Symptom},
        object::Object,
    },
};

const SWITCHED_OFF: [&str; 6] = ["paused", "suspended", "hibernated", "stopped", "disabled", "halted"];

/// What one part of a status says.
enum Verdict {
    Nothing,
    /// Of some part. Another may still be broken.
    NoComplaint,
    /// Of the whole.
    Healthy,
    Broken(Symptom),
}

pub fn observe(object: &Object) -> Vec<Fact> {
    if is_switched_off(object) {
        return Vec::new();
    }
    let dates = certificates::check(object);
    let mut facts = match (verdict(object), unobserved(object)) {
        (Verdict::Broken(symptom), _) => vec![runs::failure(object, symptom.or_since(object.spec_written()))],
        (_, Some(symptom)) => shown_by(object, Some(symptom)),
        (Verdict::Nothing, _) if dates.is_empty() => vec![Fact::Unjudged],
        (Verdict::Healthy, _) => Vec::from_iter(runs::success(object)),
        _ => Vec::new(),
    };
    facts.extend(
        dates
            .into_iter()
            .map(|symptom| Fact::Symptom(object.subject(), symptom)),
    );
    facts
}

/// What `seedlet problems` says at this time of one custom object, given as JSON, if it says anything.
pub fn judge(json: &str, now: Timestamp) -> anyhow::Result<Option<String>> {
    let types: kube::core::TypeMeta = serde_json::from_str(json)?;
    let mut object: Object = serde_json::from_str(json)?;
    object.resource = Arc::new(Resource {
        group: types.api_version.split('/').next().unwrap_or_default().into(),
        kind: types.kind,
        ..Resource::default()
    });
    let clock = Clock::new(now, GRACE);
    let facts = super::facts(&object, crate::problems::kinds::rule_of_a_custom_kind(&object.resource));
    Ok(facts.into_iter().find_map(|fact| match fact {
        Fact::Symptom(_, symptom) if clock.is_due(&symptom) && !clock.is_over(&symptom) => Some(symptom.reason),
        _ => None,
    }))
}

fn verdict(object: &Object) -> Verdict {
    let by_conditions = conditions::check(object);
    let by_states = states::check(object, matches!(by_conditions, Verdict::Healthy));
    let is_certain = |symptom: &Symptom| symptom.onset == crate::problems::facts::Onset::Graces(0);
    match (by_conditions, by_states) {
        (Verdict::Broken(first), Verdict::Broken(second)) if !is_certain(&first) && is_certain(&second) => {
            Verdict::Broken(second)
        }
        (broken @ Verdict::Broken(_), _) | (_, broken @ Verdict::Broken(_)) => broken,
        (Verdict::Nothing, other) | (other, _) => other,
    }
}

fn is_switched_off(object: &Object) -> bool {
    let Object { spec, status, .. } = object;
    let says_so = |value: &Value| Words::of(text(value)).is_just(&SWITCHED_OFF);
    let by_spec = ["suspend", "suspended", "paused"]
        .iter()
        .any(|field| spec[field] == true)
        || [&spec["runStrategy"], &spec["state"], &spec["job"]["state"]]
            .into_iter()
            .any(says_so)
        || spec["running"] == false;
    let by_annotation = object.metadata.annotations.iter().any(|(key, value)| {
        (key.ends_with("/paused") && value != "false") || (key.ends_with("/hibernation") && value == "on")
    });
    let by_condition = items(&status["conditions"]).any(|condition| {
        let is_cancelled = Words::of(text(&condition["reason"])).ends_in(&["cancelled"]);
        (condition["status"] == "True" && says_so(&condition["type"]))
            || (condition["type"] == "Succeeded" && is_cancelled)
    });
    let by_phase = ["phase", "state", "printableStatus"]
        .iter()
        .any(|field| says_so(&status[field]));
    by_spec || by_annotation || by_condition || by_phase
}

fn unobserved(object: &Object) -> Option<Symptom> {
    let generation = object.metadata.generation?;
    let observed = object.status["observedGeneration"].as_i64()?;
    let reason = format!("its controller has observed generation {observed} of its spec, and not {generation}");
    (observed < generation).then(|| Symptom::new(Cause::Unobserved, object.spec_written(), reason).after_grace())
}
