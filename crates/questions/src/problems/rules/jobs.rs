//! Jobs that have failed, and CronJobs that start none.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;

use super::{shown_by, workloads::Workload};
use crate::{
    fleet::{items, text},
    problems::{
        Cause,
        cluster::Cluster,
        facts::{Fact, Finding, Subject, Symptom},
        object::{Object, time},
    },
};

const MACROS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

pub struct CronJob {
    subject: Arc<Subject>,
    is_suspended: bool,
    last_success: Option<Timestamp>,
}

pub fn job(object: &Object) -> Vec<Fact> {
    let failed = object.condition("Failed");
    if failed["status"] == "True" {
        return shown_by(
            object,
            Some(Symptom::of_condition(Cause::JobFailed, failed).or_since(object.created())),
        );
    }
    if object.condition("Complete")["status"] == "True" {
        let ended = time(&object.status["completionTime"]).or(object.created());
        return vec![Fact::Success(object.subject(), ended)];
    }
    let template = &object.spec["template"];
    let workload = if object.spec["suspend"] == true || object.spec["parallelism"] == 0 {
        Workload::idle(object, template)
    } else {
        let mut workload = Workload::in_use(object, template);
        workload.lacks_pods = object.spec_written().filter(|_| object.count("active") == 0);
        workload
    };
    vec![Fact::Workload(workload.into())]
}

pub fn cron_job(object: &Object) -> Vec<Fact> {
    let is_suspended = object.spec["suspend"] == true;
    let template = &object.spec["jobTemplate"]["spec"]["template"];
    let workload = if is_suspended { Workload::idle } else { Workload::in_use }(object, template);
    let cron_job = CronJob {
        subject: object.subject(),
        is_suspended,
        last_success: time(&object.status["lastSuccessfulTime"]),
    };
    let mut facts = shown_by(object, missed_run(object).filter(|_| !is_suspended));
    facts.extend([Fact::CronJob(cron_job.into()), Fact::Workload(workload.into())]);
    facts
}

/// What it will have if no Job is started in time.
fn missed_run(object: &Object) -> Option<Symptom> {
    let schedule = text(&object.spec["schedule"]);
    let zone = object.spec["timeZone"].as_str();
    let expression = MACROS
        .iter()
        .find(|(name, _)| *name == schedule)
        .map_or(schedule, |(_, meaning)| meaning);
    let crontab = cronexpr::parse_crontab(&format!("{} {}", expression.replace('?', "*"), zone.unwrap_or("UTC"))).ok();
    let period = schedule.strip_prefix("@every ");
    let period = period.and_then(|period| period.parse::<jiff::SignedDuration>().ok());
    let next = |time: Timestamp| match period {
        Some(period) => time.checked_add(period).ok(),
        None => Some(crontab.as_ref()?.find_next(time).ok()?.timestamp()),
    };

    let running = items(&object.status["active"])
        .next()
        .filter(|_| object.spec["concurrencyPolicy"] == "Forbid");
    let mut last = time(&object.status["lastScheduleTime"]).or(object.created())?;
    // Runs that were missed while it was suspended are not made up for after the deadline.
    if running.is_none() && object.spec["startingDeadlineSeconds"].is_number() {
        last = last.max(object.spec_written()?);
    }
    // A long Job may skip one run. And without a zone, the controller's own counts, which we know only from a run.
    let is_in_utc = crontab
        .as_ref()
        .is_some_and(|crontab| crontab.matches(last).unwrap_or(false));
    let is_certain = running.is_none() && (zone.is_some() || is_in_utc);
    let missed = next(last)?;
    let due = if is_certain { missed } else { next(missed)? };
    let reason = match running {
        Some(job) => format!(
            "Job/{} still runs, and under Forbid none has started since {last:.0}",
            text(&job["name"])
        ),
        None => format!("it has started no Job since {last:.0}, though its schedule is {schedule:?}"),
    };
    Some(Symptom::new(Cause::ScheduleMissed, Some(missed), reason).after_grace_from(due))
}

/// A failed run is history once a later one of its series has succeeded, or its CronJob is switched off.
pub fn link(cluster: &Cluster, findings: &mut Vec<Finding>) {
    let mut excused = HashMap::new();
    for fact in cluster.facts() {
        let (subject, until) = match fact {
            Fact::CronJob(cron_job) if cron_job.is_suspended => (&cron_job.subject, Some(Timestamp::MAX)),
            Fact::CronJob(cron_job) => (&cron_job.subject, cron_job.last_success),
            Fact::Success(subject, ended) => (subject, *ended),
            _ => continue,
        };
        let latest = excused.entry((&subject.key.namespace, &subject.owner)).or_insert(until);
        *latest = until.max(*latest);
    }
    findings.retain(|finding| match finding.symptom.cause {
        Cause::JobFailed => {
            let until = excused
                .get(&(&finding.key.namespace, &finding.owner))
                .copied()
                .flatten();
            until.is_none() || finding.symptom.since > until
        }
        // It is only foreseen, and so is no effect of anything.
        Cause::ScheduleMissed => cluster.clock.is_due(&finding.symptom),
        _ => true,
    });
    // One failure after a success may be chance, and the next run gets its time.
    let mut failures = HashMap::<_, Vec<_>>::new();
    for finding in findings
        .iter_mut()
        .filter(|finding| finding.symptom.cause == Cause::JobFailed)
    {
        failures
            .entry((finding.key.namespace.clone(), finding.owner.clone()))
            .or_default()
            .push(finding);
    }
    for ((namespace, owner), mut failed) in failures {
        let has_succeeded = excused.get(&(&namespace, &owner)).is_some_and(Option::is_some);
        if let ([only], true) = (&mut failed[..], has_succeeded) {
            only.symptom = only.symptom.clone().after_grace();
        }
    }
}
