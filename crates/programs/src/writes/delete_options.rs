//! The body of a DELETE, as JSON or protobuf, turned into the parameters of a URL.

use prost::Message;
use serde::Deserialize;

pub const NAMES: [&str; 6] = [
    "dryRun",
    "gracePeriodSeconds",
    "orphanDependents",
    "propagationPolicy",
    "resourceVersion",
    "uid",
];

#[derive(Message)]
struct Envelope {
    #[prost(message, tag = "2")]
    options: Option<DeleteOptions>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeleteOptions {
    #[prost(int64, optional, tag = "1")]
    grace_period_seconds: Option<i64>,
    #[prost(message, tag = "2")]
    preconditions: Option<Preconditions>,
    #[prost(bool, optional, tag = "3")]
    orphan_dependents: Option<bool>,
    #[prost(string, optional, tag = "4")]
    propagation_policy: Option<String>,
    #[prost(string, repeated, tag = "5")]
    dry_run: Vec<String>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Preconditions {
    #[prost(string, optional, tag = "1")]
    uid: Option<String>,
    #[prost(string, optional, tag = "2")]
    resource_version: Option<String>,
}

/// None if it cannot be read.
pub fn as_parameters(body: &[u8]) -> Option<Vec<(String, String)>> {
    let mut options: DeleteOptions = match body.strip_prefix(b"k8s\0") {
        Some(envelope) => Envelope::decode(envelope).ok()?.options.unwrap_or_default(),
        None => serde_json::from_slice(body).ok()?,
    };
    let preconditions = options.preconditions.unwrap_or_default();
    let values = [
        options.dry_run.pop(),
        options.grace_period_seconds.map(|seconds| seconds.to_string()),
        options.orphan_dependents.map(|flag| flag.to_string()),
        options.propagation_policy,
        preconditions.resource_version,
        preconditions.uid,
    ];
    let given = NAMES.into_iter().zip(values);
    Some(given.filter_map(|(name, value)| Some((name.into(), value?))).collect())
}
