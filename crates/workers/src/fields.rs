//! Comparing what we want with what a server has stored.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// An object's fields without those that are null or empty lists, as servers render absent ones.
///
/// They are sorted here, since any crate in a program can make serde_json keep the order of keys.
pub fn set_fields(object: &Value) -> BTreeMap<&String, &Value> {
    object
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null() && **value != json!([]))
        .collect()
}
