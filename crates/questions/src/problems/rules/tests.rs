use serde_json::json;

use super::*;

const NOW: &str = "2026-01-01T12:00:00Z";
const JUST_NOW: &str = "2026-01-01T11:59:30Z";
const LONG_AGO: &str = "2026-01-01T08:00:00Z";

#[track_caller]
fn check(rule: Rule, created: &str, mut object: Value, expected: Option<Cause>) {
    object["metadata"]["creationTimestamp"] = created.into();
    assert_eq!(
        rule(&object, NOW.parse().unwrap()).map(|symptom| symptom.cause),
        expected
    );
}

fn with_condition(name: &str, status: &str, reason: &str, since: &str) -> Value {
    let condition =
        json!({"type": name, "status": status, "reason": reason, "lastTransitionTime": since, "lastUpdateTime": since});
    json!({"status": {"conditions": [condition]}})
}

#[test]
fn a_pod_is_a_problem_when_it_cannot_run_and_not_while_it_starts() {
    let pod = |phase: &str, container: Value| json!({"status": {"phase": phase, "containerStatuses": [container]}});
    let waiting = |reason: &str| json!({"state": {"waiting": {"reason": reason}}});
    check(
        pods::check,
        JUST_NOW,
        pod("Pending", waiting("ContainerCreating")),
        None,
    );
    check(
        pods::check,
        LONG_AGO,
        pod("Pending", waiting("ContainerCreating")),
        Some(Cause::CannotStart),
    );
    check(
        pods::check,
        JUST_NOW,
        pod("Pending", waiting("ErrImagePull")),
        Some(Cause::CannotPull),
    );
    check(
        pods::check,
        JUST_NOW,
        pod("Running", waiting("CrashLoopBackOff")),
        Some(Cause::Crashing),
    );

    let restarted = |reason: &str, restarts: u32, at: &str| {
        let end = json!({"reason": reason, "exitCode": 137, "finishedAt": at});
        pod(
            "Running",
            json!({"state": {"running": {}}, "restartCount": restarts, "lastState": {"terminated": end}}),
        )
    };
    check(
        pods::check,
        LONG_AGO,
        restarted("OOMKilled", 1, JUST_NOW),
        Some(Cause::OutOfMemory),
    );
    check(pods::check, LONG_AGO, restarted("OOMKilled", 1, LONG_AGO), None);
    check(
        pods::check,
        LONG_AGO,
        restarted("Error", 9, JUST_NOW),
        Some(Cause::Crashing),
    );
    check(pods::check, LONG_AGO, restarted("Error", 1, JUST_NOW), None);

    check(
        pods::check,
        LONG_AGO,
        json!({"status": {"phase": "Failed", "reason": "Evicted"}}),
        Some(Cause::Crashing),
    );
    let mut of_a_job = pod("Failed", json!({"state": {"terminated": {"exitCode": 1}}}));
    of_a_job["metadata"] = json!({"ownerReferences": [{"kind": "Job", "name": "retried"}]});
    check(pods::check, LONG_AGO, of_a_job, None);
    check(
        pods::check,
        LONG_AGO,
        json!({"metadata": {"deletionTimestamp": JUST_NOW}}),
        None,
    );
    check(
        pods::check,
        LONG_AGO,
        json!({"metadata": {"deletionTimestamp": LONG_AGO}}),
        Some(Cause::StuckTerminating),
    );
    for (reason, expected) in [("Unschedulable", Some(Cause::Unschedulable)), ("SchedulingGated", None)] {
        let mut pod = with_condition("PodScheduled", "False", reason, LONG_AGO);
        pod["status"]["phase"] = "Pending".into();
        check(pods::check, LONG_AGO, pod, expected);
    }
}

#[test]
fn a_workload_may_be_new_rolling_or_scaled_to_zero() {
    let progressing = |status, reason, since| with_condition("Progressing", status, reason, since);
    let rule = workloads::deployment;
    check(rule, JUST_NOW, json!({}), None);
    check(rule, LONG_AGO, json!({}), Some(Cause::ShortOfReplicas));
    check(rule, LONG_AGO, json!({"spec": {"replicas": 0}}), None);
    check(rule, LONG_AGO, progressing("True", "ReplicaSetUpdated", JUST_NOW), None);
    check(
        rule,
        JUST_NOW,
        progressing("True", "NewReplicaSetAvailable", JUST_NOW),
        Some(Cause::ShortOfReplicas),
    );
    check(
        rule,
        JUST_NOW,
        progressing("False", "ProgressDeadlineExceeded", JUST_NOW),
        Some(Cause::RolloutStuck),
    );
    check(
        workloads::stateful_set,
        LONG_AGO,
        json!({"status": {"readyReplicas": 1}}),
        None,
    );
    check(
        workloads::daemon_set,
        LONG_AGO,
        json!({"status": {"desiredNumberScheduled": 2}}),
        Some(Cause::ShortOfReplicas),
    );
}

#[test]
fn nodes_claims_jobs_and_shoots() {
    check(
        nodes::check,
        JUST_NOW,
        with_condition("Ready", "False", "", JUST_NOW),
        None,
    );
    check(
        nodes::check,
        LONG_AGO,
        with_condition("Ready", "Unknown", "", JUST_NOW),
        Some(Cause::NodeNotReady),
    );
    check(claims::check, JUST_NOW, json!({"status": {"phase": "Pending"}}), None);
    check(
        claims::check,
        LONG_AGO,
        json!({"status": {"phase": "Pending"}}),
        Some(Cause::ClaimPending),
    );
    check(
        jobs::check,
        LONG_AGO,
        with_condition("Complete", "True", "", JUST_NOW),
        None,
    );
    check(
        jobs::check,
        LONG_AGO,
        with_condition("Failed", "True", "", JUST_NOW),
        Some(Cause::JobFailed),
    );
    check(
        conditions::any_kind,
        LONG_AGO,
        with_condition("Healthy", "Unknown", "", JUST_NOW),
        None,
    );
    let shoot = |wants_to_sleep: bool| {
        let status = json!({"hibernated": true, "lastOperation": {"state": "Failed"}});
        json!({"spec": {"hibernation": {"enabled": wants_to_sleep}}, "status": status})
    };
    check(gardener::check, LONG_AGO, shoot(true), None);
    check(gardener::check, LONG_AGO, shoot(false), Some(Cause::OperationFailed));
}
