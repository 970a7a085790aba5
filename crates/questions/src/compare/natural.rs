//! What differs between clusters by nature: identities, times, bookkeeping, and what a cluster allocates.

use serde_json::Value;

use crate::fleet::{items, text};

const OF_ANY_KIND: [&str; 13] = [
    "status",
    "metadata.creationTimestamp",
    "metadata.deletionGracePeriodSeconds",
    "metadata.deletionTimestamp",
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
const BOOKKEEPING: [&str; 18] = [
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
];

fn of_kind(resource: &str) -> &'static [&'static str] {
    match resource {
        "services" => &[
            "spec.clusterIP",
            "spec.clusterIPs",
            "spec.healthCheckNodePort",
            "spec.ports.nodePort",
        ],
        "endpoints" => &["subsets.addresses", "subsets.notReadyAddresses"],
        "endpointslices.discovery.k8s.io" => &["endpoints"],
        "persistentvolumeclaims" => &["spec.volumeName"],
        "persistentvolumes" => &[
            "spec.claimRef.resourceVersion",
            "spec.claimRef.uid",
            "spec.csi.volumeHandle",
        ],
        "pods" => &[
            "spec.nodeName",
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

/// The patterns of what to leave out of this object.
pub fn paths(resource: &str, object: &Value) -> Vec<String> {
    let mut paths: Vec<_> = OF_ANY_KIND
        .iter()
        .chain(of_kind(resource))
        .map(ToString::to_string)
        .collect();
    // A headless Service is one by choice.
    if object["spec"]["clusterIP"] == "None" {
        paths.retain(|path| path != "spec.clusterIP");
    }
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
