//! Asks a cluster whether we have the permissions that the config needs.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SelfSubjectRulesReview,
    SelfSubjectRulesReviewSpec, SubjectRulesReviewStatus,
};
use kube::{Api, Client, api::PostParams};
use seedlet::client_map::{Pass, describe};

use crate::permissions::Permission;

const REVIEWS_AT_ONCE: usize = 8;

pub enum Finding {
    Fine(String),
    /// With its mend.
    Doubtful(String, String),
    Failed(String, String),
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Allowed,
    Refused,
    RefusedButOptional,
    /// It is refused for all objects at once, by an authorizer that decides for each, as Gardener's for seeds does.
    Unknown,
}

pub async fn check_permissions(client: &Client, needed: Vec<Permission>, side: &str) -> Vec<Finding> {
    let client = Pass::Reviews.give_to(client.clone());
    let asked = Vec::from_iter(
        needed
            .iter()
            .flat_map(|needed| needed.verbs.iter().map(move |verb| (needed, *verb))),
    );
    let reviews = Vec::from_iter(asked.iter().map(|(needed, verb)| review(&client, needed, verb)));
    let verdicts: Vec<_> = match stream::iter(reviews).buffered(REVIEWS_AT_ONCE).try_collect().await {
        Ok(verdicts) => verdicts,
        Err(error) => {
            let mend = "allow this user to create selfsubjectaccessreviews";
            return vec![Finding::Failed(describe(&error), mend.into())];
        }
    };
    let list = |wanted: Verdict, heading: &str| {
        let mut by_target = BTreeMap::<String, Vec<&str>>::new();
        for ((needed, verb), _) in asked.iter().zip(&verdicts).filter(|(_, verdict)| **verdict == wanted) {
            by_target.entry(target(needed)).or_default().push(verb);
        }
        let lines = by_target
            .iter()
            .map(|(target, verbs)| format!("\n          {} {target}", verbs.join("/")));
        (!by_target.is_empty()).then(|| format!("{heading}:{}", String::from_iter(lines)))
    };

    let mend = format!("apply the output of `seedlet rbac --for {side}`");
    let refused = list(Verdict::Refused, "may not").map(|what| Finding::Failed(what, mend.clone()));
    let unknown = list(
        Verdict::Unknown,
        "cannot tell, since the server may decide for each object, whether it may",
    );
    let unknown = unknown.map(|what| Finding::Doubtful(what, "run `seedlet plan`, which makes the real reads".into()));
    let mut findings = Vec::from_iter(refused.into_iter().chain(unknown));
    if findings.is_empty() {
        findings.push(Finding::Fine("has the permissions that the config needs".into()));
    }
    let optional = list(Verdict::RefusedButOptional, "may not, and perhaps need not");
    findings.extend(optional.map(|what| Finding::Doubtful(what, mend)));
    findings
}

fn target(needed: &Permission) -> String {
    let place = needed.namespace.as_ref().map(|namespace| format!(" in {namespace}"));
    let resource = format!("{}.{}", needed.resource, needed.group);
    format!("{}{}", resource.trim_end_matches('.'), place.unwrap_or_default())
}

async fn review(client: &Client, needed: &Permission, verb: &str) -> kube::Result<Verdict> {
    let mut parts = needed.resource.split('/').map(String::from);
    let attributes = ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(needed.group.clone()),
        resource: parts.next(),
        subresource: parts.next(),
        namespace: needed.namespace.clone(),
        name: needed.name.clone(),
        ..Default::default()
    };
    let review = SelfSubjectAccessReview {
        spec: SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        },
        ..Default::default()
    };
    let answer = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    let status = answer.status.unwrap_or_default();
    if status.allowed {
        return Ok(Verdict::Allowed);
    }
    if needed.name.is_none() {
        // RBAC refuses without a reason, so one with a reason is from another authorizer.
        let has_a_reason = status
            .reason
            .is_some_and(|reason| !reason.is_empty() && !reason.starts_with("RBAC:"));
        let rules = own_rules(client, needed).await;
        if has_a_reason || rules.is_some_and(|rules| decides_by_object(&rules, needed, verb)) {
            return Ok(Verdict::Unknown);
        }
    }
    Ok(if needed.is_optional {
        Verdict::RefusedButOptional
    } else {
        Verdict::Refused
    })
}

async fn own_rules(client: &Client, needed: &Permission) -> Option<SubjectRulesReviewStatus> {
    let review = SelfSubjectRulesReview {
        spec: SelfSubjectRulesReviewSpec {
            namespace: Some(needed.namespace.clone().unwrap_or("default".into())),
        },
        ..Default::default()
    };
    Api::all(client.clone())
        .create(&PostParams::default(), &review)
        .await
        .ok()?
        .status
}

/// A rule names objects, or a webhook has rules that it does not show.
fn decides_by_object(rules: &SubjectRulesReviewStatus, needed: &Permission, verb: &str) -> bool {
    let has = |list: &[String], wanted: &str| list.iter().any(|item| item == wanted || item == "*");
    let names_objects = rules.resource_rules.iter().any(|rule| {
        rule.resource_names.as_ref().is_some_and(|names| !names.is_empty())
            && has(&rule.verbs, verb)
            && has(rule.api_groups.as_deref().unwrap_or_default(), &needed.group)
            && has(rule.resources.as_deref().unwrap_or_default(), &needed.resource)
    });
    names_objects || (rules.incomplete && !["list", "watch"].contains(&verb))
}
