//! The fleet as one question sees it: its seeds and kinds, the lists that are read, and what those lack.

mod gaps;
mod json;
mod list;
mod seeds;

use std::collections::BTreeSet;

use anyhow::Context;
use parking_lot::Mutex;
use seedlet_client_map::discovery::{Catalog, Resource, Served};
use seedlet_fleet_store::{Coverage, Redaction, State};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use self::{list::Metadata, seeds::Seeds};
use crate::Client;

pub use seedlet_client_map::discovery::BUILT_IN;
pub use seedlet_fleet_store::SEED_LABEL;

pub use self::{
    gaps::{Gap, Gaps},
    json::{items, seed_of, text},
    list::{Detail, List, Page, Row, query_string},
    seeds::{Scope, Seed, both},
};

/// Records of what happens, and not of what is wanted.
pub const RECORDS: [&str; 8] = [
    "endpoints",
    "endpointslices.discovery.k8s.io",
    "events",
    "events.events.k8s.io",
    "leases.coordination.k8s.io",
    "ciliumendpoints.cilium.io",
    "problems.fleet.seedlet.dev",
    "seeds.fleet.seedlet.dev",
];

const FIRST_PAGE_ROWS: usize = 100;
const PAGE_BYTES: usize = 4 << 20;
/// Beyond this the fleet counts a list as heavy, and makes it wait.
const MOST_PAGE_ROWS: usize = 20_000;

/// What a question has found, and how far that can be believed.
#[derive(Debug, PartialEq)]
pub struct Answer<T> {
    /// What it has found.
    pub value: T,
    /// How many seeds were asked.
    pub seeds: usize,
    /// What could not be read. Without any, the answer is complete.
    pub gaps: Vec<Gap>,
    /// What was left out on purpose.
    pub notes: Vec<String>,
}

pub struct Fleet {
    pub client: Client,
    pub scope: Scope,
    /// The kinds of all seeds together.
    pub catalog: Catalog,
    /// Those that the scope selects, by name.
    pub seeds: Vec<Seed>,
    /// A label selector for just those.
    pub of_the_seeds: String,
    pub gaps: Gaps,
    pub notes: Vec<String>,
    /// Each with its resource.
    pruned: Mutex<BTreeSet<(String, String)>>,
}

impl Fleet {
    /// Reads the seeds and their kinds.
    pub async fn open(client: &Client, scope: &Scope) -> anyhow::Result<Self> {
        let catalog = client.catalog().await;
        let seeds = Seeds::read(client, scope, &catalog).await;
        let seeds = seeds.context("cannot list the fleet's seeds")?;
        let fleet = Self {
            client: client.clone(),
            scope: scope.clone(),
            catalog,
            seeds: seeds.chosen,
            of_the_seeds: seeds.selector,
            gaps: Gaps::default(),
            notes: seeds.notes,
            pruned: Mutex::default(),
        };
        // An API that is down matters only to a question about its kinds.
        let of_all_discovery = fleet
            .catalog
            .problem()
            .filter(|_| fleet.catalog.resources().next().is_none());
        for problem in seeds.problems.iter().chain(&of_all_discovery) {
            fleet.gaps.note(None, problem);
        }
        for seed in fleet.seeds.iter().filter(|seed| seed.is_missing()) {
            let reason = format!("seed {} is {}: {}", seed.name, seed.phase(), seed.reason());
            fleet.gaps.note(Some(&seed.name), reason.trim_end_matches([':', ' ']));
        }
        // A mistyped namespace would read as a healthy one.
        if let Some(namespace) = fleet.unknown_namespace().await {
            fleet.gaps.note(None, &format!("no seed has the namespace {namespace}"));
        }
        Ok(fleet)
    }

    /// A kind as kubectl names it.
    pub fn resolve(&self, kind: &str) -> anyhow::Result<&Resource> {
        if let Served::Yes(resource) = self.catalog.resolve(kind) {
            return Ok(resource);
        }
        let distance = |resource: &Resource| strsim::levenshtein(&resource.plural, &kind.to_lowercase());
        let nearest = self
            .catalog
            .resources()
            .filter(|resource| distance(resource) <= kind.len() / 4)
            .min_by_key(|resource| distance(resource));
        let advice = match (nearest, self.gaps.all().first()) {
            (Some(nearest), _) => format!("; the nearest is {}", nearest.qualified_name()),
            (None, _) if self.client.is_of_the_past() => " at that time, since it was not recorded".into(),
            (None, Some(gap)) => format!(", but {}", gap.reason),
            (None, None) => String::new(),
        };
        anyhow::bail!("the fleet serves no kind {kind:?}{advice}")
    }

    /// A field that the daemon prunes is a gap if the question depends on it.
    pub fn note_pruned(&self, matters: impl Fn(&str) -> bool) {
        for (resource, path) in self.pruned.lock().iter().filter(|(_, path)| matters(path)) {
            self.gaps
                .note(None, &format!("{resource}: fleet.resources prunes {path}"));
        }
    }

    pub fn answer<T>(&self, value: T) -> Answer<T> {
        Answer {
            value,
            seeds: self.seeds.iter().filter(|seed| !seed.is_asleep()).count(),
            gaps: self.gaps.all(),
            notes: self.notes.clone(),
        }
    }

    /// Calls `take` with each object.
    pub async fn objects(&self, list: &List<'_>, mut take: impl FnMut(Value)) -> anyhow::Result<Coverage> {
        let take_page = |page: &Page| {
            for object in page.rows.iter().filter_map(|row| row.object) {
                take(serde_json::from_str(object.get())?);
            }
            Ok(())
        };
        self.pages(list, take_page).await
    }

    /// Calls `take` with each page, of a few megabytes. All of them are of one moment.
    pub async fn pages(
        &self,
        list: &List<'_>,
        mut take: impl FnMut(&Page) -> anyhow::Result<()>,
    ) -> anyhow::Result<Coverage> {
        let list = &List {
            is_one_off: list.is_one_off || self.client.is_uncached,
            ..list.clone()
        };
        let name = list.resource.qualified_name();
        let labels = if list.is_aside {
            both(&list.labels, &self.of_the_seeds)
        } else {
            both(&self.scope.selector.to_string(), &self.of_the_seeds)
        };
        let redaction = Redaction::of_credentials(&name);
        let mut coverage = None;
        let fetch = |limit, token: &str| {
            let (client, request) = (
                self.client.clone(),
                list.request(self.scope.namespace.as_deref(), &labels, limit, token),
            );
            AbortOnDropHandle::new(tokio::spawn(async move { client.send(request).await }))
        };
        let mut limit = FIRST_PAGE_ROWS;
        let mut next = Some(fetch(limit, ""));
        while let Some(fetching) = next {
            let mut body = fetching.await?.with_context(|| format!("listing {name}"))?;
            let reading = || format!("reading the list of {name}");
            // The fleet makes the next page while we parse and take this one.
            let metadata = Metadata::of_page(&body).with_context(reading)?;
            next = (!metadata.token.is_empty() && !list.is_a_sample).then(|| fetch(limit, &metadata.token));
            if self.client.hides_credentials && redaction.can_hide() {
                body = masked(&body, &redaction)?;
            }
            let page: Page = serde_json::from_slice(&body).with_context(reading)?;
            limit = (PAGE_BYTES * page.rows.len() / body.len()).clamp(1, MOST_PAGE_ROWS);
            if coverage.is_none() {
                let first = coverage.insert(metadata.coverage()?.clone());
                if !list.is_aside {
                    self.gaps.note_coverage(&name, first);
                }
                self.pruned
                    .lock()
                    .extend(first.pruned.iter().map(|path| (name.clone(), path.clone())));
            }
            take(&page)?;
            self.client.count_rows(page.rows.len());
        }
        Ok(coverage.unwrap_or_default())
    }

    /// The scope's namespace, if every seed says that it does not have it.
    async fn unknown_namespace(&self) -> Option<&str> {
        let namespace = self.scope.namespace.as_deref()?;
        let Served::Yes(namespaces) = self.catalog.find("", None, "namespaces") else {
            return None;
        };
        let list = List {
            detail: Detail::None,
            is_one_off: true,
            ..List::of(namespaces).named(namespace)
        };
        let body = self
            .client
            .send(list.request(None, &self.of_the_seeds, 1, ""))
            .await
            .ok()?;
        let page: Page = serde_json::from_slice(&body).ok()?;
        let metadata = Metadata::of_page(&body).ok()?;
        let coverage = metadata.coverage().ok()?;
        let is_whole = coverage.inventory.is_empty() && coverage.seeds.iter().all(|part| part.state == State::Current);
        (page.rows.is_empty() && is_whole).then_some(namespace)
    }
}

fn masked(page: &[u8], redaction: &Redaction) -> serde_json::Result<Vec<u8>> {
    let mut page: Value = serde_json::from_slice(page)?;
    let rows = page.get_mut("rows").and_then(Value::as_array_mut).into_iter().flatten();
    for object in rows
        .filter_map(|row| row.get_mut("object"))
        .filter(|object| object.is_object())
    {
        redaction.mask(object)?;
    }
    serde_json::to_vec(&page)
}
