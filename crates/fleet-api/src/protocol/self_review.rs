//! A client's reviews of itself, which k9s and `kubectl auth can-i` send as protobuf and others as JSON.

use prost::Message;
use serde::Serialize;
use serde_json::Value;

/// The `spec` of a SelfSubjectAccessReview.
pub fn decode(body: &[u8]) -> Option<Value> {
    let Some(envelope) = body.strip_prefix(b"k8s\0") else {
        return serde_json::from_slice::<Value>(body).ok()?.get("spec").cloned();
    };
    let spec = Envelope::decode(envelope).ok()?.review?.spec?;
    if spec.resource_attributes.is_none() && spec.non_resource_attributes.is_none() {
        return None;
    }
    serde_json::to_value(spec).ok()
}

/// The `spec.namespace` of a SelfSubjectRulesReview.
pub fn decode_namespace(body: &[u8]) -> Option<String> {
    let Some(envelope) = body.strip_prefix(b"k8s\0") else {
        let review: Value = serde_json::from_slice(body).ok()?;
        return Some(review["spec"]["namespace"].as_str().unwrap_or_default().into());
    };
    Some(RulesEnvelope::decode(envelope).ok()?.review?.spec?.namespace)
}

#[derive(Message)]
struct RulesEnvelope {
    #[prost(message, tag = "2")]
    review: Option<RulesReview>,
}

#[derive(Message)]
struct RulesReview {
    #[prost(message, tag = "2")]
    spec: Option<RulesSpec>,
}

#[derive(Message)]
struct RulesSpec {
    #[prost(string)]
    namespace: String,
}

/// Kubernetes' `runtime.Unknown`, which wraps every message.
#[derive(Message)]
struct Envelope {
    #[prost(message, tag = "2")]
    review: Option<Review>,
}

#[derive(Message)]
struct Review {
    #[prost(message, tag = "2")]
    spec: Option<Spec>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    #[prost(message, tag = "1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_attributes: Option<ResourceAttributes>,
    #[prost(message, tag = "2")]
    #[serde(skip_serializing_if = "Option::is_none")]
    non_resource_attributes: Option<NonResourceAttributes>,
}

/// The fields are numbered in this order.
#[derive(Message, Serialize)]
struct ResourceAttributes {
    #[prost(string)]
    namespace: String,
    #[prost(string)]
    verb: String,
    #[prost(string)]
    group: String,
    #[prost(string)]
    version: String,
    #[prost(string)]
    resource: String,
    #[prost(string)]
    subresource: String,
    #[prost(string)]
    name: String,
}

#[derive(Message, Serialize)]
struct NonResourceAttributes {
    #[prost(string)]
    path: String,
    #[prost(string)]
    verb: String,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_protobuf_and_survives_any_truncation() {
        let body = b"k8s\0\x0a\x00\x12\x12\x0a\x00\x12\x0e\x0a\x0c\x12\x04list\x2a\x04pods";
        let attributes = &decode(body).unwrap()["resourceAttributes"];
        assert_eq!(
            (&attributes["verb"], &attributes["resource"]),
            (&json!("list"), &json!("pods"))
        );
        assert!((0..body.len()).all(|length| decode(&body[..length]).is_none()));
    }
}
