//! A standing connection to one cluster, such as the one that holds an inventory.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use kube::Client;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::{
    ClientMap, ClientSettings, ConnectError, Connection, Credentials, Factory,
    provider::{DynProvider, Provider},
};

type Outcome = Option<Result<Connection, ConnectError>>;

/// A client that outlives its credentials: it waits for the cluster, and follows each rotation. Clones share it.
#[derive(Clone)]
pub struct Link {
    client: Client,
    state: watch::Receiver<Outcome>,
    recheck_interval: Duration,
    _task: Arc<AbortOnDropHandle<()>>,
}

struct Only(DynProvider);

impl Factory<()> for Only {
    async fn credentials(&self, (): &()) -> anyhow::Result<Credentials> {
        self.0.credentials().await
    }
}

impl Link {
    /// Starts to connect in the background. Until that works, requests fail with the reason.
    pub fn open(provider: impl Provider, settings: ClientSettings) -> Self {
        let (sender, state) = watch::channel(None);
        let recheck_interval = settings.recheck_interval;
        let task = maintain(ClientMap::new(Only(DynProvider::new(provider)), settings), recheck_interval, sender);
        let task = Arc::new(AbortOnDropHandle::new(tokio::spawn(task.in_current_span())));
        let (shared, keep_running) = (state.clone(), task.clone());
        let service = tower::service_fn(move |request| {
            let (state, _) = (shared.clone(), &keep_running);
            async move {
                // Only the client is held, so that a replaced connection closes and ends its watches.
                let client = current(state).await?.client().clone();
                Ok::<_, tower::BoxError>(client.send(request).await?)
            }
        });
        Self { client: Client::new(service, "default"), state, recheck_interval, _task: task }
    }

    /// A client that always uses the current connection.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The current connection, once the first attempt has ended.
    pub async fn connection(&self) -> Result<Connection, ConnectError> {
        current(self.state.clone()).await
    }

    /// Why the cluster cannot be used, or its credentials cannot be renewed.
    pub fn problem(&self) -> Option<String> {
        match &*self.state.borrow() {
            None => Some("connecting".into()),
            Some(Err(error)) => Some(error.to_string()),
            Some(Ok(connection)) => {
                let trouble = connection.trouble();
                trouble.server.or(trouble.credentials)
            }
        }
    }

    pub(crate) fn recheck_interval(&self) -> Duration {
        self.recheck_interval
    }
}

async fn current(mut state: watch::Receiver<Outcome>) -> Result<Connection, ConnectError> {
    let outcome = state.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
    outcome.unwrap_or(Err(ConnectError::Invalidated))
}

async fn maintain(map: ClientMap<(), Only>, interval: Duration, state: watch::Sender<Outcome>) {
    map.start();
    let mut lookups = map.follow((), interval, map.factory().0.changes());
    while let Some(outcome) = lookups.next().await {
        state.send_replace(Some(outcome));
    }
}

impl std::fmt::Debug for Link {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Link").field("problem", &self.problem()).finish_non_exhaustive()
    }
}
