//! Which kinds are read, how, and by which rule.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::bail;
use seedlet_client_map::discovery::{Catalog, Resource, Served};
use seedlet_fleet_store::roster_resource;

use super::rules::{
    self, Rule, autoscalers, claims, control_plane, custom, disruption, events, gardener, jobs, nodes, pods, routes,
    services, webhooks, workloads,
};
use crate::fleet::BUILT_IN;

pub const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";

#[derive(Clone, Copy)]
pub struct Reading {
    pub rule: Rule,
    pub need: Need,
    pub way: Way,
    pub fields: &'static str,
    pub labels: &'static str,
}

/// What it means if a kind may not be listed, or is not served.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// A gap.
    Essential,
    /// A gap, as is an object that says nothing of its health.
    AskedFor,
    /// A count in a note.
    Optional,
    /// Nothing. It is read only to explain what was found.
    Context,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Cached,
    /// Straight from the seeds, unless the fleet caches it anyway.
    Fetched,
    /// The same, but only the metadata. No value of a Secret leaves its cluster.
    Names,
    /// Fetched until it is known to have objects. Most custom kinds have none.
    Probed,
}

/// One kind of the fleet.
pub struct Kind {
    pub name: String,
    /// The preferred one first.
    pub versions: Vec<Arc<Resource>>,
    pub reading: Reading,
}

const fn essential(rule: Rule) -> Reading {
    Reading {
        rule,
        need: Need::Essential,
        way: Way::Cached,
        fields: "",
        labels: "",
    }
}

const fn optional(way: Way, rule: Rule) -> Reading {
    Reading {
        need: Need::Optional,
        way,
        ..essential(rule)
    }
}

const BUILT_IN_KINDS: [(&str, Reading); 27] = [
    // The fleet knows which these are without unpacking any Pod.
    (
        "pods",
        Reading {
            fields: "seedlet.dev/steady=false",
            ..essential(pods::observe)
        },
    ),
    ("nodes", essential(nodes::observe)),
    ("persistentvolumeclaims", essential(claims::claim)),
    ("deployments.apps", essential(workloads::deployment)),
    ("statefulsets.apps", essential(workloads::deployment)),
    ("daemonsets.apps", essential(workloads::daemon_set)),
    ("jobs.batch", essential(jobs::job)),
    (webhooks::API_SERVICES, essential(webhooks::api_service)),
    ("cronjobs.batch", optional(Way::Cached, jobs::cron_job)),
    ("services", optional(Way::Cached, services::observe)),
    ("ingresses.networking.k8s.io", optional(Way::Cached, routes::ingress)),
    (
        "horizontalpodautoscalers.autoscaling",
        optional(Way::Cached, autoscalers::observe),
    ),
    (
        "poddisruptionbudgets.policy",
        optional(Way::Cached, disruption::observe),
    ),
    ("namespaces", optional(Way::Cached, |_| Vec::new())),
    (
        "mutatingwebhookconfigurations.admissionregistration.k8s.io",
        optional(Way::Cached, webhooks::configuration),
    ),
    (
        "validatingwebhookconfigurations.admissionregistration.k8s.io",
        optional(Way::Cached, webhooks::configuration),
    ),
    ("storageclasses.storage.k8s.io", optional(Way::Cached, claims::class)),
    // Those of Deployments are many, and say nothing more.
    (
        "replicasets.apps",
        Reading {
            labels: "!pod-template-hash",
            ..optional(Way::Fetched, workloads::deployment)
        },
    ),
    ("replicationcontrollers", optional(Way::Probed, workloads::deployment)),
    (DEFINITIONS, optional(Way::Fetched, webhooks::definition)),
    (control_plane::LEASES, optional(Way::Fetched, control_plane::observe)),
    ("secrets", optional(Way::Names, rules::exists)),
    ("configmaps", optional(Way::Names, rules::exists)),
    ("serviceaccounts", optional(Way::Names, |_| Vec::new())),
    ("persistentvolumes", optional(Way::Names, rules::exists)),
    ("ingressclasses.networking.k8s.io", optional(Way::Names, rules::exists)),
    (
        "events",
        Reading {
            need: Need::Context,
            fields: "type=Warning",
            ..optional(Way::Probed, events::observe)
        },
    ),
];

/// With `-n`, these are read to explain what is found there. The other kinds outside the namespace are not.
const AROUND_A_NAMESPACE: [&str; 7] = [
    "nodes",
    "mutatingwebhookconfigurations.admissionregistration.k8s.io",
    "validatingwebhookconfigurations.admissionregistration.k8s.io",
    "persistentvolumes",
    "storageclasses.storage.k8s.io",
    "ingressclasses.networking.k8s.io",
    control_plane::LEASES,
];

/// Lower for a kind that more depends on.
pub fn rank(name: &str) -> usize {
    BUILT_IN_KINDS.iter().take_while(|(known, _)| *known != name).count()
}

pub fn rule_of_a_custom_kind(resource: &Resource) -> Rule {
    match resource.group.as_str() {
        routes::GATEWAY_GROUP => routes::gateway_api,
        group if group.ends_with(".gardener.cloud") => gardener::observe,
        _ if routes::is_a_vendors_route(resource) => routes::of_a_vendor,
        _ => custom::observe,
    }
}

/// What to read of a fleet, and the built-in kinds that it does not serve.
pub struct Kinds {
    pub served: Vec<Kind>,
    pub unserved: Vec<(&'static str, Need)>,
}

impl Kinds {
    pub fn of(catalog: &Catalog, asked_for: &[String], has_a_namespace: bool) -> anyhow::Result<Self> {
        let mut asked = Vec::new();
        for name in asked_for {
            let Served::Yes(resource) = catalog.resolve(name) else {
                bail!("no seed serves the kind {name:?}")
            };
            asked.push(resource.qualified_name());
        }
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for resource in catalog.resources().filter(|resource| resource.supports("list")) {
            all.entry(resource.qualified_name())
                .or_default()
                .push(Arc::new(resource.clone()));
        }
        let unserved = BUILT_IN_KINDS.iter().filter(|(name, _)| !all.contains_key(*name));
        let unserved = unserved.map(|(name, reading)| (*name, reading.need)).collect();
        let kind = |(name, versions): (String, Vec<Arc<Resource>>)| {
            let reading = reading_of(&name, &versions[0], asked.contains(&name), has_a_namespace)?;
            Some(Kind {
                name,
                versions,
                reading,
            })
        };
        let mut served = Vec::from_iter(all.into_iter().filter_map(kind));
        // What takes longest starts first.
        served.sort_by_key(|kind| kind.reading.need != Need::Essential);
        Ok(Self { served, unserved })
    }

    pub fn custom(&self) -> impl Iterator<Item = &Kind> {
        self.served
            .iter()
            .filter(|kind| !BUILT_IN.contains(&kind.versions[0].group.as_str()))
    }
}

fn reading_of(name: &str, resource: &Resource, is_asked_for: bool, has_a_namespace: bool) -> Option<Reading> {
    let is_custom = !BUILT_IN.contains(&resource.group.as_str()) && resource.group != roster_resource().group;
    let is_wanted = is_asked_for || (is_custom && resource.watchable && !custom::is_left_out(resource));
    let known = BUILT_IN_KINDS
        .iter()
        .find(|(known, _)| *known == name)
        .map(|(_, reading)| *reading);
    let reading = known.or(is_wanted.then(|| optional(Way::Probed, rule_of_a_custom_kind(resource))))?;
    let need = match name {
        _ if is_asked_for => Need::AskedFor,
        "namespaces" if has_a_namespace => Need::Context,
        _ if has_a_namespace && AROUND_A_NAMESPACE.contains(&name) => Need::Context,
        _ if has_a_namespace && !resource.namespaced => return None,
        _ => reading.need,
    };
    Some(Reading { need, ..reading })
}
