//! Where seeds come from.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::stream;
use parking_lot::Mutex;
use seedlet_text::printable;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::{
    Seed,
    restart::{Event, keep_running},
    status::SourceStatus,
};

/// An inventory of clusters.
pub trait Source: Send + Sync + 'static {
    /// A short name for status and logs.
    fn name(&self) -> String;

    /// Publishes the seeds to `inventory`, and again at each change. After an error or a panic this is called again,
    /// with backoff; the seeds stay meanwhile.
    fn run(&self, inventory: &Inventory) -> impl Future<Output = anyhow::Result<()>> + Send;
}

/// A fixed list.
impl Source for Vec<Seed> {
    fn name(&self) -> String {
        "fixed".into()
    }

    async fn run(&self, inventory: &Inventory) -> anyhow::Result<()> {
        inventory.publish(self.iter().cloned());
        Ok(())
    }
}

/// What a source knows of a seed that it no longer lists. That decides about the [clean-up](crate::Worker::leave).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// An API server has reported its deletion. That counts at once.
    Deleted,
    /// It is just not there, as a file may not be while it is rewritten. That counts once it has lasted 30 s.
    Inferred,
    /// The source has lost sight of it. Nothing is cleaned up.
    Unknown,
}

/// What a source has published since the last look.
pub(crate) struct Listing {
    /// None until it has published.
    pub seeds: Option<Vec<Arc<Seed>>>,
    /// By name and uid.
    pub absences: HashMap<(String, String), Absence>,
}

/// What a [`Source`] has found.
pub struct Inventory {
    pub(crate) name: String,
    state: Mutex<State>,
    changed: Arc<Notify>,
    status_changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    seeds: Option<Vec<Arc<Seed>>>,
    absences: HashMap<(String, String), Absence>,
    problems: Vec<String>,
    clashes: Vec<String>,
    notes: Vec<String>,
}

impl Inventory {
    pub(crate) fn new(name: String, changed: Arc<Notify>, status_changed: watch::Sender<()>) -> Self {
        Self {
            name,
            state: Mutex::default(),
            changed,
            status_changed,
        }
    }

    /// Replaces all of this source's seeds. Call it only with a complete list: a seed left out is stopped.
    ///
    /// Its absence is taken to be [inferred](Absence::Inferred).
    pub fn publish(&self, seeds: impl IntoIterator<Item = Seed>) {
        self.publish_with(seeds, Absence::Inferred);
    }

    /// The same, for a source that knows more, or less, of the seeds that it now leaves out.
    pub fn publish_with(&self, seeds: impl IntoIterator<Item = Seed>, absence: Absence) {
        let seeds = Vec::from_iter(seeds.into_iter().map(Arc::new));
        let present: HashSet<_> = seeds.iter().map(|seed| (seed.name(), seed.uid())).collect();
        let mut state = self.state.lock();
        for seed in state.seeds.take().unwrap_or_default() {
            if !present.contains(&(seed.name(), seed.uid())) {
                state.absences.insert((seed.name().into(), seed.uid().into()), absence);
            }
        }
        state.seeds = Some(seeds);
        self.changed.notify_one();
    }

    /// Replaces the list of what is wrong with the source. It removes no seed.
    pub fn report(&self, problems: impl IntoIterator<Item = String>) {
        let problems: Vec<_> = problems.into_iter().map(|problem| printable(&problem)).collect();
        self.replace(&problems, |state| &mut state.problems);
    }

    /// Replaces the list of what is worth knowing and is no fault, such as an entry that is left out on purpose.
    pub fn note(&self, notes: impl IntoIterator<Item = String>) {
        let notes: Vec<_> = notes.into_iter().map(|note| printable(&note)).collect();
        let before = std::mem::replace(&mut self.state.lock().notes, notes.clone());
        for note in notes.iter().filter(|note| !before.contains(note)) {
            tracing::info!(source = self.name, note, "source has a note");
        }
        if before != notes {
            self.status_changed.send_replace(());
        }
    }

    pub(crate) fn has_published(&self) -> bool {
        self.state.lock().seeds.is_some()
    }

    pub(crate) fn clashes(&self) -> Vec<String> {
        self.state.lock().clashes.clone()
    }

    pub(crate) fn report_clashes(&self, clashes: &[String]) {
        self.replace(clashes, |state| &mut state.clashes);
    }

    fn replace(&self, problems: &[String], list: impl FnOnce(&mut State) -> &mut Vec<String>) {
        let before = std::mem::replace(list(&mut self.state.lock()), problems.to_vec());
        for problem in problems.iter().filter(|problem| !before.contains(problem)) {
            tracing::warn!(source = self.name, problem, "source has a problem");
        }
        if before != problems {
            self.status_changed.send_replace(());
        }
    }

    pub(crate) fn take_listing(&self) -> Listing {
        let mut state = self.state.lock();
        Listing {
            seeds: state.seeds.clone(),
            absences: std::mem::take(&mut state.absences),
        }
    }

    pub(crate) fn status(&self) -> SourceStatus {
        let state = self.state.lock();
        SourceStatus {
            name: self.name.clone(),
            synced: false,
            seeds: state.seeds.as_ref().map_or(0, Vec::len),
            problems: state.problems.iter().chain(&state.clashes).cloned().collect(),
            notes: state.notes.clone(),
        }
    }
}

/// Runs until it is dropped, or the source has said all.
pub(crate) async fn run(source: impl Source, inventory: Arc<Inventory>) {
    let tell = |event| {
        if let Event::Ended { failure } = event {
            inventory.report(failure);
        }
    };
    keep_running(
        &CancellationToken::new(),
        stream::empty(),
        || source.run(&inventory),
        tell,
    )
    .await;
}
