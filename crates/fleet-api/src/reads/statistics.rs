//! Counting requests.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use crate::reads::limits::Limit;

/// What a [`FleetService`](crate::FleetService) has been asked. Cheap to clone.
#[derive(Clone)]
pub struct Statistics {
    requests: Arc<Mutex<BTreeMap<(&'static str, u16), u64>>>,
    watches: Limit,
}

impl Statistics {
    pub(crate) fn new(watches: Limit) -> Self {
        Self {
            requests: Arc::default(),
            watches,
        }
    }

    /// The number of requests by verb (`get`, `list`, `watch` or `other`) and HTTP status.
    pub fn requests(&self) -> BTreeMap<(&'static str, u16), u64> {
        self.requests.lock().clone()
    }

    /// The number of open watches and log streams.
    pub fn watches(&self) -> usize {
        self.watches.in_use()
    }

    pub(crate) fn count(&self, verb: &'static str, code: u16) {
        *self.requests.lock().entry((verb, code)).or_default() += 1;
    }
}
