//! Which seeds there are.

use anyhow::{bail, ensure};
use seedlet_fleet_store::{SEED_LABEL, SEED_LABEL_PREFIX};
use seedlet_text::status_code;
use seedlet_watch::Selector;
use serde::Deserialize;
use serde_json::Value;

use super::{
    gaps::Gaps,
    json::text,
    list::{Metadata, query_string},
};
use crate::Client;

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

#[derive(Deserialize)]
struct Roster {
    metadata: Metadata,
    items: Vec<Value>,
}

impl Seed {
    /// Whether it has no API server on purpose, and so nothing to miss.
    pub fn is_asleep(&self) -> bool {
        self.object["status"]["asleep"] == true
    }

    fn is_connected(&self) -> bool {
        matches!(&*self.phase, "Running" | "Degraded" | "Stopping")
    }
}

/// Those that a selector chooses. The ones that are not connected are gaps.
pub async fn read(client: &Client, selector: &Selector, gaps: &Gaps) -> anyhow::Result<Vec<Seed>> {
    let query = query_string(&[("labelSelector", &about_seeds(selector)), ("includeCoverage", "true")]);
    let request = http::Request::get(format!("/apis/fleet.seedlet.dev/v1/seeds?{query}"));
    let roster: Roster = match client.send(request).await {
        Err(error) if status_code(error.as_ref()) == Some(404) => bail!("this server is not a seedlet fleet"),
        answer => serde_json::from_slice(&answer?)?,
    };
    gaps.note_coverage("seeds", roster.metadata.coverage()?);
    let describe = |object: Value| Seed {
        name: text(&object["metadata"]["name"]).into(),
        phase: text(&object["status"]["phase"]).into(),
        reason: text(&object["status"]["reason"]).into(),
        object,
    };
    let seeds = Vec::from_iter(roster.items.into_iter().map(describe));
    ensure!(!seeds.is_empty(), "there is none, or none that the selector matches");
    for seed in seeds.iter().filter(|seed| !seed.is_asleep() && !seed.is_connected()) {
        let reason = format!("seed {} is {}: {}", seed.name, seed.phase, seed.reason);
        gaps.note(Some(&seed.name), reason.trim_end_matches([':', ' ']));
    }
    Ok(seeds)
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
        key == SEED_LABEL || key.starts_with(SEED_LABEL_PREFIX)
    };
    selector
        .to_string()
        .split(ends_a_term)
        .filter(is_about_seeds)
        .collect::<Vec<_>>()
        .join(",")
}
