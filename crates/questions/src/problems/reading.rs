//! From one kind, on some seeds, to its facts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use seedlet_client_map::discovery::{Resource, Served};
use seedlet_fleet_store::{SEED_LABEL_PREFIX, SeedCoverage, State};
use seedlet_text::{describe, status_code};
use seedlet_watch::Selector;

use super::{
    cluster::PodQuery,
    facts::Fact,
    kinds::{DEFINITIONS, Kind, Kinds, Need, Way},
    object::Object,
    rules::{self, control_plane, pods::Outline},
};
use crate::fleet::{Detail, Fleet, List, Page, SEED_LABEL, both};

/// Beyond this, a selector that names seeds is too long, and all are read.
const MOST_NAMED_SEEDS: usize = 100;
/// A CRD can take a megabyte. Of more than these, only those with several versions are read.
const FEW_DEFINITIONS: usize = 50;

pub struct Reader<'a> {
    fleet: &'a Fleet,
    kinds: &'a Kinds,
    /// The terms of the scope's selector that an object's labels decide.
    selector: Selector,
    /// Those that have failed to answer. Each further request would wait for them again.
    silent: Mutex<BTreeSet<String>>,
}

pub struct Request<'a> {
    pub kind: &'a Kind,
    pub seeds: Vec<String>,
    /// None for all of the scope.
    pub namespace: Option<String>,
    pub is_one_off: bool,
}

/// One seed's part of an answer.
#[derive(Default)]
pub struct Share {
    /// By namespace.
    pub facts: BTreeMap<String, Vec<Fact>>,
    /// Why they are not all.
    pub lack: Option<SeedCoverage>,
    pub has_objects: bool,
    pub has_selected_any: bool,
}

impl<'a> Reader<'a> {
    pub fn new(fleet: &'a Fleet, kinds: &'a Kinds) -> Self {
        let mut selector = fleet.scope.selector.clone();
        selector.split_off_prefixed(SEED_LABEL_PREFIX);
        Self {
            fleet,
            kinds,
            selector,
            silent: Mutex::default(),
        }
    }

    /// Has a share for each seed of the request. A seed that lacks one version is asked for the next.
    pub async fn read(&self, request: &Request<'_>) -> BTreeMap<String, Share> {
        let mut shares = BTreeMap::from_iter(request.seeds.iter().map(|seed| (seed.clone(), Share::default())));
        if request.is_one_off {
            let silent = self.silent.lock();
            for (seed, share) in shares.iter_mut().filter(|(seed, _)| silent.contains(*seed)) {
                share.lack = Some(SeedCoverage::new(seed, State::Missing, "it does not answer"));
            }
        }
        for name in self.names(request.kind) {
            let mut open = Vec::from_iter(
                shares
                    .iter()
                    .filter(|(_, share)| share.lack.is_none())
                    .map(|(seed, _)| seed.clone()),
            );
            for resource in &request.kind.versions {
                if !open.is_empty() {
                    open = self
                        .read_version(request, resource, name.as_deref(), open, &mut shares)
                        .await;
                }
            }
        }
        shares
    }

    /// The objects to ask for, or else one None for all.
    fn names(&self, kind: &Kind) -> Vec<Option<String>> {
        match kind.name.as_str() {
            "namespaces" => vec![self.fleet.scope.namespace.clone()],
            DEFINITIONS if self.kinds.custom().count() > FEW_DEFINITIONS => {
                let convertible = self.kinds.custom().filter(|kind| kind.versions.len() > 1);
                convertible.map(|kind| Some(kind.name.clone())).collect()
            }
            _ => vec![None],
        }
    }

    /// Returns the seeds that may have another version.
    async fn read_version(
        &self,
        request: &Request<'_>,
        resource: &Arc<Resource>,
        name: Option<&str>,
        seeds: Vec<String>,
        shares: &mut BTreeMap<String, Share>,
    ) -> Vec<String> {
        let reading = request.kind.reading;
        let is_of_leases = request.kind.name == control_plane::LEASES;
        let list = List {
            namespace: if is_of_leases {
                Some(control_plane::NAMESPACE)
            } else {
                request.namespace.as_deref()
            },
            labels: both(reading.labels, &self.selector_of(&seeds)),
            detail: if reading.way == Way::Names {
                Detail::Name
            } else {
                Detail::Object
            },
            is_one_off: request.is_one_off,
            is_aside: true,
            ..List::of(resource).fields(reading.fields)
        };
        let list = name.iter().fold(list, |list, name| list.named(name));
        let take = |page: &Page| {
            for json in page.rows.iter().filter_map(|row| row.object) {
                let mut object: Object = serde_json::from_str(json.get())?;
                let Some(share) = shares
                    .get_mut(object.seed())
                    .filter(|_| seeds.binary_search_by(|seed| seed.as_str().cmp(object.seed())).is_ok())
                else {
                    continue;
                };
                object.resource = resource.clone();
                let is_about_it = reading.need != Need::Context || name.is_some();
                object.is_selected = is_about_it && self.selector.matches(&object.metadata.labels);
                let mut facts = rules::facts(&object, reading.rule);
                facts.retain(|fact| {
                    !matches!(fact, Fact::Unjudged) || (reading.need == Need::AskedFor && object.is_selected)
                });
                share.has_objects = true;
                share.has_selected_any |= object.is_selected;
                if !facts.is_empty() {
                    share.facts.entry(object.metadata.namespace).or_default().extend(facts);
                }
            }
            Ok(())
        };
        let outcome = self.fleet.pages(&list, take).await;

        let lack_of = |seed: &String| match &outcome {
            Ok(coverage) => coverage.of(seed).filter(|part| part.state != State::Current).cloned(),
            Err(error) => Some(SeedCoverage {
                code: status_code(error.as_ref()),
                ..SeedCoverage::new(seed, State::Missing, describe(error.as_ref()))
            }),
        };
        let mut open = Vec::new();
        for seed in seeds {
            let Some(share) = shares.get_mut(&seed) else { continue };
            share.lack = lack_of(&seed);
            match share.lack.as_ref().filter(|lack| lack.state == State::Missing) {
                Some(lack) if lack.is_silent => drop(self.silent.lock().insert(seed)),
                Some(lack) if lack.code != Some(403) && !share.has_objects => open.push(seed),
                _ => {}
            }
        }
        open
    }

    /// None if the seed's Pods are not all known.
    pub async fn pods(&self, seed: &str, (namespace, selector): &PodQuery) -> Option<Vec<Outline>> {
        let Served::Yes(resource) = self.fleet.catalog.find("", None, "pods") else {
            return None;
        };
        let list = List {
            namespace: Some(namespace),
            labels: both(selector, &format!("{SEED_LABEL}={seed}")),
            is_aside: true,
            is_a_sample: selector.is_empty(),
            ..List::of(resource)
        };
        let resource = Arc::new(resource.clone());
        let mut pods = Vec::new();
        let take = |page: &Page| {
            for json in page.rows.iter().filter_map(|row| row.object) {
                let mut pod: Object = serde_json::from_str(json.get())?;
                pod.resource = resource.clone();
                pods.extend(Outline::of(&pod));
            }
            Ok(())
        };
        let coverage = self.fleet.pages(&list, take).await.ok()?;
        coverage
            .of(seed)
            .is_some_and(|part| part.state == State::Current)
            .then_some(pods)
    }

    fn selector_of(&self, seeds: &[String]) -> String {
        if seeds.len() == self.fleet.seeds.len() || seeds.len() > MOST_NAMED_SEEDS {
            String::new()
        } else {
            format!("{SEED_LABEL} in ({})", seeds.join(","))
        }
    }
}
