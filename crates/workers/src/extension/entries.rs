//! What a ShootState's lists should hold. Foreign entries and their order are kept.

use std::collections::BTreeMap;

use seedlet_gardener::{Extension, ShootState};
use serde_json::{Map, Value, json};

use crate::fields::set_fields;

const SERVER_SET_METADATA: &[&str] = &[
    "ownerReferences",
    "uid",
    "resourceVersion",
    "generation",
    "selfLink",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
];

/// An object that an extension's state refers to. It is in the extension's namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub api_version: String,
    pub kind: String,
    pub name: String,
}

impl Target {
    /// The targets of a `resources` list.
    pub fn all_of(references: &[Value]) -> Vec<Self> {
        references
            .iter()
            .map(|reference| Self::of(&reference["resourceRef"]))
            .collect()
    }

    fn of(fields: &Value) -> Self {
        let [api_version, kind, name] = ["apiVersion", "kind", "name"].map(|field| text(fields, field).into());
        Self {
            api_version,
            kind,
            name,
        }
    }
}

/// `spec.extensions` and `spec.resources`. It has no `Debug`, since it holds secrets.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Entries {
    extensions: Vec<Value>,
    resources: Vec<Value>,
}

impl Entries {
    pub fn of(state: &ShootState) -> Self {
        Self {
            extensions: state.extensions().to_vec(),
            resources: state.resources().to_vec(),
        }
    }

    pub fn mentions(&self, kind: &str, name: &str) -> bool {
        self.extensions
            .iter()
            .any(|entry| entry["kind"] == kind && entry["name"] == name)
    }

    /// Makes the entry of one object current, given the objects that it refers to.
    pub fn sync(&mut self, kind: &str, name: &str, object: &Extension, referenced: Vec<(Target, Value)>) {
        let has_purpose = matches!(kind, "OperatingSystemConfig" | "ControlPlane");
        let purpose = object
            .spec
            .purpose
            .as_deref()
            .filter(|purpose| has_purpose && !purpose.is_empty());
        let references = Some(&object.status.resources).filter(|references| !references.is_empty());
        let mut entry = json!({
            "kind": kind,
            "name": name,
            "purpose": purpose,
            "state": object.status.state,
            "resources": references,
        });
        entry
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));

        let referred_before = self.referred();
        let is_ours =
            |other: &Value| other["kind"] == kind && other["name"] == name && other["purpose"].as_str() == purpose;
        if object.status.state.is_some() || references.is_some() {
            upsert(&mut self.extensions, is_ours, entry);
        } else {
            self.extensions.retain(|other| !is_ours(other));
        }
        for (target, mut data) in referenced {
            if let Some(metadata) = data.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.retain(|field, _| !SERVER_SET_METADATA.contains(&field.as_str()));
            }
            let entry =
                json!({"apiVersion": target.api_version, "kind": target.kind, "name": target.name, "data": data});
            upsert(&mut self.resources, |other| Target::of(other) == target, entry);
        }
        let referred = self.referred();
        self.resources
            .retain(|entry| referred.contains(&Target::of(entry)) || !referred_before.contains(&Target::of(entry)));
    }

    fn referred(&self) -> Vec<Target> {
        self.extensions
            .iter()
            .filter_map(|entry| entry["resources"].as_array())
            .flat_map(|list| Target::all_of(list))
            .collect()
    }

    /// The `spec` of a merge patch that leads here from `before`.
    pub fn patch_from(&self, before: &Self) -> Map<String, Value> {
        let lists = [
            ("extensions", &self.extensions, &before.extensions),
            ("resources", &self.resources, &before.resources),
        ];
        lists
            .into_iter()
            .filter(|(_, now, before)| now != before)
            .map(|(name, now, _)| (name.into(), json!(now)))
            .collect()
    }

    /// Lines for before and after that name the entries which differ, and show no value.
    pub fn describe_from(&self, before: &Self) -> (Vec<String>, Vec<String>) {
        let before = before.by_path();
        let after = self.by_path();
        let only = |ours: &BTreeMap<String, &Value>, theirs: &BTreeMap<String, &Value>, what: &str| {
            let differing = ours.iter().filter(|(path, entry)| theirs.get(*path) != Some(entry));
            std::iter::once("spec:".into())
                .chain(differing.map(|(path, _)| format!("{path}: ({what}, hidden)")))
                .collect()
        };
        (only(&before, &after, "stored"), only(&after, &before, "current"))
    }

    fn by_path(&self) -> BTreeMap<String, &Value> {
        let lists = [("extensions", &self.extensions), ("resources", &self.resources)];
        let entries = lists
            .into_iter()
            .flat_map(|(list, entries)| entries.iter().map(move |entry| (list, entry)));
        let with_path = |(list, entry)| {
            let identity = ["kind", "name", "purpose"].map(|field| text(entry, field)).join("/");
            (format!("{list}[{}]", identity.trim_end_matches('/')), entry)
        };
        entries.map(with_path).collect()
    }
}

fn text<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_default()
}

/// Leaves an entry alone if it differs only in fields that are not set.
fn upsert(list: &mut Vec<Value>, is_same: impl Fn(&Value) -> bool, entry: Value) {
    match list.iter_mut().find(|other| is_same(other)) {
        Some(old) if set_fields(old) == set_fields(&entry) => {}
        Some(old) => *old = entry,
        None => list.push(entry),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sync(entries: &mut Entries, name: &str, secrets: &[&str]) {
        let reference =
            |name| json!({"name": "key", "resourceRef": {"apiVersion": "v1", "kind": "Secret", "name": name}});
        let references: Vec<_> = secrets.iter().map(reference).collect();
        let data = json!({"metadata": {"name": "s", "uid": "1"}, "data": {"k": "aHVudGVyMg=="}});
        let referenced = Target::all_of(&references)
            .into_iter()
            .map(|target| (target, data.clone()))
            .collect();
        let object = serde_json::from_value(json!({"status": {"resources": references}})).unwrap();
        entries.sync("Worker", name, &object, referenced);
    }

    fn stored(entries: &Entries) -> Vec<&str> {
        entries.resources.iter().map(|entry| text(entry, "name")).collect()
    }

    #[test]
    fn data_is_dropped_exactly_when_its_last_reference_goes() {
        let mut entries = Entries {
            extensions: vec![],
            resources: vec![json!({"kind": "Secret", "name": "foreign"})],
        };
        sync(&mut entries, "a", &["shared"]);
        sync(&mut entries, "b", &["shared"]);
        sync(&mut entries, "a", &["own"]);
        assert_eq!(stored(&entries), ["foreign", "shared", "own"]);
        assert_eq!(entries.resources[1]["data"]["metadata"], json!({"name": "s"}));
        sync(&mut entries, "b", &[]);
        assert_eq!(
            (stored(&entries), entries.extensions.len()),
            (vec!["foreign", "own"], 1)
        );
    }

    #[test]
    fn an_absent_purpose_is_an_identity_of_its_own() {
        let mut entries = Entries::default();
        for purpose in [json!("exposure"), json!(null), json!("")] {
            let object = serde_json::from_value(json!({"spec": {"purpose": purpose}, "status": {"state": 1}})).unwrap();
            entries.sync("ControlPlane", "a", &object, vec![]);
        }
        assert_eq!(
            entries.extensions[1..],
            [json!({"kind": "ControlPlane", "name": "a", "state": 1})]
        );
        assert_eq!(
            Vec::from_iter(entries.patch_from(&Entries::default()).keys()),
            ["extensions"]
        );
    }

    #[test]
    fn a_difference_shows_paths_only() {
        let mut entries = Entries::default();
        sync(&mut entries, "a", &["s"]);
        let (_, wanted) = entries.describe_from(&Entries::default());
        assert_eq!(
            wanted,
            [
                "spec:",
                "extensions[Worker/a]: (current, hidden)",
                "resources[Secret/s]: (current, hidden)"
            ]
        );
    }
}
