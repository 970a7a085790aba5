//! A standing connection to one cluster, such as the one that holds an inventory.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use http::{Request, Response};
use kube::{Client, client::Body};
use seedlet_watch::Exchange;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use crate::{
    ClientMap, ClientSettings, ConnectError, Connection, Credentials, Factory,
    credentials::provider::{DynProvider, Provider},
};

type Outcome = Option<Result<Connection, ConnectError>>;

/// A client that outlives its credentials: it waits for the cluster, and follows each rotation. Clones share it.
#[derive(Clone)]
pub struct Link {
    client: Client,
    route: Route,
    recheck_interval: Duration,
}

#[derive(Clone)]
struct Route {
    state: watch::Receiver<Outcome>,
    /// Keeps the state current for as long as the link or a clone of its client lives.
    _task: Arc<AbortOnDropHandle<()>>,
}

struct Only(DynProvider);

impl Factory<()> for Only {
    async fn credentials(&self, (): &()) -> anyhow::Result<Credentials> {
        self.0.credentials().await
    }

    fn name(&self, (): &()) -> Option<String> {
        Some(self.0.origin())
    }
}

impl Link {
    /// Starts to connect in the background. Until that works, requests fail with the reason.
    pub fn open(provider: impl Provider, settings: ClientSettings) -> Self {
        let (sender, state) = watch::channel(None);
        let recheck_interval = settings.recheck_interval;
        let task = maintain(
            ClientMap::new(Only(DynProvider::new(provider)), settings),
            recheck_interval,
            sender,
        );
        let task = Arc::new(AbortOnDropHandle::new(tokio::spawn(task.in_current_span())));
        let route = Route { state, _task: task };
        let for_requests = route.clone();
        let service = tower::service_fn(move |request| for_requests.clone().forward(request));
        Self {
            client: Client::new(service, "default"),
            route,
            recheck_interval,
        }
    }

    /// A client that always uses the current connection.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The current connection, once the first attempt has ended.
    pub async fn connection(&self) -> Result<Connection, ConnectError> {
        self.route.clone().connection().await
    }

    /// Why the cluster cannot be used, or its credentials cannot be renewed.
    pub fn problem(&self) -> Option<String> {
        match &*self.route.state.borrow() {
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

impl Route {
    async fn connection(&mut self) -> Result<Connection, ConnectError> {
        let outcome = self
            .state
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|outcome| outcome.clone());
        outcome.unwrap_or(Err(ConnectError::Invalidated))
    }

    async fn forward(mut self, request: Request<Body>) -> Result<Response<Body>, tower::BoxError> {
        let connection = self.connection().await;
        if let Some(exchange) = Exchange::of(request.extensions()) {
            if let Ok(connection) = &connection {
                exchange.note_cluster(connection.session_id());
            }
            exchange.note_route(replaced(
                self.state.clone(),
                connection.as_ref().ok().map(Connection::retirement),
            ));
        }
        // Only the client is held, so that a replaced connection closes and ends its watches.
        let client = connection.map(|connection| connection.client().clone())?;
        Ok(client.send(request).await?)
    }
}

/// Resolves once the connection that was used, if there was one, has given way to a new one.
async fn replaced(mut state: watch::Receiver<Outcome>, retirement: Option<CancellationToken>) {
    if let Some(retirement) = retirement {
        retirement.cancelled().await;
    }
    let is_new = |outcome: &Outcome| matches!(outcome, Some(Ok(current)) if !current.retirement().is_cancelled());
    if state.wait_for(is_new).await.is_err() {
        std::future::pending::<()>().await;
    }
}

async fn maintain(map: ClientMap<(), Only>, interval: Duration, state: watch::Sender<Outcome>) {
    map.start();
    let mut lookups = map.follow((), interval, map.factory().0.changes());
    while let Some(outcome) = lookups.next().await {
        if let Some(Ok(previous)) = state.send_replace(Some(outcome.clone()))
            && outcome.is_ok_and(|next| next != previous && next.continues(&previous))
        {
            tokio::spawn(async move { previous.idle().await });
        }
    }
}

impl std::fmt::Debug for Link {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Link")
            .field("problem", &self.problem())
            .finish_non_exhaustive()
    }
}
