//! The fleet as one question sees it: its seeds and kinds, the lists that are read, and what those lack.

mod gaps;
mod json;
mod list;
mod seeds;

use anyhow::Context;
use seedlet_client_map::discovery::{Catalog, Served};
pub use seedlet_fleet_store::SEED_LABEL;
use seedlet_fleet_store::State;
use seedlet_watch::Selector;
use serde_json::Value;

pub use self::{
    gaps::{Gap, Gaps},
    json::{items, seed_of, text},
    list::{Detail, List, Page, Row},
    seeds::Seed,
};
use crate::Client;

const FIRST_PAGE_ROWS: usize = 100;
const PAGE_BYTES: usize = 4 << 20;
/// Beyond this the fleet counts a list as heavy, and makes it wait.
const MOST_PAGE_ROWS: usize = 20_000;

/// Which objects a question is about.
#[derive(Clone, Default)]
pub struct Scope {
    /// None for all.
    pub namespace: Option<String>,
    /// It may also choose seeds.
    pub selector: Selector,
}

/// What a question has found, and how far that can be believed.
#[derive(Debug, PartialEq)]
pub struct Answer<T> {
    /// What it has found.
    pub value: T,
    /// How many seeds were asked.
    pub seeds: usize,
    /// What could not be read. Without any, the answer is complete.
    pub gaps: Vec<Gap>,
}

pub struct Fleet {
    client: Client,
    pub scope: Scope,
    /// The kinds of all seeds together.
    pub catalog: Catalog,
    /// Those that the scope selects, by name.
    pub seeds: Vec<Seed>,
    pub gaps: Gaps,
}

impl Fleet {
    /// Reads the seeds and their kinds.
    pub async fn open(client: &Client, scope: &Scope) -> anyhow::Result<Self> {
        let gaps = Gaps::default();
        let seeds = seeds::read(client, &scope.selector, &gaps).await;
        let fleet = Self {
            seeds: seeds.context("cannot list the fleet's seeds")?,
            catalog: client.catalog().await,
            client: client.clone(),
            scope: scope.clone(),
            gaps,
        };
        if let Some(problem) = fleet.catalog.problem() {
            fleet.gaps.note(None, &problem);
        }
        // A mistyped namespace would read as a healthy one.
        if let Some(namespace) = fleet.unknown_namespace().await {
            fleet.gaps.note(None, &format!("no seed has the namespace {namespace}"));
        }
        Ok(fleet)
    }

    pub fn answer<T>(&self, value: T) -> Answer<T> {
        Answer {
            value,
            seeds: self.seeds.iter().filter(|seed| !seed.is_asleep()).count(),
            gaps: self.gaps.all(),
        }
    }

    /// Calls `take` with each object.
    pub async fn objects(&self, list: &List<'_>, mut take: impl FnMut(Value)) -> anyhow::Result<()> {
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
    ) -> anyhow::Result<()> {
        let name = list.resource.qualified_name();
        let labels = if list.is_aside {
            String::new()
        } else {
            self.scope.selector.to_string()
        };
        let mut token = String::new();
        let mut limit = FIRST_PAGE_ROWS;
        loop {
            let request = list.request(self.scope.namespace.as_deref(), &labels, limit, &token);
            let body = self
                .client
                .send(request)
                .await
                .with_context(|| format!("listing {name}"))?;
            let page: Page = serde_json::from_slice(&body).with_context(|| format!("reading the list of {name}"))?;
            if !list.is_aside && token.is_empty() {
                self.gaps.note_coverage(&name, page.metadata.coverage()?);
            }
            take(&page)?;
            self.client.count_rows(page.rows.len());
            if page.metadata.token.is_empty() {
                return Ok(());
            }
            limit = (PAGE_BYTES * page.rows.len() / body.len()).clamp(1, MOST_PAGE_ROWS);
            token = page.metadata.token;
        }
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
        let body = self.client.send(list.request(None, "", 1, "")).await.ok()?;
        let page: Page = serde_json::from_slice(&body).ok()?;
        let coverage = page.metadata.coverage().ok()?;
        let is_whole = coverage.inventory.is_empty() && coverage.seeds.iter().all(|part| part.state == State::Current);
        (page.rows.is_empty() && is_whole).then_some(namespace)
    }
}
