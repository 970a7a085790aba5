//! Which watches a seed should have.

use std::{collections::BTreeSet, sync::Arc};

use seedlet_client_map::discovery::{Catalog, Served};
use seedlet_supervisor::Seed;

use super::feed::Subject;
use crate::{Collection, Rule, Store, member::is_same, rule::Scope};

pub struct Plan {
    /// The generation of desired caches that it answers.
    pub generation: u64,
    pub wanted: Vec<Wanted>,
}

/// One collection that the seed should contribute to.
pub struct Wanted {
    pub collection: Collection,
    pub rule: Arc<Rule>,
    pub on_demand: bool,
    pub scopes: BTreeSet<Scope>,
}

/// `fallback` gives the namespaces to try for a kind on demand, if it is forbidden for the whole cluster.
pub fn plan(
    store: &Store,
    seed: &Seed,
    catalog: &Catalog,
    fallback: impl Fn(&Collection) -> Option<BTreeSet<String>>,
) -> Plan {
    let desired = store.0.desired.borrow();
    let mut wanted = Vec::<Wanted>::new();
    for (rule, demand) in desired.all().filter(|(rule, _)| rule.applies_to(seed)) {
        let Served::Yes(resource) = catalog.resolve(&rule.name) else {
            continue;
        };
        if !resource.watchable
            || wanted
                .iter()
                .any(|earlier| is_same(earlier.collection.resource(), resource))
        {
            continue;
        }
        let collection = store.collection_for(resource);
        let mut scopes = rule.scopes(resource, seed);
        if let Some(demand) = demand
            && resource.namespaced
            && let Some(namespaces) = fallback(&collection)
        {
            scopes.extend(
                namespaces
                    .iter()
                    .chain(&demand.namespaces)
                    .cloned()
                    .map(Scope::Namespace),
            );
        }
        wanted.push(Wanted {
            collection,
            rule: rule.clone(),
            on_demand: demand.is_some(),
            scopes,
        });
    }
    Plan {
        generation: desired.generation,
        wanted,
    }
}

impl Wanted {
    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        let may_be_custom = self.collection.resource().group.contains('.');
        self.scopes
            .iter()
            .cloned()
            .map(Subject::Objects)
            .chain(may_be_custom.then_some(Subject::Definition))
    }
}
