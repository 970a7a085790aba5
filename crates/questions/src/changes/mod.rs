//! What has changed in a fleet, newest first.
//!
//! For each kind and seed, `recorded` reads the history as far as that goes back. Before that, `inferred` reads what the
//! objects themselves tell, with the earlier templates of `revisions`. `managers` says who wrote.

mod inferred;
mod managers;
mod recorded;
mod revisions;
mod search;

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use seedlet_client_map::discovery::Resource;
use seedlet_text::describe;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::search::Search;
use crate::{
    Answer, Client, Scope,
    compare::FieldChange,
    fleet::{Fleet, RECORDS, seed_of, text},
};

const KINDS_AT_ONCE: usize = 16;
/// The same change is one entry if the seeds got it within this time.
const ONE_ROLLOUT: Duration = Duration::from_secs(3600);
/// A kind that was not named may be forbidden, unless it is one of these.
const ESSENTIAL: [&str; 4] = ["configmaps", "daemonsets.apps", "deployments.apps", "statefulsets.apps"];
const WITHOUT_A_HISTORY: &str = "Where no history was recorded, this is what the objects tell. They do not tell of \
    deletions, of a manager's earlier writes, or of old values other than those of Pod templates.";

/// Which changes.
#[derive(Clone)]
pub struct Options {
    /// From when.
    pub since: Timestamp,
    /// Until when.
    pub until: Timestamp,
    /// Whether to take those of the status too, and what controllers derive.
    pub with_derived: bool,
}

/// One change of one object, on all seeds that got it. Its texts are the seeds' own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// Where.
    pub seeds: BTreeSet<String>,
    /// Such as `Deployment`.
    pub kind: String,
    /// Such as `deployments.apps`.
    pub resource: String,
    /// The object's.
    pub namespace: Option<String>,
    /// The object's.
    pub name: String,
    /// When the last seed got it.
    pub time: Timestamp,
    /// Set if it is known only to have happened between this and `time`.
    pub not_before: Option<Timestamp>,
    /// What happened.
    pub action: Action,
    /// The field manager, such as `helm`, if it is known.
    pub by: Option<String>,
    /// None for a creation or a deletion.
    pub differences: Vec<FieldChange>,
}

/// What has happened to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Action {
    Created,
    Changed,
    Deleted,
}

impl Change {
    fn new(resource: &Resource, object: &Value, action: Action, time: Timestamp) -> Self {
        Self {
            seeds: [seed_of(object).into()].into(),
            kind: resource.kind.clone(),
            resource: resource.qualified_name(),
            namespace: object["metadata"]["namespace"].as_str().map(String::from),
            name: text(&object["metadata"]["name"]).into(),
            time,
            not_before: None,
            action,
            by: None,
            differences: Vec::new(),
        }
    }
}

/// Whether a Secret or ConfigMap of this name is one in which Helm keeps a release.
pub fn is_a_helm_record(name: &str) -> bool {
    name.starts_with("sh.helm.release.v1.")
}

/// Each of `targets` is `KIND` or `KIND/NAME`. None stands for all kinds.
pub async fn changes(
    client: &Client,
    scope: &Scope,
    targets: &[String],
    options: &Options,
) -> anyhow::Result<Answer<Vec<Change>>> {
    let fleet = Fleet::open(client, scope).await?;
    let search = &Search::of_the_scope(&fleet, options);
    let chosen = choose(&fleet, targets)?;
    let reads = Vec::from_iter(chosen.into_iter().map(|(resource, name)| async move {
        (resource.qualified_name(), search.kind(resource, name.as_deref()).await)
    }));
    let mut reads = stream::iter(reads).buffer_unordered(KINDS_AT_ONCE);
    let mut all = Vec::new();
    let mut passed_over = BTreeSet::new();
    let mut is_inferred = false;
    while let Some((kind, found)) = reads.next().await {
        let is_optional = targets.is_empty() && !ESSENTIAL.contains(&kind.as_str());
        let found = match found {
            Ok(found) => found,
            Err(error) if is_optional && search::is_refusal(seedlet_text::status_code(error.as_ref())) => {
                passed_over.insert(kind);
                continue;
            }
            Err(error) if targets.len() == 1 => return Err(error),
            Err(error) => {
                fleet.gaps.note(None, &describe(error.as_ref()));
                continue;
            }
        };
        for lack in &found.lacks {
            if is_optional && search::is_refusal(lack.code) {
                passed_over.insert(kind.clone());
            } else {
                fleet.gaps.note_part(&kind, lack);
            }
        }
        is_inferred |= found.is_inferred;
        all.extend(found.changes);
    }
    fleet.note_pruned(|path| is_inferred && path == "metadata.managedFields");
    let mut answer = fleet.answer(group(all));
    answer.notes.extend(is_inferred.then(|| WITHOUT_A_HISTORY.into()));
    let passed_over = Vec::from_iter(passed_over).join(", ");
    answer
        .notes
        .extend((!passed_over.is_empty()).then(|| format!("Not listed everywhere: {passed_over}.")));
    Ok(answer)
}

fn choose<'a>(fleet: &'a Fleet, targets: &[String]) -> anyhow::Result<Vec<(&'a Resource, Option<String>)>> {
    let named = |target: &String| {
        let (kind, name) = target.split_once('/').unzip();
        Ok((fleet.resolve(kind.unwrap_or(target))?, name.map(String::from)))
    };
    if !targets.is_empty() {
        return targets.iter().map(named).collect();
    }
    let mut seen = BTreeSet::from(RECORDS.map(String::from));
    let is_in_scope =
        |resource: &&Resource| resource.watchable && (resource.namespaced || fleet.scope.namespace.is_none());
    let resources = fleet.catalog.resources().filter(is_in_scope);
    Ok(resources
        .filter(|resource| seen.insert(resource.qualified_name()))
        .map(|resource| (resource, None))
        .collect())
}

/// Those of one object on one seed must come in their order.
pub(crate) fn group(mut changes: Vec<Change>) -> Vec<Change> {
    changes.reverse();
    changes.sort_by_key(|change| Reverse(change.time));
    let mut entries = Vec::<Change>::new();
    let mut places = HashMap::<_, Vec<usize>>::new();
    for change in changes {
        let Change {
            resource,
            namespace,
            name,
            action,
            by,
            differences,
            ..
        } = &change;
        let alike = places
            .entry(serde_json::json!([resource, namespace, name, action, by, differences]).to_string())
            .or_default();
        alike.retain(|place| entries[*place].time.duration_since(change.time).unsigned_abs() <= ONE_ROLLOUT);
        if let Some(place) = alike
            .iter()
            .find(|place| entries[**place].seeds.is_disjoint(&change.seeds))
        {
            let entry = &mut entries[*place];
            entry.not_before = entry.not_before.into_iter().chain(change.not_before).min();
            entry.seeds.extend(change.seeds);
        } else {
            alike.push(entries.len());
            entries.push(change);
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_change_on_several_seeds_is_one_entry_and_its_repetition_another() {
        let change = |(seed, minute): (&str, i64)| {
            let object = json!({"metadata": {"name": "x", "labels": {"seedlet.dev/seed": seed}}});
            Change::new(
                &Resource::default(),
                &object,
                Action::Created,
                Timestamp::from_second(minute * 60).unwrap(),
            )
        };
        let entries = group(
            [("c", 1), ("a", 100), ("b", 101), ("a", 110), ("b", 112)]
                .map(change)
                .into(),
        );
        let outline = |entry: Change| (Vec::from_iter(entry.seeds).concat(), entry.time.as_second() / 60);
        let expected = [("ab".into(), 112), ("ab".into(), 101), ("c".into(), 1)];
        assert_eq!(Vec::from_iter(entries.into_iter().map(outline)), expected);
    }
}
