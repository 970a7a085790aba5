//! The kinds in the garden, other than the Seed.

use std::fmt;

use kube::core::ApiResource;
use serde::Deserialize;
use serde_json::Value;

use crate::{CORE_GROUP, Metadata, Operation, Reference, or_default, resource};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Versioned {
    resource_version: String,
}

/// A ControllerInstallation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Installation {
    metadata: Versioned,
    #[serde(deserialize_with = "or_default")]
    spec: InstallationSpec,
    #[serde(deserialize_with = "or_default")]
    status: InstallationStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct InstallationSpec {
    #[serde(rename = "registrationRef", deserialize_with = "or_default")]
    registration: Reference,
    #[serde(rename = "seedRef")]
    seed: Option<Reference>,
    #[serde(rename = "shootRef")]
    shoot: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct InstallationStatus {
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<Value>,
}

impl Installation {
    /// Where ControllerInstallations are served.
    pub fn resource() -> ApiResource {
        resource(
            CORE_GROUP,
            "v1beta1",
            "ControllerInstallation",
            "controllerinstallations",
        )
    }

    /// The Seed that answers for it. One with a `shootRef` has none: that Shoot's gardenlet does.
    pub fn seed(&self) -> Option<&str> {
        if self.spec.shoot.is_some() {
            return None;
        }
        self.spec.seed.as_ref().map(|seed| seed.name.as_str())
    }

    /// The name of its ControllerRegistration.
    pub fn registration(&self) -> &str {
        &self.spec.registration.name
    }

    /// Its conditions, with every field.
    pub fn conditions(&self) -> &[Value] {
        &self.status.conditions
    }

    /// Its resource version.
    pub fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

/// A ControllerRegistration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Registration {
    #[serde(deserialize_with = "or_default")]
    spec: RegistrationSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct RegistrationSpec {
    #[serde(deserialize_with = "or_default")]
    resources: Vec<KindType>,
}

/// An extension kind and type, such as `Worker/aws`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct KindType {
    /// Such as `Worker`.
    pub kind: String,
    /// Such as `aws`.
    pub r#type: String,
}

impl fmt::Display for KindType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.r#type)
    }
}

impl Registration {
    /// Where ControllerRegistrations are served.
    pub fn resource() -> ApiResource {
        resource(
            CORE_GROUP,
            "v1beta1",
            "ControllerRegistration",
            "controllerregistrations",
        )
    }

    /// What its extension handles.
    pub fn resources(&self) -> &[KindType] {
        &self.spec.resources
    }
}

/// A Shoot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Shoot {
    /// Its name and namespace.
    pub metadata: Metadata,
    #[serde(deserialize_with = "or_default")]
    spec: Placement,
    #[serde(deserialize_with = "or_default")]
    status: Placement,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    seed_name: Option<String>,
    last_operation: Option<Operation>,
}

impl Shoot {
    /// Where Shoots are served.
    pub fn resource() -> ApiResource {
        resource(CORE_GROUP, "v1beta1", "Shoot", "shoots")
    }

    /// The Seed that its control plane runs on now.
    pub fn current_seed(&self) -> Option<&str> {
        self.status.seed_name.as_deref().or(self.wanted_seed())
    }

    /// The Seed that it should run on.
    pub fn wanted_seed(&self) -> Option<&str> {
        self.spec.seed_name.as_deref()
    }

    /// Whether it is past its creation, and neither migrating nor being restored or deleted.
    pub fn is_at_rest(&self) -> bool {
        let settled = |operation: &Operation| match operation.r#type.as_str() {
            "Reconcile" => true,
            "Create" | "Restore" => operation.state == "Succeeded",
            // `Migrate`, `LiveMigrate`, and whatever Gardener adds.
            _ => false,
        };
        self.metadata.deletion_timestamp.is_none() && self.status.last_operation.as_ref().is_some_and(settled)
    }
}

/// A ShootState. It has no `Debug`, since it holds secrets.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ShootState {
    metadata: Versioned,
    #[serde(deserialize_with = "or_default")]
    spec: ShootStateSpec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ShootStateSpec {
    #[serde(deserialize_with = "or_default")]
    extensions: Vec<Value>,
    #[serde(deserialize_with = "or_default")]
    resources: Vec<Value>,
}

impl ShootState {
    /// Where ShootStates are served: at `v1alpha1` up to v1.71, and at `v1beta1` from v1.65.
    pub fn resource(version: &str) -> ApiResource {
        resource(CORE_GROUP, version, "ShootState", "shootstates")
    }

    /// The entries of `spec.extensions`.
    pub fn extensions(&self) -> &[Value] {
        &self.spec.extensions
    }

    /// The entries of `spec.resources`.
    pub fn resources(&self) -> &[Value] {
        &self.spec.resources
    }

    /// Its resource version.
    pub fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

/// A ManagedSeed. It is in the namespace `garden`, and has its Seed's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ManagedSeed {
    #[serde(deserialize_with = "or_default")]
    spec: ManagedSeedSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct ManagedSeedSpec {
    shoot: Option<Reference>,
}

impl ManagedSeed {
    /// Where ManagedSeeds are served.
    pub fn resource() -> ApiResource {
        resource(
            "seedmanagement.gardener.cloud",
            "v1alpha1",
            "ManagedSeed",
            "managedseeds",
        )
    }

    /// The name of its Shoot, which is in the namespace `garden`.
    pub fn shoot(&self) -> Option<&str> {
        self.spec
            .shoot
            .as_ref()
            .map(|shoot| shoot.name.as_str())
            .filter(|name| !name.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_shoot_is_at_rest_only_after_an_operation_that_we_know() {
        let is_at_rest = |operation: &str| {
            let shoot = json!({"status": {"lastOperation": {"type": operation, "state": "Succeeded"}}});
            serde_json::from_value::<Shoot>(shoot).unwrap().is_at_rest()
        };
        assert_eq!(["Create", "Reconcile", "Restore"].map(is_at_rest), [true; 3]);
        assert_eq!(["Migrate", "LiveMigrate", "Delete", "New"].map(is_at_rest), [false; 4]);
    }
}
