//! The few Gardener API types that seedlet reads and writes, for v1.17 and for today's releases.
//!
//! Each type holds only the fields that we act on, and reads `null` as absent. What we write back is kept as plain
//! JSON, so that fields we do not know survive. This crate does no I/O. The types that are hidden here serve
//! seedlet's own workers, and may change.

mod extension;
mod garden;
mod seed;

use std::collections::BTreeMap;

pub use extension::ExtensionKind;
pub use extension::{Cluster, Extension, ExtensionSpec, ExtensionStatus};
pub use garden::{Installation, KindType, ManagedSeed, Registration, Shoot, ShootState};
use kube::core::{ApiResource, GroupVersionKind};
pub use seed::{Release, Seed};
use serde::{Deserialize, Deserializer};

/// The group of Seeds, Shoots and the other kinds in the garden.
pub const CORE_GROUP: &str = "core.gardener.cloud";
/// The group of the extension kinds in a seed.
pub const EXTENSIONS_GROUP: &str = "extensions.gardener.cloud";

fn resource(group: &str, version: &str, kind: &str, plural: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
}

fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// The metadata that we act on. It leaves out the resource version, so that a heartbeat changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    /// The name.
    pub name: String,
    /// The namespace, or empty.
    pub namespace: String,
    /// The uid.
    pub uid: String,
    /// The labels.
    #[serde(deserialize_with = "or_default")]
    pub labels: BTreeMap<String, String>,
    /// Set once the object is terminating.
    pub deletion_timestamp: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Reference {
    namespace: String,
    name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Operation {
    r#type: String,
    state: String,
}
