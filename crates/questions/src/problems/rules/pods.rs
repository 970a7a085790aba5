use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Symptom, condition, controller_of, created, explanation, is_overdue, time};
use crate::{
    fleet::{items, text},
    problems::Cause,
};

/// How long a kill for memory is news, once the container runs again.
const MEMORY_OF_A_KILL: SignedDuration = SignedDuration::from_hours(1);
/// From this many restarts on, a container that has just ended again is in a crash loop.
const RESTARTS_OF_A_LOOP: u64 = 3;

pub fn check(pod: &Value, now: Timestamp) -> Option<Symptom> {
    let status = &pod["status"];
    if let Some(deadline) = time(&pod["metadata"]["deletionTimestamp"]) {
        let finalizers: Vec<_> = items(&pod["metadata"]["finalizers"]).map(text).collect();
        let holder = if finalizers.is_empty() {
            "its kubelet".into()
        } else {
            finalizers.join(", ")
        };
        let symptom = Symptom::new(
            Cause::StuckTerminating,
            Some(deadline),
            &format!("it waits for {holder}"),
        );
        return is_overdue(Some(deadline), now).then_some(symptom);
    }
    let mut containers = items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
    match text(&status["phase"]) {
        "Succeeded" => None,
        // Its owner has replaced it, or has a problem of its own.
        "Failed" if controller_of(pod).is_some() => None,
        "Failed" if status["reason"].is_string() => Some(Symptom::new(Cause::Crashing, None, &explanation(status))),
        _ => containers
            .find_map(|container| of_container(pod, container, now))
            .or_else(|| not_started(pod, now)),
    }
}

fn of_container(pod: &Value, container: &Value, now: Timestamp) -> Option<Symptom> {
    let waiting = &container["state"]["waiting"];
    let ended = &container["state"]["terminated"];
    let last_end = if ended.is_null() {
        &container["lastState"]["terminated"]
    } else {
        ended
    };
    let ended_at = time(&last_end["finishedAt"]);
    let restarts = container["restartCount"].as_u64().unwrap_or(0);
    let has_failed = |end: &Value| end["exitCode"].as_i64().is_some_and(|code| code != 0);
    let is_down = waiting["reason"] == "CrashLoopBackOff" || has_failed(ended);
    // Between two crashes it runs for a moment.
    let is_between_crashes =
        restarts >= RESTARTS_OF_A_LOOP && ended.is_null() && ended_at.is_some() && !is_overdue(ended_at, now);
    let is_news = ended_at.is_some_and(|at| now.duration_since(at) < MEMORY_OF_A_KILL);

    let (cause, said) = match text(&waiting["reason"]) {
        "ImagePullBackOff" | "ErrImagePull" | "ErrImageNeverPull" | "InvalidImageName" | "ImageInspectError" => {
            (Cause::CannotPull, explanation(waiting))
        }
        "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            (Cause::CannotStart, explanation(waiting))
        }
        _ if last_end["reason"] == "OOMKilled" && (is_down || is_news) => {
            (Cause::OutOfMemory, format!("OOMKilled, {restarts} restarts"))
        }
        _ if is_down || is_between_crashes => (Cause::Crashing, crash(waiting, last_end, restarts)),
        _ => return None,
    };
    let ready = condition(pod, "Ready");
    let unready_since = if ready["status"] == "False" {
        time(&ready["lastTransitionTime"])
    } else {
        None
    };
    let since = unready_since.or(ended_at).or(created(pod));
    Some(Symptom::new(
        cause,
        since,
        &format!("container {}: {said}", text(&container["name"])),
    ))
}

fn crash(waiting: &Value, last_end: &Value, restarts: u64) -> String {
    let mut parts = Vec::from_iter(waiting["reason"].as_str().map(String::from));
    parts.extend(last_end["exitCode"].as_i64().map(|code| format!("exit code {code}")));
    parts.push(format!("{restarts} restarts"));
    parts.join(", ")
}

fn not_started(pod: &Value, now: Timestamp) -> Option<Symptom> {
    let scheduled = condition(pod, "PodScheduled");
    if pod["status"]["phase"] != "Pending" || scheduled["reason"] == "SchedulingGated" {
        return None;
    }
    if scheduled["status"] == "False" {
        return Some(Symptom::of_condition(Cause::Unschedulable, scheduled));
    }
    // An init container may rightly take long.
    if items(&pod["status"]["initContainerStatuses"]).any(|container| container["state"]["running"].is_object()) {
        return None;
    }
    let since = time(&scheduled["lastTransitionTime"]).or(created(pod));
    is_overdue(since, now).then(|| Symptom::new(Cause::CannotStart, since, "it is still Pending"))
}
