//! Pods for benchmarks, each a pure function of its seed and number.

use std::fmt::Write;

use fastrand::Rng;
use serde_json::{Map, Value, json};

const WORDS: [&str; 40] = [
    "billing",
    "gateway",
    "search",
    "ledger",
    "metrics",
    "auth",
    "catalog",
    "worker",
    "stream",
    "cache",
    "orders",
    "router",
    "report",
    "inventory",
    "session",
    "payment",
    "export",
    "audit",
    "notify",
    "media",
    "policy",
    "backup",
    "index",
    "sync",
    "tenant",
    "quota",
    "trace",
    "render",
    "geo",
    "risk",
    "mail",
    "events",
    "config",
    "proxy",
    "batch",
    "profile",
    "price",
    "review",
    "ship",
    "vault",
];
const SIDECARS: [&str; 5] = ["istio-proxy", "fluent-bit", "oauth2-proxy", "vault-agent", "exporter"];

/// How alike the Pods are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mix {
    /// One shape, 20 namespaces and 100 values of the label `app`.
    Uniform,
    /// 5,000 apps with their own images, variables, volumes and sidecars, and random ids throughout.
    Varied,
}

/// Random hexadecimal digits.
pub fn hex(random: &mut Rng, digits: usize) -> String {
    (0..digits).map(|_| random.digit(16)).collect()
}

fn uid(random: &mut Rng) -> String {
    [8, 4, 4, 4, 12].map(|digits| hex(random, digits)).join("-")
}

/// One of 40 words.
pub fn word(random: &mut Rng) -> &'static str {
    WORDS[random.usize(..WORDS.len())]
}

fn time(random: &mut Rng) -> String {
    format!(
        "2026-{:02}-{:02}T{:02}:{:02}:{:02}Z",
        random.u8(1..10),
        random.u8(1..29),
        random.u8(..24),
        random.u8(..60),
        random.u8(..60)
    )
}

fn container(name: &str, shape: &mut Rng, variables: usize) -> Value {
    let variable = |index| {
        let name = format!("{}_{}_{index}", word(shape), word(shape)).to_uppercase();
        match shape.u8(..4) {
            0 => {
                json!({
                    "name": name,
                    "valueFrom": {
                        "secretKeyRef": {"name": format!("{}-{}", word(shape), hex(shape, 6)), "key": word(shape)},
                    },
                })
            }
            1 => json!({"name": name, "value": hex(shape, 20)}),
            _ => {
                json!({
                    "name": name,
                    "value": format!("https://{}.{}.svc:{}", word(shape), word(shape), shape.u16(1024..)),
                })
            }
        }
    };
    let env = Vec::from_iter((0..variables).map(variable));
    let port = shape.u16(1024..10_000);
    let probe = json!({
        "httpGet": {"path": "/healthz", "port": port, "scheme": "HTTP"},
        "periodSeconds": shape.u8(5..30),
        "timeoutSeconds": 1,
        "successThreshold": 1,
        "failureThreshold": 3,
    });
    json!({
        "name": name,
        "image": format!("registry.example/{}/{name}:v{}.{}.{}", word(shape), shape.u8(..4), shape.u8(..40), shape.u8(..10)),
        "args": [format!("--{}={}", word(shape), word(shape)), format!("--port={port}")],
        "env": env,
        "ports": [{"name": "http", "containerPort": port, "protocol": "TCP"}],
        "resources": {
            "requests": {
                "cpu": format!("{}m", shape.u16(1..99) * 10),
                "memory": format!("{}Mi", shape.u16(1..16) * 63),
            },
        },
        "readinessProbe": probe,
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    })
}

/// A Pod with its status, but without what an API server would add.
pub fn pod(mix: Mix, seed: u64, number: u64) -> Value {
    let mut own = Rng::with_seed(seed << 32 | number);
    let is_varied = mix == Mix::Varied;
    // A workload has some ten replicas on a seed, and each seed runs a different choice of apps.
    let app = if is_varied {
        Rng::with_seed(!(seed << 32 | (number / 10))).u64(..5000)
    } else {
        number % 100
    };
    let mut shape = Rng::with_seed(if is_varied { app } else { 0 });
    let name = format!("app-{app}");
    let team = word(&mut shape);
    let hash = hex(&mut shape, 10);
    let variables = if is_varied { shape.usize(..16) } else { 6 };
    let mut containers = vec![container(if is_varied { &name } else { "main" }, &mut shape, variables)];
    let mut metadata = json!({
        "namespace": format!("ns-{}", if is_varied { app % 150 } else { number % 20 }),
        "name": format!("{name}-{hash}-{number:05}"),
        "labels": {"app": name, "team": team, "pod-template-hash": hash},
    });
    let mut volumes = Vec::new();
    if is_varied {
        for (name, index) in SIDECARS.iter().zip(0..) {
            if shape.u8(..8) == 0 {
                containers.push(container(name, &mut Rng::with_seed(index), 8));
            }
        }
        let volume = |index| {
            json!({
                "name": format!("{}-{index}", word(&mut shape)),
                "configMap": {"name": format!("{name}-{}", hex(&mut shape, 8)), "defaultMode": 420},
            })
        };
        volumes = (0..app % 4).map(volume).collect();
        let token = json!({
            "sources": [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}],
            "defaultMode": 420,
        });
        volumes.push(json!({"name": format!("kube-api-access-{}", hex(&mut own, 5)), "projected": token}));
        let mount = |volume: &Value| {
            json!({
                "name": volume["name"],
                "mountPath": format!("/etc/{}", volume["name"].as_str().unwrap_or_default()),
            })
        };
        containers[0]["volumeMounts"] = volumes.iter().map(mount).collect();
        metadata["annotations"] =
            json!({"checksum/config": hex(&mut shape, 64), "cni.example/container-id": hex(&mut own, 64)});
        let owner = uid(&mut Rng::with_seed(seed << 32 | app));
        metadata["ownerReferences"] = json!([{
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "name": format!("{name}-{hash}"),
            "uid": owner,
            "controller": true,
        }]);
    }
    let started = if is_varied { time(&mut own) } else { time(&mut shape) };
    let state = |container: &Value| {
        let image = container["image"].as_str().unwrap_or_default();
        json!({
            "name": container["name"], "image": image, "ready": true, "started": true, "restartCount": own.u8(..3),
            "imageID": format!("{image}@sha256:{}", hex(&mut Rng::with_seed(seedlet_text::stable_hash(image)), 64)),
            "containerID": format!("containerd://{}", hex(&mut own, 64)), "state": {"running": {"startedAt": started}},
        })
    };
    let states = Vec::from_iter(containers.iter().map(state));
    let conditions = ["Initialized", "Ready", "ContainersReady", "PodScheduled"];
    let conditions = conditions
        .map(|name| json!({"type": name, "status": "True", "lastProbeTime": null, "lastTransitionTime": started}));
    let node = own.u8(1..100);
    let ip = format!("100.{}.{}.{}", own.u8(64..128), own.u8(..), own.u8(1..));
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": metadata,
        "spec": {
            "containers": containers,
            "volumes": volumes,
            "nodeName": format!("node-{seed}-{node}"),
            "restartPolicy": "Always",
            "dnsPolicy": "ClusterFirst", "schedulerName": "default-scheduler", "terminationGracePeriodSeconds": 30,
        },
        "status": {
            "phase": "Running",
            "conditions": conditions,
            "containerStatuses": states,
            "startTime": started,
            "qosClass": "Burstable",
            "hostIP": format!("10.250.0.{node}"), "podIP": ip, "podIPs": [{"ip": ip}],
        },
    })
}

/// The same Pod as an API server would list it.
pub fn stored_pod(mix: Mix, seed: u64, number: u64) -> Value {
    let mut pod = pod(mix, seed, number);
    let mut own = Rng::with_seed(!(number << 32 | seed));
    let at = pod["status"]["startTime"].clone();
    let entry = |manager: &str, fields: Value| {
        json!({
            "manager": manager,
            "operation": "Update",
            "apiVersion": "v1",
            "time": at,
            "fieldsType": "FieldsV1",
            "fieldsV1": fields,
        })
    };
    let managed = [
        entry(
            "kube-controller-manager",
            json!({"f:metadata": {"f:labels": fields(&pod["metadata"]["labels"])}, "f:spec": fields(&pod["spec"])}),
        ),
        entry("kubelet", json!({"f:status": fields(&pod["status"])})),
    ];
    let added = json!({
        "uid": uid(&mut own),
        "resourceVersion": own.u32(..).to_string(),
        "creationTimestamp": at,
        "managedFields": managed,
    });
    pod["metadata"] = crate::fixtures::with(pod["metadata"].take(), added);
    pod
}

/// The Deployment and the Service of a stored Pod of the varied mix.
pub fn owners(pod: &Value) -> [Value; 2] {
    let labels = json!({"app": pod["metadata"]["labels"]["app"]});
    let created = &pod["metadata"]["creationTimestamp"];
    let object = |spec: Value, status: Value| {
        let managed = json!([{"manager": "helm", "time": created, "fieldsV1": {"f:spec": fields(&spec)}}]);
        let metadata = json!({
            "namespace": pod["metadata"]["namespace"], "name": labels["app"], "uid": labels["app"], "resourceVersion": "1",
            "generation": 1, "creationTimestamp": created, "labels": labels, "managedFields": managed,
        });
        json!({"metadata": metadata, "spec": spec, "status": status})
    };
    let template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    let available = json!({"type": "Available", "status": "True", "lastTransitionTime": created});
    [
        object(
            json!({"replicas": 10, "selector": {"matchLabels": labels}, "template": template}),
            json!({"observedGeneration": 1, "replicas": 10, "readyReplicas": 10, "conditions": [available]}),
        ),
        object(
            json!({"type": "ClusterIP", "selector": labels, "ports": [{"port": 80, "targetPort": "http"}]}),
            json!({"loadBalancer": {}}),
        ),
    ]
}

/// What `managedFields` says about a value.
fn fields(value: &Value) -> Value {
    let mut owned = Map::new();
    for (name, value) in value.as_object().into_iter().flatten() {
        owned.insert(
            format!("f:{name}"),
            if name == "containerStatuses" {
                json!({})
            } else {
                fields(value)
            },
        );
    }
    for item in value.as_array().into_iter().flatten() {
        let mut key = String::new();
        if let Some(name) = ["name", "type", "ip"].into_iter().find(|name| item.get(name).is_some()) {
            let _ = write!(key, r#"k:{{"{name}":{}}}"#, item[name]);
            owned.insert(key, fields(item));
        }
    }
    owned.into()
}
