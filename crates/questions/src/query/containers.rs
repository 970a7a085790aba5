//! The table `containers`: a row for each container of each Pod.

use seedlet_client_map::discovery::Resource;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    fleet::{Fleet, List, Page, SEED_LABEL, items},
    query::{
        Cell, quantity,
        tables::{Insert, cell},
    },
};

pub const COLUMNS: [&str; 12] = [
    "seed",
    "namespace",
    "pod",
    "name",
    "image",
    "init",
    "ready",
    "restarts",
    "cpu_request",
    "memory_request",
    "cpu_limit",
    "memory_limit",
];

/// Reading only these fields is several times faster than reading a whole Pod.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: Value,
    name: Value,
    labels: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    init_containers: Vec<Container>,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: Value,
    image: Value,
    resources: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    init_container_statuses: Value,
    container_statuses: Value,
}

pub async fn fill(fleet: &Fleet, pods: &Resource, columns: &[String], insert: &mut Insert<'_>) -> anyhow::Result<()> {
    let take = |page: &Page| {
        for object in page.rows.iter().filter_map(|row| row.object) {
            let pod: Pod = serde_json::from_str(object.get())?;
            for (is_init, containers) in [(true, &pod.spec.init_containers), (false, &pod.spec.containers)] {
                for container in containers {
                    insert(
                        columns
                            .iter()
                            .map(|column| read(&pod, container, is_init, column))
                            .collect(),
                    )?;
                }
            }
        }
        Ok(())
    };
    fleet.pages(&List::of(pods), take).await
}

fn read(pod: &Pod, container: &Container, is_init: bool, column: &str) -> Cell {
    let statuses = if is_init {
        &pod.status.init_container_statuses
    } else {
        &pod.status.container_statuses
    };
    let status = items(statuses)
        .find(|status| status["name"] == container.name)
        .unwrap_or(&Value::Null);
    let amount = |bound: &str, resource: &str| {
        container.resources[bound][resource]
            .as_str()
            .map_or(Cell::Null, quantity::parse)
    };
    match column {
        "seed" => cell(&pod.metadata.labels[SEED_LABEL]),
        "namespace" => cell(&pod.metadata.namespace),
        "pod" => cell(&pod.metadata.name),
        "name" => cell(&container.name),
        "image" => cell(&container.image),
        "init" => Cell::Integer(is_init.into()),
        "ready" => Cell::Integer((status["ready"] == true).into()),
        "restarts" => Cell::Integer(status["restartCount"].as_i64().unwrap_or(0)),
        "cpu_request" => amount("requests", "cpu"),
        "memory_request" => amount("requests", "memory"),
        "cpu_limit" => amount("limits", "cpu"),
        "memory_limit" => amount("limits", "memory"),
        _ => Cell::Null,
    }
}
