//! What a Pod's containers are, and what the scheduler reserves for them.

use seedlet_text::parse_quantity;
use serde::Deserialize;
use serde_json::Value;

use super::{Cell, printed::cell};
use crate::fleet::items;

/// Those that the table `pods` has beside the printed ones.
pub const COLUMNS: [&str; 5] = ["phase", "cpu_request", "memory_request", "cpu_limit", "memory_limit"];

/// Reading only these fields is several times faster than reading a whole Pod.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub namespace: Value,
    pub name: Value,
    pub labels: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
    pub node_name: Value,
    overhead: Value,
    resources: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: Value,
    pub image: Value,
    pub resources: Value,
    restart_policy: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: Value,
    conditions: Value,
    init_container_statuses: Value,
    container_statuses: Value,
    ephemeral_container_statuses: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Init,
    /// An init container that runs on beside the others.
    Sidecar,
    App,
    Ephemeral,
}

/// The bound and the resource that a column such as `cpu_request` is about.
pub fn amount_named(column: &str) -> Option<(&'static str, &str)> {
    let request = column.strip_suffix("_request").map(|resource| ("requests", resource));
    request.or(column.strip_suffix("_limit").map(|resource| ("limits", resource)))
}

fn amount(quantity: &Value) -> Option<f64> {
    parse_quantity(quantity.as_str()?)
}

impl Pod {
    /// In the order in which they start.
    pub fn containers(&self) -> impl Iterator<Item = (Role, &Container)> {
        let of_init = |container: &Container| {
            if container.restart_policy == "Always" {
                Role::Sidecar
            } else {
                Role::Init
            }
        };
        let init = self
            .spec
            .init_containers
            .iter()
            .map(move |container| (of_init(container), container));
        let apps = self.spec.containers.iter().map(|container| (Role::App, container));
        let ephemeral = self
            .spec
            .ephemeral_containers
            .iter()
            .map(|container| (Role::Ephemeral, container));
        init.chain(apps).chain(ephemeral)
    }

    pub fn status_of(&self, container: &Container) -> &Value {
        let status = &self.status;
        let lists = [
            &status.init_container_statuses,
            &status.container_statuses,
            &status.ephemeral_container_statuses,
        ];
        let mut all = lists.into_iter().flat_map(items);
        all.find(|status| status["name"] == container.name)
            .unwrap_or(&Value::Null)
    }

    /// One of [`COLUMNS`].
    pub fn read(&self, column: &str) -> Cell {
        match amount_named(column) {
            Some((bound, resource)) => Cell::Real(self.reserved(bound, resource)),
            None => cell(&self.status.phase),
        }
    }

    /// What the Pod holds of its Node, which is nothing before it has one or once it has ended.
    fn reserved(&self, bound: &str, resource: &str) -> f64 {
        if self.spec.node_name.is_null() || self.status.phase == "Succeeded" || self.status.phase == "Failed" {
            return 0.0;
        }
        let mut running = 0.0;
        let mut while_starting = 0.0_f64;
        for (role, container) in self.containers() {
            let own = self.held_by(container, bound, resource);
            match role {
                Role::Init => while_starting = while_starting.max(running + own),
                Role::Sidecar | Role::App => running += own,
                Role::Ephemeral => {}
            }
        }
        let total = amount(&self.spec.resources[bound][resource]).unwrap_or(while_starting.max(running));
        let is_unlimited = bound == "limits" && total == 0.0;
        let overhead = amount(&self.spec.overhead[resource]).filter(|_| !is_unlimited);
        // A sum of tenths has stray digits, and no quantity is finer than a millionth here.
        ((total + overhead.unwrap_or(0.0)) * 1e6).round() / 1e6
    }

    /// During a resize the larger amount is held, unless the Node cannot give it.
    fn held_by(&self, container: &Container, bound: &str, resource: &str) -> f64 {
        let wanted = amount(&container.resources[bound][resource]).unwrap_or(0.0);
        let is_infeasible = items(&self.status.conditions).any(|condition| condition["reason"] == "Infeasible");
        match amount(&self.status_of(container)["resources"][bound][resource]) {
            Some(actual) if is_infeasible => actual,
            actual => wanted.max(actual.unwrap_or(0.0)),
        }
    }
}
