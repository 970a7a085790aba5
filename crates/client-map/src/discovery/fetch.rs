//! Asking a server what it serves. kube's `Discovery` gives up at the first broken group, and drops short names.

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::{
    Client,
    core::discovery::v2::{APIGroupDiscoveryList, APISubresourceDiscovery},
};

use super::catalog::{GroupVersion, Resource, Subresource};

const CONCURRENT_REQUESTS: usize = 8;

pub async fn groups(client: &Client) -> kube::Result<Vec<GroupVersion>> {
    let (core, others) = tokio::try_join!(
        client.list_core_api_versions_aggregated(),
        client.list_api_groups_aggregated()
    )?;
    // A server without aggregated discovery answers with the legacy document, which decodes as an empty list.
    if core.items.is_empty() || others.items.is_empty() {
        return legacy(client).await;
    }
    Ok(aggregated(core).chain(aggregated(others)).collect())
}

fn is_watchable(verbs: &[String]) -> bool {
    ["list", "watch"]
        .iter()
        .all(|wanted| verbs.iter().any(|verb| verb == wanted))
}

fn aggregated(list: APIGroupDiscoveryList) -> impl Iterator<Item = GroupVersion> {
    list.items.into_iter().flat_map(|item| {
        let group = item.metadata.and_then(|meta| meta.name).unwrap_or_default();
        item.versions.into_iter().map(move |entry| {
            let version = entry.version.unwrap_or_default();
            let resources = entry.resources.into_iter().filter_map(|resource| {
                Some(Resource {
                    group: group.clone(),
                    version: version.clone(),
                    kind: resource.response_kind?.kind?,
                    plural: resource.resource?,
                    singular: resource.singular_resource.unwrap_or_default(),
                    short_names: resource.short_names,
                    categories: resource.categories,
                    namespaced: resource.scope.as_deref() == Some("Namespaced"),
                    watchable: is_watchable(&resource.verbs),
                    verbs: resource.verbs,
                    subresources: resource
                        .subresources
                        .into_iter()
                        .filter_map(aggregated_subresource)
                        .collect(),
                })
            });
            let stale = entry.freshness.as_deref() == Some("Stale");
            GroupVersion {
                resources: resources.collect(),
                group: group.clone(),
                version,
                stale,
            }
        })
    })
}

fn aggregated_subresource(entry: APISubresourceDiscovery) -> Option<Subresource> {
    let answer = entry.response_kind?;
    Some(Subresource {
        name: entry.subresource?,
        group: answer.group.unwrap_or_default(),
        version: answer.version.unwrap_or_default(),
        kind: answer.kind?,
    })
}

async fn legacy(client: &Client) -> kube::Result<Vec<GroupVersion>> {
    let mut names = vec![(String::new(), "v1".to_owned())];
    for group in client.list_api_groups().await?.groups {
        let mut versions = group.versions;
        versions.sort_by_key(|version| Some(version) != group.preferred_version.as_ref());
        names.extend(
            versions
                .into_iter()
                .map(|version| (group.name.clone(), version.version)),
        );
    }
    let fetches = stream::iter(names).map(|(group, version)| legacy_version(client, group, version));
    Ok(fetches.buffered(CONCURRENT_REQUESTS).collect().await)
}

async fn legacy_version(client: &Client, group: String, version: String) -> GroupVersion {
    let answer = if group.is_empty() {
        client.list_core_api_resources(&version).await
    } else {
        client.list_api_group_resources(&format!("{group}/{version}")).await
    };
    let stale = answer.is_err();
    let listed = answer.map(|list| list.resources).unwrap_or_default();
    let (below, main): (Vec<_>, Vec<_>) = listed.into_iter().partition(|entry| entry.name.contains('/'));
    let subresource = |entry: &APIResource, parent: &str| {
        Some(Subresource {
            name: entry.name.strip_prefix(parent)?.strip_prefix('/')?.into(),
            group: entry.group.clone().unwrap_or_else(|| group.clone()),
            version: entry.version.clone().unwrap_or_else(|| version.clone()),
            kind: entry.kind.clone(),
        })
    };
    let resource = |entry: APIResource| Resource {
        group: group.clone(),
        version: version.clone(),
        watchable: is_watchable(&entry.verbs),
        subresources: below
            .iter()
            .filter_map(|child| subresource(child, &entry.name))
            .collect(),
        verbs: entry.verbs,
        kind: entry.kind,
        plural: entry.name,
        singular: entry.singular_name,
        short_names: entry.short_names.unwrap_or_default(),
        categories: entry.categories.unwrap_or_default(),
        namespaced: entry.namespaced,
    };
    let resources = main.into_iter().map(resource).collect();
    GroupVersion {
        group,
        version,
        stale,
        resources,
    }
}
