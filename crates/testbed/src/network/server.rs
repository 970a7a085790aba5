//! A small HTTPS server for the stand-ins.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use crate::Authority;

/// What a [`Server`] answers.
pub type Reply = Response<UnsyncBoxBody<Bytes, kube::Error>>;

/// A whole answer in JSON.
pub fn reply(body: impl Into<Bytes>) -> Reply {
    let mut response = Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed_unsync());
    response
        .headers_mut()
        .insert("content-type", http::HeaderValue::from_static("application/json"));
    response
}

/// A Status object with this code.
pub fn failure(code: StatusCode) -> Reply {
    let reason = code.canonical_reason().unwrap_or_default();
    let mut response =
        reply(json!({"kind": "Status", "status": "Failure", "code": code.as_u16(), "message": reason}).to_string());
    *response.status_mut() = code;
    response
}

/// An answer that goes on for as long as `chunks` does.
pub fn streamed(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Reply {
    reply("").map(|_| StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync())
}

/// It stops when this is dropped.
pub struct Server {
    /// Where it listens.
    pub address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    /// Serves `handler` to anyone. Without `http2`, it speaks only HTTP/1.1.
    pub async fn start<F: Future<Output = Reply> + Send + 'static>(
        authority: &Authority,
        http2: bool,
        handler: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    ) -> anyhow::Result<Self> {
        let identity = authority.server()?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
        let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let mut tls = tls
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?)?;
        tls.alpn_protocols = http2
            .then(|| b"h2".into())
            .into_iter()
            .chain([b"http/1.1".into()])
            .collect();
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let acceptor = acceptor.clone();
                let handler = handler.clone();
                let service = hyper::service::service_fn(move |request| {
                    let answer = handler(request);
                    async { Ok::<_, Infallible>(answer.await) }
                });
                connections.spawn(async move {
                    stream.set_nodelay(true)?;
                    let stream = TokioIo::new(acceptor.accept(stream).await?);
                    auto::Builder::new(TokioExecutor::new())
                        .serve_connection_with_upgrades(stream, service)
                        .await
                });
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self {
            address,
            _task: AbortOnDropHandle::new(task),
        })
    }
}
