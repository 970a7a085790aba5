//! As much of an object as the rules look at.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use seedlet_client_map::discovery::Resource;
use serde::Deserialize;
use serde_json::Value;

use super::facts::{Key, Subject};
use crate::fleet::{SEED_LABEL, items, text};

pub type Labels = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    #[serde(skip)]
    pub resource: Arc<Resource>,
    /// Whether the question is about it. If not, it shows only as the cause of one that it is about.
    #[serde(skip)]
    pub is_selected: bool,
    pub metadata: Metadata,
    pub spec: Value,
    pub status: Value,
    // Those of the kinds that have no spec.
    pub webhooks: Value,
    pub volume_binding_mode: Value,
    #[serde(rename = "involvedObject")]
    pub involved: Value,
    pub reason: Value,
    pub message: Value,
    pub series: Value,
    pub last_timestamp: Value,
    pub event_time: Value,
}

/// A server leaves out what is empty, but a manifest may have `null` for it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub generation: Option<i64>,
    pub labels: Labels,
    pub annotations: Labels,
    generate_name: Option<String>,
    creation_timestamp: Value,
    deletion_timestamp: Value,
    owner_references: Value,
    finalizers: Value,
    managed_fields: Option<Vec<Manager>>,
}

#[derive(Deserialize)]
struct Manager {
    time: Option<Timestamp>,
    subresource: Option<String>,
}

impl Object {
    pub fn seed(&self) -> &str {
        self.metadata.labels.get(SEED_LABEL).map_or("", String::as_str)
    }

    pub fn subject(&self) -> Arc<Subject> {
        Arc::new(Subject {
            key: Key::new(
                &self.resource.qualified_name(),
                &self.metadata.namespace,
                &self.metadata.name,
            ),
            kind: self.resource.kind.clone(),
            uid: self.metadata.uid.clone(),
            owner: self.owner(),
            is_selected: self.is_selected,
        })
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(String::as_str)
    }

    pub fn created(&self) -> Option<Timestamp> {
        time(&self.metadata.creation_timestamp)
    }

    /// When it was to be gone, if it is terminating.
    pub fn deleted(&self) -> Option<Timestamp> {
        time(&self.metadata.deletion_timestamp)
    }

    /// When anything but its status was last written.
    pub fn spec_written(&self) -> Option<Timestamp> {
        let of_the_spec = self
            .managers()
            .filter(|one| one.subresource.as_deref() != Some("status"));
        of_the_spec.filter_map(|one| one.time).max().or(self.created())
    }

    pub fn last_written(&self) -> Option<Timestamp> {
        self.managers().filter_map(|one| one.time).max().or(self.created())
    }

    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        items(&self.metadata.finalizers).map(text)
    }

    /// The kind and name of the object that controls it.
    pub fn controller(&self) -> Option<(&str, &str)> {
        let owners = || items(&self.metadata.owner_references);
        let owner = owners().find(|owner| owner["controller"] == true).or(owners().next())?;
        Some((text(&owner["kind"]), text(&owner["name"])))
    }

    /// Null if there is none.
    pub fn condition(&self, name: &str) -> &Value {
        items(&self.status["conditions"])
            .find(|condition| condition["type"] == name)
            .unwrap_or(&Value::Null)
    }

    /// A number in its status. One that is zero is left out there.
    pub fn count(&self, field: &str) -> u64 {
        self.status[field].as_u64().unwrap_or(0)
    }

    fn managers(&self) -> impl Iterator<Item = &Manager> {
        self.metadata.managed_fields.iter().flatten()
    }

    /// The thing that people manage. A Deployment names its ReplicaSets by the hash that their Pods are labelled with.
    fn owner(&self) -> String {
        let Metadata {
            name,
            labels,
            generate_name,
            ..
        } = &self.metadata;
        let kind = self.resource.kind.as_str();
        let hash = labels.get("pod-template-hash").map_or("", String::as_str);
        match (kind, self.controller(), generate_name) {
            ("Node", ..) if self.resource.group.is_empty() => "Nodes".into(),
            ("Pod", Some(("ReplicaSet", name)), _) if let Some(deployment) = name.strip_suffix(&format!("-{hash}")) => {
                format!("Deployment/{deployment}")
            }
            ("Pod" | "Job", Some((kind, name)), _) if kind != "Node" => format!("{kind}/{name}"),
            // The runs of one pipeline.
            (_, _, Some(prefix)) if self.resource.group.contains('.') => format!("{kind}/{prefix}*"),
            _ => format!("{kind}/{name}"),
        }
    }
}

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// The strings of a JSON object.
pub fn labels(value: &Value) -> Labels {
    let pairs = value.as_object().into_iter().flatten();
    pairs.map(|(key, value)| (key.clone(), text(value).into())).collect()
}

/// As in a selector: `app=cart,tier=web`.
pub fn spelled<'a>(labels: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    Vec::from_iter(labels.into_iter().map(|(key, value)| format!("{key}={value}"))).join(",")
}

/// The `reason` and `message` of a condition or a container's state.
pub fn explanation(state: &Value) -> String {
    let parts = [text(&state["reason"]), text(&state["message"])];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(": ")
}
