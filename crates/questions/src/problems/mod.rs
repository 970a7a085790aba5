//! What is broken in a fleet, worst first, with one entry for each cause and owner.
//!
//! `rules` turns one object into a symptom, `grouping` makes entries of them, and this file says what is read.

mod cause;
mod events;
mod grouping;
mod rules;

use anyhow::bail;
use futures::future::join_all;
use jiff::Timestamp;
use seedlet_client_map::discovery::{Resource, Served};
use seedlet_gardener::{CORE_GROUP, ExtensionKind};
use seedlet_text::describe;

use crate::{
    Answer, Client, Scope,
    fleet::{Fleet, List},
    problems::{grouping::Finding, rules::Rule},
};

pub use cause::Cause;
pub use grouping::{Example, Problem};

/// The fleet answers these from what the seeds print, and so unpacks no healthy Pod.
const SUSPECT_PODS: [&str; 3] = [
    "seedlet.dev/status!=Running,seedlet.dev/status!=Completed",
    "seedlet.dev/status=Running,seedlet.dev/restarted=true",
    // A Pod is printed so once its first container has finished.
    "seedlet.dev/status=Completed,status.phase!=Succeeded",
];

/// One list, and the rule for its objects.
struct Check<'a> {
    list: List<'a>,
    rule: Rule,
}

/// Looks at the usual kinds, and at the conditions of `more_kinds`. What could not be read is among the gaps.
pub async fn find(client: &Client, scope: &Scope, more_kinds: &[String]) -> anyhow::Result<Answer<Vec<Problem>>> {
    let fleet = &Fleet::open(client, scope).await?;
    let now = Timestamp::now();
    let mut findings: Vec<_> = fleet.seeds.iter().filter_map(Finding::of_seed).collect();
    let checks = checks(fleet, more_kinds)?;
    findings.extend(
        join_all(checks.iter().map(|check| run(fleet, check, now)))
            .await
            .into_iter()
            .flatten(),
    );
    fleet.note_pruned(|path| path.starts_with("status") || ["spec", "spec.replicas"].contains(&path));
    events::attach(fleet, &mut findings).await;
    Ok(fleet.answer(grouping::group(findings)))
}

async fn run(fleet: &Fleet, check: &Check<'_>, now: Timestamp) -> Vec<Finding> {
    let mut findings = Vec::new();
    let look = |object| {
        let symptom = (check.rule)(&object, now);
        findings.extend(symptom.map(|symptom| Finding::of_object(symptom, &object, check.list.resource)));
    };
    // The other kinds still have something to say.
    if let Err(error) = fleet.objects(&check.list, look).await {
        fleet.gaps.note(None, &describe(error.as_ref()));
    }
    findings
}

fn checks<'a>(fleet: &'a Fleet, more_kinds: &[String]) -> anyhow::Result<Vec<Check<'a>>> {
    let find = |name: &str| match fleet.catalog.resolve(name) {
        Served::Yes(resource) => Some(resource),
        Served::No | Served::Unknown => None,
    };
    let usual: [(&str, Rule); 8] = [
        ("pods.v1", rules::pods::check),
        ("nodes.v1", rules::nodes::check),
        ("persistentvolumeclaims.v1", rules::claims::check),
        ("deployments.apps", rules::workloads::deployment),
        ("statefulsets.apps", rules::workloads::stateful_set),
        ("daemonsets.apps", rules::workloads::daemon_set),
        ("jobs.batch", rules::jobs::check),
        ("apiservices.apiregistration.k8s.io", rules::conditions::api_service),
    ];
    let mut chosen = Vec::<(&Resource, Rule)>::new();
    let mut unserved = Vec::new();
    for (name, rule) in usual {
        match find(name) {
            Some(resource) => chosen.push((resource, rule)),
            None => unserved.push(name.trim_end_matches(".v1")),
        }
    }
    if !unserved.is_empty() {
        let reason = format!("the fleet does not serve {}; see fleet.resources", unserved.join(", "));
        fleet.gaps.note(None, &reason);
    }

    let in_the_garden = ["seeds", "shoots"].map(|plural| format!("{plural}.{CORE_GROUP}"));
    let extensions = ExtensionKind::ALL
        .iter()
        .map(|kind| format!("{}.{}", kind.plural, kind.group));
    for resource in in_the_garden
        .into_iter()
        .chain(extensions)
        .filter_map(|name| find(&name))
    {
        chosen.push((resource, rules::gardener::check));
    }
    if fleet.scope.namespace.is_some() {
        chosen.retain(|(resource, _)| resource.namespaced);
    }

    let mut checks = Vec::new();
    for (resource, rule) in chosen {
        let selectors: &[&str] = if resource.qualified_name() == "pods" {
            &SUSPECT_PODS
        } else {
            &[""]
        };
        checks.extend(selectors.iter().map(|fields| Check {
            list: List::of(resource).fields(*fields),
            rule,
        }));
    }
    for name in more_kinds {
        let Some(resource) = find(name) else {
            bail!("no seed serves the kind {name:?}")
        };
        checks.push(Check {
            list: List::of(resource),
            rule: rules::conditions::any_kind,
        });
    }
    Ok(checks)
}
