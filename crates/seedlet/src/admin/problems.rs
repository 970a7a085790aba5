//! The worst problems of the fleet, for the status page.

use serde_json::Value;

use super::Daemon;
use crate::{
    client_map::printable,
    fleet_store::{Object, SEVERITY_LABEL, Selection},
};

const MOST_SHOWN: usize = 10;

pub struct Worst {
    pub rows: Vec<Row>,
    /// How many there are in all.
    pub count: usize,
    /// Why there may be more.
    pub gaps: Vec<String>,
}

pub struct Row {
    pub seed: String,
    pub severity: String,
    pub cause: String,
    pub namespace: String,
    pub owner: String,
    pub reason: String,
}

impl Worst {
    /// None while there is no diagnosis.
    pub fn of(daemon: &Daemon) -> Option<Self> {
        let board = daemon.fleet.as_ref()?.store.problems()?;
        let coverage = board.coverage()?;
        let mut all = board.collection().list(&Selection::default());
        all.sort_by_key(|problem| problem.label(SEVERITY_LABEL) != Some("critical"));
        let gaps = coverage
            .gaps()
            .map(|gap| gap.reason.clone())
            .chain(coverage.inventory.clone());
        Some(Self {
            rows: all.iter().take(MOST_SHOWN).map(Row::of).collect(),
            count: all.len(),
            gaps: gaps.take(MOST_SHOWN).collect(),
        })
    }
}

impl Row {
    fn of(problem: &Object) -> Self {
        let object: Value = problem.decode().unwrap_or_default();
        let field = |name: &str| printable(object["status"][name].as_str().unwrap_or_default());
        Self {
            seed: problem.seed().into(),
            severity: field("severity"),
            cause: field("cause"),
            namespace: problem.namespace().into(),
            owner: field("owner"),
            reason: field("reason"),
        }
    }
}
