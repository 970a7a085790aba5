//! What differs between clusters by nature: identities, times, bookkeeping, and what a cluster allocates.

use serde_json::Value;

use super::path::{Step, depth_of_match};
use crate::fleet::{BUILT_IN, items, text};

const OF_ANY_KIND: [&str; 12] = [
    "status",
    "metadata.creationTimestamp",
    "metadata.deletionGracePeriodSeconds",
    "metadata.generation",
    "metadata.managedFields",
    "metadata.ownerReferences.uid",
    "metadata.resourceVersion",
    "metadata.selfLink",
    "metadata.uid",
    "metadata.labels.seedlet.dev/seed",
    "metadata.labels.batch.kubernetes.io/controller-uid",
    "metadata.labels.controller-uid",
];

/// Annotations whose keys start so.
const BOOKKEEPING: [&str; 34] = [
    "argocd.argoproj.io/tracking-id",
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
    "cni.projectcalico.org/",
    "control-plane.alpha.kubernetes.io/leader",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "endpoints.kubernetes.io/last-change-trigger-time",
    "gardener.cloud/timestamp",
    "kopf.zalando.org/last-handled-configuration",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubectl.kubernetes.io/restartedAt",
    "kubernetes.io/change-cause",
    "kubernetes.io/service-account.uid",
    "pv.kubernetes.io/",
    "resources.gardener.cloud/origin",
    "seedlet.dev/",
    "volume.kubernetes.io/selected-node",
    // Rancher
    "cattle.io/status",
    "field.cattle.io/projectId",
    "field.cattle.io/publicEndpoints",
    "lifecycle.cattle.io/",
    // OpenShift, and its network
    "k8s.ovn.org/",
    "k8s.v1.cni.cncf.io/network-status",
    "k8s.v1.cni.cncf.io/networks-status",
    "openshift.io/internal-registry-pull-secret-ref",
    "openshift.io/sa.scc.",
    "security.openshift.io/MinimallySufficientPodSecurityStandard",
    "service.alpha.openshift.io/expiry",
    "service.alpha.openshift.io/originating-service-uid",
    "service.alpha.openshift.io/serving-cert-signed-by",
    "service.beta.openshift.io/expiry",
    "service.beta.openshift.io/originating-service-uid",
    "service.beta.openshift.io/serving-cert-signed-by",
];

/// ConfigMaps with a cluster's own authorities or address.
const OF_EACH_CLUSTER: [(&str, &str); 3] = [
    ("kube-public", "cluster-info"),
    ("kube-system", "extension-apiserver-authentication"),
    ("kube-system", "kube-apiserver-legacy-service-account-token-tracking"),
];
/// ConfigMaps that are copied into every namespace.
const AUTHORITIES: [&str; 3] = ["istio-ca-root-cert", "kube-root-ca.crt", "openshift-service-ca.crt"];

/// The field managers that allocate.
const CONTROL_PLANE: [&str; 4] = ["k3s", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

fn of_kind(resource: &str) -> &'static [&'static str] {
    match resource {
        "services" => &["spec.clusterIPs"],
        "endpoints" => &["subsets.addresses", "subsets.notReadyAddresses"],
        "endpointslices.discovery.k8s.io" => &["endpoints"],
        "persistentvolumes" => &[
            "spec.claimRef.resourceVersion",
            "spec.claimRef.uid",
            "spec.csi.volumeHandle",
        ],
        "pods" => &[
            "spec.containers.volumeMounts[/var/run/secrets/kubernetes.io/serviceaccount]",
            "spec.initContainers.volumeMounts[/var/run/secrets/kubernetes.io/serviceaccount]",
        ],
        "nodes" => &["spec.podCIDR", "spec.podCIDRs", "spec.providerID"],
        "serviceaccounts" => &["secrets"],
        "jobs.batch" => &[
            "spec.selector",
            "spec.template.metadata.labels.batch.kubernetes.io/controller-uid",
            "spec.template.metadata.labels.controller-uid",
        ],
        "leases.coordination.k8s.io" => &[
            "spec.acquireTime",
            "spec.holderIdentity",
            "spec.leaseTransitions",
            "spec.renewTime",
        ],
        "apiservices.apiregistration.k8s.io" => &["spec.caBundle"],
        "customresourcedefinitions.apiextensions.k8s.io" => &["spec.conversion.webhook.clientConfig.caBundle"],
        _ if resource.ends_with("webhookconfigurations.admissionregistration.k8s.io") => {
            &["webhooks.clientConfig.caBundle"]
        }
        _ => &[],
    }
}

/// The cluster fills these in, unless a person has.
pub fn allocated(resource: &str) -> &'static [&'static str] {
    match resource {
        "services" => &["spec.clusterIP", "spec.healthCheckNodePort", "spec.ports.nodePort"],
        "persistentvolumeclaims" => &["spec.volumeName"],
        "pods" => &["spec.nodeName"],
        _ => &[],
    }
}

/// What to leave out of one object.
pub struct Nature<'a> {
    object: &'a Value,
    always: Vec<String>,
    allocated: &'static [&'static str],
    /// Kubernetes' own kinds make no difference between an empty list and none. Another kind may.
    pub keeps_empty_lists: bool,
}

impl<'a> Nature<'a> {
    pub fn of(resource: &str, object: &'a Value) -> Self {
        Self {
            object,
            always: [paths(resource, object), generated(resource, object)].concat(),
            allocated: allocated(resource),
            keeps_empty_lists: resource
                .split_once('.')
                .is_some_and(|(_, group)| !BUILT_IN.contains(&group)),
        }
    }

    /// How many steps of the path the deepest pattern takes that leaves it out.
    pub fn depth_at(&self, path: &[Step]) -> Option<usize> {
        let allocated = self
            .allocated
            .iter()
            .filter_map(|pattern| depth_of_match(pattern, path));
        let always = self.always.iter().filter_map(|pattern| depth_of_match(pattern, path));
        always.chain(allocated.filter(|_| !self.is_chosen(path))).max()
    }

    fn is_chosen(&self, path: &[Step]) -> bool {
        let is_a_client = |entry: &&Value| !CONTROL_PLANE.contains(&text(&entry["manager"]));
        let mut of_clients = items(&self.object["metadata"]["managedFields"]).filter(is_a_client);
        let is_headless = matches!(path, [_, Step::Field("clusterIP")]) && self.object["spec"]["clusterIP"] == "None";
        is_headless || of_clients.any(|entry| has(&entry["fieldsV1"], path))
    }
}

/// Whether a set of managed fields has this path.
fn has(fields: &Value, path: &[Step]) -> bool {
    match path {
        [] => fields.is_object(),
        [Step::Field(name), rest @ ..] => has(&fields[format!("f:{name}")], rest),
        [Step::Item(key), rest @ ..] => fields
            .as_object()
            .into_iter()
            .flatten()
            .any(|(theirs, below)| is_the_item(theirs, key) && has(below, rest)),
    }
}

/// Whether `k:{"name":"main"}` is `name=main`.
pub fn is_the_item(managed: &str, key: &str) -> bool {
    let managed = managed.replace("\":", "=").replace(['"', '{', '}'], "");
    managed.strip_prefix("k:") == Some(key)
}

/// What stands for a value in the comparison. Two objects that are being deleted agree, whenever that began.
pub fn stand_in(path: &[Step], value: &Value) -> Value {
    match path {
        [Step::Field("metadata"), Step::Field("deletionTimestamp")] => "(being deleted)".into(),
        _ => value.clone(),
    }
}

/// Whether a controller makes this object under a name that is new in each cluster.
pub fn has_a_generated_name(object: &Value) -> bool {
    let name = text(&object["metadata"]["name"]);
    let annotations = &object["metadata"]["annotations"];
    let owners = [
        "kubernetes.io/service-account.name",
        "openshift.io/internal-registry-auth-token.service-account",
    ];
    owners
        .iter()
        .filter_map(|key| annotations[key].as_str())
        .any(|account| {
            let suffix = ["token", "dockercfg"]
                .iter()
                .find_map(|kind| name.strip_prefix(&format!("{account}-{kind}-")));
            suffix.is_some_and(|suffix| suffix.len() == 5)
        })
}

/// What controllers generate for each cluster.
fn generated(resource: &str, object: &Value) -> Vec<String> {
    let metadata = &object["metadata"];
    let is_set = |place: &str, key: &str| metadata[place][key] == "true";
    let paths: &[&str] = match (resource, text(&metadata["name"])) {
        ("configmaps", name) if OF_EACH_CLUSTER.contains(&(text(&metadata["namespace"]), name)) => &["data"],
        ("configmaps", name) if AUTHORITIES.contains(&name) => &["data"],
        ("configmaps", _) if is_set("annotations", "service.beta.openshift.io/inject-cabundle") => {
            &["data.service-ca.crt"]
        }
        ("configmaps", _) if is_set("labels", "config.openshift.io/inject-trusted-cabundle") => &["data.ca-bundle.crt"],
        ("routes.route.openshift.io", _) if is_set("annotations", "openshift.io/host.generated") => &["spec.host"],
        ("pods", _) if metadata["annotations"]["openshift.io/scc"].is_string() => &[
            "spec.securityContext.fsGroup",
            "spec.securityContext.seLinuxOptions.level",
            "spec.containers.securityContext.runAsUser",
            "spec.initContainers.securityContext.runAsUser",
        ],
        _ => &[],
    };
    let pull_secrets = [("imagePullSecrets", object), ("spec.imagePullSecrets", &object["spec"])];
    let of_the_registry = pull_secrets.into_iter().flat_map(|(place, holder)| {
        let names = items(&holder["imagePullSecrets"]).map(|secret| text(&secret["name"]));
        names
            .filter(|name| name.contains("-dockercfg-"))
            .map(move |name| format!("{place}[{name}]"))
    });
    paths.iter().map(ToString::to_string).chain(of_the_registry).collect()
}

fn paths(resource: &str, object: &Value) -> Vec<String> {
    let mut paths: Vec<_> = OF_ANY_KIND
        .iter()
        .chain(of_kind(resource))
        .map(ToString::to_string)
        .collect();
    for (place, metadata) in [
        ("metadata", &object["metadata"]),
        ("spec.template.metadata", &object["spec"]["template"]["metadata"]),
    ] {
        let keys = metadata["annotations"]
            .as_object()
            .into_iter()
            .flat_map(|annotations| annotations.keys());
        let of_books = keys.filter(|key| BOOKKEEPING.iter().any(|start| key.starts_with(start)));
        paths.extend(of_books.map(|key| format!("{place}.annotations.{key}")));
    }
    let volumes = items(&object["spec"]["volumes"]).map(|volume| text(&volume["name"]));
    paths.extend(
        volumes
            .filter(|name| name.starts_with("kube-api-access-"))
            .map(|name| format!("spec.volumes[{name}]")),
    );
    paths
}
