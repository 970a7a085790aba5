//! Where the conventions do not hold, as data.

use seedlet_client_map::discovery::Resource;
use serde_json::Value;

/// States that are numbers: the end of the group, the number, and what it means.
const NUMBERS: [(&str, u64, &str); 2] = [("solo.io", 2, "Rejected"), ("solo.io", 3, "Warning")];

/// The ends of the names of kinds that hold advice or bookkeeping, and often have an object for each Pod.
const LEFT_OUT: [&str; 10] = [
    ".aquasecurity.github.io",
    ".internal.knative.dev",
    ".openreports.io",
    ".reports.kyverno.io",
    ".softwarecomposition.kubescape.io",
    ".status.gatekeeper.sh",
    ".wgpolicyk8s.io",
    "ciliumendpoints.cilium.io",
    "ciliumidentities.cilium.io",
    "shootstates.core.gardener.cloud",
];

pub fn meaning(group: &str, state: &Value) -> Option<&'static str> {
    let found = NUMBERS
        .iter()
        .find(|(end, number, _)| group.ends_with(end) && state == number);
    found.map(|(.., meaning)| *meaning)
}

/// Whether it is judged only when it is asked for by name.
pub fn is_left_out(resource: &Resource) -> bool {
    let name = resource.qualified_name();
    LEFT_OUT.iter().any(|end| name.ends_with(end))
}
