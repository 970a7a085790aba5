//! An answer's coverage in words, for the person who reads what kubectl prints. No program reads these.

use seedlet_fleet_store::State;
use seedlet_text::printable;

use crate::reads::objects::{Record, UNCACHED};

const MOST_SEEDS: usize = 8;

pub fn warnings(record: &Record) -> Vec<String> {
    let mut gaps = record.coverage.gaps();
    let mut warnings = Vec::from_iter(gaps.by_ref().take(MOST_SEEDS).map(ToString::to_string));
    let rest = Vec::from_iter(gaps.map(|gap| gap.seed.as_str()));
    if !rest.is_empty() {
        let names = printable(&rest.join(", "));
        warnings.push(format!("{} more seeds are missing or stale: {names}", rest.len()));
    }
    warnings.extend_from_slice(&record.coverage.inventory);
    warnings.extend_from_slice(&record.coverage.notes);
    let left_out = record
        .coverage
        .seeds
        .iter()
        .filter(|part| part.state == State::NotCached);
    match Vec::from_iter(left_out)[..] {
        _ if record.is_uncached => warnings.push(UNCACHED.into()),
        [] => {}
        [only] => warnings.push(only.to_string()),
        [first, ref others @ ..] => warnings.push(format!("{first}; likewise {} more", others.len())),
    }
    warnings
}
