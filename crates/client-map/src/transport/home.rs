//! Using a client from another runtime.

use http::Request;
use kube::{Client, client::Body};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

/// A client that sends from the runtime `home`. A socket that a request opens is shared, and must live there.
pub fn sending_from(home: &Handle, client: &Client) -> Client {
    let home = home.clone();
    let inner = client.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let inner = inner.clone();
        let sending = AbortOnDropHandle::new(home.spawn(async move { inner.send(request).await }));
        async { Ok::<_, tower::BoxError>(sending.await??) }
    });
    Client::new(service, client.default_namespace())
}
