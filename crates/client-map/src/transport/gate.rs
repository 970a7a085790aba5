//! The last check before a write leaves the process.

use std::sync::Arc;

use http::{Method, Request, header, request::Parts};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Decides, as each request is sent, whether clients may write. Clones share one decision.
///
/// A request that upgrades its connection, as `exec` does, is a write whatever its method. Leases, token and access
/// reviews, and requests for a Shoot's kubeconfig always pass, unless the gate is [strict](Self::strict).
#[derive(Clone, Debug)]
pub struct WriteGate {
    state: Arc<Mutex<State>>,
    is_strict: bool,
}

/// Lets one kind of request through a closed [strict](WriteGate::strict) gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pass {
    /// Any request about a Lease. It is not held up by the rate limit either.
    Leases,
    /// Token and access reviews.
    Reviews,
    /// Requests for a Shoot's kubeconfig.
    ShootKubeconfigs,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Open,
    Closed,
    OpenUntil(Instant),
}

impl WriteGate {
    /// A gate that lets writes through.
    pub fn new_open() -> Self {
        Self {
            state: Arc::new(Mutex::new(State::Open)),
            is_strict: false,
        }
    }

    /// A gate that refuses writes.
    pub fn new_closed() -> Self {
        Self {
            state: Arc::new(Mutex::new(State::Closed)),
            is_strict: false,
        }
    }

    /// The same gate, but one that makes an exception only for a client with a [`Pass`].
    ///
    /// Use it under code that you do not control: a closed gate that passes Leases lets a controller win an election,
    /// and so idle the real one.
    pub fn strict(self) -> Self {
        Self {
            is_strict: true,
            ..self
        }
    }

    /// Lets writes through until `deadline`. No task has to run for it to close, so it holds after a pause, too.
    pub fn open_until(&self, deadline: Instant) {
        *self.state.lock() = State::OpenUntil(deadline);
    }

    /// Refuses writes from now on.
    pub fn close(&self) {
        *self.state.lock() = State::Closed;
    }

    /// Whether a write would pass now.
    pub fn is_open(&self) -> bool {
        match *self.state.lock() {
            State::Open => true,
            State::Closed => false,
            State::OpenUntil(deadline) => Instant::now() < deadline,
        }
    }

    pub(super) fn admits(&self, head: &Parts) -> bool {
        if head.headers.contains_key(header::UPGRADE) {
            return self.is_open();
        }
        head.method.is_safe() || self.is_open() || self.exception_for(head).is_some()
    }

    /// The exception that this gate makes for a request.
    pub(super) fn exception_for(&self, head: &Parts) -> Option<Pass> {
        let needed = Pass::needed_for(head)?;
        let is_granted = !self.is_strict || head.extensions.get() == Some(&needed);
        is_granted.then_some(needed)
    }
}

impl Pass {
    /// A client that sends through `client`, and shows this pass.
    pub fn give_to(self, client: Client) -> Client {
        let namespace = client.default_namespace().to_owned();
        let service = tower::service_fn(move |mut request: Request<Body>| {
            request.extensions_mut().insert(self);
            let client = client.clone();
            async move { client.send(request).await }
        });
        Client::new(service, namespace)
    }

    fn needed_for(head: &Parts) -> Option<Self> {
        let segments: Vec<_> = head.uri.path().split('/').skip(1).collect();
        match segments[..] {
            ["apis", "coordination.k8s.io", _, "namespaces", _, "leases", ..] => Some(Self::Leases),
            _ if head.method != Method::POST => None,
            ["apis", "authentication.k8s.io" | "authorization.k8s.io", ..] => Some(Self::Reviews),
            [
                "apis",
                _,
                _,
                "namespaces",
                _,
                "shoots",
                _,
                "adminkubeconfig" | "viewerkubeconfig",
            ] => Some(Self::ShootKubeconfigs),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const POLICY: &str = "/apis/networking.k8s.io/v1/namespaces/leases/networkpolicies/adminkubeconfig";
    const EXCEPTIONS: [(Pass, &str); 3] = [
        (Pass::Leases, "/apis/coordination.k8s.io/v1/namespaces/garden/leases"),
        (Pass::Reviews, "/apis/authentication.k8s.io/v1/tokenreviews"),
        (
            Pass::ShootKubeconfigs,
            "/apis/core.gardener.cloud/v1beta1/namespaces/g/shoots/s/viewerkubeconfig",
        ),
    ];

    fn head(request: http::request::Builder) -> Parts {
        request.body(()).unwrap().into_parts().0
    }

    #[tokio::test(start_paused = true)]
    async fn closes_by_the_clock_and_lets_only_leases_and_auth_through() {
        let gate = WriteGate::new_closed();
        gate.open_until(Instant::now() + Duration::from_secs(1));
        assert!(gate.admits(&head(Request::post(POLICY))));
        tokio::time::advance(Duration::from_secs(1)).await;
        for method in [Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            assert!(!gate.admits(&head(Request::builder().method(method).uri(POLICY))));
        }
        assert!(gate.admits(&head(Request::get(POLICY))));
        for (_, path) in EXCEPTIONS {
            assert!(gate.admits(&head(Request::post(path))), "{path}");
        }
    }

    #[test]
    fn a_strict_gate_takes_each_pass_for_its_own_requests_alone() {
        let gate = WriteGate::new_closed().strict();
        for (needed, path) in EXCEPTIONS {
            assert!(!gate.admits(&head(Request::post(path))), "{path}");
            assert!(!gate.admits(&head(Request::post(POLICY).extension(needed))));
            for (shown, _) in EXCEPTIONS {
                assert_eq!(
                    gate.admits(&head(Request::post(path).extension(shown))),
                    shown == needed
                );
            }
        }
    }

    #[test]
    fn an_upgrade_is_a_write() {
        let exec = head(Request::get("/api/v1/namespaces/n/pods/p/exec").header(header::UPGRADE, "websocket"));
        assert!(!WriteGate::new_closed().admits(&exec));
        assert!(WriteGate::new_open().strict().admits(&exec));
    }
}
