//! The label and the annotations by which a controller knows its objects. They are a stored format.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use seedlet_text::stable_hash;
use seedlet_watch::ObjectKey;
use serde_json::{Value, json};

pub const CONTROLLER_LABEL: &str = "seedlet.dev/controller";
pub const KEY_ANNOTATION: &str = "seedlet.dev/reconciled-for";
const OUTLINE_ANNOTATION: &str = "seedlet.dev/outline";

/// `key` is that of the reconciliation. A clean-up has none.
pub fn mark(wanted: &mut Value, controller: &str, key: Option<&ObjectKey>) {
    wanted["metadata"]["labels"][CONTROLLER_LABEL] = controller.into();
    if let Some(key) = key {
        wanted["metadata"]["annotations"][KEY_ANNOTATION] = key.to_string().into();
    }
    // A field that is no longer wanted shows in no comparison of the wanted ones.
    wanted["metadata"]["annotations"][OUTLINE_ANNOTATION] = outline_hash(wanted).into();
}

/// If not, an apply is sure to change the object.
pub fn are_the_same(wanted: &Value, live: &Value) -> bool {
    [("labels", CONTROLLER_LABEL), ("annotations", OUTLINE_ANNOTATION)]
        .iter()
        .all(|(map, name)| wanted["metadata"][map][name] == live["metadata"][map][name])
}

/// By its label or, if someone has removed that, by the fields that this controller has applied.
pub fn is_of(object: &ObjectMeta, controller: &str) -> bool {
    match object.labels.as_ref().and_then(|labels| labels.get(CONTROLLER_LABEL)) {
        Some(owner) => owner == controller,
        None => applied_fields(object, controller).is_some(),
    }
}

/// Other programs may apply under the same name, but only we leave these.
pub fn has_our_annotations(object: &ObjectMeta) -> bool {
    let mut names = object.annotations.iter().flat_map(BTreeMap::keys);
    names.any(|name| name == KEY_ANNOTATION || name == OUTLINE_ANNOTATION)
}

/// The fields that the server still counts as this controller's, in the format `FieldsV1`.
pub fn applied_fields<'a>(object: &'a ObjectMeta, controller: &str) -> Option<&'a Value> {
    let ours = object.managed_fields.iter().flatten().find(|entry| {
        let is_an_apply = entry.operation.as_deref() == Some("Apply") && entry.subresource.is_none();
        is_an_apply && entry.manager.as_deref() == Some(controller)
    });
    Some(&ours?.fields_v1.as_ref()?.0)
}

/// The key for which this controller last wrote an object.
pub fn requester_of(object: &ObjectMeta, controller: &str) -> Option<ObjectKey> {
    let key = object.annotations.as_ref()?.get(KEY_ANNOTATION)?;
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    is_of(object, controller).then(|| ObjectKey::new(namespace, name))
}

/// Changes when a field is added or dropped, and gives away no value.
fn outline_hash(wanted: &Value) -> String {
    format!("{:016x}", stable_hash(&outline(wanted).to_string()))
}

/// All keys and list items, empty ones too: in a NetworkPolicy, `[{}]` is the opposite of `[]`.
fn outline(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let sorted: BTreeMap<_, _> = fields.iter().map(|(name, value)| (name, outline(value))).collect();
            json!(sorted)
        }
        Value::Array(items) => items.iter().map(outline).collect(),
        _ => Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outline_follows_the_keys_and_items_and_not_the_values() {
        assert_eq!(outline_hash(&json!({"a": "1"})), outline_hash(&json!({"a": "2"})));
        assert_ne!(
            outline_hash(&json!({"a": "1"})),
            outline_hash(&json!({"a": "1", "b": "1"}))
        );
        assert_ne!(
            outline_hash(&json!({"ingress": [{}]})),
            outline_hash(&json!({"ingress": []}))
        );
    }
}
