//! The HTTP stack under each [`kube::Client`].
//!
//! kube's own is HTTP/1.1 only, so each watch holds a socket and a dead peer goes unnoticed for five minutes. It also
//! retries out of sight, and bounds neither time nor size.

mod body;
mod dial;
mod gate;
mod login;
mod plugin;
mod pool;
mod settings;
mod throttle;
mod tls;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderValue, Request, Response, StatusCode, Uri, header};
use http_body_util::Full;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use self::{
    body::{Bounded, Bounds},
    login::Authenticator,
    pool::Pool,
    throttle::Throttle,
};
pub use self::{gate::WriteGate, settings::ClientSettings};
use crate::credentials::Access;

const USER_AGENT: &str = concat!("seedlet/", env!("CARGO_PKG_VERSION"));

struct Transport {
    access: Arc<Access>,
    settings: Arc<ClientSettings>,
    authenticator: Authenticator,
    throttle: Throttle,
    pool: Pool,
}

/// Builds a client whose sockets close when `closed` is cancelled. May block, to load the system's root certificates.
pub(crate) fn client(
    access: &Arc<Access>,
    settings: &Arc<ClientSettings>,
    closed: &CancellationToken,
    has_dialed: Arc<AtomicBool>,
) -> anyhow::Result<kube::Client> {
    let certificate = Arc::new(tls::CurrentCertificate::new(access.certificate.as_ref())?);
    let transport = Arc::new(Transport {
        pool: Pool::new(dial::Dialer::new(access, certificate.clone())?, settings.clone(), closed.clone(), has_dialed),
        authenticator: Authenticator::new(certificate),
        throttle: Throttle::new(settings.qps, settings.burst),
        access: access.clone(),
        settings: settings.clone(),
    });
    let closed = closed.clone();
    let service = tower::service_fn(move |request: Request<kube::client::Body>| {
        let (transport, closed) = (transport.clone(), closed.clone());
        async move {
            let response = closed.run_until_cancelled(transport.send(request)).await;
            response.unwrap_or_else(|| Err(anyhow!("the connection has ended")))
        }
        .boxed()
    });
    Ok(kube::Client::new(service, access.namespace.clone()))
}

impl Transport {
    async fn send(&self, request: Request<kube::client::Body>) -> anyhow::Result<Response<Bounded>> {
        let (mut head, body) = request.into_parts();
        let body: Full<Bytes> = body.collect_bytes().await?.into();
        let path = head.uri.path().to_owned();
        let (is_watch, is_log) = (parameters(&head.uri).any(|p| p == "watch=true"), path.ends_with("/log"));

        // A Lease must be renewed on time, however many other requests wait.
        if !gate::is_lease(&path) {
            self.throttle.admit().await?;
        }
        let login = self.authenticator.login(&self.access.login, &self.settings).await?;
        let mut channel = self.pool.checkout(login.certificate_generation).await?;

        // HTTP/1.1 has no pings. A short watch stands in for them: one that fails to end is dead.
        let short_watch = is_watch && !channel.is_multiplexed();
        let patience = if short_watch { self.settings.silence_timeout } else { self.settings.request_timeout };
        head.uri = self.target(&head.uri, short_watch.then(|| self.settings.ping_interval()))?;
        head.headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        head.headers.extend(login.header.clone().map(|value| (header::AUTHORIZATION, value)));
        for (name, value) in &self.access.impersonation {
            head.headers.append(name, value.clone());
        }

        // Checked last, so that no wait above can carry a write past the end of a Lease.
        if !self.settings.write_gate.admits(&head.method, &path) {
            bail!("refused to send {} {path}: this process is read-only or does not hold its Lease", head.method);
        }
        let response = timeout_at(Instant::now() + patience, channel.send(Request::from_parts(head, body))).await;
        let response = response.with_context(|| format!("no answer within {patience:?}"))??;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.authenticator.rejected(&login);
        }
        let bounds = match response.status() {
            status if status.is_redirection() => bail!("the server redirects ({status}), which is not followed"),
            StatusCode::OK if is_watch => Bounds::Watch { silence: short_watch.then_some(patience) },
            StatusCode::OK if is_log => Bounds::Log,
            _ => Bounds::Document { within: patience },
        };
        Ok(response.map(|body| Bounded::new(body, bounds, channel)))
    }

    /// The full address of a request, with a watch's duration cut to `longest`.
    fn target(&self, request: &Uri, longest: Option<Duration>) -> anyhow::Result<Uri> {
        let mut query: Vec<String> = parameters(request).map(String::from).collect();
        if let Some(longest) = longest {
            let asked = query.extract_if(.., |p| p.starts_with("timeoutSeconds=")).last();
            let asked = asked.and_then(|p| p.split_once('=')?.1.parse().ok()).filter(|seconds| *seconds > 0);
            query.push(format!("timeoutSeconds={}", asked.unwrap_or(u64::MAX).min(longest.as_secs().max(1))));
        }
        let (server, separator) = (self.access.server.to_string(), if query.is_empty() { "" } else { "?" });
        Ok(format!("{}{}{separator}{}", server.trim_end_matches('/'), request.path(), query.join("&")).parse()?)
    }
}

fn parameters(uri: &Uri) -> impl Iterator<Item = &str> {
    uri.query().unwrap_or_default().split('&').filter(|parameter| !parameter.is_empty())
}
