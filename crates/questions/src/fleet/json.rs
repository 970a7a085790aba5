//! Reading objects as plain JSON.

use seedlet_fleet_store::SEED_LABEL;
use serde_json::Value;

/// The items of a JSON list. Anything else has none.
pub fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}

/// A JSON string. Anything else is empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The seed that an object of the fleet is from.
pub fn seed_of(object: &Value) -> &str {
    text(&object["metadata"]["labels"][SEED_LABEL])
}
