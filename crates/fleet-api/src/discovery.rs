//! Discovery, legacy and aggregated, and `/version`.

use std::{cmp::Reverse, collections::BTreeMap};

use http::{HeaderMap, StatusCode, header};
use kube::core::Version;
use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::Store;
use serde_json::{Value, json};

use crate::{
    failure::Failure,
    response::{self, Response, offers},
    route::Route,
};

const VERBS: [&str; 3] = ["get", "list", "watch"];
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

struct Group {
    name: String,
    /// The preferred one first.
    versions: Vec<(String, Vec<Resource>)>,
}

/// What is cached and, on demand, all else that some seed can watch.
fn groups(store: &Store, on_demand: bool) -> Vec<Group> {
    let (collections, catalogs) = (store.collections(), if on_demand { store.catalogs() } else { Vec::new() });
    let served = catalogs.iter().flat_map(seedlet_client_map::discovery::Catalog::resources).filter(|r| r.watchable);
    let mut tree = BTreeMap::<&str, BTreeMap<&str, BTreeMap<&str, &Resource>>>::new();
    for resource in collections.iter().map(seedlet_fleet_store::Collection::resource).chain(served) {
        tree.entry(&resource.group)
            .or_default()
            .entry(&resource.version)
            .or_default()
            .entry(&resource.plural)
            .or_insert(resource);
    }
    let group = |(name, versions): (&str, BTreeMap<&str, BTreeMap<&str, &Resource>>)| {
        let mut versions =
            Vec::from_iter(versions.into_iter().map(|(v, all)| (v.to_owned(), all.into_values().cloned().collect())));
        versions.sort_by_key(|(version, _): &(String, _)| Reverse(Version::parse(version).priority()));
        Group { name: name.into(), versions }
    };
    let mut groups: Vec<_> = tree.into_iter().map(group).collect();
    // kubectl gives an ambiguous name to the first group, and the built-in ones should win as they do on a seed.
    groups.sort_by_key(|group| (group.name.contains('.'), !group.name.ends_with(".k8s.io")));
    if groups.first().is_none_or(|group| !group.name.is_empty()) {
        groups.insert(0, Group { name: String::new(), versions: vec![("v1".into(), Vec::new())] });
    }
    groups
}

pub fn answer(route: &Route, headers: &HeaderMap, store: &Store, on_demand: bool) -> Result<Response, Failure> {
    let all = groups(store, on_demand);
    let named = |name: &str| all.iter().find(|group| group.name == name).ok_or_else(Failure::no_such_path);
    let wants_aggregated = offers(headers, header::ACCEPT).any(|(media_type, parameters)| {
        media_type == response::JSON && AGGREGATED.split(';').skip(1).all(|part| parameters.contains(&part))
    });
    let body = match route {
        Route::CoreVersions | Route::Groups if wants_aggregated => {
            let groups = if *route == Route::Groups { &all[1..] } else { &all[..1] };
            let items: Vec<_> = groups.iter().map(aggregated).collect();
            let list = json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items});
            return Ok(response::whole(StatusCode::OK, AGGREGATED, list.to_string()));
        }
        Route::CoreVersions => json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
        Route::Groups => {
            json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": Vec::from_iter(all[1..].iter().map(legacy))})
        }
        Route::Group(name) => legacy(named(name)?),
        Route::Resources { group, version } => {
            let (_, resources) =
                named(group)?.versions.iter().find(|(v, _)| v == version).ok_or_else(Failure::no_such_path)?;
            let entry = |r: &Resource| {
                json!({
                    "name": r.plural, "singularName": r.singular, "namespaced": r.namespaced, "kind": r.kind,
                    "verbs": VERBS, "shortNames": r.short_names, "categories": r.categories,
                })
            };
            let resources: Vec<_> = resources.iter().map(entry).collect();
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group_version(group, version), "resources": resources})
        }
        _ => return Err(Failure::no_such_path()),
    };
    Ok(response::json(StatusCode::OK, &body))
}

fn group_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.into() } else { format!("{group}/{version}") }
}

fn legacy(group: &Group) -> Value {
    let version =
        |(version, _): &(String, _)| json!({"groupVersion": group_version(&group.name, version), "version": version});
    let versions: Vec<_> = group.versions.iter().map(version).collect();
    json!({"kind": "APIGroup", "apiVersion": "v1", "name": group.name, "preferredVersion": versions.first(), "versions": versions})
}

fn aggregated(group: &Group) -> Value {
    let resource = |r: &Resource| {
        json!({
            "resource": r.plural, "singularResource": r.singular, "scope": if r.namespaced { "Namespaced" } else { "Cluster" },
            "responseKind": {"group": r.group, "version": r.version, "kind": r.kind},
            "verbs": VERBS, "shortNames": r.short_names, "categories": r.categories,
        })
    };
    let version = |(version, resources): &(String, Vec<Resource>)| json!({"version": version, "freshness": "Current", "resources": Vec::from_iter(resources.iter().map(resource))});
    json!({"metadata": {"name": group.name}, "versions": Vec::from_iter(group.versions.iter().map(version))})
}

/// That of the oldest seed, since clients take it for what they may rely on.
pub fn version(store: &Store) -> Value {
    let minor = |version: String| version.split('.').nth(1)?.parse::<u32>().ok();
    let minors = store.ready_seeds().into_iter().filter_map(|seed| minor(seed.connection()?.version()));
    let minor = minors.min().unwrap_or(34);
    json!({
        "major": "1", "minor": minor.to_string(), "gitVersion": format!("v1.{minor}.0+seedlet.{}", env!("CARGO_PKG_VERSION")),
        "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "rustc",
        "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
    })
}
