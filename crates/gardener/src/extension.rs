//! The extension kinds in a seed.

use kube::core::ApiResource;
use serde::Deserialize;
use serde_json::Value;

use crate::{EXTENSIONS_GROUP, Shoot, or_default, resource};

/// A kind of extension object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExtensionKind {
    /// Such as `Worker`.
    pub kind: &'static str,
    /// Such as `workers`.
    pub plural: &'static str,
    /// Its API group.
    pub group: &'static str,
    /// Whether its state is kept in ShootStates.
    pub has_shoot_state: bool,
}

impl ExtensionKind {
    /// The kinds of all releases. No cluster serves every one.
    pub const ALL: &[Self] = &[
        Self::new("BackupBucket", "backupbuckets", false),
        Self::new("BackupEntry", "backupentries", true),
        Self::new("Bastion", "bastions", false),
        Self::new("ContainerRuntime", "containerruntimes", true),
        Self::new("ControlPlane", "controlplanes", true),
        Self {
            group: "dns.gardener.cloud",
            ..Self::new("DNSProvider", "dnsproviders", false)
        },
        Self::new("DNSRecord", "dnsrecords", true),
        Self::new("Extension", "extensions", true),
        Self::new("Infrastructure", "infrastructures", true),
        Self::new("Network", "networks", true),
        Self::new("OperatingSystemConfig", "operatingsystemconfigs", true),
        Self::new("SelfHostedShootExposure", "selfhostedshootexposures", true),
        Self::new("Worker", "workers", true),
    ];

    const fn new(kind: &'static str, plural: &'static str, has_shoot_state: bool) -> Self {
        Self {
            kind,
            plural,
            group: EXTENSIONS_GROUP,
            has_shoot_state,
        }
    }

    /// The kind of this name, if we know it.
    pub fn named(kind: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|known| known.kind == kind)
    }

    /// Where it is served.
    pub fn resource(&self) -> ApiResource {
        resource(self.group, "v1alpha1", self.kind, self.plural)
    }

    /// The name of the [`Cluster`] that an object of this kind belongs to.
    pub fn cluster_name<'a>(&self, namespace: &'a str, name: &'a str) -> Option<&'a str> {
        if self.kind != "BackupEntry" {
            return Some(namespace);
        }
        name.strip_prefix("source-")
            .unwrap_or(name)
            .rsplit_once("--")
            .map(|(cluster, _uid)| cluster)
    }
}

/// An object of any [`ExtensionKind`]. It has no `Debug`, since its state may hold secrets.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Extension {
    metadata: ExtensionMetadata,
    /// What it is.
    #[serde(deserialize_with = "or_default")]
    pub spec: ExtensionSpec,
    /// What it needs kept.
    #[serde(deserialize_with = "or_default")]
    pub status: ExtensionStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExtensionMetadata {
    deletion_timestamp: Option<String>,
    annotations: Option<Annotations>,
}

#[derive(Clone, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "gardener.cloud/operation")]
    operation: Option<String>,
}

/// The spec of an [`Extension`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ExtensionSpec {
    /// Such as `aws`.
    pub r#type: String,
    /// `garden`, `seed` or `shoot`.
    pub class: Option<String>,
    /// Tells apart the ControlPlanes and the OperatingSystemConfigs of one Shoot.
    pub purpose: Option<String>,
}

/// The status of an [`Extension`].
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ExtensionStatus {
    /// Whatever the extension needs to restore the object.
    pub state: Option<Value>,
    /// Named references to objects that the state needs.
    #[serde(deserialize_with = "or_default")]
    pub resources: Vec<Value>,
}

impl Extension {
    /// Its type, unless it belongs to the garden's own runtime and so needs nothing on a seed.
    pub fn required_type(&self) -> Option<&str> {
        (self.spec.class.as_deref() != Some("garden")).then_some(&self.spec.r#type)
    }

    /// Whether its state is final: it is neither terminating nor part of a migration.
    pub fn is_at_rest(&self) -> bool {
        let operation = self
            .metadata
            .annotations
            .as_ref()
            .and_then(|annotations| annotations.operation.as_deref());
        self.metadata.deletion_timestamp.is_none()
            && !matches!(operation, Some("migrate" | "restore" | "wait-for-state"))
    }
}

/// A Cluster: a seed's copy of what the garden says about one Shoot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Cluster {
    #[serde(deserialize_with = "or_default")]
    spec: ClusterSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct ClusterSpec {
    shoot: Option<Shoot>,
}

impl Cluster {
    /// Where Clusters are served.
    pub fn resource() -> ApiResource {
        resource(EXTENSIONS_GROUP, "v1alpha1", "Cluster", "clusters")
    }

    /// The embedded Shoot, unless it is empty.
    pub fn shoot(&self) -> Option<&Shoot> {
        self.spec
            .shoot
            .as_ref()
            .filter(|shoot| !shoot.metadata.name.is_empty() && !shoot.metadata.namespace.is_empty())
    }
}
