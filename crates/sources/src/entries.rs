//! From the watches on an inventory to its seeds.

use std::collections::BTreeMap;

use seedlet_client_map::{DecodeError, Link, Mirror, ObjectKey, Query, RawObject, Signal};
use seedlet_supervisor::{Inventory, Seed};

const MOST_NOTES: usize = 10;

/// What a source makes of one object: a seed or none, and perhaps something to tell the operator.
#[derive(Clone, Default, PartialEq)]
pub struct Entry {
    pub seed: Option<Seed>,
    pub note: Option<String>,
}

impl Entry {
    pub fn left_out(note: String) -> Self {
        Self {
            seed: None,
            note: Some(note),
        }
    }
}

impl From<Seed> for Entry {
    fn from(seed: Seed) -> Self {
        Self {
            seed: Some(seed),
            note: None,
        }
    }
}

/// Publishes, for ever, the entries of all `queries` together.
pub async fn follow<F>(link: &Link, queries: Vec<Query>, inventory: &Inventory, to_entry: F) -> anyhow::Result<()>
where
    F: Fn(&RawObject) -> Result<Entry, DecodeError> + Clone + Send + 'static,
{
    let signal = Signal::default();
    let start = |query| Mirror::start_with(link.client(), query, &signal, to_entry.clone());
    publish(queries.into_iter().map(start).collect(), &signal, inventory).await
}

/// Publishes nothing until each mirror has been whole once. After that, one that fails keeps its entries.
pub async fn publish(mirrors: Vec<Mirror<Entry>>, signal: &Signal, inventory: &Inventory) -> anyhow::Result<()> {
    let mut changed = signal.subscribe();
    let mut lists: Vec<Option<BTreeMap<ObjectKey, Entry>>> = vec![None; mirrors.len()];
    loop {
        let mut problems = Vec::new();
        for (mirror, list) in mirrors.iter().zip(&mut lists) {
            let state = mirror.read();
            problems.extend(state.failure().map(ToString::to_string));
            problems.extend(state.undecodable.values().map(ToString::to_string));
            if state.is_live() {
                let list = list.get_or_insert_default();
                // An entry that no longer decodes still exists, so it keeps its last description.
                list.retain(|key, _| state.undecodable.contains_key(key));
                list.extend(state.objects.clone());
            }
        }
        inventory.report(problems);
        if lists.iter().all(Option::is_some) {
            let entries = || lists.iter().flatten().flat_map(BTreeMap::values);
            inventory.note(abridge(entries().filter_map(|entry| entry.note.clone()).collect()));
            inventory.publish(entries().filter_map(|entry| entry.seed.clone()));
        }
        changed.changed().await?;
    }
}

fn abridge(mut notes: Vec<String>) -> Vec<String> {
    if notes.len() > MOST_NOTES {
        let more = notes.len() - MOST_NOTES;
        notes.truncate(MOST_NOTES);
        notes.push(format!("and {more} more of the kind"));
    }
    notes
}
