//! Objects to apply, and the paths at which to find what seedlet makes of them.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{Api, crds::Era};

/// Where the garden's kinds are.
pub const CORE: &str = "/apis/core.gardener.cloud/v1beta1";
/// The namespace of every Shoot.
pub const PROJECT: &str = "garden-dev";

/// Any object. `name` may be `namespace/name`, and `rest` is merged in.
pub fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    let metadata = name.split_once('/').map_or(
        json!({"name": name}),
        |(namespace, name)| json!({"namespace": namespace, "name": name}),
    );
    with(
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}),
        rest,
    )
}

/// `base` after a JSON merge patch.
pub fn with(mut base: Value, patch: Value) -> Value {
    let Value::Object(fields) = patch else { return patch };
    let mut merged = base.as_object_mut().map(std::mem::take).unwrap_or_default();
    for (name, value) in fields {
        let before = merged.remove(&name).unwrap_or_default();
        if !value.is_null() {
            merged.insert(name, with(before, value));
        }
    }
    merged.into()
}

fn core(kind: &str, name: &str, rest: Value) -> Value {
    object("core.gardener.cloud/v1beta1", kind, name, rest)
}

/// A namespace, with a Gardener role unless that is empty.
pub fn namespace(name: &str, role: &str) -> Value {
    let labels = if role.is_empty() {
        json!({})
    } else {
        json!({"gardener.cloud/role": role})
    };
    object("v1", "Namespace", name, json!({"metadata": {"labels": labels}}))
}

/// A Secret with one key.
pub fn secret(name: &str, key: &str, value: impl AsRef<[u8]>) -> Value {
    object(
        "v1",
        "Secret",
        name,
        json!({"data": {key: BASE64_STANDARD.encode(value)}}),
    )
}

/// The Secret `garden/seed-NAME`.
pub fn seed_secret(seed: &str, kubeconfig: &Value) -> Value {
    secret(&format!("garden/seed-{seed}"), "kubeconfig", kubeconfig.to_string())
}

/// A ready Seed. An old one refers to its [Secret](seed_secret) and has no gardenlet; today's is the reverse.
pub fn seed(name: &str, era: Era) -> Value {
    let rest = match era {
        Era::Old => json!({
            "spec": {"secretRef": {"namespace": "garden", "name": format!("seed-{name}")}},
            "status": {"gardener": {"version": "v1.17.0"}, "conditions": [{"type": "Bootstrapped", "status": "True"}]},
        }),
        Era::Now => json!({
            "spec": {},
            "status": {
                "gardener": {"version": "v1.149.3"},
                "lastOperation": {"type": "Reconcile", "state": "Succeeded"},
                "conditions": [{"type": "GardenletReady", "status": "True"}],
            },
        }),
    };
    core("Seed", name, rest)
}

/// The API server's Endpoints, on port 443.
pub fn endpoints(addresses: &[&str]) -> Value {
    let addresses = Vec::from_iter(addresses.iter().map(|ip| json!({"ip": ip})));
    let subsets = json!([{"addresses": addresses, "ports": [{"name": "https", "port": 443, "protocol": "TCP"}]}]);
    object("v1", "Endpoints", "default/kubernetes", json!({"subsets": subsets}))
}

/// A ControllerRegistration for kinds and types.
pub fn registration(name: &str, resources: &[(&str, &str)]) -> Value {
    let resources = Vec::from_iter(
        resources
            .iter()
            .map(|(kind, its_type)| json!({"kind": kind, "type": its_type})),
    );
    core(
        "ControllerRegistration",
        name,
        json!({"spec": {"resources": resources}}),
    )
}

/// The ControllerInstallation `REGISTRATION-SEED`.
pub fn installation(registration: &str, seed: &str) -> Value {
    let spec = json!({"registrationRef": {"name": registration}, "seedRef": {"name": seed}});
    core(
        "ControllerInstallation",
        &format!("{registration}-{seed}"),
        json!({"spec": spec}),
    )
}

/// An extension object.
pub fn extension(kind: &str, name: &str, its_type: &str) -> Value {
    object(
        "extensions.gardener.cloud/v1alpha1",
        kind,
        name,
        json!({"spec": {"type": its_type}}),
    )
}

/// The `apiVersion` of ShootStates.
pub fn shoot_state_version(era: Era) -> &'static str {
    era.shoot_state_version()
}

/// The path of a Shoot's ShootState.
pub fn shoot_state_path(shoot: &str, era: Era) -> String {
    format!(
        "/apis/{}/namespaces/{PROJECT}/shootstates/{shoot}",
        shoot_state_version(era)
    )
}

/// A Shoot at rest, and its ShootState.
pub fn shoot_in_garden(shoot: &str, seed: &str, era: Era) -> [Value; 2] {
    let name = format!("{PROJECT}/{shoot}");
    let operation = json!({"type": "Reconcile", "state": "Succeeded"});
    [
        core(
            "Shoot",
            &name,
            json!({"spec": {"seedName": seed}, "status": {"seedName": seed, "lastOperation": operation}}),
        ),
        object(
            shoot_state_version(era),
            "ShootState",
            &name,
            json!({"spec": {"gardener": [{"name": "ca", "type": "secret"}]}}),
        ),
    ]
}

/// A Shoot named `namespace/name`, with these addresses.
pub fn shoot(name: &str, addresses: &[std::net::SocketAddr]) -> Value {
    let names = ["external", "wildcard-tls-seed-bound", "internal"];
    let advertise = |(name, address)| json!({"name": name, "url": format!("https://{address}")});
    let rest = json!({
        "spec": {
            "provider": {"type": "aws"},
            "region": "eu-west-1",
            "purpose": "production",
            "kubernetes": {"version": "1.34.3"},
        },
        "status": {"seedName": "a", "advertisedAddresses": Vec::from_iter(names.iter().zip(addresses).map(advertise))},
    });
    core("Shoot", name, rest)
}

/// The ManagedSeed of a Seed, with the name of its Shoot.
pub fn managed_seed(seed: &str, shoot: &str) -> Value {
    let spec = json!({"spec": {"shoot": {"name": shoot}}});
    object(
        "seedmanagement.gardener.cloud/v1alpha1",
        "ManagedSeed",
        &format!("garden/{seed}"),
        spec,
    )
}

/// The namespace `shoot--dev--NAME`, and its Cluster.
pub fn shoot_in_seed(shoot: &str) -> [Value; 2] {
    let name = format!("shoot--dev--{shoot}");
    let spec = json!({"shoot": core("Shoot", &format!("{PROJECT}/{shoot}"), json!({}))});
    [
        namespace(&name, "shoot"),
        object(
            "extensions.gardener.cloud/v1alpha1",
            "Cluster",
            &name,
            json!({"spec": spec}),
        ),
    ]
}

/// A running Pod, named `namespace/name`, with one container and the label `app`.
pub fn pod(name: &str, app: &str, image: &str) -> Value {
    let container = json!({
        "name": "main",
        "image": image,
        "imageID": "",
        "ready": true,
        "restartCount": 0,
        "state": {"running": {}},
    });
    let rest = json!({
        "metadata": {"labels": {"app": app}},
        "spec": {"nodeName": "node-1", "containers": [{"name": "main", "image": image}]},
        "status": {"phase": "Running", "containerStatuses": [container]},
    });
    object("v1", "Pod", name, rest)
}

/// The same Pod in `CrashLoopBackOff`.
pub fn crashing(mut pod: Value) -> Value {
    let container = &mut pod["status"]["containerStatuses"][0];
    container["ready"] = false.into();
    container["restartCount"] = 7.into();
    container["state"] = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    pod
}

/// A Deployment, StatefulSet or DaemonSet, whose Pods have its name as their label `app`, and the port `http`.
pub fn workload(kind: &str, name: &str, image: &str, replicas: u32) -> Value {
    let labels = json!({"app": name.rsplit('/').next()});
    let container = json!({"name": "main", "image": image, "ports": [{"name": "http", "containerPort": 8080}]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let mut spec = json!({"selector": {"matchLabels": labels}, "template": template});
    if kind != "DaemonSet" {
        spec["replicas"] = replicas.into();
    }
    object("apps/v1", kind, name, json!({"spec": spec}))
}

/// A Service whose port 80 leads to the port `http` of an app.
pub fn service(name: &str, app: &str) -> Value {
    let spec = json!({"selector": {"app": app}, "ports": [{"port": 80, "targetPort": "http"}]});
    object("v1", "Service", name, json!({"spec": spec}))
}

/// A CronJob that runs every minute, and does not retry.
pub fn cron_job(name: &str, image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
    let job = json!({"spec": {"backoffLimit": 0, "template": {"spec": pod}}});
    object(
        "batch/v1",
        "CronJob",
        name,
        json!({"spec": {"schedule": "* * * * *", "jobTemplate": job}}),
    )
}

/// A role and its binding to a user, in one namespace or, if that is empty, in all.
pub fn grant(user: &str, namespace: &str, rules: Value) -> [Value; 2] {
    let group = "rbac.authorization.k8s.io";
    let own_name = user.replace(':', "-");
    let (kind, name) = if namespace.is_empty() {
        ("ClusterRole", own_name.clone())
    } else {
        ("Role", format!("{namespace}/{own_name}"))
    };
    let binding = json!({
        "roleRef": {"apiGroup": group, "kind": kind, "name": own_name},
        "subjects": [{"apiGroup": group, "kind": "User", "name": user}],
    });
    let mut role = object(&format!("{group}/v1"), kind, &name, json!({}));
    role["rules"] = rules;
    [
        role,
        object(&format!("{group}/v1"), &format!("{kind}Binding"), &name, binding),
    ]
}

/// The path of the API server policy of an era.
pub fn policy_path(namespace: &str, era: Era) -> String {
    let name = if era == Era::Old {
        "allow-to-seed-apiserver"
    } else {
        "allow-to-runtime-apiserver"
    };
    format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies/{name}")
}

/// The CIDRs of a policy, with spaces between them.
pub fn cidrs(policy: &Value) -> String {
    let rules = policy["spec"]["egress"].as_array().into_iter().flatten();
    let peers = rules.flat_map(|rule| rule["to"].as_array().into_iter().flatten());
    Vec::from_iter(peers.filter_map(|peer| peer["ipBlock"]["cidr"].as_str())).join(" ")
}

/// An installation's `Required` condition, or null.
pub fn required(installation: &Value) -> Value {
    let mut conditions = installation["status"]["conditions"].as_array().into_iter().flatten();
    conditions
        .find(|condition| condition["type"] == "Required")
        .cloned()
        .unwrap_or_default()
}

impl Api {
    /// Waits until the old policy of a namespace allows exactly these CIDRs.
    #[track_caller]
    pub fn await_policy(&self, namespace: &str, wanted: &str) -> impl Future<Output = anyhow::Result<()>> {
        crate::eventually(async move || {
            let found = cidrs(&self.get(&policy_path(namespace, Era::Old)).await?);
            anyhow::ensure!(
                found == wanted,
                "the policy in {namespace} allows {found}, not {wanted}"
            );
            Ok(())
        })
    }

    /// Waits until an installation's `Required` condition has this status, and returns the condition.
    #[track_caller]
    pub fn await_required(&self, installation: &str, wanted: &str) -> impl Future<Output = anyhow::Result<Value>> {
        crate::eventually(async move || {
            let found = required(
                &self
                    .get(&format!("{CORE}/controllerinstallations/{installation}"))
                    .await?,
            );
            anyhow::ensure!(found["status"] == wanted, "{installation} has {found}");
            Ok(found)
        })
    }
}
