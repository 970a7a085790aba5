//! Sending one request of a list or watch, and the ways in which that fails.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Limited};
use kube::{Client, client::Body, core::Status};
use seedlet_pacing::retry_after;
use seedlet_text::{describe, printable};

use crate::{Exchange, query::Ask};

/// Ten times what etcd stores by default.
pub const LARGEST_OBJECT: usize = 16 << 20;
const LARGEST_REFUSAL: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No answer came, or it broke off.
    #[error("{0}")]
    Connection(String),
    #[error("{message} (HTTP {code})")]
    Refused {
        code: u16,
        message: String,
        retry_after: Option<Duration>,
    },
    /// Never quotes the answer, which may hold a Secret.
    #[error("{0}")]
    Malformed(&'static str),
    #[error("the server's Table lacks its objects")]
    EmptyRow,
}

impl Error {
    pub const UNDECODABLE: Self = Self::Malformed("the answer did not decode");

    pub fn from_status(status: &Status) -> Self {
        let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        let retry_after = (seconds > 0).then(|| Duration::from_secs(seconds.into()));
        Self::Refused {
            code: status.code,
            message: printable(&status.message),
            retry_after,
        }
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self {
            Some(*code)
        } else {
            None
        }
    }

    /// How long the server wants us to wait before we ask the same again.
    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Refused {
            code: 429 | 500..,
            retry_after,
            ..
        } = self
        {
            *retry_after
        } else {
            None
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::from_status(&status),
            other => Self::Connection(describe(&other)),
        }
    }
}

/// Returns the answer if it is a success.
pub async fn send(client: &Client, ask: Ask, exchange: &Arc<Exchange>) -> Result<Response<Body>, Error> {
    let request = Request::get(ask.uri)
        .header(header::ACCEPT, ask.accept)
        .extension(exchange.clone());
    let request = request.body(Body::empty()).map_err(kube::Error::HttpError)?;
    let (head, body) = client.send(request).await?.into_parts();
    if head.status.is_success() {
        return Ok(Response::from_parts(head, body));
    }
    let body = Limited::new(body, LARGEST_REFUSAL).collect().await;
    let body = body.map(http_body_util::Collected::to_bytes).unwrap_or_default();
    // Proxies, and Priority and Fairness, refuse in plain text.
    let status = serde_json::from_slice(&body).unwrap_or_else(|_| Status::failure(&String::from_utf8_lossy(&body), ""));
    let mut error = Error::from_status(&status.with_code(head.status.as_u16()));
    if let Error::Refused { retry_after: asked, .. } = &mut error {
        *asked = retry_after(&head.headers).or(*asked);
    }
    Err(error)
}

/// The next bytes of an answer, or none at its end.
pub async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, Error> {
    let frame = body.frame().await.transpose()?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}
