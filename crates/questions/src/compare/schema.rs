//! What the seeds' OpenAPI, and Kubernetes itself, say about a field: whether order counts, and what is a quantity.

use seedlet_client_map::discovery::Resource;
use serde_json::Value;

use super::path::Step;
use crate::fleet::{BUILT_IN, items, text};

/// Lists of built-in kinds that their schema calls atomic, and whose order means nothing.
const SETS: [&str; 33] = [
    "accessModes",
    "add",
    "apiGroups",
    "apiVersions",
    "categories",
    "clusterRoleSelectors",
    "drop",
    "egress",
    "enum",
    "except",
    "externalIPs",
    "from",
    "hosts",
    "ingress",
    "items",
    "loadBalancerSourceRanges",
    "metrics",
    "nodeSelectorTerms",
    "nonResourceURLs",
    "operations",
    "paths",
    "policyTypes",
    "ports",
    "required",
    "resourceNames",
    "resources",
    "rules",
    "shortNames",
    "subjects",
    "taints",
    "to",
    "values",
    "verbs",
];
/// Kubernetes' own types, which custom kinds embed.
const SETS_IN_ANY_KIND: [&str; 5] = [
    "finalizers",
    "matchExpressions",
    "ownerReferences",
    "tolerations",
    "topologySpreadConstraints",
];
/// Without a schema, these are known to be maps.
const MAPS: [&str; 6] = [
    "containers",
    "env",
    "imagePullSecrets",
    "volumeMounts",
    "volumes",
    "versions",
];

/// One place in a kind's schema. It is null where nothing is known.
#[derive(Clone, Copy)]
pub struct Schema<'a> {
    document: &'a Value,
    node: &'a Value,
    resource: &'a Resource,
}

impl<'a> Schema<'a> {
    /// `document` is the OpenAPI v3 of the resource's group and version.
    pub fn of(resource: &'a Resource, document: &'a Value) -> Self {
        let is_it = |schema: &&Value| {
            let mut kinds = items(&schema["x-kubernetes-group-version-kind"]);
            kinds.any(|kind| kind["kind"] == *resource.kind && kind["group"] == *resource.group)
        };
        let all = document["components"]["schemas"]
            .as_object()
            .into_iter()
            .flat_map(|all| all.values());
        Self {
            document,
            node: all.into_iter().find(is_it).unwrap_or(&Value::Null),
            resource,
        }
    }

    pub fn field(self, name: &str) -> Self {
        let resolved = self.resolved();
        let node = resolved["properties"]
            .get(name)
            .unwrap_or(&resolved["additionalProperties"]);
        Self { node, ..self }
    }

    pub fn item(self) -> Self {
        Self {
            node: &self.resolved()["items"],
            ..self
        }
    }

    /// Whether the order of the list at this place means nothing.
    pub fn is_unordered(self, path: &[Step]) -> bool {
        let (parent, name) = match path {
            [.., Step::Field(parent), Step::Field(name)] => (*parent, *name),
            [.., Step::Field(name)] => ("", *name),
            _ => return false,
        };
        let is_built_in = BUILT_IN.contains(&self.resource.group.as_str());
        // These are run, or tried, one after another, whatever their schema says.
        let is_a_sequence = name == "initContainers"
            || (name == "webhooks" && self.resource.kind == "MutatingWebhookConfiguration")
            || ["podFailurePolicy", "successPolicy"].contains(&parent);
        let by_schema = matches!(text(&self.node["x-kubernetes-list-type"]), "set" | "map");
        let by_name =
            SETS_IN_ANY_KIND.contains(&name) || (is_built_in && (SETS.contains(&name) || MAPS.contains(&name)));
        !is_a_sequence && (by_schema || by_name)
    }

    /// A custom kind has no name for the type, but the pattern of its suffixes.
    pub fn is_a_quantity(self, path: &[Step]) -> bool {
        self.reference().ends_with(".api.resource.Quantity")
            || text(&self.node["pattern"]).contains("[KMGTPE]i")
            || matches!(
                path,
                [.., Step::Field("resources"), Step::Field("requests" | "limits"), _]
            )
    }

    fn reference(self) -> &'a str {
        text(self.node.get("$ref").unwrap_or(&self.node["allOf"][0]["$ref"]))
    }

    fn resolved(self) -> &'a Value {
        let pointer = self.reference().strip_prefix('#');
        pointer
            .and_then(|pointer| self.document.pointer(pointer))
            .unwrap_or(self.node)
    }
}
