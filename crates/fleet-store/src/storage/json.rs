//! Taking JSON apart and putting it together as text, without building a tree.

use std::{borrow::Cow, fmt};

use jiter::Jiter;
use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, value::RawValue};

/// A name, and its value as JSON.
pub type Member<'a> = (Cow<'a, str>, &'a str);

/// The members of an object in their order, with their values unparsed. `null` has none.
///
/// jiter is twice as quick at this as serde, which is left with what is odd, invalid or over 200 levels deep.
pub fn members(json: &str) -> serde_json::Result<Vec<Member<'_>>> {
    match scan_members(json) {
        Some(members) => Ok(members),
        None => decode_members(json),
    }
}

fn scan_members(json: &str) -> Option<Vec<Member<'_>>> {
    let mut scanner = Jiter::new(json.as_bytes());
    let mut members = Vec::with_capacity(12);
    let mut name_start = 0;
    let mut has_member = scanner.next_object().ok()?.is_some();
    while has_member {
        // The scanner only lends its names, so they are cut from between their punctuation.
        let punctuated = json.get(name_start..scanner.current_index())?;
        let name = punctuated.get(punctuated.find('"')?..=punctuated.rfind('"')?)?;
        let value_start = scanner.current_index();
        scanner.next_skip().ok()?;
        name_start = scanner.current_index();
        members.push((text(name), json.get(value_start..name_start)?.trim_ascii_start()));
        has_member = scanner.next_key().ok()?.is_some();
    }
    Some(members)
}

fn decode_members(json: &str) -> serde_json::Result<Vec<Member<'_>>> {
    #[derive(Deserialize)]
    struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
    struct Visitor;
    impl<'de> de::Visitor<'de> for Visitor {
        type Value = Vec<Member<'de>>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::with_capacity(12);
            while let Some((Name(name), value)) = map.next_entry::<Name, &RawValue>()? {
                members.push((name, value.get()));
            }
            Ok(members)
        }
    }
    if json == "null" {
        Ok(Vec::new())
    } else {
        serde_json::Deserializer::from_str(json).deserialize_map(Visitor)
    }
}

/// The value of a member, or `null`.
pub fn find<'a>(members: &[Member<'a>], name: &str) -> &'a str {
    members
        .iter()
        .find(|(other, _)| other == name)
        .map_or("null", |(_, value)| value)
}

/// Appends a text as a JSON string.
pub fn push_string(out: &mut Vec<u8>, text: &str) {
    // Writing a string to a vector cannot fail.
    let _ = serde_json::to_writer(out, text);
}

/// Appends `,"name":value`.
pub fn push_member(out: &mut Vec<u8>, name: &str, value: &str) {
    out.push(b',');
    push_string(out, name);
    out.push(b':');
    out.extend(value.as_bytes());
}

/// Turns the items since `start`, each of which begins with a comma, into an object or a list.
pub fn enclose(out: &mut Vec<u8>, start: usize, [open, close]: [u8; 2]) {
    match out.get_mut(start) {
        Some(comma) => *comma = open,
        None => out.push(open),
    }
    out.push(close);
}

/// The values at a dotted path, which passes through lists.
pub fn values_at<'a>(json: &'a str, path: &str) -> Vec<&'a str> {
    let mut values = vec![json];
    for name in path.split('.') {
        let parents = values.into_iter().flat_map(items_or_itself);
        let children = parents.map(|parent| find(&members(parent).unwrap_or_default(), name));
        values = children.filter(|child| *child != "null").collect();
    }
    values
}

pub fn items_or_itself(json: &str) -> Vec<&str> {
    if !json.starts_with('[') {
        return vec![json];
    }
    let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
    items.into_iter().map(RawValue::get).collect()
}

/// A string without its quotes, or any other value as it is.
pub fn text(json: &str) -> Cow<'_, str> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(plain) if !plain.contains('\\') => plain.into(),
        Some(_) => serde_json::from_str::<String>(json).unwrap_or_default().into(),
        None => json.into(),
    }
}

/// Every string and number within these JSON values, as text.
pub fn leaves(values: &[&str]) -> Vec<String> {
    let mut pending: Vec<Value> = values
        .iter()
        .filter_map(|json| serde_json::from_str(json).ok())
        .collect();
    let mut leaves = Vec::new();
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => leaves.push(text),
            Value::Number(number) => leaves.push(number.to_string()),
            Value::Array(items) => pending.extend(items),
            Value::Object(members) => pending.extend(members.into_values()),
            Value::Null | Value::Bool(_) => {}
        }
    }
    leaves
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn string(random: &mut fastrand::Rng) -> String {
        let awkward = ['a', 'é', '"', '\\', '}', '[', ',', ':', ' '];
        (0..random.usize(..4)).filter_map(|_| random.choice(awkward)).collect()
    }

    fn object(random: &mut fastrand::Rng, depth: u32) -> Value {
        (0..random.usize(..4))
            .map(|_| (string(random), value(random, depth)))
            .collect()
    }

    fn value(random: &mut fastrand::Rng, depth: u32) -> Value {
        match random.u8(..if depth == 0 { 3 } else { 5 }) {
            0 => Value::Null,
            1 => json!(-1.5e30),
            2 => string(random).into(),
            3 => (0..random.usize(..3)).map(|_| value(random, depth - 1)).collect(),
            _ => object(random, depth - 1),
        }
    }

    #[test]
    fn scanning_finds_what_decoding_does_and_refuses_any_start_of_that() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let object = object(&mut random, 3);
            for json in [format!("{object}"), format!("{object:#}")] {
                assert_eq!(scan_members(&json).unwrap(), decode_members(&json).unwrap(), "{json}");
                let cut = json.floor_char_boundary(random.usize(..json.len()));
                assert!(members(&json[..cut]).is_err(), "{}", &json[..cut]);
            }
        }
    }

    #[test]
    fn a_value_may_nest_deeply() {
        let deep = "[".repeat(1000) + &"]".repeat(1000);
        assert_eq!(find(&members(&format!(r#"{{"a":{deep}}}"#)).unwrap(), "a"), deep);
    }
}
