//! A controller manager or scheduler that has stopped. Every status is then frozen, and looks as well as it did.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::pods::NOT_YET_SCHEDULED;
use crate::problems::{
    Cause,
    clock::after,
    cluster::Cluster,
    facts::{Fact, Finding, Key, Subject, Symptom},
    object::{Object, time},
};

pub const LEASES: &str = "leases.coordination.k8s.io";
pub const NAMESPACE: &str = "kube-system";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const SCHEDULER: &str = "kube-scheduler";
/// How often an API server renews its own Lease.
const API_SERVER_RENEWAL: Duration = Duration::from_secs(10);

pub struct Lease {
    subject: Arc<Subject>,
    renewed: Timestamp,
    /// Another replica has taken over by then.
    lapses: Timestamp,
}

pub fn observe(object: &Object) -> Vec<Fact> {
    let name = &object.metadata.name;
    let matters = [CONTROLLER_MANAGER, SCHEDULER].contains(&name.as_str()) || name.starts_with("apiserver-");
    let duration = Duration::from_secs(
        object.spec["leaseDurationSeconds"]
            .as_u64()
            .unwrap_or(0)
            .clamp(15, 3600),
    );
    let lease = |renewed| Lease {
        subject: object.subject(),
        renewed,
        lapses: after(renewed, duration * 2),
    };
    Vec::from_iter(
        time(&object.spec["renewTime"])
            .filter(|_| matters)
            .map(|renewed| Fact::Lease(lease(renewed).into())),
    )
}

pub fn link(cluster: &Cluster, findings: &mut Vec<Finding>) {
    let leases = Vec::from_iter(cluster.facts().filter_map(|fact| match fact {
        Fact::Lease(lease) => Some(lease),
        _ => None,
    }));
    // The API servers' Leases show the cluster's clock, which ours may be ahead of.
    let of_api_servers = leases
        .iter()
        .filter(|lease| lease.subject.key.name.starts_with("apiserver-"));
    let its_time = of_api_servers
        .map(|lease| after(lease.renewed, API_SERVER_RENEWAL))
        .max();
    let read = cluster.leases_read();
    let now = its_time.map_or(read, |its_time| its_time.min(read));

    for component in [CONTROLLER_MANAGER, SCHEDULER] {
        let key = Key::new(LEASES, NAMESPACE, component);
        let cause = match leases.iter().find(|lease| lease.subject.key == key) {
            Some(lease) if lease.lapses < now => Some(lapsed(lease)),
            Some(_) => None,
            // A managed control plane may keep its Leases elsewhere.
            None => findings
                .iter()
                .find(|one| shows_its_absence(component, one))
                .map(|one| absent(&key, one)),
        };
        let Some(cause) = cause else { continue };
        let follows = |one: &&mut Finding| {
            let is_its_work = matches!(one.symptom.cause, Cause::ShortOfReplicas | Cause::ScheduleMissed);
            one.because.is_none()
                && (shows_its_absence(component, one) || (is_its_work && component == CONTROLLER_MANAGER))
        };
        findings
            .iter_mut()
            .filter(follows)
            .for_each(|one| one.because = Some(key.clone()));
        findings.push(cause);
    }
}

fn shows_its_absence(component: &str, finding: &Finding) -> bool {
    match component {
        SCHEDULER => finding.symptom.reason == NOT_YET_SCHEDULED,
        _ => {
            finding.symptom.cause == Cause::Unobserved
                && matches!(finding.key.resource.split_once('.'), Some((_, "apps")))
        }
    }
}

fn lapsed(lease: &Lease) -> Finding {
    let Key { name, .. } = &lease.subject.key;
    let reason = format!("{name} has not renewed its Lease since {:.0}", lease.renewed);
    let symptom = Symptom::new(Cause::ControlPlaneDown, Some(lease.renewed), reason).critical();
    Finding::seen_by(&lease.subject, "ControlPlane", lease.subject.key.clone(), symptom)
}

fn absent(key: &Key, witness: &Finding) -> Finding {
    let symptom = Symptom {
        cause: Cause::ControlPlaneDown,
        reason: format!(
            "{} has not acted on {}, and shows no Lease",
            key.name, witness.subject.owner
        ),
        ..witness.symptom.clone()
    };
    Finding::seen_by(&witness.subject, "ControlPlane", key.clone(), symptom.critical())
}
