//! The listener.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use parking_lot::Mutex;
use seedlet_client_map::{Credentials, accept_each, sending_from};
use seedlet_fleet_store::Store;
use seedlet_supervisor::Status;
use tokio::{net::TcpListener, runtime::Handle};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::{
    ApiSettings,
    access::Access,
    connection,
    files::{Files, host},
    handler::Handler,
    identity::Identity,
    limits::{Limit, Limits},
    parking::Parking,
    threads::Threads,
    warm_up::WarmUp,
};

const ROSTER_INTERVAL: Duration = Duration::from_secs(1);

/// The fleet API, bound to its port. Connections wait there until it [serves](Self::serve).
pub struct FleetApi {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    handler: Arc<Handler>,
    files: Arc<Files>,
    threads: Threads,
}

/// What a [`FleetApi`] has been asked. Cheap to clone.
#[derive(Clone)]
pub struct Statistics {
    requests: Arc<Mutex<BTreeMap<(&'static str, u16), u64>>>,
    watches: Limit,
}

impl Statistics {
    /// The number of requests by verb (`get`, `list`, `watch` or `other`) and HTTP status.
    pub fn requests(&self) -> BTreeMap<(&'static str, u16), u64> {
        self.requests.lock().clone()
    }

    /// The number of open watches and log streams.
    pub fn watches(&self) -> usize {
        self.watches.in_use()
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
        let address = settings.listen;
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        Self::with_listener(listener.into_std()?, store, status, settings)
    }

    /// The same, on a port that is bound already. Call this within the supervisor's Tokio runtime.
    pub fn with_listener(
        listener: std::net::TcpListener,
        store: Store,
        status: Status,
        settings: ApiSettings,
    ) -> anyhow::Result<Self> {
        let url = match &settings.url {
            Some(url) => url.trim_end_matches('/').into(),
            None => local_url(listener.local_addr()?),
        };
        let own_host = host(&url).context("the fleet API's url has no host")?;
        let hosts = ["localhost", "127.0.0.1", "::1", &own_host].map(String::from);
        let identity = Arc::new(Identity::load(&settings, hosts.into())?);
        let files = Arc::new(Files {
            store: store.clone(),
            settings: settings.clone(),
            identity: identity.clone(),
            url,
            written: Mutex::default(),
        });
        files.refresh(false)?;

        let home = Handle::current();
        let limits = Limits::new(settings.max_watches);
        let reviewer = settings.reviewer.as_ref().map(|client| sending_from(&home, client));
        let handler = Arc::new(Handler {
            warm_up: WarmUp::new(status, !settings.on_demand),
            statistics: Statistics {
                requests: Arc::default(),
                watches: limits.watches.clone(),
            },
            access: Access::new(identity.clone(), reviewer, settings.role_bindings).into(),
            limits: limits.into(),
            store,
            settings,
            parking: Parking::default(),
            stopped: CancellationToken::new(),
        });

        let threads = Threads::start().context("cannot start the fleet API's threads")?;
        listener.set_nonblocking(true)?;
        let listener = {
            let _on_our_threads = threads.handle.enter();
            TcpListener::from_std(listener)?
        };
        Ok(Self {
            listener,
            acceptor: acceptor(identity)?,
            handler,
            files,
            threads,
        })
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

    /// Tells whether credentials lead to this very API, by its token or its address. Such a seed would echo for ever.
    pub fn recognizer(&self) -> impl Fn(&Credentials) -> bool + Send + Sync + use<> {
        let identity = self.files.identity.clone();
        let own_server = self.files.url.parse::<http::Uri>().ok();
        move |credentials| {
            let is_here = |(theirs, ours): (&http::Uri, &http::Uri)| {
                theirs.authority() == ours.authority() && theirs.path().starts_with(ours.path())
            };
            credentials.has_token(&identity.token())
                || credentials.server().zip(own_server.as_ref()).is_some_and(is_here)
        }
    }

    /// Serves, on threads of its own, until the future is dropped. That closes every connection.
    pub async fn serve(self) -> Infallible {
        let Self {
            listener,
            acceptor,
            handler,
            files,
            threads,
        } = self;
        // Readers must hear nothing of the seeds' stop, which may begin before the threads have ended.
        let _silences_readers = handler.stopped.clone().drop_guard();
        threads.handle.spawn(files.keep_current(handler.clone()));
        threads.handle.spawn(keep_the_roster_current(handler.store.clone()));
        let most_connections = handler.settings.max_connections;
        let serve = move |stream| connection::serve(stream, acceptor.clone(), handler.clone());
        match threads
            .handle
            .spawn(accept_each(listener, most_connections, serve))
            .await
        {
            Ok(never) => never,
            Err(failure) => std::panic::resume_unwind(failure.into_panic()),
        }
    }
}

async fn keep_the_roster_current(store: Store) {
    loop {
        tokio::time::sleep(ROSTER_INTERVAL).await;
        if store.is_roster_watched() {
            store.roster();
        }
    }
}

fn local_url(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("https://{address}")
}

fn acceptor(identity: Arc<Identity>) -> anyhow::Result<TlsAcceptor> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut tls = tls.with_no_client_auth().with_cert_resolver(identity);
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(tls).into())
}
