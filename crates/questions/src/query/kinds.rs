//! The table of a kind: our columns, then those that its seeds print, then the whole object.

use seedlet_client_map::discovery::Resource;
use seedlet_watch::TableColumn;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    fleet::{Detail, Fleet, List, Page, Row},
    query::{
        Cell, free_name,
        tables::{Insert, cell},
    },
};

/// Where a column's cells come from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Printed(usize),
    /// A Pod's restarts, which are printed as `3 (5m ago)`. As a text they would be greater than any number.
    PrintedCount(usize),
    Namespace,
    Name,
    Created,
    Labels,
    Object,
}

#[derive(Default, Deserialize)]
struct Described {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: Value,
    name: Value,
    creation_timestamp: Value,
    labels: Value,
}

/// Asks for an object that none can be, which gives the columns at little cost.
pub async fn columns(fleet: &Fleet, resource: &Resource) -> anyhow::Result<Vec<String>> {
    let list = List {
        detail: Detail::None,
        is_one_off: true,
        is_aside: true,
        ..List::of(resource).named("-")
    };
    let mut names = Vec::new();
    let take = |page: &Page| {
        names = layout(&page.columns, resource)
            .into_iter()
            .map(|(name, _)| name)
            .collect();
        Ok(())
    };
    fleet.pages(&list, take).await?;
    Ok(names)
}

pub async fn fill(
    fleet: &Fleet,
    resource: &Resource,
    columns: &[String],
    insert: &mut Insert<'_>,
) -> anyhow::Result<()> {
    let wants = |name: &str| columns.iter().any(|column| column == name);
    let needs_metadata = ["namespace", "name", "created", "labels"].into_iter().any(wants);
    let detail = match (wants("object"), needs_metadata) {
        (true, _) => Detail::Object,
        (false, true) => Detail::Metadata,
        (false, false) => Detail::None,
    };
    let take = |page: &Page| {
        let layout = layout(&page.columns, resource);
        let origin_of = |column: &String| {
            layout
                .iter()
                .find(|(name, _)| name == column)
                .map(|(_, origin)| *origin)
        };
        let origins: Vec<_> = columns.iter().map(origin_of).collect();
        for row in &page.rows {
            let described = match row.object {
                Some(object) if needs_metadata => serde_json::from_str(object.get())?,
                _ => Described::default(),
            };
            let cell_from =
                |origin: &Option<Origin>| origin.map_or(Cell::Null, |origin| origin.read(row, &described.metadata));
            insert(origins.iter().map(cell_from).collect())?;
        }
        Ok(())
    };
    fleet
        .pages(
            &List {
                detail,
                ..List::of(resource)
            },
            take,
        )
        .await
}

fn layout(printed: &[TableColumn], resource: &Resource) -> Vec<(String, Origin)> {
    // The fleet puts its own column before any of that name from a seed, but after the objects' names.
    let seed = printed.iter().position(|column| column.name == "Seed").unwrap_or(0);
    let mut names = ["seed", "namespace", "name", "created", "labels", "object"]
        .map(String::from)
        .to_vec();
    let mut origins = vec![
        Origin::Printed(seed),
        Origin::Namespace,
        Origin::Name,
        Origin::Created,
        Origin::Labels,
        Origin::Object,
    ];
    for (index, column) in printed.iter().enumerate() {
        if index == seed || column.format == "name" {
            continue;
        }
        let is_count = resource.qualified_name() == "pods" && column.name == "Restarts";
        let before_object = names.len() - 1;
        names.insert(before_object, free_name(&column.name.to_lowercase(), &names));
        origins.insert(
            before_object,
            if is_count {
                Origin::PrintedCount(index)
            } else {
                Origin::Printed(index)
            },
        );
    }
    names.into_iter().zip(origins).collect()
}

impl Origin {
    fn read(self, row: &Row, metadata: &Metadata) -> Cell {
        let printed = |index: usize| {
            let value = row
                .cells
                .get(index)
                .and_then(|cell| serde_json::from_str(cell.get()).ok());
            value.as_ref().map_or(Cell::Null, cell)
        };
        match self {
            Self::Printed(index) => printed(index),
            Self::PrintedCount(index) => match printed(index) {
                Cell::Text(text) => text
                    .split(' ')
                    .next()
                    .and_then(|count| count.parse().ok())
                    .map_or(Cell::Null, Cell::Integer),
                other => other,
            },
            Self::Namespace => cell(&metadata.namespace),
            Self::Name => cell(&metadata.name),
            Self::Created => cell(&metadata.creation_timestamp),
            Self::Labels => cell(&metadata.labels),
            Self::Object => row.object.map_or(Cell::Null, |object| Cell::Text(object.get().into())),
        }
    }
}
