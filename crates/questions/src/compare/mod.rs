//! What differs between the seeds of a fleet.
//!
//! Each object is flattened to paths and values, without what differs by nature. Seeds with the same are one variant.

mod flatten;
mod natural;
mod path;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::{bail, ensure};
use seedlet_client_map::discovery::Served;
use seedlet_fleet_store::Redaction;
use serde::Serialize;
use serde_json::Value;

use crate::{
    Answer, Client, Scope,
    compare::flatten::Fields,
    fleet::{Fleet, List, seed_of, text},
};

pub use flatten::Filter;

/// The answer for one kind.
#[derive(Serialize)]
pub struct Comparison {
    /// Such as `deployments.apps`.
    pub resource: String,
    /// By namespace and name.
    pub objects: Vec<Compared>,
    /// What was not compared.
    pub notes: Vec<String>,
}

/// The objects of one namespace and name on all seeds.
#[derive(Serialize)]
pub struct Compared {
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

/// One field. Null stands for a field that is not set.
#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    /// Such as `spec.containers[name=main].image`.
    pub path: String,
    /// In this variant.
    pub value: Value,
    /// In the largest.
    pub usual: Value,
}

impl Compared {
    /// Whether every seed that has answered has it, and the same.
    pub fn is_uniform(&self) -> bool {
        self.variants.len() == 1 && self.absent.is_empty()
    }
}

/// Compares `KIND/NAME`, or each object of `KIND`.
pub async fn compare(
    client: &Client,
    scope: &Scope,
    target: &str,
    filter: &Filter,
) -> anyhow::Result<Answer<Comparison>> {
    let fleet = Fleet::open(client, scope).await?;
    let (kind, name) = target
        .split_once('/')
        .map_or((target, None), |(kind, name)| (kind, Some(name)));
    let Served::Yes(resource) = fleet.catalog.resolve(kind) else {
        bail!("the fleet serves no kind {kind:?}")
    };
    let resource_name = resource.qualified_name();
    let list = match name {
        Some(name) => List {
            is_one_off: true,
            ..List::of(resource).named(name)
        },
        None => List::of(resource),
    };
    let mut objects = BTreeMap::<_, Vec<(Fields, BTreeSet<String>)>>::new();
    let mut unmatched = filter.only.clone();
    // A fleet with `secret_values` serves them, and they are still never shown.
    let redaction = Redaction::of_credentials(&resource_name);
    let mut has_credentials = false;
    let mut failure = None;
    let sort_in = |mut object: Value| {
        match redaction.mask(&mut object) {
            Ok(has_any) => has_credentials |= has_any,
            Err(error) => return failure = Some(error),
        }
        unmatched.retain(|path| {
            Filter {
                only: vec![path.clone()],
                ..Filter::default()
            }
            .flatten(&object, &resource_name)
            .is_empty()
        });
        let metadata = &object["metadata"];
        let key = (
            metadata["namespace"].as_str().map(String::from),
            text(&metadata["name"]).to_owned(),
        );
        let variants = objects.entry(key).or_default();
        let fields = filter.flatten(&object, &resource_name);
        let seed = seed_of(&object).to_owned();
        match variants.iter_mut().find(|(known, _)| *known == fields) {
            Some((_, seeds)) => drop(seeds.insert(seed)),
            None => variants.push((fields, [seed].into())),
        }
    };
    fleet.objects(&list, sort_in).await?;
    failure.map_or(Ok(()), Err)?;

    let gaps = fleet.gaps.all();
    ensure!(
        name.is_none() || !objects.is_empty() || !gaps.is_empty(),
        "no seed has {target}"
    );
    if let Some(path) = unmatched.first()
        && !objects.is_empty()
    {
        bail!("--only {path}: no object has such a field");
    }
    let mut answered: Vec<_> = fleet
        .seeds
        .iter()
        .filter(|seed| !seed.is_asleep())
        .map(|seed| &seed.name)
        .collect();
    answered.retain(|name| !gaps.iter().any(|gap| gap.seed.as_ref() == Some(name)));

    let sum_up = |((namespace, name), variants)| {
        let mut variants = rank(variants);
        if is_a_secret(&resource.kind) {
            let differences = variants.iter_mut().flat_map(|variant| &mut variant.differences);
            differences.for_each(hide_free_text);
        }
        let lacks_it = |seed: &&&String| !variants.iter().any(|variant| variant.seeds.contains(**seed));
        let absent = answered.iter().filter(lacks_it).map(ToString::to_string).collect();
        Compared {
            namespace,
            name,
            variants,
            absent,
        }
    };
    let notes = Vec::from_iter(has_credentials.then(|| note_on_credentials(&resource.kind).into()));
    Ok(fleet.answer(Comparison {
        objects: objects.into_iter().map(sum_up).collect(),
        resource: resource_name,
        notes,
    }))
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

fn rank(mut variants: Vec<(Fields, BTreeSet<String>)>) -> Vec<Variant> {
    variants.sort_by_key(|(_, seeds)| (Reverse(seeds.len()), seeds.first().cloned()));
    let Some((usual, _)) = variants.first() else {
        return Vec::new();
    };
    let describe = |(fields, seeds): &(Fields, BTreeSet<String>)| Variant {
        seeds: seeds.clone(),
        differences: differences(fields, usual),
    };
    variants.iter().map(describe).collect()
}

fn differences(fields: &Fields, usual: &Fields) -> Vec<Difference> {
    let paths: BTreeSet<_> = fields.keys().chain(usual.keys()).collect();
    let compare = |path: &String| Difference {
        path: path.clone(),
        value: fields.get(path).cloned().unwrap_or_default(),
        usual: usual.get(path).cloned().unwrap_or_default(),
    };
    paths
        .into_iter()
        .map(compare)
        .filter(|difference| difference.value != difference.usual)
        .collect()
}
