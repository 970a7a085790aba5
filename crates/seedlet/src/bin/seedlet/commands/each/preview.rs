//! What a dry run would change, with the seeds that agree together.

use std::{collections::BTreeSet, io::Write};

use seedlet::{
    client_map::{discovery::Resource, printable},
    programs::writes::{Effect, Target},
};
use seedlet_questions::{
    changes::{Action, is_a_helm_record},
    compare::{Differ, FieldChange},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::commands::{
    ask::{layout::names, write_fields},
    terminal::{HEADING, count, paint},
};

const CONTAINERS: [&str; 2] = ["customresourcedefinitions.apiextensions.k8s.io", "namespaces"];

/// It holds no secret.
#[derive(Serialize)]
pub struct Change {
    seeds: BTreeSet<String>,
    resource: String,
    namespace: Option<String>,
    name: String,
    action: Action,
    /// None if the object may not be read.
    differences: Option<Vec<FieldChange>>,
}

impl Change {
    fn object(&self) -> (&String, &Option<String>, &String) {
        (&self.resource, &self.namespace, &self.name)
    }
}

/// One for each object. Each write has met the object as it really is, so a later one adds to an earlier.
pub fn of_a_seed(seed: &str, effects: Vec<Effect>) -> serde_json::Result<Vec<Change>> {
    let mut changes = Vec::<Change>::new();
    for effect in effects {
        let mut change = describe(seed, effect)?;
        let is_extended =
            |earlier: &&mut Change| earlier.object() == change.object() && earlier.action == change.action;
        match (changes.iter_mut().find(is_extended), &mut change.differences) {
            (
                Some(Change {
                    action: Action::Changed,
                    differences: Some(known),
                    ..
                }),
                Some(more),
            ) => {
                known.retain(|field| !more.iter().any(|later| later.overlaps(field)));
                known.append(more);
            }
            (Some(earlier), _) => *earlier = change,
            (None, Some(none)) if none.is_empty() && change.action == Action::Changed => {}
            (None, _) => changes.push(change),
        }
    }
    Ok(changes)
}

fn describe(
    seed: &str,
    Effect {
        target,
        mut old,
        mut new,
    }: Effect,
) -> serde_json::Result<Change> {
    // A Scale leaves out 0, which elsewhere means the default.
    for scale in old
        .iter_mut()
        .chain(&mut new)
        .filter(|object| object["kind"] == "Scale")
    {
        scale["spec"] = json!({"replicas": scale["spec"]["replicas"].as_u64().unwrap_or(0)});
    }
    let prefix = new
        .as_ref()
        .filter(|_| old.is_none())
        .and_then(|new| new["metadata"]["generateName"].as_str());
    let shown_name = prefix
        .map(|prefix| format!("{prefix}*"))
        .or(target.name.clone())
        .unwrap_or_default();
    let Target {
        group,
        plural,
        namespace,
        name,
        subresource,
        ..
    } = target.clone();
    let kind = new
        .as_ref()
        .and_then(|new| new["kind"].as_str())
        .unwrap_or_default()
        .into();
    let resource = Resource {
        group,
        plural,
        kind,
        ..Resource::default()
    };
    let differ = Differ::new(&resource, subresource.as_deref() == Some("status"));
    let (action, differences) = match (old, new) {
        (_, None) => (Action::Deleted, Some(Vec::new())),
        (None, _) if is_a_helm_record(&shown_name) => (Action::Created, Some(Vec::new())),
        (Some(_), _) if is_a_helm_record(&shown_name) => (Action::Changed, Some(Vec::new())),
        (Some(Value::Null), _) => (Action::Changed, None),
        (Some(old), Some(new)) if is_the_same(&old, &new) => (Action::Changed, Some(Vec::new())),
        (Some(old), Some(new)) => (Action::Changed, Some(differ.between(&old, &new)?)),
        (None, Some(new)) => {
            let bare = json!({"apiVersion": new["apiVersion"], "kind": new["kind"], "metadata": {"name": name, "namespace": namespace}});
            (Action::Created, Some(differ.between(&bare, &new)?))
        }
    };
    Ok(Change {
        seeds: [seed.into()].into(),
        resource: target.resource(),
        namespace,
        name: shown_name,
        action,
        differences,
    })
}

fn is_the_same(old: &Value, new: &Value) -> bool {
    let [old, new] = [old, new].map(|object| {
        let mut object = object.clone();
        object
            .pointer_mut("/metadata")
            .and_then(Value::as_object_mut)
            .map(|metadata| metadata.remove("managedFields"));
        object
    });
    old == new
}

/// By object, and then the most usual first.
pub fn group(mut changes: Vec<Change>) -> Vec<Change> {
    changes.sort_by_cached_key(|change| json!([change.object(), change.action, change.differences]).to_string());
    changes.dedup_by(|later, kept| {
        let is_alike =
            (later.object(), later.action, &later.differences) == (kept.object(), kept.action, &kept.differences);
        kept.seeds.extend(later.seeds.iter().filter(|_| is_alike).cloned());
        is_alike
    });
    changes.sort_by(|a, b| a.object().cmp(&b.object()).then(b.seeds.len().cmp(&a.seeds.len())));
    changes
}

pub fn write_text(out: &mut impl Write, changes: &[Change]) -> std::io::Result<()> {
    for Change {
        seeds,
        resource,
        namespace,
        name,
        action,
        differences,
    } in changes
    {
        let verb = match action {
            Action::Created => "create",
            Action::Changed => "change",
            Action::Deleted => "delete",
        };
        let place = namespace
            .as_ref()
            .map(|namespace| format!(" in {namespace}"))
            .unwrap_or_default();
        let object = paint(HEADING, printable(&format!("{resource}/{name}{place}")));
        writeln!(out, "\nWould {verb} {object}, on {}", names(seeds))?;
        if *action == Action::Deleted && CONTAINERS.contains(&resource.as_str()) {
            writeln!(out, "  All its objects would go with it.")?;
        }
        match differences {
            Some(fields) => write_fields(out, fields)?,
            None => writeln!(out, "  Its fields cannot be shown.")?,
        }
    }
    let objects = BTreeSet::from_iter(changes.iter().map(Change::object));
    writeln!(
        out,
        "\nThis was a dry run. It would change {}.",
        count(objects.len(), "object")
    )
}
