//! The one watch: kube-runtime's `watcher`, with its gaps closed.
//!
//! - After any failure it lists again rather than resuming. The server may have been restored from an older etcd,
//!   where our version would skip changes silently, and a finished list is the only proof of recovery.
//! - It backs off, which `default_backoff` fails to do while lists fail.
//! - It reports which objects a list held, so that deletions missed meanwhile are seen.

use std::{collections::HashSet, time::Duration};

use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client, Resource,
    core::ApiResource,
    runtime::watcher::{self, Event},
};

use crate::{Backoff, ObjectKey, RawObject, Selector, describe, object::RawMetadata};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

/// Which objects to watch.
#[derive(Clone, Debug)]
pub struct Query {
    pub(crate) resource: ApiResource,
    namespace: Option<String>,
    labels: Option<String>,
    fields: Option<String>,
    metadata_only: bool,
}

/// A step in keeping a copy of some objects.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every change is the large one")]
#[non_exhaustive]
pub enum Change {
    /// This object exists. A list repeats those that did not change.
    Applied(RawObject),
    /// This object is gone, or no longer selected.
    Deleted(ObjectKey),
    /// A list is complete: exactly these objects exist, and the copy is live from here on.
    Listed(HashSet<ObjectKey>),
    /// The copy is stale until the next [`Listed`](Self::Listed). The watch retries by itself.
    Failed(WatchFailure),
}

/// Why a watch is not live.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct WatchFailure {
    /// The HTTP status, if the server refused.
    pub code: Option<u16>,
    /// One printable line.
    pub message: String,
}

impl Query {
    /// Every object of a resource.
    pub fn new(resource: ApiResource) -> Self {
        Self { resource, namespace: None, labels: None, fields: None, metadata_only: false }
    }

    /// Every object of a typed resource.
    pub fn of<K: Resource<DynamicType = ()>>() -> Self {
        Self::new(ApiResource::erase::<K>(&()))
    }

    /// Only one namespace; an empty name means all.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()).filter(|name| !name.is_empty()), ..self }
    }

    /// Only objects with these labels.
    pub fn labels(self, selector: &Selector) -> Self {
        Self { labels: (!selector.is_empty()).then(|| selector.to_string()), ..self }
    }

    /// Only objects that match a field selector.
    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self { fields: Some(selector.into()).filter(|selector| !selector.is_empty()), ..self }
    }

    /// Only the objects' metadata.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    fn api<K>(&self, client: &Client) -> Api<K>
    where
        K: Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
    {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource),
            None => Api::all_with(client.clone(), &self.resource),
        }
    }

    fn events(&self, client: &Client) -> BoxStream<'static, watcher::Result<Event<RawObject>>> {
        let config = watcher::Config {
            label_selector: self.labels.clone(),
            field_selector: self.fields.clone(),
            // Watches that began together should not all end together.
            timeout: Some(fastrand::u32(200..290)),
            ..watcher::Config::default()
        };
        if !self.metadata_only {
            return watcher::watcher(self.api(client), config).boxed();
        }
        let unwrap = |event| match event {
            Event::Apply(RawMetadata(object)) => Event::Apply(object),
            Event::InitApply(RawMetadata(object)) => Event::InitApply(object),
            Event::Delete(RawMetadata(object)) => Event::Delete(object),
            Event::Init => Event::Init,
            Event::InitDone => Event::InitDone,
        };
        watcher::watcher(self.api(client), config).map_ok(unwrap).boxed()
    }
}

/// Follows the objects of `query` for ever.
pub fn watch(client: Client, query: Query) -> impl Stream<Item = Change> + Send + Unpin + 'static {
    let events = query.events(&client);
    let watch = Watch { client, query, events, listed: HashSet::new(), backoff: Backoff::default(), pause: None };
    Box::pin(stream::unfold(watch, async |mut watch| Some((watch.next().await, watch))))
}

struct Watch {
    client: Client,
    query: Query,
    events: BoxStream<'static, watcher::Result<Event<RawObject>>>,
    listed: HashSet<ObjectKey>,
    backoff: Backoff,
    pause: Option<Duration>,
}

impl Watch {
    async fn next(&mut self) -> Change {
        if let Some(pause) = self.pause.take() {
            tokio::time::sleep(pause).await;
        }
        loop {
            match self.events.next().await.unwrap_or(Err(watcher::Error::NoResourceVersion)) {
                Ok(Event::Init) => self.listed.clear(),
                Ok(Event::InitApply(object)) => {
                    self.listed.insert(object.key());
                    return Change::Applied(object);
                }
                Ok(Event::InitDone) => {
                    self.backoff.working();
                    return Change::Listed(std::mem::take(&mut self.listed));
                }
                Ok(Event::Apply(object)) => return Change::Applied(object),
                Ok(Event::Delete(object)) => return Change::Deleted(object.key()),
                Err(error) => return Change::Failed(self.start_over(error)),
            }
        }
    }

    fn start_over(&mut self, error: watcher::Error) -> WatchFailure {
        use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
        let cause = match error {
            InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => cause,
            WatchError(status) => kube::Error::Api(status),
            other @ watcher::Error::NoResourceVersion => kube::Error::Service(other.into()),
        };
        let status = if let kube::Error::Api(status) = &cause { Some(status) } else { None };
        let asked = status.and_then(|status| status.details.as_ref()).map_or(0, |details| details.retry_after_seconds);
        self.pause = Some(self.backoff.next_delay().max(Duration::from_secs(asked.into()).min(LONGEST_RETRY_AFTER)));
        self.events = self.query.events(&self.client);
        let message = format!("watching {}: {}", self.query.resource.plural, describe(&cause));
        tracing::debug!(error = message, "watch failed");
        WatchFailure { code: status.map(|status| status.code), message }
    }
}
