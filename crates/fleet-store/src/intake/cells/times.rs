//! Which cells show a time, and which of the object's timestamps each one counts from.
//!
//! A server prints such a cell once, as text. Knowing the timestamp lets it advance.

use jiff::{SignedDuration, Timestamp};
use seedlet_client_map::discovery::Resource;
use seedlet_watch::TableColumn;

use super::Age;
use crate::storage::json::{leaves, members, text, values_at};

const CREATED: &str = "metadata.creationTimestamp";
/// How kube-apiserver describes a column of a CRD that has no description of its own.
const BY_PATH: &str = "Custom resource definition column (in JSONPath format): .";
/// A row is read a moment after it was printed, and by another clock.
const TOLERANCE: i64 = 5;

/// The built-in columns besides `Age` that show a time, each with the fields that it tries in turn.
const BUILT_IN: &[(&str, &str, &[&str])] = &[
    (
        "events",
        "Last Seen",
        &[
            "series.lastObservedTime",
            "lastTimestamp",
            "firstTimestamp",
            "eventTime",
        ],
    ),
    ("events", "First Seen", &["firstTimestamp", "eventTime"]),
    (
        "events.events.k8s.io",
        "Last Seen",
        &[
            "series.lastObservedTime",
            "deprecatedLastTimestamp",
            "deprecatedFirstTimestamp",
            "eventTime",
        ],
    ),
    (
        "events.events.k8s.io",
        "First Seen",
        &["deprecatedFirstTimestamp", "eventTime"],
    ),
    ("cronjobs.batch", "Last Schedule", &["status.lastScheduleTime"]),
];
const LAST_RESTARTS: [&str; 2] = [
    "status.containerStatuses.lastState.terminated.finishedAt",
    "status.initContainerStatuses.lastState.terminated.finishedAt",
];

/// Where the time in a column comes from.
#[derive(Debug, PartialEq, Eq)]
pub enum Clock {
    Creation,
    FirstOf(&'static [&'static str]),
    /// A Job's start, until it is complete.
    JobDuration,
    /// The last restart, in a cell such as `7 (5m ago)`.
    Restarts,
    /// One of the timestamps at this path.
    Within(String),
    /// Any of the object's timestamps.
    Unknown,
}

/// The fields that a CRD's column shows, without list indexes and filters, if its description says so.
pub fn path_of(column: &TableColumn) -> Option<String> {
    let mut depth = 0_usize;
    let outside_brackets = |c: &char| {
        depth += usize::from(*c == '[');
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(*c == ']'));
        is_outside
    };
    Some(
        column
            .description
            .strip_prefix(BY_PATH)?
            .chars()
            .filter(outside_brackets)
            .collect(),
    )
}

impl Clock {
    pub fn of(column: &TableColumn, resource: &Resource) -> Option<Self> {
        let resource = resource.qualified_name();
        if let Some((.., paths)) = BUILT_IN
            .iter()
            .find(|(kind, name, _)| *kind == resource && *name == column.name)
        {
            return Some(Self::FirstOf(paths));
        }
        match (
            resource.as_str(),
            column.name.as_str(),
            column.r#type.as_str(),
            path_of(column),
        ) {
            ("pods", "Restarts", ..) => Some(Self::Restarts),
            ("jobs.batch", "Duration", ..) => Some(Self::JobDuration),
            (_, _, "date", Some(path)) if path == CREATED => Some(Self::Creation),
            (_, _, "date", Some(path)) => Some(Self::Within(path)),
            (_, _, "date", None) => Some(Self::Unknown),
            (_, "Age", _, None) => Some(Self::Creation),
            _ => None,
        }
    }

    /// The moment that `shown` counts from, or none if it stands still. `created` spares the usual lookup.
    pub fn start(&self, shown: Age, object: &str, created: Option<Timestamp>) -> Option<Timestamp> {
        let at = |path: &str| Vec::from_iter(values_at(object, path).into_iter().filter_map(timestamp));
        let mut candidates = match self {
            Self::Creation => Vec::from_iter(created),
            Self::FirstOf(paths) => Vec::from_iter(paths.iter().find_map(|path| at(path).pop())),
            Self::JobDuration if !at("status.completionTime").is_empty() => return None,
            Self::JobDuration => at("status.startTime"),
            Self::Restarts => LAST_RESTARTS.into_iter().flat_map(at).collect(),
            Self::Within(path) => at(path),
            Self::Unknown if created.is_some_and(|at| distance(shown, at) == 0) => Vec::from_iter(created),
            Self::Unknown => created.into_iter().chain(all_timestamps(object)).collect(),
        };
        if *self == Self::Restarts {
            candidates.sort_by(|a, b| b.cmp(a));
        }
        // Where the object no longer has the field, the cell itself still tells roughly.
        let by_the_cell = || Timestamp::now().checked_sub(SignedDuration::from_secs(shown.0)).ok();
        match candidates.into_iter().min_by_key(|at| distance(shown, *at)) {
            None if shown.0 >= 0 => by_the_cell(),
            found => found,
        }
    }
}

pub fn timestamp(json: &str) -> Option<Timestamp> {
    text(json).parse().ok()
}

/// How many seconds a time is from any that would now print as `shown`.
fn distance(shown: Age, at: Timestamp) -> i64 {
    let age = Timestamp::now().duration_since(at).as_secs();
    let prints_alike = |age| Age::parse(&Age(age).to_string()) == Some(shown);
    let is_near = (age - shown.0).abs() <= TOLERANCE;
    if is_near || prints_alike(age) || prints_alike(age - TOLERANCE) {
        0
    } else {
        (age - shown.0).abs()
    }
}

fn all_timestamps(object: &str) -> Vec<Timestamp> {
    let parts = members(object).unwrap_or_default();
    let parts: Vec<_> = parts
        .iter()
        .filter(|(name, _)| name != "metadata")
        .map(|(_, value)| *value)
        .collect();
    leaves(&parts).iter().filter_map(|leaf| leaf.parse().ok()).collect()
}
