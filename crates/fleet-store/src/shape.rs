//! From a seed's JSON to the body that is stored, by slicing it rather than building a tree.
//!
//! A body starts inside `metadata.annotations`. Whatever differs between readers (kind, name, resource version) comes
//! before that, so serving an object is writing a prefix and then the body:
//!
//! ```text
//! prefix  {"kind":…,"apiVersion":…,"metadata":{"name":…,"resourceVersion":…,"annotations":{
//! body    "seedlet.dev/resource-version":"7",…},"labels":{"seedlet.dev/seed":"a",…},"uid":…},"spec":…}
//! ```

use std::{borrow::Cow, collections::BTreeMap, fmt};

use seedlet_client_map::discovery::Resource;
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use crate::{
    Rule, SEED_LABEL,
    object::{NAME_ANNOTATION, VERSION_ANNOTATION, push_string},
};

/// Annotations in which tools keep a copy of a Secret, values and all.
const SECRET_COPIES: &[&str] = &[
    "kubectl.kubernetes.io/last-applied-configuration",
    "kapp.k14s.io/original",
    "objectset.rio.cattle.io/applied",
    "openshift.io/token-secret.value",
];

pub struct Shaped {
    pub body: Vec<u8>,
    /// Where `metadata` ends.
    pub metadata_len: usize,
    /// `key=value` lines.
    pub labels: String,
}

/// The fields to take out of an object, as a tree of names.
#[derive(Default)]
pub struct Cuts {
    here: Option<Cut>,
    below: BTreeMap<String, Cuts>,
}

#[derive(Clone, Copy, PartialEq)]
enum Cut {
    Remove,
    EmptyValues,
}

impl Cuts {
    pub fn new(rule: &Rule, resource: &Resource) -> Self {
        let mut cuts = Self::default();
        if resource.group.is_empty() && resource.plural == "secrets" && !rule.secret_values {
            cuts.add(["data"], Cut::EmptyValues);
            cuts.add(["stringData"], Cut::Remove);
            for name in SECRET_COPIES {
                cuts.add(["metadata", "annotations", name], Cut::Remove);
            }
        }
        rule.prune.iter().for_each(|path| cuts.add(path.0.iter().map(String::as_str), Cut::Remove));
        cuts
    }

    fn add<'a>(&mut self, path: impl IntoIterator<Item = &'a str>, cut: Cut) {
        path.into_iter().fold(self, |node, name| node.below.entry(name.into()).or_default()).here = Some(cut);
    }

    fn apply(&self, json: &str, out: &mut Vec<u8>) -> serde_json::Result<()> {
        let start = out.len();
        match json.as_bytes().first() {
            Some(b'{') => {
                for (name, value) in members(json)? {
                    let below = self.below.get(&*name);
                    if below.is_some_and(|below| below.here == Some(Cut::Remove)) {
                        continue;
                    }
                    match below {
                        _ if self.here == Some(Cut::EmptyValues) => push_member(out, &name, r#""""#),
                        Some(below) => {
                            push_member(out, &name, "");
                            below.apply(value, out)?;
                        }
                        None => push_member(out, &name, value),
                    }
                }
                enclose(out, start, *b"{}");
            }
            _ if self.here == Some(Cut::EmptyValues) => out.extend(b"null"),
            Some(b'[') => {
                for item in serde_json::from_str::<Vec<&RawValue>>(json)? {
                    out.push(b',');
                    // Lists within lists are left whole, so that a seed cannot choose our depth of recursion.
                    if item.get().starts_with('[') {
                        out.extend(item.get().as_bytes());
                    } else {
                        self.apply(item.get(), out)?;
                    }
                }
                enclose(out, start, *b"[]");
            }
            _ => out.extend(json.as_bytes()),
        }
        Ok(())
    }
}

/// Turns the items since `start`, each of which begins with a comma, into an object or a list.
fn enclose(out: &mut Vec<u8>, start: usize, [open, close]: [u8; 2]) {
    match out.get_mut(start) {
        Some(comma) => *comma = open,
        None => out.push(open),
    }
    out.push(close);
}

/// Fails only if the object, its metadata, its labels or its annotations are no JSON object.
pub fn shape(json: &str, seed: &str, cuts: &Cuts) -> serde_json::Result<Shaped> {
    let mut pruned = Vec::new();
    let json = if cuts.below.is_empty() {
        json
    } else {
        cuts.apply(json, &mut pruned)?;
        str::from_utf8(&pruned).map_err(de::Error::custom)?
    };
    let top = members(json)?;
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

type Member<'a> = (Cow<'a, str>, &'a str);

fn find<'a>(members: &[Member<'a>], name: &str) -> &'a str {
    members.iter().find(|(other, _)| other == name).map_or("null", |(_, value)| value)
}

fn push_except(out: &mut Vec<u8>, members: &[Member], except: &[&str]) {
    for (name, value) in members.iter().filter(|(name, _)| !except.contains(&&**name)) {
        push_member(out, name, value);
    }
}

fn push_member(out: &mut Vec<u8>, name: &str, value: &str) {
    out.push(b',');
    push_string(out, name);
    out.push(b':');
    out.extend(value.as_bytes());
}

/// The members of an object in their order, with their values unparsed. `null` has none.
fn members(json: &str) -> serde_json::Result<Vec<Member<'_>>> {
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
    if json == "null" { Ok(Vec::new()) } else { serde_json::Deserializer::from_str(json).deserialize_map(Visitor) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn served(object: &str, plural: &str, rule: &Rule) -> Value {
        let mut resource = Resource::default();
        resource.plural = plural.into();
        let shaped = shape(object, "a", &Cuts::new(rule, &resource)).unwrap();
        assert!(!shaped.body.contains(&b'\n'));
        serde_json::from_slice(&[br#"{"metadata":{"annotations":{"#, &shaped.body[..]].concat()).unwrap()
    }

    #[test]
    fn unknown_fields_survive_and_a_seed_cannot_pose_as_another() {
        let object = "{\"kind\":\"X\",\"metadata\":{\"resourceVersion\":\"7\",\"annotations\":null,
            \"labels\":{\"seedlet.dev\\/seed\":\"b\",\"k\":\"v\"},\"n\\\"ew\":1},\"big\":[\n18446744073709551615]}";
        let metadata =
            json!({"annotations": {VERSION_ANNOTATION: "7"}, "labels": {SEED_LABEL: "a", "k": "v"}, "n\"ew": 1});
        assert_eq!(served(object, "xs", &Rule::default()), json!({"metadata": metadata, "big": [u64::MAX]}));
    }

    #[test]
    fn pruning_passes_through_lists_and_names_may_hold_dots() {
        let prune = ["spec.containers.env", r"metadata.annotations.a\.b", "status", "spec.missing.x"];
        let rule: Rule = serde_json::from_value(json!({"name": "", "prune": prune})).unwrap();
        let object = json!({"metadata": {"annotations": {"a.b": "x"}}, "status": 1,
            "spec": {"containers": [{"env": 1}, {"env": 2, "image": "i"}], "missing": []}});
        let served = served(&object.to_string(), "pods", &rule);
        assert_eq!(served["spec"], json!({"containers": [{}, {"image": "i"}], "missing": []}));
        assert_eq!((served.get("status"), served["metadata"]["annotations"].get("a.b")), (None, None));
    }

    #[test]
    fn secrets_keep_their_keys_and_lose_every_copy_of_their_values() {
        let secret =
            json!({"metadata": {"annotations": {SECRET_COPIES[0]: "hunter2"}}, "data": {"k": "hunter2"}}).to_string();
        let redacted = served(&secret, "secrets", &Rule::default());
        assert_eq!(redacted["data"], json!({"k": ""}));
        assert!(!redacted.to_string().contains("hunter2"));
        assert_eq!(
            served(&secret, "secrets", &Rule { secret_values: true, ..Rule::default() })["data"]["k"],
            "hunter2"
        );
    }
}
