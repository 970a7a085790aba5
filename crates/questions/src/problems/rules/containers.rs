//! What a kubelet says of one container.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    fleet::{items, text},
    problems::{
        Cause,
        clock::after,
        facts::Symptom,
        object::{Object, explanation, time},
    },
};

/// How long a kill for memory is news, once the container runs again.
const MEMORY_OF_A_KILL: Duration = Duration::from_secs(3600);
/// From this many restarts on, a container that has ended again is in a loop.
const RESTARTS_OF_A_LOOP: u64 = 3;
/// A loop is over once the container has run for this long, and for twice as long as the last time.
const END_OF_A_LOOP: Duration = Duration::from_secs(300);
/// One that ran for longer has had an accident, and is in no loop.
const LONGEST_TURN_OF_A_LOOP: Duration = Duration::from_secs(1800);

/// `should_go_on` is false for a container that is done once it has succeeded.
pub fn check(container: &Value, should_go_on: bool) -> Option<Symptom> {
    let waiting = &container["state"]["waiting"];
    let ended = &container["state"]["terminated"];
    let last_end = if ended.is_null() {
        &container["lastState"]["terminated"]
    } else {
        ended
    };
    let has_failed = ended["exitCode"].as_i64().is_some_and(|code| code != 0);
    if ended.is_object() && !has_failed && !should_go_on {
        return None;
    }
    let ended_at = time(&last_end["finishedAt"]);
    let restarts = container["restartCount"].as_u64().unwrap_or(0);
    let is_down = waiting["reason"] == "CrashLoopBackOff" || has_failed;
    let named = |cause, said: String| {
        Symptom::new(
            cause,
            ended_at,
            format!("container {}: {said}", text(&container["name"])),
        )
    };
    match text(&waiting["reason"]) {
        "" | "ContainerCreating" | "PodInitializing" | "CrashLoopBackOff" => {}
        reason if is_about_an_image(reason) => return Some(named(Cause::CannotPull, explanation(waiting))),
        _ => return Some(named(Cause::CannotStart, explanation(waiting))),
    }

    let (symptom, until) = if last_end["reason"] == "OOMKilled" {
        let symptom = named(Cause::OutOfMemory, format!("OOMKilled, {restarts} restarts"));
        (symptom, ended_at.map(|at| after(at, MEMORY_OF_A_KILL)))
    } else {
        let symptom = named(Cause::Crashing, crash(waiting, last_end, restarts));
        (
            symptom,
            end_of_the_loop(last_end).filter(|_| restarts >= RESTARTS_OF_A_LOOP),
        )
    };
    if is_down {
        return Some(symptom);
    }
    until.is_some().then_some(Symptom { until, ..symptom })
}

/// Why a container that runs is not ready, and how long its probes allow it to take.
pub fn probe(pod: &Object, container: &Value) -> (String, Duration) {
    let name = &container["name"];
    let mut specs = items(&pod.spec["containers"]).chain(items(&pod.spec["initContainers"]));
    let spec = specs.find(|spec| spec["name"] == *name).unwrap_or(&Value::Null);
    let is_starting = container["started"] == false && spec["startupProbe"].is_object();
    let (kind, probe) = if is_starting {
        ("startup", &spec["startupProbe"])
    } else {
        ("readiness", &spec["readinessProbe"])
    };
    let number = |field: &str, default| probe[field].as_u64().unwrap_or(default);
    let tries = if is_starting { number("failureThreshold", 3) } else { 0 };
    let allowed = number("initialDelaySeconds", 0).saturating_add(tries.saturating_mul(number("periodSeconds", 10)));
    let port = |action: &str| probe[action]["port"].to_string().replace('"', "");
    // A command may hold a password.
    let action = match ["httpGet", "tcpSocket", "grpc", "exec"]
        .into_iter()
        .find(|action| probe[action].is_object())
    {
        Some("httpGet") => format!("GET {} on port {}", text(&probe["httpGet"]["path"]), port("httpGet")),
        Some("exec") => "a command".into(),
        Some(action) => format!("port {}", port(action)),
        None => return (format!("container {} is not ready", text(name)), Duration::ZERO),
    };
    let reason = format!("container {}: its {kind} probe does not pass ({action})", text(name));
    (reason, Duration::from_secs(allowed))
}

fn is_about_an_image(reason: &str) -> bool {
    reason.contains("Image") || ["RegistryUnavailable", "SignatureValidationFailed"].contains(&reason)
}

fn end_of_the_loop(last_end: &Value) -> Option<Timestamp> {
    let ended = time(&last_end["finishedAt"])?;
    let ran = time(&last_end["startedAt"]).and_then(|started| ended.duration_since(started).try_into().ok());
    let ran: Duration = ran.unwrap_or_default();
    (ran <= LONGEST_TURN_OF_A_LOOP).then(|| after(ended, END_OF_A_LOOP.max(ran * 2)))
}

fn crash(waiting: &Value, last_end: &Value, restarts: u64) -> String {
    let mut parts = Vec::from_iter(waiting["reason"].as_str().map(String::from));
    parts.extend(last_end["exitCode"].as_i64().map(|code| format!("exit code {code}")));
    parts.push(format!("{restarts} restarts"));
    parts.join(", ")
}
