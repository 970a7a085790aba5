//! Pods that the API server does not let a controller create.

use std::time::Duration;

use super::webhooks;
use crate::problems::{
    Cause,
    clock::after,
    cluster::Cluster,
    facts::{Fact, Finding, Key, Symptom},
};

/// A controller that is still refused has tried again by then.
const LONGEST_BACKOFF: Duration = Duration::from_secs(20 * 60);
/// Times are cut to seconds.
const ROUNDING: Duration = Duration::from_secs(1);

/// Only Deployments and ReplicaSets have a condition for it. The others tell only in Events.
pub fn link(cluster: &Cluster, findings: &mut Vec<Finding>) {
    for fact in cluster.facts() {
        if let Fact::Workload(workload) = fact
            && let Some(written) = workload.lacks_pods
            && let Some(event) = cluster.event(&workload.subject, |reason| reason == "FailedCreate")
            && event.at.is_none_or(|at| {
                after(at, ROUNDING) >= written && !cluster.clock.has_passed(after(at, LONGEST_BACKOFF))
            })
            && !findings
                .iter()
                .any(|one| one.key == workload.subject.key && one.symptom.cause == Cause::CannotCreate)
        {
            let symptom = Symptom::new(Cause::CannotCreate, Some(written), &event.message);
            findings.push(Finding::new(&workload.subject, symptom));
        }
    }
    let refused = findings
        .iter_mut()
        .filter(|one| one.symptom.cause == Cause::CannotCreate);
    let causes = Vec::from_iter(refused.filter_map(|finding| {
        let cause = cause_of(finding)?;
        finding.because = Some(cause.key.clone());
        Some(cause)
    }));
    findings.extend(causes);
}

fn cause_of(refused: &Finding) -> Option<Finding> {
    let Symptom { reason, since, .. } = &refused.symptom;
    let name_after = |words: &str| {
        let (before, rest) = reason.split_once(words)?;
        Some((rest.split([',', ':', '"']).next()?, &reason[before.len()..]))
    };
    if let Some((name, said)) = name_after("failed calling webhook \"") {
        let symptom = Symptom::new(Cause::WebhookDown, *since, said).critical();
        return Some(Finding::seen_by(
            &refused.subject,
            "Webhook",
            webhooks::key(name),
            symptom,
        ));
    }
    let (name, said) = name_after("exceeded quota: ").or_else(|| name_after("failed quota: "))?;
    let key = Key::new("resourcequotas", &refused.key.namespace, name);
    let symptom = Symptom::new(Cause::QuotaExceeded, *since, said);
    Some(Finding::seen_by(&refused.subject, "ResourceQuota", key, symptom))
}
