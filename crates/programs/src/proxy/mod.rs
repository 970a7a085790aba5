//! A loopback TLS proxy for one run of one program.

mod forward;
mod policy;

use std::{convert::Infallible, net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::Context;
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::conn::auto,
};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use seedlet_client_map::accept_each;
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::forward::Forwarder;
pub use self::{
    forward::status,
    policy::{Kind, Rights, Route, is_for_a_workload},
};

const MOST_CONNECTIONS: usize = 256;
/// Others on this machine can connect too, and must not be able to stay.
const TIME_TO_AUTHENTICATE: Duration = Duration::from_secs(15);

/// What all proxies of a process show. Its key is never written anywhere.
pub struct Certificate {
    acceptor: TlsAcceptor,
    authority_pem: String,
}

/// It closes, with all that goes through it, when this is dropped.
pub struct Proxy {
    pub kubeconfig: String,
    pub token: String,
    _closes: DropGuard,
}

/// Runs the tasks of a proxy until it closes.
#[derive(Clone)]
struct Tasks(CancellationToken);

impl Certificate {
    pub fn generate() -> anyhow::Result<Self> {
        let mut authority = CertificateParams::default();
        authority
            .distinguished_name
            .push(DnType::CommonName, "seedlet proxy authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority_key = KeyPair::generate()?;
        let authority_pem = authority.self_signed(&authority_key)?.pem();

        let mut leaf = CertificateParams::new([Ipv4Addr::LOCALHOST.to_string()])?;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![leaf.signed_by(&key, &Issuer::new(authority, authority_key))?.into()];

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let mut tls = tls.with_no_client_auth().with_single_cert(chain, key.into())?;
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self {
            acceptor: Arc::new(tls).into(),
            authority_pem,
        })
    }
}

impl Proxy {
    pub async fn start(certificate: &Certificate, route: Route) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .context("cannot listen on loopback")?;
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret)
            .ok()
            .context("the system gives no random numbers")?;
        let token = BASE64_URL_SAFE_NO_PAD.encode(secret);

        let name = &route.seed;
        let cluster = json!({
            "server": format!("https://{}", listener.local_addr()?),
            "certificate-authority-data": BASE64_STANDARD.encode(&certificate.authority_pem),
        });
        let context = json!({"cluster": name, "user": name, "namespace": route.client.default_namespace()});
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "contexts": [{"name": name, "context": context}],
            "users": [{"name": name, "user": {"token": token}}],
        });

        let tasks = Tasks(CancellationToken::new());
        let forwarder = Arc::new(Forwarder {
            route,
            token: token.clone(),
            tasks: tasks.clone(),
        });
        tasks.spawn(accept(listener, certificate.acceptor.clone(), forwarder));
        Ok(Self {
            kubeconfig: kubeconfig.to_string(),
            token,
            _closes: tasks.0.drop_guard(),
        })
    }
}

impl Tasks {
    fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}

async fn accept(listener: TcpListener, acceptor: TlsAcceptor, forwarder: Arc<Forwarder>) {
    accept_each(listener, MOST_CONNECTIONS, |stream| {
        serve(stream, acceptor.clone(), forwarder.clone())
    })
    .await;
}

async fn serve(stream: TcpStream, acceptor: TlsAcceptor, forwarder: Arc<Forwarder>) {
    let admitted = CancellationToken::new();
    let service = hyper::service::service_fn(|request| {
        let forwarder = forwarder.clone();
        let admitted = admitted.clone();
        async move { Ok::<_, Infallible>(forwarder.answer(request, &admitted).await) }
    });
    let serving = async {
        stream.set_nodelay(true)?;
        let stream = TokioIo::new(acceptor.accept(stream).await?);
        let mut builder = auto::Builder::new(forwarder.tasks.clone());
        builder
            .http2()
            .timer(TokioTimer::new())
            .max_concurrent_streams(1000)
            .max_send_buf_size(64 << 10);
        builder.serve_connection_with_upgrades(stream, service).await
    };
    tokio::select! {
        // A program that hangs up has its own log to say why.
        _ = serving => {}
        Err(_) = timeout(TIME_TO_AUTHENTICATE, admitted.cancelled()) => {}
    }
}
