//! As much of a Shoot as it takes to name and reach it.

use std::collections::BTreeMap;

use seedlet_watch::{DecodeError, RawObject};
use serde_json::Value;

/// Before the keys of the labels that we give a Shoot.
pub const LABEL_PREFIX: &str = "shoot.seedlet.dev/";

pub struct Outline(Value);

impl Outline {
    pub fn of(shoot: &RawObject) -> Result<Self, DecodeError> {
        shoot.decode().map(Self)
    }

    /// Its namespace, without `garden-`.
    pub fn project(&self) -> &str {
        let namespace = self.0["metadata"]["namespace"].as_str().unwrap_or_default();
        namespace.strip_prefix("garden-").unwrap_or(namespace)
    }

    /// The URLs of its API server. Gardener advertises other things in the same list.
    pub fn addresses(&self) -> Vec<String> {
        let is_api_server = |address: &&Value| {
            let name = address["name"].as_str().unwrap_or_default();
            name != "service-account-issuer" && !name.starts_with("ingress/")
        };
        let advertised = self.0["status"]["advertisedAddresses"].as_array().into_iter().flatten();
        advertised
            .filter(is_api_server)
            .filter_map(|address| address["url"].as_str())
            .map(String::from)
            .collect()
    }

    /// From the wish to sleep until it is awake again.
    pub fn is_hibernated(&self) -> bool {
        self.0["spec"]["hibernation"]["enabled"] == true || self.0["status"]["hibernated"] == true
    }

    pub fn restrictions(&self) -> impl Iterator<Item = &str> {
        let restrictions = self.0["spec"]["accessRestrictions"].as_array().into_iter().flatten();
        restrictions.map(|restriction| restriction["name"].as_str().unwrap_or_default())
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        let spec = &self.0["spec"];
        let facts = [
            ("project", Some(self.project())),
            (
                "seed",
                self.0["status"]["seedName"].as_str().or(spec["seedName"].as_str()),
            ),
            ("provider", spec["provider"]["type"].as_str()),
            ("region", spec["region"].as_str()),
            ("purpose", spec["purpose"].as_str()),
            ("version", spec["kubernetes"]["version"].as_str()),
        ];
        facts
            .into_iter()
            .filter_map(|(key, value)| Some((format!("{LABEL_PREFIX}{key}"), value?.into())))
            .collect()
    }
}
