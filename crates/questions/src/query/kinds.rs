//! The table of a kind: our columns, then those that its seeds print, then the whole object.

use seedlet_client_map::discovery::Resource;
use seedlet_watch::TableColumn;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Insert,
    pods::{self, Pod},
    printed::{Column, Type, cell},
};
use crate::{
    fleet::{Detail, Fleet, List, Page, Row},
    query::{Cell, free_name},
};

/// Where a column's cells come from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Printed(usize, Type),
    /// Computed from a whole Pod.
    Pod(&'static str),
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
pub async fn columns(fleet: &Fleet, resource: &Resource) -> anyhow::Result<Vec<Column>> {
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
            .map(|(name, origin)| match origin {
                Origin::Printed(_, r#type) => Column { name, r#type },
                Origin::Pod(column) => Column {
                    name,
                    ..Column::computed(column)
                },
                _ => Column::new(&name, Type::Any),
            })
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
    let needs_the_pod = is_of_pods(resource) && pods::COLUMNS.into_iter().any(wants);
    let detail = match (wants("object") || needs_the_pod, needs_metadata) {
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
            let pod = match row.object {
                Some(object) if needs_the_pod => serde_json::from_str(object.get())?,
                _ => Pod::default(),
            };
            let cell_from = |origin: &Option<Origin>| {
                origin.map_or(Cell::Null, |origin| origin.read(row, &described.metadata, &pod))
            };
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
        .map(drop)
}

fn is_of_pods(resource: &Resource) -> bool {
    resource.qualified_name() == "pods"
}

fn layout(printed: &[TableColumn], resource: &Resource) -> Vec<(String, Origin)> {
    // The fleet puts its own column before any of that name from a seed, but after the objects' names.
    let seed = printed.iter().position(|column| column.name == "Seed").unwrap_or(0);
    let mut names = ["seed", "namespace", "name", "created", "labels", "object"]
        .map(String::from)
        .to_vec();
    let mut origins = vec![
        Origin::Printed(seed, Type::Any),
        Origin::Namespace,
        Origin::Name,
        Origin::Created,
        Origin::Labels,
        Origin::Object,
    ];
    let theirs = printed
        .iter()
        .enumerate()
        .filter(|(index, column)| *index != seed && column.format != "name");
    let theirs = theirs.map(|(index, column)| {
        (
            column.name.to_lowercase(),
            Origin::Printed(index, Type::of(column, resource)),
        )
    });
    let of_pods = pods::COLUMNS.into_iter().filter(|_| is_of_pods(resource));
    for (name, origin) in theirs.chain(of_pods.map(|name| (name.into(), Origin::Pod(name)))) {
        let before_object = names.len() - 1;
        names.insert(before_object, free_name(&name, &names));
        origins.insert(before_object, origin);
    }
    names.into_iter().zip(origins).collect()
}

impl Origin {
    fn read(self, row: &Row, metadata: &Metadata, pod: &Pod) -> Cell {
        match self {
            Self::Printed(index, r#type) => {
                let value = row
                    .cells
                    .get(index)
                    .and_then(|cell| serde_json::from_str(cell.get()).ok());
                r#type.read(&value.unwrap_or_default())
            }
            Self::Pod(column) => pod.read(column),
            Self::Namespace => cell(&metadata.namespace),
            Self::Name => cell(&metadata.name),
            Self::Created => cell(&metadata.creation_timestamp),
            Self::Labels => cell(&metadata.labels),
            Self::Object => row.object.map_or(Cell::Null, |object| Cell::Text(object.get().into())),
        }
    }
}
