//! The flag `--exclude`.

use seedlet::{Seed, Seedlet, client_map::Selector, fleet_store::SEED_LABEL, supervisor::Status};
use wildmatch::WildMatch;

use crate::config::ConfigError;

fn matches(pattern: &str, seed: &Seed) -> bool {
    let pattern = WildMatch::new(pattern);
    pattern.matches(seed.name()) || pattern.matches(seed.given_name())
}

pub fn apply(seedlet: Seedlet, patterns: &[String]) -> Seedlet {
    apply_with(seedlet, patterns, Selector::default())
}

/// Also leaves out the seeds whose name `-l` rules out, so that nobody logs in to them.
pub fn apply_with(seedlet: Seedlet, patterns: &[String], selector: Selector) -> Seedlet {
    let patterns = patterns.to_vec();
    seedlet.exclude(move |seed| {
        !selector.allows(SEED_LABEL, seed.name()) || patterns.iter().any(|pattern| matches(pattern, seed))
    })
}

/// With a typo, the command would run on the very seed that it was to spare. Call this once the sources have answered.
pub fn check(status: &Status, patterns: &[String]) -> Result<(), ConfigError> {
    let excluded = status.excluded();
    match patterns
        .iter()
        .find(|pattern| !excluded.iter().any(|seed| matches(pattern, seed)))
    {
        Some(pattern) => Err(ConfigError(format!("--exclude {pattern} matches no seed"))),
        None if !patterns.is_empty() && status.seeds().is_empty() => {
            Err(ConfigError("--exclude leaves no seed".into()))
        }
        None => Ok(()),
    }
}
