//! What outlives a rotation: connections that replace each other on one cluster share a client and a discovery cache.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use http::{Request, Response};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::{Client, client::Body};
use parking_lot::Mutex;
use seedlet_watch::Exchange;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tower::BoxError;
use tracing::Instrument;

use crate::{discovery::Discovery, transport::Sender};

pub struct Session {
    /// Unique in this process. Resource versions are good only within one session.
    pub id: u64,
    /// Sends each request over the newest connection.
    pub client: Client,
    pub discovery: Discovery,
    pub seen: Mutex<Seen>,
    /// Cancelled when the newest connection ends and none takes over.
    pub ended: CancellationToken,
    newest: watch::Sender<Sender>,
    caches_synced: OnceLock<watch::Receiver<bool>>,
}

/// What the last recheck of a [`Connection`](crate::Connection) found wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trouble {
    /// The credentials could not be read, or their replacement does not work. The old ones stay in use.
    pub credentials: Option<String>,
    /// The server did not answer, or no longer accepts the credentials.
    pub server: Option<String>,
}

pub struct Seen {
    pub version: Arc<Info>,
    pub last_contact: Timestamp,
    pub trouble: Trouble,
}

impl Session {
    pub fn new(first: &Sender, version: Arc<Info>, ended: CancellationToken) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (newest, route) = watch::channel(first.clone());
        let service = tower::service_fn(move |request| forward(route.clone(), request));
        let client = Client::new(service, first.namespace());
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            discovery: Discovery::new(client.clone()),
            client,
            seen: Mutex::new(Seen {
                version,
                last_contact: Timestamp::now(),
                trouble: Trouble::default(),
            }),
            ended,
            newest,
            caches_synced: OnceLock::new(),
        }
    }

    /// Goes on with `sender`, which has just been told this version.
    pub fn switch_to(&self, sender: &Sender, version: Arc<Info>) {
        self.newest.send_replace(sender.clone());
        self.note_contact(version);
        self.seen.lock().trouble.credentials = None;
        self.discovery.retry_now();
    }

    pub fn note_contact(&self, version: Arc<Info>) {
        let mut seen = self.seen.lock();
        if seen.version != version {
            self.discovery.invalidate();
        }
        seen.version = version;
        seen.last_contact = Timestamp::now();
        seen.trouble.server = None;
    }

    /// Starts the caches if they are not running, and returns whether they have synced.
    pub fn start_caches(&self) -> watch::Receiver<bool> {
        let start = || {
            let (sender, receiver) = watch::channel(false);
            let task = self.discovery.clone().keep_current(sender).in_current_span();
            tokio::spawn(self.ended.clone().run_until_cancelled_owned(Box::pin(task)));
            receiver
        };
        self.caches_synced.get_or_init(start).clone()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

async fn forward(
    mut route: watch::Receiver<Sender>,
    request: Request<Body>,
) -> Result<Response<impl http_body::Body<Data = bytes::Bytes, Error = BoxError>>, BoxError> {
    let sender = route.borrow_and_update().clone();
    if let Some(exchange) = Exchange::of(request.extensions()) {
        exchange.note_route(async move {
            if route.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        });
    }
    sender.send(request).await
}
