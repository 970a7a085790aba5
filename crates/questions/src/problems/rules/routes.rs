//! Ingresses, Gateways and their routes.

use seedlet_client_map::discovery::Resource;
use serde_json::Value;

use super::{custom, references::Reference};
use crate::{
    fleet::items,
    problems::{
        Cause,
        cluster::Cluster,
        facts::{Fact, Finding, Subject, Symptom},
        object::Object,
    },
};

pub const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";

/// The vendors' own kinds of route, and where in their spec the backends are.
const BACKENDS: [(&str, &str); 9] = [
    ("virtualservices.networking.istio.io", "http.route.destination"),
    ("virtualservices.networking.istio.io", "tcp.route.destination"),
    ("virtualservices.networking.istio.io", "tls.route.destination"),
    ("ingressroutes.traefik.io", "routes.services"),
    ("ingressroutetcps.traefik.io", "routes.services"),
    ("httpproxies.projectcontour.io", "routes.services"),
    ("httpproxies.projectcontour.io", "tcpproxy.services"),
    ("routes.route.openshift.io", "to"),
    ("routes.route.openshift.io", "alternateBackends"),
];

pub fn ingress(object: &Object) -> Vec<Fact> {
    let (spec, namespace) = (&object.spec, &object.metadata.namespace);
    let paths = items(&spec["rules"]).flat_map(|rule| items(&rule["http"]["paths"]));
    let backends = paths.map(|path| &path["backend"]).chain([&spec["defaultBackend"]]);
    // With that port, the AWS controller takes the name for that of an annotation.
    let services = backends
        .map(|backend| &backend["service"])
        .filter(|service| service["port"]["name"] != "use-annotation");
    let mut references = Vec::from_iter(services.filter_map(|service| {
        let port = service["port"].get("number").unwrap_or(&service["port"]["name"]);
        Reference::service(namespace, &service["name"], port)
    }));
    // Some controllers serve a class that has no object.
    let is_served = items(&object.status["loadBalancer"]["ingress"]).next().is_some();
    let class = Reference::to(
        "IngressClass",
        "ingressclasses.networking.k8s.io",
        "",
        &spec["ingressClassName"],
    );
    references.extend(class.filter(|_| !is_served));
    references.extend(items(&spec["tls"]).filter_map(|tls| certificate(object, namespace, &tls["secretName"])));
    vec![Fact::Route(object.subject(), references)]
}

/// Any kind of the Gateway API.
pub fn gateway_api(object: &Object) -> Vec<Fact> {
    let spec = &object.spec;
    let place = |reference: &Value| {
        reference["namespace"]
            .as_str()
            .unwrap_or(&object.metadata.namespace)
            .to_owned()
    };
    let is_a = |kind: &'static str, group: &'static str| {
        move |reference: &&Value| {
            reference["kind"].as_str().unwrap_or(kind) == kind && reference["group"].as_str().unwrap_or(group) == group
        }
    };
    let backends = items(&spec["rules"])
        .flat_map(|rule| items(&rule["backendRefs"]))
        .filter(is_a("Service", ""));
    let parents = items(&spec["parentRefs"]).filter(is_a("Gateway", GATEWAY_GROUP));
    let secrets = items(&spec["listeners"]).flat_map(|listener| items(&listener["tls"]["certificateRefs"]));
    let gateways = format!("gateways.{GATEWAY_GROUP}");
    let classes = format!("gatewayclasses.{GATEWAY_GROUP}");

    let mut references =
        Vec::from_iter(backends.filter_map(|one| Reference::service(&place(one), &one["name"], &one["port"])));
    references.extend(parents.filter_map(|one| Reference::to("Gateway", &gateways, &place(one), &one["name"])));
    references.extend(Reference::to("GatewayClass", &classes, "", &spec["gatewayClassName"]));
    references.extend(
        secrets
            .filter(is_a("Secret", ""))
            .filter_map(|one| certificate(object, &place(one), &one["name"])),
    );
    let mut facts = custom::observe(object);
    facts.extend([
        Fact::Exists(object.metadata.name.clone()),
        Fact::Route(object.subject(), references),
    ]);
    facts
}

pub fn is_a_vendors_route(resource: &Resource) -> bool {
    backend_paths(resource).next().is_some()
}

fn backend_paths(resource: &Resource) -> impl Iterator<Item = &'static str> {
    let name = resource.qualified_name();
    let of_the_kind = BACKENDS.iter().filter(move |(kind, _)| *kind == name);
    of_the_kind.map(|(_, path)| *path)
}

/// One of [`BACKENDS`].
pub fn of_a_vendor(object: &Object) -> Vec<Fact> {
    let backends = backend_paths(&object.resource).flat_map(|path| {
        path.split('.').fold(vec![&object.spec], |values, field| {
            let inner = values.into_iter().map(|value| &value[field]);
            inner
                .flat_map(|value| items(value).chain(value.is_object().then_some(value)))
                .collect()
        })
    });
    let reference = |backend: &Value| {
        let own = backend["namespace"].as_str().unwrap_or(&object.metadata.namespace);
        let host = backend["name"].as_str().or(backend["host"].as_str())?;
        // Any other host may be outside the cluster.
        let (name, namespace) = match host.strip_suffix(".svc.cluster.local") {
            Some(inside) => inside.split_once('.')?,
            None => Some((host, own)).filter(|_| !host.contains(['.', '@', '*']))?,
        };
        let port = backend["port"].get("number").unwrap_or(&backend["port"]);
        Reference::service(namespace, &name.into(), port)
    };
    let services = backends.filter(|backend| backend["kind"].as_str().is_none_or(|kind| kind == "Service"));
    let mut facts = custom::observe(object);
    facts.push(Fact::Route(object.subject(), services.filter_map(reference).collect()));
    facts
}

fn certificate(object: &Object, namespace: &str, name: &Value) -> Option<Reference> {
    let mut keys = object.metadata.annotations.keys();
    let is_ordered = keys.any(|key| {
        ["cert-manager.io/", "cert.gardener.cloud/", "tls-acme"]
            .iter()
            .any(|part| key.contains(part))
    });
    let awaited = object.spec_written().filter(|_| is_ordered);
    Reference::secret(namespace, name).map(|reference| Reference { awaited, ..reference })
}

pub fn link(cluster: &Cluster, findings: &mut Vec<Finding>) {
    for fact in cluster.facts() {
        let Fact::Route(subject, references) = fact else {
            continue;
        };
        let mut symptoms = Vec::from_iter(
            references
                .iter()
                .filter_map(|reference| check(cluster, subject, reference)),
        );
        symptoms.dedup_by(|one, other| one.reason == other.reason);
        let Some(mut first) = symptoms.first().cloned() else {
            continue;
        };
        first.reason = Vec::from_iter(symptoms.into_iter().map(|symptom| symptom.reason)).join("; ");
        // Its controller says the same, in other words.
        findings.retain(|finding| finding.key != subject.key);
        findings.push(Finding::new(subject, first));
    }
}

fn check(cluster: &Cluster, from: &Subject, reference: &Reference) -> Option<Symptom> {
    if cluster.lacks(&reference.key) {
        // Some controllers do without the other kinds.
        let is_an_outage = matches!(reference.kind, "Service" | "Gateway");
        return Some(reference.leads_nowhere(from).critical_if(is_an_outage));
    }
    let (port, service) = (reference.port.as_ref()?, cluster.service(&reference.key)?);
    let reason = format!(
        "{}/{} needs the port {port} of Service/{}, which has {}",
        from.kind,
        from.key.name,
        reference.key.name,
        service.ports.join(", ")
    );
    let is_wrong = !service.ports.is_empty() && !service.ports.contains(port);
    is_wrong.then(|| Symptom::new(Cause::MissingReference, None, reason).critical())
}
