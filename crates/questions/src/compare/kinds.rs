//! Which objects are compared.

use anyhow::ensure;
use seedlet_client_map::discovery::Resource;
use serde_json::Value;

use super::natural::has_a_generated_name;
use crate::fleet::{Fleet, List, RECORDS, items};

pub const OF_A_NAMESPACE: &str = "Of the namespace, Events, Endpoints, Leases and the objects that have a controller, such as Pods, were not compared.";

/// One list to compare.
pub struct Target<'a> {
    pub resource: &'a Resource,
    pub name: Option<String>,
    /// Whether it was not named, but came with its namespace.
    is_implied: bool,
}

impl<'a> Target<'a> {
    pub fn all(fleet: &'a Fleet, targets: &[String]) -> anyhow::Result<Vec<Self>> {
        if !targets.is_empty() {
            return targets.iter().map(|target| Self::named(fleet, target)).collect();
        }
        ensure!(fleet.scope.namespace.is_some(), "name a kind, or a namespace with -n");
        if let Some(problem) = fleet.catalog.problem() {
            fleet.gaps.note(None, &problem);
        }
        let mut seen = std::collections::BTreeSet::from(RECORDS.map(String::from));
        let resources = fleet
            .catalog
            .resources()
            .filter(|resource| resource.namespaced && resource.watchable);
        let implied = |resource| Self {
            resource,
            name: None,
            is_implied: true,
        };
        Ok(resources
            .filter(|resource| seen.insert(resource.qualified_name()))
            .map(implied)
            .collect())
    }

    fn named(fleet: &'a Fleet, target: &str) -> anyhow::Result<Self> {
        let (kind, name) = target
            .split_once('/')
            .map_or((target, None), |(kind, name)| (kind, Some(name)));
        let resource = fleet.resolve(kind)?;
        Ok(Self {
            resource,
            name: name.map(String::from),
            is_implied: false,
        })
    }

    pub fn list(&self) -> List<'a> {
        let list = List {
            is_one_off: self.name.is_some() || self.is_implied,
            ..List::of(self.resource)
        };
        self.name.iter().fold(list, |list, name| list.named(name))
    }

    pub fn takes(&self, object: &Value) -> bool {
        let has_a_controller = items(&object["metadata"]["ownerReferences"]).any(|owner| owner["controller"] == true);
        self.name.is_some() || !(has_a_generated_name(object) || (self.is_implied && has_a_controller))
    }
}
