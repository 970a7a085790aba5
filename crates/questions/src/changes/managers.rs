//! Who has written an object, and whether that was a person or a pipeline.

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    compare::{Differ, FieldChange},
    fleet::{items, text},
};

/// The starts of the names under which a cluster writes by itself.
const OF_THE_CLUSTER: [&str; 8] = [
    "api-priority-and-fairness",
    "cloud-controller-manager",
    "clusterrole-aggregation-controller",
    "k3s",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
];
const OF_PEOPLE: [&str; 2] = ["k9s", "kubectl"];

/// The entries of `managedFields` that are not of the status.
pub fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    items(&object["metadata"]["managedFields"]).filter(|entry| entry["subresource"] != "status")
}

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

pub fn name(entry: &Value) -> String {
    text(&entry["manager"]).into()
}

/// Of those that last wrote when it was created, the one with the most fields. Its time is taken a moment before.
pub fn creator(object: &Value) -> Option<&Value> {
    let created = time(&object["metadata"]["creationTimestamp"]);
    let at_its_creation =
        entries(object).filter(|entry| time(&entry["time"]).is_some_and(|time| Some(time) <= created));
    at_its_creation.max_by_key(|entry| entry["fieldsV1"].to_string().len())
}

/// Of the entries that own one of the fields, the latest.
pub fn writer<'a>(differ: &Differ, object: &'a Value, changed: &[FieldChange]) -> Option<&'a Value> {
    let owns_one = |entry: &&Value| {
        let owned = differ.owned(object, entry).unwrap_or_default();
        owned
            .iter()
            .any(|owned| changed.iter().any(|field| field.overlaps(owned)))
    };
    let owners = items(&object["metadata"]["managedFields"]).filter(owns_one);
    owners.max_by_key(|entry| time(&entry["time"]))
}

/// Whether a write follows from another. Without its manager, it goes by all of the object's.
pub fn is_derived(object: &Value, by: Option<&str>) -> bool {
    let is_among = |manager: &str, starts: &[&str]| starts.iter().any(|start| manager.starts_with(start));
    let metadata = &object["metadata"];
    let has_a_controller = items(&metadata["ownerReferences"]).any(|owner| owner["controller"] == true);
    match by {
        _ if super::is_a_helm_record(text(&metadata["name"])) => true,
        Some(manager) if has_a_controller => !is_among(manager, &OF_PEOPLE),
        Some(manager) => is_among(manager, &OF_THE_CLUSTER),
        None if has_a_controller => true,
        // ServiceAccounts have no field to manage.
        None if entries(object).next().is_none() => {
            metadata["name"] == "default" || metadata["namespace"] == "kube-system"
        }
        None => entries(object).all(|entry| is_among(text(&entry["manager"]), &OF_THE_CLUSTER)),
    }
}
