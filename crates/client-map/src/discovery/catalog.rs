//! One answer of discovery.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, LazyLock, Weak},
};

use kube::core::{ApiResource, GroupVersionKind};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::name::Name;

/// The resources that a cluster serves. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    /// In the server's order of preference.
    versions: Arc<[Arc<GroupVersion>]>,
    /// Why not even the list of groups is current.
    failure: Option<Arc<str>>,
}

/// One version of one API group.
#[derive(Debug, Eq, PartialEq, Hash)]
pub struct GroupVersion {
    /// Empty for the core group.
    pub group: String,
    /// Such as `v1`.
    pub version: String,
    /// Whether it failed to answer. It then has the resources of its last answer.
    pub stale: bool,
    /// In the server's order.
    pub resources: Vec<Resource>,
}

/// One resource at one version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct Resource {
    /// Empty for the core group.
    pub group: String,
    /// Such as `v1`.
    pub version: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// Such as `deployments`.
    pub plural: String,
    /// Such as `deployment`.
    pub singular: String,
    /// Such as `deploy`.
    pub short_names: Vec<String>,
    /// Such as `all`.
    pub categories: Vec<String>,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// Whether it can be both listed and watched.
    pub watchable: bool,
    /// Such as `get` and `create`.
    pub verbs: Vec<String>,
    /// Such as `status` and `scale`.
    pub subresources: Vec<Subresource>,
}

/// What is served under the path of an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct Subresource {
    /// Such as `scale`.
    pub name: String,
    /// The group of what it answers with, such as `autoscaling`.
    pub group: String,
    /// The version of that.
    pub version: String,
    /// The kind of that.
    pub kind: String,
}

/// Whether a cluster serves a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Served<'a> {
    /// It does, or did when its group last answered.
    Yes(&'a Resource),
    /// A successful discovery does not show it.
    No,
    /// Discovery failed, which is not the same as no.
    Unknown,
}

impl Resource {
    /// Describes a watchable resource that has no short names.
    pub fn new(resource: &ApiResource, namespaced: bool) -> Self {
        Self {
            group: resource.group.clone(),
            version: resource.version.clone(),
            kind: resource.kind.clone(),
            plural: resource.plural.clone(),
            singular: resource.kind.to_lowercase(),
            namespaced,
            watchable: true,
            verbs: ["get", "list", "watch"].map(String::from).into(),
            ..Self::default()
        }
    }

    /// The form that kube's `Api` takes.
    pub fn api_resource(&self) -> ApiResource {
        ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(&self.group, &self.version, &self.kind),
            &self.plural,
        )
    }

    /// Whether kubectl would take `name` for it, were there no other resource: `deploy`, or `Deployment.v1.apps`.
    pub fn answers_to(&self, name: &str) -> bool {
        let name = Name::parse(name);
        name.may_be_in(&self.group, &self.version) && (name.is_long_for(self) || name.is_short_for(self))
    }

    /// Whether it has a verb, such as `list`.
    pub fn supports(&self, verb: &str) -> bool {
        self.verbs.iter().any(|known| known == verb)
    }

    /// `pods`, or `deployments.apps`.
    pub fn qualified_name(&self) -> String {
        if self.group.is_empty() {
            self.plural.clone()
        } else {
            format!("{}.{}", self.plural, self.group)
        }
    }
}

impl Catalog {
    /// Just these. With a `doubt`, whether any other is served is unknown.
    pub fn of(resources: impl IntoIterator<Item = Resource>, doubt: Option<&str>) -> Self {
        let mut versions = std::collections::BTreeMap::<_, Vec<_>>::new();
        for resource in resources {
            let known = versions
                .entry((resource.group.clone(), resource.version.clone()))
                .or_default();
            if !known.contains(&resource) {
                known.push(resource);
            }
        }
        let version = |((group, version), resources)| {
            intern(GroupVersion {
                group,
                version,
                stale: false,
                resources,
            })
        };
        Self {
            versions: versions.into_iter().map(version).collect(),
            failure: doubt.map(Arc::from),
        }
    }

    /// Every resource at every version, preferred ones first.
    pub fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.versions.iter().flat_map(|version| &version.resources)
    }

    /// Every version of every group, in the server's order of preference.
    pub fn group_versions(&self) -> impl Iterator<Item = &GroupVersion> {
        self.versions.iter().map(AsRef::as_ref)
    }

    /// Looks for a resource by its plural, at `version` or else at the preferred one.
    pub fn find(&self, group: &str, version: Option<&str>, plural: &str) -> Served<'_> {
        self.search(
            |gv| gv.group == group && version.is_none_or(|v| gv.version == v),
            |r| r.plural == plural,
        )
    }

    /// Looks for a kind at an `apiVersion`.
    pub fn find_kind(&self, api_version: &str, kind: &str) -> Served<'_> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        self.search(
            |gv| gv.group == group && gv.version == version,
            |resource| resource.kind == kind,
        )
    }

    /// Looks a name up as kubectl does: `deploy`, `Deployment`, `deployments.apps` or `deployments.v1.apps`.
    pub fn resolve(&self, name: &str) -> Served<'_> {
        let name = Name::parse(name);
        let within = |gv: &GroupVersion| name.may_be_in(&gv.group, &gv.version);
        match self.search(within, |resource| name.is_long_for(resource)) {
            found @ Served::Yes(_) => found,
            _ => self.search(within, |resource| name.is_short_for(resource)),
        }
    }

    /// What is stale, and why.
    pub fn problem(&self) -> Option<String> {
        self.failure
            .as_ref()
            .map(|failure| format!("discovery failed: {failure}"))
            .or_else(|| {
                let stale = self.versions.iter().find(|gv| gv.stale)?;
                Some(format!("discovery of {}/{} failed", stale.group, stale.version))
            })
    }

    fn search(&self, within: impl Fn(&GroupVersion) -> bool, wanted: impl Fn(&Resource) -> bool) -> Served<'_> {
        let mut candidates = self.versions.iter().filter(|gv| within(gv));
        match candidates
            .clone()
            .flat_map(|gv| &gv.resources)
            .find(|resource| wanted(resource))
        {
            Some(resource) => Served::Yes(resource),
            None if self.failure.is_some() || candidates.any(|gv| gv.stale) => Served::Unknown,
            None => Served::No,
        }
    }

    /// While one of these groups is missing, what it does not show is unknown.
    pub(super) fn doubt_unless_it_has(&mut self, groups: &BTreeSet<String>) {
        let is_missing = |group: &&String| !self.versions.iter().any(|gv| gv.group == **group);
        if let Some(group) = groups.iter().find(is_missing) {
            self.failure
                .get_or_insert_with(|| seedlet_text::printable(&format!("it does not show {group} yet")).into());
        }
    }

    pub(super) fn merge(previous: Option<&Self>, fetched: kube::Result<Vec<GroupVersion>>) -> Self {
        let previous = previous.map(|catalog| catalog.versions.clone()).unwrap_or_default();
        let keep_last_answer = |mut next: GroupVersion| {
            let is_same = |gv: &&Arc<GroupVersion>| gv.group == next.group && gv.version == next.version;
            if next.stale
                && let Some(last) = previous.iter().find(is_same)
            {
                next.resources.clone_from(&last.resources);
            }
            intern(next)
        };
        match fetched {
            Ok(versions) => Self {
                versions: versions.into_iter().map(keep_last_answer).collect(),
                failure: None,
            },
            Err(error) => Self {
                versions: previous,
                failure: Some(seedlet_text::describe(&error).into()),
            },
        }
    }
}

/// Clusters serve nearly the same resources, and a thousand copies would take 100 MiB.
fn intern(version: GroupVersion) -> Arc<GroupVersion> {
    static KNOWN: LazyLock<Mutex<HashMap<u64, Weak<GroupVersion>>>> = LazyLock::new(Mutex::default);
    let hash = crate::credentials::hash(&version);
    let mut known = KNOWN.lock();
    known
        .get(&hash)
        .and_then(Weak::upgrade)
        .filter(|shared| **shared == version)
        .unwrap_or_else(|| {
            let shared = Arc::new(version);
            known.retain(|_, other| other.strong_count() > 0);
            known.insert(hash, Arc::downgrade(&shared));
            shared
        })
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::Deployment;

    use super::*;

    fn apps(stale: bool) -> Vec<GroupVersion> {
        let deployments = Resource {
            short_names: vec!["deploy".into()],
            ..Resource::new(&ApiResource::erase::<Deployment>(&()), true)
        };
        let resources = if stale { vec![] } else { vec![deployments] };
        vec![GroupVersion {
            group: "apps".into(),
            version: "v1".into(),
            stale,
            resources,
        }]
    }

    #[test]
    fn resolves_the_names_that_kubectl_does() {
        let catalog = Catalog::merge(None, Ok(apps(false)));
        for name in [
            "deploy",
            "Deployment",
            "deployments",
            "deploy.apps",
            "deployments.v1.apps",
        ] {
            assert!(
                matches!(catalog.resolve(name), Served::Yes(found) if found.plural == "deployments"),
                "{name}"
            );
        }
        for name in ["deployments.batch", "deployments.v2.apps", "pods"] {
            assert_eq!(catalog.resolve(name), Served::No, "{name}");
        }
    }

    #[test]
    fn a_server_that_has_yet_to_publish_its_crds_denies_nothing() {
        let mut catalog = Catalog::merge(None, Ok(apps(false)));
        catalog.doubt_unless_it_has(&["apps".into()].into());
        assert_eq!(catalog.find("example.com", None, "widgets"), Served::No);
        catalog.doubt_unless_it_has(&["example.com".into()].into());
        assert_eq!(catalog.find("example.com", None, "widgets"), Served::Unknown);
    }

    #[test]
    fn a_failure_keeps_the_last_answer_and_denies_nothing() {
        let good = Catalog::merge(None, Ok(apps(false)));
        let one_group = Catalog::merge(Some(&good), Ok(apps(true)));
        let everything = Catalog::merge(Some(&good), Err(kube::Error::LinesCodecMaxLineLengthExceeded));
        for catalog in [&one_group, &everything] {
            assert!(matches!(catalog.find("apps", None, "deployments"), Served::Yes(_)));
            assert_eq!(catalog.find("apps", None, "daemonsets"), Served::Unknown);
        }
        assert_eq!(one_group.find("batch", None, "jobs"), Served::No);
        assert_eq!(everything.find("batch", None, "jobs"), Served::Unknown);
    }
}
