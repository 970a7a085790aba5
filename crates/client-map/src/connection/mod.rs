//! One client for one set of credentials, known to have worked.

pub(crate) mod link;
pub(crate) mod map;
mod session;

use std::{
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use http::Uri;
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::version::Info};
use kube::{Api, Client, Resource, core::ApiResource};
use seedlet_text::{describe, status_code};
use seedlet_watch::RawObject;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::session::Session;
pub use self::session::Trouble;
use crate::{
    ClientSettings, ClusterId, Credentials,
    credentials::Route,
    discovery::Discovery,
    transport::{self, Handle, Identity, Sender},
};

/// How long the requests on a replaced connection get to finish.
const DRAINING: Duration = Duration::from_secs(3);

/// A client with its server's version and discovery cache. Clones share them.
///
/// Its sockets close when its entry is invalidated or the last clone is dropped, whoever still holds the client.
#[derive(Clone)]
pub struct Connection(Arc<Shared>);

struct Shared {
    sender: Sender,
    /// Made when it is asked for, since a seed's workers use that of the session.
    client: OnceLock<Client>,
    runtime: tokio::runtime::Handle,
    credentials: Credentials,
    cluster: ClusterId,
    session: Arc<Session>,
    retired: CancellationToken,
    transport: Handle,
}

/// Where a connection is opened: an entry of a map.
#[derive(Default)]
pub(crate) struct Parent {
    pub identity: Arc<Identity>,
    /// Closes every connection that was opened here.
    pub invalidated: CancellationToken,
}

/// Why there is no connection. Each text is one printable line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectError {
    /// The credentials could not be read, or cannot be used.
    #[error("{0}")]
    Credentials(String),
    /// The server does not accept the credentials.
    #[error("the server rejects the credentials: {0}")]
    Rejected(String),
    /// The server did not answer.
    #[error("{0}")]
    Unreachable(String),
    /// The entry was invalidated meanwhile.
    #[error("the client was invalidated")]
    Invalidated,
}

impl ConnectError {
    fn from_probe(error: &kube::Error, credentials: &Credentials) -> Self {
        let expired = credentials.expiry().filter(|at| *at < Timestamp::now());
        match (status_code(error), expired) {
            (Some(401 | 403), Some(at)) => Self::Rejected(format!("they expired at {at}")),
            (Some(401 | 403), None) => Self::Rejected(describe(error)),
            _ => Self::Unreachable(describe(error)),
        }
    }
}

impl Connection {
    /// Connects once, outside any map. Discovery is then refreshed only when you invalidate it.
    pub async fn open(credentials: Credentials, settings: &ClientSettings) -> Result<Self, ConnectError> {
        Self::open_at(&Parent::default(), credentials, Arc::new(settings.clone()), None).await
    }

    /// Takes over from `previous` if it certainly leads to the same cluster.
    pub(crate) async fn open_at(
        parent: &Parent,
        credentials: Credentials,
        settings: Arc<ClientSettings>,
        previous: Option<&Self>,
    ) -> Result<Self, ConnectError> {
        let transport = new_handle(&parent.invalidated);
        let unless_opened = transport.closed.clone().drop_guard();
        let sender = build_sender(&credentials, settings, parent, &transport).await?;
        let client = sender.client();
        let probe = async {
            let version = version(&client).await?;
            Ok((cluster_uid(&client, &version).await?, version))
        };
        let (uid, version) = probe
            .await
            .map_err(|error| ConnectError::from_probe(&error, &credentials))?;
        unless_opened.disarm();
        transport.has_dialed.store(false, Relaxed);
        let mut cluster = credentials.cluster_id();
        cluster.uid = uid;
        let session = match previous {
            Some(previous) if previous.can_hand_over_to(&credentials, &cluster) => {
                previous.0.session.switch_to(&sender, version);
                previous.0.session.clone()
            }
            _ => Arc::new(Session::new(&sender, version, parent.invalidated.child_token())),
        };
        let retired = transport.closed.child_token();
        Ok(Self(Arc::new(Shared {
            sender,
            client: OnceLock::new(),
            runtime: tokio::runtime::Handle::current(),
            credentials,
            cluster,
            session,
            retired,
            transport,
        })))
    }

    /// Without uids, it takes the same authority too. A cluster that was rebuilt at its address has a new one.
    fn can_hand_over_to(&self, next: &Credentials, cluster: &ClusterId) -> bool {
        let has_uids = self.0.cluster.uid.is_some() && cluster.uid.is_some();
        let both = self.0.credentials.access().zip(next.access());
        let has_the_same_authority = both.is_some_and(|(ours, theirs)| ours.authority_pem == theirs.authority_pem);
        !self.0.session.ended.is_cancelled() && self.0.cluster.is_same(cluster) && (has_uids || has_the_same_authority)
    }

    /// A connection that goes on working when the credentials are replaced by others for the same cluster.
    ///
    /// Its client always uses the newest ones, and it is [retired](Self::retired) only when none take over. Its
    /// [`credentials`](Self::credentials) and [`server`](Self::server) stay those of `self`.
    pub fn lasting(&self) -> Self {
        let session = self.0.session.clone();
        Self(Arc::new(Shared {
            sender: self.0.sender.clone(),
            client: session.client.clone().into(),
            runtime: self.0.runtime.clone(),
            credentials: self.0.credentials.clone(),
            cluster: self.0.cluster.clone(),
            retired: session.ended.child_token(),
            transport: new_handle(&session.ended),
            session,
        }))
    }

    /// Whether the [lasting](Self::lasting) connection of `earlier` now goes through this one.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.session_id() == earlier.session_id()
    }

    pub(crate) fn session_id(&self) -> u64 {
        self.0.session.id
    }

    /// The client.
    pub fn client(&self) -> &Client {
        self.0.client.get_or_init(|| {
            let _on_its_runtime = self.0.runtime.enter();
            self.0.sender.client()
        })
    }

    /// The discovery cache.
    pub fn discovery(&self) -> &Discovery {
        &self.0.session.discovery
    }

    /// The server's `gitVersion`, as last seen.
    pub fn version(&self) -> String {
        seedlet_text::printable(&self.version_info().git_version)
    }

    /// The server's whole answer to `/version`, as last seen.
    pub fn version_info(&self) -> Arc<Info> {
        self.0.session.seen.lock().version.clone()
    }

    /// When the server last answered a check.
    pub fn last_contact(&self) -> Timestamp {
        self.0.session.seen.lock().last_contact
    }

    /// What the last recheck found wrong.
    pub fn trouble(&self) -> Trouble {
        self.0.session.seen.lock().trouble.clone()
    }

    /// The credentials in use.
    pub fn credentials(&self) -> &Credentials {
        &self.0.credentials
    }

    /// The server's address, unless the client was [given](Credentials::from_client).
    pub fn server(&self) -> Option<&Uri> {
        self.0.credentials.server()
    }

    /// Whether this leads to the cluster that the process runs in, by its service account.
    pub fn is_in_cluster(&self) -> bool {
        self.0.credentials.access().is_some_and(|access| access.in_cluster)
    }

    /// Which cluster it leads to.
    pub fn cluster_id(&self) -> &ClusterId {
        &self.0.cluster
    }

    /// Resolves when this connection has been replaced or invalidated.
    pub async fn retired(&self) {
        self.0.retired.cancelled().await;
    }

    /// Closes its sockets now, for all clones. Call it on a retired connection once you are done with it.
    pub fn close(&self) {
        if !self.0.retired.is_cancelled() {
            self.0.session.ended.cancel();
        }
        self.0.transport.closed.cancel();
    }

    /// Resolves once the requests in flight have ended, but for watches and logs, or else after 3 seconds.
    pub async fn idle(&self) {
        let Handle { closed, in_flight, .. } = &self.0.transport;
        in_flight.close();
        // Either way it is time.
        let _ = tokio::time::timeout(DRAINING, closed.run_until_cancelled(in_flight.wait())).await;
    }

    pub(crate) fn retirement(&self) -> CancellationToken {
        self.0.retired.clone()
    }

    pub(crate) fn retire_for(&self, next: &Self) {
        self.0.retired.cancel();
        if !next.continues(self) {
            self.0.session.ended.cancel();
        }
    }

    /// Starts the caches if they are not running, and returns whether they have synced.
    pub(crate) fn start_caches(&self) -> watch::Receiver<bool> {
        self.0.session.start_caches()
    }

    pub(crate) fn report_credentials(&self, problem: Option<String>) {
        self.0.session.seen.lock().trouble.credentials = problem;
    }

    /// Checks the server of the newest connection, and returns whether it is still the same cluster.
    pub(crate) async fn probe(&self) -> Result<bool, ConnectError> {
        let probe = async {
            let client = &self.0.session.client;
            let version = version(client).await?;
            // Another cluster can answer only on another socket.
            let may_be_another = self.0.transport.has_dialed.swap(false, Relaxed) || self.trouble().server.is_some();
            let uid = if may_be_another {
                cluster_uid(client, &version).await?
            } else {
                None
            };
            Ok((
                version,
                uid.zip(self.0.cluster.uid.as_ref())
                    .is_none_or(|(now, before)| now == *before),
            ))
        };
        let outcome = probe
            .await
            .map_err(|error| ConnectError::from_probe(&error, self.credentials()));
        let session = &self.0.session;
        let (version, is_same) =
            outcome.inspect_err(|error| session.seen.lock().trouble.server = Some(error.to_string()))?;
        if is_same {
            session.note_contact(version);
        }
        Ok(is_same)
    }
}

impl PartialEq for Connection {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.transport.closed.cancel();
    }
}

fn new_handle(parent: &CancellationToken) -> Handle {
    Handle {
        closed: parent.child_token(),
        invalidated: parent.clone(),
        has_dialed: Arc::default(),
        in_flight: TaskTracker::new(),
    }
}

async fn build_sender(
    credentials: &Credentials,
    settings: Arc<ClientSettings>,
    parent: &Parent,
    transport: &Handle,
) -> Result<Sender, ConnectError> {
    let access = match &credentials.route {
        Route::Given(client) => return Ok(Sender::given(client.clone())),
        Route::Network(access) => access.clone(),
    };
    let identity = parent.identity.clone();
    let transport = transport.clone();
    let built = tokio::task::spawn_blocking(move || transport::sender(&access, &settings, &identity, &transport)).await;
    let built = built.unwrap_or_else(|panic| Err(panic.into()));
    built.map_err(|error| ConnectError::Credentials(describe(error.as_ref())))
}

async fn version(client: &Client) -> kube::Result<Arc<Info>> {
    client.apiserver_version().await.map(Arc::new)
}

async fn cluster_uid(client: &Client, version: &Info) -> kube::Result<Option<String>> {
    // A whole fleet is no one cluster, and would refuse this read while a seed is down.
    if version.git_version.contains("+seedlet.") {
        return Ok(None);
    }
    let namespaces = Api::<RawObject>::all_with(client.clone(), &ApiResource::erase::<Namespace>(&()));
    match namespaces.get("kube-system").await {
        Ok(namespace) => Ok(namespace.meta().uid.clone()),
        // Anyone may read the version, but only a user whom the server knows may read `/api`.
        Err(error) if matches!(status_code(&error), Some(400 | 403 | 404 | 409)) => {
            client.list_core_api_versions().await.map(|_| None)
        }
        Err(error) => Err(error),
    }
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Connection")
            .field("server", &self.server())
            .finish_non_exhaustive()
    }
}
