//! How much of the fleet an answer covers, and which seeds it lacks.

use std::{fmt, sync::Arc, time::Duration};

use seedlet_client_map::discovery::{Catalog, Resource, Served};
use seedlet_supervisor::status::Phase;

use crate::{
    Collection, Selection, Store,
    cells::Columns,
    member::{Member, MemberState, Part, is_same, is_same_kind},
};

/// Nobody waits longer than this for a seed that has yet to answer at all.
const CONNECTING_GRACE: Duration = Duration::from_secs(2);

/// A seed whose part of an answer is missing or out of date.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The seed's name.
    pub seed: String,
    /// How old its objects are, if it has ever been listed.
    pub age: Option<Duration>,
    /// Why.
    pub reason: String,
    /// Whether it is only a matter of waiting for a list.
    pub loading: bool,
    /// The HTTP status, if the seed refused.
    pub code: Option<u16>,
    is_partial: bool,
}

impl Gap {
    pub(crate) fn missing(seed: &str, reason: impl Into<String>) -> Self {
        Self {
            seed: seed.into(),
            age: None,
            reason: reason.into(),
            loading: false,
            code: None,
            is_partial: false,
        }
    }

    pub(crate) fn refused(self, code: Option<u16>) -> Self {
        Self { code, ..self }
    }

    /// A seed that has answered, but not with all that the reader wants.
    pub fn partial(seed: &str, reason: &str) -> Self {
        Self {
            is_partial: true,
            ..Self::missing(seed, reason)
        }
    }

    fn loading(seed: &str) -> Self {
        Self {
            loading: true,
            ..Self::missing(seed, "still loading")
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, reason, .. } = self;
        match self.age {
            Some(age) => write!(f, "seed {seed} is stale, its data is {}s old: {reason}", age.as_secs()),
            None if self.is_partial => write!(f, "seed {seed} is missing in part from this answer: {reason}"),
            None => write!(f, "seed {seed} is missing from this answer: {reason}"),
        }
    }
}

/// What the seeds have contributed to an answer.
#[derive(Default)]
pub struct Coverage {
    /// Those whose share is missing or out of date.
    pub gaps: Vec<Gap>,
    /// Whether any seed's share is there, however old.
    pub is_answered: bool,
    /// Whether a seed serves the resource at this version, and is cached at another.
    pub lacks_the_version: bool,
    /// The distinct columns of those that have answered.
    pub columns: Vec<Columns>,
    /// Those that have answered without a Table.
    pub without_table: Vec<String>,
}

impl Coverage {
    pub(crate) fn add(&mut self, seed: &str, part: &Part) {
        let Some(columns) = &part.columns else { return };
        self.is_answered = true;
        if !self.columns.iter().any(|known| Arc::ptr_eq(known, columns)) {
            self.columns.push(columns.clone());
        }
        if !part.has_table && self.without_table.last().is_none_or(|last| last != seed) {
            self.without_table.push(seed.into());
        }
        if part.repeats_a_name && self.gaps.last().is_none_or(|last| last.seed != seed) {
            self.gaps.push(Gap::partial(
                seed,
                "it has several objects of one name, and one of each is shown",
            ));
        }
    }
}

impl Store {
    /// The seeds whose share of a selection is missing or out of date.
    pub fn gaps(&self, collection: &Collection, selection: &Selection) -> Vec<Gap> {
        self.coverage(collection.resource(), selection).gaps
    }

    /// What the seeds have contributed to a selection.
    pub fn coverage(&self, resource: &Resource, selection: &Selection) -> Coverage {
        let desired = self.0.desired.borrow();
        let rules = desired
            .all()
            .map(|(rule, _)| rule)
            .filter(|rule| resource.answers_to(&rule.name));
        let rules: Vec<_> = rules.cloned().collect();
        let generation = desired.generation;
        drop(desired);

        let mut coverage = Coverage::default();
        for member in self.members_for(selection) {
            let state = member.state.lock();
            let is_current = state.generation == Some(generation);
            if let Some(holding) = state.holding_of(resource) {
                let parts = holding.parts_for(selection.namespace.as_deref());
                coverage
                    .gaps
                    .extend(staleness(member.handle.name(), &parts, is_current));
                for part in parts {
                    coverage.add(member.handle.name(), part);
                }
                continue;
            }
            let seed = member.handle.description();
            let is_dropped = self.settings().drop_unready && seed.unready_reason().is_some();
            if is_dropped && selection.seed.is_none() {
                continue;
            }
            coverage.lacks_the_version |= state.has_at_another_version(resource);
            if rules.iter().any(|rule| rule.applies_to(&seed)) {
                coverage.gaps.extend(match &state.catalog {
                    Some(catalog) if is_current => unserved(seed.name(), catalog, resource),
                    _ => member.absence(selection),
                });
            }
        }
        coverage
    }

    /// Whether every seed of a selection has a CRD that makes this field selectable.
    pub fn is_selectable(&self, resource: &Resource, selection: &Selection, field: &str) -> bool {
        let definition = |member: &Arc<Member>| Some(member.state.lock().holding_of(resource)?.definition.clone());
        let definitions: Vec<_> = self.members_for(selection).iter().filter_map(definition).collect();
        let has_it = |definition: &Option<Arc<crate::Definition>>| {
            definition
                .as_ref()
                .is_some_and(|definition| definition.selectable_fields.iter().any(|known| known == field))
        };
        !definitions.is_empty() && definitions.iter().all(has_it)
    }

    /// Why a seed has not said what it serves.
    pub fn absences(&self, seed: Option<&str>) -> Vec<Gap> {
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
        let is_cached = self.holdings.iter().any(|holding| {
            let held = holding.collection.resource();
            is_same_kind(held, resource) && held.version != resource.version && !holding.on_demand
        });
        is_cached && self.catalog.as_ref().is_some_and(|catalog| serves(catalog, resource))
    }
}

impl Member {
    /// Why nothing is known of it. None if it is leaving, or is asleep and was not asked for by name.
    pub(crate) fn absence(&self, selection: &Selection) -> Option<Gap> {
        let name = self.handle.name();
        let description = self.handle.description();
        if description.is_asleep() && selection.only_seed().is_none() {
            return None;
        }
        Some(match (self.handle.phase(), description.unready_reason()) {
            ((Phase::Stopping, _), _) => return None,
            ((Phase::Connecting, _), _) => Gap {
                loading: self.joined.instant.elapsed() < CONNECTING_GRACE,
                ..Gap::missing(name, "still connecting")
            },
            ((Phase::Unreachable | Phase::Waiting, reason), _) => Gap::missing(name, reason),
            (_, Some(reason)) if self.handle.connection().is_some() => Gap::missing(name, reason),
            _ => Gap::loading(name),
        })
    }
}

pub(crate) fn serves(catalog: &Catalog, resource: &Resource) -> bool {
    let found = catalog.find(&resource.group, Some(&resource.version), &resource.plural);
    matches!(found, Served::Yes(found) if is_same(found, resource))
}

/// A seed that is known not to serve a resource has none of its objects, which is no gap.
pub(crate) fn unserved(seed: &str, catalog: &Catalog, resource: &Resource) -> Option<Gap> {
    let name = resource.qualified_name();
    let reason = match catalog.find(&resource.group, None, &resource.plural) {
        Served::No => return None,
        Served::Unknown => catalog.problem()?,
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
    Some(Gap::missing(seed, reason))
}

fn staleness(seed: &str, parts: &[&Part], is_current: bool) -> Option<Gap> {
    let worst = parts
        .iter()
        .filter(|part| !part.is_live())
        .min_by_key(|part| part.failure.is_some())?;
    let Some(failure) = &worst.failure else {
        return Some(Gap::loading(seed));
    };
    Some(Gap {
        age: worst.is_listed().then(|| failure.since.instant.elapsed()),
        // A worker that has yet to see the latest desired caches may be about to try this namespace on its own.
        loading: !is_current && !worst.is_listed(),
        code: failure.code,
        ..Gap::missing(seed, &failure.reason)
    })
}
