//! What is broken in a fleet, worst first, with one entry for each cause.
//!
//! ```text
//! kinds ─▶ diagnosis ─▶ rules, per object ─▶ facts ─▶ rules, per seed ─▶ folding ─▶ grouping
//!          reads what is out of date                  link the facts    per seed   across seeds
//! ```
//!
//! No fact depends on the time, so a [`Monitor`] reads again only what has changed.

mod cause;
mod clock;
mod cluster;
mod diagnosis;
mod facts;
mod folding;
mod grouping;
mod kinds;
mod monitor;
mod object;
mod reading;
mod recent;
mod record;
mod rules;
mod served;
mod sighting;
mod silence;

use std::time::Duration;

use crate::{Answer, Client, Scope, fleet::Fleet};

pub use self::{
    cause::{Cause, Severity},
    diagnosis::{Diagnosis, Problems},
    grouping::{Example, Problem},
    monitor::{Monitor, Schedule, Silences},
    rules::custom::judge,
    sighting::Sighting,
    silence::Silence,
};

/// How long something may take to start, or to end, unless the user says otherwise.
pub const GRACE: Duration = Duration::from_secs(300);

/// What the user has chosen.
#[derive(Clone)]
pub struct Options {
    /// Kinds that must be judged. What cannot be read of them, or says nothing of its health, is a gap.
    pub kinds: Vec<String>,
    /// See [`GRACE`].
    pub grace: Duration,
    /// The problems that are known.
    pub silences: Vec<Silence>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            kinds: Vec::new(),
            grace: GRACE,
            silences: Vec::new(),
        }
    }
}

/// Looks once. What could not be read is among the gaps.
pub async fn find(client: &Client, scope: &Scope, options: &Options) -> anyhow::Result<Answer<Problems>> {
    // A problem has no labels of the objects that it is about.
    let is_plain = options.kinds.is_empty() && !scope.selects_objects();
    if is_plain && served::is_all_there_is(&client.catalog().await) {
        return served::read(&Fleet::open(client, scope).await?).await;
    }
    let mut diagnosis = Diagnosis::once(client, scope, options);
    let (fleet, _) = diagnosis.update().await?;
    Ok(diagnosis.answer(&fleet).await)
}

/// Looks once, and also tells what is still within its grace period.
pub async fn sightings(client: &Client, scope: &Scope, options: &Options) -> anyhow::Result<Answer<Vec<Sighting>>> {
    Diagnosis::once(client, scope, options).sightings().await
}
