//! Services that lead to no Pod, or that nothing leads to.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    fleet::{SEED_LABEL, items, text},
    problems::{
        Cause,
        cluster::Cluster,
        facts::{Fact, Finding, Subject, Symptom},
        object::{Labels, Object, labels, spelled},
    },
};

/// A workload gives these to its Pods, and does not have them in its template.
const ADDED_LABELS: [&str; 4] = [
    "pod-template-hash",
    "controller-revision-hash",
    "/pod-name",
    "/pod-index",
];

pub struct Service {
    pub subject: Arc<Subject>,
    pub selector: Labels,
    /// The number and the name of each of its own ports.
    pub ports: Vec<String>,
    /// Where each leads.
    targets: Vec<String>,
    reach: Reach,
    /// An operator may make it before its Pods.
    is_managed: bool,
    written: Option<Timestamp>,
}

#[derive(PartialEq)]
enum Reach {
    /// The port that is dialled is then the client's choice.
    Headless,
    Inside,
    Outside,
    /// A load balancer that has yet to get an address.
    Pending,
}

/// The numbers and names that a Pod's containers declare.
pub struct Ports(Vec<String>);

impl Ports {
    pub fn of(spec: &Value) -> Self {
        let containers = items(&spec["containers"]).chain(items(&spec["initContainers"]));
        let ports = containers.flat_map(|container| items(&container["ports"]));
        Self(
            ports
                .flat_map(|port| [&port["containerPort"], &port["name"]])
                .filter_map(port_text)
                .collect(),
        )
    }
}

fn port_text(port: &Value) -> Option<String> {
    port.as_str()
        .map(String::from)
        .or(port.as_u64().map(|number| number.to_string()))
}

pub fn observe(object: &Object) -> Vec<Fact> {
    let spec = &object.spec;
    let ports = || items(&spec["ports"]);
    let is_an_alias = spec["type"] == "ExternalName";
    let has_an_address = items(&object.status["loadBalancer"]["ingress"])
        .chain(items(&spec["externalIPs"]))
        .next()
        .is_some();
    let own_ports = ports().flat_map(|port| [&port["port"], &port["name"]]);
    let service = Service {
        subject: object.subject(),
        selector: if is_an_alias {
            Labels::new()
        } else {
            labels(&spec["selector"])
        },
        ports: own_ports.filter_map(port_text).filter(|_| !is_an_alias).collect(),
        targets: ports()
            .filter_map(|port| port_text(&port["targetPort"]).or_else(|| port_text(&port["port"])))
            .collect(),
        reach: match text(&spec["type"]) {
            "LoadBalancer" if !has_an_address => Reach::Pending,
            "LoadBalancer" | "NodePort" => Reach::Outside,
            _ if spec["clusterIP"] == "None" => Reach::Headless,
            _ => Reach::Inside,
        },
        is_managed: object.controller().is_some(),
        written: object.spec_written(),
    };
    vec![
        Fact::Exists(object.metadata.name.clone()),
        Fact::Service(service.into()),
    ]
}

pub fn link(cluster: &Cluster, findings: &mut Vec<Finding>) {
    let mut routed = HashSet::new();
    for fact in cluster.facts() {
        if let Fact::Route(_, references) = fact {
            routed.extend(references.iter().map(|reference| &reference.key));
        }
    }
    for fact in cluster.facts() {
        let Fact::Service(service) = fact else { continue };
        let has_traffic = service.reach == Reach::Outside || routed.contains(&service.subject.key);
        let symptoms = [
            service.without_endpoints(cluster, has_traffic),
            service.without_an_address(cluster),
        ];
        findings.extend(
            symptoms
                .into_iter()
                .flatten()
                .map(|symptom| Finding::new(&service.subject, symptom)),
        );
    }
}

impl Service {
    /// The templates of the workloads clear most Services, so that few Pods have to be read.
    fn without_endpoints(&self, cluster: &Cluster, has_traffic: bool) -> Option<Symptom> {
        let namespace = &self.subject.key.namespace;
        // Monitoring stacks make such Services for a control plane, also where that is managed and has no Pods.
        let is_for_scraping = self.reach == Reach::Headless && namespace == "kube-system";
        if self.selector.is_empty() || is_for_scraping {
            return None;
        }
        let workloads = cluster.workloads(namespace).iter();
        let matching =
            Vec::from_iter(workloads.filter(|workload| self.selects(&workload.labels, workload.wanted == 0)));
        let of_templates = Vec::from_iter(matching.iter().map(|workload| &workload.ports));
        let is_switched_off = matching.iter().all(|workload| workload.wanted == 0);
        if !matching.is_empty() && (is_switched_off || self.wrong_port(&of_templates).is_none()) {
            return None;
        }

        let selector = spelled(&self.selector);
        let of_pods = Vec::from_iter(cluster.pods(namespace, &selector)?.iter().map(|pod| &pod.ports));
        let (reason, is_certain) = match [of_pods, of_templates].iter().find(|ports| !ports.is_empty()) {
            Some(ports) => self.wrong_port(ports)?,
            None => (
                format!("its selector {selector} matches no Pod{}", self.nearest(cluster)),
                true,
            ),
        };
        let symptom = Symptom::new(Cause::NoEndpoints, self.written, reason);
        Some(
            symptom
                .critical_if(has_traffic && is_certain)
                .after_graces(self.is_managed.into()),
        )
    }

    fn without_an_address(&self, cluster: &Cluster) -> Option<Symptom> {
        let symptom = Symptom::new(Cause::NoAddress, self.written, "its load balancer has no address");
        let has_failed = || {
            cluster
                .event(&self.subject, |reason| reason.contains("Failed"))
                .is_some()
        };
        (self.reach == Reach::Pending).then(|| symptom.after_graces((!has_failed()).into()))
    }

    fn selects(&self, labels: &Labels, whatever_is_added: bool) -> bool {
        let is_added = |key: &str| whatever_is_added && ADDED_LABELS.iter().any(|added| key.ends_with(added));
        let mut terms = self.selector.iter().filter(|(key, _)| !is_added(key)).peekable();
        terms.peek().is_some() && terms.all(|(key, value)| labels.get(key) == Some(value))
    }

    /// With whether it is certain. A name must be declared, but a container may listen on a number that it does not
    /// declare. So a number counts only if every Pod declares others, and no port of the Service fits.
    fn wrong_port(&self, pods: &[&Ports]) -> Option<(String, bool)> {
        let is_declared = |target: &String| pods.iter().any(|ports| ports.0.contains(target));
        let named = self
            .targets
            .iter()
            .find(|target| target.parse::<u16>().is_err() && !is_declared(target));
        let none_fits = !self.targets.iter().any(is_declared);
        let is_suspect = none_fits && self.reach != Reach::Headless && pods.iter().all(|ports| !ports.0.is_empty());
        let target = named.or(self.targets.first().filter(|_| is_suspect))?;
        let declared = pods
            .first()
            .map(|ports| ports.0.join(", "))
            .filter(|ports| !ports.is_empty());
        let reason = format!(
            "none of its Pods has the port {target}; they have {}",
            declared.as_deref().unwrap_or("none")
        );
        Some((reason, named.is_some() && none_fits))
    }

    fn nearest(&self, cluster: &Cluster) -> String {
        let namespace = &self.subject.key.namespace;
        let workloads = cluster
            .workloads(namespace)
            .iter()
            .map(|workload| (&workload.subject, &workload.labels));
        let likeness = |labels: &Labels| -> f64 {
            let pairs = Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}")));
            let best = |term: String| {
                pairs
                    .iter()
                    .map(|pair| strsim::normalized_damerau_levenshtein(&term, pair))
                    .fold(0.0, f64::max)
            };
            self.selector
                .iter()
                .map(|(key, value)| best(format!("{key}={value}")))
                .sum()
        };
        let pods = match cluster.workloads(namespace) {
            [] => cluster.pods(namespace, "").unwrap_or_default(),
            _ => &[],
        };
        let candidates = workloads.chain(pods.iter().map(|pod| (&pod.subject, &pod.labels)));
        let scored = candidates.map(|(subject, labels)| (likeness(labels), subject, labels));
        let Some((_, subject, labels)) = scored.max_by(|a, b| a.0.total_cmp(&b.0)) else {
            return String::new();
        };
        let has_all_keys = self.selector.keys().all(|key| labels.contains_key(key));
        let shown = labels
            .iter()
            .filter(|(key, _)| *key != SEED_LABEL && (!has_all_keys || self.selector.contains_key(*key)));
        format!("; the nearest are {} on {}", spelled(shown), subject.owner)
    }
}
