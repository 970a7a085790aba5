//! Each seed's findings, one by one, for a caller that compares two looks.

use serde::{Deserialize, Serialize};

use super::{Cause, Severity, folding::Entry};

/// One cause or effect, of one owner on one seed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sighting {
    /// Where.
    pub seed: String,
    /// Empty outside any.
    pub namespace: String,
    /// Such as `Deployment/cart`.
    pub owner: String,
    /// What is wrong.
    pub cause: Cause,
    /// False while it is within its grace period.
    pub is_due: bool,
    /// How bad it is.
    pub severity: Severity,
    /// How many Pods of the owner are not ready, if it is a workload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unready: Option<u64>,
    /// The seed's own text.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

impl Sighting {
    pub(super) fn all(entry: &Entry, is_due: bool) -> impl Iterator<Item = Self> {
        entry.findings().map(move |finding| Self {
            seed: entry.seed.clone(),
            namespace: finding.key.namespace.clone(),
            // All Nodes have one owner.
            owner: match finding.owner.as_str() {
                "Nodes" => format!("Node/{}", finding.key.name),
                owner => owner.into(),
            },
            cause: finding.symptom.cause,
            is_due,
            severity: finding.symptom.severity,
            unready: finding.impact.map(|(ready, wanted)| wanted.saturating_sub(ready)),
            reason: finding.symptom.reason.clone(),
        })
    }

    /// Whether both are about one owner.
    pub fn shares_its_owner(&self, other: &Self) -> bool {
        (&self.seed, &self.namespace, &self.owner) == (&other.seed, &other.namespace, &other.owner)
    }

    /// Whether it is no news beside an earlier one. A broken workload shows different sides from look to look.
    pub fn is_covered_by(&self, earlier: &Self) -> bool {
        use Cause::{Crashing, NeverReady, OutOfMemory, RolloutStuck, ShortOfReplicas};
        let is_alike = match (self.cause, earlier.cause) {
            (NeverReady | RolloutStuck | ShortOfReplicas, _) | (Crashing | OutOfMemory, Crashing | OutOfMemory) => true,
            (cause, before) => cause == before,
        };
        self.shares_its_owner(earlier) && is_alike && self.severity >= earlier.severity
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_cause_or_an_outage_is_news() {
        let of = |cause, severity| Sighting {
            seed: "a".into(),
            namespace: "shop".into(),
            owner: "Deployment/cart".into(),
            cause,
            is_due: true,
            severity,
            unready: None,
            reason: String::new(),
        };
        let earlier = of(Cause::Crashing, Severity::Warning);
        assert!(of(Cause::NeverReady, Severity::Warning).is_covered_by(&earlier));
        assert!(!of(Cause::CannotPull, Severity::Warning).is_covered_by(&earlier));
        assert!(!of(Cause::Crashing, Severity::Critical).is_covered_by(&earlier));
    }
}
