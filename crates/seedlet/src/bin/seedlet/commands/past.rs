//! The flags that choose a time, and the history that is read for it.

use std::path::PathBuf;

use humantime_serde::re::humantime::parse_duration;
use jiff::Timestamp;
use seedlet::fleet_store::Store;
use seedlet_history::History;

use crate::config::{Config, ConfigError};

/// A time, or how long ago.
pub fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let now = Timestamp::now();
    let ago = || {
        now.checked_sub(parse_duration(text.trim_end_matches(" ago")).ok()?)
            .ok()
    };
    let time = text.parse().ok().or_else(ago);
    let time =
        time.ok_or("expected a time with its zone, such as 2026-12-29T14:05:00Z, or how long ago, such as 2h")?;
    // Some round the present up.
    (time.as_second() <= now.as_second() + 1)
        .then_some(time.min(now))
        .ok_or("that is in the future")
}

/// A store with no seeds, whose past is that of a folder. Nothing is dialled for it.
pub fn open(folder: Option<&PathBuf>, config: &Config) -> anyhow::Result<Store> {
    let mistake = "--at needs a history: pass --history PATH, the --config of a daemon that records, or its --fleet";
    let folder = folder
        .or(config.history.path.as_ref())
        .ok_or(ConfigError(mistake.into()))?;
    let store = Store::new(config.fleet.store_settings());
    // What the config prunes today is pruned from the past too.
    store.cache().set(config.fleet.rules());
    History::read(folder.clone(), &store)?;
    Ok(store)
}
