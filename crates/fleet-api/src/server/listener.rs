//! The listener.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::Context;
use parking_lot::Mutex;
use seedlet_client_map::{Credentials, accept_each, on_runtime};
use seedlet_fleet_store::Store;
use seedlet_supervisor::Status;
use tokio::{net::TcpListener, runtime::Handle};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::server_name;
use crate::{
    ApiSettings, FleetService,
    auth::{access::Access, identity::Identity},
    server::{
        connection,
        files::{Files, host},
        threads::Threads,
    },
};

/// A [`FleetService`] on a port, with TLS and authentication. Connections wait there until it [serves](Self::serve).
pub struct FleetApi {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    service: FleetService,
    files: Arc<Files>,
    threads: Threads,
}

impl FleetApi {
    /// Loads or makes the certificate and token, and writes the kubeconfig. Call this within the supervisor's runtime.
    ///
    /// `status` is that of the supervisor which fills the store.
    pub fn new(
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
        let identity = Arc::new(Identity::load(
            &settings,
            [&hosts[..], &server_name::wildcards()].concat(),
        )?);
        let past = settings.service.at.map(|time| store.at(time, true)).transpose()?;
        let files = Arc::new(Files {
            store: past.as_ref().map_or(&store, |past| past.store()).clone(),
            settings: settings.clone(),
            identity: identity.clone(),
            url,
            written: Mutex::default(),
        });
        files.refresh(false)?;

        let supervisors = Handle::current();
        let reviewer = settings
            .reviewer
            .as_ref()
            .map(|client| on_runtime(&supervisors, client));
        let access = Access::new(identity.clone(), reviewer, settings.role_bindings);

        let threads = Threads::start().context("cannot start the fleet API's threads")?;
        let handle = threads.handle.clone();
        let _on_our_threads = handle.enter();
        let keep_the_files = |reader| files.clone().keep_current(reader);
        listener.set_nonblocking(true)?;
        Ok(Self {
            service: FleetService::start(store, status, settings.service, Some(access), keep_the_files),
            listener: TcpListener::from_std(listener)?,
            acceptor: acceptor(identity)?,
            files,
            threads,
        })
    }

    /// The address that it listens on.
    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// What it serves.
    pub fn service(&self) -> &FleetService {
        &self.service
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
            service,
            files,
            threads,
        } = self;
        // Readers must hear nothing of the seeds' stop, which may begin before the threads have ended.
        let stopped = CancellationToken::new();
        let _silences_readers = stopped.clone().drop_guard();
        let most_connections = files.settings.max_connections;
        let port = connection::Port {
            acceptor,
            service,
            stopped,
            has_server_names: files.has_server_names(),
        };
        let serve = move |stream| connection::serve(stream, port.clone());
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
