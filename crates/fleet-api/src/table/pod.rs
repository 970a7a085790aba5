//! What the READY, STATUS and RESTARTS columns say about a Pod.

use jiff::Timestamp;
use serde_json::Value;

use super::{age, items, text};

pub struct Summary {
    pub ready: String,
    pub status: String,
    pub restarts: String,
}

pub fn summarize(pod: &Value) -> Summary {
    let (spec, status) = (&pod["spec"], &pod["status"]);
    let holds = |name: &str| items(&status["conditions"]).any(|c| c["type"] == name && c["status"] == "True");
    let sidecars = items(&spec["initContainers"]).filter(|container| container["restartPolicy"] == "Always");
    let is_started_sidecar =
        |c: &Value| c["started"] == true && sidecars.clone().any(|sidecar| sidecar["name"] == c["name"]);
    let inits = Vec::from_iter(items(&status["initContainerStatuses"]));
    let pending = inits.iter().position(|c| c["state"]["terminated"]["exitCode"] != 0 && !is_started_sidecar(c));
    let passed = &inits[..pending.unwrap_or(inits.len())];
    let mut ready = passed.iter().filter(|c| is_started_sidecar(c) && c["ready"] == true).count();

    let mut word =
        Some(text(&status["reason"])).filter(|reason| !reason.is_empty()).unwrap_or_else(|| text(&status["phase"]));
    if items(&status["conditions"]).any(|c| c["type"] == "PodScheduled" && c["reason"] == "SchedulingGated") {
        word = "SchedulingGated".into();
    }
    let mut counted = inits[..pending.map_or(inits.len(), |index| index + 1)].to_vec();
    if let Some(index) = pending {
        let progress = || format!("{index}/{}", items(&spec["initContainers"]).count());
        word =
            format!("Init:{}", trouble(inits[index]).filter(|why| why != "PodInitializing").unwrap_or_else(progress));
    }
    if pending.is_none() || holds("Initialized") {
        let containers = items(&status["containerStatuses"]);
        counted.retain(|c| sidecars.clone().any(|sidecar| sidecar["name"] == c["name"]));
        counted.extend(containers.clone());
        let running = containers.clone().filter(|c| c["ready"] == true && !c["state"]["running"].is_null()).count();
        ready += running;
        word = containers.clone().find_map(trouble).unwrap_or(word);
        if word == "Completed" {
            let failed = containers
                .filter(|c| c["state"]["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0))
                .find_map(trouble);
            word = match failed {
                _ if running > 0 && holds("Ready") => "Running".into(),
                Some(failure) => failure,
                None if running > 0 => "NotReady".into(),
                None => word,
            };
        }
    }
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        if status["reason"] == "NodeLost" {
            word = "Unknown".into();
        } else if status["phase"] != "Succeeded" && status["phase"] != "Failed" {
            word = "Terminating".into();
        }
    }
    let total = items(&spec["containers"]).count() + sidecars.clone().count();
    Summary { ready: format!("{ready}/{total}"), status: word, restarts: restarts(&counted) }
}

/// Why a container is not running.
fn trouble(container: &Value) -> Option<String> {
    let (waiting, ended) = (&container["state"]["waiting"], &container["state"]["terminated"]);
    let reason = [&waiting["reason"], &ended["reason"]].into_iter().map(text).find(|reason| !reason.is_empty());
    let signal = || ended["signal"].as_i64().filter(|signal| *signal != 0).map(|signal| format!("Signal:{signal}"));
    reason.or_else(signal).or_else(|| ended["exitCode"].as_i64().map(|code| format!("ExitCode:{code}")))
}

fn restarts(containers: &[&Value]) -> String {
    let count = containers.iter().filter_map(|c| c["restartCount"].as_u64()).fold(0, u64::saturating_add);
    let last = containers.iter().filter_map(|c| age::time(&c["lastState"]["terminated"]["finishedAt"])).max();
    last.filter(|_| count > 0)
        .map_or(count.to_string(), |at| format!("{count} ({} ago)", age::between(at, Timestamp::now())))
}
