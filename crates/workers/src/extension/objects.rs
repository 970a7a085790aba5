//! A seed's extension objects. Both workers share one watch per kind, which runs while the kind is served.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Weak},
};

use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use seedlet_client_map::{
    Connection,
    discovery::{Catalog, Served},
};
use seedlet_gardener::{Extension, ExtensionKind};
use seedlet_supervisor::Context;
use seedlet_watch::{DecodeError, Mirror, Query, RawObject, Signal};
use tokio_stream::wrappers::WatchStream;

use crate::engine::Plan;

/// As much of an extension object as tells when to act. State can be megabytes, and is read when it is needed.
#[derive(PartialEq, Eq)]
pub struct Digest {
    pub required_type: Option<String>,
    pub at_rest: bool,
    /// A hash of its purpose, state and references, if it has either of the latter.
    pub state: Option<u64>,
}

impl Digest {
    pub fn of(object: &RawObject) -> Result<Self, DecodeError> {
        let extension: Extension = object.decode()?;
        let Extension { spec, status, .. } = &extension;
        let state = (status.state.is_some() || !status.resources.is_empty()).then(|| {
            let mut hasher = DefaultHasher::new();
            (&spec.purpose, &status.state, &status.resources).hash(&mut hasher);
            hasher.finish()
        });
        Ok(Self {
            required_type: extension.required_type().map(String::from),
            at_rest: extension.is_at_rest(),
            state,
        })
    }
}

#[derive(Default)]
pub struct SharedWatches(Mutex<HashMap<String, Weak<Watches>>>);

struct Watches {
    connection: Connection,
    changed: Signal,
    kinds: Mutex<BTreeMap<ExtensionKind, Weak<Mirror<Digest>>>>,
}

impl SharedWatches {
    pub fn join(&self, context: &Context) -> Objects {
        let mut seeds = self.0.lock();
        let name = context.seed().name();
        let connection = context.connection();
        let existing = seeds
            .get(name)
            .and_then(Weak::upgrade)
            .filter(|watches| watches.connection == *connection);
        let watches = existing.unwrap_or_else(|| {
            let (changed, kinds) = Default::default();
            let watches = Arc::new(Watches {
                connection: connection.clone(),
                changed,
                kinds,
            });
            if seeds.len() == seeds.capacity() {
                seeds.retain(|_, other| other.strong_count() > 0);
            }
            seeds.insert(name.into(), Arc::downgrade(&watches));
            watches
        });
        Objects {
            watches,
            held: BTreeMap::new(),
        }
    }
}

/// One worker's share of the watches.
pub struct Objects {
    watches: Arc<Watches>,
    held: BTreeMap<ExtensionKind, Option<Arc<Mirror<Digest>>>>,
}

impl Objects {
    pub fn signal(&self) -> &Signal {
        &self.watches.changed
    }

    pub fn changes(&self) -> BoxStream<'static, ()> {
        WatchStream::from_changes(self.signal().subscribe()).boxed()
    }

    /// Watches these kinds and no others. Returns each with its mirror, or with none if it is known not to be served.
    /// A kind of which discovery cannot tell is left out.
    pub fn follow<J>(
        &mut self,
        kinds: impl IntoIterator<Item = ExtensionKind>,
        catalog: &Catalog,
        plan: &mut Plan<J>,
    ) -> &BTreeMap<ExtensionKind, Option<Arc<Mirror<Digest>>>> {
        let mut held = BTreeMap::new();
        for kind in kinds {
            match catalog.find(kind.group, Some(&kind.resource().version), kind.plural) {
                Served::Yes(_) => drop(held.insert(kind, Some(self.mirror(kind)))),
                Served::No => drop(held.insert(kind, None)),
                Served::Unknown => plan.problems.extend(catalog.problem()),
            }
        }
        plan.problems.dedup();
        self.held = held;
        &self.held
    }

    fn mirror(&self, kind: ExtensionKind) -> Arc<Mirror<Digest>> {
        let Watches {
            connection,
            changed,
            kinds,
        } = &*self.watches;
        let mut kinds = kinds.lock();
        kinds.get(&kind).and_then(Weak::upgrade).unwrap_or_else(|| {
            let mirror = Arc::new(Mirror::start_with(
                connection.client(),
                Query::new(kind.resource()),
                changed,
                Digest::of,
            ));
            kinds.insert(kind, Arc::downgrade(&mirror));
            mirror
        })
    }
}
