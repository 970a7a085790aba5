use std::sync::Arc;

use jiff::Timestamp;
use seedlet_client_map::discovery::Resource;
use serde_json::{Value, json};

use super::*;
use crate::problems::{GRACE, clock::Clock, cluster::Knowledge, folding::fold, grouping::group};

const NOW: &str = "2026-01-01T12:00:00Z";
const JUST_NOW: &str = "2026-01-01T11:59:30Z";
const LONG_AGO: &str = "2026-01-01T08:00:00Z";

/// A kind, its rule, and an object that is created just now, unless it says otherwise.
type Given = (&'static str, Rule, Value);

/// The entries of the objects of some seeds, as `severity cause owner: reason`.
fn diagnose(seeds: &[Vec<Given>]) -> Vec<String> {
    let clock = Clock::new(NOW.parse::<Timestamp>().unwrap(), GRACE);
    let mut entries = Vec::new();
    for (seed, objects) in seeds.iter().enumerate() {
        let mut knowledge = Knowledge::default();
        for (kind, rule, json) in objects {
            let mut json = json.clone();
            for (field, default) in [("creationTimestamp", JUST_NOW), ("name", "x")] {
                json["metadata"][field] = json["metadata"][field].as_str().unwrap_or(default).into();
            }
            let mut object: Object = serde_json::from_value(json).unwrap();
            let plural = format!("{}s", kind.to_lowercase());
            object.resource = Arc::new(Resource {
                kind: (*kind).into(),
                plural: plural.clone(),
                ..Resource::default()
            });
            object.is_selected = true;
            let of_the_kind = knowledge.facts.entry(plural).or_default();
            of_the_kind
                .entry(String::new())
                .or_default()
                .extend(facts(&object, *rule));
        }
        entries.extend(fold(
            &seed.to_string(),
            findings(&Cluster::new(&knowledge, None, &clock)),
            &clock,
        ));
    }
    let line =
        |one: &crate::problems::Problem| format!("{:?} {:?} {}: {}", one.severity, one.cause, one.owner, one.reason);
    group(entries.iter()).iter().map(line).collect()
}

/// `expected` is a part of the one entry, or empty for none.
#[track_caller]
fn check_all(objects: Vec<Given>, expected: &str) {
    let found = diagnose(&[objects]);
    let is_as_expected = match &found[..] {
        [] => expected.is_empty(),
        [only] => !expected.is_empty() && only.contains(expected),
        _ => false,
    };
    assert!(is_as_expected, "expected {expected:?}, found {found:?}");
}

#[track_caller]
fn check(kind: &'static str, rule: Rule, object: Value, expected: &str) {
    check_all(vec![(kind, rule, object)], expected);
}

fn old(mut object: Value) -> Value {
    object["metadata"]["creationTimestamp"] = LONG_AGO.into();
    object
}

/// Each as `Type=Status/Reason`.
fn with_conditions(conditions: &[&str], since: &str) -> Value {
    let condition = |text: &&str| {
        let (name, rest) = text.split_once('=').unwrap();
        let (status, reason) = rest.split_once('/').unwrap_or((rest, ""));
        json!({"type": name, "status": status, "reason": reason, "lastTransitionTime": since, "lastUpdateTime": since})
    };
    json!({"status": {"conditions": Vec::from_iter(conditions.iter().map(condition))}})
}

fn pod(phase: &str, container: Value) -> Value {
    let mut pod = json!({"spec": {"nodeName": "n"}, "status": {"phase": phase, "containerStatuses": [{}]}});
    pod["status"]["containerStatuses"][0] = container;
    pod
}

#[test]
fn a_container_may_wait_only_while_it_starts() {
    let waiting = |reason: &str| pod("Pending", json!({"state": {"waiting": {"reason": reason}}}));
    for (pod, expected) in [
        (waiting("ContainerCreating"), ""),
        (old(waiting("ContainerCreating")), "CannotStart"),
        (waiting("ErrImagePull"), "CannotPull"),
        (waiting("SignatureValidationFailed"), "CannotPull"),
        (waiting("PostStartHookError"), "CannotStart"),
        (waiting("CrashLoopBackOff"), "Crashing"),
        (json!({"status": {"phase": "Failed", "reason": "Evicted"}}), "Crashing"),
        (json!({"metadata": {"deletionTimestamp": JUST_NOW}}), ""),
        (
            json!({"metadata": {"deletionTimestamp": LONG_AGO}}),
            "it waits for its kubelet",
        ),
    ] {
        check("Pod", pods::observe, pod, expected);
    }
    for (reason, since, expected) in [
        ("Unschedulable", LONG_AGO, "Unschedulable"),
        ("Unschedulable", JUST_NOW, ""),
        ("SchedulingGated", LONG_AGO, ""),
    ] {
        let mut pod = with_conditions(&[&format!("PodScheduled=False/{reason}")], since);
        pod["status"]["phase"] = "Pending".into();
        check("Pod", pods::observe, pod, expected);
    }
}

#[test]
fn a_restart_loop_shows_at_any_moment_and_with_any_exit_code() {
    let end = |reason: &str, code: u8, at: &str| json!({"terminated": {"reason": reason, "exitCode": code, "finishedAt": at}});
    let running =
        |restarts: u8, last: Value| json!({"state": {"running": {}}, "restartCount": restarts, "lastState": last});
    let mut after_a_long_run = end("Error", 1, JUST_NOW);
    after_a_long_run["terminated"]["startedAt"] = LONG_AGO.into();
    for (container, expected) in [
        (running(1, end("OOMKilled", 137, JUST_NOW)), "OutOfMemory"),
        (running(1, end("OOMKilled", 137, LONG_AGO)), ""),
        (running(9, end("Completed", 0, JUST_NOW)), "exit code 0, 9 restarts"),
        (
            json!({"state": end("Completed", 0, JUST_NOW), "restartCount": 9}),
            "Crashing",
        ),
        (running(9, end("Error", 1, LONG_AGO)), ""),
        (running(9, after_a_long_run), ""),
        (running(1, end("Error", 1, JUST_NOW)), ""),
    ] {
        check("Pod", pods::observe, old(pod("Running", container)), expected);
    }
}

#[test]
fn a_workload_may_be_new_rolling_or_scaled_to_zero() {
    for (object, expected) in [
        (json!({}), ""),
        (old(json!({})), "Critical ShortOfReplicas"),
        (old(json!({"spec": {"replicas": 0}})), ""),
        (
            old(json!({"spec": {"replicas": 2}, "status": {"readyReplicas": 1}})),
            "Warning ShortOfReplicas",
        ),
        (
            old(json!({"metadata": {"managedFields": [{"time": JUST_NOW, "subresource": "status"}]}})),
            "",
        ),
        (
            old(with_conditions(&["Progressing=True/ReplicaSetUpdated"], JUST_NOW)),
            "",
        ),
        (old(with_conditions(&["Available=False"], JUST_NOW)), ""),
        (with_conditions(&["Available=False"], LONG_AGO), "ShortOfReplicas"),
        (
            with_conditions(&["Progressing=False/ProgressDeadlineExceeded"], JUST_NOW),
            "RolloutStuck",
        ),
    ] {
        check("Deployment", workloads::deployment, object, expected);
    }
}

#[test]
fn an_outage_on_one_seed_ranks_above_a_crash_on_many() {
    let app = |name: &str, wanted: u8, ready: u8, reason: &str| -> Vec<Given> {
        let mut pod = pod("Running", json!({"state": {"waiting": {"reason": reason}}}));
        pod["metadata"] = json!({"name": name, "ownerReferences": [{"kind": "StatefulSet", "name": name}]});
        let set = json!({"metadata": {"name": name}, "spec": {"replicas": wanted}, "status": {"readyReplicas": ready}});
        vec![
            ("Pod", pods::observe, pod),
            ("StatefulSet", workloads::deployment, old(set)),
        ]
    };
    let mut seeds = vec![app("wide", 50, 49, "CrashLoopBackOff"); 30];
    seeds.push(app("down", 2, 0, "ErrImagePull"));
    let found = diagnose(&seeds);
    let headings = Vec::from_iter(found.iter().filter_map(|line| line.split(':').next()));
    assert_eq!(
        headings,
        [
            "Critical CannotPull StatefulSet/down",
            "Warning Crashing StatefulSet/wide"
        ]
    );
}

#[test]
fn a_node_may_be_joining_or_drained() {
    let mut drained = old(with_conditions(&["Ready=Unknown"], JUST_NOW));
    drained["spec"]["unschedulable"] = true.into();
    for (node, expected) in [
        (with_conditions(&["Ready=False"], JUST_NOW), ""),
        (
            with_conditions(&["Ready=True", "NetworkUnavailable=True"], JUST_NOW),
            "",
        ),
        (drained, ""),
        (old(with_conditions(&["Ready=False"], JUST_NOW)), "NodeNotReady"),
        (with_conditions(&["Ready=Unknown"], JUST_NOW), "NodeNotReady"),
        (
            with_conditions(&["Ready=True", "DiskPressure=True"], JUST_NOW),
            "NodeUnderPressure",
        ),
    ] {
        check("Node", nodes::observe, node, expected);
    }
}

#[test]
fn a_cron_job_is_judged_by_its_latest_run_and_by_its_schedule() {
    let cron_job = |spec: Value, status: Value| {
        (
            "CronJob",
            jobs::cron_job as Rule,
            old(json!({"spec": spec, "status": status})),
        )
    };
    let hourly = json!({"schedule": "@hourly", "concurrencyPolicy": "Forbid"});
    let since = |time: &str| json!({"lastScheduleTime": format!("2026-01-01T{time}:00Z")});
    let hanging =
        |time: &str| json!({"lastScheduleTime": since(time)["lastScheduleTime"], "active": [{"name": "x-1"}]});
    for (spec, status, expected) in [
        (hourly.clone(), since("11:00"), ""),
        (
            hourly.clone(),
            since("10:00"),
            "has started no Job since 2026-01-01T10:00:00Z",
        ),
        (hourly.clone(), hanging("10:00"), ""),
        (hourly.clone(), hanging("09:00"), "Job/x-1 still runs"),
        (json!({"schedule": "@every 1h30m"}), since("10:00"), ""),
        (
            json!({"schedule": "@every 1h30m"}),
            since("08:00"),
            "has started no Job",
        ),
        (json!({"schedule": "@hourly", "suspend": true}), since("08:00"), ""),
        // The controller's clock is two hours ahead of UTC.
        (json!({"schedule": "0 10 * * *"}), since("08:00"), ""),
    ] {
        check_all(vec![cron_job(spec, status)], expected);
    }

    let mut failed = with_conditions(&["Failed=True/BackoffLimitExceeded"], LONG_AGO);
    failed["metadata"]["ownerReferences"] = json!([{"kind": "CronJob", "name": "x"}]);
    for (last_success, expected) in [("2026-01-01T07:00:00Z", "JobFailed CronJob/x"), (JUST_NOW, "")] {
        let status = json!({"lastScheduleTime": NOW, "lastSuccessfulTime": last_success});
        check_all(
            vec![("Job", jobs::job, failed.clone()), cron_job(hourly.clone(), status)],
            expected,
        );
    }

    let fresh = |name: &str| {
        let mut job = with_conditions(&["Failed=True/BackoffLimitExceeded"], JUST_NOW);
        job["metadata"] = json!({"name": name, "ownerReferences": failed["metadata"]["ownerReferences"]});
        ("Job", jobs::job as Rule, job)
    };
    let has_worked = cron_job(
        hourly.clone(),
        json!({"lastScheduleTime": NOW, "lastSuccessfulTime": LONG_AGO}),
    );
    check_all(vec![fresh("x-1"), has_worked.clone()], "");
    check_all(vec![fresh("x-1"), fresh("x-2"), has_worked], "JobFailed");
    check_all(
        vec![fresh("x-1"), cron_job(hourly, json!({"lastScheduleTime": NOW}))],
        "JobFailed",
    );
}

#[test]
fn a_shoot_is_judged_by_its_conditions_too_and_a_users_error_stands_apart() {
    let shoot = |wants_to_sleep: bool| {
        let status = json!({"hibernated": true, "lastOperation": {"state": "Failed"}});
        json!({"spec": {"hibernation": {"enabled": wants_to_sleep}}, "status": status})
    };
    let coded = |code: &str| {
        let mut shoot = with_conditions(&["EveryNodeReady=False"], JUST_NOW);
        shoot["status"]["conditions"][0]["codes"] = json!([code]);
        shoot
    };
    for (shoot, expected) in [
        (shoot(true), ""),
        (shoot(false), "OperationFailed"),
        (
            with_conditions(&["APIServerAvailable=False"], JUST_NOW),
            "Critical NotReady",
        ),
        (
            with_conditions(&["APIServerAvailable=Progressing", "Required=False"], LONG_AGO),
            "",
        ),
        (
            coded("ERR_INFRA_QUOTA_EXCEEDED"),
            "UserError Shoot/x: ERR_INFRA_QUOTA_EXCEEDED: EveryNodeReady=False",
        ),
        (coded("ERR_INFRA_RATE_LIMITS_EXCEEDED"), "NotReady"),
    ] {
        check("Shoot", gardener::observe, shoot, expected);
    }
}

#[test]
fn custom_objects_are_judged_by_conventions() {
    let of_conditions = [
        (&["Ready=False/Oops"][..], JUST_NOW, "Ready=False"),
        (&["Ready=False/Creating"], JUST_NOW, ""),
        (&["Ready=False/Creating"], LONG_AGO, "Ready=False"),
        (&["Ready=Unknown"], JUST_NOW, ""),
        (&["Ready=True", "Synced=False/ReconcileError"], JUST_NOW, "Synced=False"),
        (&["Ready=True", "Degraded=False/NoErrors", "Active=False"], LONG_AGO, ""),
        (&["example.com/app-ready=False"], JUST_NOW, "app-ready=False"),
        (&["Stalled=True"], JUST_NOW, "Stalled=True"),
        (&["Failure=True", "Failure=False"], LONG_AGO, ""),
        (&["Ready=False", "Paused=True"], LONG_AGO, ""),
        (&["Succeeded=Unknown/Running"], LONG_AGO, ""),
        (&["Succeeded=False/Cancelled"], LONG_AGO, ""),
        (&["Ready=False/DependencyNotReady"], JUST_NOW, ""),
        (&["Ready=False/DependencyNotReady"], LONG_AGO, "Ready=False"),
        (&["Ready=True", "AllowMissingKeys=True"], LONG_AGO, ""),
    ];
    for (conditions, since, expected) in of_conditions {
        check("Widget", custom::observe, with_conditions(conditions, since), expected);
    }
    let nested = with_conditions(&["Accepted=False"], JUST_NOW)["status"].take();
    for (status, expected) in [
        (json!({"parents": [nested]}), "Accepted=False"),
        (
            json!({"phase": "Failed", "message": "why"}),
            "status.phase is Failed: why",
        ),
        (json!({"storage": {"health": "HEALTH_ERR"}}), "status.storage.health"),
        (json!({"phase": "Succeeded", "steps": [{"phase": "Failed"}]}), ""),
        (
            json!({"phase": "Running", "startedAt": LONG_AGO, "nodes": {"a": {"phase": "Failed"}}}),
            "",
        ),
        (json!({"state": "Down"}), "status.state is Down"),
        (json!({"phase": "Pending"}), ""),
        (json!({"phase": "Running", "history": [{"phase": "Failed"}]}), ""),
        (
            json!({"notAfter": "2026-02-01T00:00:00Z", "renewalTime": LONG_AGO}),
            "RenewalOverdue",
        ),
        (
            json!({"notAfter": LONG_AGO, "renewalTime": LONG_AGO}),
            "Critical CertificateExpired",
        ),
    ] {
        check("Widget", custom::observe, json!({"status": status}), expected);
    }
    for phase in ["NotReady", "Unknown", "Pending", "Provisioning"] {
        check(
            "Widget",
            custom::observe,
            old(json!({"status": {"phase": phase}})),
            phase,
        );
    }
    let behind = json!({"metadata": {"generation": 2}, "status": {"observedGeneration": 1, "phase": "Ready"}});
    check("Widget", custom::observe, behind.clone(), "");
    check("Widget", custom::observe, old(behind), "Unobserved");
    check(
        "Widget",
        custom::observe,
        json!({"spec": {"suspend": true}, "status": {"phase": "Failed"}}),
        "",
    );
}

#[test]
fn a_failed_run_is_history_once_a_later_one_has_succeeded() {
    let run = |name: &str, phase: &str, ended: &str| -> Given {
        let status = json!({"phase": phase, "completionTimestamp": ended});
        (
            "Backup",
            custom::observe,
            json!({"metadata": {"name": name}, "status": status}),
        )
    };
    let failed = run("daily-1", "Failed", LONG_AGO);
    check_all(vec![failed.clone(), run("daily-2", "Completed", JUST_NOW)], "");
    check_all(
        vec![failed, run("weekly-2", "Completed", JUST_NOW)],
        "JobFailed Backup/daily-*",
    );
    let succeeded = run("daily-1", "Completed", LONG_AGO);
    check_all(vec![succeeded.clone(), run("daily-2", "Failed", JUST_NOW)], "");
    check_all(
        vec![succeeded, run("daily-2", "Failed", "2026-01-01T11:00:00Z")],
        "JobFailed",
    );
}

#[test]
fn a_webhook_needs_its_port() {
    let service: Given = (
        "Service",
        services::observe,
        json!({"spec": {"ports": [{"port": 443}]}}),
    );
    for (port, expected) in [(Value::Null, ""), (json!(9443), "has no port 9443, only 443")] {
        let hook = json!({"name": "h", "rules": [{}], "clientConfig": {"service": {"name": "x", "port": port}}});
        let configuration: Given = ("Hook", webhooks::configuration, json!({"webhooks": [hook]}));
        check_all(vec![service.clone(), configuration], expected);
    }
}
