//! Who is asking, and whether they may.

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_lc_rs::{
    constant_time::verify_slices_are_equal,
    digest::{SHA256, digest},
};
use http::{HeaderMap, StatusCode, header};
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use seedlet_client_map::Pass;
use seedlet_text::{describe, printable};
use tokio::{sync::Semaphore, time::Instant};

use crate::{failure::Failure, identity::Identity};

/// A group of our own, so that a grant gives nothing in the cluster that decides.
const GROUP: &str = "fleet.seedlet.dev";
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: usize = 4096;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);
/// Strangers with made-up tokens must not use up the reviewer's rate limit, which the workers share.
const REVIEW_PACE: Duration = Duration::from_millis(100);
const REVIEWS_AT_ONCE: usize = 4;

#[derive(Clone)]
pub enum User {
    /// Holds the server's own token.
    Owner,
    Reviewed(Arc<UserInfo>),
}

impl User {
    pub fn name(&self) -> String {
        match self {
            Self::Owner => "seedlet:token".into(),
            Self::Reviewed(info) => printable(info.username.as_deref().unwrap_or_default()),
        }
    }
}

#[derive(Default)]
pub struct Action {
    pub verb: String,
    /// `pods`, or `deployments.apps`.
    pub resource: String,
    pub subresource: Option<String>,
    pub namespace: Option<String>,
    pub seed: Option<String>,
}

pub struct Access {
    identity: Arc<Identity>,
    reviewer: Option<Client>,
    role_bindings: bool,
    token_reviews: Semaphore,
    users: Memory<Option<Arc<UserInfo>>>,
    verdicts: Memory<bool>,
}

impl Access {
    pub fn new(identity: Arc<Identity>, reviewer: Option<Client>, role_bindings: bool) -> Self {
        Self {
            identity,
            reviewer: reviewer.map(|client| Pass::Reviews.give_to(client)),
            role_bindings,
            token_reviews: Semaphore::new(REVIEWS_AT_ONCE),
            users: Memory(Mutex::default()),
            verdicts: Memory(Mutex::default()),
        }
    }

    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<User, Failure> {
        let unauthorized = || Failure::new(StatusCode::UNAUTHORIZED, "Unauthorized");
        let given = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(unauthorized)?;
        if verify_slices_are_equal(token.as_bytes(), self.identity.token().as_bytes()).is_ok() {
            return Ok(User::Owner);
        }
        let reviews = Api::<TokenReview>::all(self.reviewer.clone().ok_or_else(unauthorized)?);
        let review = async {
            let _turn = self.token_reviews.acquire().await;
            let spec: TokenReviewSpec =
                serde_json::from_value(serde_json::json!({"token": token})).map_err(kube::Error::SerdeError)?;
            let status = reviews
                .create(
                    &PostParams::default(),
                    &TokenReview {
                        spec,
                        ..TokenReview::default()
                    },
                )
                .await?
                .status;
            let user = status
                .filter(|status| status.authenticated == Some(true))
                .and_then(|status| status.user);
            if user.is_none() {
                tokio::time::sleep(REVIEW_PACE).await;
            }
            Ok(user.map(Arc::new))
        };
        self.users
            .recall_or(token, review)
            .await?
            .map(User::Reviewed)
            .ok_or_else(unauthorized)
    }

    pub async fn allows(&self, user: &User, action: &Action) -> Result<bool, Failure> {
        let (User::Reviewed(info), Some(reviewer)) = (user, &self.reviewer) else {
            return Ok(matches!(user, User::Owner));
        };
        let attributes = ResourceAttributes {
            group: Some(GROUP.into()),
            verb: Some(action.verb.clone()),
            resource: Some(action.resource.clone()),
            subresource: action.subresource.clone(),
            namespace: self.namespace_of(action),
            name: action.seed.clone(),
            ..ResourceAttributes::default()
        };
        let UserInfo {
            username: user,
            uid,
            groups,
            extra,
        } = UserInfo::clone(info);
        let spec = SubjectAccessReviewSpec {
            user,
            uid,
            groups,
            extra,
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let question = serde_json::json!(spec).to_string();
        let review = async {
            let review = SubjectAccessReview {
                spec,
                ..SubjectAccessReview::default()
            };
            let answer = Api::all(reviewer.clone())
                .create(&PostParams::default(), &review)
                .await?;
            Ok(answer.status.is_some_and(|status| status.allowed))
        };
        self.verdicts.recall_or(&question, review).await
    }

    /// Whoever is the admin of a garden namespace can grant anything in it, so by default we ask about all.
    fn namespace_of(&self, action: &Action) -> Option<String> {
        action.namespace.clone().filter(|_| self.role_bindings)
    }

    pub async fn authorize(&self, user: &User, action: &Action) -> Result<(), Failure> {
        if self.allows(user, action).await? {
            return Ok(());
        }
        let Action {
            verb,
            resource,
            subresource,
            seed,
            ..
        } = action;
        let resource = subresource
            .as_ref()
            .map_or(resource.clone(), |sub| format!("{resource}/{sub}"));
        let namespace = self
            .namespace_of(action)
            .map_or("all namespaces".into(), |name| format!("the namespace {name:?}"));
        let seed = seed
            .as_ref()
            .map_or("all seeds".into(), |name| format!("the seed {name:?}"));
        let message = format!(
            "User {:?} cannot {verb} resource {resource:?} in API group {GROUP:?} in {namespace} of {seed}",
            user.name()
        );
        Err(Failure::new(StatusCode::FORBIDDEN, message))
    }
}

/// Recent answers, by the hash of their question, so that no token is kept.
struct Memory<T>(Mutex<HashMap<Vec<u8>, (Instant, T)>>);

impl<T: Clone> Memory<T> {
    async fn recall_or(&self, question: &str, review: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
        let key = digest(&SHA256, question.as_bytes()).as_ref().to_vec();
        if let Some((_, answer)) = self.0.lock().get(&key).filter(|(at, _)| at.elapsed() < REMEMBERED_FOR) {
            return Ok(answer.clone());
        }
        let answer = tokio::time::timeout(REVIEW_TIMEOUT, review)
            .await
            .map_err(|late| describe(&late));
        let answer = answer
            .and_then(|answer| answer.map_err(|error| describe(&error)))
            .map_err(|error| {
                tracing::warn!(error, "cannot review a request");
                Failure::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the garden, which decides about access, does not answer",
                )
            })?;
        let mut memory = self.0.lock();
        if memory.len() >= MOST_REMEMBERED {
            memory.clear();
        }
        memory.insert(key, (Instant::now(), answer.clone()));
        Ok(answer)
    }
}
