//! From a request to its answer: authenticate, route, authorise, read.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Method, Request, StatusCode, request::Parts};
use http_body_util::{BodyExt, Limited, combinators::UnsyncBoxBody};
use seedlet_fleet_store::Store;
use seedlet_supervisor::Status;
use seedlet_text::printable;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tower::BoxError;

use crate::{
    ServiceSettings, Statistics,
    auth::{
        access::{Access, Action, User},
        revocation::end_when_revoked,
    },
    protocol::{
        failure::Failure,
        options::Options,
        response::{self, Response, Stream},
        route::{self, Review, Route, Target, View},
    },
    reads::{
        discovery,
        limits::Limits,
        objects::{self, Reader, Record},
        past::{self, Moments},
        recent_lists::RecentLists,
        rights::{self, Rights},
        warm_up::WarmUp,
        warnings::warnings,
    },
};

const LARGEST_REVIEW: usize = 64 << 10;
const ROSTER_INTERVAL: Duration = Duration::from_secs(1);

type Body = UnsyncBoxBody<Bytes, BoxError>;

/// The fleet API as a [`tower::Service`]. Give it to `kube::Client::new` to read a store in the same process.
/// Cheap to clone.
#[derive(Clone)]
pub struct FleetService(Arc<Handler>);

struct Handler {
    reader: Arc<Reader>,
    /// None within one process, where every caller may read all.
    access: Option<Arc<Access>>,
    statistics: Statistics,
    moments: Arc<Moments>,
    _upkeep: AbortOnDropHandle<()>,
}

/// A request extension, whose token is cancelled once the request is authenticated.
#[derive(Clone)]
pub(crate) struct Admitted(pub CancellationToken);

impl FleetService {
    /// It authenticates nobody. Call this within a Tokio runtime.
    ///
    /// `status` is that of the supervisor which fills the store. It tells an empty fleet from one not yet known.
    pub fn new(store: Store, status: Status, settings: ServiceSettings) -> Self {
        Self::start(store, status, settings, None, async |reader: Arc<Reader>| {
            reader.warm_up.wait_for(&reader.store).await;
            reader.warm_up.finish();
        })
    }

    /// `warm_up` runs in the background, and must end the reader's warm-up.
    pub(crate) fn start<F: Future<Output = ()> + Send + 'static>(
        store: Store,
        status: Status,
        settings: ServiceSettings,
        access: Option<Access>,
        warm_up: impl FnOnce(Arc<Reader>) -> F,
    ) -> Self {
        let reader = Arc::new(Reader {
            warm_up: WarmUp::new(status, !settings.on_demand),
            limits: Limits::new(settings.max_watches).into(),
            recent_lists: RecentLists::default(),
            store: store.clone(),
            past: None,
            settings,
        });
        let moments = Arc::<Moments>::default();
        let upkeep = futures::future::join(warm_up(reader.clone()), keep_tidy(store, moments.clone()));
        Self(Arc::new(Handler {
            access: access.map(Arc::new),
            statistics: Statistics::new(reader.limits.watches.clone()),
            _upkeep: AbortOnDropHandle::new(tokio::spawn(upkeep.map(drop))),
            reader,
            moments,
        }))
    }

    /// Turns true once the seeds have had a bounded time for their first lists. Reads wait for that.
    pub fn warmed_up(&self) -> watch::Receiver<bool> {
        self.0.reader.warm_up.subscribe()
    }

    /// Its counters.
    pub fn statistics(&self) -> Statistics {
        self.0.statistics.clone()
    }

    pub(crate) fn settings(&self) -> &ServiceSettings {
        &self.0.reader.settings
    }
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static> tower::Service<Request<B>>
    for FleetService
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    /// Beyond its limits it answers with 429.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let request = request.map(|body| body.map_err(Into::into).boxed_unsync());
        self.0.clone().handle(request).map(Ok).boxed()
    }
}

async fn keep_tidy(store: Store, moments: Arc<Moments>) {
    loop {
        tokio::time::sleep(ROSTER_INTERVAL).await;
        moments.drop_unused().await;
        if store.is_roster_watched() {
            store.roster();
        }
    }
}

impl Handler {
    async fn handle(self: Arc<Self>, request: Request<Body>) -> Response {
        let (head, body) = request.into_parts();
        let mut record = Record::default();
        let user = self.authenticate(&head).await;
        let name = user.as_ref().map_or("anonymous".into(), User::name);
        let answer = match user {
            Ok(user) => self.answer(&head, body, user, &mut record).await,
            Err(failure) => Err(failure),
        };
        let mut response = answer.unwrap_or_else(|failure| failure.response());
        for warning in warnings(&record) {
            response::warn(&mut response, &warning);
        }
        let verb = record.verb.unwrap_or("other");
        let code = response.status().as_u16();
        self.statistics.count(verb, code);
        // Within the process there is no user to account for.
        if self.access.is_some() {
            tracing::info!(user = name, verb, path = printable(head.uri.path()), code, "request");
        }
        response
    }

    async fn authenticate(&self, head: &Parts) -> Result<User, Failure> {
        let Some(access) = &self.access else {
            return Ok(User::Owner);
        };
        let user = access.authenticate(&head.headers).await?;
        if let Some(Admitted(token)) = head.extensions.get() {
            token.cancel();
        }
        Ok(user)
    }

    async fn answer(&self, head: &Parts, body: Body, user: User, record: &mut Record) -> Result<Response, Failure> {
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
        let (time, path) = route::split_time(head.uri.path());
        let time = time.map(past::parse_time).transpose()?.or(self.reader.settings.at);
        let parsed = route::parse(path);
        if let (Some((view, Route::SelfReview(kind))), &Method::POST) = (&parsed, &head.method) {
            return self.review(*kind, &user, view, body).await;
        }
        if head.method != Method::GET {
            return Err(Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "the fleet API is read-only",
            ));
        }
        let reader = match time {
            // The history has neither schemas nor versions.
            Some(time) if !matches!(parsed, Some((_, Route::OpenApi(_) | Route::Version | Route::Health))) => {
                self.moments.reader(&self.reader, time).await?
            }
            _ => self.reader.clone(),
        };
        reader.warm_up.admit(reader.settings.strict == Some(true)).await?;
        match parsed.ok_or_else(Failure::no_such_path)? {
            (view, Route::Objects(target)) => self.read(&reader, head, &user, (view, target), record).await,
            (View::Seed(seed), Route::Version) if time.is_none() => reader.version_of(&seed, record).await,
            (_, Route::Version) => Ok(response::json(StatusCode::OK, &discovery::version(&self.reader.store))),
            (_, Route::Health) => Ok(response::whole(StatusCode::OK, "text/plain", "ok")),
            (view, route) => reader.describe(head, &view, &route, record).await,
        }
    }

    async fn read(
        &self,
        reader: &Reader,
        head: &Parts,
        user: &User,
        (view, target): (View, Target),
        record: &mut Record,
    ) -> Result<Response, Failure> {
        let mut options = Options::parse(&head.uri)?;
        options.watch |= target.is_a_watch;
        let verb = match &target.name {
            _ if options.watch && target.subresource.is_none() => "watch",
            Some(_) => "get",
            None => "list",
        };
        record.verb = Some(verb);
        record.coverage.inventory.extend(reader.warm_up.unknown_source());
        let place = view.place(target.namespace.as_deref())?;
        let action = Action {
            verb: verb.into(),
            resource: route::qualified(&target.plural, &target.group),
            subresource: target.subresource.clone(),
            namespace: place.namespace.clone(),
            seed: place.seed.clone(),
        };
        rights::is_offered(&action, &reader.settings)?;
        if let Some(access) = &self.access {
            access.authorize(user, &action).await?;
        }
        let request = objects::Request {
            head,
            view,
            place,
            target,
            options,
        };
        let mut response = reader.read_objects(request, record).await?;
        let stream = match action.subresource.as_deref() {
            Some("log") => Stream::Log,
            _ if verb == "watch" => Stream::Events,
            _ => return Ok(response),
        };
        response.extensions_mut().insert(stream);
        if let Some(access) = &self.access {
            return Ok(end_when_revoked(response, access.clone(), head.headers.clone(), action));
        }
        Ok(response)
    }

    async fn review(&self, kind: Review, user: &User, view: &View, body: Body) -> Result<Response, Failure> {
        let body = Limited::new(body, LARGEST_REVIEW).collect().boxed();
        let body = tokio::time::timeout(self.reader.settings.stall_timeout, body).await;
        let body = body.ok().and_then(Result::ok).unwrap_or_default().to_bytes();
        let rights = Rights {
            reader: &self.reader,
            access: self.access.as_deref(),
            user,
            view,
        };
        Ok(response::json(StatusCode::CREATED, &rights.review(kind, &body).await?))
    }
}
