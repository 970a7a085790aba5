//! The fleet's own state as a collection, with one object for each seed.

use std::sync::Arc;

use kube::core::{ApiResource, GroupVersionKind};
use seedlet_client_map::discovery::Resource;
use seedlet_supervisor::status::Phase;
use seedlet_watch::ObjectKey;
use serde_json::{Value, json};

use crate::{
    Collection, Rule, Store,
    intake::{
        cells::{Age, Columns},
        sink::Intake,
    },
    member::Member,
};

/// `seeds.fleet.seedlet.dev`.
pub fn roster_resource() -> Resource {
    Resource::new(
        &ApiResource::from_gvk(&GroupVersionKind::gvk("fleet.seedlet.dev", "v1", "Seed")),
        false,
    )
}

fn columns() -> Vec<seedlet_watch::TableColumn> {
    let by_path = "Custom resource definition column (in JSONPath format): .status.staleSince";
    let columns = json!([
        {"name": "Name", "type": "string", "format": "name"},
        {"name": "Phase", "type": "string"},
        {"name": "Version", "type": "string"},
        {"name": "Stale", "type": "date", "description": by_path},
        {"name": "Age", "type": "string"},
        {"name": "Reason", "type": "string"},
        {"name": "Source", "type": "string", "priority": 1},
    ]);
    serde_json::from_value(columns).unwrap_or_default()
}

impl Store {
    /// The seeds as they are now, and their columns. Its watchers hear of a change at the next call.
    pub fn roster(&self) -> (Collection, Columns) {
        let mut roster = self.0.roster.lock();
        let new = || Collection::new(roster_resource(), self.0.clock.clone(), self.settings().log_capacity);
        let collection = roster.get_or_insert_with(new);
        for gone in collection
            .list(&crate::Selection::default())
            .iter()
            .filter(|old| self.member(old.seed()).is_none())
        {
            collection.delete(gone.seed(), gone.key());
        }
        let shared = collection.share_columns(columns());
        for member in self.members() {
            let mut intake = Intake::new(collection, &member, None, &Rule::default());
            intake.set_columns(shared.to_vec());
            let (object, cells) = describe(&member);
            intake.put(
                &object.to_string(),
                Some(&cells.to_string()),
                &ObjectKey::new("", member.handle.name()),
            );
        }
        (collection.clone(), shared)
    }

    /// Whether anyone watches the roster.
    pub fn is_roster_watched(&self) -> bool {
        self.0.roster.lock().as_ref().is_some_and(Collection::is_watched)
    }
}

/// A seed's object and its cells.
fn describe(member: &Arc<Member>) -> (Value, Value) {
    let status = member.handle.status();
    let state = member.state.lock();
    // A kind on demand that a seed forbids says nothing about the seed.
    let failures = state
        .parts()
        .filter(|part| part.is_listed())
        .filter_map(|part| part.failure.as_ref());
    let stale = match failures.min_by_key(|failure| failure.since.instant) {
        Some(oldest) => Some((oldest.since.time, oldest.reason.clone())),
        None if status.phase == Phase::Unreachable => Some((status.since, status.reason.clone())),
        None => None,
    };
    drop(state);

    let (stale_since, stale_reason) = stale.unzip();
    let in_seconds = |time| format!("{time:.0}");
    let age = |time| Age(jiff::Timestamp::now().duration_since(time).as_secs()).to_string();
    let reason = if status.reason.is_empty() {
        stale_reason.clone().unwrap_or_default()
    } else {
        status.reason
    };
    let cells = json!([
        status.name,
        status.phase,
        status.version,
        stale_since.map(age),
        age(member.joined.time),
        reason,
        status.source,
    ]);
    let mut fields = json!({
        "phase": status.phase,
        "since": in_seconds(status.since),
        "reason": reason,
        "version": status.version,
        "source": status.source,
        "asleep": member.handle.description().is_asleep().then_some(true),
        "inventory": member.handle.description().health().and_then(|json| serde_json::from_str::<Value>(json).ok()),
        "staleSince": stale_since.map(in_seconds),
        "staleReason": stale_reason,
    });
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && value != "");
    }
    let metadata = json!({
        "name": status.name,
        "uid": format!("{:016x}", seedlet_text::stable_hash(&format!("{}/{}", status.name, status.uid))),
        "creationTimestamp": in_seconds(member.joined.time),
        "labels": *member.labels.read(),
    });
    (json!({"metadata": metadata, "status": fields}), cells)
}
