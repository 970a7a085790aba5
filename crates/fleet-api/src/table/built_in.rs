//! kubectl's columns for the common built-in kinds. Any other kind shows its age.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use super::{age, items, or_none, pod, text};

type Column = (&'static str, fn(&Value) -> String);

const AGE: Column = ("Age", |o| age::since(&o["metadata"]["creationTimestamp"]));
const CONTAINERS: Column = ("Containers", |o| of_containers(o, "name"));
const IMAGES: Column = ("Images", |o| of_containers(o, "image"));
const SELECTOR: Column = ("Selector", |o| selector(&o["spec"]["selector"]));
const PHASE: Column = ("Status", |o| text(&o["status"]["phase"]));
const VOLUME_CLASS: Column = ("VolumeAttributesClass", |o| or_unset(&o["spec"]["volumeAttributesClassName"]));
const VOLUME_MODE: Column = ("VolumeMode", |o| or_unset(&o["spec"]["volumeMode"]));
const STORAGE_CLASS: Column = ("StorageClass", |o| text(&o["spec"]["storageClassName"]));
const REPLICAS_READY: Column =
    ("Ready", |o| format!("{}/{}", count(&o["status"]["readyReplicas"]), count(&o["spec"]["replicas"])));

/// The usual columns, and those of `-o wide`.
pub fn columns(resource: &str) -> (&'static [Column], &'static [Column]) {
    workloads(resource).or_else(|| network(resource)).or_else(|| cluster(resource)).unwrap_or((&[AGE], &[]))
}

fn workloads(resource: &str) -> Option<(&'static [Column], &'static [Column])> {
    Some(match resource {
        "pods" => (
            &[
                ("Ready", |o| pod::summarize(o).ready),
                ("Status", |o| pod::summarize(o).status),
                ("Restarts", |o| pod::summarize(o).restarts),
                AGE,
            ],
            &[
                ("IP", |o| or_none(text(&o["status"]["podIP"]))),
                ("Node", |o| or_none(text(&o["spec"]["nodeName"]))),
                ("Nominated Node", |o| or_none(text(&o["status"]["nominatedNodeName"]))),
                ("Readiness Gates", readiness_gates),
            ],
        ),
        "deployments.apps" => (
            &[
                REPLICAS_READY,
                ("Up-to-date", |o| count(&o["status"]["updatedReplicas"])),
                ("Available", |o| count(&o["status"]["availableReplicas"])),
                AGE,
            ],
            &[CONTAINERS, IMAGES, SELECTOR],
        ),
        "statefulsets.apps" => (&[REPLICAS_READY, AGE], &[CONTAINERS, IMAGES]),
        "replicasets.apps" => (
            &[
                ("Desired", |o| count(&o["spec"]["replicas"])),
                ("Current", |o| count(&o["status"]["replicas"])),
                ("Ready", |o| count(&o["status"]["readyReplicas"])),
                AGE,
            ],
            &[CONTAINERS, IMAGES, SELECTOR],
        ),
        "daemonsets.apps" => (
            &[
                ("Desired", |o| count(&o["status"]["desiredNumberScheduled"])),
                ("Current", |o| count(&o["status"]["currentNumberScheduled"])),
                ("Ready", |o| count(&o["status"]["numberReady"])),
                ("Up-to-date", |o| count(&o["status"]["updatedNumberScheduled"])),
                ("Available", |o| count(&o["status"]["numberAvailable"])),
                ("Node Selector", |o| joined(labels(&o["spec"]["template"]["spec"]["nodeSelector"]))),
                AGE,
            ],
            &[CONTAINERS, IMAGES, SELECTOR],
        ),
        "jobs.batch" => (
            &[("Status", job_status), ("Completions", job_completions), ("Duration", job_duration), AGE],
            &[CONTAINERS, IMAGES, SELECTOR],
        ),
        "cronjobs.batch" => (
            &[
                ("Schedule", |o| text(&o["spec"]["schedule"])),
                ("Timezone", |o| or_none(text(&o["spec"]["timeZone"]))),
                ("Suspend", |o| if o["spec"]["suspend"] == true { "True" } else { "False" }.into()),
                ("Active", |o| items(&o["status"]["active"]).count().to_string()),
                ("Last Schedule", |o| age::since(&o["status"]["lastScheduleTime"]).replace("unknown", "none")),
                AGE,
            ],
            &[
                ("Containers", |o| of_containers(&o["spec"]["jobTemplate"], "name")),
                ("Images", |o| of_containers(&o["spec"]["jobTemplate"], "image")),
                ("Selector", |o| selector(&o["spec"]["jobTemplate"]["spec"]["selector"])),
            ],
        ),
        "poddisruptionbudgets.policy" => (
            &[
                ("Min Available", |o| or_unset(&o["spec"]["minAvailable"]).replace("<unset>", "N/A")),
                ("Max Unavailable", |o| or_unset(&o["spec"]["maxUnavailable"]).replace("<unset>", "N/A")),
                ("Allowed Disruptions", |o| count(&o["status"]["disruptionsAllowed"])),
                AGE,
            ],
            &[],
        ),
        _ => return None,
    })
}

fn network(resource: &str) -> Option<(&'static [Column], &'static [Column])> {
    Some(match resource {
        "services" => (
            &[
                ("Type", |o| text(&o["spec"]["type"])),
                ("Cluster-IP", |o| or_none(text(&o["spec"]["clusterIP"]))),
                ("External-IP", external_addresses),
                ("Port(s)", |o| joined(items(&o["spec"]["ports"]).map(service_port))),
                AGE,
            ],
            &[("Selector", |o| joined(labels(&o["spec"]["selector"])))],
        ),
        "endpoints" => (&[("Endpoints", endpoints), AGE], &[]),
        "ingresses.networking.k8s.io" => (
            &[
                ("Class", |o| or_none(text(&o["spec"]["ingressClassName"]))),
                ("Hosts", |o| {
                    joined(items(&o["spec"]["rules"]).filter_map(|rule| rule["host"].as_str().map(String::from)))
                        .replace("<none>", "*")
                }),
                ("Address", |o| balancers(o).join(",")),
                ("Ports", |o| if items(&o["spec"]["tls"]).count() > 0 { "80, 443" } else { "80" }.into()),
                AGE,
            ],
            &[],
        ),
        "networkpolicies.networking.k8s.io" => (&[("Pod-Selector", |o| selector(&o["spec"]["podSelector"])), AGE], &[]),
        _ => return None,
    })
}

fn cluster(resource: &str) -> Option<(&'static [Column], &'static [Column])> {
    Some(match resource {
        "namespaces" => (&[PHASE, AGE], &[]),
        "configmaps" => {
            (&[("Data", |o| (labels(&o["data"]).count() + labels(&o["binaryData"]).count()).to_string()), AGE], &[])
        }
        "secrets" => {
            (&[("Type", |o| text(&o["type"])), ("Data", |o| labels(&o["data"]).count().to_string()), AGE], &[])
        }
        "leases.coordination.k8s.io" => (&[("Holder", |o| text(&o["spec"]["holderIdentity"])), AGE], &[]),
        "nodes" => (
            &[
                ("Status", node_status),
                ("Roles", node_roles),
                AGE,
                ("Version", |o| text(&o["status"]["nodeInfo"]["kubeletVersion"])),
            ],
            &[
                ("Internal-IP", |o| node_address(o, "InternalIP")),
                ("External-IP", |o| node_address(o, "ExternalIP")),
                ("OS-Image", |o| node_info(o, "osImage")),
                ("Kernel-Version", |o| node_info(o, "kernelVersion")),
                ("Container-Runtime", |o| node_info(o, "containerRuntimeVersion")),
            ],
        ),
        "persistentvolumeclaims" => (
            &[
                PHASE,
                ("Volume", |o| text(&o["spec"]["volumeName"])),
                ("Capacity", |o| text(&o["status"]["capacity"]["storage"])),
                ("Access Modes", |o| access_modes(&o["status"])),
                STORAGE_CLASS,
                VOLUME_CLASS,
                AGE,
            ],
            &[VOLUME_MODE],
        ),
        "persistentvolumes" => (
            &[
                ("Capacity", |o| text(&o["spec"]["capacity"]["storage"])),
                ("Access Modes", |o| access_modes(&o["spec"])),
                ("Reclaim Policy", |o| text(&o["spec"]["persistentVolumeReclaimPolicy"])),
                PHASE,
                ("Claim", |o| {
                    ["namespace", "name"]
                        .map(|part| text(&o["spec"]["claimRef"][part]))
                        .join("/")
                        .trim_matches('/')
                        .into()
                }),
                STORAGE_CLASS,
                VOLUME_CLASS,
                ("Reason", |o| text(&o["status"]["reason"])),
                AGE,
            ],
            &[VOLUME_MODE],
        ),
        "events" => (
            &[
                ("Last Seen", |o| {
                    first_age(&[
                        &o["series"]["lastObservedTime"],
                        &o["lastTimestamp"],
                        &o["firstTimestamp"],
                        &o["eventTime"],
                    ])
                }),
                ("Type", |o| text(&o["type"])),
                ("Reason", |o| text(&o["reason"])),
                ("Object", |o| {
                    format!(
                        "{}/{}",
                        text(&o["involvedObject"]["kind"]).to_lowercase(),
                        text(&o["involvedObject"]["name"])
                    )
                }),
                ("Message", |o| text(&o["message"]).trim().into()),
            ],
            &[
                ("Source", |o| {
                    text(Some(&o["source"]["component"]).filter(|c| c.is_string()).unwrap_or(&o["reportingComponent"]))
                }),
                ("First Seen", |o| first_age(&[&o["firstTimestamp"], &o["eventTime"]])),
                ("Count", |o| o["series"]["count"].as_u64().or(o["count"].as_u64()).unwrap_or(1).to_string()),
            ],
        ),
        _ => return None,
    })
}

fn count(value: &Value) -> String {
    value.as_i64().unwrap_or(0).to_string()
}

fn or_unset(value: &Value) -> String {
    if value.is_null() { "<unset>".into() } else { text(value) }
}

fn joined(parts: impl IntoIterator<Item = String>) -> String {
    or_none(Vec::from_iter(parts).join(","))
}

fn labels(map: &Value) -> impl Iterator<Item = String> {
    map.as_object().into_iter().flatten().map(|(key, value)| format!("{key}={}", text(value)))
}

fn holds(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"]).any(|c| c["type"] == condition && c["status"] == "True")
}

fn first_age(times: &[&Value]) -> String {
    age::since(times.iter().find(|time| time.is_string()).unwrap_or(&&Value::Null))
}

fn selector(selector: &Value) -> String {
    let expression = |expression: &Value| {
        let (key, values) = (text(&expression["key"]), joined(items(&expression["values"]).map(text)));
        match expression["operator"].as_str() {
            Some("In") => format!("{key} in ({values})"),
            Some("NotIn") => format!("{key} notin ({values})"),
            Some("DoesNotExist") => format!("!{key}"),
            _ => key,
        }
    };
    joined(labels(&selector["matchLabels"]).chain(items(&selector["matchExpressions"]).map(expression)))
}

fn of_containers(workload: &Value, field: &str) -> String {
    joined(items(&workload["spec"]["template"]["spec"]["containers"]).map(|container| text(&container[field])))
}

fn readiness_gates(pod: &Value) -> String {
    let gates = items(&pod["spec"]["readinessGates"]);
    let passed = gates.clone().filter(|gate| holds(pod, &text(&gate["conditionType"]))).count();
    or_none(Some(gates.count()).filter(|total| *total > 0).map(|total| format!("{passed}/{total}")).unwrap_or_default())
}

fn job_status(job: &Value) -> String {
    let first = |conditions: &[&'static str]| conditions.iter().copied().find(|condition| holds(job, condition));
    let terminating = job["metadata"]["deletionTimestamp"].is_string().then_some("Terminating");
    first(&["Complete", "Failed"])
        .or(terminating)
        .or(first(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]))
        .unwrap_or("Running")
        .into()
}

fn job_completions(job: &Value) -> String {
    let done = count(&job["status"]["succeeded"]);
    match (job["spec"]["completions"].as_i64(), job["spec"]["parallelism"].as_i64()) {
        (Some(wanted), _) => format!("{done}/{wanted}"),
        (None, Some(parallel @ 2..)) => format!("{done}/1 of {parallel}"),
        _ => format!("{done}/1"),
    }
}

fn job_duration(job: &Value) -> String {
    let end = age::time(&job["status"]["completionTime"]).unwrap_or_else(Timestamp::now);
    age::time(&job["status"]["startTime"]).map(|start| age::between(start, end)).unwrap_or_default()
}

fn balancers(object: &Value) -> Vec<String> {
    let address = |entry: &Value| entry["ip"].as_str().or(entry["hostname"].as_str()).map(String::from);
    Vec::from_iter(BTreeSet::from_iter(items(&object["status"]["loadBalancer"]["ingress"]).filter_map(address)))
}

fn external_addresses(service: &Value) -> String {
    let own = items(&service["spec"]["externalIPs"]).map(text);
    match service["spec"]["type"].as_str() {
        Some("ExternalName") => text(&service["spec"]["externalName"]),
        Some("LoadBalancer") => joined(balancers(service).into_iter().chain(own)).replace("<none>", "<pending>"),
        _ => joined(own),
    }
}

fn service_port(port: &Value) -> String {
    let node_port = port["nodePort"].as_i64().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}{node_port}/{}", port["port"], text(&port["protocol"]))
}

fn endpoints(object: &Value) -> String {
    let mut all = Vec::new();
    for subset in items(&object["subsets"]) {
        let addresses = items(&subset["addresses"]).map(|address| text(&address["ip"]));
        all.extend(addresses.clone().filter(|_| subset["ports"].is_null()));
        for port in items(&subset["ports"]).map(|port| &port["port"]) {
            all.extend(
                addresses
                    .clone()
                    .map(|ip| if ip.contains(':') { format!("[{ip}]:{port}") } else { format!("{ip}:{port}") }),
            );
        }
    }
    if all.len() > 3 { format!("{} + {} more...", all[..3].join(","), all.len() - 3) } else { joined(all) }
}

fn node_status(node: &Value) -> String {
    let is_known = items(&node["status"]["conditions"]).any(|condition| condition["type"] == "Ready");
    let state = if holds(node, "Ready") {
        "Ready"
    } else if is_known {
        "NotReady"
    } else {
        "Unknown"
    };
    format!("{state}{}", if node["spec"]["unschedulable"] == true { ",SchedulingDisabled" } else { "" })
}

fn node_roles(node: &Value) -> String {
    let role = |(key, value): (&String, &Value)| {
        key.strip_prefix("node-role.kubernetes.io/")
            .map(String::from)
            .or((key == "kubernetes.io/role").then(|| text(value)))
    };
    joined(BTreeSet::from_iter(node["metadata"]["labels"].as_object().into_iter().flatten().filter_map(role)))
}

fn node_address(node: &Value, kind: &str) -> String {
    joined(
        items(&node["status"]["addresses"])
            .find(|address| address["type"] == kind)
            .map(|address| text(&address["address"])),
    )
}

fn node_info(node: &Value, field: &str) -> String {
    Some(text(&node["status"]["nodeInfo"][field])).filter(|info| !info.is_empty()).unwrap_or("<unknown>".into())
}

fn access_modes(parent: &Value) -> String {
    let modes =
        [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];
    let present = modes.into_iter().filter(|(long, _)| items(&parent["accessModes"]).any(|mode| mode == long));
    Vec::from_iter(present.map(|(_, short)| short)).join(",")
}
