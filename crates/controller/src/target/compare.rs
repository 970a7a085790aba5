//! Whether a live object is as a controller wants it.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use seedlet_client_map::stable_hash;
use serde_json::{Value, json};

/// Metadata that belongs to the server, or to the object that this one was copied from.
const NOT_OURS_TO_SET: [&str; 7] = [
    "creationTimestamp",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Leaves what can be applied, in the form in which the server would store it.
pub fn prepare(wanted: &mut Value) {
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

/// Changes when a field is added or dropped, and gives away no value.
pub fn outline_hash(wanted: &Value) -> String {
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

/// The wanted fields that the live object lacks or has otherwise. What else it has does not count, but in lists.
pub fn differing_paths(wanted: &Value, live: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    collect(wanted, live, "", &mut paths);
    paths
}

fn collect(wanted: &Value, live: &Value, path: &str, paths: &mut Vec<String>) {
    match wanted {
        Value::Object(fields) if fields.is_empty() && live.is_null() => paths.push(path.into()),
        Value::Object(fields) => {
            for (name, value) in fields {
                collect(
                    value,
                    &live[name],
                    format!("{path}.{name}").trim_start_matches('.'),
                    paths,
                );
            }
        }
        Value::Array(items) if live.as_array().is_some_and(|live| live.len() != items.len()) => paths.push(path.into()),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                collect(item, &live[index], &format!("{path}[{index}]"), paths);
            }
        }
        _ if wanted != live => paths.push(path.into()),
        _ => {}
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
    use super::*;

    #[test]
    fn defaults_are_no_difference_and_other_values_or_items_are() {
        let wanted = json!({"spec": {"ports": [{"port": 80}], "type": "ClusterIP"}});
        let live = |ports: Value| json!({"spec": {"ports": ports, "type": "ClusterIP", "clusterIP": "10.0.0.1"}});
        assert!(differing_paths(&wanted, &live(json!([{"port": 80, "protocol": "TCP"}]))).is_empty());
        assert_eq!(
            differing_paths(&wanted, &live(json!([{"port": 81}]))),
            ["spec.ports[0].port"]
        );
        assert_eq!(
            differing_paths(&wanted, &live(json!([{"port": 80}, {"port": 81}]))),
            ["spec.ports"]
        );
    }

    #[test]
    fn an_empty_object_is_something() {
        let allow_all = json!({"spec": {"ingress": [{}]}});
        let deny_all = json!({"spec": {}});
        assert_eq!(differing_paths(&allow_all, &deny_all), ["spec.ingress[0]"]);
        assert_ne!(outline_hash(&allow_all), outline_hash(&deny_all));
        assert_eq!(
            differing_paths(&json!({"podSelector": {}}), &json!({"namespaceSelector": {}})),
            ["podSelector"]
        );
    }

    #[test]
    fn the_outline_follows_the_keys_and_not_the_values() {
        let outline = |data: Value| {
            let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "stringData": data});
            prepare(&mut secret);
            assert!(secret["data"]["a"].is_string() && secret["stringData"].is_null());
            outline_hash(&secret)
        };
        assert_eq!(outline(json!({"a": "1"})), outline(json!({"a": "2"})));
        assert_ne!(outline(json!({"a": "1"})), outline(json!({"a": "1", "b": "1"})));
    }
}
