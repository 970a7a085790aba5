//! Reads a fleet API, and keeps track of the seeds that its answers lack.
//!
//! This crate serves seedlet's own commands. Its interface can change in any release.

mod gaps;
mod list;

use std::{
    path::Path,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Context;
use seedlet_client_map::{ClientSettings, Connection, Kubeconfig, Trust, discovery::Catalog};
use seedlet_watch::Selector;
use serde_json::Value;

pub use gaps::{Gap, Seed};
pub use list::{Detail, List, Page, Row};

/// The label that names an object's seed.
pub const SEED_LABEL: &str = "seedlet.dev/seed";
/// How long an answer may take, as when a kind is listed from slow seeds for the first time.
pub const PATIENCE: Duration = Duration::from_secs(120);
const ROSTER_GROUP: &str = "fleet.seedlet.dev";

/// Which objects a question is about.
#[derive(Clone, Default)]
pub struct Scope {
    /// None for all.
    pub namespace: Option<String>,
    /// It may also choose seeds.
    pub selector: Selector,
}

/// A client of one fleet.
pub struct Fleet {
    connection: Connection,
    scope: Scope,
    catalog: Catalog,
    seeds: Vec<Seed>,
    gaps: parking_lot::Mutex<Vec<Gap>>,
    rows_read: AtomicUsize,
}

impl Fleet {
    /// Connects through the context `fleet` of a fleet's kubeconfig, or else through its current one.
    pub async fn connect(path: &Path, scope: Scope) -> anyhow::Result<Self> {
        let kubeconfig = Kubeconfig::read_merged(&[path.into()])?;
        let context = kubeconfig.contexts().into_iter().find(|name| *name == "fleet");
        let mut settings = ClientSettings::default();
        settings.request_timeout = PATIENCE + settings.request_timeout;
        settings.qps = 10_000;
        settings.burst = 10_000;
        let connection = Connection::open(kubeconfig.credentials(context, &Trust::everything())?, &settings).await;
        let mut fleet = Self {
            connection: connection.with_context(|| format!("cannot reach the fleet of {}", path.display()))?,
            scope,
            catalog: Catalog::default(),
            seeds: Vec::new(),
            gaps: parking_lot::Mutex::default(),
            rows_read: AtomicUsize::new(0),
        };
        fleet.refresh().await?;
        Ok(fleet)
    }

    /// Starts a new question: reads the seeds and their kinds again, and forgets the gaps of earlier answers.
    pub async fn refresh(&mut self) -> anyhow::Result<()> {
        self.gaps.lock().clear();
        self.rows_read.store(0, Relaxed);
        self.seeds = self.read_seeds().await.context("cannot list the fleet's seeds")?;
        self.gaps.lock().extend(self.seeds.iter().filter_map(Seed::gap));
        self.connection.discovery().invalidate();
        self.catalog = self.connection.discovery().catalog().await;
        if let Some(problem) = self.catalog.problem() {
            self.note(Gap {
                seed: None,
                reason: problem,
            });
        }
        Ok(())
    }

    /// The seeds that the scope selects, by name.
    pub fn seeds(&self) -> &[Seed] {
        &self.seeds
    }

    /// The kinds of all seeds together.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Which objects are asked about.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// How many objects have been read, to show progress.
    pub fn rows_read(&self) -> usize {
        self.rows_read.load(Relaxed)
    }
}

/// The items of a JSON list. Anything else has none.
pub fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}

/// A JSON string. Anything else is empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The seed that an object of the fleet is from.
pub fn seed_of(object: &Value) -> &str {
    text(&object["metadata"]["labels"][SEED_LABEL])
}
