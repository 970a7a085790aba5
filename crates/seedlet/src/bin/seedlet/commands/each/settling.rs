//! Whether a workload has arrived at its spec, as `kubectl rollout status` judges it.

use serde_json::Value;

/// Those that take time to follow a write.
pub const KINDS: [&str; 7] = [
    "daemonsets.apps",
    "deployments.apps",
    "jobs.batch",
    "pods",
    "replicasets.apps",
    "replicationcontrollers",
    "statefulsets.apps",
];

/// What it still waits for. If it was broken before, as many Pods may be `unready` as were then.
pub fn awaited(object: &Value, unready: Option<u64>) -> Option<String> {
    let was_broken = unready.is_some();
    let (spec, status) = (&object["spec"], &object["status"]);
    let count = |field: &str| status[field].as_u64().unwrap_or(0);
    let holds = |name: &str| {
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == name && condition["status"] == "True")
    };
    let replicas = spec["replicas"].as_u64().unwrap_or(1);
    let strategy = &spec["updateStrategy"];
    let kept = strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0);
    let (wanted, updated, ready) = match object["kind"].as_str()? {
        "Pod" if was_broken || holds("Ready") || status["phase"] == "Succeeded" => return None,
        "Pod" => return Some("it is not ready".into()),
        "Job" if was_broken || holds("Complete") || spec["suspend"] == true => return None,
        "Job" => return Some(format!("it is not complete, with {} Pods done", count("succeeded"))),
        _ if Some(count("observedGeneration")) < object["metadata"]["generation"].as_u64() => {
            return Some("its controller has not seen the change".into());
        }
        "Deployment" if spec["paused"] == true => (replicas, replicas, count("availableReplicas")),
        "Deployment" if count("replicas") > count("updatedReplicas") => {
            return Some(format!(
                "{} old Pods are left",
                count("replicas") - count("updatedReplicas")
            ));
        }
        "Deployment" => (replicas, count("updatedReplicas"), count("availableReplicas")),
        "StatefulSet" => (replicas, count("updatedReplicas") + kept, count("availableReplicas")),
        "DaemonSet" => (
            count("desiredNumberScheduled"),
            count("updatedNumberScheduled"),
            count("numberAvailable"),
        ),
        _ => (replicas, replicas, count("availableReplicas")),
    };
    let is_updated = updated >= wanted || strategy["type"] == "OnDelete";
    (!is_updated || ready + unready.unwrap_or(0) < wanted).then(|| {
        format!(
            "of {wanted} Pods, {} are updated and {ready} available",
            updated.min(wanted)
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_status_from_before_the_change_and_old_pods_do_not_count() {
        for (observed, all, updated, available, is_settled) in [
            (1, 2, 2, 2, false),
            (2, 3, 2, 2, false),
            (2, 2, 2, 1, false),
            (2, 2, 2, 2, true),
        ] {
            let status = json!({"observedGeneration": observed, "replicas": all, "updatedReplicas": updated, "availableReplicas": available});
            let object =
                json!({"kind": "Deployment", "metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status});
            assert_eq!(awaited(&object, None).is_none(), is_settled, "{object}");
            assert_eq!(awaited(&object, Some(1)).is_none(), observed == 2 && all == 2);
        }
    }
}
