//! From the changes of a cache to the keys of one controller on one seed.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use seedlet_watch::{Freshness, Listener, ObjectKey};

use crate::objects::{Cache, Versioned};

/// The keys that the caches have named since the last look.
pub type Inbox = Arc<Mutex<BTreeSet<ObjectKey>>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Cluster {
    Garden,
    Seed,
}

/// Sends keys to an inbox until it is dropped.
pub trait Subscription: Send + Sync {
    fn cluster(&self) -> Cluster;
    fn changes(&self) -> BoxStream<'static, ()>;
    fn freshness(&self) -> Freshness;
    fn problem(&self) -> Option<String>;
    /// Names the keys of all objects again.
    fn replay(&self);
}

struct Typed<K> {
    cache: Cache<K>,
    cluster: Cluster,
    listener: Listener<Versioned<K>>,
}

pub fn subscribe<K: Send + Sync + 'static>(
    cache: Cache<K>,
    cluster: Cluster,
    inbox: &Inbox,
    keys: impl Fn(&ObjectKey, &K) -> Vec<ObjectKey> + Send + Sync + 'static,
) -> Box<dyn Subscription> {
    let inbox = inbox.clone();
    let listener = cache.listen(move |key, changed| {
        let keys = keys(key, &changed.object);
        inbox.lock().extend(keys);
    });
    Box::new(Typed {
        cache,
        cluster,
        listener,
    })
}

impl<K: Send + Sync + 'static> Subscription for Typed<K> {
    fn cluster(&self) -> Cluster {
        self.cluster
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        self.cache.changes().boxed()
    }

    fn freshness(&self) -> Freshness {
        self.cache.read().freshness.clone()
    }

    fn problem(&self) -> Option<String> {
        self.cache.read().problem()
    }

    fn replay(&self) {
        self.cache.replay(&self.listener);
    }
}
