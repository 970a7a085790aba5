//! What one object needs of another.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    fleet::{items, text},
    problems::{
        Cause,
        cluster::Cluster,
        facts::{Finding, Key, Subject, Symptom},
    },
};

#[derive(Clone)]
pub struct Reference {
    pub kind: &'static str,
    pub key: Key,
    /// That of a Service, as a name or a number.
    pub port: Option<String>,
    /// Since when, if a controller is about to make it.
    pub awaited: Option<jiff::Timestamp>,
}

impl Reference {
    /// None if no name is given.
    pub fn to(kind: &'static str, resource: &str, namespace: &str, name: &Value) -> Option<Self> {
        let name = name.as_str().filter(|name| !name.is_empty())?;
        Some(Self {
            kind,
            key: Key::new(resource, namespace, name),
            port: None,
            awaited: None,
        })
    }

    pub fn secret(namespace: &str, name: &Value) -> Option<Self> {
        Self::to("Secret", "secrets", namespace, name)
    }

    pub fn service(namespace: &str, name: &Value, port: &Value) -> Option<Self> {
        let port = port
            .as_str()
            .map(String::from)
            .or(port.as_u64().map(|number| number.to_string()));
        Self::to("Service", "services", namespace, name).map(|reference| Self { port, ..reference })
    }

    /// Names both ends.
    pub fn leads_nowhere(&self, from: &Subject) -> Symptom {
        let Key { namespace, name, .. } = &self.key;
        let is_near = namespace.is_empty() || *namespace == from.key.namespace;
        let place = if is_near {
            String::new()
        } else {
            format!(" in {namespace}")
        };
        let reason = format!(
            "{}/{} needs {}/{name}{place}, which does not exist",
            from.kind, from.key.name, self.kind
        );
        Symptom::new(Cause::MissingReference, self.awaited, reason).after_graces(self.awaited.is_some().into())
    }
}

/// Each finding is about what is missing, so that all who need it share one entry.
pub fn missing(cluster: &Cluster, from: &Arc<Subject>, references: &[Reference]) -> Vec<Finding> {
    let finding = |one: &Reference| Finding::seen_by(from, one.kind, one.key.clone(), one.leads_nowhere(from));
    let missing = references.iter().filter(|reference| cluster.lacks(&reference.key));
    missing.map(finding).collect()
}

/// All that a Pod's spec mounts, or takes variables from, and does not call optional.
pub fn of_a_pod(spec: &Value, namespace: &str) -> Vec<Reference> {
    let required = |kind, resource, source: &Value, field: &str| {
        Reference::to(kind, resource, namespace, &source[field]).filter(|_| source["optional"] != true)
    };
    let secret = |source: &Value, field| required("Secret", "secrets", source, field);
    let config_map = |source: &Value| required("ConfigMap", "configmaps", source, "name");
    let mut references = Vec::new();
    for volume in items(&spec["volumes"]) {
        let claim = &volume["persistentVolumeClaim"];
        references.extend(required(
            "PersistentVolumeClaim",
            "persistentvolumeclaims",
            claim,
            "claimName",
        ));
        references.extend(secret(&volume["secret"], "secretName"));
        references.extend(config_map(&volume["configMap"]));
        for source in items(&volume["projected"]["sources"]) {
            references.extend(secret(&source["secret"], "name"));
            references.extend(config_map(&source["configMap"]));
        }
    }
    // The driver makes those when the Pod starts.
    let syncs_secrets =
        items(&spec["volumes"]).any(|volume| text(&volume["csi"]["driver"]).starts_with("secrets-store."));
    for container in items(&spec["initContainers"]).chain(items(&spec["containers"])) {
        let whole = items(&container["envFrom"]).map(|source| (&source["secretRef"], &source["configMapRef"]));
        let single = items(&container["env"])
            .map(|one| (&one["valueFrom"]["secretKeyRef"], &one["valueFrom"]["configMapKeyRef"]));
        for (of_a_secret, of_a_config_map) in whole.chain(single) {
            references.extend(secret(of_a_secret, "name").filter(|_| !syncs_secrets));
            references.extend(config_map(of_a_config_map));
        }
    }
    references.dedup_by(|one, other| one.key == other.key);
    references
}

/// A kubelet goes on without these, so they matter only where a pull fails.
pub fn pull_secrets<'a>(spec: &'a Value, namespace: &'a str) -> impl Iterator<Item = Reference> + 'a {
    items(&spec["imagePullSecrets"]).filter_map(move |secret| Reference::secret(namespace, &secret["name"]))
}
