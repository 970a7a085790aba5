//! Whether a reader may be given a part of the fleet for the whole.

use http::StatusCode;
use seedlet_fleet_store::{SEED_LABEL, SeedCoverage, State};

use super::reader::{Reader, Record, Request, UNCACHED};
use crate::protocol::{encode::Shape, failure::Failure};

/// More do not fit into a message.
const MOST_NAMES: usize = 6;
const LONGEST_CAUSE: usize = 250;

/// What an answer may lack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tolerance {
    /// A Warning tells a person of it.
    Anything,
    /// `resourceVersion=0` accepts old data, and a watch from a version goes on from a list that was accepted.
    OldData,
    /// A program would take an object that is missing for deleted, and an old one for current.
    NoSeed,
    Nothing,
}

impl Reader {
    pub(super) fn tolerance(&self, request: &Request) -> Tolerance {
        let options = &request.options;
        let is_a_table = Shape::negotiate(&request.head.headers).is_ok_and(|shape| shape == Shape::Table);
        // It would take a refused list of Events for an empty one.
        let is_described = request
            .head
            .headers
            .get("kubectl-command")
            .is_some_and(|name| name == "kubectl describe");
        let takes_any_version = options.version_given && options.version.is_none();
        let resumes = request.is_watch() && options.version.is_some() && options.send_initial_events != Some(true);
        match self.settings.strict {
            Some(true) => Tolerance::Nothing,
            Some(false) => Tolerance::Anything,
            // A later page is of the same moment as the first.
            None if is_a_table || is_described || options.is_a_later_page() => Tolerance::Anything,
            None if takes_any_version || resumes => Tolerance::OldData,
            None => Tolerance::NoSeed,
        }
    }

    pub(super) fn require(&self, tolerance: Tolerance, record: &Record) -> Result<(), Failure> {
        let is_too_much = |gap: &&SeedCoverage| match (tolerance, gap.state) {
            (Tolerance::Nothing, _) => true,
            (Tolerance::Anything, _) | (_, State::Partial) | (Tolerance::OldData, State::Stale { .. }) => false,
            _ => true,
        };
        let gaps = Vec::from_iter(record.coverage.gaps().filter(is_too_much));
        if let Some(first) = gaps.first() {
            let is_on_its_way = |gap: &&SeedCoverage| {
                gap.is_loading() || self.store.seed(&gap.seed).is_some_and(|seed| !seed.has_answered())
            };
            let is_alone = record.coverage.seeds.len() == 1;
            let advice = if is_alone { String::new() } else { advice(&gaps) };
            let failure = Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{:.LONGEST_CAUSE$}{advice}", first.to_string()),
            );
            return Err(failure.passing_if(gaps.iter().all(is_on_its_way)));
        }
        let of_the_config = record.is_uncached.then_some(UNCACHED);
        match record.coverage.inventory.first().map(String::as_str).or(of_the_config) {
            Some(why) if tolerance != Tolerance::Anything => Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, why)),
            _ => Ok(()),
        }
    }
}

fn advice(gaps: &[&SeedCoverage]) -> String {
    let names = Vec::from_iter(gaps.iter().take(MOST_NAMES).map(|gap| gap.seed.as_str())).join(",");
    let rest = match gaps.len().saturating_sub(MOST_NAMES) {
        0 => String::new(),
        more => format!(" and likewise for {more} more, which `kubectl get seeds.fleet` shows,"),
    };
    format!(
        "; to go without, list with -l '{SEED_LABEL} notin ({names})',{rest} ask one seed with --context seeds/NAME, or start seedlet fleet with --exclude or --strict=false"
    )
}
