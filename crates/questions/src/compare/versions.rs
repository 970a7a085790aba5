//! Two versions of one object, compared as two seeds' objects are.

use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::Redaction;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Difference, Filter,
    diff::differences,
    hide_free_text, is_a_secret,
    natural::is_the_item,
    path::{Step, spell},
    schema::Schema,
    tree::Tree,
};

const RESTART: &str = "spec.template.metadata.annotations.kubectl.kubernetes.io/restartedAt";

/// One field that has changed. Null stands for a field that is not set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldChange {
    /// Such as `spec.containers[name=main].image`.
    pub path: String,
    /// None if only the field's manager is known to have written. It may then have left this field as it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old: Option<Value>,
    /// What it is now.
    pub new: Value,
}

/// Compares the objects of one resource. It never shows a credential.
pub struct Differ<'a> {
    resource: &'a Resource,
    filter: Filter,
    redaction: Redaction,
}

impl<'a> Differ<'a> {
    /// By default it leaves out what [`compare`](super::compare) does, but for a restart.
    pub fn new(resource: &'a Resource, with_status: bool) -> Self {
        let also = [RESTART].into_iter().chain(with_status.then_some("status"));
        Self {
            resource,
            filter: Filter {
                also: also.map(String::from).collect(),
                ..Filter::default()
            },
            redaction: Redaction::of_credentials(&resource.qualified_name()),
        }
    }

    /// What differs.
    pub fn between(&self, old: &Value, new: &Value) -> serde_json::Result<Vec<FieldChange>> {
        let ((before, _), (after, hides_values)) = (self.tree(old)?, self.tree(new)?);
        let mut found = differences(after.as_ref(), before.as_ref(), Schema::of(self.resource, &Value::Null));
        let generation = |object: &Value| object["metadata"]["generation"].clone();
        let is_a_secret = is_a_secret(&self.resource.kind);
        // Where we have the values, as in a dry run, the keys can be named.
        let entries = new["data"].as_object().into_iter().flatten().filter(|_| is_a_secret);
        let replaced = entries.filter(|(key, value)| old["data"].get(key).is_some_and(|earlier| earlier != *value));
        found.extend(replaced.map(|(key, _)| Difference {
            path: spell(&[Step::Field("data"), Step::Field(key)]),
            value: "(hidden, and different)".into(),
            usual: Redaction::HIDDEN.into(),
        }));
        if found.is_empty() && hides_values && (is_a_secret || generation(old) != generation(new)) {
            found.push(Difference {
                path: if is_a_secret { "data" } else { "spec" }.into(),
                value: "(hidden, and written anew)".into(),
                usual: Redaction::HIDDEN.into(),
            });
        }
        Ok(found.into_iter().map(|one| self.show(one, true)).collect())
    }

    /// The fields that one entry of `managedFields` owns, with their values.
    pub fn owned(&self, object: &Value, entry: &Value) -> serde_json::Result<Vec<FieldChange>> {
        let mut found = Vec::new();
        if let (Some(tree), _) = self.tree(object)? {
            gather(&tree, &entry["fieldsV1"], &mut Vec::new(), &mut found);
        }
        Ok(found.into_iter().map(|one| self.show(one, false)).collect())
    }

    /// With whether it has hidden fields.
    fn tree(&self, object: &Value) -> serde_json::Result<(Option<Tree>, bool)> {
        let mut object = object.clone();
        let hides_values = self.redaction.mask(&mut object)?;
        Ok((self.filter.tree(&object, &self.resource.qualified_name()), hides_values))
    }

    fn show(&self, mut difference: Difference, knows_the_old: bool) -> FieldChange {
        if is_a_secret(&self.resource.kind) {
            hide_free_text(&mut difference);
        }
        FieldChange {
            path: difference.path,
            old: knows_the_old.then_some(difference.usual),
            new: difference.value,
        }
    }
}

impl FieldChange {
    /// Whether one of the two fields is, or lies within, the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        let is_within = |inner: &Self, outer: &Self| {
            let rest = inner.path.strip_prefix(&outer.path);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        is_within(self, other) || is_within(other, self)
    }
}

fn gather<'a>(tree: &'a Tree, managed: &Value, path: &mut Vec<Step<'a>>, found: &mut Vec<Difference>) {
    let Some(managed) = managed.as_object() else { return };
    let below: Vec<_> = match tree {
        Tree::Fields(fields) if !managed.is_empty() => {
            let field =
                |(name, tree): (&'a String, _)| Some((Step::Field(name), tree, managed.get(&format!("f:{name}"))?));
            fields.iter().filter_map(field).collect()
        }
        Tree::Items(items) if !managed.is_empty() => {
            let item = |item: &'a super::tree::Item| {
                let (_, below) = managed
                    .iter()
                    .find(|(key, _)| item.key.iter().any(|ours| is_the_item(key, ours)))?;
                Some((item.step(), &item.tree, below))
            };
            items.iter().filter_map(item).collect()
        }
        _ => {
            return found.extend((!path.is_empty()).then(|| Difference {
                path: spell(path),
                value: tree.to_value(),
                usual: Value::Null,
            }));
        }
    };
    for (step, tree, managed) in below {
        path.push(step);
        gather(tree, managed, path, found);
        path.pop();
    }
}
