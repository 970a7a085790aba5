//! The last check before a write leaves the process.

use std::sync::Arc;

use http::Method;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Decides, as each request is sent, whether clients may write. Clones share one decision.
///
/// Leases, token and access reviews, and requests for a Shoot's kubeconfig always pass.
#[derive(Clone, Debug)]
pub struct WriteGate(Arc<Mutex<State>>);

#[derive(Clone, Copy, Debug)]
enum State {
    Open,
    Closed,
    OpenUntil(Instant),
}

impl WriteGate {
    /// A gate that lets writes through.
    pub fn new_open() -> Self {
        Self(Arc::new(Mutex::new(State::Open)))
    }

    /// A gate that refuses writes.
    pub fn new_closed() -> Self {
        Self(Arc::new(Mutex::new(State::Closed)))
    }

    /// Lets writes through until `deadline`. No task has to run for it to close, so it holds after a pause, too.
    pub fn open_until(&self, deadline: Instant) {
        *self.0.lock() = State::OpenUntil(deadline);
    }

    /// Refuses writes from now on.
    pub fn close(&self) {
        *self.0.lock() = State::Closed;
    }

    /// Whether a write would pass now.
    pub fn is_open(&self) -> bool {
        match *self.0.lock() {
            State::Open => true,
            State::Closed => false,
            State::OpenUntil(deadline) => Instant::now() < deadline,
        }
    }

    pub(super) fn admits(&self, method: &Method, path: &str) -> bool {
        method.is_safe() || self.is_open() || is_lease(path) || (method == Method::POST && is_auth_request(path))
    }
}

pub(super) fn is_lease(path: &str) -> bool {
    matches!(segments(path)[..], ["apis", "coordination.k8s.io", _, "namespaces", _, "leases", ..])
}

fn is_auth_request(path: &str) -> bool {
    matches!(
        segments(path)[..],
        ["apis", "authentication.k8s.io" | "authorization.k8s.io", ..]
            | ["apis", _, _, "namespaces", _, "shoots", _, "adminkubeconfig" | "viewerkubeconfig"]
    )
}

fn segments(path: &str) -> Vec<&str> {
    path.split('/').skip(1).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn closes_by_the_clock_and_lets_only_leases_and_auth_through() {
        let gate = WriteGate::new_closed();
        let policy = "/apis/networking.k8s.io/v1/namespaces/leases/networkpolicies/adminkubeconfig";
        gate.open_until(Instant::now() + Duration::from_secs(1));
        assert!(gate.admits(&Method::POST, policy));
        tokio::time::advance(Duration::from_secs(1)).await;
        for method in [Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            assert!(!gate.admits(&method, policy));
        }
        assert!(gate.admits(&Method::GET, policy));
        assert!(gate.admits(&Method::PUT, "/apis/coordination.k8s.io/v1/namespaces/garden/leases/a"));
        assert!(gate.admits(&Method::POST, "/apis/authentication.k8s.io/v1/tokenreviews"));
        assert!(gate.admits(&Method::POST, "/apis/core.gardener.cloud/v1beta1/namespaces/g/shoots/s/viewerkubeconfig"));
    }
}
