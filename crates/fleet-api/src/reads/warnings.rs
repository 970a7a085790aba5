//! An answer's coverage in words, for the person who reads what kubectl prints. No program reads these.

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
    warnings.extend(record.is_uncached.then(|| UNCACHED.into()));
    warnings
}
