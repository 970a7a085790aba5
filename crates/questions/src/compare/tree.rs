//! From an object to the fields that are worth comparing.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    natural::{self, Nature},
    path::{Step, depth_of_match},
};

/// The fields that tell the items of a list apart. The first that all items have, each with another value, is taken.
const KEYS: [&[&str]; 10] = [
    &["mountPath"],
    &["containerPort", "protocol"],
    &["port", "protocol"],
    &["name"],
    &["type"],
    &["key"],
    &["host"],
    &["path"],
    &["ip"],
    &["topologyKey"],
];

const SAME_WHEN_EMPTY: [&str; 7] = [
    "annotations",
    "data",
    "labels",
    "metadata",
    "resources",
    "securityContext",
    "spec",
];

/// Which fields to compare.
#[derive(Default)]
pub struct Filter {
    /// Paths to leave out.
    pub ignore: Vec<String>,
    /// If there are any, only these. One that names a field which differs by nature brings it back.
    pub only: Vec<String>,
    /// Fields that differ by nature, and are compared beside all others.
    pub also: Vec<String>,
}

/// What is left of a value.
#[derive(Debug, PartialEq)]
pub enum Tree {
    /// A list of plain values is one.
    Leaf(Value),
    Fields(BTreeMap<String, Tree>),
    Items(Vec<Item>),
}

#[derive(Debug, PartialEq)]
pub struct Item {
    /// Such as `name=main`. Several items may have the same.
    pub key: Option<String>,
    pub place: usize,
    pub tree: Tree,
}

impl Tree {
    pub fn to_value(&self) -> Value {
        match self {
            Self::Leaf(value) => value.clone(),
            Self::Fields(fields) => fields
                .iter()
                .map(|(name, tree)| (name.clone(), tree.to_value()))
                .collect(),
            Self::Items(items) => items.iter().map(|item| item.tree.to_value()).collect(),
        }
    }
}

impl Item {
    /// False if their keys tell them apart. Each list has chosen its own kind of key.
    pub fn may_be(&self, other: &Self) -> bool {
        let fields = |item: &Self| {
            let parts = item.key.iter().flat_map(|key| key.split(','));
            Vec::from_iter(parts.filter_map(|part| Some(part.split_once('=')?.0.to_owned())))
        };
        self.key == other.key || fields(self) != fields(other)
    }

    pub fn step(&self) -> Step<'static> {
        Step::Item(self.key.clone().unwrap_or_else(|| self.place.to_string()))
    }
}

impl Filter {
    /// None if nothing is left.
    pub(super) fn tree(&self, object: &Value, resource: &str) -> Option<Tree> {
        let nature = Nature::of(resource, object);
        self.walk(object, &mut Vec::new(), &nature)
    }

    /// Whether anything at or below a dotted path would be compared.
    pub(super) fn takes_path(&self, path: &str) -> bool {
        let steps = Vec::from_iter(path.split('.').map(Step::Field));
        self.only.iter().any(|only| only.starts_with(path)) || self.takes(&steps, &Nature::of("", &Value::Null))
    }

    fn takes(&self, path: &[Step], nature: &Nature) -> bool {
        let deepest = |patterns: &[String]| {
            patterns
                .iter()
                .filter_map(|pattern| depth_of_match(pattern, path))
                .max()
        };
        let asked_for = deepest(&self.only);
        let is_chosen = self.only.is_empty() || asked_for.is_some();
        is_chosen && deepest(&self.ignore).is_none() && nature.depth_at(path) <= asked_for.max(deepest(&self.also))
    }

    fn walk<'a>(&self, value: &'a Value, path: &mut Vec<Step<'a>>, nature: &Nature) -> Option<Tree> {
        let mut below = |step, value| {
            path.push(step);
            let tree = self.walk(value, path, nature);
            path.pop();
            tree
        };
        match value {
            Value::Null => None,
            Value::Array(items) if items.is_empty() && !nature.keeps_empty_lists => None,
            Value::Object(fields) if !fields.is_empty() => {
                let field = |(name, value): (&'a String, _)| Some((name.clone(), below(Step::Field(name), value)?));
                let fields = BTreeMap::from_iter(fields.iter().filter_map(field));
                (!fields.is_empty()).then_some(Tree::Fields(fields))
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                let item = |(place, (key, value)): (usize, (Option<String>, _))| {
                    let tree = below(Step::Item(key.clone().unwrap_or(place.to_string())), value)?;
                    Some(Item { key, place, tree })
                };
                let items = Vec::from_iter(keys_of(items).into_iter().zip(items).enumerate().filter_map(item));
                (!items.is_empty()).then_some(Tree::Items(items))
            }
            // Any other empty object can mean much, as in a NetworkPolicy.
            Value::Object(_) if matches!(path.last(), Some(Step::Field(name)) if SAME_WHEN_EMPTY.contains(name)) => {
                None
            }
            _ => self
                .takes(path, nature)
                .then(|| Tree::Leaf(natural::stand_in(path, value))),
        }
    }
}

/// Where no key is unique, as with a repeated name in `env`, the first that all items have.
fn keys_of(items: &[Value]) -> Vec<Option<String>> {
    let by = |names: &&[&str]| items.iter().map(|item| key_of(item, names)).collect::<Option<Vec<_>>>();
    let is_unique = |keys: &Vec<String>| BTreeSet::from_iter(keys).len() == keys.len();
    let keys = KEYS
        .iter()
        .filter_map(by)
        .find(is_unique)
        .or_else(|| KEYS.iter().find_map(by));
    keys.map_or(vec![None; items.len()], |keys| keys.into_iter().map(Some).collect())
}

fn key_of(item: &Value, names: &[&str]) -> Option<String> {
    let part = |name: &&str| match &item[name] {
        Value::String(text) => Some(format!("{name}={text}")),
        Value::Number(number) => Some(format!("{name}={number}")),
        _ => None,
    };
    Some(names.iter().map(part).collect::<Option<Vec<_>>>()?.join(","))
}
