//! What to cache.

use seedlet_client_map::Selector;
use seedlet_supervisor::Seed;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// One resource to cache, and how. Where several rules name a resource, the first that applies to a seed holds there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rule {
    /// As kubectl names it: `pods`, `deploy`, `deployments.apps` or `widgets.v1.example.com`.
    pub name: String,
    /// Seed names, with `*` and `?` as wildcards. None means all.
    #[serde(default)]
    pub seeds: Vec<String>,
    /// Only seeds with these inventory labels.
    #[serde(default)]
    pub seed_selector: Selector,
    /// Namespaces, each watched on its own. None means all.
    #[serde(default)]
    pub namespaces: Vec<String>,
    /// Only objects with these labels.
    #[serde(default)]
    pub selector: Selector,
    /// Only objects that match this field selector, as the seed understands it.
    #[serde(default)]
    pub field_selector: String,
    /// Fields to leave out.
    #[serde(default)]
    pub prune: Vec<FieldPath>,
    /// Whether Secrets keep their values.
    #[serde(default)]
    pub secret_values: bool,
}

impl Rule {
    /// All objects of a resource, whole, on all seeds.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Whether it holds on this seed.
    pub fn applies_to(&self, seed: &Seed) -> bool {
        self.seed_selector.matches(seed.labels())
            && (self.seeds.is_empty() || self.seeds.iter().any(|pattern| WildMatch::new(pattern).matches(seed.name())))
    }

    pub(crate) fn hides_more_than(&self, other: &Self) -> bool {
        (other.secret_values && !self.secret_values) || self.prune.iter().any(|path| !other.prune.contains(path))
    }

    /// Whether a watch made for `other` serves this rule too.
    pub(crate) fn watches_like(&self, other: &Self) -> bool {
        (&self.selector, &self.field_selector, &self.prune, self.secret_values)
            == (&other.selector, &other.field_selector, &other.prune, other.secret_values)
    }
}

/// A field such as `spec.containers.env`. It passes through lists, and `\.` is a dot within a name.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct FieldPath(pub(crate) Vec<String>);

/// Why a text is not a [`FieldPath`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct FieldPathError(String);

impl TryFrom<String> for FieldPath {
    type Error = FieldPathError;

    fn try_from(text: String) -> Result<Self, FieldPathError> {
        text.parse()
    }
}

impl std::str::FromStr for FieldPath {
    type Err = FieldPathError;

    fn from_str(text: &str) -> Result<Self, FieldPathError> {
        let names: Vec<_> = text.replace("\\.", "\0").split('.').map(|name| name.replace('\0', ".")).collect();
        if names.iter().any(|name| name.is_empty() || name.contains(['[', '*'])) {
            return Err(FieldPathError(format!(
                "{text:?} is not a path like metadata.managedFields or spec.containers.env"
            )));
        }
        if ["metadata", "metadata.name", "metadata.namespace", "metadata.uid"].contains(&text) {
            return Err(FieldPathError(format!("{text} identifies an object and cannot be pruned")));
        }
        Ok(Self(names))
    }
}

impl From<FieldPath> for String {
    fn from(path: FieldPath) -> Self {
        Vec::from_iter(path.0.iter().map(|name| name.replace('.', "\\."))).join(".")
    }
}
