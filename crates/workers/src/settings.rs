//! What can be configured about each worker. These are the `[workers.*]` tables of the daemon's config.

use std::{num::NonZeroUsize, time::Duration};

use seedlet_gardener::Seed;
use seedlet_watch::Selector;
use serde::{Deserialize, Serialize};

const DEFAULT_CONCURRENCY: NonZeroUsize = NonZeroUsize::new(5).expect("five is not zero");

/// Whether a worker writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ModeSetting {
    /// Writes on a Seed that is `Bootstrapped` and has no `GardenletReady` condition, and observes on any other.
    #[default]
    Auto,
    /// Writes.
    Write,
    /// Reports what it would write.
    Observe,
    /// Does not run.
    Off,
    /// Reports exactly what `Write` would do, even where an observer lets a gardenlet's choice stand.
    #[serde(skip_deserializing)]
    DryRun,
}

impl ModeSetting {
    /// Whether it writes on any Seed at all.
    pub fn may_write(self) -> bool {
        matches!(self, Self::Auto | Self::Write)
    }

    /// Whether it writes on this Seed.
    pub fn writes_on(self, seed: &Seed) -> bool {
        self == Self::Write || (self == Self::Auto && seed.is_bootstrapped() && !seed.has_gardenlet())
    }

    pub(crate) fn applies_to(self, seed: &seedlet_supervisor::Seed) -> bool {
        self != Self::Off && seed.payload::<Seed>().is_some()
    }
}

/// Settings of [`InstallationRequired`](crate::InstallationRequired).
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct RequiredSettings {
    /// Whether it writes.
    pub mode: ModeSetting,
    /// How many installations of one seed it works on at once. Default 5.
    pub concurrency: NonZeroUsize,
}

/// Settings of [`ShootStateSync`](crate::ShootStateSync).
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ShootStateSettings {
    /// Whether it writes. From Gardener v1.74 on, `Auto` never does.
    pub mode: ModeSetting,
    /// How many Shoots of one seed it works on at once. Default 5.
    pub concurrency: NonZeroUsize,
    /// How often ShootStates and referenced objects, which are not watched, are read again. Default 5 minutes.
    #[serde(with = "humantime_serde")]
    pub resync_interval: Duration,
    /// From Gardener v1.74 on, the age at which an observer reports a backup as overdue. Default 7 hours.
    #[serde(with = "humantime_serde")]
    pub backup_max_age: Duration,
}

/// Settings of [`ApiServerPolicy`](crate::ApiServerPolicy).
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicySettings {
    /// Whether it writes.
    pub mode: ModeSetting,
    /// How many namespaces of one seed it works on at once. Default 5.
    pub concurrency: NonZeroUsize,
    /// The policy's name. By default, what the Seed's Gardener release calls it.
    pub name: Option<String>,
    /// Namespaces that get the policy besides Gardener's own.
    pub namespace_selectors: Vec<Selector>,
    /// How often the API server's host name is resolved. Default 30 s.
    #[serde(with = "humantime_serde")]
    pub resolve_interval: Duration,
}

impl Default for RequiredSettings {
    fn default() -> Self {
        Self {
            mode: ModeSetting::Auto,
            concurrency: DEFAULT_CONCURRENCY,
        }
    }
}

impl Default for ShootStateSettings {
    fn default() -> Self {
        Self {
            mode: ModeSetting::Auto,
            concurrency: DEFAULT_CONCURRENCY,
            resync_interval: Duration::from_secs(300),
            backup_max_age: Duration::from_secs(7 * 3600),
        }
    }
}

impl Default for PolicySettings {
    fn default() -> Self {
        Self {
            mode: ModeSetting::Auto,
            concurrency: DEFAULT_CONCURRENCY,
            name: None,
            namespace_selectors: Vec::new(),
            resolve_interval: Duration::from_secs(30),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn auto_writes_only_where_no_gardenlet_can_be_at_work() {
        let writes = |conditions: &[(&str, &str)]| {
            let conditions: Vec<_> = conditions
                .iter()
                .map(|(name, is)| json!({"type": name, "status": is}))
                .collect();
            ModeSetting::Auto.writes_on(&serde_json::from_value(json!({"status": {"conditions": conditions}})).unwrap())
        };
        assert!(writes(&[("Bootstrapped", "True")]));
        assert!(!writes(&[("Bootstrapped", "True"), ("GardenletReady", "Unknown")]));
        assert!(!writes(&[("Bootstrapped", "Progressing")]));
        assert!(!writes(&[]));
    }
}
