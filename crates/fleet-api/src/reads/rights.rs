//! What a client is told about itself: `kubectl auth can-i`, with `--list` too, and `kubectl auth whoami`.

use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use serde_json::{Value, json};

use crate::{
    ServiceSettings,
    auth::access::{Access, Action, User},
    protocol::{
        failure::Failure,
        route::{self, Review, View},
        self_review,
    },
    reads::{discovery, objects::Reader},
};

const VERBS: [&str; 3] = ["get", "list", "watch"];
const REVIEWS_AT_ONCE: usize = 4;

/// Those of one user in one view.
pub struct Rights<'a> {
    pub reader: &'a Reader,
    pub access: Option<&'a Access>,
    pub user: &'a User,
    pub view: &'a View,
}

/// Whether anyone at all may do this.
pub fn is_offered(action: &Action, settings: &ServiceSettings) -> Result<(), Failure> {
    let why = match action.subresource.as_deref() {
        _ if !VERBS.contains(&action.verb.as_str()) => "the fleet API is read-only",
        None | Some("status" | "scale") => return Ok(()),
        Some("log") if action.resource == "pods" && settings.logs => return Ok(()),
        Some("log") if action.resource == "pods" => "logs are switched off; see fleet.logs",
        Some(_) => "the fleet API serves no subresource but status, scale and pods/log",
    };
    Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, why))
}

impl Rights<'_> {
    pub async fn review(&self, kind: Review, body: &[u8]) -> Result<Value, Failure> {
        let undecodable = || Failure::bad_request("the body is not the review that the path names");
        Ok(match kind {
            Review::Access => {
                let spec = self_review::decode(body).ok_or_else(undecodable)?;
                json!({
                    "kind": "SelfSubjectAccessReview", "apiVersion": "authorization.k8s.io/v1", "metadata": {},
                    "status": {"allowed": self.allows_spec(&spec).await?}, "spec": spec,
                })
            }
            Review::Rules => {
                let namespace = self_review::decode_namespace(body).ok_or_else(undecodable)?;
                let paths = json!({"verbs": ["get"], "nonResourceURLs": ["/api", "/apis", "/openapi/*", "/version"]});
                let rules = self.rules(&namespace).await?;
                json!({
                    "kind": "SelfSubjectRulesReview", "apiVersion": "authorization.k8s.io/v1", "metadata": {},
                    "spec": {}, "status": {"resourceRules": rules, "nonResourceRules": [paths], "incomplete": false},
                })
            }
            Review::User => {
                let user = match self.user {
                    User::Owner => json!({"username": self.user.name(), "groups": ["system:authenticated"]}),
                    User::Reviewed(info) => json!(info),
                };
                json!({
                    "kind": "SelfSubjectReview", "apiVersion": "authentication.k8s.io/v1", "metadata": {},
                    "status": {"userInfo": user},
                })
            }
        })
    }

    async fn allows_spec(&self, spec: &Value) -> Result<bool, Failure> {
        if spec["resourceAttributes"].is_null() {
            return Ok(spec["nonResourceAttributes"]["verb"] == "get");
        }
        let attribute = |name: &str| spec["resourceAttributes"][name].as_str().unwrap_or_default();
        let resource = route::qualified(attribute("resource"), attribute("group"));
        self.allows(
            attribute("verb"),
            resource,
            attribute("subresource"),
            attribute("namespace"),
        )
        .await
    }

    /// An empty subresource or namespace is none.
    async fn allows(&self, verb: &str, resource: String, subresource: &str, namespace: &str) -> Result<bool, Failure> {
        let namespace = Some(namespace).filter(|name| !name.is_empty());
        let place = self.view.place(namespace).or_else(|_| self.view.place(None))?;
        let action = Action {
            verb: verb.into(),
            resource,
            subresource: Some(subresource.to_owned()).filter(|name| !name.is_empty()),
            namespace: place.namespace,
            seed: place.seed,
        };
        match self.access {
            _ if is_offered(&action, &self.reader.settings).is_err() => Ok(false),
            Some(access) => access.allows(self.user, &action).await,
            None => Ok(true),
        }
    }

    /// One for each resource of the view that the user may read.
    async fn rules(&self, namespace: &str) -> Result<Vec<Value>, Failure> {
        self.reader.await_catalogs(self.view.seed()).await?;
        let offers = self.reader.store.offers(self.view.seed());
        let mut resources = std::collections::BTreeSet::from([(String::new(), "pods".to_owned(), "log")]);
        for group in discovery::groups(&self.reader.store, &offers, &self.reader.settings) {
            let of_all_versions = group.versions.into_iter().flat_map(|version| version.resources);
            resources.extend(of_all_versions.map(|resource| (resource.group, resource.plural, "")));
        }
        let rules = Vec::from_iter(resources.into_iter().map(|resource| self.rule(resource, namespace)));
        let rules: Vec<_> = stream::iter(rules).buffered(REVIEWS_AT_ONCE).try_collect().await?;
        Ok(rules.into_iter().flatten().collect())
    }

    async fn rule(&self, resource: (String, String, &str), namespace: &str) -> Result<Option<Value>, Failure> {
        let (group, plural, subresource) = resource;
        let mut verbs = Vec::new();
        for verb in VERBS {
            let resource = route::qualified(&plural, &group);
            verbs.extend(
                self.allows(verb, resource, subresource, namespace)
                    .await?
                    .then_some(verb),
            );
        }
        let name = format!("{plural}/{subresource}");
        let rule = json!({"verbs": verbs, "apiGroups": [group], "resources": [name.trim_end_matches('/')]});
        Ok((!verbs.is_empty()).then_some(rule))
    }
}
