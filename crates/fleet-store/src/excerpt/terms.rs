//! Which seeds an errand may go to, and under which rule.

use std::sync::Arc;

use seedlet_client_map::discovery::Resource;
use seedlet_supervisor::status::Phase;

use super::{Errand, ExcerptError, fetch::Source};
use crate::{
    Gap, Rule, Store,
    catalogs::rule_for,
    coverage::{serves, unserved},
    cuts::Cuts,
    member::Scope,
};

/// What the `scale` of a built-in kind shows.
const OF_A_SCALE: [&str; 4] = ["spec.replicas", "spec.selector", "status.replicas", "status.selector"];

/// The requests to make, and the seeds that cannot be asked.
pub fn sources(store: &Store, rules: &[Arc<Rule>], errand: &Errand) -> Result<(Vec<Source>, Vec<Gap>), ExcerptError> {
    let resource = &errand.resource;
    let is_open_to_all = errand.on_demand && !store.cache().has_rule_for(resource);
    let plain = Arc::new(Rule::default());
    let mut sources = Vec::new();
    let mut gaps = Vec::new();
    for member in store.members_for(&errand.selection) {
        let seed = member.handle.description();
        let may_be_wanted = is_open_to_all
            || rules
                .iter()
                .any(|rule| resource.answers_to(&rule.name) && rule.applies_to(&seed));
        let catalog = member.state.lock().catalog.clone();
        let Some(catalog) = catalog else {
            let is_dropped = store.settings().drop_unready && seed.unready_reason().is_some();
            if may_be_wanted && (!is_dropped || errand.selection.seed.is_some()) {
                gaps.extend(member.absence(&errand.selection));
            }
            continue;
        };
        let (rule, cached) = match rule_for(rules, &member, &catalog, resource) {
            Some(found) => found,
            None if is_open_to_all => (&plain, resource),
            None => continue,
        };
        if !serves(&catalog, resource) {
            gaps.extend(unserved(seed.name(), &catalog, resource));
            continue;
        }
        check(rule, cached, errand)?;
        let (phase, reason) = member.handle.phase();
        let client = if phase == Phase::Unreachable {
            None
        } else {
            store.client_for_readers(seed.name())
        };
        let Some(client) = client else {
            gaps.push(Gap::missing(seed.name(), reason));
            continue;
        };
        for scope in scopes(rule, &seed, errand) {
            sources.push(Source {
                member: member.clone(),
                client: client.clone(),
                rule: rule.clone(),
                scope,
            });
        }
    }
    Ok((sources, gaps))
}

/// What both the rule and the reader want.
fn scopes(rule: &Rule, seed: &seedlet_supervisor::Seed, errand: &Errand) -> Vec<Scope> {
    let allowed = rule.scopes(&errand.resource, seed);
    let asked = errand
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

/// Refuses what would show a field that the rule cuts, or let a reader guess its value.
fn check(rule: &Rule, cached: &Resource, errand: &Errand) -> Result<(), ExcerptError> {
    let resource = &errand.resource;
    let withheld = |what: &str| {
        let name = resource.qualified_name();
        Err(ExcerptError::Withheld(format!(
            "{what} is not forwarded, since fields of {name} are pruned or hidden"
        )))
    };
    let cuts = Cuts::new(rule, resource);
    let prunes_content = rule.prune.iter().any(|path| path.0[0] != "metadata");
    if prunes_content && cached.version != resource.version {
        return withheld(&format!("version {}", resource.version));
    }
    let is_custom = resource.group.contains('.');
    if errand.is_scale && (OF_A_SCALE.iter().any(|path| cuts.touch(path)) || (is_custom && prunes_content)) {
        return withheld("scale");
    }
    for (field, _) in &errand.fields {
        // An old name for a Pod's node.
        let path = if field == "spec.host" { "spec.nodeName" } else { field };
        if cuts.touch(path) {
            return withheld(&format!("a selector on {field}"));
        }
    }
    Ok(())
}
