//! The flag `--exclude`.

use seedlet::{Seed, Seedlet, supervisor::Status};
use wildmatch::WildMatch;

use crate::config::ConfigError;

fn matches(pattern: &str, seed: &Seed) -> bool {
    let pattern = WildMatch::new(pattern);
    pattern.matches(seed.name()) || pattern.matches(seed.given_name())
}

pub fn apply(seedlet: Seedlet, patterns: &[String]) -> Seedlet {
    let patterns = patterns.to_vec();
    seedlet.exclude(move |seed| patterns.iter().any(|pattern| matches(pattern, seed)))
}

/// With a typo, the command would run on the very seed that it was to spare. Call this once the sources have answered.
pub fn check(status: &Status, patterns: &[String]) -> Result<(), ConfigError> {
    let excluded = status.excluded();
    match patterns
        .iter()
        .find(|pattern| !excluded.iter().any(|seed| matches(pattern, seed)))
    {
        Some(pattern) => Err(ConfigError(format!("--exclude {pattern} matches no seed"))),
        None if !excluded.is_empty() && status.seeds().is_empty() => {
            Err(ConfigError("--exclude leaves no seed".into()))
        }
        None => Ok(()),
    }
}
