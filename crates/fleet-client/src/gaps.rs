//! Which seeds there are, and which of them an answer lacks.

use anyhow::{bail, ensure};
use http::{HeaderMap, header};
use seedlet_text::{printable, status_code};
use seedlet_watch::Selector;
use serde::Serialize;
use serde_json::Value;

use crate::{Fleet, ROSTER_GROUP, SEED_LABEL, items, list::query_string, text};

/// The fleet names no more seeds than this in Warnings of their own.
pub const SEEDS_IN_WARNINGS: usize = 8;

/// The one Warning that does not mean that something is missing.
const ABOUT_TWINS: &str = "some names exist on several seeds";

/// One seed, as the fleet sees it.
#[derive(Clone)]
pub struct Seed {
    /// Its name.
    pub name: String,
    /// Such as `Running`.
    pub phase: String,
    /// Why it is in that phase, or why it is stale.
    pub reason: String,
    /// Its whole object, a `seeds.fleet.seedlet.dev`.
    pub object: Value,
}

/// Something that an answer lacks, or has only in an old state.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Gap {
    /// None if it is not one seed's fault.
    pub seed: Option<String>,
    /// One printable line.
    pub reason: String,
}

impl Seed {
    /// Whether it has no API server on purpose, and so nothing to miss.
    pub fn is_asleep(&self) -> bool {
        self.object["status"]["asleep"] == true
    }

    pub(crate) fn gap(&self) -> Option<Gap> {
        if self.is_asleep() || matches!(&*self.phase, "Running" | "Degraded" | "Stopping") {
            return None;
        }
        let reason = format!("seed {} is {}: {}", self.name, self.phase, self.reason);
        Some(Gap {
            seed: Some(self.name.clone()),
            reason: printable(reason.trim_end_matches([':', ' '])),
        })
    }
}

impl Fleet {
    /// What the answers so far lack, with each seed once.
    pub fn gaps(&self) -> Vec<Gap> {
        let mut gaps = self.gaps.lock().clone();
        gaps.sort();
        gaps
    }

    /// Adds a gap. A seed keeps its first, but for one which says that old objects of it are in the answer.
    pub fn note(&self, gap: Gap) {
        let mut gaps = self.gaps.lock();
        let is_known = |known: &Gap| *known == gap || (gap.seed.is_some() && known.seed == gap.seed);
        match gaps.iter().position(is_known) {
            Some(known) if gap.reason.contains(" is stale") => gaps[known] = gap,
            Some(_) => {}
            None => gaps.push(gap),
        }
    }

    /// Returns whether there were more seeds than Warnings.
    pub(crate) fn note_warnings(&self, headers: &HeaderMap, resource: &str) -> bool {
        let mut is_abridged = false;
        for warning in headers
            .get_all(header::WARNING)
            .iter()
            .filter_map(|value| value.to_str().ok())
        {
            let warning = warning.trim_start_matches("299 - ").trim_matches('"');
            let seed = warning.strip_prefix("seed ").and_then(|rest| rest.split(' ').next());
            if seed.is_none() && warning.contains(" more seeds are missing") {
                is_abridged = true;
            } else if !warning.starts_with(ABOUT_TWINS) {
                self.note(Gap {
                    seed: seed.map(String::from),
                    reason: printable(&format!("{resource}: {warning}")),
                });
            }
        }
        is_abridged
    }

    pub(crate) async fn read_seeds(&self) -> anyhow::Result<Vec<Seed>> {
        let query = query_string(&[("labelSelector", &about_seeds(&self.scope.selector))]);
        let request = http::Request::get(format!("/apis/{ROSTER_GROUP}/v1/seeds?{query}"));
        let (headers, body) = match self.send(request).await {
            Err(error) if status_code(error.as_ref()) == Some(404) => bail!("this server is not a seedlet fleet"),
            answer => answer?,
        };
        self.note_warnings(&headers, "seeds");
        let list: Value = serde_json::from_slice(&body)?;
        let describe = |object: &Value| Seed {
            name: text(&object["metadata"]["name"]).into(),
            phase: text(&object["status"]["phase"]).into(),
            reason: text(&object["status"]["reason"]).into(),
            object: object.clone(),
        };
        let seeds: Vec<_> = items(&list["items"]).map(describe).collect();
        ensure!(!seeds.is_empty(), "there is none, or none that the selector matches");
        Ok(seeds)
    }
}

/// The terms of a selector that choose seeds, and not objects.
fn about_seeds(selector: &Selector) -> String {
    let mut depth = 0;
    let ends_a_term = |character: char| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    let is_about_seeds = |term: &&str| {
        let key = term
            .trim_start_matches([' ', '!'])
            .split(['=', '!', ' '])
            .next()
            .unwrap_or_default();
        key == SEED_LABEL || key.starts_with("seed.seedlet.dev/")
    };
    selector
        .to_string()
        .split(ends_a_term)
        .filter(is_about_seeds)
        .collect::<Vec<_>>()
        .join(",")
}
