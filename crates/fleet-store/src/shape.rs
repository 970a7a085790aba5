//! From a seed's JSON to the body that is stored, by slicing it rather than building a tree.
//!
//! A body starts inside `metadata.annotations`. Whatever differs between readers (kind, name, resource version) comes
//! before that, so serving an object is writing a prefix and then the body:
//!
//! ```text
//! prefix  {"kind":…,"apiVersion":…,"metadata":{"name":…,"resourceVersion":…,"annotations":{
//! body    "seedlet.dev/resource-version":"7",…},"labels":{"seedlet.dev/seed":"a",…},"uid":…},"spec":…}
//! ```

use crate::{
    SEED_LABEL,
    cuts::Cuts,
    json::{Member, find, members, push_member, push_string},
    object::{NAME_ANNOTATION, VERSION_ANNOTATION},
};

pub struct Shaped {
    pub body: Vec<u8>,
    /// Where `metadata` ends.
    pub metadata_len: usize,
    /// `key=value` lines.
    pub labels: String,
}

/// Fails only if the object, its metadata, its labels or its annotations are no JSON object.
pub fn shape(json: &str, seed: &str, cuts: &Cuts) -> serde_json::Result<Shaped> {
    let json = cuts.apply(json)?;
    let top = members(&json)?;
    let metadata = members(find(&top, "metadata"))?;
    let mut body = Vec::with_capacity(json.len() + 128);

    push_string(&mut body, VERSION_ANNOTATION);
    body.push(b':');
    body.extend(
        Some(find(&metadata, "resourceVersion")).filter(|text| text.starts_with('"')).unwrap_or(r#""""#).as_bytes(),
    );
    push_except(&mut body, &members(find(&metadata, "annotations"))?, &[VERSION_ANNOTATION, NAME_ANNOTATION]);

    body.extend(br#"},"labels":{"#);
    push_string(&mut body, SEED_LABEL);
    body.push(b':');
    push_string(&mut body, seed);
    let own_labels = members(find(&metadata, "labels"))?;
    push_except(&mut body, &own_labels, &[SEED_LABEL]);
    body.push(b'}');

    push_except(&mut body, &metadata, &["name", "resourceVersion", "annotations", "labels"]);
    body.push(b'}');
    let metadata_len = body.len();
    push_except(&mut body, &top, &["kind", "apiVersion", "metadata"]);
    body.push(b'}');

    // A watch has one event per line. Outside a string, where alone it can be, a line break means nothing.
    if memchr::memchr2(b'\n', b'\r', &body).is_some() {
        body.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    }
    let mut labels = String::new();
    for (key, value) in own_labels.iter().filter(|(key, _)| key != SEED_LABEL && !key.contains(['\n', '='])) {
        labels.extend([key, "=", value.trim_matches('"'), "\n"]);
    }
    Ok(Shaped { body, metadata_len, labels })
}

fn push_except(out: &mut Vec<u8>, members: &[Member], except: &[&str]) {
    for (name, value) in members.iter().filter(|(name, _)| !except.contains(&&**name)) {
        push_member(out, name, value);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn served(object: &str) -> Value {
        let shaped = shape(object, "a", &Cuts::default()).unwrap();
        assert!(!shaped.body.contains(&b'\n'));
        serde_json::from_slice(&[br#"{"metadata":{"annotations":{"#, &shaped.body[..]].concat()).unwrap()
    }

    #[test]
    fn unknown_fields_survive_and_a_seed_cannot_pose_as_another() {
        let object = "{\"kind\":\"X\",\"metadata\":{\"resourceVersion\":\"7\",\"annotations\":null,
            \"labels\":{\"seedlet.dev\\/seed\":\"b\",\"k\":\"v\"},\"n\\\"ew\":1},\"big\":[\n18446744073709551615]}";
        let metadata =
            json!({"annotations": {VERSION_ANNOTATION: "7"}, "labels": {SEED_LABEL: "a", "k": "v"}, "n\"ew": 1});
        assert_eq!(served(object), json!({"metadata": metadata, "big": [u64::MAX]}));
    }
}
