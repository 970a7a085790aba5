//! What a list or watch of ours learns about the way that its request took.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use http::Extensions;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// A watch that ends sooner with nothing in it would be reopened in a tight loop.
pub const SHORTEST_WATCH: Duration = Duration::from_millis(500);

/// A request extension. It also tells the transport that the sender repeats the request and bounds the answer itself.
#[derive(Default)]
pub struct Exchange {
    sent: Notify,
    cluster: Mutex<Option<u64>>,
    went_silent: Mutex<Arc<AtomicBool>>,
    rerouted: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl Exchange {
    /// That of a request, if it is from a [`ListWatch`](crate::ListWatch).
    pub fn of(extensions: &Extensions) -> Option<&Self> {
        extensions.get::<Arc<Self>>().map(AsRef::as_ref)
    }

    /// Called by the transport once the request has passed the login and has a socket.
    pub fn note_sent(&self) {
        self.sent.notify_one();
    }

    /// Resolves once the request has passed the login and has a socket. Never, with a client that is not ours.
    pub(crate) async fn sent(&self) {
        self.sent.notified().await;
    }

    /// Called by the transport, with the flag that it sets when it gives up on the request's socket for its silence.
    pub fn note_socket(&self, went_silent: Arc<AtomicBool>) {
        *self.went_silent.lock() = went_silent;
    }

    pub(crate) fn went_silent(&self) -> bool {
        self.went_silent.lock().load(Relaxed)
    }

    /// Called by a client that can come to lead to another cluster.
    pub fn note_cluster(&self, cluster: u64) {
        *self.cluster.lock() = Some(cluster);
    }

    pub(crate) fn cluster(&self) -> Option<u64> {
        *self.cluster.lock()
    }

    /// Called by a client that outlives its connection, with a future for the next one.
    pub fn note_route(&self, replaced: impl Future<Output = ()> + Send + 'static) {
        *self.rerouted.lock() = Some(replaced.boxed());
    }

    /// Resolves once the same request would go over a newer connection.
    pub(crate) async fn rerouted(&self) {
        let replaced = self.rerouted.lock().take();
        match replaced {
            Some(replaced) => replaced.await,
            None => std::future::pending().await,
        }
    }
}
