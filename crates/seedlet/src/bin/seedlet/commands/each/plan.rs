//! Which seeds go when.

use std::{collections::BTreeMap, str::FromStr};

use seedlet::{
    fleet_store::{SEED_LABEL, SEED_LABEL_PREFIX},
    supervisor::SeedHandle,
};
use serde::{Deserialize, Serialize};

use crate::config::ConfigError;

/// It is made once, and a journal keeps it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub waves: Vec<Vec<String>>,
    /// The uid of each seed's cluster, where it could be read, with its namespace.
    pub clusters: BTreeMap<String, String>,
    /// Each seed that is left out, with the one that runs in its place.
    pub aliases: BTreeMap<String, String>,
}

#[derive(Clone, Serialize)]
pub struct Waves(Vec<Wave>);

#[derive(Clone, Copy, Serialize)]
enum Wave {
    Seeds(usize),
    /// The percentage that is done after it.
    Until(usize),
}

/// Labels with their values, from the first to go to the last.
#[derive(Clone, Serialize)]
pub struct Order(Vec<(String, String)>);

impl FromStr for Waves {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut done = 0;
        let wave = |item: &str| {
            let (digits, is_a_share) = item
                .trim()
                .strip_suffix('%')
                .map_or((item, false), |digits| (digits, true));
            let number = digits.trim().parse().ok().filter(|number| *number > 0);
            match number.ok_or("expected whole numbers of seeds and shares, such as 1,10%,100%")? {
                seeds if !is_a_share => Ok(Wave::Seeds(seeds)),
                101.. => Err("a share is at most 100%"),
                share if share <= std::mem::replace(&mut done, share) => {
                    Err("a share is what is done after its wave, so each must be larger than the last")
                }
                share => Ok(Wave::Until(share)),
            }
        };
        text.split(',').map(wave).collect::<Result<_, _>>().map(Self)
    }
}

impl Waves {
    /// A last number is repeated. After a last share, the rest is one wave.
    pub fn cut(&self, seeds: &[String]) -> Vec<Vec<String>> {
        let afterwards = match self.0.last() {
            Some(last @ Wave::Seeds(_)) => *last,
            _ => Wave::Until(100),
        };
        let mut waves = Vec::new();
        let mut done = 0;
        for wave in self.0.iter().copied().chain(std::iter::repeat(afterwards)) {
            if done == seeds.len() {
                break;
            }
            let end = match wave {
                Wave::Seeds(count) => done.saturating_add(count).min(seeds.len()),
                Wave::Until(share) => (seeds.len() * share).div_ceil(100).max(done),
            };
            waves.extend((end > done).then(|| seeds[done..end].to_vec()));
            done = end;
        }
        waves
    }
}

impl FromStr for Order {
    type Err = &'static str;

    /// In `env=staging,prod`, the label holds for both.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut label = "";
        let mut terms = Vec::new();
        for term in text.split(',') {
            let value;
            (label, value) = term.split_once('=').unwrap_or((label, term));
            if label.trim().is_empty() {
                return Err("expected labels with their values, such as env=staging,env=canary");
            }
            terms.push((label.trim().into(), value.trim().into()));
        }
        Ok(Self(terms))
    }
}

impl Order {
    /// The others come last, and equals keep their order. With a typo, production would go first.
    pub fn sort(&self, seeds: &mut [SeedHandle]) -> Result<(), ConfigError> {
        let has = |seed: &SeedHandle, (label, value): &(String, String)| match label.as_str() {
            SEED_LABEL => seed.name() == value,
            label => {
                seed.description()
                    .labels()
                    .get(label.trim_start_matches(SEED_LABEL_PREFIX))
                    == Some(value)
            }
        };
        if let Some((label, value)) = self.0.iter().find(|term| !seeds.iter().any(|seed| has(seed, term))) {
            return Err(ConfigError(format!("--order-by {label}={value} matches no seed")));
        }
        seeds.sort_by_cached_key(|seed| self.0.iter().take_while(|term| !has(seed, term)).count());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_a_size_and_a_share_is_what_is_done() {
        for (waves, seeds, expected) in [
            ("1,10%,100%", 40, &[1, 3, 36][..]),
            ("1,10%,100%", 3, &[1, 2]),
            ("1, 2", 6, &[1, 2, 2, 1]),
            ("50%", 5, &[3, 2]),
            ("9", 2, &[2]),
        ] {
            let cut = waves.parse::<Waves>().unwrap().cut(&vec![String::new(); seeds]);
            assert_eq!(Vec::from_iter(cut.iter().map(Vec::len)), expected, "{waves}");
        }
        for wrong in ["", "0", "1,,2", "50%,10%", "101%", "0.5", "-1"] {
            assert!(wrong.parse::<Waves>().is_err(), "{wrong}");
        }
    }
}
