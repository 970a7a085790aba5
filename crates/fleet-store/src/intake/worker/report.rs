//! What the cache says of itself in a seed's status.

use std::sync::Arc;

use seedlet_client_map::discovery::{Catalog, Served};
use seedlet_supervisor::{Seed, status::Report};

use crate::{Rule, member::CachedResource};

/// A kind on demand that fails is the reader's news, and no problem of the seed.
pub fn report(seed: &Seed, rules: &[Arc<Rule>], catalog: &Catalog, resources: &[CachedResource]) -> Report {
    let mut report = Report::default();
    for rule in rules.iter().filter(|rule| rule.applies_to(seed)) {
        match catalog.resolve(&rule.name) {
            Served::Yes(resource) if resource.watchable || resource.supports("list") => {}
            Served::Yes(_) => report.problems.push(format!("{} cannot be listed", rule.name)),
            Served::No => report.problems.push(format!("{} is not served here", rule.name)),
            Served::Unknown => report.problems.extend(catalog.problem()),
        }
    }
    let by_rule = resources
        .iter()
        .filter(|cached| !cached.on_demand)
        .flat_map(|cached| cached.parts.values());
    report
        .problems
        .extend(by_rule.filter_map(|part| Some(part.failure.as_ref()?.reason.clone())));
    report.problems.dedup();
    report.settled = !resources
        .iter()
        .flat_map(|cached| cached.parts.values())
        .any(crate::member::Part::is_loading);
    report
}
