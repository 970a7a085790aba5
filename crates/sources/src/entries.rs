//! From the watches on an inventory to its seeds.

use std::collections::BTreeMap;

use anyhow::ensure;
use seedlet_client_map::Link;
use seedlet_supervisor::{Absence, Inventory, Seed};
use seedlet_watch::{DecodeError, Mirror, ObjectKey, Query, RawObject, Signal};

const MOST_NOTES: usize = 10;

/// What a source makes of one object: a seed or none, and perhaps something to tell the operator.
#[derive(Clone, Default, PartialEq)]
pub struct Candidate {
    pub seed: Option<Seed>,
    pub note: Option<String>,
}

impl Candidate {
    pub fn left_out(note: String) -> Self {
        Self {
            seed: None,
            note: Some(note),
        }
    }

    fn is_left_out(&self) -> bool {
        self.seed.is_none() && self.note.is_some()
    }
}

impl From<Seed> for Candidate {
    fn from(seed: Seed) -> Self {
        Self {
            seed: Some(seed),
            note: None,
        }
    }
}

/// Publishes, for ever, the entries of all `queries` together.
pub async fn follow<F>(link: &Link, queries: Vec<Query>, inventory: &Inventory, to_candidate: F) -> anyhow::Result<()>
where
    F: Fn(&RawObject) -> Result<Candidate, DecodeError> + Clone + Send + 'static,
{
    let signal = Signal::default();
    let start = |query| Mirror::start_with(link.client(), query, &signal, to_candidate.clone());
    publish(link, queries.into_iter().map(start).collect(), &signal, inventory).await
}

/// Publishes nothing until each mirror has been whole once. After that, one that fails keeps its entries.
pub async fn publish(
    link: &Link,
    mirrors: Vec<Mirror<Candidate>>,
    signal: &Signal,
    inventory: &Inventory,
) -> anyhow::Result<()> {
    let mut changed = signal.subscribe();
    let mut lists: Vec<Option<BTreeMap<ObjectKey, Candidate>>> = vec![None; mirrors.len()];
    let mut cluster = None;
    // What an earlier call has published came from other queries, or from another cluster.
    let mut absence = Absence::Unknown;
    loop {
        let mut problems = Vec::new();
        for (mirror, list) in mirrors.iter().zip(&mut lists) {
            let state = mirror.read();
            problems.extend(state.failure().map(ToString::to_string));
            problems.extend(state.undecodable.values().map(ToString::to_string));
            if state.is_live() {
                let list = list.get_or_insert_default();
                let has_turned_bad = |(key, new): (&ObjectKey, &Candidate)| {
                    new.is_left_out() && list.get(key).is_some_and(|old| old.seed.is_some())
                };
                // Such an entry still exists, so its cluster has not left.
                if state.objects.iter().any(has_turned_bad) {
                    absence = Absence::Unknown;
                }
                // An entry that no longer decodes still exists, so it keeps its last description.
                list.retain(|key, _| state.undecodable.contains_key(key));
                list.extend(state.objects.clone());
            }
        }
        inventory.report(problems);
        if lists.iter().all(Option::is_some) {
            let now = link.connection().await?.cluster_id().clone();
            let first = cluster.get_or_insert_with(|| now.clone());
            ensure!(
                first.is_same(&now),
                "the inventory's credentials now lead to another cluster"
            );
            let entries = || lists.iter().flatten().flat_map(BTreeMap::values);
            inventory.note(abridge(entries().filter_map(|entry| entry.note.clone()).collect()));
            inventory.publish_with(entries().filter_map(|entry| entry.seed.clone()), absence);
            absence = Absence::Deleted;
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
