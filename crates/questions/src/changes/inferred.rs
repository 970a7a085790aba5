//! Changes from what the objects tell: when they were created, and when each manager last wrote.

use std::{collections::BTreeSet, time::Duration};

use seedlet_fleet_store::{Coverage, State};
use serde_json::{Value, json};

use super::{
    Action, Change,
    managers::{self, time},
    revisions::{self, Revisions},
    search::{Found, Search, Target},
};
use crate::{
    compare::FieldChange,
    fleet::{Detail, List, seed_of, text},
};

/// For more names, the whole kind is read.
const FEW_NAMES: usize = 8;
/// A controller makes a revision this soon after the write.
const REACTION: Duration = Duration::from_secs(5);

impl Search<'_> {
    /// It reads the metadata of all, and then the rest of those that were written lately.
    pub(super) async fn infer(&self, target: &Target<'_>, found: &mut Found) -> anyhow::Result<()> {
        let of_revisions = revisions::kind_for(self.fleet, target.list.resource);
        let has_values = target.list.resource.kind != "Secret";
        let mut names = BTreeSet::new();
        let mut changes = Vec::new();
        let sort_out = |object: Value| {
            let written = self.writes(target, &object);
            changes.extend(self.beginning_and_end(target, &object));
            // A later write hides the time of an earlier one, but its revision stays.
            let may_have_revisions = of_revisions.is_some() && self.was_written_since(&object);
            if !has_values {
                changes.extend(
                    written
                        .iter()
                        .filter_map(|entry| Self::keys_written(target, &object, entry)),
                );
            } else if !written.is_empty() || may_have_revisions {
                names.insert(text(&object["metadata"]["name"]).to_owned());
            }
        };
        let metadata = List {
            detail: Detail::Name,
            ..target.list.clone()
        };
        note_lacks(&self.fleet.objects(&metadata, sort_out).await?, found);
        found.changes.append(&mut changes);

        let lists = match names.len() {
            0 => return Ok(()),
            1..=FEW_NAMES => Vec::from_iter(names.iter().map(|name| target.list.clone().named(name))),
            _ => vec![target.list.clone()],
        };
        let mut objects = Vec::new();
        for list in lists {
            let keep =
                |object: Value| objects.extend(names.contains(text(&object["metadata"]["name"])).then_some(object));
            note_lacks(&self.fleet.objects(&list, keep).await?, found);
        }
        let mut revisions = Revisions::of(&objects);
        if let Some(kind) = of_revisions {
            let list = self.list(kind, &revisions::selector(&objects));
            // Without them the managers still tell when.
            drop(self.fleet.objects(&list, |revision| revisions.add(&revision)).await);
        }
        for object in &objects {
            found.changes.extend(self.updates(target, object, &revisions)?);
        }
        Ok(())
    }

    pub(super) fn is_asked_for(&self, object: &Value, by: Option<&str>) -> bool {
        self.options.with_derived || !managers::is_derived(object, by)
    }

    fn was_written_since(&self, object: &Value) -> bool {
        let is_late = |time: jiff::Timestamp| time.as_second() >= self.options.since.as_second();
        managers::entries(object)
            .filter_map(|entry| time(&entry["time"]))
            .any(is_late)
    }

    /// The entries of `managedFields` whose last write is asked for, and is not the creation.
    fn writes<'b>(&self, target: &Target, object: &'b Value) -> Vec<&'b Value> {
        let creator = managers::creator(object);
        let is_wanted = |entry: &&Value| {
            Some(*entry) != creator
                && time(&entry["time"]).is_some_and(|time| self.is_unrecorded(target, seed_of(object), time))
                && self.is_asked_for(object, entry["manager"].as_str())
        };
        managers::entries(object).filter(is_wanted).collect()
    }

    fn beginning_and_end(&self, target: &Target, object: &Value) -> Vec<Change> {
        let metadata = &object["metadata"];
        let change = |action, time| Change::new(target.list.resource, object, action, time);
        let created = time(&metadata["creationTimestamp"]).map(|time| Change {
            by: managers::creator(object).map(managers::name),
            ..change(Action::Created, time)
        });
        let grace = Duration::from_secs(metadata["deletionGracePeriodSeconds"].as_u64().unwrap_or(0));
        let deleted = time(&metadata["deletionTimestamp"]).and_then(|time| time.checked_sub(grace).ok());
        let being_deleted = deleted.map(|time| Change {
            differences: vec![FieldChange {
                path: "metadata.deletionTimestamp".into(),
                old: Some(Value::Null),
                new: "(being deleted)".into(),
            }],
            ..change(Action::Changed, time)
        });
        let is_wanted = |change: &Change| {
            self.is_unrecorded(target, seed_of(object), change.time) && self.is_asked_for(object, change.by.as_deref())
        };
        created.into_iter().chain(being_deleted).filter(is_wanted).collect()
    }

    /// A Secret is never fetched whole. Its manager's entry names the keys.
    fn keys_written(target: &Target, secret: &Value, entry: &Value) -> Option<Change> {
        let mut entry = entry.clone();
        let fields = entry.get_mut("fieldsV1")?.as_object_mut()?;
        let mut keys = serde_json::Map::new();
        for of_one in ["f:data", "f:stringData"]
            .into_iter()
            .filter_map(|field| fields.remove(field))
        {
            keys.extend(of_one.as_object()?.clone());
        }
        let data = Value::from_iter(keys.keys().filter_map(|key| Some((key.strip_prefix("f:")?, ""))));
        fields.insert("f:data".into(), keys.into());
        Self::write(target, &json!({"metadata": secret["metadata"], "data": data}), &entry)
    }

    fn write(target: &Target, object: &Value, entry: &Value) -> Option<Change> {
        let differences = target
            .differ
            .owned(object, entry)
            .ok()
            .filter(|fields| !fields.is_empty())?;
        Some(Change {
            by: Some(managers::name(entry)),
            differences,
            ..Change::new(target.list.resource, object, Action::Changed, time(&entry["time"])?)
        })
    }

    fn updates(&self, target: &Target, object: &Value, revisions: &Revisions) -> anyhow::Result<Vec<Change>> {
        let mut writes = self.writes(target, object);
        let mut changes = Vec::new();
        for step in revisions.steps(object) {
            let [old, new] = [step.old, step.new].map(|template| json!({"spec": {"template": template}}));
            let differences = target.differ.between(&old, &new)?;
            let is_then = |entry: &&Value| {
                time(&entry["time"]).is_some_and(|time| step.time.duration_since(time).unsigned_abs() <= REACTION)
            };
            // Of an earlier revision's fields, another may have become the owner.
            let owner = managers::writer(&target.differ, object, &differences);
            let of_a_removal = || {
                managers::entries(object)
                    .filter(is_then)
                    .find(|entry| writes.contains(entry))
            };
            let writer = if step.is_current {
                owner.or_else(of_a_removal)
            } else {
                owner.filter(is_then)
            };
            let by = writer.map(managers::name);
            let is_wanted =
                self.is_unrecorded(target, seed_of(object), step.time) && self.is_asked_for(object, by.as_deref());
            if differences.is_empty() || !is_wanted {
                continue;
            }
            writes.retain(|entry| Some(*entry) != writer || !is_then(entry));
            changes.push(Change {
                not_before: step.not_before,
                by,
                differences,
                ..Change::new(target.list.resource, object, Action::Changed, step.time)
            });
        }
        for mut change in writes
            .into_iter()
            .filter_map(|entry| Self::write(target, object, entry))
        {
            // The revisions have all that happened to the template.
            if revisions.are_current(object) {
                change
                    .differences
                    .retain(|field| !field.path.starts_with("spec.template."));
            }
            changes.extend((!change.differences.is_empty()).then_some(change));
        }
        Ok(changes)
    }
}

fn note_lacks(coverage: &Coverage, found: &mut Found) {
    found.lacks.extend(
        coverage
            .seeds
            .iter()
            .filter(|part| part.state != State::Current)
            .cloned(),
    );
}
