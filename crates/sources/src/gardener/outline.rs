//! As much of a Shoot as it takes to name and reach it.

use std::collections::BTreeMap;

use seedlet_watch::{DecodeError, RawObject};
use serde_json::{Value, json};

use crate::json::{items, text};

/// Before the keys of the labels that we give a Shoot.
pub const LABEL_PREFIX: &str = "shoot.seedlet.dev/";

/// Those for which Gardener issues a kubeconfig. It advertises other things in the same list.
const API_SERVER_ADDRESSES: [&str; 4] = ["external", "internal", "unmanaged", "wildcard-tls-seed-bound"];

pub struct Outline(Value);

/// What a Shoot's kubeconfig depends on.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    addresses: Vec<String>,
    /// The phase of the rotation of its authorities.
    ca_rotation: String,
}

/// Whether a Shoot has an API server to connect to.
#[derive(Debug, PartialEq)]
pub enum State {
    Awake,
    /// It has none, as its owner wants, or as is usual while Gardener works on it.
    Asleep(&'static str),
    /// It should have one.
    Missing(String),
}

impl Outline {
    pub fn of(shoot: &RawObject) -> Result<Self, DecodeError> {
        shoot.decode().map(Self)
    }

    /// As its technical id has it, since a project's namespace may have any name. Until a seed has taken the Shoot,
    /// its namespace without `garden-`.
    pub fn project(&self) -> &str {
        let metadata = &self.0["metadata"];
        let id = text(&self.0["status"]["technicalID"]);
        // Old Shoots have single hyphens.
        let of_the_id = ["--", "-"].into_iter().find_map(|hyphens| {
            let inner = id.strip_prefix("shoot")?.strip_suffix(text(&metadata["name"]))?;
            inner.strip_prefix(hyphens)?.strip_suffix(hyphens)
        });
        let namespace = text(&metadata["namespace"]);
        of_the_id.or(namespace.strip_prefix("garden-")).unwrap_or(namespace)
    }

    pub fn endpoint(&self) -> Endpoint {
        let status = &self.0["status"];
        let of_the_api_server = items(&status["advertisedAddresses"])
            .filter(|address| API_SERVER_ADDRESSES.contains(&text(&address["name"])));
        Endpoint {
            addresses: of_the_api_server.map(|address| text(&address["url"]).into()).collect(),
            ca_rotation: text(&status["credentials"]["rotation"]["certificateAuthorities"]["phase"]).into(),
        }
    }

    pub fn state(&self) -> State {
        let status = &self.0["status"];
        let operation = &status["lastOperation"];
        let progress = text(&operation["state"]);
        let is_available = items(&status["conditions"])
            .any(|condition| condition["type"] == "APIServerAvailable" && condition["status"] == "True");
        let has_an_address = !self.endpoint().addresses.is_empty();
        // It runs before the garden knows of it, and cannot be hibernated.
        if self.is_self_hosted() && !has_an_address {
            return State::Missing(
                "it is self-hosted and advertises no address, so Gardener issues no kubeconfig".into(),
            );
        } else if self.is_self_hosted() {
            return State::Awake;
        }
        // Gardener sets `Processing` again for each retry, and keeps the errors.
        let last_error = items(&status["lastErrors"]).next();
        let is_failing = last_error.is_some() || matches!(progress, "Error" | "Failed" | "Aborted" | "Pending");
        let reason = if self.0["spec"]["hibernation"]["enabled"] == true {
            return State::Asleep("it is hibernated");
        } else if operation["type"] == "Delete" && !(is_failing && is_available && has_an_address) {
            "it is being deleted"
        } else if status["hibernated"] == true {
            "it is waking up"
        } else if operation["type"] == "Create" && progress != "Succeeded" && !(is_available && has_an_address) {
            "it is being created"
        } else if has_an_address {
            return State::Awake;
        } else {
            return State::Missing("it has no address".into());
        };
        let description = text(&last_error.unwrap_or(operation)["description"]);
        if is_failing {
            State::Missing(format!("{reason}, but that fails: {description}"))
        } else if progress == "Processing" || operation["type"] == "Delete" {
            State::Asleep(reason)
        } else {
            State::Missing(format!("{reason}, and its gardenlet has not begun"))
        }
    }

    /// None while all is well. It leaves out what changes with every health check.
    pub fn health(&self) -> Option<String> {
        let status = &self.0["status"];
        let part = |object: &Value, fields: &[&str]| {
            Value::from_iter(
                fields
                    .iter()
                    .filter_map(|field| Some((*field, object.get(field)?.clone()))),
            )
        };
        let unmet = items(&status["conditions"]).filter(|condition| condition["status"] != "True");
        let fields = ["type", "status", "reason", "message", "codes", "lastTransitionTime"];
        let unmet = Vec::from_iter(unmet.map(|condition| part(condition, &fields)));
        let has_failed = matches!(text(&status["lastOperation"]["state"]), "Error" | "Failed");
        if unmet.is_empty() && !has_failed && items(&status["lastErrors"]).next().is_none() {
            return None;
        }
        let mut status = part(status, &["hibernated", "lastOperation", "lastErrors"]);
        status["conditions"] = unmet.into();
        let metadata = part(&self.0["metadata"], &["namespace", "name"]);
        let spec = part(&self.0["spec"], &["hibernation"]);
        Some(json!({"kind": "Shoot", "metadata": metadata, "spec": spec, "status": status}).to_string())
    }

    fn is_self_hosted(&self) -> bool {
        items(&self.0["spec"]["provider"]["workers"]).any(|pool| pool["controlPlane"].is_object())
    }

    pub fn restrictions(&self) -> impl Iterator<Item = &str> {
        items(&self.0["spec"]["accessRestrictions"]).map(|restriction| text(&restriction["name"]))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn shoot(status: Value) -> Outline {
        let mut shoot = json!({"metadata": {"namespace": "garden-dev-5aef3", "name": "web"}});
        shoot["status"] = status;
        Outline(shoot)
    }

    fn during(operation: &str, state: &str) -> Outline {
        shoot(json!({
            "advertisedAddresses": [{"name": "external", "url": "https://api.example.com"}],
            "lastOperation": {"type": operation, "state": state, "description": "why"},
        }))
    }

    #[test]
    fn the_project_is_that_of_the_technical_id() {
        for (id, project) in [("shoot--dev--web", "dev"), ("shoot-a-b-web", "a-b"), ("", "dev-5aef3")] {
            assert_eq!(shoot(json!({"technicalID": id})).project(), project);
        }
    }

    #[test]
    fn a_self_hosted_shoot_is_never_asleep_and_a_workerless_one_is_like_any_other() {
        let mut shoot = during("Create", "Processing");
        shoot.0["spec"] = json!({"provider": {"workers": []}});
        assert_eq!(shoot.state(), State::Asleep("it is being created"));
        shoot.0["spec"] = json!({"provider": {"workers": [{"controlPlane": {}}]}});
        assert_eq!(shoot.state(), State::Awake);
        shoot.0["status"]["advertisedAddresses"].take();
        assert!(matches!(shoot.state(), State::Missing(why) if why.contains("self-hosted")));
    }

    #[test]
    fn a_shoot_is_asleep_only_while_all_goes_as_meant() {
        let missing = |reason: &str| State::Missing(reason.into());
        let waking = |state| {
            let mut shoot = during("Reconcile", state);
            shoot.0["status"]["hibernated"] = true.into();
            shoot
        };
        let mut retried = waking("Processing");
        retried.0["status"]["lastErrors"] = json!([{"description": "before"}]);
        let mut stuck = during("Delete", "Error");
        stuck.0["status"]["conditions"] = json!([{"type": "APIServerAvailable", "status": "True"}]);
        let mut without_workers = during("Create", "Error");
        without_workers.0["status"]["conditions"] = json!([{"type": "APIServerAvailable", "status": "True"}]);
        let only_a_dashboard =
            json!({"advertisedAddresses": [{"name": "virtualservice/plutono/0", "url": "https://x"}]});
        for (shoot, state) in [
            (during("Reconcile", "Failed"), State::Awake),
            (during("Create", "Succeeded"), State::Awake),
            (without_workers, State::Awake),
            (stuck, State::Awake),
            (retried, missing("it is waking up, but that fails: before")),
            (during("Create", "Processing"), State::Asleep("it is being created")),
            (
                during("Create", "Pending"),
                missing("it is being created, but that fails: why"),
            ),
            (waking("Processing"), State::Asleep("it is waking up")),
            (waking("Failed"), missing("it is waking up, but that fails: why")),
            (
                waking("Succeeded"),
                missing("it is waking up, and its gardenlet has not begun"),
            ),
            (during("Delete", "Processing"), State::Asleep("it is being deleted")),
            (
                during("Delete", "Error"),
                missing("it is being deleted, but that fails: why"),
            ),
            (shoot(only_a_dashboard), missing("it has no address")),
        ] {
            assert_eq!(shoot.state(), state);
        }
    }
}
