//! How much of the fleet an answer covers.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

/// What an answer has of each seed that it is about. It can travel in the answer, as JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Coverage {
    /// By name. One that is asleep or leaving has nothing to miss, and is left out.
    pub seeds: Vec<SeedCoverage>,
    /// What is wrong with the inventories. Each of these may hide a seed.
    pub inventory: Vec<String>,
    /// What was passed over, and is no gap.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The fields that the rules prune from some of the objects.
    pub pruned: Vec<String>,
    /// Each seed that is the same cluster as another, with the name of that one.
    pub aliases: BTreeMap<String, String>,
}

/// One seed's part of an answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SeedCoverage {
    /// The seed's name.
    pub seed: String,
    /// How its part stands.
    #[serde(flatten)]
    pub state: State,
    /// Why it is not current.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The HTTP status, if the seed refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<u16>,
    /// Whether it was asked, and did not answer in time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_silent: bool,
}

/// How a seed's part of an answer stands, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "state", rename_all_fields = "camelCase")]
pub enum State {
    /// It is whole and up to date. A seed that does not serve the resource has no objects of it.
    Current,
    /// The rules leave out some or all of it, on purpose.
    NotCached,
    /// The seed has answered, but not with all that the reader wants.
    Partial,
    /// These are its last known objects.
    Stale {
        /// Since when they are not followed.
        age_seconds: u64,
    },
    /// It is missing, but only until a list has ended.
    Loading,
    /// It is missing.
    Missing,
}

impl Coverage {
    /// The seeds whose part is missing or out of date, against what the rules intend.
    pub fn gaps(&self) -> impl Iterator<Item = &SeedCoverage> {
        self.seeds.iter().filter(|part| part.state > State::NotCached)
    }

    /// One seed's part.
    pub fn of(&self, seed: &str) -> Option<&SeedCoverage> {
        let place = self.seeds.binary_search_by(|known| known.seed.as_str().cmp(seed));
        self.seeds.get(place.ok()?)
    }

    /// A seed keeps the worst that is said of it.
    pub fn add(&mut self, part: SeedCoverage) {
        match self.seeds.binary_search_by(|known| known.seed.cmp(&part.seed)) {
            Ok(place) if self.seeds[place].state < part.state => self.seeds[place] = part,
            Ok(_) => {}
            Err(place) => self.seeds.insert(place, part),
        }
    }
}

impl Extend<SeedCoverage> for Coverage {
    fn extend<I: IntoIterator<Item = SeedCoverage>>(&mut self, parts: I) {
        parts.into_iter().for_each(|part| self.add(part));
    }
}

impl SeedCoverage {
    /// Without a status code.
    pub fn new(seed: &str, state: State, reason: impl Into<String>) -> Self {
        Self {
            seed: seed.into(),
            state,
            reason: reason.into(),
            code: None,
            is_silent: false,
        }
    }

    /// Whether it is only a matter of waiting.
    pub fn is_loading(&self) -> bool {
        self.state == State::Loading
    }
}

impl fmt::Display for SeedCoverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, reason, .. } = self;
        match self.state {
            State::Current => write!(f, "seed {seed} is current"),
            State::NotCached => write!(f, "seed {seed} is not cached whole: {reason}"),
            State::Partial => write!(f, "seed {seed} is missing in part from this answer: {reason}"),
            State::Stale { age_seconds } => write!(f, "seed {seed} is stale, its data is {age_seconds}s old: {reason}"),
            State::Loading | State::Missing => write!(f, "seed {seed} is missing from this answer: {reason}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_seed_stands_once_with_its_worst_state() {
        let mut coverage = Coverage::default();
        coverage.extend([
            SeedCoverage::new("b", State::Current, ""),
            SeedCoverage::new("b", State::Stale { age_seconds: 7 }, "cut"),
            SeedCoverage::new("b", State::NotCached, "a rule"),
            SeedCoverage::new("a", State::Current, ""),
        ]);
        let seeds = json!([
            {"seed": "a", "state": "Current"},
            {"seed": "b", "state": "Stale", "ageSeconds": 7, "reason": "cut"},
        ]);
        assert_eq!(json!(coverage)["seeds"], seeds);
        assert_eq!(serde_json::from_value::<Coverage>(json!(coverage)).unwrap(), coverage);
    }
}
