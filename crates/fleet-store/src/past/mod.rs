//! The store's side of a history. It tells an [`Archive`] what happens, and makes members again of what that has kept.
//!
//! `tap` tells, `warm` restores a seed after a restart, and `moment` makes a whole store of a past time.

mod changes;
mod moment;
mod tap;
mod warm;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use seedlet_client_map::discovery::Resource;
use seedlet_supervisor::status::SeedStatus;
use seedlet_watch::ObjectKey;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::watch;

use crate::{Columns, Object, Rule, Version};

pub use self::{moment::Moment, tap::Tap};

/// Where a store's history is kept. All but the first three methods may block.
pub trait Archive: Send + Sync + 'static {
    /// Counts the times that it has lost track. Each seed then tells all that it has again.
    fn epoch(&self) -> watch::Receiver<u64>;

    /// How it is doing.
    fn status(&self) -> ArchiveStatus;

    /// Takes a note, or drops it and begins a new epoch later.
    fn note(&self, note: Note);

    /// One seed as it was last recorded.
    fn last(&self, seed: &str) -> anyhow::Result<Option<SeedRecord>>;

    /// Every seed as it was. Where that is not known, its parts have a failure that says so.
    fn seeds_at(&self, time: Timestamp) -> anyhow::Result<Vec<SeedRecord>>;

    /// Calls `take` with each object that a part had, in one namespace or in all, until that fails.
    fn objects(
        &self,
        part: i64,
        namespace: Option<&str>,
        time: Timestamp,
        take: &mut dyn FnMut(Recorded) -> anyhow::Result<()>,
    ) -> anyhow::Result<()>;

    /// Some of the changes of one resource.
    fn changes(&self, query: &ChangeQuery) -> anyhow::Result<ChangePage>;
}

/// How an [`Archive`] is doing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ArchiveStatus {
    /// Why it does not record.
    pub problem: Option<String>,
    /// The earliest time that can be read.
    pub oldest: Option<Timestamp>,
    /// What it takes on disk.
    pub bytes: u64,
    /// How often it has lost track since the process started.
    pub losses: u64,
}

/// What a store tells its archive. Those of one seed come in order.
pub enum Note {
    /// All that a part now has.
    Listed(Arc<Tap>, Columns, Vec<Object>),
    /// One object, as it was and as it is. With the time since which the part has been stale, if it is.
    Changed(Arc<Tap>, Option<Object>, Option<Object>, Option<Timestamp>),
    /// How a seed stands now.
    Seed(Box<SeedRecord>),
    /// The seed of this name has left.
    Left(String),
}

/// How a seed stood.
#[derive(Clone, Serialize, Deserialize)]
pub struct SeedRecord {
    /// Without what changes at every check.
    pub status: SeedStatus,
    /// Those of its inventory.
    pub labels: BTreeMap<String, String>,
    /// Those that it is limited to.
    pub namespaces: Vec<String>,
    /// Whether it has no API server on purpose.
    pub is_asleep: bool,
    /// The uid of its cluster, if that could be read.
    pub cluster: Option<String>,
    /// Whether `parts` are all that the rules take of what it serves.
    pub is_settled: bool,
    /// What it contributed.
    pub parts: Vec<PartRecord>,
}

/// One watch of one seed.
#[derive(Clone, Serialize, Deserialize)]
pub struct PartRecord {
    /// What it watched.
    pub resource: Arc<Resource>,
    /// None for all.
    pub namespace: Option<String>,
    /// Under which rule.
    pub rule: Arc<Rule>,
    /// Whether no rule of the config named it.
    pub on_demand: bool,
    /// Whether its seed sent Tables.
    pub has_table: bool,
    /// Why it was not live.
    pub failure: Option<FailureRecord>,
    /// Set once it has been listed. The archive keeps them apart.
    #[serde(skip)]
    pub columns: Option<Columns>,
    /// The archive's name for its objects.
    pub id: Option<i64>,
    /// The seed's version from which a watch can go on. Only in [`Archive::last`].
    #[serde(skip)]
    pub version: Option<String>,
}

/// Why a part was not live.
#[derive(Clone, Serialize, Deserialize)]
pub struct FailureRecord {
    /// Since when.
    pub since: Timestamp,
    /// One printable line.
    pub reason: String,
    /// The HTTP status, if the seed refused.
    pub code: Option<u16>,
}

/// One state of one object.
pub struct Recorded {
    /// Which.
    pub key: ObjectKey,
    /// The one that it had in the store.
    pub version: Version,
    /// What [`Tap::content`] gave: a line of JSON, and then its row.
    pub content: String,
}

impl Recorded {
    /// Its JSON and its row.
    pub fn split(&self) -> (&str, &str) {
        self.content.split_once('\n').unwrap_or((&self.content, ""))
    }
}

/// Which changes to read.
#[derive(Clone)]
pub struct ChangeQuery {
    /// Such as `deployments.apps`.
    pub resource: String,
    /// None for all.
    pub namespace: Option<String>,
    /// None for all.
    pub name: Option<String>,
    /// From when.
    pub since: Timestamp,
    /// Until when.
    pub until: Timestamp,
    /// Whether to take those of the status too, and the objects that controllers make.
    pub with_derived: bool,
    /// The `next` of the page before.
    pub after: Option<(i64, i64)>,
}

/// Some changes. Those of one object are in the order of their times.
#[derive(Default)]
pub struct ChangePage {
    /// The changes.
    pub changes: Vec<RecordedChange>,
    /// Set if there are more.
    pub next: Option<(i64, i64)>,
    /// Each seed that has the resource in the history, and how far that can be believed.
    pub seeds: Vec<RecordedSpan>,
}

/// One change of one object.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedChange {
    /// Its seed.
    pub seed: String,
    /// When it was seen.
    pub time: Timestamp,
    /// If it was found after a gap: the last time at which it had not happened.
    pub not_before: Option<Timestamp>,
    /// None for a creation.
    pub old: Option<Box<RawValue>>,
    /// None for a deletion.
    pub new: Option<Box<RawValue>>,
}

/// What is recorded of one resource on one seed.
#[derive(Serialize, Deserialize)]
pub struct RecordedSpan {
    /// The seed's name.
    pub seed: String,
    /// Its labels, as last recorded.
    #[serde(skip)]
    pub labels: BTreeMap<String, String>,
    /// Whether it was only ever cached on demand.
    #[serde(skip)]
    pub on_demand: bool,
    /// When the recording begins.
    pub since: Timestamp,
    /// When it ends, for now.
    pub until: Timestamp,
    /// Whether a selector chose its objects, which then also come and go by a change of their labels.
    pub is_selective: bool,
    /// Why changes may be missing within the time that was asked for.
    pub gap: Option<String>,
}
