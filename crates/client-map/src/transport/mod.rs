//! The HTTP stack under each [`kube::Client`].
//!
//! kube's own is HTTP/1.1 only, so each watch holds a socket and a dead peer goes unnoticed for five minutes. It also
//! retries for minutes out of sight, and bounds neither time nor size.

pub(crate) mod accept;
mod body;
mod dial;
mod gate;
mod login;
mod plugin;
mod pool;
mod proxy;
mod relay;
mod retry;
mod runtime;
mod sender;
mod settings;
mod sockets;
mod streams;
mod tls;

pub(crate) use self::tls::UNKNOWN_AUTHORITY;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, Uri, header, request::Parts};
use http_body_util::Full;
use seedlet_pacing::Throttle;
use seedlet_watch::Exchange;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    body::{Answer, AnswerBody, Shape},
    login::Authenticator,
    pool::{Pool, SendError},
    retry::Repeats,
    streams::is_a_log,
};
use crate::credentials::Access;

pub use self::{
    gate::{Pass, WriteGate, read_only},
    plugin::{are_plugins_running, guard_plugins, leave_the_terminal_alone},
    relay::Relayed,
    runtime::on_runtime,
    settings::ClientSettings,
    sockets::SocketLimit,
    streams::is_a_watch,
};
pub(crate) use self::{login::Identity, sender::Sender};

const USER_AGENT: &str = concat!("seedlet/", env!("CARGO_PKG_VERSION"));

/// What a transport shares with its connection.
#[derive(Clone)]
pub(crate) struct Handle {
    /// Closes the sockets.
    pub closed: CancellationToken,
    /// Closes the sockets of relayed requests, which outlive a rotation.
    pub invalidated: CancellationToken,
    /// Set whenever a socket is opened.
    pub has_dialed: Arc<AtomicBool>,
    /// The requests that have yet to end, but for watches and logs.
    pub in_flight: TaskTracker,
}

struct Transport {
    access: Arc<Access>,
    settings: Arc<ClientSettings>,
    authenticator: Authenticator,
    throttle: Throttle,
    /// Readers cause reviews, and must not use up the turns of the workers.
    review_throttle: Throttle,
    pool: Pool,
    relay_pool: Pool,
    in_flight: TaskTracker,
}

/// May block, to load the system's root certificates.
pub(crate) fn sender(
    access: &Arc<Access>,
    settings: &Arc<ClientSettings>,
    identity: &Identity,
    handle: &Handle,
) -> anyhow::Result<Sender> {
    let certificate = Arc::new(tls::CurrentCertificate::new(access.certificate.as_ref())?);
    let dialer = Arc::new(dial::Dialer::new(access, certificate.clone())?);
    let transport = Transport {
        relay_pool: Pool::new(
            dialer.clone(),
            settings.clone(),
            handle.invalidated.clone(),
            Arc::default(),
        ),
        pool: Pool::new(
            dialer,
            settings.clone(),
            handle.closed.clone(),
            handle.has_dialed.clone(),
        ),
        authenticator: Authenticator::new(access, settings, identity, certificate),
        throttle: Throttle::new(settings.qps, settings.burst),
        review_throttle: Throttle::new(settings.qps, settings.burst),
        access: access.clone(),
        settings: settings.clone(),
        in_flight: handle.in_flight.clone(),
    };
    Ok(Sender::over(transport, handle.closed.clone()))
}

impl Transport {
    async fn send(&self, request: Request<kube::client::Body>) -> anyhow::Result<Response<AnswerBody>> {
        let (head, body) = request.into_parts();
        let body: Full<Bytes> = body.collect_bytes().await?.into();
        let shape = shape_of(&head);
        let in_flight = matches!(shape, Shape::Document | Shape::Page).then(|| self.in_flight.token());
        let is_relayed = head.extensions.get::<Relayed>().is_some();
        let sender_repeats = is_relayed || Exchange::of(&head.extensions).is_some();
        let mut repeats = Repeats::within(self.settings.request_timeout);
        loop {
            let attempt = if is_relayed {
                Box::pin(self.relay(&head, body.clone())).await
            } else {
                self.attempt(&head, body.clone(), shape).await
            };
            let response = match attempt {
                Ok(response) => response,
                Err(SendError::Repeatable(_)) if repeats.take() => continue,
                Err(SendError::Repeatable(error) | SendError::Failed(error)) => return Err(error),
            };
            match repeats.pause_after(&head.method, response.status(), response.headers()) {
                Some(pause) if !sender_repeats => {
                    drop(response);
                    sleep(pause).await;
                }
                _ => return Ok(response.map(|answer| Answer { in_flight, ..answer }.into_body())),
            }
        }
    }

    async fn attempt(&self, head: &Parts, body: Full<Bytes>, shape: Shape) -> Result<Response<Answer>, SendError> {
        let exchange = Exchange::of(&head.extensions);
        // A Lease must be renewed on time, however many other requests wait. Our watches pace themselves.
        let throttle = match Pass::shown_for(head) {
            Some(Pass::Leases) => None,
            Some(Pass::Reviews) => Some(&self.review_throttle),
            _ if shape == Shape::Watch && exchange.is_some() => None,
            _ => Some(&self.throttle),
        };
        if let Some(throttle) = throttle {
            throttle.admit().await.map_err(anyhow::Error::from)?;
        }
        let session = self.authenticator.session().await?;
        let mut channel = self.pool.checkout(session.certificate_generation).await?;
        if let Some(exchange) = exchange {
            exchange.note_socket(channel.went_silent().clone());
        }

        // HTTP/1.1 has no pings. A short watch stands in for them: one that fails to end is dead.
        let is_short_watch = shape == Shape::Watch && !channel.is_multiplexed();
        let patience = if is_short_watch {
            self.settings.silence_timeout
        } else {
            self.settings.request_timeout
        };
        let asks_for_gzip = matches!(shape, Shape::Document | Shape::Page)
            && self.access.compression
            && !head.headers.contains_key(header::ACCEPT_ENCODING);
        let mut request = Request::from_parts(head.clone(), body);
        *request.uri_mut() = self.target(&head.uri, is_short_watch.then(|| self.settings.ping_interval()))?;
        request.headers_mut().remove(header::USER_AGENT);
        self.add_login(request.headers_mut(), session.header.clone());
        if asks_for_gzip {
            request
                .headers_mut()
                .insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }

        // Checked last, so that no wait above can carry a write past the end of a Lease.
        self.check_gate(head)?;
        exchange.inspect(|exchange| exchange.note_sent());
        let asked = Instant::now();
        let response = timeout(patience, channel.send(request)).await;
        let (mut head, body) = response
            .with_context(|| format!("no answer within {patience:?}"))??
            .into_parts();
        if head.status == StatusCode::UNAUTHORIZED {
            self.authenticator.rejected(&session);
        }
        if head.status.is_redirection() {
            return Err(anyhow!("the server redirects ({}), which is not followed", head.status).into());
        }

        let is_gzipped = asks_for_gzip
            && head
                .headers
                .get(header::CONTENT_ENCODING)
                .is_some_and(|name| name == "gzip");
        if is_gzipped {
            head.headers.remove(header::CONTENT_ENCODING);
            head.headers.remove(header::CONTENT_LENGTH);
        }
        let shape = if head.status == StatusCode::OK {
            shape
        } else {
            Shape::Document
        };
        let patience = (is_short_watch || matches!(shape, Shape::Document | Shape::Page)).then_some(patience);
        Ok(Response::from_parts(
            head,
            Answer {
                body,
                channel,
                shape,
                patience,
                is_gzipped,
                asked,
                in_flight: None,
            },
        ))
    }

    fn add_login(&self, headers: &mut http::HeaderMap, authorization: Option<HeaderValue>) {
        headers
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static(USER_AGENT));
        if let Some(authorization) = authorization {
            headers.insert(header::AUTHORIZATION, authorization);
        }
        for (name, value) in &self.access.impersonation {
            headers.append(name, value.clone());
        }
    }

    fn check_gate(&self, head: &Parts) -> anyhow::Result<()> {
        let path = head.uri.path();
        if !self.settings.write_gate.admits(head) {
            bail!(
                "refused to send {} {path}: this process is read-only or does not hold its Lease",
                head.method
            );
        }
        Ok(())
    }

    /// The full address of a request, with a watch's duration cut to `longest`.
    fn target(&self, request: &Uri, longest: Option<Duration>) -> anyhow::Result<Uri> {
        let mut query: Vec<String> = parameters(request).map(String::from).collect();
        if let Some(longest) = longest {
            let asked = query.extract_if(.., |p| p.starts_with("timeoutSeconds=")).last();
            let asked = asked
                .and_then(|p| p.split_once('=')?.1.parse().ok())
                .filter(|seconds| *seconds > 0);
            query.push(format!(
                "timeoutSeconds={}",
                asked.unwrap_or(u64::MAX).min(longest.as_secs().max(1))
            ));
        }
        let server = self.access.server.to_string();
        let separator = if query.is_empty() { "" } else { "?" };
        Ok(format!(
            "{}{}{separator}{}",
            server.trim_end_matches('/'),
            request.path(),
            query.join("&")
        )
        .parse()?)
    }
}

fn shape_of(head: &Parts) -> Shape {
    if head.extensions.get::<Relayed>().is_some() {
        Shape::Log
    } else if is_a_watch(&head.uri) {
        Shape::Watch
    } else if is_a_log(&head.uri) {
        Shape::Log
    } else if Exchange::of(&head.extensions).is_some() {
        Shape::Page
    } else {
        Shape::Document
    }
}

fn parameters(uri: &Uri) -> impl Iterator<Item = &str> {
    uri.query()
        .unwrap_or_default()
        .split('&')
        .filter(|parameter| !parameter.is_empty())
}
