//! What an answer lacks.

use parking_lot::Mutex;
use seedlet_fleet_store::{Coverage, SeedCoverage, State};
use seedlet_text::printable;
use serde::Serialize;

/// Something that an answer lacks, or has only in an old state.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Gap {
    /// None if it is not one seed's fault.
    pub seed: Option<String>,
    /// One printable line.
    pub reason: String,
}

/// The gaps of one question, with each seed once.
#[derive(Default)]
pub struct Gaps(Mutex<Vec<Gap>>);

impl Gaps {
    pub fn all(&self) -> Vec<Gap> {
        let mut gaps = self.0.lock().clone();
        gaps.sort();
        gaps
    }

    /// A seed keeps its first.
    pub fn note(&self, seed: Option<&str>, reason: &str) {
        let gap = Gap {
            seed: seed.map(String::from),
            reason: printable(reason),
        };
        let mut gaps = self.0.lock();
        if !gaps
            .iter()
            .any(|known| *known == gap || (seed.is_some() && known.seed == gap.seed))
        {
            gaps.push(gap);
        }
    }

    pub fn note_part(&self, resource: &str, part: &SeedCoverage) {
        // That old objects are in the answer matters more than why.
        if matches!(part.state, State::Stale { .. }) {
            self.0.lock().retain(|known| known.seed.as_ref() != Some(&part.seed));
        }
        self.note(Some(&part.seed), &format!("{resource}: {part}"));
    }

    pub fn note_coverage(&self, resource: &str, coverage: &Coverage) {
        for part in coverage.seeds.iter().filter(|part| part.state != State::Current) {
            self.note_part(resource, part);
        }
        for problem in &coverage.inventory {
            self.note(None, problem);
        }
    }
}
