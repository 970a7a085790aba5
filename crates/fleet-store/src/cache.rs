//! The handle that sets what is cached.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use seedlet_client_map::discovery::{Catalog, Resource, Served};
use seedlet_supervisor::Seed;
use tokio::time::Instant;

use crate::{
    Collection, Rule, SeedCoverage, Selection, Store, intake::redaction::Redaction, member::is_same_kind,
    past::PartRecord, rule::hide_more,
};

/// A kind that broke the budget is not fetched again for this long.
const REFUSAL: Duration = Duration::from_secs(60);
/// Bounds the watches that requests can cause on a seed which forbids listing all namespaces.
pub(crate) const MOST_NAMESPACES: usize = 200;

/// Limits on caching [on demand](Cache::demand).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OnDemand {
    /// How long the first request for a kind waits for the reachable seeds. Default 10 s.
    pub wait: Duration,
    /// How long an unused kind is kept. Default 30 minutes.
    pub idle: Duration,
    /// The most bytes for cached objects, lists in progress and past states. Default 1 GiB.
    pub budget: usize,
    /// The one namespace to cache, if no reader will ask for another. By default all.
    pub namespace: Option<String>,
    /// Whether the kinds that a history has from an earlier run are cached again at once. Off by default.
    pub survives_a_restart: bool,
}

impl Default for OnDemand {
    fn default() -> Self {
        Self {
            wait: Duration::from_secs(10),
            idle: Duration::from_secs(1800),
            budget: 1 << 30,
            namespace: None,
            survives_a_restart: false,
        }
    }
}

/// A kind does not fit into the memory budget.
#[derive(Clone, Debug, thiserror::Error)]
#[error("caching {resource} would exceed the memory budget of {} MiB", .budget >> 20)]
pub struct OverBudget {
    resource: String,
    budget: usize,
}

impl OverBudget {
    pub(crate) fn new(resource: &Resource, budget: usize) -> Self {
        let resource = resource.qualified_name();
        Self { resource, budget }
    }
}

/// Sets, at any time, which resources are cached where. Caches that stay wanted are not disturbed.
#[derive(Clone)]
pub struct Cache(pub(crate) Store);

#[derive(Default)]
pub(crate) struct DesiredCaches {
    pub generation: u64,
    pub rules: Vec<Arc<Rule>>,
    /// By the name of their rule.
    pub demands: BTreeMap<String, Demand>,
}

pub(crate) struct Demand {
    pub rule: Arc<Rule>,
    resource: Resource,
    /// The namespaces that were asked for, to try where the whole cluster is forbidden.
    pub namespaces: BTreeSet<String>,
    pub refused: bool,
    changed: Instant,
    used: Instant,
}

impl Demand {
    fn new(rule: Arc<Rule>, resource: &Resource) -> Self {
        Self {
            rule,
            resource: resource.clone(),
            namespaces: BTreeSet::new(),
            refused: false,
            changed: Instant::now(),
            used: Instant::now(),
        }
    }
}

impl DesiredCaches {
    /// In order of precedence.
    pub fn all(&self) -> impl Iterator<Item = (&Arc<Rule>, Option<&Demand>)> {
        let demanded = self
            .demands
            .values()
            .filter(|demand| !demand.refused)
            .map(|demand| (&demand.rule, Some(demand)));
        self.rules.iter().map(|rule| (rule, None)).chain(demanded)
    }

    fn in_order(&self) -> Vec<Arc<Rule>> {
        self.all().map(|(rule, _)| rule.clone()).collect()
    }

    pub fn is_on_demand(&self, resource: &Resource) -> bool {
        !self.rules.iter().any(|rule| resource.answers_to(&rule.name))
            || self.demands.contains_key(&full_name(resource))
    }
}

fn full_name(resource: &Resource) -> String {
    format!("{}.{}.{}", resource.plural, resource.version, resource.group)
        .trim_end_matches('.')
        .into()
}

impl Cache {
    /// Replaces the rules. Where one now hides more of a resource, all that is held of that resource is dropped.
    pub fn set(&self, rules: impl IntoIterator<Item = Rule>) {
        let rules = Vec::from_iter(rules.into_iter().map(Arc::new));
        let mut taken_over: Vec<_> = self
            .0
            .0
            .desired
            .borrow()
            .demands
            .values()
            .map(|one| one.resource.clone())
            .collect();
        taken_over.retain(|resource| self.is_meant_by(&rules, resource));
        self.change(|desired| {
            let before = desired.in_order();
            let is_change = desired.rules != rules || !taken_over.is_empty();
            desired
                .demands
                .retain(|_, demand| !taken_over.contains(&demand.resource));
            desired.rules = rules;
            self.drop_what_is_now_hidden(&before, &desired.in_order());
            is_change
        });
    }

    /// New labels can put a seed under another rule.
    pub(crate) fn seed_relabelled(&self, before: &Seed, now: &Seed) {
        self.change(|desired| {
            let rules_for = |seed| Vec::from_iter(desired.in_order().into_iter().filter(|rule| rule.applies_to(seed)));
            self.drop_what_is_now_hidden(&rules_for(before), &rules_for(now))
        });
    }

    /// Old objects would live on in the history, and for as long as their seed is down. Returns whether any go.
    fn drop_what_is_now_hidden(&self, old: &[Arc<Rule>], new: &[Arc<Rule>]) -> bool {
        fn about<'a>(resource: &Resource, rules: &'a [Arc<Rule>]) -> Vec<&'a Rule> {
            rules
                .iter()
                .map(AsRef::as_ref)
                .filter(|rule| resource.answers_to(&rule.name))
                .collect()
        }
        self.0
            .close_if(|resource| hide_more(&about(resource, old), &about(resource, new)))
            > 0
    }

    /// Whether some seed takes a rule's name for this kind. `services` could mean Knative's too, but never does.
    pub fn has_rule_for(&self, resource: &Resource) -> bool {
        let rules = self.0.0.desired.borrow().rules.clone();
        self.is_meant_by(&rules, resource)
    }

    /// Whether it is cached, if at all, only because of a [demand](Self::demand).
    pub fn is_on_demand(&self, resource: &Resource) -> bool {
        self.0.0.desired.borrow().is_on_demand(resource)
    }

    /// Whether some rule for a resource takes anything out at, above or below a dotted path.
    pub fn redacts(&self, resource: &Resource, path: &str) -> bool {
        let desired = self.0.0.desired.borrow();
        let mut rules = desired.rules.iter().filter(|rule| resource.answers_to(&rule.name));
        rules.any(|rule| Redaction::new(rule, resource).touch(path))
    }

    fn is_meant_by(&self, rules: &[Arc<Rule>], resource: &Resource) -> bool {
        let members = self.0.members();
        let could_mean_it = |rule: &&Arc<Rule>| resource.answers_to(rule.name.split('.').next().unwrap_or_default());
        rules.iter().filter(could_mean_it).any(|rule| {
            let means_it = |catalog: &Catalog| match catalog.resolve(&rule.name) {
                Served::Yes(found) => is_same_kind(found, resource),
                _ => false,
            };
            members
                .iter()
                .any(|member| member.state.lock().catalog.as_ref().is_some_and(means_it))
        })
    }

    /// Caches a resource on every seed until it falls out of use, and waits a while for the reachable seeds.
    ///
    /// Where the whole cluster is forbidden, it takes the namespaces that were asked for, the one of the seed's
    /// kubeconfig, and those that can be listed. A resource that a rule names is cached only as that rule says.
    pub async fn demand(&self, resource: &Resource, selection: &Selection) -> Result<Collection, OverBudget> {
        let store = &self.0;
        let limits = &self.0.settings().on_demand;
        let name = full_name(resource);
        if self.has_rule_for(resource) {
            return Ok(store.collection_for(resource));
        }
        let over_budget = || OverBudget::new(resource, limits.budget);
        let mut deadline = None;
        let is_full = store.usage().present >= limits.budget;
        self.change(|desired| {
            let now = Instant::now();
            let mut changed = !desired.demands.contains_key(&name);
            let demand = desired.demands.entry(name.clone()).or_insert_with(|| {
                let rule = Arc::new(Rule {
                    namespaces: Vec::from_iter(limits.namespace.clone()),
                    ..Rule::new(&name)
                });
                Demand {
                    refused: is_full,
                    ..Demand::new(rule, resource)
                }
            });
            if let Some(namespace) = selection.namespace.clone()
                && demand.namespaces.len() < MOST_NAMESPACES
            {
                changed |= !namespace.is_empty() && demand.namespaces.insert(namespace);
            }
            if !demand.refused {
                demand.used = now;
                demand.changed = if changed { now } else { demand.changed };
                deadline = Some(demand.changed + limits.wait);
            }
            changed
        });
        let deadline = deadline.ok_or_else(over_budget)?;
        let collection = store.collection_for(resource);
        let is_refused = || {
            store
                .0
                .desired
                .borrow()
                .demands
                .get(&name)
                .is_some_and(|demand| demand.refused)
        };
        let has_loaded = || !store.gaps(&collection, selection).iter().any(SeedCoverage::is_loading);
        store.until(deadline, || is_refused() || has_loaded()).await;
        if is_refused() {
            return Err(over_budget());
        }
        Ok(collection)
    }

    /// Whether a recorded part is still wanted as it was. One that was demanded is demanded again.
    pub(crate) fn take_up(&self, seed: &Seed, part: &PartRecord) -> bool {
        let rules = self.0.0.desired.borrow().rules.clone();
        let mut about_it = rules
            .iter()
            .filter(|rule| part.resource.answers_to(&rule.name))
            .peekable();
        if !part.on_demand {
            return about_it.find(|rule| rule.applies_to(seed)) == Some(&part.rule);
        }
        let is_wanted = about_it.peek().is_none() && self.0.settings().on_demand.survives_a_restart;
        self.change(|desired| {
            let name = full_name(&part.resource);
            let is_new = is_wanted && !desired.demands.contains_key(&name);
            desired
                .demands
                .extend(is_new.then(|| (name, Demand::new(part.rule.clone(), &part.resource))));
            is_new
        });
        is_wanted
    }

    /// One that prunes what any rule for the resource does, and hides its credentials.
    pub(crate) fn strictest_rule(&self, resource: &Resource) -> Rule {
        let desired = self.0.0.desired.borrow();
        let about_it = desired.rules.iter().filter(|rule| resource.answers_to(&rule.name));
        Rule {
            prune: about_it.flat_map(|rule| rule.prune.clone()).collect(),
            ..Rule::default()
        }
    }

    pub(crate) fn refuse(&self, resource: &Resource) {
        self.change(|desired| {
            let Some(demand) = desired.demands.get_mut(&full_name(resource)) else {
                return false;
            };
            demand.used = Instant::now();
            !std::mem::replace(&mut demand.refused, true)
        });
    }

    pub(crate) fn drop_unused(&self) {
        let collections = self.0.collections();
        let watched: Vec<_> = collections
            .iter()
            .filter(|c| c.is_watched())
            .map(|c| full_name(c.resource()))
            .collect();
        let idle = self.0.settings().on_demand.idle;
        self.change(|desired| {
            let before = desired.demands.len();
            desired.demands.retain(|name, demand| {
                if watched.contains(name) && !demand.refused {
                    demand.used = Instant::now();
                }
                demand.used.elapsed() < if demand.refused { REFUSAL } else { idle }
            });
            desired.demands.len() != before
        });
    }

    fn change(&self, change: impl FnOnce(&mut DesiredCaches) -> bool) {
        let changed = self.0.0.desired.send_if_modified(|desired| {
            let changed = change(desired);
            desired.generation += u64::from(changed);
            changed
        });
        if changed {
            self.0.close_unwanted();
        }
    }
}
