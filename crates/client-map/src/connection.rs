//! One client for one set of credentials, known to have worked.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use http::Uri;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Resource, core::ApiResource};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    ClientSettings, Credentials, RawObject, credentials::Route, describe, discovery::Discovery, status_code, transport,
};

/// A client with its server's version and discovery cache. Clones share them.
///
/// Its sockets close when its entry is invalidated or the last clone is dropped, whoever still holds the client.
#[derive(Clone)]
pub struct Connection(Arc<Shared>);

struct Shared {
    client: Client,
    credentials: Credentials,
    discovery: Discovery,
    cluster_uid: Option<String>,
    seen: Mutex<Seen>,
    caches_synced: OnceLock<watch::Receiver<bool>>,
    retired: CancellationToken,
    closed: CancellationToken,
    /// Set whenever the transport opens a socket.
    has_dialed: Arc<AtomicBool>,
}

struct Seen {
    version: String,
    last_contact: Timestamp,
    trouble: Trouble,
}

/// What the last recheck of a [`Connection`] found wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trouble {
    /// The credentials could not be read, or their replacement does not work. The old ones stay in use.
    pub credentials: Option<String>,
    /// The server did not answer, or no longer accepts the credentials.
    pub server: Option<String>,
}

/// Why there is no connection. Each text is one printable line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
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
        Self::open_under(credentials, Arc::new(settings.clone()), &CancellationToken::new()).await
    }

    pub(crate) async fn open_under(
        credentials: Credentials,
        settings: Arc<ClientSettings>,
        parent: &CancellationToken,
    ) -> Result<Self, ConnectError> {
        let closed = parent.child_token();
        let unless_opened = closed.clone().drop_guard();
        let has_dialed = Arc::<AtomicBool>::default();
        let client = match credentials.route.clone() {
            Route::Given(client) => client,
            Route::Network(access) => {
                let (closed, has_dialed) = (closed.clone(), has_dialed.clone());
                let built =
                    tokio::task::spawn_blocking(move || transport::client(&access, &settings, &closed, has_dialed))
                        .await;
                let built = built.unwrap_or_else(|panic| Err(panic.into()));
                built.map_err(|error| ConnectError::Credentials(describe(error.as_ref())))?
            }
        };
        let probe = async { Ok((version(&client).await?, cluster_uid(&client).await?)) };
        let (version, cluster_uid) = probe.await.map_err(|error| ConnectError::from_probe(&error, &credentials))?;
        unless_opened.disarm();
        has_dialed.store(false, Relaxed);
        Ok(Self(Arc::new(Shared {
            discovery: Discovery::new(client.clone()),
            seen: Mutex::new(Seen { version, last_contact: Timestamp::now(), trouble: Trouble::default() }),
            caches_synced: OnceLock::new(),
            retired: closed.child_token(),
            client,
            credentials,
            cluster_uid,
            closed,
            has_dialed,
        })))
    }

    /// The client.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// The discovery cache.
    pub fn discovery(&self) -> &Discovery {
        &self.0.discovery
    }

    /// The server's `gitVersion`, as last seen.
    pub fn version(&self) -> String {
        self.0.seen.lock().version.clone()
    }

    /// When the server last answered a check.
    pub fn last_contact(&self) -> Timestamp {
        self.0.seen.lock().last_contact
    }

    /// What the last recheck found wrong.
    pub fn trouble(&self) -> Trouble {
        self.0.seen.lock().trouble.clone()
    }

    /// The credentials in use.
    pub fn credentials(&self) -> &Credentials {
        &self.0.credentials
    }

    /// The server's address, unless the client was [given](Credentials::from_client).
    pub fn server(&self) -> Option<&Uri> {
        self.0.credentials.access().map(|access| &access.server)
    }

    /// Whether this leads to the cluster that the process runs in, by its service account.
    pub fn is_in_cluster(&self) -> bool {
        self.0.credentials.access().is_some_and(|access| access.in_cluster)
    }

    /// Compares the uids of `kube-system` or, where reading it is forbidden, the addresses.
    pub fn is_same_cluster(&self, other: &Self) -> bool {
        match (&self.0.cluster_uid, &other.0.cluster_uid) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.server() == other.server(),
        }
    }

    /// Resolves when this connection has been replaced or invalidated.
    pub async fn retired(&self) {
        self.0.retired.cancelled().await;
    }

    /// Closes its sockets now, for all clones. Call it on a retired connection once you are done with it.
    pub fn close(&self) {
        self.0.closed.cancel();
    }

    pub(crate) fn retire(&self) {
        self.0.retired.cancel();
    }

    /// Starts the caches if they are not running, and returns whether they have synced.
    pub(crate) fn start_caches(&self) -> watch::Receiver<bool> {
        let start = || {
            let (sender, receiver) = watch::channel(false);
            let task = self.0.discovery.clone().keep_current(sender).in_current_span();
            tokio::spawn(self.0.retired.clone().run_until_cancelled_owned(Box::pin(task)));
            receiver
        };
        self.0.caches_synced.get_or_init(start).clone()
    }

    pub(crate) fn report_credentials(&self, problem: Option<String>) {
        self.0.seen.lock().trouble.credentials = problem;
    }

    /// Checks the server, and returns whether it is still the same cluster.
    pub(crate) async fn probe(&self) -> Result<bool, ConnectError> {
        let probe = async {
            let version = version(self.client()).await?;
            // Another cluster can answer only on another socket.
            let may_be_another = self.0.has_dialed.swap(false, Relaxed) || self.trouble().server.is_some();
            let uid = if may_be_another { cluster_uid(self.client()).await? } else { None };
            Ok((version, uid.zip(self.0.cluster_uid.as_ref()).is_none_or(|(now, before)| now == *before)))
        };
        let outcome = probe.await.map_err(|error| ConnectError::from_probe(&error, self.credentials()));
        let mut seen = self.0.seen.lock();
        let (version, same) = outcome.inspect_err(|error| seen.trouble.server = Some(error.to_string()))?;
        if same {
            if seen.version != version {
                self.0.discovery.invalidate();
            }
            (seen.version, seen.last_contact, seen.trouble.server) = (version, Timestamp::now(), None);
        }
        Ok(same)
    }
}

impl PartialEq for Connection {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

async fn version(client: &Client) -> kube::Result<String> {
    Ok(crate::printable(&client.apiserver_version().await?.git_version))
}

async fn cluster_uid(client: &Client) -> kube::Result<Option<String>> {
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
        f.debug_struct("Connection").field("server", &self.server()).finish_non_exhaustive()
    }
}
