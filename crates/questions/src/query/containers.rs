//! The table `containers`: a row for each container of each Pod.

use seedlet_client_map::discovery::Resource;

use super::{
    Cell, Insert,
    pods::{Container, Pod, Role, amount_named},
    printed::cell,
    quantity,
};
use crate::fleet::{Fleet, List, Page, SEED_LABEL};

pub const COLUMNS: [&str; 15] = [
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
    "role",
    "phase",
    "node",
];

pub async fn fill(fleet: &Fleet, pods: &Resource, columns: &[String], insert: &mut Insert<'_>) -> anyhow::Result<()> {
    let take = |page: &Page| {
        for object in page.rows.iter().filter_map(|row| row.object) {
            let pod: Pod = serde_json::from_str(object.get())?;
            for (role, container) in pod.containers() {
                insert(
                    columns
                        .iter()
                        .map(|column| read(&pod, container, role, column))
                        .collect(),
                )?;
            }
        }
        Ok(())
    };
    fleet.pages(&List::of(pods), take).await.map(drop)
}

fn read(pod: &Pod, container: &Container, role: Role, column: &str) -> Cell {
    if let Some((bound, resource)) = amount_named(column) {
        return container.resources[bound][resource]
            .as_str()
            .map_or(Cell::Null, quantity::parse);
    }
    match column {
        "seed" => cell(&pod.metadata.labels[SEED_LABEL]),
        "namespace" => cell(&pod.metadata.namespace),
        "pod" => cell(&pod.metadata.name),
        "name" => cell(&container.name),
        "image" => cell(&container.image),
        "init" => matches!(role, Role::Init | Role::Sidecar).into(),
        "ready" => (pod.status_of(container)["ready"] == true).into(),
        "restarts" => Cell::Integer(pod.status_of(container)["restartCount"].as_i64().unwrap_or(0)),
        "role" => Cell::Text(format!("{role:?}").to_lowercase()),
        "phase" => cell(&pod.status.phase),
        "node" => cell(&pod.spec.node_name),
        _ => Cell::Null,
    }
}
