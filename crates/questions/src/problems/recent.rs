//! What was changed shortly before a problem began: its owner, and what that refers to.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use seedlet_client_map::discovery::{Resource, Served};
use serde_json::Value;

use super::{Problem, clock::after, rules::references};
use crate::{
    changes::{self, Change, Search},
    fleet::Fleet,
};

const BEFORE: Duration = Duration::from_secs(1800);
/// Clocks differ, and a restart renews a problem's time.
const AFTER: Duration = Duration::from_secs(60);
/// Each takes some requests.
const MOST_PROBLEMS: usize = 100;
const MOST_OWNERS: usize = 4;
const AT_ONCE: usize = 8;

/// A seed, a namespace, an owner such as `Deployment/cart`, and when its problem began.
type Suspect = (String, Option<String>, String, Option<Timestamp>);

/// What was found for the last answer. The past does not change.
#[derive(Default)]
pub struct RecentChanges(HashMap<Suspect, Vec<Change>>);

impl RecentChanges {
    pub async fn add_to(&mut self, problems: &mut [Problem], fleet: &Fleet) {
        let mut before = std::mem::take(&mut self.0);
        let mut searches = Vec::new();
        for suspect in problems.iter().take(MOST_PROBLEMS).flat_map(suspects) {
            match before.remove(&suspect) {
                Some(known) => drop(self.0.insert(suspect, known)),
                None if self.0.insert(suspect.clone(), Vec::new()).is_none() => {
                    searches.push(async move { (search(fleet, &suspect).await, suspect) });
                }
                None => {}
            }
        }
        let mut searches = stream::iter(searches).buffer_unordered(AT_ONCE);
        while let Some((changes, suspect)) = searches.next().await {
            self.0.insert(suspect, changes);
        }
        for problem in problems {
            let mut all = Vec::new();
            for change in suspects(problem)
                .iter()
                .filter_map(|suspect| self.0.get(suspect))
                .flatten()
            {
                all.extend((!all.contains(change)).then(|| change.clone()));
            }
            problem.changes = changes::group(all);
        }
    }
}

fn suspects(problem: &Problem) -> Vec<Suspect> {
    let all = std::iter::once(problem).chain(&problem.effects).take(MOST_OWNERS);
    let suspect = |one: &Problem| {
        (
            one.example.seed.clone(),
            one.namespace.clone(),
            one.owner.clone(),
            one.since.or(problem.since),
        )
    };
    all.map(suspect).collect()
}

/// What cannot be read is left out, since the problem stands without it.
async fn search(fleet: &Fleet, (seed, namespace, owner, since): &Suspect) -> Vec<Change> {
    let resolve = |kind: &str| match fleet.catalog.resolve(&kind.to_lowercase()) {
        Served::Yes(resource) => Some(resource),
        _ => None,
    };
    let Some((resource, name)) = owner
        .split_once('/')
        .and_then(|(kind, name)| Some((resolve(kind)?, name)))
    else {
        return Vec::new();
    };
    let began = since.unwrap_or_else(|| fleet.client.now());
    let options = changes::Options {
        since: began.checked_sub(BEFORE).unwrap_or(began),
        until: after(began, AFTER).min(fleet.client.now()),
        with_derived: false,
    };
    let search = Search {
        fleet,
        options: &options,
        namespace: namespace.as_deref(),
        labels: String::new(),
        seed: Some(seed),
    };
    let mut objects = vec![(resource, name.to_owned())];
    for key in needs(&search, resource, name).await {
        objects.extend(resolve(&key.resource).map(|resource| (resource, key.name)));
    }
    let mut changes = Vec::new();
    for (resource, name) in objects {
        changes.extend(search.kind(resource, Some(&name)).await.unwrap_or_default().changes);
    }
    changes
}

async fn needs(search: &Search<'_>, resource: &Resource, name: &str) -> Vec<super::facts::Key> {
    let mut keys = Vec::new();
    let take = |object: Value| {
        let spec = object["spec"].pointer("/jobTemplate/spec").unwrap_or(&object["spec"]);
        let of_its_pods = spec.pointer("/template/spec").unwrap_or(spec);
        keys.extend(
            references::of_a_pod(of_its_pods, "")
                .into_iter()
                .map(|reference| reference.key),
        );
    };
    if matches!(resource.group.as_str(), "apps" | "batch") || resource.kind == "Pod" {
        drop(search.fleet.objects(&search.list(resource, "").named(name), take).await);
    }
    keys
}
