//! What the policy is called in each Gardener release, and which namespaces get it.

use std::collections::BTreeMap;

use seedlet_gardener::{Release, Seed};

use crate::PolicySettings;

const OLD_NAME: &str = "allow-to-seed-apiserver";
const NEW_NAME: &str = "allow-to-runtime-apiserver";

/// One policy that a seed's namespaces should have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variant {
    pub name: String,
    is_old: bool,
    release: Release,
    is_guess: bool,
}

impl Variant {
    /// v1.64 to v1.73 have two.
    pub fn all(seed: &Seed, settings: &PolicySettings) -> Vec<Self> {
        let guess = if seed.has_bootstrapped_condition() {
            Release(1, 17)
        } else {
            Release(u32::MAX, 0)
        };
        let release = seed.release().unwrap_or(guess);
        let variant = |name: &str, is_old| Self {
            name: name.into(),
            is_old,
            release,
            is_guess: seed.release().is_none(),
        };
        let has_old = release < Release(1, 74);
        let has_new = release >= Release(1, 64);
        if let Some(name) = settings.name.as_deref() {
            return vec![variant(name, name == OLD_NAME || (name != NEW_NAME && !has_new))];
        }
        has_old
            .then(|| variant(OLD_NAME, true))
            .into_iter()
            .chain(has_new.then(|| variant(NEW_NAME, false)))
            .collect()
    }

    /// The label, with the value `allowed`, of the Pods that it selects.
    pub fn pod_label(&self) -> &'static str {
        if self.is_old {
            "networking.gardener.cloud/to-seed-apiserver"
        } else {
            "networking.gardener.cloud/to-runtime-apiserver"
        }
    }

    pub fn has_gardeners_name(&self) -> bool {
        [OLD_NAME, NEW_NAME].contains(&self.name.as_str())
    }

    /// A gardenlet may want its policy in namespaces that we do not know of.
    pub fn may_delete_on(&self, seed: &Seed) -> bool {
        !(seed.has_gardenlet() && self.has_gardeners_name())
    }

    /// Where the release is a guess, a policy stays wherever some release has it.
    pub fn may_belong_in(&self, namespace: &str, labels: &BTreeMap<String, String>, settings: &PolicySettings) -> bool {
        let release = if self.is_guess {
            Release(u32::MAX, 0)
        } else {
            self.release
        };
        Self {
            release,
            ..self.clone()
        }
        .belongs_in(namespace, labels, settings)
    }

    pub fn description(&self) -> String {
        format!(
            "Lets Pods labelled {}=allowed reach this cluster's API server.",
            self.pod_label()
        )
    }

    pub fn belongs_in(&self, namespace: &str, labels: &BTreeMap<String, String>, settings: &PolicySettings) -> bool {
        let since = |minor| self.release >= Release(1, minor);
        let by_role = match labels.get("gardener.cloud/role").map(String::as_str) {
            Some("shoot") => true,
            Some("istio-system") => since(58),
            Some("extension") => since(73),
            Some("istio-ingress") => since(91),
            _ => false,
        };
        by_role
            || namespace == "garden"
            || (namespace == "istio-system" && self.is_old && since(58))
            || settings
                .namespace_selectors
                .iter()
                .any(|selector| selector.matches(labels))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn variants(status: &Value, name: Option<&str>) -> Vec<Variant> {
        let settings = PolicySettings {
            name: name.map(String::from),
            ..PolicySettings::default()
        };
        Variant::all(&serde_json::from_value(json!({"status": status})).unwrap(), &settings)
    }

    #[test]
    fn names_follow_the_release() {
        let names = |status: Value| Vec::from_iter(variants(&status, None).into_iter().map(|variant| variant.name));
        assert_eq!(names(json!({"gardener": {"version": "v1.63.2"}})), [OLD_NAME]);
        assert_eq!(names(json!({"gardener": {"version": "v1.64.0"}})), [OLD_NAME, NEW_NAME]);
        assert_eq!(names(json!({"gardener": {"version": "v1.74.0"}})), [NEW_NAME]);
        assert_eq!(names(json!({"conditions": [{"type": "Bootstrapped"}]})), [OLD_NAME]);
        assert_eq!(names(json!({})), [NEW_NAME]);
    }

    #[test]
    fn namespaces_follow_the_release_and_only_our_own_name_is_deleted_beside_a_gardenlet() {
        let old = json!({"gardener": {"version": "v1.17.0"}});
        let new = json!({"gardener": {"version": "v1.149.3"}});
        let labels = [("gardener.cloud/role".into(), "extension".into())].into();
        assert!(!variants(&old, None)[0].belongs_in("x", &labels, &PolicySettings::default()));
        assert!(variants(&new, None)[0].belongs_in("x", &labels, &PolicySettings::default()));

        let tended = serde_json::from_value(json!({"status": {"conditions": [{"type": "GardenletReady"}]}})).unwrap();
        assert!(!variants(&new, Some(NEW_NAME))[0].may_delete_on(&tended));
        assert!(variants(&new, Some("ours"))[0].may_delete_on(&tended));
    }
}
