//! From v1.74 a ShootState is a backup. It differs from the seed nearly always, so an observer asks only for its age.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use kube::{Api, ResourceExt};
use seedlet_gardener::{Seed, Shoot};
use seedlet_supervisor::status::Difference;
use seedlet_watch::{ObjectKey, RawObject};

use crate::engine::Outcome;

const STAMP: &str = "gardener.cloud/timestamp";

/// Reports a backup that is overdue. A missing one is not: on a managed seed there are none.
pub async fn check(
    states: &Api<RawObject>,
    shoots: &Api<RawObject>,
    key: &ObjectKey,
    seed: &Seed,
    max_age: Duration,
) -> anyhow::Result<Outcome> {
    let Some(state) = states
        .get_metadata_opt(&key.name)
        .await
        .context("reading the ShootState")?
    else {
        return Ok(Outcome::Done);
    };
    let stamp = state.annotations().get(STAMP).and_then(|stamp| stamp.parse().ok());
    let Some(taken) = stamp.or(state.creation_timestamp().map(|time| time.0)) else {
        return Ok(Outcome::Done);
    };
    let age = Duration::try_from(Timestamp::now().duration_since(taken)).unwrap_or_default();
    if age <= max_age {
        return Ok(Outcome::Done);
    }
    let Some(shoot) = shoots.get_opt(&key.name).await.context("reading the Shoot")? else {
        return Ok(Outcome::Done);
    };
    let shoot: Shoot = shoot.decode()?;
    let here = Some(seed.metadata.name.as_str());
    // Gardener takes no backup of a Shoot that is on the move.
    if shoot.current_seed() != here || shoot.wanted_seed() != here || !shoot.is_at_rest() {
        return Ok(Outcome::Done);
    }
    let current = [format!("backup: overdue, taken at {taken:.0}")];
    let wanted = [format!(
        "backup: at most {} old",
        humantime_serde::re::humantime::format_duration(max_age)
    )];
    Ok(Outcome::Observed(Difference::new(
        &format!("ShootState {key}"),
        &current,
        &wanted,
    )))
}
