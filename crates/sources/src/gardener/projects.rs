//! In which namespaces a user may list Shoots. A project's member may list neither all Shoots nor all projects.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    authorization::v1::{SelfSubjectRulesReview, SelfSubjectRulesReviewSpec},
    core::v1::Namespace,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
    core::{ApiResource, GroupVersionKind},
};
use seedlet_client_map::{Link, Pass};
use seedlet_gardener::{CORE_GROUP, Shoot};
use seedlet_watch::RawObject;
use serde_json::Value;
use tokio::time::{Instant, sleep};

const CHECKS_AT_ONCE: usize = 8;
/// How often we look whether a member's projects have changed.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// RBAC can be wrong for a while, and a Shoot that may not be listed is not gone.
const LEAST_REFUSAL: Duration = Duration::from_secs(600);

/// Where Shoots may be listed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    Everywhere,
    Namespaces(BTreeSet<String>),
}

impl Reach {
    fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Everywhere, _) => true,
            (Self::Namespaces(_), Self::Everywhere) => false,
            (Self::Namespaces(ours), Self::Namespaces(theirs)) => ours.is_superset(theirs),
        }
    }
}

/// Waits until `look` finds more than `current`, or has found less for long.
pub async fn next_reach<F>(current: &Reach, look: impl Fn() -> F) -> Reach
where
    F: Future<Output = anyhow::Result<Reach>>,
{
    let mut refused_since = None;
    loop {
        sleep(CHECK_INTERVAL).await;
        // The watches report what is wrong with the garden.
        let Ok(next) = look().await else { continue };
        if next == *current {
            refused_since = None;
            continue;
        }
        if next.includes(current) {
            return next;
        }
        let since = refused_since.get_or_insert_with(|| {
            tracing::warn!("some Shoots may no longer be listed; they stay unless that lasts {LEAST_REFUSAL:?}");
            Instant::now()
        });
        if since.elapsed() >= LEAST_REFUSAL {
            return next;
        }
    }
}

/// The namespaces of `earlier` are tried too, in case the way in which they were found fails this time.
pub async fn reach(link: &Link, earlier: Option<&Reach>) -> anyhow::Result<Reach> {
    let client = link.client();
    if may_list(Api::all_with(client.clone(), &Shoot::resource())).await? {
        return Ok(Reach::Everywhere);
    }
    let own = link.connection().await?.client().default_namespace().to_owned();
    let mut candidates = BTreeSet::from([own]);
    if let Some(Reach::Namespaces(namespaces)) = earlier {
        candidates.extend(namespaces.clone());
    }
    candidates.extend(named_in_our_rights(client).await?);
    candidates.extend(of_all_projects(client).await?);

    let check = async |namespace: String| {
        let is_allowed = may_list(Api::namespaced_with(client.clone(), &namespace, &Shoot::resource())).await?;
        anyhow::Ok(is_allowed.then_some(namespace))
    };
    let checked: Vec<_> = stream::iter(candidates)
        .map(check)
        .buffered(CHECKS_AT_ONCE)
        .try_collect()
        .await?;
    let namespaces: BTreeSet<_> = checked.into_iter().flatten().collect();
    ensure!(
        !namespaces.is_empty(),
        "Shoots may not be listed in all namespaces, nor in any project that was found; name one"
    );
    Ok(Reach::Namespaces(namespaces))
}

async fn may_list(shoots: Api<RawObject>) -> anyhow::Result<bool> {
    let listed = unless_refused(shoots.list(&ListParams::default().limit(1)).await, &[403]);
    Ok(listed.context("listing Shoots")?.is_some())
}

/// Gardener lets each member get their Project and its namespace by name, so their rights name their projects.
async fn named_in_our_rights(client: &Client) -> kube::Result<Vec<String>> {
    let spec = SelfSubjectRulesReviewSpec {
        namespace: Some("default".into()),
    };
    let review = SelfSubjectRulesReview {
        spec,
        ..SelfSubjectRulesReview::default()
    };
    let reviews = Api::<SelfSubjectRulesReview>::all(Pass::Reviews.give_to(client.clone()));
    let answer = unless_refused(reviews.create(&PostParams::default(), &review).await, &[403])?;
    let mut namespaces = Vec::new();
    for rule in answer
        .and_then(|answer| answer.status)
        .into_iter()
        .flat_map(|status| status.resource_rules)
    {
        let resources = rule.resources.unwrap_or_default();
        for name in rule.resource_names.unwrap_or_default() {
            if resources.iter().any(|resource| resource == "projects") {
                namespaces.push(format!("garden-{name}"));
            }
            if resources.iter().any(|resource| resource == "namespaces") {
                namespaces.push(name);
            }
        }
    }
    Ok(namespaces)
}

/// For a user who may list Projects or namespaces.
async fn of_all_projects(client: &Client) -> kube::Result<Vec<String>> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(CORE_GROUP, "v1beta1", "Project"));
    let all = ListParams::default();
    let projects = Api::<RawObject>::all_with(client.clone(), &resource).list(&all).await;
    if let Some(projects) = unless_refused(projects, &[403, 404])? {
        let namespace_of =
            |project: RawObject| Some(project.decode::<Value>().ok()?["spec"]["namespace"].as_str()?.into());
        return Ok(projects.into_iter().filter_map(namespace_of).collect());
    }
    let namespaces = unless_refused(Api::<Namespace>::all(client.clone()).list_metadata(&all).await, &[403])?;
    let mut found = Vec::new();
    for namespace in namespaces.into_iter().flatten() {
        let has_the_role = namespace
            .labels()
            .get("gardener.cloud/role")
            .is_some_and(|role| role == "project");
        if has_the_role || namespace.name_any().starts_with("garden-") {
            found.push(namespace.name_any());
        }
    }
    Ok(found)
}

fn unless_refused<T>(answer: kube::Result<T>, refusals: &[u16]) -> kube::Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if refusals.contains(&status.code) => Ok(None),
        answer => answer.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `answers` has the namespaces that each minute's look finds, a letter for each. Returns the minute of the change.
    async fn minute_of_the_change(answers: &[&str]) -> u64 {
        let of = |letters: &str| Reach::Namespaces(letters.chars().map(String::from).collect());
        let started = Instant::now();
        let minute = || started.elapsed().as_secs() / 60;
        let look = || {
            let answer = answers.get(usize::try_from(minute()).unwrap() - 1).or(answers.last());
            std::future::ready(Ok(of(answer.unwrap())))
        };
        let next = next_reach(&of("ab"), look).await;
        assert_eq!(next, of(answers.last().unwrap()));
        minute()
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_project_counts_at_once_and_a_refusal_only_if_it_lasts() {
        assert_eq!(minute_of_the_change(&["ab", "abc"]).await, 2);
        assert_eq!(minute_of_the_change(&["a"]).await, 11);
        assert_eq!(minute_of_the_change(&["a", "a", "ab", "ac"]).await, 14);
    }
}
