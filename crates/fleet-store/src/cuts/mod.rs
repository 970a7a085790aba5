//! Takes out of an object what must not be served: key material, the copies of it, and the fields that a rule prunes.

use std::{borrow::Cow, collections::BTreeMap};

use seedlet_client_map::discovery::Resource;
use serde::de::Error as _;
use serde_json::value::RawValue;

use crate::{
    Rule,
    json::{enclose, leaves, members, push_member, values_at},
    secrets::{self, ANNOTATIONS, COPY_ANNOTATIONS, Finder},
};

/// What to take out of the objects of one resource.
#[derive(Default)]
pub struct Cuts {
    key_material: Tree,
    pruned: Tree,
    /// A Secret that is empty now may still have a compressed copy of what it held.
    always_drops_copies: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Remove,
    /// Removes what no cell could show, without taking note of it.
    Discard,
    /// Empties a string, and removes anything else.
    Hide,
    /// Keeps the names in a map.
    EmptyValues,
}

/// An object as it may be served.
pub struct Remainder<'a> {
    pub json: Cow<'a, str>,
    /// The values that were taken out of it, which its cells must not show either.
    pub withheld: Vec<String>,
}

/// Paths that share their beginnings.
#[derive(Default)]
struct Tree {
    here: Option<Cut>,
    below: BTreeMap<String, Tree>,
}

/// An object's JSON as it is written anew, and the values that were left out of it.
#[derive(Default)]
struct Output<'a> {
    json: Vec<u8>,
    taken: Vec<&'a str>,
}

impl Cuts {
    pub fn new(rule: &Rule, resource: &Resource) -> Self {
        let mut cuts = Self::default();
        if !rule.secret_values {
            for (path, cut) in secrets::paths_of(resource) {
                cuts.key_material.add(path.split('.'), *cut);
            }
            cuts.always_drops_copies = secrets::is_a_secret(resource);
        }
        for path in &rule.prune {
            let cut = if path.0 == ["metadata", "managedFields"] {
                Cut::Discard
            } else {
                Cut::Remove
            };
            cuts.pruned.add(path.0.iter().map(String::as_str), cut);
        }
        cuts
    }

    pub fn apply<'a>(&self, json: &'a str) -> serde_json::Result<Remainder<'a>> {
        let mut remainder = Remainder {
            json: json.into(),
            withheld: Vec::new(),
        };
        if !self.key_material.is_empty() {
            let had_key_material = remainder.cut(&self.key_material)?;
            let copies = self.copies_in(&remainder, had_key_material)?;
            if !copies.is_empty() {
                remainder.cut(&copies)?;
            }
        }
        if !self.pruned.is_empty() {
            remainder.cut(&self.pruned)?;
        }
        Ok(remainder)
    }

    /// Whether anything is taken out at, above or below a dotted path.
    pub fn touch(&self, path: &str) -> bool {
        self.key_material.touches(path) || self.pruned.touches(path)
    }

    /// The annotations that hold a copy of the key material.
    fn copies_in(&self, object: &Remainder, had_key_material: bool) -> serde_json::Result<Tree> {
        let mut copies = Tree::default();
        let mut annotations = Vec::new();
        for place in ANNOTATIONS {
            for map in values_at(&object.json, place) {
                annotations.extend(members(map)?.into_iter().map(|(name, value)| (place, name, value)));
            }
        }
        let Some(longest) = annotations.iter().map(|(.., value)| value.len()).max() else {
            return Ok(copies);
        };

        let finder = Finder::new(&object.withheld, longest);
        let drops_known_copies = self.always_drops_copies || had_key_material;
        for (place, name, value) in &annotations {
            let text = crate::json::text(value);
            let is_known_copy = drops_known_copies && COPY_ANNOTATIONS.contains(&&**name);
            if is_known_copy || finder.is_in(&text) || self.is_a_copy(&text) {
                copies.add(place.split('.').chain([&**name]), Cut::Remove);
            }
        }
        Ok(copies)
    }

    /// Whether a text is itself such an object, with key material. Its values may be short, or former ones.
    fn is_a_copy(&self, text: &str) -> bool {
        self.key_material
            .cut(text.trim())
            .is_ok_and(|(_, taken)| !taken.is_empty())
    }
}

impl Remainder<'_> {
    /// Returns whether there was anything to take out.
    fn cut(&mut self, tree: &Tree) -> serde_json::Result<bool> {
        let (rest, taken) = tree.cut(&self.json)?;
        let has_cut = !taken.is_empty();
        self.withheld.extend(leaves(&taken));
        self.json = rest.into();
        Ok(has_cut)
    }

    /// Whether a text, such as a cell, shows a value that the object no longer does.
    pub fn is_betrayed_by(&self, text: &str) -> bool {
        self.withheld.iter().map(|value| value.trim()).any(|value| {
            let is_escaped = value.contains(|c: char| c == '"' || c == '\\' || c.is_control());
            let in_json = if is_escaped {
                serde_json::Value::from(value).to_string()
            } else {
                String::new()
            };
            let in_json = in_json.get(1..in_json.len().saturating_sub(1)).unwrap_or(value);
            (text.contains(value) || text.contains(in_json)) && !self.json.contains(in_json)
        })
    }
}

impl Tree {
    fn touches(&self, path: &str) -> bool {
        let mut node = self;
        for name in path.split('.') {
            match node.below.get(name) {
                Some(below) if below.here.is_none() => node = below,
                found => return found.is_some(),
            }
        }
        true
    }

    fn is_empty(&self) -> bool {
        self.below.is_empty()
    }

    fn add<'a>(&mut self, path: impl IntoIterator<Item = &'a str>, cut: Cut) {
        let leaf = path
            .into_iter()
            .fold(self, |node, name| node.below.entry(name.into()).or_default());
        leaf.here = Some(cut);
    }

    /// Returns the rest, and the JSON of each value that was taken out.
    fn cut<'a>(&self, json: &'a str) -> serde_json::Result<(String, Vec<&'a str>)> {
        let mut output = Output::default();
        self.write(json, &mut output)?;
        Ok((
            String::from_utf8(output.json).map_err(serde_json::Error::custom)?,
            output.taken,
        ))
    }

    fn write<'a>(&self, json: &'a str, out: &mut Output<'a>) -> serde_json::Result<()> {
        let start = out.json.len();
        match json.as_bytes().first() {
            Some(b'{') => {
                for (name, value) in members(json)? {
                    self.write_member(&name, value, out)?;
                }
                enclose(&mut out.json, start, *b"{}");
            }
            Some(b'[') => {
                for item in serde_json::from_str::<Vec<&RawValue>>(json)? {
                    out.json.push(b',');
                    // Lists within lists are left whole, so that a seed cannot choose our depth of recursion.
                    if item.get().starts_with('[') {
                        out.json.extend(item.get().as_bytes());
                    } else {
                        self.write(item.get(), out)?;
                    }
                }
                enclose(&mut out.json, start, *b"[]");
            }
            _ => out.json.extend(json.as_bytes()),
        }
        Ok(())
    }

    fn write_member<'a>(&self, name: &str, value: &'a str, out: &mut Output<'a>) -> serde_json::Result<()> {
        let below = self.below.get(name);
        let replacement = match (self.here, below, below.and_then(|below| below.here)) {
            (Some(Cut::EmptyValues), ..) => Some(r#""""#),
            (_, None, _) => {
                push_member(&mut out.json, name, value);
                return Ok(());
            }
            (.., Some(Cut::Discard)) => return Ok(()),
            (.., Some(Cut::Hide)) if value.starts_with('"') => Some(r#""""#),
            (.., Some(Cut::Hide | Cut::Remove)) => None,
            (.., Some(Cut::EmptyValues)) if !value.starts_with('{') => Some("null"),
            (_, Some(below), _) => {
                push_member(&mut out.json, name, "");
                return below.write(value, out);
            }
        };
        if let Some(replacement) = replacement {
            push_member(&mut out.json, name, replacement);
        }
        if value != "null" {
            out.taken.push(value);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use serde_json::{Value, json};

    use super::*;

    fn served(object: &Value, name: &str, rule: &Rule) -> Value {
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        let mut resource = Resource::default();
        resource.plural = plural.into();
        resource.group = group.into();
        serde_json::from_str(&Cuts::new(rule, &resource).apply(&object.to_string()).unwrap().json).unwrap()
    }

    #[test]
    fn pruning_passes_through_lists_and_names_may_hold_dots() {
        let prune = [
            "spec.containers.env",
            r"metadata.annotations.a\.b",
            "status",
            "spec.missing.x",
        ];
        let rule: Rule = serde_json::from_value(json!({"name": "", "prune": prune})).unwrap();
        let object = json!({"metadata": {"annotations": {"a.b": "x"}}, "status": 1,
            "spec": {"containers": [{"env": 1}, {"env": 2, "image": "i"}], "missing": []}});
        let expected =
            json!({"metadata": {"annotations": {}}, "spec": {"containers": [{}, {"image": "i"}], "missing": []}});
        assert_eq!(served(&object, "pods", &rule), expected);
    }

    #[test]
    fn a_secret_keeps_its_keys_and_loses_every_copy_of_its_values() {
        let password = "p<ss\"word-1";
        let key = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7\n-----END KEY-----\n";
        let [short, password64, key64] = ["admin", password, key].map(|value| BASE64_STANDARD.encode(value));
        let copies = [
            format!("login with {password}"),
            format!("{password64} and more"),
            BASE64_STANDARD.encode(&password64),
            BASE64_STANDARD.encode(format!("x{password}")),
            json!({"spec": {"copy": password}}).to_string(),
            r#"{"from": "go", "copy": "p\u003css\"word-1"}"#.into(),
            format!("key: |\n  {}", key.replace('\n', "\n  ")),
            json!({"stringData": {"former": "abc"}}).to_string(),
        ];
        let kept = json!({"owner": "admin", "json": r#"{"replicas": 3}"#});
        let mut annotations = kept.clone();
        annotations[COPY_ANNOTATIONS[0]] = "H4sIAAAA".into();
        for (number, copy) in copies.into_iter().enumerate() {
            annotations[format!("copy-{number}")] = copy.into();
        }
        let secret =
            json!({"metadata": {"annotations": annotations}, "data": {"u": short, "p": password64, "k": key64}});
        for name in ["secrets", "internalsecrets.core.gardener.cloud"] {
            let expected = json!({"metadata": {"annotations": kept}, "data": {"u": "", "p": "", "k": ""}});
            assert_eq!(served(&secret, name, &Rule::default()), expected);
            assert_eq!(
                served(
                    &secret,
                    name,
                    &Rule {
                        secret_values: true,
                        ..Rule::default()
                    }
                ),
                secret
            );
        }
        assert_eq!(served(&secret, "secrets.example.com", &Rule::default()), secret);
    }

    #[test]
    fn gardeners_kinds_lose_their_key_material_and_nothing_else() {
        let file = json!([{"path": "stays", "content": {"inline": {"data": "hunter2"}}}]);
        let login = json!({"clientID": "stays", "clientAuthentication": {"secret": "hunter2"}});
        let shoot = json!({"spec": {"kubernetes": {"kubeAPIServer": {"oidcConfig": login}}}});
        let mut applied = shoot.clone();
        applied["metadata"] = json!({"annotations": {"copy": shoot.to_string()}});
        let state = json!({
            "gardener": [{"name": "stays", "data": {"ca.key": "hunter2"}}],
            "extensions": [{"state": ["hunter2"]}],
            "resources": [{"data": {"data": {"k": "hunter2"}}}],
        });
        for (name, mut object) in [
            ("shootstates.core", json!({"spec": state})),
            (
                "operatingsystemconfigs.extensions",
                json!({"spec": {"files": file}, "status": {"extensionFiles": file}}),
            ),
            (
                "workers.extensions",
                json!({"spec": {"pools": [{"name": "stays", "userData": "hunter2"}]}}),
            ),
            ("clusters.extensions", json!({"spec": {"shoot": applied}})),
            ("shoots.core", shoot.clone()),
        ] {
            object["metadata"] = json!({"annotations": {"some.tool/copy": object.to_string()}});
            let served = served(&object, &format!("{name}.gardener.cloud"), &Rule::default()).to_string();
            assert!(served.contains("stays") && !served.contains("hunter2"), "{served}");
        }
        let harmless = json!({"metadata": {"annotations": {COPY_ANNOTATIONS[3]: r#"{"spec":{}}"#}}, "spec": {}});
        assert_eq!(
            served(&harmless, "shoots.core.gardener.cloud", &Rule::default()),
            harmless
        );
    }
}
