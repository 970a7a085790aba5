//! Where a diagnosis puts the problems that it has found, for those who serve or count them.

use std::{sync::Arc, time::Duration};

use kube::core::{ApiResource, GroupVersionKind};
use parking_lot::Mutex;
use seedlet_client_map::discovery::Resource;
use seedlet_text::printable;
use seedlet_watch::ObjectKey;
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use crate::{Collection, Columns, Coverage, Rule, Selection, Store, intake::sink::Intake};

/// The label of a problem that has its cause.
pub const CAUSE_LABEL: &str = "problem.seedlet.dev/cause";
/// The label of a problem that has its severity.
pub const SEVERITY_LABEL: &str = "problem.seedlet.dev/severity";

/// `problems.fleet.seedlet.dev`.
pub fn problem_resource() -> Resource {
    let kind = GroupVersionKind::gvk("fleet.seedlet.dev", "v1", "Problem");
    Resource::new(&ApiResource::from_gvk(&kind), true)
}

/// The problems of a store's seeds. Cheap to clone.
#[derive(Clone)]
pub struct ProblemBoard {
    store: Store,
    shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub collection: Collection,
    columns: Columns,
    /// None while no diagnosis is current.
    coverage: watch::Sender<Option<Coverage>>,
    last_read: Mutex<Instant>,
    asked_for: Notify,
}

impl Store {
    /// From now on the store has the kind.
    pub fn offer_problems(&self) -> ProblemBoard {
        let shared = self.0.problems.get_or_init(|| {
            let collection = Collection::new(problem_resource(), self.0.clock.clone(), self.settings().log_capacity);
            Arc::new(Shared {
                columns: collection.share_columns(columns()),
                collection,
                coverage: watch::Sender::new(None),
                last_read: Instant::now().into(),
                asked_for: Notify::new(),
            })
        });
        ProblemBoard {
            store: self.clone(),
            shared: shared.clone(),
        }
    }

    /// None unless they are offered.
    pub fn problems(&self) -> Option<ProblemBoard> {
        self.0.problems.get().map(|_| self.offer_problems())
    }
}

impl ProblemBoard {
    /// As they are now, however old.
    pub fn collection(&self) -> &Collection {
        &self.shared.collection
    }

    /// Those of its rows.
    pub fn columns(&self) -> Columns {
        self.shared.columns.clone()
    }

    /// What the problems cover. None while no diagnosis is current.
    pub fn coverage(&self) -> Option<Coverage> {
        self.shared.coverage.borrow().clone()
    }

    /// The same, but it asks for a diagnosis, and waits as long as for a kind on demand.
    pub async fn await_coverage(&self) -> Option<Coverage> {
        *self.shared.last_read.lock() = Instant::now();
        let mut coverage = self.shared.coverage.subscribe();
        if coverage.borrow().is_none() {
            self.shared.asked_for.notify_one();
        }
        let patience = self.store.settings().on_demand.wait.max(Duration::from_secs(25));
        timeout(patience, coverage.wait_for(Option::is_some))
            .await
            .ok()?
            .ok()?
            .clone()
    }

    /// Resolves when a reader waits for a diagnosis.
    pub async fn asked_for(&self) {
        self.shared.asked_for.notified().await;
    }

    /// Whether they are watched, or have lately been read.
    pub fn is_in_use(&self) -> bool {
        self.collection().is_watched() || self.shared.last_read.lock().elapsed() < self.store.settings().on_demand.idle
    }

    /// See [`coverage`](Self::coverage).
    pub fn set_coverage(&self, coverage: Option<Coverage>) {
        self.shared.coverage.send_replace(coverage);
    }

    /// Replaces those of one seed.
    pub fn set(&self, seed: &str, problems: &[Value]) {
        let key = |problem: &Value| {
            let field = |name: &str| problem["metadata"][name].as_str().unwrap_or_default();
            ObjectKey::new(field("namespace"), field("name"))
        };
        let keys = std::collections::BTreeSet::from_iter(problems.iter().map(key));
        let stays = |old: &crate::Object| keys.contains(&ObjectKey::new(old.namespace(), old.name()));
        self.collection().retain(seed, stays);
        let Some(member) = self.store.member(seed) else { return };
        let mut intake = Intake::new(self.collection(), &member, None, &Rule::default());
        intake.set_columns(self.shared.columns.to_vec());
        for problem in problems {
            intake.put(&problem.to_string(), Some(&cells(problem).to_string()), &key(problem));
        }
    }

    /// Drops those of the seeds that have left.
    pub fn keep_only_present_seeds(&self) {
        for problem in self.collection().list(&Selection::default()) {
            if self.store.member(problem.seed()).is_none() {
                self.collection().delete(problem.seed(), problem.key());
            }
        }
    }
}

fn columns() -> Vec<seedlet_watch::TableColumn> {
    let columns = json!([
        {"name": "Name", "type": "string", "format": "name"},
        {"name": "Severity", "type": "string"},
        {"name": "Cause", "type": "string"},
        {"name": "Owner", "type": "string"},
        {"name": "Count", "type": "integer"},
        {"name": "Effects", "type": "integer"},
        {"name": "Reason", "type": "string", "priority": 1},
        {"name": "Age", "type": "string"},
    ]);
    serde_json::from_value(columns).unwrap_or_default()
}

/// The age has no cell, and so counts from the object's creation.
fn cells(problem: &Value) -> Value {
    let status = &problem["status"];
    let shown = |field: &str| printable(status[field].as_str().unwrap_or_default());
    let effects = status["effects"].as_array().map_or(0, Vec::len);
    let name = &problem["metadata"]["name"];
    json!([
        name,
        status["severity"],
        status["cause"],
        shown("owner"),
        status["count"],
        effects,
        shown("reason")
    ])
}
