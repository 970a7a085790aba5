//! The garden's watches, shared by all seeds.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
    time::Duration,
};

use kube::Client;
use parking_lot::Mutex;
use seedlet_client_map::Link;
use seedlet_gardener::{Installation, Registration};
use seedlet_watch::{Mirror, MirrorState, ObjectKey, Query, RawObject, Signal};
use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::objects::SharedWatches;

/// Sorting installations by seed looks at all of them, so a burst of changes is sorted once.
const SHORTEST_TURN: Duration = Duration::from_millis(20);
/// With thousands of seeds it takes milliseconds, and is held to a small share of a core.
const REST_PER_WORK: u32 = 30;

/// What the extension workers of all seeds share. Cheap to clone.
#[derive(Clone)]
pub struct Garden(Arc<Shared>);

struct Shared {
    link: Link,
    only_seed: Option<String>,
    seed_watches: SharedWatches,
    subscribers: Subscribers,
    changed: Signal,
    task: OnceLock<AbortOnDropHandle<()>>,
}

type Subscribers = Arc<Mutex<HashMap<String, watch::Sender<Installations>>>>;

/// One seed's installations, each with its registration. Empty unless both watches are live.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Installations {
    pub by_name: BTreeMap<ObjectKey, (Arc<Installation>, Arc<Registration>)>,
    pub problems: Vec<String>,
    pub waiting: bool,
}

impl Garden {
    /// Reaches the garden through `link`.
    pub fn new(link: Link) -> Self {
        Self::with(link, None)
    }

    /// For a supervisor that has only this Seed: it asks for no other Seed's installations.
    pub fn for_seed(link: Link, seed: impl Into<String>) -> Self {
        Self::with(link, Some(seed.into()))
    }

    fn with(link: Link, only_seed: Option<String>) -> Self {
        let (seed_watches, subscribers, changed, task) = Default::default();
        Self(Arc::new(Shared {
            link,
            only_seed,
            seed_watches,
            subscribers,
            changed,
            task,
        }))
    }

    pub(super) fn link(&self) -> &Link {
        &self.0.link
    }

    pub(super) fn seed_watches(&self) -> &SharedWatches {
        &self.0.seed_watches
    }

    /// Wakes only when something of this seed changes.
    pub(super) fn installations(&self, seed: &str) -> watch::Receiver<Installations> {
        let Shared {
            link,
            only_seed,
            subscribers,
            changed,
            task,
            ..
        } = &*self.0;
        let (sender, receiver) = watch::channel(Installations {
            by_name: BTreeMap::new(),
            problems: Vec::new(),
            waiting: true,
        });
        subscribers.lock().insert(seed.into(), sender);
        task.get_or_init(|| {
            let work = distribute(
                link.client().clone(),
                only_seed.clone(),
                changed.clone(),
                subscribers.clone(),
            );
            AbortOnDropHandle::new(tokio::spawn(work))
        });
        changed.send_replace(());
        receiver
    }
}

async fn distribute(client: Client, mut only_seed: Option<String>, changed: Signal, subscribers: Subscribers) {
    // Such an installation belongs to no seed that we could tell.
    let decode = |object: &RawObject| {
        object
            .decode()
            .inspect_err(|error| tracing::warn!(%error, "a ControllerInstallation is left alone"))
    };
    let mut wake = changed.subscribe();
    let all = Query::new(Installation::resource());
    let fields = only_seed
        .as_ref()
        .map(|seed| format!("spec.seedRef.name={seed}"))
        .unwrap_or_default();
    let mut installations = Mirror::start_with(&client, all.clone().fields(fields), &changed, decode);
    let registrations = Mirror::start(&client, Query::new(Registration::resource()), &changed);
    while wake.changed().await.is_ok() {
        let selector_refused = installations
            .read()
            .failure()
            .is_some_and(|failure| failure.code == Some(400));
        if selector_refused && only_seed.take().is_some() {
            installations = Mirror::start_with(&client, all.clone(), &changed, decode);
        }
        let began = Instant::now();
        publish(&installations.read(), &registrations.read(), &mut subscribers.lock());
        tokio::time::sleep(SHORTEST_TURN.max(began.elapsed() * REST_PER_WORK)).await;
    }
}

fn publish(
    installations: &MirrorState<Arc<Installation>>,
    registrations: &MirrorState<Arc<Registration>>,
    subscribers: &mut HashMap<String, watch::Sender<Installations>>,
) {
    let live = installations.is_live() && registrations.is_live();
    let failures = [installations.failure(), registrations.failure()];
    let failures = Vec::from_iter(
        failures
            .into_iter()
            .flatten()
            .map(|failure| format!("garden: {failure}")),
    );
    let common = || Installations {
        by_name: BTreeMap::new(),
        problems: failures.clone(),
        waiting: !live && failures.is_empty(),
    };
    let mut by_seed = HashMap::<&str, Installations>::new();
    let believable = if live { &installations.objects } else { &BTreeMap::new() };
    for (key, installation) in believable {
        let Some(seed) = installation.seed() else { continue };
        let own = by_seed.entry(seed).or_insert_with(common);
        let name = ObjectKey::new("", installation.registration());
        own.by_name.extend(
            registrations
                .objects
                .get(&name)
                .map(|found| (key.clone(), (installation.clone(), found.clone()))),
        );
        own.problems.extend(
            registrations
                .undecodable
                .get(&name)
                .map(|error| format!("the ControllerRegistration {error}")),
        );
    }
    subscribers.retain(|_, sender| !sender.is_closed());
    for (seed, sender) in subscribers {
        let next = by_seed.remove(seed.as_str()).unwrap_or_else(common);
        if *sender.borrow() != next {
            sender.send_replace(next);
        }
    }
}
