//! The differences between two trees. An item that only one has is one difference, and so is another order.

use std::collections::BTreeSet;

use seedlet_text::parse_quantity;
use serde::Serialize;
use serde_json::Value;

use super::{
    path::{Step, spell},
    schema::Schema,
    tree::{Item, Tree},
};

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

pub fn differences(tree: Option<&Tree>, usual: Option<&Tree>, schema: Schema) -> Vec<Difference> {
    between(tree, usual, &mut Vec::new(), schema)
}

fn between<'a>(
    tree: Option<&'a Tree>,
    usual: Option<&'a Tree>,
    path: &mut Vec<Step<'a>>,
    schema: Schema,
) -> Vec<Difference> {
    match (tree, usual) {
        _ if tree == usual => Vec::new(),
        (Some(Tree::Fields(_)) | None, Some(Tree::Fields(_)) | None) => {
            let names = BTreeSet::from_iter([tree, usual].into_iter().flat_map(fields).map(|(name, _)| name));
            let mut found = Vec::new();
            for name in names {
                path.push(Step::Field(name));
                found.extend(between(field(tree, name), field(usual, name), path, schema.field(name)));
                path.pop();
            }
            found
        }
        (Some(Tree::Items(_)) | None, Some(Tree::Items(_)) | None) => {
            between_lists(items(tree), items(usual), path, schema)
        }
        (Some(Tree::Leaf(value)), Some(Tree::Leaf(usual))) if means_the_same(value, usual, path, schema) => Vec::new(),
        _ => vec![whole(tree, usual, path)],
    }
}

fn fields(tree: Option<&Tree>) -> impl Iterator<Item = (&String, &Tree)> {
    let fields = if let Some(Tree::Fields(fields)) = tree {
        Some(fields)
    } else {
        None
    };
    fields.into_iter().flatten()
}

fn field<'a>(tree: Option<&'a Tree>, name: &str) -> Option<&'a Tree> {
    if let Some(Tree::Fields(fields)) = tree {
        fields.get(name)
    } else {
        None
    }
}

fn items(tree: Option<&Tree>) -> &[Item] {
    if let Some(Tree::Items(items)) = tree {
        items
    } else {
        &[]
    }
}

fn whole(tree: Option<&Tree>, usual: Option<&Tree>, path: &[Step]) -> Difference {
    Difference {
        path: spell(path),
        value: tree.map(Tree::to_value).unwrap_or_default(),
        usual: usual.map(Tree::to_value).unwrap_or_default(),
    }
}

fn means_the_same(value: &Value, usual: &Value, path: &[Step], schema: Schema) -> bool {
    if let (Value::Array(ours), Value::Array(theirs)) = (value, usual) {
        let set = |values: &[Value]| BTreeSet::from_iter(values.iter().map(Value::to_string));
        return schema.is_unordered(path) && set(ours) == set(theirs);
    }
    let amount = |value: &Value| value.as_f64().or_else(|| parse_quantity(value.as_str()?));
    schema.is_a_quantity(path) && amount(value).is_some() && amount(value) == amount(usual)
}

fn between_lists<'a>(
    ours: &'a [Item],
    theirs: &'a [Item],
    path: &mut Vec<Step<'a>>,
    schema: Schema,
) -> Vec<Difference> {
    let is_env = matches!(path.last(), Some(Step::Field("env")));
    let is_ordered = !schema.is_unordered(path) || (is_env && (refers_back(ours) || refers_back(theirs)));
    let mut within = |ours: &'a Item, theirs: &'a Item| {
        path.push(ours.step());
        let found = between(Some(&ours.tree), Some(&theirs.tree), path, schema.item());
        path.pop();
        found
    };
    let mut pairs = Pairs::new(ours.len(), theirs.len());
    pairs.join(|a, b| ours[a].tree == theirs[b].tree && ours[a].may_be(&theirs[b]));
    pairs.join(|a, b| ours[a].may_be(&theirs[b]) && within(&ours[a], &theirs[b]).is_empty());
    pairs.join(|a, b| ours[a].key.is_some() && ours[a].key == theirs[b].key);
    // Of two variables with one name, the last holds.
    let is_reordered = pairs.are_crossed(|a, b| is_ordered || (is_env && ours[a].key == ours[b].key));
    // An item without a key has changed if it stands where one is missing.
    let anchors = pairs.clone();
    pairs.join(|a, b| {
        let has_no_key = ours[a].key.is_none() && theirs[b].key.is_none();
        has_no_key && (!is_ordered || anchors.are_in_one_gap(a, b))
    });

    let mut found = Vec::new();
    let mut lone = Vec::new();
    for (item, partner) in ours.iter().zip(&pairs.partners) {
        match partner {
            Some(partner) => found.extend(within(item, &theirs[*partner])),
            None => lone.push((item.step(), Some(&item.tree), None)),
        }
    }
    let unpaired = theirs.iter().zip(&pairs.is_taken).filter(|(_, is_taken)| !**is_taken);
    lone.extend(unpaired.map(|(item, _)| (item.step(), None, Some(&item.tree))));
    for (step, tree, usual) in lone {
        path.push(step);
        found.push(whole(tree, usual, path));
        path.pop();
    }
    if is_reordered {
        found.push(Difference {
            path: spell(path),
            value: order_of(ours),
            usual: order_of(theirs),
        });
    }
    found
}

/// `$(NAME)` is replaced only by a variable that stands before it.
fn refers_back(variables: &[Item]) -> bool {
    variables.iter().any(|item| {
        item.tree.to_value()["value"]
            .as_str()
            .is_some_and(|value| value.contains("$("))
    })
}

/// By their keys, where those tell the items apart.
fn order_of(items: &[Item]) -> Value {
    let keys = BTreeSet::from_iter(items.iter().filter_map(|item| item.key.as_deref()));
    let are_unique = keys.len() == items.len();
    let show = |item: &Item| match item.key.as_deref() {
        Some(key) if are_unique => key.strip_prefix("name=").unwrap_or(key).into(),
        _ => item.tree.to_value(),
    };
    items.iter().map(show).collect()
}

/// Which item of one list stands for which of another.
#[derive(Clone)]
struct Pairs {
    partners: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl Pairs {
    fn new(ours: usize, theirs: usize) -> Self {
        Self {
            partners: vec![None; ours],
            is_taken: vec![false; theirs],
        }
    }

    /// Gives each item that is alone the first free one that fits, looking from where the last pair ended.
    fn join(&mut self, mut fits: impl FnMut(usize, usize) -> bool) {
        let mut start = 0;
        for (ours, partner) in self.partners.iter_mut().enumerate() {
            let mut candidates = (start..self.is_taken.len()).chain(0..start);
            *partner = partner.or_else(|| candidates.find(|theirs| !self.is_taken[*theirs] && fits(ours, *theirs)));
            if let Some(theirs) = *partner {
                self.is_taken[theirs] = true;
                start = theirs + 1;
            }
        }
    }

    /// Whether two of our items, whose order `counts`, have their partners in the other order.
    fn are_crossed(&self, counts: impl Fn(usize, usize) -> bool) -> bool {
        let pairs = Vec::from_iter(
            self.partners
                .iter()
                .enumerate()
                .filter_map(|(ours, theirs)| Some((ours, (*theirs)?))),
        );
        let crosses_a_later = |(place, first): (usize, &(usize, usize))| {
            pairs[place..]
                .iter()
                .any(|later| later.1 < first.1 && counts(first.0, later.0))
        };
        pairs.iter().enumerate().any(crosses_a_later)
    }

    fn are_in_one_gap(&self, ours: usize, theirs: usize) -> bool {
        self.partners[..ours].iter().flatten().count() == self.is_taken[..theirs].iter().filter(|taken| **taken).count()
    }
}
