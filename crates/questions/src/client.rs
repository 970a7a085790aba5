//! The way to a fleet API.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use http::request::Builder;
use jiff::Timestamp;
use kube::core::Status;
use seedlet_client_map::{
    ClientSettings, Connection, Kubeconfig, Trust,
    discovery::{Catalog, Discovery},
};

/// How long an answer may take, as when a kind is listed from slow seeds for the first time.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A client of one fleet API. Cheap to clone.
#[derive(Clone)]
pub struct Client {
    inner: kube::Client,
    /// Keeps the sockets open.
    connection: Option<Connection>,
    on_rows: Arc<dyn Fn(usize) + Send + Sync>,
    /// None for the present.
    at: Option<Timestamp>,
    pub(crate) is_uncached: bool,
    pub(crate) hides_credentials: bool,
}

impl Client {
    /// Over any client, such as one made of a `FleetService`.
    pub fn new(client: kube::Client) -> Self {
        Self {
            inner: client,
            connection: None,
            on_rows: Arc::new(|_| {}),
            at: None,
            is_uncached: false,
            hides_credentials: false,
        }
    }

    /// Connects through the context `fleet` of a fleet's kubeconfig, or else through its current one.
    pub async fn connect(path: &Path) -> anyhow::Result<Self> {
        let kubeconfig = Kubeconfig::read_merged(&[path.into()])?;
        let context = kubeconfig.contexts().into_iter().find(|name| *name == "fleet");
        let mut settings = ClientSettings::default();
        settings.request_timeout = PATIENCE + settings.request_timeout;
        settings.qps = 10_000;
        settings.burst = 10_000;
        let connection = Connection::open(kubeconfig.credentials(context, &Trust::everything())?, &settings).await;
        let connection = connection.with_context(|| format!("cannot reach the fleet of {}", path.display()))?;
        let mut client = Self::new(connection.client().clone());
        client.connection = Some(connection);
        Ok(client)
    }

    /// Has `on_rows` called with the size of each page that is read, to show progress.
    pub fn with_progress(self, on_rows: impl Fn(usize) + Send + Sync + 'static) -> Self {
        Self {
            on_rows: Arc::new(on_rows),
            ..self
        }
    }

    /// Reads the fleet as it was at that time.
    pub fn at(self, time: Timestamp) -> Self {
        let present = self.inner;
        let past = tower::service_fn(move |mut request: http::Request<kube::client::Body>| {
            let present = present.clone();
            async move {
                *request.uri_mut() = format!("/at/{time}{}", request.uri()).parse()?;
                Ok::<_, tower::BoxError>(present.send(request).await?)
            }
        });
        Self {
            inner: kube::Client::new(past, "default"),
            at: Some(time),
            ..self
        }
    }

    /// Reads straight from the seeds, and has the fleet cache nothing.
    pub fn uncached(self) -> Self {
        Self {
            is_uncached: true,
            ..self
        }
    }

    /// Hides credentials even if the fleet serves them.
    pub fn without_credentials(self) -> Self {
        Self {
            hides_credentials: true,
            ..self
        }
    }

    /// The time that it reads.
    pub fn now(&self) -> Timestamp {
        self.at.unwrap_or_else(Timestamp::now)
    }

    pub(crate) fn is_of_the_past(&self) -> bool {
        self.at.is_some()
    }

    pub(crate) fn count_rows(&self, rows: usize) {
        (self.on_rows)(rows);
    }

    pub(crate) async fn catalog(&self) -> Catalog {
        Discovery::new(self.inner.clone()).catalog().await
    }

    pub(crate) async fn send(&self, request: Builder) -> anyhow::Result<Vec<u8>> {
        let response = self.inner.send(request.body(Vec::new().into())?).await?;
        let code = response.status();
        let body = response.into_body().collect_bytes().await?;
        if code.is_success() {
            return Ok(body.into());
        }
        let status = serde_json::from_slice(&body).unwrap_or_else(|_| Status::failure("it has failed", "Unknown"));
        Err(kube::Error::Api(status.with_code(code.as_u16()).boxed()).into())
    }
}
