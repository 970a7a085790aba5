//! Finds the objects with a label without looking at the rest.
//!
//! The Pods of one workload have the same labels. So each distinct set is stored once, and the index leads from a
//! label to sets, and from a set to its objects.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use seedlet_watch::Selector;

use crate::{Object, SEED_LABEL, storage::contents::ByKey};

/// With more candidates than this, a scan fills a page sooner than they could be sorted.
const MOST_CANDIDATES: usize = 5000;

#[derive(Default)]
pub struct LabelIndex {
    objects: HashMap<Arc<str>, BTreeSet<ByKey>>,
    sets: HashMap<Box<str>, HashSet<Arc<str>>>,
}

impl LabelIndex {
    pub fn intern(&self, labels: &str) -> Arc<str> {
        self.objects
            .get_key_value(labels)
            .map_or_else(|| labels.into(), |(known, _)| known.clone())
    }

    pub fn replace(&mut self, old: Option<&Object>, new: Option<&Object>) {
        if let Some(old) = old {
            self.remove(old);
        }
        if let Some(new) = new {
            self.insert(new);
        }
    }

    fn insert(&mut self, object: &Object) {
        let labels = &object.0.labels;
        let members = self.objects.entry(labels.clone()).or_insert_with(|| {
            for pair in labels.lines() {
                self.sets.entry(pair.into()).or_default().insert(labels.clone());
            }
            BTreeSet::new()
        });
        members.insert(ByKey(object.clone()));
    }

    fn remove(&mut self, object: &Object) {
        let labels = &object.0.labels;
        let Some(members) = self.objects.get_mut(labels) else {
            return;
        };
        members.remove(&ByKey(object.clone()));
        if members.is_empty() {
            self.objects.remove(labels);
            for pair in labels.lines() {
                if self
                    .sets
                    .get_mut(pair)
                    .is_some_and(|sets| sets.remove(labels) && sets.is_empty())
                {
                    self.sets.remove(pair);
                }
            }
        }
    }

    pub fn shrink(&mut self) {
        self.objects.shrink_to(self.objects.len() * 2);
        self.sets.shrink_to(self.sets.len() * 2);
    }

    /// Some objects, in no order and perhaps repeated, among which are all that match. None if no label is narrow.
    pub fn candidates(&self, selector: &Selector) -> Option<Vec<ByKey>> {
        let narrow = |(key, values): (&str, &[String])| {
            let sets = values
                .iter()
                .filter_map(|value| self.sets.get(format!("{key}={value}").as_str()))
                .flatten();
            let mut groups = Vec::new();
            let mut count = 0;
            for members in sets.filter_map(|labels| self.objects.get(labels)) {
                count = Some(count + members.len()).filter(|count| *count <= MOST_CANDIDATES)?;
                groups.push(members);
            }
            Some((count, groups))
        };
        let indexed = selector.required_values().filter(|(key, _)| *key != SEED_LABEL);
        let (_, groups) = indexed.filter_map(narrow).min_by_key(|(count, _)| *count)?;
        Some(groups.into_iter().flatten().cloned().collect())
    }
}
