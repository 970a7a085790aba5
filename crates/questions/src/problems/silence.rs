//! Problems that are known, and not to be shown until a date.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use wildmatch::WildMatch;

use super::{Cause, clock::Clock, facts::Finding, folding::Entry};

/// It covers the problems that match all that it names. `*` and `?` are wildcards.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Silence {
    /// What is wrong.
    pub cause: Option<Cause>,
    /// The name of a seed.
    pub seed: Option<String>,
    /// That of the owner.
    pub namespace: Option<String>,
    /// Such as `Deployment/cart`.
    pub owner: Option<String>,
    /// When it ends. A date means the end of that day, in UTC.
    #[serde(deserialize_with = "end")]
    pub until: Timestamp,
    /// For whoever reads the file.
    pub comment: Option<String>,
}

/// Takes a text, or a TOML date, which comes as a table of one text.
fn end<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let inner = value.as_object().and_then(|table| table.values().next());
    let text = inner.unwrap_or(&value).as_str().unwrap_or_default();
    let in_utc = || {
        let time: DateTime = text.parse().ok()?;
        let time = if text.contains(':') {
            time
        } else {
            time.tomorrow().ok()?
        };
        TimeZone::UTC.to_timestamp(time).ok()
    };
    let end = text.parse().ok().or_else(in_utc);
    end.ok_or_else(|| de::Error::custom("expected a date such as 2027-01-31, or a time such as 2027-01-31T18:00:00Z"))
}

impl Silence {
    /// Whether it would cover every problem.
    pub fn names_nothing(&self) -> bool {
        self.cause.is_none() && self.seed.is_none() && self.namespace.is_none() && self.owner.is_none()
    }

    fn covers(&self, seed: &str, finding: &Finding, owner: &str) -> bool {
        self.cause.is_none_or(|cause| cause == finding.symptom.cause)
            && fits(self.seed.as_deref(), seed)
            && self.reaches(finding)
            && fits(self.owner.as_deref(), owner)
    }

    fn reaches(&self, finding: &Finding) -> bool {
        fits(self.namespace.as_deref(), &finding.key.namespace)
    }
}

fn fits(pattern: Option<&str>, name: &str) -> bool {
    pattern.is_none_or(|pattern| WildMatch::new_case_insensitive(pattern).matches(name))
}

/// Returns the entries to show, and the silenced ones. The silence of a cause covers its effects within its namespace.
pub fn apply(entries: Vec<Entry>, silences: &[Silence], clock: &Clock) -> (Vec<Entry>, Vec<Entry>) {
    let silences = Vec::from_iter(silences.iter().filter(|silence| !clock.has_passed(silence.until)));
    let (mut shown, mut silenced) = (Vec::new(), Vec::new());
    for Entry {
        seed,
        cause,
        mut effects,
    } in entries
    {
        let alone = |cause| Entry {
            seed: seed.clone(),
            cause,
            effects: Vec::new(),
        };
        let covering =
            |finding: &Finding, owner: &str| silences.iter().find(|silence| silence.covers(&seed, finding, owner));
        let covered = Vec::from_iter(effects.extract_if(.., |effect| covering(effect, &effect.owner).is_some()));
        // A cause such as a missing Secret is a problem only of those that need it.
        let by_its_witness = covering(&cause, &cause.subject.owner).filter(|_| effects.is_empty());
        if let Some(silence) = covering(&cause, &cause.owner).or(by_its_witness) {
            let beyond = effects.into_iter().filter(|effect| !silence.reaches(effect));
            shown.extend(beyond.map(alone));
            silenced.push(alone(cause));
        } else {
            silenced.extend(covered.into_iter().map(alone));
            shown.push(Entry {
                effects,
                ..alone(cause)
            });
        }
    }
    (shown, silenced)
}
