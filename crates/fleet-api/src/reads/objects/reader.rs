//! What every read has at hand, and what it learns.

use std::{sync::Arc, time::Duration};

use http::{header, request::Parts};
use seedlet_fleet_store::{Coverage, SeedCoverage, Store, past::Moment};
use tokio::time::Instant;

use crate::{
    ServiceSettings,
    protocol::{
        failure::Failure,
        options::Options,
        route::{Place, Target, View},
    },
    reads::{limits::Limits, recent_lists::RecentLists, warm_up::WarmUp},
};

pub const UNCACHED: &str = "this resource is not cached for this namespace or seed; see fleet.resources";
/// How long a request waits for a seed that is about to say what it serves.
const FOR_A_CATALOG: Duration = Duration::from_secs(10);

pub struct Reader {
    pub store: Store,
    pub settings: ServiceSettings,
    pub warm_up: WarmUp,
    pub limits: Arc<Limits>,
    pub recent_lists: RecentLists,
    /// Set if `store` is of the past.
    pub past: Option<Arc<Moment>>,
}

/// What is learnt while a request is served, and needed however it ends.
#[derive(Default)]
pub struct Record {
    pub verb: Option<&'static str>,
    pub coverage: Coverage,
    /// Whether the rules leave out all that was asked for.
    pub is_uncached: bool,
}

/// A read that is authorised.
pub struct Request<'a> {
    pub head: &'a Parts,
    pub view: View,
    pub place: Place,
    pub target: Target,
    pub options: Options,
}

impl Request<'_> {
    pub fn is_watch(&self) -> bool {
        self.options.watch && self.target.subresource.is_none()
    }

    /// Whether the reader says that it is not worth caching a kind for this.
    pub fn is_one_off(&self) -> bool {
        self.head
            .headers
            .get(header::CACHE_CONTROL)
            .is_some_and(|value| value == "no-store")
    }

    pub fn is_for(&self, subresource: &str) -> bool {
        self.target.subresource.as_deref() == Some(subresource)
    }
}

impl Reader {
    /// Waits a while for one seed, or any, to say what it serves. Fails if there are seeds and none has.
    pub async fn await_catalogs(&self, seed: Option<&str>) -> Result<(), Failure> {
        if let Some(seed) = seed {
            self.store.seed(seed).ok_or_else(|| Failure::no_such_seed(seed))?;
        }
        // Nothing could be answered anyway, so even a slow seed is worth the wait.
        let may_come = |absent: &SeedCoverage| {
            absent.is_loading() || self.store.seed(&absent.seed).is_some_and(|seed| !seed.has_answered())
        };
        let has_a_catalog = || !self.store.offers(seed).is_empty();
        let is_decided = || !self.store.absences(seed).iter().any(may_come) || has_a_catalog();
        self.store.until(Instant::now() + FOR_A_CATALOG, is_decided).await;
        let absent = self.store.absences(seed);
        if absent.is_empty() || has_a_catalog() {
            return Ok(());
        }
        Err(Failure::unanswered(&Vec::from_iter(&absent)))
    }
}
