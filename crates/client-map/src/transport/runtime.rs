//! Using a client from another runtime.

use http::Request;
use kube::{Client, client::Body};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

/// A client that sends from `runtime`. A socket that a request opens is shared, and must live there.
pub fn on_runtime(runtime: &Handle, client: &Client) -> Client {
    let runtime = runtime.clone();
    let inner = client.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let inner = inner.clone();
        let sending = AbortOnDropHandle::new(runtime.spawn(async move { inner.send(request).await }));
        async { Ok::<_, tower::BoxError>(sending.await??) }
    });
    Client::new(service, client.default_namespace())
}
