//! Each write as a server-side dry run. What is not known to honour one is refused.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::TryFutureExt;
use http::{HeaderValue, Method, Request, Response, StatusCode, header, request::Parts};
use http_body_util::BodyExt;
use kube::{Client, client::Body};
use parking_lot::Mutex;
use seedlet_client_map::{Pass, discovery::BUILT_IN, is_a_watch};
use serde_json::{Value, json};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use tower::BoxError;

use super::{Effect, Preview, Target, is_dry, options, parameters, send_for_json};
use crate::proxy::{Kind, status};

/// Their storage takes the option. That of `token` does not, and issues a real one.
const SUBRESOURCES: [&str; 8] = [
    "approval",
    "binding",
    "ephemeralcontainers",
    "eviction",
    "finalize",
    "resize",
    "scale",
    "status",
];

const PATIENCE: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(250);

/// One program's dry run on one seed. Cheap to clone.
#[derive(Clone)]
pub struct DryRun {
    seed: Client,
    preview: Arc<Mutex<Preview>>,
    /// By APIService.
    servers: Arc<Mutex<HashMap<String, Server>>>,
    /// The open watches of something that was not really written.
    vain_watches: TaskTracker,
}

/// Who serves an API.
#[derive(Clone, Copy)]
enum Server {
    Local,
    Nobody,
    /// Why it is not trusted.
    Other(&'static str),
}

impl DryRun {
    /// The write gate of `seed` may be closed.
    pub fn new(seed: Client) -> Self {
        Self {
            seed,
            preview: Arc::default(),
            servers: Arc::default(),
            vain_watches: TaskTracker::new(),
        }
    }

    /// The client for the program.
    pub fn client(&self) -> Client {
        let this = self.clone();
        let service = tower::service_fn(move |request| {
            this.clone().answer(request).map_ok(|mut response| {
                // It lasts as long as the body does.
                let token = response.extensions_mut().remove::<TaskTrackerToken>();
                response.map(|body| body.map_frame(move |frame| (frame, &token).0))
            })
        });
        Client::new(service, self.seed.default_namespace())
    }

    /// Resolves, with words for it, once the program has done nothing for a while but wait for its own writes.
    pub async fn stalled(&self) -> String {
        let mut idle = Duration::ZERO;
        let mut writes = 0;
        while idle < PATIENCE {
            tokio::time::sleep(TICK).await;
            let earlier = std::mem::replace(&mut writes, self.preview.lock().effects.len());
            idle = if earlier == writes && !self.vain_watches.is_empty() {
                idle + TICK
            } else {
                Duration::ZERO
            };
        }
        "it was stopped while it waited, so the preview lacks what it would write next".into()
    }

    /// What has been sent so far.
    pub fn take_preview(&self) -> Preview {
        std::mem::take(&mut self.preview.lock())
    }

    async fn answer(self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let target = Target::parse(head.uri.path());
        if Kind::of(&head) != Kind::Write {
            return self.read(head, body, target).await;
        }
        let body = body.collect_bytes().await?;
        let is_plain = !head.headers.contains_key(header::UPGRADE)
            && [Method::POST, Method::PUT, Method::PATCH, Method::DELETE].contains(&head.method);
        let honours_it = |target: &Target| {
            target
                .subresource
                .as_deref()
                .is_none_or(|name| SUBRESOURCES.contains(&name))
        };
        let Some(target) = target.filter(|target| is_plain && honours_it(target)) else {
            return Ok(self.refuse(&head, "it cannot be made a dry run"));
        };
        let Some(options) = options(&head, &body) else {
            return Ok(self.refuse(&head, "its options are neither JSON nor protobuf"));
        };
        match self.server_of(&target).await? {
            Server::Local => self.write(head, body, target, options).await,
            Server::Other(why) => Ok(self.refuse(&head, why)),
            Server::Nobody => {
                self.preview
                    .lock()
                    .note_failure(&target, StatusCode::NOT_FOUND, &Value::Null, true);
                Ok(status(
                    StatusCode::NOT_FOUND,
                    "the server could not find the requested resource",
                )
                .map(Body::from))
            }
        }
    }

    fn refuse(&self, head: &Parts, why: &str) -> Response<Body> {
        self.preview
            .lock()
            .note_failure(&Target::default(), StatusCode::BAD_REQUEST, &Value::Null, true);
        let message = format!(
            "seedlet refuses {} {} under --dry-run: {why}",
            head.method,
            head.uri.path()
        );
        status(StatusCode::FORBIDDEN, &message).map(Body::from)
    }

    /// What was deleted is not found, since kubectl waits for that.
    async fn read(&self, head: Parts, body: Body, mut target: Option<Target>) -> Result<Response<Body>, BoxError> {
        let selected = parameters(&head).into_iter().find(|(name, _)| name == "fieldSelector");
        let selected = selected.and_then(|(_, selector)| Some(selector.strip_prefix("metadata.name=")?.to_owned()));
        let is_a_list = target.as_ref().is_some_and(|target| target.name.is_none());
        if let Some(target) = target.as_mut().filter(|_| is_a_list) {
            target.name = selected;
        }
        if is_a_watch(&head.uri)
            && target
                .as_ref()
                .is_some_and(|target| self.preview.lock().note_watch(target))
        {
            let mut response = self.seed.send(Request::from_parts(head, body)).await?;
            response.extensions_mut().insert(self.vain_watches.token());
            return Ok(response);
        }
        let Some(target) = target.filter(|target| target.name.is_some()) else {
            return Ok(self.seed.send(Request::from_parts(head, body)).await?);
        };
        let is_deleted = self.preview.lock().has_deleted(&target);
        if is_deleted && is_a_list {
            let (mut response, mut list) = send_for_json(&self.seed, head, body).await?;
            list.get_mut("items").into_iter().for_each(|items| *items = json!([]));
            response.headers_mut().remove(header::CONTENT_LENGTH);
            return Ok(response.map(|_| Bytes::from(list.to_string()).into()));
        } else if is_deleted {
            return Ok(status(
                StatusCode::NOT_FOUND,
                &format!("{target} is not found, since it would be deleted"),
            )
            .map(Body::from));
        }
        let response = self.seed.send(Request::from_parts(head, body)).await?;
        self.preview
            .lock()
            .note_failure(&target, response.status(), &Value::Null, false);
        Ok(response)
    }

    async fn write(
        &self,
        mut head: Parts,
        mut body: Bytes,
        target: Target,
        options: Vec<(String, String)>,
    ) -> Result<Response<Body>, BoxError> {
        let is_deletion = head.method == Method::DELETE || target.subresource.as_deref() == Some("eviction");
        let mut sent_to = target.clone();
        // Helm creates the record of a release, and then updates it.
        if head.method == Method::PUT && target.subresource.is_none() && self.preview.lock().has_created(&target) {
            (head.method, sent_to.name) = (Method::POST, None);
        }
        if head.method == Method::DELETE {
            body = Bytes::new();
            head.headers.insert(header::CONTENT_LENGTH, HeaderValue::from(0));
        }
        let others = options.iter().filter(|(name, _)| name != "dryRun");
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("dryRun", "All")
            .extend_pairs(others)
            .finish();
        head.uri = format!("{}?{query}", sent_to.path()).parse()?;
        head.extensions.insert(Pass::DryRuns);

        let old = self.before(&sent_to).await?;
        let (response, answer) = send_for_json(&self.seed, head, body.into()).await?;
        let mut preview = self.preview.lock();
        if !response.status().is_success() {
            preview.note_failure(&target, response.status(), &answer, true);
        } else if !is_dry(&options) && !target.is_a_review() {
            preview.effects.extend(effects(&target, old, answer, is_deletion));
        }
        Ok(response)
    }

    /// See [`Effect::old`].
    async fn before(&self, target: &Target) -> kube::Result<Option<Value>> {
        let readable = match target.subresource.as_deref() {
            _ if target.name.is_none() => return Ok(None),
            Some("scale") => target.clone(),
            _ => target.object(),
        };
        Ok(match self.get(&readable.path()).await? {
            (StatusCode::OK, object) => Some(object),
            (StatusCode::NOT_FOUND, _) => None,
            _ => Some(Value::Null),
        })
    }

    async fn server_of(&self, target: &Target) -> kube::Result<Server> {
        if BUILT_IN.contains(&target.group.as_str()) || target.is_a_review() {
            return Ok(Server::Local);
        }
        let name = format!("{}.{}", target.version, target.group);
        if let Some(known) = self.servers.lock().get(&name) {
            return Ok(*known);
        }
        let registration = Target {
            group: "apiregistration.k8s.io".into(),
            version: "v1".into(),
            plural: "apiservices".into(),
            name: Some(name.clone()),
            ..Target::default()
        };
        let server = match self.get(&registration.path()).await? {
            (StatusCode::OK, found) if found["kind"] == "APIService" && found["spec"]["service"].is_null() => {
                Server::Local
            }
            (StatusCode::OK, _) => Server::Other("this is an aggregated API, which may ignore a dry run"),
            (StatusCode::NOT_FOUND, _) => Server::Nobody,
            _ => Server::Other("this may be an aggregated API; to tell, seedlet needs to get its APIService"),
        };
        self.servers.lock().insert(name, server);
        Ok(server)
    }

    async fn get(&self, path: &str) -> kube::Result<(StatusCode, Value)> {
        let (head, body) = Request::get(path)
            .body(Body::empty())
            .map_err(kube::Error::HttpError)?
            .into_parts();
        let (response, document) = send_for_json(&self.seed, head, body).await?;
        Ok((response.status(), document))
    }
}

fn effects(target: &Target, old: Option<Value>, mut answer: Value, is_deletion: bool) -> Vec<Effect> {
    let about = |object: &Value| Target {
        name: target
            .name
            .clone()
            .or(object["metadata"]["name"].as_str().map(String::from)),
        ..target.clone()
    };
    if !is_deletion {
        // A binding is answered with a Status, and its Pod does not show what has changed.
        let old = if answer["kind"] == "Status" {
            Some(Value::Null)
        } else {
            old
        };
        return vec![Effect {
            target: about(&answer),
            old,
            new: Some(answer),
        }];
    }
    let deleted = match answer.get_mut("items").and_then(Value::as_array_mut) {
        Some(items) if target.name.is_none() => std::mem::take(items),
        _ => vec![old.unwrap_or_default()],
    };
    let effect = |object| Effect {
        target: about(&object),
        old: Some(object),
        new: None,
    };
    deleted.into_iter().map(effect).collect()
}
