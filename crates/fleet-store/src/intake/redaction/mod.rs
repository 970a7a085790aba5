//! Takes out of an object what must not be served: key material, the copies of it, and the fields that a rule prunes.

mod copies;
mod table;
mod tree;

use std::borrow::Cow;

use seedlet_client_map::discovery::Resource;
use serde_json::Value;

use self::{
    copies::{ANNOTATIONS, COPY_ANNOTATIONS, Finder, looks_like_a_copy},
    table::{SECRETS, TABLE},
    tree::{Cut, Tree},
};
use crate::{
    Rule,
    storage::json::{find, leaves, members, values_at},
};

/// What to take out of the objects of one resource.
#[derive(Default)]
pub struct Redaction {
    key_material: Tree,
    /// All of that and more, for the objects that have one of some labels.
    if_labelled: Vec<((&'static str, &'static str), Tree)>,
    pruned: Tree,
    is_a_secret: bool,
}

/// An object as it may be served.
pub struct Redacted<'a> {
    pub json: Cow<'a, str>,
    /// The values that were taken out of it, which its cells must not show either.
    pub withheld: Vec<String>,
}

impl Redaction {
    pub(crate) fn new(rule: &Rule, resource: &Resource) -> Self {
        let mut redaction = if rule.secret_values {
            Self::default()
        } else {
            Self::of_credentials(&resource.qualified_name())
        };
        for path in &rule.prune {
            let cut = if path.0 == ["metadata", "managedFields"] {
                Cut::Discard
            } else {
                Cut::Remove
            };
            redaction.pruned.add(path.0.iter().map(String::as_str), cut);
        }
        redaction
    }

    /// What the store hides by default, for a resource such as `secrets` or `routes.route.openshift.io`.
    pub fn of_credentials(resource: &str) -> Self {
        let rows = Vec::from_iter(TABLE.iter().filter(|row| row.is_about(resource)));
        let tree = |label| {
            let mut tree = Tree::default();
            let fitting = rows.iter().filter(|row| row.label.is_none() || row.label == label);
            fitting.flat_map(|row| row.paths()).for_each(|path| tree.hide(&path));
            tree
        };
        Self {
            key_material: tree(None),
            if_labelled: rows
                .iter()
                .filter_map(|row| Some((row.label?, tree(row.label))))
                .collect(),
            pruned: Tree::default(),
            is_a_secret: SECRETS.contains(&resource),
        }
    }

    pub(crate) fn apply<'a>(&self, json: &'a str) -> serde_json::Result<Redacted<'a>> {
        let mut redacted = Redacted {
            json: json.into(),
            withheld: Vec::new(),
        };
        let key_material = self.key_material_of(json)?;
        if !key_material.is_empty() {
            let had_any = redacted.cut(key_material)?;
            // A Secret that is empty now may still have a compressed copy of what it held.
            let drops_known_copies = had_any || self.is_a_secret;
            redacted.drop_copies(key_material, drops_known_copies)?;
        }
        if !self.pruned.is_empty() {
            // These values are mostly harmless words, so annotations are not searched for them.
            let secrets = std::mem::take(&mut redacted.withheld);
            let had_any = redacted.cut(&self.pruned)?;
            let pruned = std::mem::take(&mut redacted.withheld);
            redacted.drop_copies(&self.pruned, had_any)?;
            redacted.withheld.extend(secrets.into_iter().chain(pruned));
        }
        Ok(redacted)
    }

    fn key_material_of(&self, json: &str) -> serde_json::Result<&Tree> {
        if self.if_labelled.is_empty() {
            return Ok(&self.key_material);
        }
        let labels = members(values_at(json, "metadata.labels").first().unwrap_or(&"null"))?;
        let has = |(key, value): &(&str, &str)| crate::storage::json::text(find(&labels, key)) == *value;
        let fitting = self.if_labelled.iter().find(|(label, _)| has(label));
        Ok(fitting.map_or(&self.key_material, |(_, tree)| tree))
    }

    /// Whether anything is taken out at, above or below a dotted path.
    pub(crate) fn touch(&self, path: &str) -> bool {
        self.key_material.touches(path) || self.pruned.touches(path)
    }
}

impl Redaction {
    /// What stands for a value that is hidden.
    pub const HIDDEN: &str = "(hidden)";

    /// Whether any object of its resource can have credentials.
    pub fn can_hide(&self) -> bool {
        !self.key_material.is_empty()
    }

    /// Hides the credentials in an object that may have been served with them, and marks their places.
    ///
    /// Returns whether it has any, or may have had them before it was served.
    pub fn mask(&self, object: &mut Value) -> serde_json::Result<bool> {
        if !self.can_hide() {
            return Ok(false);
        }
        let json = object.to_string();
        let redacted = self.apply(&json)?;
        *object = serde_json::from_str(&redacted.json)?;
        self.key_material_of(&json)?.mark_hidden(object, Self::HIDDEN);
        // Few ConfigMaps have any, and theirs are texts, of which a trace is left.
        Ok(!redacted.withheld.is_empty() || self.if_labelled.is_empty())
    }
}

impl Redacted<'_> {
    /// Removes the annotations that hold a value which is withheld, or a copy of the object with what `tree` cuts.
    fn drop_copies(&mut self, tree: &Tree, drops_known_copies: bool) -> serde_json::Result<()> {
        let mut annotations = Vec::new();
        for place in ANNOTATIONS {
            for map in values_at(&self.json, place) {
                annotations.extend(members(map)?.into_iter().map(|(name, value)| (place, name, value)));
            }
        }
        let longest = annotations.iter().map(|(.., value)| value.len()).max();
        let has_values = !self.withheld.is_empty();
        let finder = longest
            .filter(|_| has_values)
            .map(|longest| Finder::new(&self.withheld, longest));
        let mut copies = Tree::default();
        for (place, name, value) in &annotations {
            let text = crate::storage::json::text(value);
            let is_known_copy = drops_known_copies && (COPY_ANNOTATIONS.contains(&&**name) || looks_like_a_copy(&text));
            let has_a_value = finder.as_ref().is_some_and(|finder| finder.is_in(&text));
            // Its values may be short, or former ones.
            let is_a_copy = || tree.cut(text.trim()).is_ok_and(|(_, taken)| !taken.is_empty());
            if is_known_copy || has_a_value || is_a_copy() {
                copies.add(place.split('.').chain([&**name]), Cut::Remove);
            }
        }
        if !copies.is_empty() {
            self.cut(&copies)?;
        }
        Ok(())
    }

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

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use serde_json::{Value, json};

    use super::*;
    use crate::rule::split_path;

    fn served(object: &Value, name: &str, rule: &Rule) -> Value {
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        let resource = Resource {
            plural: plural.into(),
            group: group.into(),
            ..Resource::default()
        };
        serde_json::from_str(&Redaction::new(rule, &resource).apply(&object.to_string()).unwrap().json).unwrap()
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

    /// A path that another one shadows, as a name does a `*`, would hide nothing.
    #[test]
    fn every_path_of_the_table_hides_its_value() {
        for row in TABLE {
            for (resource, path) in row
                .resources
                .iter()
                .flat_map(|name| row.paths().map(move |path| (name, path)))
            {
                let names = split_path(&path);
                let nest = |value, name: &String| json!({name.replace('*', "any"): value});
                let mut object = names.iter().rev().fold(json!("hunter2"), nest);
                object["metadata"] = json!({"name": "stays", "labels": Value::from_iter(row.label)});
                let served = served(&object, &resource.replace('*', "any"), &Rule::default()).to_string();
                assert!(
                    served.contains("stays") && !served.contains("hunter2"),
                    "{resource} {path}"
                );
            }
        }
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
        let harmless = json!({"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": r#"{"spec":{}}"#}}, "spec": {}});
        assert_eq!(
            served(&harmless, "shoots.core.gardener.cloud", &Rule::default()),
            harmless
        );
    }
}
