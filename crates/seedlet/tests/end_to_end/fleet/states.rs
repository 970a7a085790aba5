//! Objects of many kinds, in the states that a printer tells apart.

use jiff::{SignedDuration, Timestamp};

use super::*;

/// Far enough back that the printed age holds still during a test.
pub fn hours_ago(hours: i64) -> String {
    format!("{:.0}", Timestamp::now() - SignedDuration::from_mins(hours * 60 + 20))
}

/// They are in the namespace `shop`. Those named `doomed` have a finalizer.
pub fn built_in() -> Vec<Value> {
    [pods(), workloads(), events(), others()].concat()
}

fn pods() -> Vec<Value> {
    let with_status = |name: &str, status: Value| {
        with(
            pod(&format!("shop/{name}"), "cart", "nginx:1.27"),
            json!({"status": status}),
        )
    };
    let container = |rest: Value| {
        with(
            json!({"name": "main", "image": "x", "imageID": "", "ready": false, "restartCount": 0}),
            rest,
        )
    };
    let ended = |hours| json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": hours_ago(hours)}});
    let restarted = container(json!({"restartCount": 3, "lastState": ended(9), "state": {"running": {}}}));
    let preparing = container(json!({"name": "init", "state": {"waiting": {"reason": "ImagePullBackOff"}}}));
    vec![
        pod("shop/running", "cart", "nginx:1.27"),
        crashing(pod("shop/crashing", "cart", "nginx:1.27")),
        with(
            pod("shop/doomed", "cart", "nginx:1.27"),
            json!({"metadata": {"finalizers": ["example.com/hold"]}}),
        ),
        with_status("restarted", json!({"containerStatuses": [restarted]})),
        with_status(
            "evicted",
            json!({"phase": "Failed", "reason": "Evicted", "containerStatuses": null}),
        ),
        with(
            with_status(
                "preparing",
                json!({"phase": "Pending", "initContainerStatuses": [preparing]}),
            ),
            json!({"spec": {"initContainers": [{"name": "init", "image": "x"}]}}),
        ),
    ]
}

fn workloads() -> Vec<Value> {
    let template =
        json!({"metadata": {"labels": {"app": "x"}}, "spec": {"containers": [{"name": "c", "image": "x:1"}]}});
    let workload = json!({"spec": {"selector": {"matchLabels": {"app": "x"}}, "template": template}});
    let job = json!({"spec": {"template": with(template.clone(), json!({"spec": {"restartPolicy": "Never"}}))}});
    let met = ["SuccessCriteriaMet", "Complete"].map(|name| json!({"type": name, "status": "True"}));
    let done = json!({"startTime": hours_ago(30), "completionTime": hours_ago(10), "succeeded": 1, "conditions": met});
    let scaled =
        json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "x"}, "maxReplicas": 3});
    let schedule = json!({"schedule": "0 * * * *", "jobTemplate": job});
    vec![
        object(
            "apps/v1",
            "Deployment",
            "shop/x",
            with(workload.clone(), json!({"status": {"replicas": 2, "readyReplicas": 1}})),
        ),
        object("apps/v1", "StatefulSet", "shop/x", workload.clone()),
        object("apps/v1", "DaemonSet", "shop/x", workload.clone()),
        object("apps/v1", "ReplicaSet", "shop/x", workload),
        object(
            "apps/v1",
            "ControllerRevision",
            "shop/x",
            json!({"revision": 4, "data": {}}),
        ),
        object(
            "v1",
            "ReplicationController",
            "shop/x",
            json!({"spec": {"template": template}}),
        ),
        object("v1", "PodTemplate", "shop/x", json!({"template": template})),
        object(
            "batch/v1",
            "Job",
            "shop/running",
            with(job.clone(), json!({"status": {"startTime": hours_ago(11)}})),
        ),
        object("batch/v1", "Job", "shop/done", with(job, json!({"status": done}))),
        object(
            "batch/v1",
            "CronJob",
            "shop/x",
            json!({"spec": schedule, "status": {"lastScheduleTime": hours_ago(12)}}),
        ),
        object("batch/v1", "CronJob", "shop/never", json!({"spec": schedule})),
        object(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "shop/x",
            json!({"spec": scaled}),
        ),
        object(
            "policy/v1",
            "PodDisruptionBudget",
            "shop/x",
            json!({"spec": {"minAvailable": "50%"}}),
        ),
    ]
}

fn events() -> Vec<Value> {
    let about = json!({"kind": "Deployment", "namespace": "shop", "name": "x"});
    let precise = |hours| hours_ago(hours).replace('Z', ".250000Z");
    let old = json!({
        "involvedObject": about, "reason": "Scaled", "type": "Normal", "message": "old style", "count": 5,
        "source": {"component": "x"}, "firstTimestamp": hours_ago(20), "lastTimestamp": hours_ago(13),
    });
    let new = json!({
        "regarding": about, "reason": "Failed", "type": "Warning", "note": "new style", "action": "Scale",
        "reportingController": "x", "reportingInstance": "x-1", "eventTime": precise(21),
        "series": {"count": 2, "lastObservedTime": precise(14)},
    });
    vec![
        object("v1", "Event", "shop/old", old),
        object("events.k8s.io/v1", "Event", "shop/new", new),
    ]
}

fn others() -> Vec<Value> {
    let size = json!({"storage": "1Gi"});
    let claim = json!({
        "metadata": {"finalizers": ["example.com/hold"]},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}}, "status": {"phase": "Bound"},
    });
    let volume = json!({"accessModes": ["ReadWriteOnce"], "capacity": size, "hostPath": {"path": "/x"}});
    let backend = json!({"service": {"name": "x", "port": {"number": 80}}});
    let node =
        json!({"spec": {"unschedulable": true}, "status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    let role = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"}});
    let slice = json!({"addressType": "IPv4", "endpoints": [{"addresses": ["10.0.0.9"]}]});
    let default_class = json!({"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    vec![
        object(
            "v1",
            "Service",
            "shop/x",
            json!({"spec": {"type": "NodePort", "selector": {"app": "x"}, "ports": [{"port": 80}]}}),
        ),
        object("v1", "ConfigMap", "shop/x", json!({"data": {"a": "b"}})),
        object("v1", "Secret", "shop/x", json!({"data": {"empty": ""}})),
        object("v1", "ServiceAccount", "shop/x", json!({})),
        object("v1", "PersistentVolumeClaim", "shop/doomed", claim),
        object("v1", "PersistentVolume", "x", json!({"spec": volume})),
        object("v1", "Node", "node-1", node),
        object(
            "v1",
            "ResourceQuota",
            "shop/x",
            json!({"spec": {"hard": {"services": "9"}}}),
        ),
        object(
            "v1",
            "LimitRange",
            "shop/x",
            json!({"spec": {"limits": [{"type": "Container"}]}}),
        ),
        object(
            "networking.k8s.io/v1",
            "Ingress",
            "shop/x",
            json!({"spec": {"defaultBackend": backend}}),
        ),
        object(
            "networking.k8s.io/v1",
            "IngressClass",
            "x",
            json!({"spec": {"controller": "example.com/x"}}),
        ),
        object(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            "shop/x",
            json!({"spec": {"podSelector": {}}}),
        ),
        object("discovery.k8s.io/v1", "EndpointSlice", "shop/x", slice),
        object(
            "coordination.k8s.io/v1",
            "Lease",
            "shop/x",
            json!({"spec": {"holderIdentity": "me"}}),
        ),
        object("rbac.authorization.k8s.io/v1", "RoleBinding", "shop/x", role),
        object(
            "storage.k8s.io/v1",
            "StorageClass",
            "x",
            json!({"metadata": default_class, "provisioner": "example.com/x"}),
        ),
        object("node.k8s.io/v1", "RuntimeClass", "x", json!({"handler": "x"})),
    ]
}
