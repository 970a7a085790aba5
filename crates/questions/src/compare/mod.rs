//! What differs between the seeds of a fleet.
//!
//! `tree` leaves out of each object what differs by nature, and `diff` compares two trees by their kind's `schema`.
//! Seeds between which it finds no difference are one variant.

mod diff;
mod kinds;
mod natural;
mod path;
mod schema;
#[cfg(test)]
mod tests;
mod tree;
mod versions;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::{bail, ensure};
use seedlet_fleet_store::{Redaction, State};
use seedlet_text::describe;
use serde::Serialize;
use serde_json::Value;

pub use self::{
    diff::Difference,
    tree::Filter,
    versions::{Differ, FieldChange},
};
use self::{diff::differences, kinds::Target, schema::Schema, tree::Tree};
use crate::{
    Answer, Client, Scope,
    fleet::{Fleet, seed_of, text},
};

/// The answer.
#[derive(Default, Serialize)]
pub struct Comparison {
    /// Such as `deployments.apps`. Several have commas between them.
    pub resource: String,
    /// By kind, namespace and name.
    pub objects: Vec<Compared>,
}

/// The objects of one kind, namespace and name on all seeds.
#[derive(Serialize)]
pub struct Compared {
    /// Such as `deployments.apps`.
    pub resource: String,
    /// Its namespace.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// The largest first.
    pub variants: Vec<Variant>,
    /// The seeds that have answered, and do not have it.
    pub absent: Vec<String>,
}

/// Seeds that agree.
#[derive(Debug, PartialEq, Serialize)]
pub struct Variant {
    /// Their names.
    pub seeds: BTreeSet<String>,
    /// Against the largest variant.
    pub differences: Vec<Difference>,
}

impl Compared {
    /// Whether every seed that has answered has it, and the same.
    pub fn is_uniform(&self) -> bool {
        self.variants.len() == 1 && self.absent.is_empty()
    }
}

/// Each tree with the seeds that have it.
type Trees = Vec<(Option<Tree>, BTreeSet<String>)>;

/// One question, while its kinds are read.
struct Comparer<'a> {
    fleet: &'a Fleet,
    filter: &'a Filter,
    /// The paths of `only` that no object has had so far.
    unmatched: Vec<String>,
    notes: BTreeSet<String>,
}

/// Each of `targets` is `KIND/NAME`, or `KIND` for each object of it. None stands for the scope's whole namespace.
pub async fn compare(
    client: &Client,
    scope: &Scope,
    targets: &[String],
    filter: &Filter,
) -> anyhow::Result<Answer<Comparison>> {
    let fleet = Fleet::open(client, scope).await?;
    let mut comparer = Comparer {
        fleet: &fleet,
        filter,
        unmatched: filter.only.clone(),
        notes: BTreeSet::from_iter(targets.is_empty().then(|| kinds::OF_A_NAMESPACE.into())),
    };
    let targets = Target::all(&fleet, targets)?;
    let mut objects = Vec::new();
    for target in &targets {
        match comparer.compare(target).await {
            Ok(compared) => objects.extend(compared),
            // The other kinds still have something to say.
            Err(error) if targets.len() > 1 => fleet.gaps.note(None, &describe(error.as_ref())),
            Err(error) => return Err(error),
        }
    }
    if let Some(path) = comparer.unmatched.first()
        && !objects.is_empty()
    {
        bail!("--only {path}: no object has such a field; a path begins at the top, as spec.replicas does");
    }
    fleet.note_pruned(|path| filter.takes_path(path));
    let mut resources = Vec::from_iter(targets.iter().map(|target| target.resource.qualified_name()));
    resources.dedup();
    let mut answer = fleet.answer(Comparison {
        resource: resources.join(","),
        objects,
    });
    answer.notes.extend(comparer.notes);
    Ok(answer)
}

impl Comparer<'_> {
    async fn compare(&mut self, target: &Target<'_>) -> anyhow::Result<Vec<Compared>> {
        let resource = target.resource.qualified_name();
        // A fleet with `secret_values` serves them, and they are still never shown.
        let redaction = Redaction::of_credentials(&resource);
        let mut objects = BTreeMap::<_, Trees>::new();
        let mut failure = None;
        let fleet = self.fleet;
        let sort_in = |mut object: Value| {
            if !target.takes(&object) {
                return;
            }
            match redaction.mask(&mut object) {
                Ok(has_any) => self
                    .notes
                    .extend(has_any.then(|| note_on_credentials(&target.resource.kind).into())),
                Err(error) => return failure = Some(error),
            }
            self.unmatched.retain(|path| {
                let only = vec![path.clone()];
                Filter {
                    only,
                    ..Filter::default()
                }
                .tree(&object, &resource)
                .is_none()
            });
            let metadata = &object["metadata"];
            let namespace = metadata["namespace"].as_str().map(String::from);
            let trees = objects
                .entry((namespace, text(&metadata["name"]).to_owned()))
                .or_default();
            add(
                trees,
                self.filter.tree(&object, &resource),
                [seed_of(&object).into()].into(),
                PartialEq::eq,
            );
        };
        let coverage = fleet.objects(&target.list(), sort_in).await?;
        failure.map_or(Ok(()), Err)?;
        if let Some(name) = &target.name {
            let is_known = !objects.is_empty() || !fleet.gaps.all().is_empty();
            ensure!(is_known, "no seed has {}/{name}", target.resource.singular);
        }
        let lacks_managers = coverage.pruned.iter().any(|path| path == "metadata.managedFields");
        let is_asked =
            |path: &&&str| self.filter.takes_path(path) && !self.filter.only.iter().any(|only| only == **path);
        if lacks_managers && let Some(path) = natural::allocated(&resource).iter().find(is_asked) {
            let why =
                format!("{resource}: fleet.resources prunes managedFields, which tells whether {path} was chosen");
            fleet.gaps.note(None, &why);
        }

        let needs_the_schema = objects.values().any(|trees| trees.len() > 1);
        let document = if needs_the_schema {
            self.read_schema(target).await
        } else {
            Value::Null
        };
        let schema = Schema::of(target.resource, &document);
        let answered = coverage.seeds.iter().filter(|part| part.state == State::Current);
        let answered = Vec::from_iter(answered.map(|part| &part.seed));
        let sum_up = |((namespace, name), trees)| {
            let mut variants = variants(trees, schema);
            if is_a_secret(&target.resource.kind) {
                let differences = variants.iter_mut().flat_map(|variant| &mut variant.differences);
                differences.for_each(hide_free_text);
            }
            let lacks_it = |seed: &&&String| !variants.iter().any(|variant| variant.seeds.contains(**seed));
            Compared {
                resource: resource.clone(),
                namespace,
                name,
                absent: answered.iter().filter(lacks_it).map(ToString::to_string).collect(),
                variants,
            }
        };
        Ok(objects.into_iter().map(sum_up).collect())
    }

    async fn read_schema(&mut self, target: &Target<'_>) -> Value {
        let resource = target.resource;
        let group = if resource.group.is_empty() {
            "api".into()
        } else {
            format!("apis/{}", resource.group)
        };
        let request = http::Request::get(format!("/openapi/v3/{group}/{}", resource.version));
        let document = async { Ok(serde_json::from_slice(&self.fleet.client.send(request).await?)?) }.await;
        document.unwrap_or_else(|error: anyhow::Error| {
            let why = describe(error.as_ref());
            self.notes.insert(format!(
                "The order of a list may count where it need not, since the schema cannot be read: {why}"
            ));
            Value::Null
        })
    }
}

fn add(
    trees: &mut Trees,
    tree: Option<Tree>,
    seeds: BTreeSet<String>,
    is_same: impl Fn(&Option<Tree>, &Option<Tree>) -> bool,
) {
    match trees.iter_mut().find(|(known, _)| is_same(known, &tree)) {
        Some((_, known)) => known.extend(seeds),
        None => trees.push((tree, seeds)),
    }
}

/// The largest first.
fn variants(trees: Trees, schema: Schema) -> Vec<Variant> {
    let between = |tree: &Option<Tree>, usual: &Option<Tree>| differences(tree.as_ref(), usual.as_ref(), schema);
    let mut distinct = Trees::new();
    for (tree, seeds) in trees {
        add(&mut distinct, tree, seeds, |known, tree| {
            between(known, tree).is_empty()
        });
    }
    distinct.sort_by_key(|(_, seeds)| (Reverse(seeds.len()), seeds.first().cloned()));
    let describe = |(tree, seeds): &(Option<Tree>, BTreeSet<String>)| Variant {
        seeds: seeds.clone(),
        differences: between(tree, &distinct[0].0),
    };
    distinct.iter().map(describe).collect()
}

fn note_on_credentials(kind: &str) -> &'static str {
    if is_a_secret(kind) {
        "Secrets are compared by their keys. Their values were not compared."
    } else {
        "Fields that can hold credentials, such as keys and Helm values, were not compared."
    }
}

fn is_a_secret(kind: &str) -> bool {
    matches!(kind, "Secret" | "InternalSecret")
}

/// No search finds every copy of a value, so a Secret's annotations and labels differ by name alone.
fn hide_free_text(difference: &mut Difference) {
    let places = ["metadata.annotations", "metadata.labels"];
    if !places.iter().any(|place| difference.path.starts_with(place)) {
        return;
    }
    let other = if difference.usual.is_null() {
        Redaction::HIDDEN
    } else {
        difference.usual = Redaction::HIDDEN.into();
        "(hidden, and different)"
    };
    if !difference.value.is_null() {
        difference.value = other.into();
    }
}
