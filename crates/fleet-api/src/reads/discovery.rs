//! Discovery, legacy and aggregated, and `/version`. A seed's view has that seed's, and the others have the union.

use std::cmp::Reverse;

use http::{HeaderMap, StatusCode, header};
use kube::core::Version;
use seedlet_client_map::discovery::{Resource, Subresource};
use seedlet_fleet_store::{Offer, Store, roster_resource};
use serde_json::{Value, json};

use crate::{
    ServiceSettings,
    protocol::{
        failure::Failure,
        response::{self, Response, offers},
        route::Route,
    },
    reads::objects::own_resources,
};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub struct Group {
    pub name: String,
    /// The preferred one first.
    pub versions: Vec<GroupVersion>,
}

pub struct GroupVersion {
    pub version: String,
    pub resources: Vec<Resource>,
    /// Set if the seed has it, but cannot say what it holds.
    has_failed: bool,
}

/// The groups that a view offers: the core group first, and ours last so that `seeds` stays Gardener's.
pub fn groups(store: &Store, offers: &[Offer], settings: &ServiceSettings) -> Vec<Group> {
    let ours = roster_resource();
    let is_of_one_seed = matches!(offers, [only] if only.seeds.len() == 1);
    let core = GroupVersion::new("v1", Vec::new());
    let mut groups = vec![Group {
        name: String::new(),
        versions: vec![core],
    }];
    for offer in offers {
        let mut place = 0;
        for theirs in offer
            .catalog
            .group_versions()
            .filter(|theirs| theirs.group != ours.group)
        {
            let resources = theirs
                .resources
                .iter()
                .filter_map(|resource| as_offered(resource, offer, settings));
            let mut known = GroupVersion::new(&theirs.version, resources.collect());
            known.has_failed = is_of_one_seed && settings.on_demand && theirs.stale && known.resources.is_empty();
            if known.resources.is_empty() && !known.has_failed {
                continue;
            }
            // A new group goes after the one that it follows on its seed.
            place = groups
                .iter()
                .position(|group| group.name == theirs.group)
                .unwrap_or_else(|| {
                    groups.insert(
                        place + 1,
                        Group {
                            name: theirs.group.clone(),
                            versions: Vec::new(),
                        },
                    );
                    place + 1
                });
            groups[place].add(known);
        }
    }
    for group in &mut groups {
        group.order_versions(offers);
    }
    let versions = vec![GroupVersion::new(&ours.version, own_resources(store))];
    groups.push(Group {
        name: ours.group,
        versions,
    });
    groups
}

/// Without its write verbs, and without the subresources that are not served. None if no rule names its kind.
fn as_offered(resource: &Resource, offer: &Offer, settings: &ServiceSettings) -> Option<Resource> {
    let is_named = offer
        .named
        .iter()
        .any(|named| named.group == resource.group && named.plural == resource.plural);
    if !is_named && !settings.on_demand {
        return None;
    }
    let mut resource = resource.clone();
    resource
        .verbs
        .retain(|verb| ["get", "list", "watch"].contains(&verb.as_str()));
    resource.subresources.retain(|below| match below.name.as_str() {
        "scale" => true,
        "status" => settings.on_demand,
        "log" => settings.on_demand && settings.logs,
        _ => false,
    });
    Some(resource)
}

impl GroupVersion {
    fn new(version: &str, resources: Vec<Resource>) -> Self {
        Self {
            version: version.into(),
            resources,
            has_failed: false,
        }
    }
}

impl Group {
    fn add(&mut self, theirs: GroupVersion) {
        let Some(known) = self.versions.iter_mut().find(|known| known.version == theirs.version) else {
            return self.versions.push(theirs);
        };
        for resource in theirs.resources {
            if !known.resources.iter().any(|other| other.plural == resource.plural) {
                known.resources.push(resource);
            }
        }
    }

    /// A version that a rule caches comes first. Else one seed's order stands, and several get Kubernetes' own.
    fn order_versions(&mut self, offers: &[Offer]) {
        if offers.len() > 1 {
            self.versions
                .sort_by_key(|known| Reverse(Version::parse(&known.version).priority()));
        }
        let named: Vec<_> = offers
            .iter()
            .flat_map(|offer| &offer.named)
            .filter(|named| named.group == self.name)
            .collect();
        self.versions
            .sort_by_key(|known| !named.iter().any(|named| named.version == known.version));
    }

    pub fn path_of(&self, version: &str) -> String {
        if self.name.is_empty() {
            format!("api/{version}")
        } else {
            format!("apis/{}/{version}", self.name)
        }
    }

    fn api_version(&self, version: &str) -> String {
        if self.name.is_empty() {
            version.into()
        } else {
            format!("{}/{version}", self.name)
        }
    }
}

pub fn answer(route: &Route, headers: &HeaderMap, groups: &[Group]) -> Result<Response, Failure> {
    let named = |name: &str| {
        groups
            .iter()
            .find(|group| group.name == name)
            .ok_or_else(Failure::no_such_path)
    };
    let (core, others) = groups.split_at(1);
    let wants_aggregated = offers(headers, header::ACCEPT).any(|(media_type, parameters)| {
        media_type == response::JSON && AGGREGATED.split(';').skip(1).all(|part| parameters.contains(&part))
    });
    let body = match route {
        Route::CoreVersions if wants_aggregated => return Ok(aggregated(core)),
        Route::Groups if wants_aggregated => return Ok(aggregated(others)),
        Route::CoreVersions => json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
        Route::Groups => {
            let groups: Vec<_> = others.iter().map(legacy_group).collect();
            json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
        }
        Route::Group(name) => legacy_group(named(name)?),
        Route::Resources { group, version } => {
            let group = named(group)?;
            let known = group
                .versions
                .iter()
                .find(|known| known.version == *version)
                .ok_or_else(Failure::no_such_path)?;
            if known.has_failed {
                return Err(Failure::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the seed cannot reach this API",
                ));
            }
            let resources: Vec<_> = known.resources.iter().flat_map(legacy_resources).collect();
            let name = group.api_version(version);
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": name, "resources": resources})
        }
        _ => return Err(Failure::no_such_path()),
    };
    Ok(response::json(StatusCode::OK, &body))
}

fn legacy_group(group: &Group) -> Value {
    let version =
        |known: &GroupVersion| json!({"groupVersion": group.api_version(&known.version), "version": known.version});
    let versions: Vec<_> = group.versions.iter().map(version).collect();
    json!({
        "kind": "APIGroup", "apiVersion": "v1", "name": group.name,
        "preferredVersion": versions.first(), "versions": versions,
    })
}

/// A resource, and then its subresources.
fn legacy_resources(resource: &Resource) -> impl Iterator<Item = Value> {
    let main = json!({
        "name": resource.plural, "singularName": resource.singular, "namespaced": resource.namespaced,
        "kind": resource.kind, "verbs": resource.verbs,
        "shortNames": resource.short_names, "categories": resource.categories,
    });
    let below = |below: &Subresource| {
        json!({
            "name": format!("{}/{}", resource.plural, below.name),
            "singularName": "", "namespaced": resource.namespaced,
            "group": below.group, "version": below.version, "kind": below.kind, "verbs": ["get"],
        })
    };
    std::iter::once(main).chain(resource.subresources.iter().map(below))
}

fn aggregated(groups: &[Group]) -> Response {
    let version = |known: &GroupVersion| {
        let resources: Vec<_> = known.resources.iter().map(aggregated_resource).collect();
        let freshness = if known.has_failed { "Stale" } else { "Current" };
        json!({"version": known.version, "freshness": freshness, "resources": resources})
    };
    let group = |group: &Group| {
        let versions: Vec<_> = group.versions.iter().map(version).collect();
        json!({"metadata": {"name": group.name}, "versions": versions})
    };
    let items: Vec<_> = groups.iter().map(group).collect();
    let list = json!({
        "kind": "APIGroupDiscoveryList",
        "apiVersion": "apidiscovery.k8s.io/v2",
        "metadata": {},
        "items": items,
    });
    response::whole(StatusCode::OK, AGGREGATED, list.to_string())
}

fn aggregated_resource(resource: &Resource) -> Value {
    let below = |below: &Subresource| {
        let kind = json!({"group": below.group, "version": below.version, "kind": below.kind});
        json!({"subresource": below.name, "responseKind": kind, "verbs": ["get"]})
    };
    json!({
        "resource": resource.plural, "singularResource": resource.singular,
        "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
        "responseKind": {"group": resource.group, "version": resource.version, "kind": resource.kind},
        "verbs": resource.verbs, "shortNames": resource.short_names, "categories": resource.categories,
        "subresources": Vec::from_iter(resource.subresources.iter().map(below)),
    })
}

/// That of the oldest seed, since clients take it for what they may rely on.
pub fn version(store: &Store) -> Value {
    let minor = |version: String| version.split('.').nth(1)?.parse::<u32>().ok();
    let minors = store
        .seeds()
        .into_iter()
        .filter_map(|seed| minor(seed.connection()?.version()));
    let minor = minors.min().unwrap_or(34);
    json!({
        "major": "1", "minor": minor.to_string(),
        "gitVersion": format!("v1.{minor}.0+seedlet.{}", env!("CARGO_PKG_VERSION")),
        "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "rustc",
        "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
    })
}
