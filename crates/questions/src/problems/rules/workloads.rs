use jiff::Timestamp;
use serde_json::Value;

use super::{Symptom, condition, created, is_overdue, is_terminating, time};
use crate::problems::Cause;

pub fn deployment(deployment: &Value, now: Timestamp) -> Option<Symptom> {
    let wanted = replicas(deployment);
    if wanted == 0 || is_terminating(deployment) {
        return None;
    }
    let progress = condition(deployment, "Progressing");
    if progress["status"] == "False" {
        return Some(Symptom::of_condition(Cause::RolloutStuck, progress));
    }
    let failure = condition(deployment, "ReplicaFailure");
    if failure["status"] == "True" {
        return Some(Symptom::of_condition(Cause::ShortOfReplicas, failure));
    }
    // A rollout that is under way has its own deadline.
    let is_rolling = progress["status"] == "True" && progress["reason"] != "NewReplicaSetAvailable";
    if is_rolling && !is_overdue(time(&progress["lastUpdateTime"]), now) {
        return None;
    }
    let availability = condition(deployment, "Available");
    let symptom = shortage(count(deployment, "availableReplicas"), wanted)?;
    if availability["status"] == "False" {
        let since = time(&availability["lastTransitionTime"]);
        return (!progress.is_null() || is_overdue(since, now)).then_some(Symptom { since, ..symptom });
    }
    (!progress.is_null() || is_overdue(created(deployment), now)).then_some(symptom)
}

pub fn stateful_set(set: &Value, now: Timestamp) -> Option<Symptom> {
    unless_new(set, now, shortage(count(set, "readyReplicas"), replicas(set))?)
}

pub fn daemon_set(set: &Value, now: Timestamp) -> Option<Symptom> {
    unless_new(
        set,
        now,
        shortage(count(set, "numberReady"), count(set, "desiredNumberScheduled"))?,
    )
}

/// These kinds have no conditions, so only their age tells one that is starting.
fn unless_new(workload: &Value, now: Timestamp, symptom: Symptom) -> Option<Symptom> {
    (!is_terminating(workload) && is_overdue(created(workload), now)).then_some(symptom)
}

fn shortage(ready: u64, wanted: u64) -> Option<Symptom> {
    (ready < wanted).then(|| {
        Symptom::new(
            Cause::ShortOfReplicas,
            None,
            &format!("{ready} of {wanted} replicas are ready"),
        )
    })
}

fn replicas(workload: &Value) -> u64 {
    workload["spec"]["replicas"].as_u64().unwrap_or(1)
}

fn count(workload: &Value, field: &str) -> u64 {
    workload["status"][field].as_u64().unwrap_or(0)
}
