use kube::core::ApiResource;
use serde::{Deserialize, de::IgnoredAny};

use crate::{CORE_GROUP, Metadata, Reference, or_default, resource};

/// A Seed. It is the payload of each seed that the Gardener source lists.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Seed {
    /// Its name, uid and labels.
    pub metadata: Metadata,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    secret_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<Condition>,
    last_operation: Option<IgnoredAny>,
    gardener: Option<Gardener>,
    cluster_identity: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Gardener {
    version: Option<String>,
}

/// A Gardener release, as major and minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32, pub u32);

impl Seed {
    /// Where Seeds are served.
    pub fn resource() -> ApiResource {
        resource(CORE_GROUP, "v1beta1", "Seed", "seeds")
    }

    /// The namespace and name in `spec.secretRef`, which Seeds had up to v1.86.
    pub fn secret_ref(&self) -> Option<(&str, &str)> {
        let reference = self
            .spec
            .secret_ref
            .as_ref()
            .filter(|reference| !reference.name.is_empty())?;
        Some((
            if reference.namespace.is_empty() {
                "garden"
            } else {
                &reference.namespace
            },
            &reference.name,
        ))
    }

    /// Whether it is being deleted.
    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether workers may start. A terminating Seed always counts: its installations wait for `Required=False`.
    pub fn is_ready(&self) -> bool {
        self.is_terminating()
            || self.is_bootstrapped()
            || (self.status.last_operation.is_some() && self.is_true("GardenletReady"))
    }

    /// Whether it is `Bootstrapped`.
    pub fn is_bootstrapped(&self) -> bool {
        self.is_true("Bootstrapped")
    }

    /// Whether a gardenlet may be working on it. One that has missed its heartbeats may come back, and so counts.
    pub fn has_gardenlet(&self) -> bool {
        self.condition("GardenletReady").is_some()
    }

    /// Whether the Seed is the self-hosted Shoot of the same name.
    pub fn is_self_hosted_shoot(&self) -> bool {
        self.metadata
            .labels
            .contains_key("seed.gardener.cloud/self-hosted-shoot-cluster")
    }

    /// The release in `status.gardener.version`.
    pub fn release(&self) -> Option<Release> {
        let version = self.status.gardener.as_ref()?.version.as_deref()?;
        let mut numbers = version.trim_start_matches('v').split(['.', '-', '+']).map(str::parse);
        Some(Release(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }

    /// Whether it has a `Bootstrapped` condition, which v1.77 removed.
    pub fn has_bootstrapped_condition(&self) -> bool {
        self.condition("Bootstrapped").is_some()
    }

    /// What the cluster's ConfigMap `kube-system/cluster-identity` must say.
    pub fn cluster_identity(&self) -> Option<&str> {
        self.status
            .cluster_identity
            .as_deref()
            .filter(|identity| !identity.is_empty())
    }

    fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == name)
    }

    fn is_true(&self, name: &str) -> bool {
        self.condition(name)
            .is_some_and(|condition| condition.status.as_deref() == Some("True"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_gate_opens_for_both_eras_and_for_terminating_seeds() {
        let ready = |seed: Value| serde_json::from_value::<Seed>(seed).unwrap().is_ready();
        let condition = |name, status| json!([{"type": name, "status": status, "lastUpdateTime": null}]);
        assert!(ready(
            json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
        ));
        assert!(ready(
            json!({"status": {"conditions": condition("Bootstrapped", "True")}})
        ));
        assert!(ready(
            json!({"status": {"conditions": condition("GardenletReady", "True"), "lastOperation": {}}})
        ));
        assert!(!ready(
            json!({"status": {"conditions": condition("GardenletReady", "True")}})
        ));
        assert!(!ready(
            json!({"status": {"conditions": condition("Bootstrapped", "Progressing")}})
        ));
        assert!(!ready(json!({"status": {"conditions": null, "lastOperation": {}}})));
        assert!(!ready(json!({"status": null})));
    }

    #[test]
    fn reads_releases() {
        for (version, release) in [
            ("v1.149.3", Some(Release(1, 149))),
            ("1.74-dev", Some(Release(1, 74))),
            ("x", None),
        ] {
            let seed: Seed = serde_json::from_value(json!({"status": {"gardener": {"version": version}}})).unwrap();
            assert_eq!(seed.release(), release);
        }
    }
}
