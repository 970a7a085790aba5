//! From a request to its answer: authenticate, route, authorise, read.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use http::{Method, Request, StatusCode, request::Parts};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use seedlet_fleet_store::{Gap, Store};
use seedlet_supervisor::status::Phase;
use seedlet_text::printable;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    ApiSettings, Statistics,
    access::{Access, Action, User},
    discovery,
    failure::Failure,
    limits::Limits,
    objects, openapi,
    options::Options,
    parking::Parking,
    response::{self, Response},
    revocation::end_when_revoked,
    route::{self, Document, Route, Target, View},
    self_review,
    warm_up::WarmUp,
};

pub const UNCACHED: &str = "this resource is not cached for this namespace or seed; see fleet.resources";
/// How long a request waits for a seed that is about to say what it serves.
const FOR_A_CATALOG: Duration = Duration::from_secs(10);
const MOST_WARNINGS: usize = 8;
const LARGEST_REVIEW: usize = 64 << 10;

pub struct Handler {
    pub store: Store,
    pub warm_up: WarmUp,
    pub settings: ApiSettings,
    pub access: Arc<Access>,
    pub limits: Arc<Limits>,
    pub parking: Parking,
    pub stopped: CancellationToken,
    pub statistics: Statistics,
}

/// What is learnt while a request is served, and needed however it ends.
#[derive(Default)]
pub struct Record {
    user: Option<User>,
    pub verb: Option<&'static str>,
    pub gaps: Vec<Gap>,
    pub is_uncached: bool,
}

impl Handler {
    /// `admitted` is cancelled once the request is authenticated.
    pub async fn handle(&self, request: Request<Incoming>, admitted: &CancellationToken) -> Response {
        let (head, body) = request.into_parts();
        let mut record = Record::default();
        let answer = match self.access.authenticate(&head.headers).await {
            Ok(user) => {
                admitted.cancel();
                record.user = Some(user.clone());
                self.answer(&head, body, user, &mut record).await
            }
            Err(failure) => Err(failure),
        };
        let mut response = answer.unwrap_or_else(|failure| failure.response());
        let (told, rest) = record.gaps.split_at(record.gaps.len().min(MOST_WARNINGS));
        for gap in told {
            response::warn(&mut response, &gap.to_string());
        }
        if !rest.is_empty() {
            let names = printable(&Vec::from_iter(rest.iter().map(|gap| gap.seed.as_str())).join(", "));
            response::warn(
                &mut response,
                &format!("{} more seeds are missing or stale: {names}", rest.len()),
            );
        }
        if record.verb.is_some()
            && let Some(gap) = self.warm_up.unknown_source()
        {
            response::warn(&mut response, &gap);
        }
        if record.is_uncached {
            response::warn(&mut response, UNCACHED);
        }
        let verb = record.verb.unwrap_or("other");
        let code = response.status().as_u16();
        self.statistics.count(verb, code);
        let user = record.user.map_or("anonymous".into(), |user| user.name());
        tracing::info!(user, verb, path = printable(head.uri.path()), code, "request");
        response
    }

    async fn answer(&self, head: &Parts, body: Incoming, user: User, record: &mut Record) -> Result<Response, Failure> {
        if head
            .headers
            .keys()
            .any(|name| name.as_str().starts_with("impersonate-"))
        {
            return Err(Failure::new(
                StatusCode::FORBIDDEN,
                "the fleet API does not impersonate",
            ));
        }
        let parsed = route::parse(head.uri.path());
        if let (Some((view, Route::SelfReview)), &Method::POST) = (&parsed, &head.method) {
            return self.review(&user, view, body).await;
        }
        if head.method != Method::GET {
            return Err(Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "the fleet API is read-only",
            ));
        }
        self.warm_up.admit(self.settings.strict).await?;
        match parsed.ok_or_else(Failure::no_such_path)? {
            (view, Route::Objects(target)) => self.read(head, &user, view, target, record).await,
            (View::Seed(seed), Route::Version) => self.version_of(&seed, record).await,
            (_, Route::Version) => Ok(response::json(StatusCode::OK, &discovery::version(&self.store))),
            (_, Route::Health) => Ok(response::whole(StatusCode::OK, "text/plain", "ok")),
            (view, route) => self.describe(head, &view, &route, record).await,
        }
    }

    async fn read(
        &self,
        head: &Parts,
        user: &User,
        view: View,
        target: Target,
        record: &mut Record,
    ) -> Result<Response, Failure> {
        let options = Options::parse(&head.uri)?;
        let verb = match &target.name {
            _ if options.watch && target.subresource.is_none() => "watch",
            Some(_) => "get",
            None => "list",
        };
        record.verb = Some(verb);
        let place = view.place(target.namespace.as_deref())?;
        let action = Action {
            verb: verb.into(),
            resource: route::qualified(&target.plural, &target.group),
            subresource: target.subresource.clone(),
            namespace: place.namespace.clone(),
            seed: place.seed.clone(),
        };
        self.offers(&action)?;
        self.access.authorize(user, &action).await?;
        let request = objects::Request {
            head,
            view,
            place,
            target,
            options,
        };
        let response = self.read_objects(request, record).await?;
        if verb == "watch" || action.subresource.as_deref() == Some("log") {
            return Ok(end_when_revoked(
                response,
                self.access.clone(),
                head.headers.clone(),
                action,
            ));
        }
        Ok(response)
    }

    async fn version_of(&self, seed: &str, record: &mut Record) -> Result<Response, Failure> {
        self.await_catalogs_or_warn(Some(seed), record).await?;
        let connection = self.store.seed(seed).and_then(|seed| seed.connection());
        let connection = connection.ok_or_else(|| Failure::of_seed(seed, "not connected"))?;
        Ok(response::json(StatusCode::OK, &json!(connection.version_info())))
    }

    /// Discovery and OpenAPI.
    async fn describe(
        &self,
        head: &Parts,
        view: &View,
        route: &Route,
        record: &mut Record,
    ) -> Result<Response, Failure> {
        self.await_catalogs_or_warn(view.seed(), record).await?;
        if *route == Route::Groups {
            self.store.refresh_catalogs(view.seed()).await;
        }
        let offers = self.store.offers(view.seed());
        let groups = discovery::groups(&offers, &self.settings);
        match route {
            Route::OpenApi(Document::Index) => Ok(openapi::index(&groups[..groups.len() - 1])),
            Route::OpenApi(Document::Of { group, version }) => {
                let group = groups
                    .iter()
                    .find(|known| known.name == *group)
                    .ok_or_else(Failure::no_such_path)?;
                self.send_schema(openapi::document(&self.store, &offers, group, version, &head.headers))
                    .await
            }
            Route::OpenApi(Document::Version2) if self.settings.on_demand => {
                self.send_schema(openapi::version_2(&self.store, &offers, &head.headers))
                    .await
            }
            _ => discovery::answer(route, &head.headers, &groups),
        }
    }

    async fn send_schema(
        &self,
        fetch: impl Future<Output = Result<openapi::Document, Failure>>,
    ) -> Result<Response, Failure> {
        let _turn = self.limits.forwards.turn().await?;
        let permit = self.limits.documents.take()?;
        Ok(fetch.await?.send(permit, self.settings.stall_timeout))
    }

    /// Waits a while for one seed, or any, to say what it serves. Fails if there are seeds and none has.
    pub async fn await_catalogs(&self, seed: Option<&str>) -> Result<(), Failure> {
        if let Some(seed) = seed {
            self.store.seed(seed).ok_or_else(|| Failure::no_such_seed(seed))?;
        }
        let deadline = Instant::now() + FOR_A_CATALOG;
        loop {
            let absent = self.store.absences(seed);
            if absent.is_empty() || !self.store.offers(seed).is_empty() {
                return Ok(());
            }
            // Nothing could be answered anyway, so even a slow seed is worth the wait.
            let may_come = |gap: &Gap| gap.loading || self.is_connecting(&gap.seed);
            if Instant::now() >= deadline || !absent.iter().any(may_come) {
                return Err(Failure::unanswered(&absent));
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    fn is_connecting(&self, seed: &str) -> bool {
        self.store
            .seed(seed)
            .is_some_and(|seed| seed.phase().0 == Phase::Connecting)
    }

    /// kubectl does not show why discovery failed, but it shows warnings.
    async fn await_catalogs_or_warn(&self, seed: Option<&str>, record: &mut Record) -> Result<(), Failure> {
        self.await_catalogs(seed)
            .await
            .inspect_err(|_| record.gaps = self.store.absences(seed))
    }

    /// Whether anyone at all may do this.
    fn offers(&self, action: &Action) -> Result<(), Failure> {
        let why = match action.subresource.as_deref() {
            _ if !["get", "list", "watch"].contains(&action.verb.as_str()) => "the fleet API is read-only",
            None | Some("status" | "scale") => return Ok(()),
            Some("log") if action.resource == "pods" && self.settings.logs => return Ok(()),
            Some("log") if action.resource == "pods" => "logs are switched off; see fleet.logs",
            Some(_) => "the fleet API serves no subresource but status, scale and pods/log",
        };
        Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, why))
    }

    async fn review(&self, user: &User, view: &View, body: Incoming) -> Result<Response, Failure> {
        let body = tokio::time::timeout(
            self.settings.stall_timeout,
            Limited::new(body, LARGEST_REVIEW).collect().boxed(),
        )
        .await;
        let spec = body.ok().and_then(|body| self_review::decode(&body.ok()?.to_bytes()));
        let spec = spec.ok_or_else(|| Failure::bad_request("the body is not a SelfSubjectAccessReview"))?;
        let attribute = |name: &str| {
            spec["resourceAttributes"][name]
                .as_str()
                .filter(|text| !text.is_empty())
                .map(String::from)
        };
        let allowed = if spec["resourceAttributes"].is_null() {
            spec["nonResourceAttributes"]["verb"] == "get"
        } else {
            let place = view
                .place(attribute("namespace").as_deref())
                .or_else(|_| view.place(None))?;
            let action = Action {
                verb: attribute("verb").unwrap_or_default(),
                resource: route::qualified(
                    &attribute("resource").unwrap_or_default(),
                    &attribute("group").unwrap_or_default(),
                ),
                subresource: attribute("subresource"),
                namespace: place.namespace,
                seed: place.seed,
            };
            self.offers(&action).is_ok() && self.access.allows(user, &action).await?
        };
        let review = json!({
            "kind": "SelfSubjectAccessReview", "apiVersion": "authorization.k8s.io/v1",
            "metadata": {}, "spec": spec, "status": {"allowed": allowed},
        });
        Ok(response::json(StatusCode::CREATED, &review))
    }
}
