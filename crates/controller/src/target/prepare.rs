//! From an object that a reconciler gives us to one that can be applied on this seed.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use seedlet_client_map::{Connection, discovery::Served};
use seedlet_text::status_code;
use seedlet_watch::ObjectKey;
use serde_json::Value;

use super::place::Place;

/// Metadata that belongs to the server, or to the object that this one was copied from.
const NOT_OURS_TO_SET: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// They tie an object to a tool or an account of its own cluster.
const ANNOTATIONS_OF_THE_ORIGINAL: [&str; 4] = [
    "argocd.argoproj.io/tracking-id",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubernetes.io/service-account.uid",
    "resources.gardener.cloud/origin",
];

/// By these a tool collects or prunes the object.
const LABELS_OF_THE_ORIGINAL: [&str; 2] = [
    "applyset.kubernetes.io/part-of",
    "resources.gardener.cloud/garbage-collectable-reference",
];

/// Leaves out what would tie the object to another cluster. `live` is the object of its name on the seed.
///
/// The garbage collector deletes an object whose owners are absent, and nothing here would remove a foreign finalizer.
pub async fn local_metadata(
    given: &ObjectMeta,
    live: Option<&ObjectMeta>,
    parent_uid: Option<&str>,
    seed: &Connection,
) -> anyhow::Result<ObjectMeta> {
    let was_read = given.uid.is_some()
        || given.resource_version.is_some()
        || given.creation_timestamp.is_some()
        || given.managed_fields.is_some();
    let is_a_copy = was_read && live.is_none_or(|live| live.uid != given.uid);
    let mut has_foreign_owners = false;
    let mut metadata = given.clone();

    let established = live
        .and_then(|live| live.owner_references.as_deref())
        .unwrap_or_default();
    let namespace = given.namespace.as_deref().unwrap_or_default();
    for owner in metadata.owner_references.take().unwrap_or_default() {
        let is_established = !is_a_copy && established.iter().any(|known| known.uid == owner.uid);
        // If the parent has just been deleted, the garbage collector must get the child too.
        let is_the_parent = parent_uid == Some(&owner.uid);
        if is_established || is_the_parent || exists(&owner, namespace, seed).await?.unwrap_or(!is_a_copy) {
            metadata.owner_references.get_or_insert_default().push(owner);
        } else {
            has_foreign_owners = true;
        }
    }

    if is_a_copy || has_foreign_owners {
        metadata.finalizers = None;
        if let Some(labels) = &mut metadata.labels {
            labels.retain(|name, _| !LABELS_OF_THE_ORIGINAL.contains(&name.as_str()));
        }
        if let Some(annotations) = &mut metadata.annotations {
            annotations.retain(|name, _| !ANNOTATIONS_OF_THE_ORIGINAL.contains(&name.as_str()));
        }
    }
    Ok(metadata)
}

/// None if we may not look.
async fn exists(owner: &OwnerReference, namespace: &str, seed: &Connection) -> anyhow::Result<Option<bool>> {
    let catalog = seed.discovery().catalog().await;
    let resource = match catalog.find_kind(&owner.api_version, &owner.kind) {
        Served::Yes(resource) => resource,
        Served::No => return Ok(Some(false)),
        Served::Unknown => anyhow::bail!("cannot look for its owner: {}", catalog.problem().unwrap_or_default()),
    };
    let key = ObjectKey::new(if resource.namespaced { namespace } else { "" }, &owner.name);
    match Place::new(seed.client().clone(), &resource.api_resource(), &key)
        .read()
        .await
    {
        Ok(found) => Ok(Some(
            found.is_some_and(|found| found.metadata.uid.as_ref() == Some(&owner.uid)),
        )),
        Err(error) if status_code(error.as_ref()) == Some(403) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Leaves what can be applied, in the form in which the server would store it.
pub fn as_stored(wanted: &mut Value) {
    drop_nulls(wanted);
    let is_secret = wanted["kind"] == "Secret" && wanted["apiVersion"] == "v1";
    let Some(fields) = wanted.as_object_mut() else { return };
    fields.remove("status");
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|name, _| !NOT_OURS_TO_SET.contains(&name.as_str()));
    }
    if is_secret && let Some(Value::Object(plain)) = fields.remove("stringData") {
        for (name, text) in plain {
            wanted["data"][name] = BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
        }
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_sent_as_the_server_stores_it() {
        let mut secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"uid": "1"}, "stringData": {"a": "1"}});
        as_stored(&mut secret);
        assert_eq!(
            secret,
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {}, "data": {"a": "MQ=="}})
        );
    }
}
