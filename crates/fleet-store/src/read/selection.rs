//! Which objects a reader wants.

use std::sync::Arc;

use seedlet_watch::Selector;

use crate::{Object, SEED_LABEL};

/// In a label selector, a key with this prefix tests a label of the object's seed: `seed.seedlet.dev/env=prod`.
pub const SEED_LABEL_PREFIX: &str = "seed.seedlet.dev/";

type Filter = Arc<dyn Fn(&Object) -> bool + Send + Sync>;

/// Which objects to read. The default is all of them.
#[derive(Clone, Default)]
pub struct Selection {
    pub(crate) seed: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) labels: Selector,
    pub(crate) seed_labels: Selector,
    pub(crate) filter: Option<Filter>,
}

impl Selection {
    /// Only those of one seed.
    pub fn seed(self, seed: impl Into<String>) -> Self {
        Self {
            seed: Some(seed.into()),
            ..self
        }
    }

    /// Only those in one namespace. The empty one holds the cluster-scoped objects.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ..self
        }
    }

    /// Only those of one name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Only those with these labels. See also [`SEED_LABEL`] and [`SEED_LABEL_PREFIX`].
    pub fn labels(self, mut labels: Selector) -> Self {
        Self {
            seed_labels: labels.split_off_prefixed(SEED_LABEL_PREFIX),
            labels,
            ..self
        }
    }

    /// Matches nothing once `is_abandoned` says so, and so ends a slow scan that nobody waits for.
    pub fn until(self, is_abandoned: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let filter = self.filter.clone();
        self.filter(move |object| !is_abandoned() && filter.as_ref().is_none_or(|filter| filter(object)))
    }

    /// Only those that pass a test, which is tried last and must depend on nothing but the object.
    pub fn filter(self, filter: impl Fn(&Object) -> bool + Send + Sync + 'static) -> Self {
        Self {
            filter: Some(Arc::new(filter)),
            ..self
        }
    }

    pub(crate) fn matches(&self, object: &Object) -> bool {
        let is = |wanted: &Option<String>, part: fn(&Object) -> &str| wanted.as_ref().is_none_or(|w| w == part(object));
        is(&self.seed, Object::seed)
            && is(&self.namespace, Object::namespace)
            && is(&self.name, Object::name)
            && self.labels.matches_with(|key| object.label(key))
            && (self.seed_labels.is_empty() || self.seed_labels.matches(&object.0.origin.seed_labels.read()))
            && self.filter.as_ref().is_none_or(|filter| filter(object))
    }

    /// The one seed that can match, if there is just one.
    pub(crate) fn only_seed(&self) -> Option<&str> {
        let by_label = || {
            self.labels
                .required_values()
                .find(|(key, values)| *key == SEED_LABEL && values.len() == 1)
        };
        self.seed
            .as_deref()
            .or_else(|| by_label().map(|(_, values)| values[0].as_str()))
    }

    pub(crate) fn may_match_on(&self, seed: &seedlet_supervisor::Seed) -> bool {
        self.seed.as_ref().is_none_or(|name| name == seed.name())
            && self.seed_labels.matches(seed.labels())
            && self.labels.allows(SEED_LABEL, seed.name())
    }

    /// What the key of every match starts with.
    pub(crate) fn key_prefix(&self) -> String {
        let within = |namespace| format!("{namespace}/{}", self.name.as_deref().unwrap_or_default());
        self.namespace.as_ref().map(within).unwrap_or_default()
    }
}
