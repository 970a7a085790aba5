//! Which seeds a forwarded request may go to, and under which rule.

use std::sync::Arc;

use seedlet_client_map::discovery::Resource;
use seedlet_supervisor::status::Phase;

use super::{ForwardError, ForwardRequest, Wanted, fetch::Source};
use crate::{
    Rule, SeedCoverage, State, Store,
    intake::redaction::Redaction,
    read::{
        catalogs::rule_for,
        contributions::{Contributions, lacks, serves, unserved},
    },
    rule::Scope,
};

/// What the `scale` of a built-in kind shows.
const OF_A_SCALE: [&str; 4] = ["spec.replicas", "spec.selector", "status.replicas", "status.selector"];

/// The requests to make. The seeds that are not asked, or only for a part, are noted in `all`.
pub fn sources(
    store: &Store,
    rules: &[Arc<Rule>],
    request: &ForwardRequest,
    all: &mut Contributions,
) -> Result<Vec<Source>, ForwardError> {
    let resource = &request.resource;
    let is_open_to_all = request.on_demand && !store.cache().has_rule_for(resource);
    let plain = Arc::new(Rule::default());
    let mut sources = Vec::new();
    for member in store.members_for(&request.selection) {
        let seed = member.handle.description();
        let may_be_wanted = is_open_to_all
            || rules
                .iter()
                .any(|rule| resource.answers_to(&rule.name) && rule.applies_to(&seed));
        let catalog = member.state.lock().catalog.clone();
        let Some(catalog) = catalog else {
            let is_dropped = store.settings().drop_unready && seed.unready_reason().is_some();
            let absence = member.absence(&request.selection);
            match absence.filter(|_| !is_dropped || request.selection.seed.is_some()) {
                Some(_) if !may_be_wanted => all.note_rule(seed.name(), None, resource, &request.selection),
                absence => all.coverage.extend(absence),
            }
            continue;
        };
        let (rule, cached) = match rule_for(rules, &member, &catalog, resource) {
            Some(found) => found,
            None if is_open_to_all => (&plain, resource),
            None if lacks(&catalog, resource) => (&plain, resource),
            None => {
                all.note_rule(seed.name(), None, resource, &request.selection);
                continue;
            }
        };
        if !serves(&catalog, resource) {
            all.coverage.add(unserved(seed.name(), &catalog, resource));
            continue;
        }
        check(rule, cached, request)?;
        all.note_rule(seed.name(), Some(rule), resource, &request.selection);
        let (phase, reason) = member.handle.phase();
        let client = if phase == Phase::Unreachable {
            None
        } else {
            store.client_for_readers(seed.name())
        };
        let Some(client) = client else {
            all.coverage.add(SeedCoverage::new(seed.name(), State::Missing, reason));
            continue;
        };
        for scope in scopes(rule, &seed, request) {
            sources.push(Source {
                member: member.clone(),
                client: client.clone(),
                rule: rule.clone(),
                scope,
            });
        }
    }
    Ok(sources)
}

/// What both the rule and the reader want.
fn scopes(rule: &Rule, seed: &seedlet_supervisor::Seed, request: &ForwardRequest) -> Vec<Scope> {
    let allowed = rule.scopes(&request.resource, seed);
    let asked = request
        .selection
        .namespace
        .clone()
        .filter(|name| !name.is_empty())
        .map(Scope::Namespace);
    match asked {
        None => allowed.into_iter().collect(),
        Some(asked) if allowed.contains(&Scope::All) || allowed.contains(&asked) => vec![asked],
        Some(_) => Vec::new(),
    }
}

/// Refuses what would show a field that the rule redacts, or let a reader guess its value.
fn check(rule: &Rule, cached: &Resource, request: &ForwardRequest) -> Result<(), ForwardError> {
    let resource = &request.resource;
    let withheld = |what: &str| {
        let name = resource.qualified_name();
        Err(ForwardError::Withheld(format!(
            "{what} is not forwarded, since fields of {name} are pruned or hidden"
        )))
    };
    let redaction = Redaction::new(rule, resource);
    let prunes_content = rule.prune.iter().any(|path| path.0[0] != "metadata");
    if prunes_content && cached.version != resource.version {
        return withheld(&format!("version {}", resource.version));
    }
    let is_custom = resource.group.contains('.');
    if request.wanted == Wanted::Scale
        && (OF_A_SCALE.iter().any(|path| redaction.touch(path)) || (is_custom && prunes_content))
    {
        return withheld("scale");
    }
    for (field, _) in &request.fields {
        // An old name for a Pod's node.
        let path = if field == "spec.host" { "spec.nodeName" } else { field };
        if redaction.touch(path) {
            return withheld(&format!("a selector on {field}"));
        }
    }
    Ok(())
}
