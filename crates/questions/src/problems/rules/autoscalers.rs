//! Autoscalers that cannot do their work.

use super::{shown_by, webhooks::API_SERVICES};
use crate::{
    fleet::text,
    problems::{
        Cause,
        facts::{Fact, Key, Symptom},
        object::Object,
    },
};

pub fn observe(object: &Object) -> Vec<Fact> {
    let [able, active, limited] = ["AbleToScale", "ScalingActive", "ScalingLimited"].map(|name| object.condition(name));
    let has_a_range = object.spec["maxReplicas"].as_u64() > object.spec["minReplicas"].as_u64().or(Some(1));
    let symptom = |condition| Symptom::of_condition(Cause::CannotScale, condition).or_since(object.spec_written());
    if able["status"] == "False" && !text(&able["reason"]).starts_with("Backoff") {
        return shown_by(object, Some(symptom(able)));
    }
    // New Pods have no metrics yet.
    if active["status"] == "False" && active["reason"] != "ScalingDisabled" {
        let mut facts = shown_by(object, Some(symptom(active).after_grace()));
        let api = match text(&active["reason"]) {
            "FailedGetResourceMetric" | "FailedGetContainerResourceMetric" => "v1beta1.metrics.k8s.io",
            "FailedGetExternalMetric" => "v1beta1.external.metrics.k8s.io",
            _ => "v1beta1.custom.metrics.k8s.io",
        };
        facts.push(Fact::DependsOn(
            object.subject().key.clone(),
            Key::new(API_SERVICES, "", api),
        ));
        return facts;
    }
    let is_at_its_most = limited["status"] == "True" && limited["reason"] == "TooManyReplicas" && has_a_range;
    shown_by(object, is_at_its_most.then(|| symptom(limited).after_grace()))
}
