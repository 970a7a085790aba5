//! Who is asking, and whether they may.

use std::{sync::Arc, time::Duration};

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
use moka::sync::Cache;
use seedlet_client_map::Pass;
use seedlet_pacing::Throttle;
use seedlet_text::{describe, printable};
use tokio::sync::Semaphore;

use crate::{auth::identity::Identity, protocol::failure::Failure};

/// A group of our own, so that a grant gives nothing in the cluster that decides.
const GROUP: &str = "fleet.seedlet.dev";
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: u64 = 4096;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);
/// Strangers with made-up tokens must not use up the reviewer's rate limit, which the workers share.
const BAD_TOKENS_PER_SECOND: u32 = 40;
/// Of each kind. So few can be ahead of a worker's request, or of a Lease's renewal.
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
    bad_tokens: Throttle,
    subject_reviews: Semaphore,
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
            bad_tokens: Throttle::new(BAD_TOKENS_PER_SECOND, 1),
            subject_reviews: Semaphore::new(REVIEWS_AT_ONCE),
            users: Memory::new(),
            verdicts: Memory::new(),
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
                self.bad_tokens.turn().await;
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
            let _turn = self.subject_reviews.acquire().await;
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
        if self.role_bindings {
            action.namespace.clone()
        } else {
            None
        }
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
struct Memory<T>(Cache<Vec<u8>, T>);

impl<T: Clone + Send + Sync + 'static> Memory<T> {
    fn new() -> Self {
        let builder = Cache::builder().max_capacity(MOST_REMEMBERED);
        Self(builder.time_to_live(REMEMBERED_FOR).build())
    }

    async fn recall_or(&self, question: &str, review: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
        let key = digest(&SHA256, question.as_bytes()).as_ref().to_vec();
        if let Some(answer) = self.0.get(&key) {
            return Ok(answer);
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
        self.0.insert(key, answer.clone());
        Ok(answer)
    }
}
