//! Which seeds have contributed to a collection, and why the others have not.

use std::sync::Arc;

use seedlet_client_map::discovery::{Catalog, Resource, Served};
use seedlet_supervisor::status::Phase;
use tokio::time::Instant;

use crate::{
    Collection, Coverage, Rule, SeedCoverage, Selection, State, Store,
    intake::cells::Columns,
    member::{Definition, Member, MemberState, Part, is_same, is_same_kind},
};

/// What the seeds have contributed to an answer.
#[derive(Default)]
pub struct Contributions {
    /// How each seed's part stands.
    pub coverage: Coverage,
    /// Whether any seed's share is there, however old.
    pub is_answered: bool,
    /// Whether a seed serves the resource at this version, and is cached at another.
    pub lacks_the_version: bool,
    /// The distinct columns of those that have answered.
    pub columns: Vec<Columns>,
    /// Those that have answered without a Table.
    pub without_table: Vec<String>,
}

impl Contributions {
    /// Notes what a rule leaves out of a seed's part.
    pub(crate) fn note_rule(&mut self, seed: &str, rule: Option<&Rule>, resource: &Resource, selection: &Selection) {
        let omission = match rule {
            Some(rule) => rule.omission(resource, selection.namespace.as_deref()),
            None => Some("no entry of fleet.resources takes it".into()),
        };
        let not_cached = omission.map(|reason| SeedCoverage::new(seed, State::NotCached, reason));
        self.coverage.extend(not_cached);
        for path in rule.iter().flat_map(|rule| &rule.prune) {
            let path = String::from(path.clone());
            if !self.coverage.pruned.contains(&path) {
                self.coverage.pruned.push(path);
            }
        }
    }

    pub(crate) fn add(&mut self, seed: &str, part: &Part) {
        let Some(columns) = &part.columns else { return };
        self.is_answered = true;
        if !self.columns.iter().any(|known| Arc::ptr_eq(known, columns)) {
            self.columns.push(columns.clone());
        }
        if !part.has_table && self.without_table.last().is_none_or(|last| last != seed) {
            self.without_table.push(seed.into());
        }
        self.coverage.add(if part.repeats_a_name {
            let reason = "it has several objects of one name, and one of each is shown";
            SeedCoverage::new(seed, State::Partial, reason)
        } else {
            SeedCoverage::new(seed, State::Current, "")
        });
    }
}

impl Store {
    /// The seeds whose share of a selection is missing or out of date.
    pub fn gaps(&self, collection: &Collection, selection: &Selection) -> Vec<SeedCoverage> {
        let contributions = self.contributions(collection.resource(), selection);
        contributions.coverage.gaps().cloned().collect()
    }

    /// What the seeds have contributed to a selection.
    pub fn contributions(&self, resource: &Resource, selection: &Selection) -> Contributions {
        let desired = self.0.desired.borrow();
        let rules = desired
            .all()
            .map(|(rule, _)| rule)
            .filter(|rule| resource.answers_to(&rule.name));
        let rules: Vec<_> = rules.cloned().collect();
        let generation = desired.generation;
        drop(desired);

        let mut all = Contributions::default();
        for member in self.members_for(selection) {
            let seed = member.handle.description();
            let name = seed.name();
            let rule = rules.iter().find(|rule| rule.applies_to(&seed)).map(AsRef::as_ref);
            let state = member.state.lock();
            let is_current = state.generation == Some(generation);
            if let Some(cached) = state.cached_as(resource) {
                let parts = cached.parts_for(selection.namespace.as_deref());
                all.note_rule(name, rule, resource, selection);
                all.coverage.extend(staleness(name, &parts, is_current));
                for part in parts {
                    all.add(name, part);
                }
                continue;
            }
            let is_dropped = self.settings().drop_unready && seed.unready_reason().is_some();
            if is_dropped && selection.seed.is_none() {
                continue;
            }
            all.lacks_the_version |= state.has_at_another_version(resource);
            match (&state.catalog, rule) {
                (Some(catalog), None) if lacks(catalog, resource) => {
                    all.coverage.add(unserved(name, catalog, resource));
                }
                (Some(catalog), Some(_)) if is_current => all.coverage.add(unserved(name, catalog, resource)),
                (_, Some(_)) => all.coverage.extend(member.absence(selection)),
                (_, None) if seed.is_asleep() => {}
                (_, None) => all.note_rule(name, None, resource, selection),
            }
        }
        all
    }

    /// Whether every seed of a selection has a CRD that makes this field selectable.
    pub fn is_selectable(&self, resource: &Resource, selection: &Selection, field: &str) -> bool {
        let definition = |member: &Arc<Member>| Some(member.state.lock().cached_as(resource)?.definition.clone());
        let definitions: Vec<_> = self.members_for(selection).iter().filter_map(definition).collect();
        let has_it = |definition: &Option<Arc<Definition>>| {
            definition
                .as_ref()
                .is_some_and(|definition| definition.selectable_fields.iter().any(|known| known == field))
        };
        !definitions.is_empty() && definitions.iter().all(has_it)
    }

    /// Why a seed has not said what it serves.
    pub fn absences(&self, seed: Option<&str>) -> Vec<SeedCoverage> {
        let selection = Selection {
            seed: seed.map(String::from),
            ..Selection::default()
        };
        let silent = self
            .members_for(&selection)
            .into_iter()
            .filter(|member| member.state.lock().catalog.is_none());
        silent.filter_map(|member| member.absence(&selection)).collect()
    }

    pub(crate) fn members_for(&self, selection: &Selection) -> Vec<Arc<Member>> {
        let mut members = match selection.only_seed() {
            Some(seed) => Vec::from_iter(self.member(seed)),
            None => self.members(),
        };
        members.retain(|member| selection.may_match_on(&member.described.lock()));
        members
    }
}

impl MemberState {
    fn has_at_another_version(&self, resource: &Resource) -> bool {
        let is_cached = self.resources.iter().any(|cached| {
            let held = cached.collection.resource();
            is_same_kind(held, resource) && held.version != resource.version && !cached.on_demand
        });
        is_cached && self.catalog.as_ref().is_some_and(|catalog| serves(catalog, resource))
    }
}

impl Member {
    /// Why nothing is known of it. None if it is leaving, or is asleep and was not asked for by name.
    pub(crate) fn absence(&self, selection: &Selection) -> Option<SeedCoverage> {
        let name = self.handle.name();
        let description = self.handle.description();
        if description.is_asleep() && selection.only_seed().is_none() {
            return None;
        }
        Some(match (self.handle.phase(), description.unready_reason()) {
            ((Phase::Stopping, _), _) => return None,
            ((Phase::Queued, _), _) => SeedCoverage::new(name, State::Loading, "queued to connect"),
            ((Phase::Connecting, _), _) if Instant::now() < self.end_of_grace() => {
                SeedCoverage::new(name, State::Loading, "still connecting")
            }
            ((Phase::Connecting, _), _) => SeedCoverage::new(name, State::Missing, "still connecting"),
            ((Phase::Unreachable | Phase::Waiting, reason), _) => SeedCoverage::new(name, State::Missing, reason),
            (_, Some(reason)) if self.handle.connection().is_some() => SeedCoverage::new(name, State::Missing, reason),
            _ => SeedCoverage::new(name, State::Loading, "still loading"),
        })
    }
}

/// Whether a seed is known to have no such objects at any version.
pub(crate) fn lacks(catalog: &Catalog, resource: &Resource) -> bool {
    catalog.find(&resource.group, None, &resource.plural) == Served::No
}

pub(crate) fn serves(catalog: &Catalog, resource: &Resource) -> bool {
    let found = catalog.find(&resource.group, Some(&resource.version), &resource.plural);
    matches!(found, Served::Yes(found) if is_same(found, resource))
}

/// A seed that is known not to serve a resource has none of its objects, which is no gap.
pub(crate) fn unserved(seed: &str, catalog: &Catalog, resource: &Resource) -> SeedCoverage {
    let name = resource.qualified_name();
    let reason = match catalog.find(&resource.group, None, &resource.plural) {
        Served::No => return SeedCoverage::new(seed, State::Current, ""),
        Served::Unknown => catalog.problem().unwrap_or_default(),
        Served::Yes(theirs) if theirs.namespaced != resource.namespaced => {
            format!(
                "its {name} are {}",
                if theirs.namespaced {
                    "namespaced"
                } else {
                    "cluster-scoped"
                }
            )
        }
        Served::Yes(theirs) if theirs.version != resource.version => {
            format!("it has {name} at version {}, not {}", theirs.version, resource.version)
        }
        Served::Yes(_) => format!("its {name} cannot be watched"),
    };
    SeedCoverage::new(seed, State::Missing, reason)
}

fn staleness(seed: &str, parts: &[&Part], is_current: bool) -> Option<SeedCoverage> {
    let worst = parts
        .iter()
        .filter(|part| !part.is_live())
        .min_by_key(|part| part.failure.is_some())?;
    let Some(failure) = &worst.failure else {
        return Some(SeedCoverage::new(seed, State::Loading, "still loading"));
    };
    let state = if worst.is_listed() {
        let age_seconds = failure.since.instant.elapsed().as_secs();
        State::Stale { age_seconds }
    } else if is_current {
        State::Missing
    } else {
        // A worker that has yet to see the latest desired caches may be about to try this namespace on its own.
        State::Loading
    };
    Some(SeedCoverage {
        code: failure.code,
        ..SeedCoverage::new(seed, state, &failure.reason)
    })
}
