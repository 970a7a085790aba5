//! The seed queue: from what the sources list to one task per seed.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use seedlet_client_map::{ClientMap, ClientSettings, provider::Provider};
use seedlet_pacing::Backoff;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};
use tokio_util::{sync::CancellationToken, task::JoinMap};
use tracing::Instrument;

use crate::{
    Absence, Departure, FleetContext, Inventory, Seed, SeedHandle, Source, Status, Worker,
    cleanup::Cleanups,
    providers::Providers,
    seed_task::{SeedTask, Shared},
    source::Listing,
    starts::Starts,
    status::TaskStatus,
    task::{Conditions, Task},
    worker::DynWorker,
};

const HEARTBEAT: Duration = Duration::from_secs(1);

type Filter = Box<dyn Fn(&Seed) -> bool + Send + Sync>;

/// Runs each [`Worker`] on each seed of its [`Source`]s.
pub struct Supervisor {
    settings: ClientSettings,
    stop_timeout: Duration,
    ownership: watch::Receiver<bool>,
    owns: Filter,
    excludes: Filter,
    sources: Vec<BoxFuture<'static, ()>>,
    workers: Vec<Arc<dyn DynWorker>>,
    tasks: Vec<Task>,
    runs_tasks: bool,
    changed: Arc<Notify>,
    status: Status,
}

impl Supervisor {
    /// A supervisor with no source and no worker, whose clients get `settings`.
    pub fn new(settings: ClientSettings) -> Self {
        Self {
            settings,
            stop_timeout: Duration::from_secs(3),
            ownership: watch::channel(true).1,
            owns: Box::new(|_| true),
            excludes: Box::new(|_| false),
            sources: Vec::new(),
            workers: Vec::new(),
            tasks: Vec::new(),
            runs_tasks: true,
            changed: Arc::default(),
            status: Status::new(),
        }
    }

    /// Adds a source. Of two entries with one name, the earlier source's wins, and within a source the one that runs.
    pub fn source(mut self, source: impl Source) -> Self {
        let taken = Vec::from_iter(self.status.sources().into_iter().map(|other| other.name));
        let mut names = std::iter::once(source.name()).chain((2..).map(|number| format!("{}-{number}", source.name())));
        let name = names.find(|name| !taken.contains(name)).unwrap_or_default();
        let inventory = Arc::new(Inventory::new(name, self.changed.clone(), self.status.changed.clone()));
        self.status.board().inventories.push((inventory.clone(), false));
        self.sources.push(crate::source::run(source, inventory).boxed());
        self
    }

    /// Adds a worker.
    pub fn worker(mut self, worker: impl Worker) -> Self {
        self.workers.push(Arc::new(worker));
        self
    }

    /// Adds work that is done once for the whole fleet, while this replica is the [owner](Self::ownership).
    ///
    /// After an error or a panic it is restarted, with backoff. At shutdown it is stopped before the seeds.
    pub fn task<F>(mut self, name: &'static str, run: impl Fn(FleetContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        self.status.board().tasks.push(TaskStatus {
            name: name.into(),
            ..TaskStatus::default()
        });
        self.tasks.push(Task {
            index: self.tasks.len(),
            run: Box::new(move |context| run(context).boxed()),
        });
        self
    }

    /// Whether this replica runs the [tasks](Self::task) at all. Of several shards, only one should.
    pub fn runs_tasks(self, runs_tasks: bool) -> Self {
        Self { runs_tasks, ..self }
    }

    /// Runs the workers that write only while `ownership` is true. By default it always is.
    pub fn ownership(self, ownership: watch::Receiver<bool>) -> Self {
        Self { ownership, ..self }
    }

    /// Runs the workers that write only on the seeds for which `owns` is true. Any other seed is passed over, unless
    /// a worker that only reads applies to it.
    pub fn shard(self, owns: impl Fn(&Seed) -> bool + Send + Sync + 'static) -> Self {
        Self {
            owns: Box::new(owns),
            ..self
        }
    }

    /// Leaves out the seeds for which `excludes` is true, as if no source had listed them.
    pub fn exclude(self, excludes: impl Fn(&Seed) -> bool + Send + Sync + 'static) -> Self {
        Self {
            excludes: Box::new(excludes),
            ..self
        }
    }

    /// How long a cancelled worker may take, and at shutdown a [clean-up](crate::Worker::leave). Default 3 s.
    pub fn stop_timeout(self, stop_timeout: Duration) -> Self {
        Self { stop_timeout, ..self }
    }

    /// A live view of the fleet.
    pub fn status(&self) -> Status {
        self.status.clone()
    }

    /// Runs until `shutdown` is cancelled, then stops every seed.
    pub async fn run(mut self, shutdown: CancellationToken) {
        let tasks = if self.runs_tasks {
            std::mem::take(&mut self.tasks)
        } else {
            Vec::new()
        };
        if tasks.is_empty() {
            return self.run_seeds(shutdown).await;
        }
        let conditions = Conditions {
            status: self.status.clone(),
            ownership: self.ownership.clone(),
            shutdown: shutdown.clone(),
            stop_timeout: self.stop_timeout,
        };
        let seeds_stop = CancellationToken::new();
        let tasks_first = async {
            join_all(tasks.into_iter().map(|task| task.supervise(&conditions))).await;
            seeds_stop.cancel();
        };
        tokio::join!(tasks_first, self.run_seeds(seeds_stop.clone()));
    }

    async fn run_seeds(self, shutdown: CancellationToken) {
        let Self {
            settings,
            stop_timeout,
            ownership,
            owns,
            excludes,
            sources,
            workers,
            changed,
            status,
            ..
        } = self;
        let gate = settings.write_gate.clone();
        // Providers announce changes themselves, so lookups mostly serve to check the server.
        // With the defaults a check then comes just before a ping is due, and spares it.
        let lookup_interval = settings.recheck_interval * 8 / 5;
        let cleanups = Cleanups::new(settings.clone(), stop_timeout, ownership.clone(), status.clone());
        let clients = ClientMap::new(Providers::default(), settings);
        clients.start();
        let shared = Arc::new(Shared {
            clients,
            cleanups,
            starts: Starts::default(),
            gate,
            ownership,
            lookup_interval,
            stop_timeout,
        });
        let _sources: JoinSet<()> = sources.into_iter().collect();
        let queue = Queue {
            shared: shared.clone(),
            workers,
            owns,
            excludes,
            status,
            shutdown: shutdown.clone(),
            wanted: BTreeMap::new(),
            slots: HashMap::new(),
            tasks_of_seeds: JoinMap::new(),
        };
        tokio::join!(queue.run(&changed), shared.cleanups.run(&shutdown));
    }
}

#[derive(Clone)]
struct Listed {
    seed: Arc<Seed>,
    source: Arc<Inventory>,
}

impl Listed {
    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && self.seed.uid() == other.seed.uid()
    }

    /// What its own source says of its absence.
    fn absence(&self, inventories: &[Arc<Inventory>], lists: &[Listing]) -> Absence {
        let key = (self.seed.name().into(), self.seed.uid().into());
        let own = inventories.iter().position(|source| Arc::ptr_eq(source, &self.source));
        let said = own.and_then(|index| lists[index].absences.get(&key));
        said.copied().unwrap_or(Absence::Unknown)
    }
}

/// A seed that has a task.
struct Slot {
    listed: Listed,
    handle: SeedHandle,
    workers: Vec<Arc<dyn DynWorker>>,
    token: CancellationToken,
    backoff: Backoff,
}

struct Queue {
    shared: Arc<Shared>,
    workers: Vec<Arc<dyn DynWorker>>,
    owns: Filter,
    excludes: Filter,
    status: Status,
    shutdown: CancellationToken,
    wanted: BTreeMap<String, Listed>,
    slots: HashMap<String, Slot>,
    tasks_of_seeds: JoinMap<String, ()>,
}

impl Queue {
    async fn run(mut self, inventory_changed: &Notify) {
        self.status.board().has_started = true;
        self.status.changed.send_replace(());
        loop {
            self.status.board().heartbeat = tokio::time::Instant::now();
            tokio::select! {
                biased;
                () = self.shutdown.cancelled() => break,
                Some((name, outcome)) = self.tasks_of_seeds.join_next() => self.ended(&name, outcome.is_err()),
                () = inventory_changed.notified() => self.apply_inventories(),
                () = tokio::time::sleep(HEARTBEAT) => {}
            }
        }
        while let Some((name, _)) = self.tasks_of_seeds.join_next().await {
            self.status.board().seeds.remove(&name);
            self.status.changed.send_replace(());
        }
    }

    fn apply_inventories(&mut self) {
        let inventories: Vec<_> = self
            .status
            .board()
            .inventories
            .iter()
            .map(|(inventory, _)| inventory.clone())
            .collect();
        let mut lists: Vec<_> = inventories.iter().map(|inventory| inventory.take_listing()).collect();
        let all = lists.iter_mut().filter_map(|list| list.seeds.as_mut());
        let excluded = all
            .flat_map(|seeds| seeds.extract_if(.., |seed| (self.excludes)(seed)))
            .collect();
        self.status.board().excluded = excluded;
        self.wanted = self.choose(&inventories, &lists);
        self.status.board().listed = self.wanted.values().map(|listed| listed.seed.clone()).collect();
        for (name, slot) in &self.slots {
            let Some(listed) = self.wanted.get(name).filter(|listed| listed.is(&slot.listed)) else {
                if self.wanted.contains_key(name) {
                    slot.handle.depart(Departure::Replaced);
                } else if slot.handle.departure().is_none() {
                    slot.handle.depart(Departure::Removed);
                    let absence = slot.listed.absence(&inventories, &lists);
                    self.shared.cleanups.seed_removed(&slot.handle, &slot.workers, absence);
                }
                slot.token.cancel();
                continue;
            };
            slot.handle.0.description.send_if_modified(|seed| {
                let differs = *seed != listed.seed;
                if differs {
                    seed.clone_from(&listed.seed);
                }
                differs
            });
        }
        let new: Vec<_> = self
            .wanted
            .keys()
            .filter(|name| !self.slots.contains_key(*name))
            .cloned()
            .collect();
        for name in new {
            self.start(&name, Backoff::default(), Duration::ZERO);
        }
        // Only now, so that whoever sees a source as synced also sees its seeds.
        for ((_, synced), list) in self.status.board().inventories.iter_mut().zip(&lists) {
            *synced = list.seeds.is_some();
        }
        self.status.changed.send_replace(());
    }

    /// Gives each name to one entry, and reports those that lose.
    fn choose(&self, inventories: &[Arc<Inventory>], lists: &[Listing]) -> BTreeMap<String, Listed> {
        let entries = inventories.iter().zip(lists).flat_map(|(source, list)| {
            let entries = list.seeds.iter().flatten().map(|seed| Listed {
                seed: seed.clone(),
                source: source.clone(),
            });
            let (incumbents, others): (Vec<_>, Vec<_>) =
                entries.partition(|entry| self.wanted.get(entry.seed.name()).is_some_and(|held| held.is(entry)));
            incumbents.into_iter().chain(others)
        });
        let mut chosen = BTreeMap::<String, Listed>::new();
        let mut clashes = Vec::new();
        for entry in entries {
            match chosen.entry(entry.seed.name().into()) {
                Entry::Vacant(vacant) => drop(vacant.insert(entry)),
                Entry::Occupied(held) => {
                    let ours = entry.seed.credentials.origin();
                    let theirs = held.get().seed.credentials.origin();
                    let clash = format!(
                        "{ours} is left out: its name {} is taken by {theirs}; rename one",
                        held.key()
                    );
                    clashes.push((entry.source, seedlet_text::printable(&clash)));
                }
            }
        }
        for inventory in inventories {
            let own = clashes.iter().filter(|(source, _)| Arc::ptr_eq(source, inventory));
            inventory.report_clashes(&Vec::from_iter(own.map(|(_, clash)| clash.clone())));
        }
        chosen
    }

    fn start(&mut self, name: &str, mut backoff: Backoff, delay: Duration) {
        let Some(listed) = self.wanted.get(name).cloned() else {
            return;
        };
        self.shared.cleanups.seed_listed(&listed.seed);
        let owned = (self.owns)(&listed.seed);
        let fitting = self
            .workers
            .iter()
            .filter(|w| w.applies_to(&listed.seed) && (owned || !w.writes()));
        let workers: Vec<_> = fitting.cloned().collect();
        if !owned && workers.is_empty() {
            return;
        }
        let handle = SeedHandle::new(
            listed.seed.clone(),
            &listed.source.name,
            self.shutdown.clone(),
            self.status.changed.clone(),
        );
        let token = self.shutdown.child_token();
        let seed_task = SeedTask::new(self.shared.clone(), handle.clone(), workers.clone(), token.clone());
        let pause = token.clone().run_until_cancelled_owned(tokio::time::sleep(delay));
        let task = async move {
            if !delay.is_zero() {
                pause.await;
            }
            seed_task.run().await;
        };
        self.tasks_of_seeds
            .spawn(name.into(), task.instrument(tracing::error_span!("seed", seed = name)));
        self.status.board().seeds.insert(name.into(), handle.clone());
        backoff.working();
        self.slots.insert(
            name.into(),
            Slot {
                listed,
                handle,
                workers,
                token,
                backoff,
            },
        );
    }

    /// The next seed of a name starts only here, once the last has ended.
    fn ended(&mut self, name: &str, panicked: bool) {
        let mut backoff = self.slots.remove(name).map(|slot| slot.backoff).unwrap_or_default();
        self.status.board().seeds.remove(name);
        tracing::info!(seed = name, "seed stopped");
        let delay = if panicked { backoff.next_delay() } else { Duration::ZERO };
        self.start(name, backoff, delay);
        self.status.changed.send_replace(());
    }
}
