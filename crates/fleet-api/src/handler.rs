//! From a request to its answer: authenticate, route, authorise, read.

use std::sync::Arc;

use futures::FutureExt;
use http::{Method, Request, StatusCode, request::Parts};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use seedlet_client_map::{discovery::Served, printable};
use seedlet_fleet_store::{Collection, Gap, Selection, Store};
use serde_json::json;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::{
    ApiSettings, Statistics,
    access::{Access, Action, User},
    discovery,
    encode::Encoder,
    failure::Failure,
    fields,
    limits::Limits,
    logs,
    options::Options,
    read::Question,
    response::{self, Response},
    route::{self, Route, Target, View},
    self_review,
    warm_up::WarmUp,
    watch,
};

const UNCACHED: &str = "this resource is not cached for this namespace or seed; see fleet.resources";
const MOST_WARNINGS: usize = 8;
const LARGEST_REVIEW: usize = 64 << 10;

pub struct Handler {
    pub store: Store,
    pub warm_up: WarmUp,
    pub settings: ApiSettings,
    pub access: Access,
    pub limits: Arc<Limits>,
    /// The supervisor's runtime.
    pub home: Handle,
    pub stopped: CancellationToken,
    pub statistics: Statistics,
}

/// What is learnt while a request is served, and needed however it ends.
#[derive(Default)]
struct Record {
    user: Option<User>,
    verb: Option<&'static str>,
    gaps: Vec<Gap>,
    is_uncached: bool,
}

impl Handler {
    /// `admitted` is cancelled once the request is authenticated.
    pub async fn handle(&self, request: Request<Incoming>, admitted: &CancellationToken) -> Response {
        let ((head, body), mut record) = (request.into_parts(), Record::default());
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
            response::warn(&mut response, &format!("{} more seeds are missing or stale: {names}", rest.len()));
        }
        if record.verb.is_some()
            && let Some(gap) = self.warm_up.unknown_source()
        {
            response::warn(&mut response, &gap);
        }
        if record.is_uncached {
            response::warn(&mut response, UNCACHED);
        }
        let (verb, code) = (record.verb.unwrap_or("other"), response.status().as_u16());
        self.statistics.count(verb, code);
        let user = record.user.map_or("anonymous".into(), |user| user.name());
        tracing::info!(user, verb, path = printable(head.uri.path()), code, "request");
        response
    }

    async fn answer(&self, head: &Parts, body: Incoming, user: User, record: &mut Record) -> Result<Response, Failure> {
        if head.headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
            return Err(Failure::new(StatusCode::FORBIDDEN, "the fleet API does not impersonate"));
        }
        let parsed = route::parse(head.uri.path());
        if let (Some((view, Route::SelfReview)), &Method::POST) = (&parsed, &head.method) {
            return self.review(&user, view, body).await;
        }
        if head.method != Method::GET {
            return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "the fleet API is read-only"));
        }
        self.warm_up.admit(self.settings.strict).await?;
        match parsed.ok_or_else(Failure::no_such_path)? {
            (view, Route::Objects(target)) => self.read(head, &user, &view, target, record).await,
            (_, Route::Version) => Ok(response::json(StatusCode::OK, &discovery::version(&self.store))),
            (_, Route::Health) => Ok(response::whole(StatusCode::OK, "text/plain", "ok")),
            (_, route) => discovery::answer(&route, &head.headers, &self.store, self.settings.on_demand),
        }
    }

    async fn read(
        &self,
        head: &Parts,
        user: &User,
        view: &View,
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
        let action = Action {
            verb: verb.into(),
            resource: route::qualified(&target.plural, &target.group),
            subresource: target.subresource.clone(),
            namespace: target.namespace.clone(),
            seed: view.seed().map(String::from),
        };
        self.offers(&action)?;
        self.access.authorize(user, &action).await?;

        let mut selection = Selection::default().labels(options.labels.clone());
        if let Some(seed) = view.seed() {
            self.store
                .seed(seed)
                .ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, format!("there is no seed {seed:?}")))?;
            selection = selection.seed(seed);
        }
        if let Some(namespace) = &target.namespace {
            selection = selection.namespace(namespace);
        }
        let collection = self.collection(&target, view, &selection).await?;
        let (mut selection, is_slow) = fields::select(&options.fields, &collection, view, selection)?;
        if let Some(name) = &target.name {
            selection = selection.namespace(target.namespace.as_deref().unwrap_or_default());
            selection = match name.rsplit_once('.').filter(|_| *view == View::Qualified) {
                Some((name, seed)) => selection.name(name).seed(seed),
                None if *view == View::Qualified => return Err(Failure::no_such_object(collection.resource(), name)),
                None => selection.name(name),
            };
        }
        record.gaps = self.store.gaps(&collection, &selection);
        let strict = self.settings.strict;
        complete(&record.gaps, strict)?;
        record.is_uncached = !self.store.cache().covers(collection.resource(), &selection);
        if record.is_uncached && strict {
            return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, UNCACHED));
        }

        let accept = if target.subresource.is_some() { &http::HeaderMap::new() } else { &head.headers };
        let encoder = Encoder::negotiate(accept, &options, view, &collection)?;
        let (may_repeat_names, stall_timeout) = (*view == View::Merged, self.settings.stall_timeout);
        let question = Question {
            collection,
            selection,
            is_slow,
            options,
            encoder,
            may_repeat_names,
            stall_timeout,
            limits: self.limits.clone(),
        };
        match (verb, &target.name) {
            ("watch", _) => {
                let (store, collection, selection) =
                    (self.store.clone(), question.collection.clone(), question.selection.clone());
                let check = move || if strict { complete(&store.gaps(&collection, &selection), true) } else { Ok(()) };
                watch::start(question, self.limits.watches.take()?, check).await
            }
            (_, Some(name)) if target.subresource.is_some() => {
                logs::forward(
                    &self.store,
                    &self.home,
                    &question.find(name)?,
                    &head.uri,
                    self.limits.watches.take()?,
                    stall_timeout,
                )
                .await
            }
            (_, Some(name)) => question.get(name),
            (_, None) => question.list(&head.headers).await,
        }
    }

    /// Whether anyone at all may do this.
    fn offers(&self, action: &Action) -> Result<(), Failure> {
        let why = match action.subresource.as_deref() {
            _ if !["get", "list", "watch"].contains(&action.verb.as_str()) => "the fleet API is read-only",
            None => return Ok(()),
            Some("log") if action.resource == "pods" && self.settings.logs => return Ok(()),
            Some("log") if action.resource == "pods" => "logs are switched off; see fleet.logs",
            Some(_) => "the fleet API serves no subresource but pods/log",
        };
        Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, why))
    }

    async fn collection(&self, target: &Target, view: &View, selection: &Selection) -> Result<Collection, Failure> {
        let Target { group, version, plural, namespace, name, .. } = target;
        let cached = self.store.collections().into_iter().find(|collection| {
            let resource = collection.resource();
            (&resource.plural, &resource.group, &resource.version) == (plural, group, version)
        });
        let served = || {
            self.store.catalogs().iter().find_map(|catalog| match catalog.find(group, Some(version), plural) {
                Served::Yes(resource) if resource.watchable && self.settings.on_demand => Some(resource.clone()),
                _ => None,
            })
        };
        let resource = cached.as_ref().map(|collection| collection.resource().clone()).or_else(served);
        // After a 404 kubectl looks for the namespace, and would blame it for a second 404 that says nothing about it.
        let is_namespace = |name: &String| group.is_empty() && plural == "namespaces" && !name.contains('.');
        if name.as_ref().is_some_and(is_namespace) && (resource.is_none() || *view == View::Qualified) {
            return Err(Failure::bad_request("namespaces are not cached, or are named NAME.SEED in this view"));
        }
        let fits =
            |namespaced: bool| if namespaced { name.is_none() || namespace.is_some() } else { namespace.is_none() };
        let resource = resource.filter(|resource| fits(resource.namespaced)).ok_or_else(Failure::no_such_path)?;
        match cached {
            Some(collection) if !self.settings.on_demand => Ok(collection),
            _ => self.store.cache().demand(&resource, selection).await.map_err(|error| {
                Failure::new(StatusCode::INSUFFICIENT_STORAGE, format!("{error}; raise it, or choose fewer seeds"))
            }),
        }
    }

    async fn review(&self, user: &User, view: &View, body: Incoming) -> Result<Response, Failure> {
        let body =
            tokio::time::timeout(self.settings.stall_timeout, Limited::new(body, LARGEST_REVIEW).collect().boxed())
                .await;
        let spec = body.ok().and_then(|body| self_review::decode(&body.ok()?.to_bytes()));
        let spec = spec.ok_or_else(|| Failure::bad_request("the body is not a SelfSubjectAccessReview"))?;
        let attribute =
            |name: &str| spec["resourceAttributes"][name].as_str().filter(|text| !text.is_empty()).map(String::from);
        let allowed = if spec["resourceAttributes"].is_null() {
            spec["nonResourceAttributes"]["verb"] == "get"
        } else {
            let action = Action {
                verb: attribute("verb").unwrap_or_default(),
                resource: route::qualified(
                    &attribute("resource").unwrap_or_default(),
                    &attribute("group").unwrap_or_default(),
                ),
                subresource: attribute("subresource"),
                namespace: attribute("namespace"),
                seed: view.seed().map(String::from),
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

fn complete(gaps: &[Gap], strict: bool) -> Result<(), Failure> {
    gaps.first()
        .filter(|_| strict)
        .map_or(Ok(()), |gap| Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, gap.to_string())))
}
