//! What has become of each seed.

use seedlet_questions::problems::Sighting;
use serde::Serialize;

use super::{preview::Change, spool::Text};
use crate::commands::terminal::{BAD, DOUBTFUL, GOOD, count, paint};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Failed,
    /// The command has succeeded, and the gate is closed.
    Unhealthy,
    /// An earlier run has started it, and not seen its end.
    Unknown,
    NotReached,
    /// It was not started, after a failure or Ctrl-C, or since it is an alias.
    Skipped,
}

#[derive(Serialize)]
pub struct SeedResult {
    pub seed: String,
    pub outcome: Outcome,
    pub exit_code: Option<u8>,
    pub reason: Option<String>,
    /// The seed on which the command has run in its place.
    alias_of: Option<String>,
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wave: Option<usize>,
    /// Whether a write has reached it, or may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub new_problems: Vec<Sighting>,
    /// Whether it is left out on purpose.
    #[serde(skip)]
    pub is_excused: bool,
    /// Whether the command was ended before its own end.
    #[serde(skip)]
    pub was_stopped: bool,
    #[serde(skip)]
    pub preview: Vec<Change>,
    #[serde(skip)]
    pub stdout: Text,
    #[serde(skip)]
    pub stderr: Text,
}

impl SeedResult {
    pub fn skipped(seed: &str) -> Self {
        Self {
            seed: seed.into(),
            outcome: Outcome::Skipped,
            exit_code: None,
            reason: None,
            alias_of: None,
            stdout: Text::default(),
            stderr: Text::default(),
            truncated: false,
            wave: None,
            changed: None,
            new_problems: Vec::new(),
            is_excused: false,
            was_stopped: false,
            preview: Vec::new(),
        }
    }

    pub fn end(&mut self, outcome: Outcome, reason: String) {
        self.outcome = outcome;
        self.reason = Some(reason);
    }

    pub fn skip_as_alias_of(&mut self, first: String) {
        self.end(Outcome::Skipped, format!("the same cluster and namespace as {first}"));
        self.alias_of = Some(first);
        self.is_excused = true;
    }

    pub fn is_well(&self) -> bool {
        self.outcome == Outcome::Succeeded || self.is_excused
    }
}

/// `3 seeds: 2 succeeded, 1 failed (eu-1).`
pub fn tally(results: &[SeedResult]) -> String {
    let kinds = [
        (Outcome::Succeeded, "succeeded", GOOD),
        (Outcome::Failed, "failed", BAD),
        (Outcome::Unhealthy, "unhealthy", BAD),
        (Outcome::Unknown, "unknown", BAD),
        (Outcome::NotReached, "not reached", BAD),
        (Outcome::Skipped, "skipped", DOUBTFUL),
    ];
    let mut parts = Vec::new();
    for (outcome, words, style) in kinds {
        let names: Vec<_> = results
            .iter()
            .filter(|one| one.outcome == outcome)
            .map(|one| one.seed.as_str())
            .collect();
        let part = paint(style, format!("{} {words}", names.len()));
        match outcome {
            _ if names.is_empty() => {}
            Outcome::Succeeded => parts.push(part),
            _ => parts.push(format!("{part} ({})", names.join(", "))),
        }
    }
    format!("{}: {}.", count(results.len(), "seed"), parts.join(", "))
}

/// None unless the writes were followed.
pub fn who_was_changed(results: &[SeedResult]) -> Option<String> {
    let names = |wanted| {
        let chosen = results
            .iter()
            .filter(|one| one.changed == Some(wanted) && one.alias_of.is_none());
        let names = Vec::from_iter(chosen.map(|one| one.seed.as_str())).join(", ");
        if names.is_empty() { "none".into() } else { names }
    };
    let is_known = results.iter().any(|one| one.changed.is_some());
    is_known.then(|| format!("Changed: {}. Not changed: {}.", names(true), names(false)))
}
