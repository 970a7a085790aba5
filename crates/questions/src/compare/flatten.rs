//! From an object to the fields that are worth comparing.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::compare::{
    natural,
    path::{Step, depth_of_match, spell},
};

/// The fields that tell the items of a list apart. The first that all items have, each with another value, is taken.
const KEYS: [&[&str]; 10] = [
    &["mountPath"],
    &["containerPort", "protocol"],
    &["port", "protocol"],
    &["name"],
    &["type"],
    &["key"],
    &["host"],
    &["path"],
    &["ip"],
    &["topologyKey"],
];
/// Lists that may have no key, and whose order means nothing. In any other, such as `args`, it counts.
const SETS: [&str; 17] = [
    "accessModes",
    "apiGroups",
    "egress",
    "finalizers",
    "from",
    "ingress",
    "matchExpressions",
    "policyTypes",
    "ports",
    "resourceNames",
    "resources",
    "rules",
    "subjects",
    "taints",
    "to",
    "tolerations",
    "verbs",
];

const SAME_WHEN_EMPTY: [&str; 7] = [
    "annotations",
    "data",
    "labels",
    "metadata",
    "resources",
    "securityContext",
    "spec",
];

/// Each path with its value.
pub type Fields = BTreeMap<String, Value>;

/// Which fields to compare.
#[derive(Default)]
pub struct Filter {
    /// Paths to leave out.
    pub ignore: Vec<String>,
    /// If there are any, only these. One that names a field which differs by nature brings it back.
    pub only: Vec<String>,
}

impl Filter {
    pub(super) fn flatten(&self, object: &Value, resource: &str) -> Fields {
        let by_nature = natural::paths(resource, object);
        let mut fields = Fields::new();
        walk(object, &mut Vec::new(), &mut |path, value| {
            if self.takes(path, &by_nature) {
                fields.insert(spell(path), value);
            }
        });
        fields
    }

    fn takes(&self, path: &[Step], by_nature: &[String]) -> bool {
        let deepest = |patterns: &[String]| {
            patterns
                .iter()
                .filter_map(|pattern| depth_of_match(pattern, path))
                .max()
        };
        let asked_for = deepest(&self.only);
        let is_chosen = self.only.is_empty() || asked_for.is_some();
        is_chosen && deepest(&self.ignore).is_none() && deepest(by_nature) <= asked_for
    }
}

fn walk<'a>(value: &'a Value, path: &mut Vec<Step<'a>>, take: &mut impl FnMut(&[Step], Value)) {
    match value {
        Value::Null => {}
        Value::Object(fields) if !fields.is_empty() => {
            for (name, value) in fields {
                path.push(Step::Field(name));
                walk(value, path, take);
                path.pop();
            }
        }
        Value::Array(items) if items.is_empty() => {}
        Value::Array(items) => {
            let mut items: Vec<_> = items.iter().collect();
            if matches!(path.last(), Some(Step::Field(name)) if SETS.contains(name)) {
                items.sort_by_cached_key(|item| in_any_order(item));
            }
            if !items.iter().any(|item| item.is_object()) {
                return take(path, items.into_iter().cloned().collect());
            }
            if items.len() > 1 && matches!(path.last(), Some(Step::Field("initContainers"))) {
                // They run in this order.
                take(path, items.iter().map(|item| item["name"].clone()).collect());
            }
            for (key, item) in keys_of(&items).into_iter().zip(items) {
                path.push(Step::Item(key));
                walk(item, path, take);
                path.pop();
            }
        }
        Value::Object(_) if matches!(path.last(), Some(Step::Field(name)) if SAME_WHEN_EMPTY.contains(name)) => {}
        // Any other empty object can mean much, as in a NetworkPolicy.
        _ => take(path, value.clone()),
    }
}

/// A text that is the same whatever the order within the value's lists.
fn in_any_order(value: &Value) -> String {
    let parts: BTreeSet<_> = match value {
        Value::Array(items) => items.iter().map(in_any_order).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| format!("{name}:{}", in_any_order(value)))
            .collect(),
        plain => return plain.to_string(),
    };
    format!("[{}]", Vec::from_iter(parts).join(","))
}

fn keys_of(items: &[&Value]) -> Vec<String> {
    let by = |names: &[&str]| {
        let keys: Vec<_> = items.iter().map(|item| key_of(item, names)).collect::<Option<_>>()?;
        (BTreeSet::from_iter(&keys).len() == keys.len()).then_some(keys)
    };
    KEYS.into_iter()
        .find_map(by)
        .unwrap_or_else(|| (0..items.len()).map(|index| index.to_string()).collect())
}

fn key_of(item: &Value, names: &[&str]) -> Option<String> {
    let part = |name: &&str| match &item[name] {
        Value::String(text) => Some(format!("{name}={text}")),
        Value::Number(number) => Some(format!("{name}={number}")),
        _ => None,
    };
    Some(names.iter().map(part).collect::<Option<Vec<_>>>()?.join(","))
}
