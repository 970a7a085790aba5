//! Which seeds a question is about.

use anyhow::{bail, ensure};
use seedlet_client_map::discovery::Catalog;
use seedlet_fleet_store::{Coverage, SEED_LABEL, SEED_LABEL_PREFIX};
use seedlet_text::status_code;
use seedlet_watch::Selector;
use serde::Deserialize;
use serde_json::Value;
use wildmatch::WildMatch;

use super::{
    json::text,
    list::{Detail, List, Metadata, query_string},
};
use crate::Client;

/// Which objects a question is about.
#[derive(Clone, Default)]
pub struct Scope {
    /// None for all.
    pub namespace: Option<String>,
    /// It may also choose seeds.
    pub selector: Selector,
    /// The names of seeds to leave out, with `*` and `?` as wildcards.
    pub exclude: Vec<String>,
    /// Whether a cluster counts once for each seed that leads to it, and not once in all.
    pub with_aliases: bool,
}

/// One seed, as the fleet sees it.
pub struct Seed {
    pub name: String,
    /// Its `seeds.fleet.seedlet.dev`. Null for a user who may not list those.
    pub object: Value,
}

/// The seeds that a scope selects, by name.
pub struct Seeds {
    pub chosen: Vec<Seed>,
    /// A label selector for just these.
    pub selector: String,
    /// What is wrong with the inventories.
    pub problems: Vec<String>,
    /// Which aliases are left out.
    pub notes: Vec<String>,
}

#[derive(Deserialize)]
struct Listed {
    metadata: Metadata,
    #[serde(default)]
    items: Vec<Value>,
}

impl Scope {
    /// Whether its selector chooses more than seeds.
    pub(crate) fn selects_objects(&self) -> bool {
        about_seeds(&self.selector) != self.selector.to_string()
    }
}

impl Seed {
    pub fn phase(&self) -> &str {
        text(&self.object["status"]["phase"])
    }

    /// Why it is in that phase, or why it is stale.
    pub fn reason(&self) -> &str {
        text(&self.object["status"]["reason"])
    }

    /// Whether it has no API server on purpose, and so nothing to miss.
    pub fn is_asleep(&self) -> bool {
        self.object["status"]["asleep"] == true
    }

    pub fn is_missing(&self) -> bool {
        !self.is_asleep() && matches!(self.phase(), "Queued" | "Connecting" | "Unreachable" | "Waiting")
    }
}

impl Seeds {
    pub async fn read(client: &Client, scope: &Scope, catalog: &Catalog) -> anyhow::Result<Self> {
        let selector = about_seeds(&scope.selector);
        let (all, coverage) = match from_the_roster(client, &selector).await {
            Err(error) if status_code(error.as_ref()) == Some(404) => bail!("this server is not a seedlet fleet"),
            Err(error) if status_code(error.as_ref()) == Some(403) => {
                from_any_list(client, scope, &selector, catalog).await?
            }
            listed => listed?,
        };
        for pattern in &scope.exclude {
            let is_matched = all.iter().any(|seed| WildMatch::new(pattern).matches(&seed.name));
            ensure!(is_matched, "--exclude {pattern} matches no seed");
        }
        let is_excluded = |seed: &Seed| {
            scope
                .exclude
                .iter()
                .any(|pattern| WildMatch::new(pattern).matches(&seed.name))
        };
        let (mut left_out, mut chosen): (Vec<_>, Vec<_>) = all.into_iter().partition(is_excluded);
        let mut notes = Vec::new();
        if !scope.with_aliases {
            left_out.extend(take_out_aliases(&mut chosen, &coverage, &mut notes));
        }
        ensure!(!chosen.is_empty(), "there is none, or none that the selector matches");

        let names = |seeds: &[Seed]| Vec::from_iter(seeds.iter().map(|seed| seed.name.as_str())).join(",");
        let by_name = match left_out.len() {
            0 => String::new(),
            few if few < chosen.len() => format!("{SEED_LABEL} notin ({})", names(&left_out)),
            _ => format!("{SEED_LABEL} in ({})", names(&chosen)),
        };
        Ok(Self {
            chosen,
            selector: both(&selector, &by_name),
            problems: coverage.inventory,
            notes,
        })
    }
}

/// Two selectors, of which either may be empty.
pub fn both(one: &str, other: &str) -> String {
    format!("{one},{other}").trim_matches(',').into()
}

async fn from_the_roster(client: &Client, selector: &str) -> anyhow::Result<(Vec<Seed>, Coverage)> {
    let query = query_string(&[("labelSelector", selector), ("includeCoverage", "true")]);
    let request = http::Request::get(format!("/apis/fleet.seedlet.dev/v1/seeds?{query}"));
    let roster: Listed = serde_json::from_slice(&client.send(request).await?)?;
    let seed = |object: Value| Seed {
        name: text(&object["metadata"]["name"]).into(),
        object,
    };
    let coverage = roster.metadata.coverage()?.clone();
    Ok((roster.items.into_iter().map(seed).collect(), coverage))
}

/// Each list names its seeds, so the first kind that the user may read will do.
async fn from_any_list(
    client: &Client,
    scope: &Scope,
    selector: &str,
    catalog: &Catalog,
) -> anyhow::Result<(Vec<Seed>, Coverage)> {
    let mut resources = Vec::from_iter(catalog.resources().filter(|resource| resource.watchable));
    resources.sort_by_key(|resource| resource.plural != "pods");
    for resource in resources {
        let list = List {
            detail: Detail::None,
            is_one_off: true,
            ..List::of(resource).named("-")
        };
        let listed: Listed = match client
            .send(list.request(scope.namespace.as_deref(), selector, 1, ""))
            .await
        {
            Err(error) if status_code(error.as_ref()) == Some(403) => continue,
            answer => serde_json::from_slice(&answer?)?,
        };
        let coverage = listed.metadata.coverage()?.clone();
        let seed = |name: &String| Seed {
            name: name.clone(),
            object: Value::Null,
        };
        return Ok((coverage.seeds.iter().map(|part| seed(&part.seed)).collect(), coverage));
    }
    match &scope.namespace {
        Some(namespace) => bail!("this user may list no kind in the namespace {namespace}"),
        None => bail!("this user may list no kind in all namespaces; choose one with -n"),
    }
}

/// Of each cluster, the seed that stands for it stays if it is chosen, and else the first by name.
fn take_out_aliases(chosen: &mut Vec<Seed>, coverage: &Coverage, notes: &mut Vec<String>) -> Vec<Seed> {
    let cluster_of = |seed: &Seed| coverage.aliases.get(&seed.name).unwrap_or(&seed.name).clone();
    let mut stays = std::collections::HashMap::new();
    let (own, aliases): (Vec<_>, Vec<_>) = chosen.iter().partition(|seed| cluster_of(seed) == seed.name);
    for seed in own.into_iter().chain(aliases) {
        stays.entry(cluster_of(seed)).or_insert(seed.name.clone());
    }
    let left_out = Vec::from_iter(chosen.extract_if(.., |seed| stays[&cluster_of(seed)] != seed.name));
    for seed in &left_out {
        notes.push(format!(
            "{} is the same cluster as {}, and is left out; --all-contexts takes both.",
            seed.name,
            stays[&cluster_of(seed)]
        ));
    }
    left_out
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
