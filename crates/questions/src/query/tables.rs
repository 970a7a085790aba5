//! Which tables there are, and what they are called.

use anyhow::Context;
use seedlet_client_map::discovery::{Resource, Served};

use super::{
    Insert,
    printed::{Column, cell},
};
use crate::{
    fleet::{Fleet, Seed},
    query::{Cell, containers, kinds, nearest},
};

const SEED_COLUMNS: [&str; 9] = [
    "seed",
    "name",
    "phase",
    "reason",
    "version",
    "source",
    "since",
    "stale_since",
    "labels",
];

pub struct Table<'a> {
    pub name: String,
    content: Content<'a>,
}

enum Content<'a> {
    Seeds,
    Containers(&'a Resource),
    Kind(&'a Resource),
}

impl<'a> Table<'a> {
    /// Ours come first. A kind whose plural is taken has only its long name.
    pub fn all(fleet: &'a Fleet) -> Vec<Self> {
        let mut tables = vec![Self {
            name: "seeds".into(),
            content: Content::Seeds,
        }];
        if let Served::Yes(pods) = fleet.catalog.find("", None, "pods") {
            tables.push(Self {
                name: "containers".into(),
                content: Content::Containers(pods),
            });
        }
        let mut seen = std::collections::HashSet::from(["seeds.fleet.seedlet.dev".to_owned()]);
        for resource in fleet.catalog.resources().filter(|resource| resource.supports("list")) {
            if seen.insert(resource.qualified_name()) {
                let is_taken =
                    resource.plural == "containers" || tables.iter().any(|table| table.name == resource.plural);
                let name = if is_taken {
                    long_name(resource)
                } else {
                    resource.plural.clone()
                };
                tables.push(Self {
                    name,
                    content: Content::Kind(resource),
                });
            }
        }
        tables
    }

    /// A kind also goes by its long name, which stays the same whatever else is installed.
    pub fn named(fleet: &'a Fleet, name: &str) -> anyhow::Result<Self> {
        let name = name.to_lowercase();
        let mut tables = Self::all(fleet);
        let is_it = |table: &Self| match table.content {
            Content::Kind(resource) if [long_name(resource), resource.qualified_name()].contains(&name) => true,
            _ => table.name == name,
        };
        let place = tables
            .iter()
            .position(|table| table.name == name)
            .or_else(|| tables.iter().position(is_it));
        let place = place.with_context(|| {
            let is_meant =
                |table: &&Self| matches!(table.content, Content::Kind(resource) if resource.answers_to(&name));
            let by_alias = tables.iter().find(is_meant).map(|table| &table.name);
            let names = tables.iter().map(|table| &table.name);
            let advice = match by_alias.or_else(|| nearest(&name, names)) {
                Some(meant) => format!("did you mean {meant:?}?"),
                None => "--schema lists the tables, and a daemon has only the kinds in fleet.resources".into(),
            };
            format!("there is no table {name:?}; {advice}")
        })?;
        Ok(Self {
            name,
            ..tables.swap_remove(place)
        })
    }

    pub async fn columns(&self, fleet: &Fleet) -> anyhow::Result<Vec<Column>> {
        match self.content {
            Content::Seeds if fleet.seeds.iter().any(|seed| seed.object.is_null()) => {
                anyhow::bail!("this user may not list seeds.fleet.seedlet.dev")
            }
            Content::Seeds => Ok(SEED_COLUMNS.map(Column::computed).into()),
            Content::Containers(_) => Ok(containers::COLUMNS.map(Column::computed).into()),
            Content::Kind(resource) => kinds::columns(fleet, resource).await,
        }
    }

    pub async fn fill(&self, fleet: &Fleet, columns: &[String], insert: &mut Insert<'_>) -> anyhow::Result<()> {
        match self.content {
            Content::Seeds => {
                let row = |seed| columns.iter().map(|column| seed_cell(seed, column)).collect();
                fleet.seeds.iter().map(row).try_for_each(insert)
            }
            Content::Containers(pods) => containers::fill(fleet, pods, columns, insert).await,
            Content::Kind(resource) => kinds::fill(fleet, resource, columns, insert).await,
        }
    }
}

/// `seeds_core_gardener_cloud`.
fn long_name(resource: &Resource) -> String {
    resource.qualified_name().replace(['.', '-'], "_")
}

fn seed_cell(seed: &Seed, column: &str) -> Cell {
    cell(match column {
        "seed" | "name" => &seed.object["metadata"]["name"],
        "labels" => &seed.object["metadata"]["labels"],
        "stale_since" => &seed.object["status"]["staleSince"],
        field => &seed.object["status"][field],
    })
}
