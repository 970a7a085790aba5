//! Minimal CRDs that stand in for Gardener's kinds. They keep every field,
//! and a [policy](validation) checks what we write.

use anyhow::ensure;
use serde_json::{Value, json};

use crate::{Api, eventually};

/// The two generations of Gardener that seedlet is tested against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    /// v1.17.
    Old,
    /// v1.149.
    Now,
}

impl Era {
    pub(crate) fn shoot_state_version(self) -> &'static str {
        match self {
            Self::Old => "core.gardener.cloud/v1alpha1",
            Self::Now => "core.gardener.cloud/v1beta1",
        }
    }
}

/// A CRD with one version and a status subresource.
pub fn crd(api_version: &str, kind: &str, namespaced: bool) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let plural = kube::core::ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk(group, version, kind)).plural;
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": if namespaced { "Namespaced" } else { "Cluster" },
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": version, "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        },
    })
}

/// The kinds of a garden.
pub fn garden(era: Era) -> Vec<Value> {
    let core = "core.gardener.cloud/v1beta1";
    let mut installations = crd(core, "ControllerInstallation", false);
    // The old stand-in refuses the field selector, so that both ways are exercised.
    if era == Era::Now {
        let version = &mut installations["spec"]["versions"][0];
        let open = "x-kubernetes-preserve-unknown-fields";
        let seed = json!({"type": "object", open: true, "properties": {"name": {"type": "string"}}});
        version["schema"]["openAPIV3Schema"]["properties"] =
            json!({"spec": {"type": "object", open: true, "properties": {"seedRef": seed}}});
        version["selectableFields"] = json!([{"jsonPath": ".spec.seedRef.name"}]);
    }
    vec![
        crd(core, "Seed", false),
        installations,
        crd(core, "ControllerRegistration", false),
        crd(core, "Shoot", true),
        crd(era.shoot_state_version(), "ShootState", true),
        crd("seedmanagement.gardener.cloud/v1alpha1", "ManagedSeed", true),
    ]
}

/// Refuses what gardener-apiserver refuses in the two kinds that seedlet writes, and any field that it would drop.
///
/// A CRD's schema could only drop such fields silently.
pub fn validation() -> [Value; 2] {
    let only = |value: &str, fields: &[&str]| format!("{value}.all(field, field in {})", json!(fields));
    let each = |list: &str, rule: &str| format!("{list}.orValue([]).all(entry, {rule})");
    let entry_rules = [
        only("entry", &["kind", "name", "purpose", "state", "resources"]),
        "entry.kind != '' && entry.?purpose.orValue('none') != ''".into(),
        "entry.?resources.orValue([]).all(one, one.?name.orValue('') != '' \
            && entry.resources.exists_one(other, other.?name == one.?name))"
            .into(),
    ];
    let condition = [
        "type",
        "status",
        "reason",
        "message",
        "lastTransitionTime",
        "lastUpdateTime",
        "codes",
    ];
    let rules = [
        format!(
            "object.kind != 'ShootState' || {}",
            only("object.spec", &["gardener", "extensions", "resources"])
        ),
        each("object.?spec.?extensions", &entry_rules.join(" && ")),
        each(
            "object.?spec.?resources",
            &only("entry", &["apiVersion", "kind", "name", "data"]),
        ),
        each(
            "object.?status.?conditions",
            &format!("entry.type != 'Required' || {}", only("entry", &condition)),
        ),
    ];
    let written = json!({
        "apiGroups": ["core.gardener.cloud"], "apiVersions": ["*"], "operations": ["UPDATE"],
        "resources": ["shootstates", "controllerinstallations/status"],
    });
    let validations = rules.map(|rule| json!({"expression": rule}));
    let document = |kind: &str, spec: Value| {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": "gardener"},
            "spec": spec,
        })
    };
    [
        document(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [written]}, "validations": validations}),
        ),
        document(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": "gardener", "validationActions": ["Deny"]}),
        ),
    ]
}

/// One extension kind, or `Cluster`.
pub fn extension(kind: &str) -> Value {
    let group = if kind == "DNSProvider" { "dns" } else { "extensions" };
    crd(
        &format!("{group}.gardener.cloud/v1alpha1"),
        kind,
        !["BackupBucket", "BackupEntry", "Cluster"].contains(&kind),
    )
}

/// The kinds of a seed.
pub fn seed(era: Era) -> Vec<Value> {
    let common = [
        "BackupBucket",
        "BackupEntry",
        "Cluster",
        "ContainerRuntime",
        "ControlPlane",
        "Extension",
        "Infrastructure",
        "Network",
        "OperatingSystemConfig",
        "Worker",
    ];
    let own: &[&str] = if era == Era::Old {
        &["DNSProvider"]
    } else {
        &["Bastion", "DNSRecord", "SelfHostedShootExposure"]
    };
    common.iter().chain(own).map(|kind| extension(kind)).collect()
}

/// Applies CRDs, and waits until they are served and discovery shows them.
pub async fn install(api: &Api, crds: Vec<Value>) -> anyhow::Result<()> {
    api.apply_all(crds.clone()).await?;
    for spec in crds.iter().map(|crd| &crd["spec"]) {
        let [group, version, plural] = [&spec["group"], &spec["versions"][0]["name"], &spec["names"]["plural"]]
            .map(|v| v.as_str().unwrap_or_default());
        eventually(async || {
            let listed = api.get(&format!("/apis/{group}/{version}")).await?;
            ensure!(
                listed["resources"].to_string().contains(&format!("\"{plural}\"")),
                "{plural} is not in discovery"
            );
            api.get(&format!("/apis/{group}/{version}/{plural}")).await
        })
        .await?;
    }
    Ok(())
}
