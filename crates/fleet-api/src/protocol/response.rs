//! Building answers: whole, or streamed to a reader that may stall.

use std::{
    io::Write,
    pin::Pin,
    task::{Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

tokio::task_local! {
    /// Ends the answer that this task sends: an HTTP/2 stream, or a whole HTTP/1.1 connection. That frees all that
    /// waits to be sent to a reader who has stalled.
    pub static HANG_UP: CancellationToken;
}

/// A good batch, of which a stalled reader holds three.
pub const CHUNK: usize = 64 << 10;
pub const JSON: &str = "application/json";

pub type Response = http::Response<UnsyncBoxBody<Bytes, Gone>>;

/// A response extension: the answer has no end, and can be sent over a WebSocket.
#[derive(Clone, Copy)]
pub enum Stream {
    Events,
    Log,
}

pub fn whole(code: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = code;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub fn json(code: StatusCode, body: &Value) -> Response {
    whole(code, JSON, format!("{body}\n"))
}

/// The reader or the source has gone, or the reader has accepted nothing for too long.
#[derive(Debug, thiserror::Error)]
#[error("the answer was cut short")]
pub struct Gone;

pub struct Sink {
    sender: mpsc::Sender<Bytes>,
    stall_timeout: Duration,
    hang_up: CancellationToken,
    gzip: Option<GzEncoder<Vec<u8>>>,
}

impl Sink {
    pub async fn send(&mut self, mut chunk: Vec<u8>) -> Result<(), Gone> {
        if let Some(gzip) = &mut self.gzip {
            gzip.write_all(&chunk).map_err(|_| Gone)?;
            chunk = std::mem::take(gzip.get_mut());
        }
        match self.sender.send_timeout(chunk.into(), self.stall_timeout).await {
            Ok(()) => return Ok(()),
            Err(mpsc::error::SendTimeoutError::Timeout(_)) => self.hang_up.cancel(),
            Err(mpsc::error::SendTimeoutError::Closed(_)) => {}
        }
        Err(Gone)
    }

    pub async fn finish(mut self) -> Result<(), Gone> {
        match self.gzip.take() {
            Some(gzip) => self.send(gzip.finish().map_err(|_| Gone)?).await,
            None => Ok(()),
        }
    }
}

/// Runs `write` in a task of its own, so that a reader who stalls can be dropped. The task ends with the reader.
pub fn streamed<F>(
    content_type: &'static str,
    gzip: bool,
    stall_timeout: Duration,
    write: impl FnOnce(Sink) -> F,
) -> Response
where
    F: Future<Output = Result<(), Gone>> + Send + 'static,
{
    let (sender, mut receiver) = mpsc::channel(1);
    let encoder = gzip.then(|| GzEncoder::new(Vec::new(), Compression::fast()));
    let sink = Sink {
        sender,
        stall_timeout,
        hang_up: HANG_UP.try_with(Clone::clone).unwrap_or_default(),
        gzip: encoder,
    };
    let mut task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(write(sink)));
    let chunks = futures::stream::poll_fn(move |cx| {
        Poll::Ready(match ready!(receiver.poll_recv(cx)) {
            Some(chunk) => Some(Ok(Frame::data(chunk))),
            // An answer that is cut short must not end like a whole one.
            None => ready!(Pin::new(&mut task).poll(cx)).unwrap_or(Err(Gone)).err().map(Err),
        })
    });
    let mut response = whole(StatusCode::OK, content_type, "")
        .map(|_| StreamBody::new(futures::StreamExt::fuse(chunks)).boxed_unsync());
    if gzip {
        response
            .headers_mut()
            .insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    response
}

/// The entries of a list header, each as its value and its parameters.
pub fn offers(headers: &HeaderMap, name: header::HeaderName) -> impl Iterator<Item = (&str, Vec<&str>)> {
    let entries = headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','));
    entries.filter_map(|entry| {
        let mut parts = entry.split(';').map(str::trim);
        let value = parts.next()?;
        let parameters = parts.collect::<Vec<_>>();
        let is_refused = parameters
            .iter()
            .any(|p| p.strip_prefix("q=").is_some_and(|q| q.parse() == Ok(0.0)));
        (!value.is_empty() && !is_refused).then_some((value, parameters))
    })
}

/// kubectl prints these. Their text comes from seeds, so all but plain ASCII is replaced.
pub fn warn(response: &mut Response, text: &str) {
    let plain = |c| match c {
        '"' | '\\' => '\'',
        ' '..='~' => c,
        _ => '?',
    };
    if let Ok(value) = format!("299 - \"{}\"", text.chars().map(plain).collect::<String>()).parse() {
        response.headers_mut().append(header::WARNING, value);
    }
}
