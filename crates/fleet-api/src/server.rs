//! The listener: TLS, connections, and keeping the files around it current.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use futures::FutureExt;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use parking_lot::Mutex;
use seedlet_client_map::describe;
use seedlet_fleet_store::Store;
use seedlet_supervisor::Status;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::{
    ApiSettings, access::Access, handler::Handler, identity::Identity, kubeconfig::Kubeconfig, warm_up::WarmUp,
};

const MOST_CONNECTIONS: usize = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Strangers must not be able to hold all the connections.
const TIME_TO_AUTHENTICATE: Duration = Duration::from_secs(15);
const UPKEEP_INTERVAL: Duration = Duration::from_millis(500);

/// The fleet API, bound to its port. Connections wait there until it [serves](Self::serve).
pub struct FleetApi {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    handler: Arc<Handler>,
    files: Arc<Files>,
}

struct Files {
    store: Store,
    settings: ApiSettings,
    identity: Arc<Identity>,
    url: String,
    written: Mutex<Option<Kubeconfig>>,
}

/// What a [`FleetApi`] has been asked. Cheap to clone.
#[derive(Clone)]
pub struct Statistics {
    requests: Arc<Mutex<BTreeMap<(&'static str, u16), u64>>>,
    watches: Arc<Semaphore>,
    max_watches: usize,
}

impl Statistics {
    /// The number of requests by verb (`get`, `list`, `watch` or `other`) and HTTP status.
    pub fn requests(&self) -> BTreeMap<(&'static str, u16), u64> {
        self.requests.lock().clone()
    }

    /// The number of open watches and log streams.
    pub fn watches(&self) -> usize {
        self.max_watches - self.watches.available_permits()
    }

    pub(crate) fn count(&self, verb: &'static str, code: u16) {
        *self.requests.lock().entry((verb, code)).or_default() += 1;
    }
}

impl FleetApi {
    /// Binds the port, loads or makes the certificate and token, and writes the kubeconfig.
    ///
    /// `status` is that of the supervisor which fills the store. It tells an empty fleet from one not yet known.
    pub async fn bind(store: Store, status: Status, settings: ApiSettings) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(settings.listen)
            .await
            .with_context(|| format!("cannot listen on {}", settings.listen))?;
        let mut address = listener.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let url = settings.url.as_ref().map_or(format!("https://{address}"), |url| url.trim_end_matches('/').into());
        let hosts = ["localhost", "127.0.0.1", "::1", &host(&url).context("the fleet API's url has no host")?]
            .map(String::from);
        let identity = Arc::new(Identity::load(&settings, hosts.into())?);
        let files = Files {
            store: store.clone(),
            settings: settings.clone(),
            identity: identity.clone(),
            url,
            written: None.into(),
        };
        files.refresh(false)?;

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let mut tls = tls.with_no_client_auth().with_cert_resolver(identity.clone());
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let max_watches = settings.max_watches.min(Semaphore::MAX_PERMITS);
        let watches = Arc::new(Semaphore::new(max_watches));
        let statistics = Statistics { requests: Arc::default(), watches: watches.clone(), max_watches };
        let access = Access::new(identity, settings.reviewer.clone());
        let handler = Arc::new(Handler {
            warm_up: WarmUp::new(status, !settings.on_demand),
            store,
            settings,
            access,
            watches,
            statistics,
        });
        Ok(Self { listener, acceptor: Arc::new(tls).into(), handler, files: files.into() })
    }

    /// The address that it listens on.
    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Turns true once the seeds have had a bounded time for their first lists. Reads wait for that.
    pub fn warmed_up(&self) -> tokio::sync::watch::Receiver<bool> {
        self.handler.warm_up.subscribe()
    }

    /// Its counters.
    pub fn statistics(&self) -> Statistics {
        self.handler.statistics.clone()
    }

    /// Serves until the future is dropped, which closes every connection.
    pub async fn serve(self) -> Infallible {
        let (mut tasks, handler) = (JoinSet::new(), self.handler.clone());
        tasks.spawn(async move {
            let mut problem = None;
            loop {
                // The seeds should have their contexts before anyone is answered.
                let is_warm = timeout(UPKEEP_INTERVAL, handler.warm_up.wait_for(&handler.store)).await.is_ok();
                problem = self.files.clone().refresh_and_report(is_warm, problem).await;
                if is_warm {
                    handler.warm_up.finish();
                    sleep(UPKEEP_INTERVAL).await;
                }
            }
        });
        loop {
            tokio::select! {
                Some(_) = tasks.join_next() => {}
                accepted = self.listener.accept(), if tasks.len() <= MOST_CONNECTIONS => match accepted {
                    Ok((stream, _)) => drop(tasks.spawn(converse(stream, self.acceptor.clone(), self.handler.clone()))),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(UPKEEP_INTERVAL).await;
                    }
                },
            }
        }
    }
}

fn host(url: &str) -> Option<String> {
    Some(url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).into())
}

impl Files {
    fn refresh(&self, is_warm: bool) -> anyhow::Result<()> {
        let reloaded = self.identity.reload(&self.settings);
        let seeds = [self.store.ready_seeds(), self.store.unready_seeds()].concat();
        let mut seeds = Vec::from_iter(seeds.iter().map(|seed| seed.name().to_owned()));
        seeds.sort();
        let is_loopback = host(&self.url).is_some_and(|host| host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback()));
        let (authority_pem, token) = (self.identity.authority_pem(), self.identity.token());
        let next =
            Kubeconfig { url: self.url.clone(), is_loopback, authority_pem, token, seeds, may_lack_seeds: !is_warm };
        let mut written = self.written.lock();
        if written.as_ref() != Some(&next) {
            next.write(&self.settings.kubeconfig)?;
            *written = Some(next);
        }
        reloaded
    }

    async fn refresh_and_report(self: Arc<Self>, is_warm: bool, before: Option<String>) -> Option<String> {
        let problem = tokio::task::spawn_blocking(move || self.refresh(is_warm))
            .await
            .ok()?
            .err()
            .map(|error| describe(error.as_ref()));
        if let Some(problem) = problem.as_ref().filter(|_| problem != before) {
            tracing::warn!(problem, "the fleet API keeps its last certificate, token and kubeconfig");
        }
        problem
    }
}

async fn converse(stream: TcpStream, acceptor: TlsAcceptor, handler: Arc<Handler>) {
    // Only latency depends on it.
    let _ = stream.set_nodelay(true);
    let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await else { return };
    // Choosing by ALPN spares waiting, without a deadline, for a first byte.
    let builder = auto::Builder::new(TokioExecutor::new());
    let mut builder =
        if stream.get_ref().1.alpn_protocol() == Some(b"h2") { builder.http2_only() } else { builder.http1_only() };
    builder.http1().timer(TokioTimer::new());
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(30)).max_concurrent_streams(1000);
    let admitted = CancellationToken::new();
    let service = hyper::service::service_fn(|request| {
        let (handler, admitted) = (handler.clone(), admitted.clone());
        async move { Ok::<_, Infallible>(handler.handle(request, &admitted).await) }.boxed()
    });
    tokio::select! {
        outcome = builder.serve_connection(TokioIo::new(stream), service) => {
            if let Err(error) = outcome {
                tracing::debug!(%error, "a connection ended badly");
            }
        }
        Err(_) = timeout(TIME_TO_AUTHENTICATE, admitted.cancelled()) => {}
    }
}
