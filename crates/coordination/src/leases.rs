//! What follows from the Leases that we have seen.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::ResourceExt;
use seedlet_text::printable;
use tokio::time::Instant;

use crate::LeaseSettings;

pub const GROUP_LABEL: &str = "seedlet.dev/election";
/// In format 2, a read-only replica could hold the writers' Lease, and put its identity here.
const READ_ONLY_ANNOTATION: &str = "seedlet.dev/read-only-holder";

/// Each Lease of the group, with the time at which we first saw it in this version.
#[derive(Default)]
pub struct Observed {
    leases: BTreeMap<String, (Lease, Instant)>,
    /// A Lease that is deleted under its holder still counts until it would have run out.
    deleted: BTreeMap<String, (Lease, Instant)>,
}

/// Writers do not see how read-only replicas count, so that those cannot stop them.
fn shards_annotation(settings: &LeaseSettings) -> &'static str {
    if settings.read_only {
        "seedlet.dev/read-only-shards"
    } else {
        "seedlet.dev/shards"
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())
}

fn is_held_by_another((lease, seen): &(Lease, Instant), settings: &LeaseSettings) -> bool {
    let seconds = lease
        .spec
        .as_ref()
        .and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
    let read_only = lease.annotations().get(READ_ONLY_ANNOTATION).map(String::as_str);
    holder(lease).is_some_and(|holder| holder != settings.identity && Some(holder) != read_only)
        && seen.elapsed() < seconds.map_or(settings.duration, Duration::from_secs)
}

impl Observed {
    pub fn is_empty(&self) -> bool {
        self.leases.is_empty()
    }

    pub fn update(&mut self, leases: Vec<Lease>) {
        let mut before = std::mem::take(&mut self.leases);
        for lease in leases {
            let name = lease.name_any();
            let unchanged = before
                .remove(&name)
                .filter(|(old, _)| old.resource_version() == lease.resource_version());
            self.deleted.remove(&name);
            self.leases
                .insert(name, (lease, unchanged.map_or_else(Instant::now, |(_, seen)| seen)));
        }
        self.deleted.extend(
            before
                .into_iter()
                .map(|(name, (lease, _))| (name, (lease, Instant::now()))),
        );
    }

    pub fn holder(&self, name: &str) -> Option<String> {
        holder(&self.leases.get(name)?.0).map(printable)
    }

    /// Replicas that count shards differently would both take some seeds for theirs.
    pub fn disagreement(&self, settings: &LeaseSettings) -> Option<String> {
        let held = self
            .leases
            .iter()
            .chain(&self.deleted)
            .filter(|(_, entry)| is_held_by_another(entry, settings));
        held.into_iter().find_map(|(name, (lease, _))| {
            let theirs = lease.annotations().get(shards_annotation(settings))?;
            let ours = settings.shards.to_string();
            (*theirs != ours).then(|| format!("the holder of the Lease {name} counts {theirs} shards, we count {ours}"))
        })
    }

    /// The Lease to write in order to take or renew ours, if we may.
    pub fn claim(&self, settings: &LeaseSettings) -> Option<Lease> {
        let name = settings.lease_name();
        let mut known = self.leases.get(&name).into_iter().chain(self.deleted.get(&name));
        if known.any(|entry| is_held_by_another(entry, settings)) || self.disagreement(settings).is_some() {
            return None;
        }
        let mut lease = self.renewed(name, settings);
        let annotations = lease.annotations_mut();
        annotations.remove(READ_ONLY_ANNOTATION);
        annotations.insert(shards_annotation(settings).into(), settings.shards.to_string());
        Some(lease)
    }

    /// The Lease of this name, held by us from now on.
    fn renewed(&self, name: String, settings: &LeaseSettings) -> Lease {
        let mut lease = self
            .leases
            .get(&name)
            .map(|(lease, _)| lease.clone())
            .unwrap_or_default();
        lease.metadata.name = Some(name);
        lease.labels_mut().insert(GROUP_LABEL.into(), settings.name.clone());
        let now = MicroTime(Timestamp::now());
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() != Some(&settings.identity) {
            spec.holder_identity = Some(settings.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = settings.duration.as_millis().div_ceil(1000).try_into().ok();
        lease
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lease_runs_out_by_our_clock_even_if_deleted_and_shard_counts_must_agree() {
        let theirs = LeaseSettings::new("n", "s");
        let mut ours = LeaseSettings::new("n", "s");
        for (shards, shard, deleted) in [(1, 0, false), (1, 0, true), (2, 1, false)] {
            ours.shards = shards;
            ours.shard = shard;
            let mut observed = Observed::default();
            observed.update(vec![observed.claim(&theirs).unwrap()]);
            if deleted {
                observed.update(vec![]);
            }
            assert_eq!(observed.disagreement(&ours).is_some(), shards == 2);
            tokio::time::advance(Duration::from_millis(14_999)).await;
            assert!(observed.claim(&ours).is_none());
            tokio::time::advance(Duration::from_millis(1)).await;
            assert_eq!(holder(&observed.claim(&ours).unwrap()), Some(ours.identity.as_str()));
        }
    }
}
