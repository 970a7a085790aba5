//! Whatever sends a connection's requests. A `kube::Client` around it takes ten kilobytes and a task.

use std::sync::Arc;

use anyhow::anyhow;
use http::{Request, Response};
use http_body_util::Either;
use kube::{Client, client::Body};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::{Transport, body::AnswerBody};

#[derive(Clone)]
pub(crate) struct Sender(Way);

#[derive(Clone)]
enum Way {
    Given(Client),
    /// Until the token is cancelled.
    Network(Arc<Transport>, CancellationToken),
}

impl Sender {
    pub fn given(client: Client) -> Self {
        Self(Way::Given(client))
    }

    pub(super) fn over(transport: Transport, closed: CancellationToken) -> Self {
        Self(Way::Network(transport.into(), closed))
    }

    pub fn namespace(&self) -> &str {
        match &self.0 {
            Way::Given(client) => client.default_namespace(),
            Way::Network(transport, _) => &transport.access.namespace,
        }
    }

    pub async fn send(self, request: Request<Body>) -> Result<Response<Either<Body, AnswerBody>>, BoxError> {
        match self.0 {
            Way::Given(client) => Ok(client.send(request).await?.map(Either::Left)),
            Way::Network(transport, closed) => {
                let response = closed.run_until_cancelled(transport.send(request)).await;
                let response = response.unwrap_or_else(|| Err(anyhow!("the connection has ended")));
                Ok(response?.map(Either::Right))
            }
        }
    }

    /// Call this within a Tokio runtime.
    pub fn client(&self) -> Client {
        let sender = self.clone();
        let service = tower::service_fn(move |request| Box::pin(sender.clone().send(request)));
        Client::new(service, self.namespace())
    }
}
