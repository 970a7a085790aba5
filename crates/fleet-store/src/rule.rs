//! What to cache.

use std::collections::BTreeSet;

use seedlet_client_map::discovery::Resource;
use seedlet_supervisor::Seed;
use seedlet_watch::{Query, Selector};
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
    /// Whether Secrets, and the Gardener kinds that hold key material, keep it.
    #[serde(default)]
    pub secret_values: bool,
}

impl Rule {
    /// All objects of a resource, whole, on all seeds.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// Whether it holds on this seed.
    pub fn applies_to(&self, seed: &Seed) -> bool {
        self.seed_selector.matches(seed.labels())
            && (self.seeds.is_empty()
                || self
                    .seeds
                    .iter()
                    .any(|pattern| WildMatch::new(pattern).matches(seed.name())))
    }

    /// What to watch of a resource: the namespaces that both the rule and the seed allow.
    pub(crate) fn scopes(&self, resource: &Resource, seed: &Seed) -> BTreeSet<Scope> {
        let mut namespaces = match (&self.namespaces[..], seed.namespaces()) {
            _ if !resource.namespaced => return [Scope::All].into(),
            ([], []) => return [Scope::All].into(),
            ([], of_the_seed) => of_the_seed.to_vec(),
            (ours, _) => ours.to_vec(),
        };
        if !seed.namespaces().is_empty() {
            namespaces.retain(|namespace| seed.namespaces().contains(namespace));
        }
        namespaces.into_iter().map(Scope::Namespace).collect()
    }

    /// What it leaves out of a resource's objects in one namespace, or in all, in words.
    pub fn omission(&self, resource: &Resource, namespace: Option<&str>) -> Option<String> {
        let has_the_namespace = self.namespaces.iter().any(|name| Some(&**name) == namespace);
        let limit = if resource.namespaced && !self.namespaces.is_empty() && !has_the_namespace {
            format!("the namespaces {}", self.namespaces.join(", "))
        } else if !self.selector.is_empty() {
            format!("the labels {}", self.selector)
        } else if !self.field_selector.is_empty() {
            format!("the fields {}", self.field_selector)
        } else {
            return None;
        };
        Some(format!("fleet.resources takes only {limit}"))
    }

    pub(crate) fn query(&self, resource: &Resource, namespace: Option<&str>) -> Query {
        let query = Query::new(resource.api_resource()).namespace(namespace.unwrap_or_default());
        query.labels(&self.selector).fields(&self.field_selector).tables()
    }

    fn hides_more_than(&self, other: &Self) -> bool {
        (other.secret_values && !self.secret_values) || self.prune.iter().any(|path| !other.prune.contains(path))
    }

    /// Whether it certainly selects all that `other` does.
    fn covers(&self, other: &Self) -> bool {
        let includes = |ours: &[String], theirs: &[String]| {
            ours.is_empty() || (!theirs.is_empty() && theirs.iter().all(|name| ours.contains(name)))
        };
        includes(&self.seeds, &other.seeds)
            && includes(&self.namespaces, &other.namespaces)
            && (self.seed_selector.is_empty() || self.seed_selector == other.seed_selector)
            && (self.selector.is_empty() || self.selector == other.selector)
            && (self.field_selector.is_empty() || self.field_selector == other.field_selector)
    }

    /// Whether a watch made for `other` serves this rule too.
    pub(crate) fn watches_like(&self, other: &Self) -> bool {
        (&self.selector, &self.field_selector, &self.prune, self.secret_values)
            == (
                &other.selector,
                &other.field_selector,
                &other.prune,
                other.secret_values,
            )
    }
}

/// What one watch covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    All,
    Namespace(String),
}

impl Scope {
    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::All => None,
            Self::Namespace(name) => Some(name),
        }
    }
}

/// Whether something that the `old` rules for a resource showed is hidden by the `new` ones. Both are in order.
pub(crate) fn hide_more(old: &[&Rule], new: &[&Rule]) -> bool {
    old.iter().enumerate().any(|(place, shown)| {
        // A rule that came first before takes nothing over now.
        for successor in new.iter().filter(|rule| !old[..place].contains(rule)) {
            if successor.hides_more_than(shown) {
                return true;
            }
            if successor.covers(shown) {
                return false;
            }
        }
        shown.secret_values
    })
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

/// The names in a dotted path. `\.` is a dot within a name.
pub fn split_path(path: &str) -> Vec<String> {
    let protected = path.replace("\\.", "\0");
    protected.split('.').map(|name| name.replace('\0', ".")).collect()
}

impl std::str::FromStr for FieldPath {
    type Err = FieldPathError;

    fn from_str(text: &str) -> Result<Self, FieldPathError> {
        let names = split_path(text);
        if names.iter().any(|name| name.is_empty() || name.contains(['[', '*'])) {
            return Err(FieldPathError(format!(
                "{text:?} is not a path like metadata.managedFields or spec.containers.env"
            )));
        }
        if ["metadata", "metadata.name", "metadata.namespace", "metadata.uid"].contains(&text) {
            return Err(FieldPathError(format!(
                "{text} identifies an object and cannot be pruned"
            )));
        }
        Ok(Self(names))
    }
}

impl From<FieldPath> for String {
    fn from(path: FieldPath) -> Self {
        Vec::from_iter(path.0.iter().map(|name| name.replace('.', "\\."))).join(".")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_withdrawn_whenever_their_rule_loses_ground() {
        let plain = Rule::new("secrets");
        let all = Rule {
            secret_values: true,
            ..plain.clone()
        };
        let of_one_seed = Rule {
            seeds: vec!["a".into()],
            ..all.clone()
        };
        let of_one_namespace = Rule {
            namespaces: vec!["n".into()],
            ..all.clone()
        };
        let pruned = Rule {
            prune: vec!["type".parse().unwrap()],
            ..plain.clone()
        };
        let cases: [(&[&Rule], &[&Rule], bool); 10] = [
            (&[&of_one_seed, &plain], &[&plain], true),
            (&[&of_one_seed, &plain], &[&plain, &of_one_seed], true),
            (&[&all], &[&of_one_seed], true),
            (&[&all], &[&of_one_namespace], true),
            (&[&plain, &pruned], &[&pruned], true),
            (&[&of_one_seed, &plain], &[&of_one_seed, &plain], false),
            (&[&pruned, &of_one_seed], &[&pruned, &of_one_seed], false),
            (&[&of_one_seed], &[&of_one_seed, &plain], false),
            (&[&of_one_namespace], &[&all], false),
            (&[&pruned], &[&all], false),
        ];
        for (number, (old, new, expected)) in cases.into_iter().enumerate() {
            assert_eq!(hide_more(old, new), expected, "case {number}");
        }
    }
}
