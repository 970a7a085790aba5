//! Claims without a volume.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    exists,
    references::{self, Reference},
    shown_by,
};
use crate::{
    fleet::text,
    problems::{
        Cause,
        cluster::Cluster,
        facts::{Fact, Finding, Subject, Symptom},
        object::Object,
    },
};

/// One that is `Pending`.
pub struct Claim {
    subject: Arc<Subject>,
    /// Its volume, if it names one, and else its class.
    source: Option<Reference>,
    /// Whether a Pod has come for it, or a provisioner has been asked.
    is_ordered: bool,
    since: Option<Timestamp>,
}

pub fn claim(object: &Object) -> Vec<Fact> {
    let mut facts = exists(object);
    match text(&object.status["phase"]) {
        "Lost" => facts.extend(shown_by(
            object,
            Some(Symptom::new(Cause::ClaimPending, None, "its volume is lost").critical()),
        )),
        "Pending" => {
            let volume = Reference::to("PersistentVolume", "persistentvolumes", "", &object.spec["volumeName"]);
            let class = Reference::to(
                "StorageClass",
                "storageclasses.storage.k8s.io",
                "",
                &object.spec["storageClassName"],
            );
            let mut keys = object.metadata.annotations.keys();
            facts.push(Fact::Claim(Box::new(Claim {
                subject: object.subject(),
                source: volume.or(class),
                is_ordered: keys.any(|key| key.ends_with("/selected-node") || key.ends_with("/storage-provisioner")),
                since: object.spec_written(),
            })));
        }
        _ => {}
    }
    facts
}

pub fn class(object: &Object) -> Vec<Fact> {
    let mut facts = exists(object);
    let binds_late = object.volume_binding_mode == "WaitForFirstConsumer";
    facts.extend(binds_late.then(|| Fact::BindsLate(object.metadata.name.clone())));
    facts
}

pub fn link(cluster: &Cluster, findings: &mut Vec<Finding>) {
    for fact in cluster.facts() {
        let Fact::Claim(claim) = fact else { continue };
        let missing = references::missing(cluster, &claim.subject, claim.source.as_slice()).pop();
        if missing.is_none() && claim.may_wait_for_a_consumer(cluster) {
            continue;
        }
        let has_failed = cluster
            .event(&claim.subject, |reason| reason == "ProvisioningFailed")
            .is_some();
        let symptom =
            Symptom::new(Cause::ClaimPending, claim.since, "it has no volume").after_graces((!has_failed).into());
        let because = missing.as_ref().map(|missing| missing.key.clone());
        findings.extend(missing);
        findings.push(Finding::new(&claim.subject, symptom).because(because));
    }
}

impl Claim {
    /// Any other is ordered at once, so that holds too where the classes cannot be read.
    fn may_wait_for_a_consumer(&self, cluster: &Cluster) -> bool {
        let Some(class) = self.source.as_ref().filter(|source| source.kind == "StorageClass") else {
            return false;
        };
        let binds_late = cluster
            .facts()
            .any(|fact| matches!(fact, Fact::BindsLate(name) if *name == class.key.name));
        !self.is_ordered && (binds_late || !cluster.has(&class.key))
    }
}
