//! The last check before a write leaves the process.

use std::sync::Arc;

use http::{Method, Request, header, request::Parts};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Decides, as each request is sent, whether clients may write. Clones share one decision.
///
/// A request that upgrades its connection, as `exec` does, is a write whatever its method. A closed gate makes an
/// exception only for a client with a [`Pass`]: one that let any Lease through would let a controller win an
/// election, and so idle the real one.
#[derive(Clone, Debug)]
pub struct WriteGate(Arc<Mutex<State>>);

/// Lets one kind of request through a closed gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Any request about a Lease. It is not held up by the rate limit either.
    Leases,
    /// Token and access reviews.
    Reviews,
    /// Requests for a Shoot's kubeconfig.
    ShootKubeconfigs,
    /// Writes whose query begins with `dryRun=All`. A DELETE must have no body, which would take its place.
    DryRuns,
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
        Self(Arc::new(Mutex::new(State::Open)))
    }

    /// A gate that refuses writes.
    pub fn new_closed() -> Self {
        Self(Arc::new(Mutex::new(State::Closed)))
    }

    /// The same gate, since every gate is strict.
    pub fn strict(self) -> Self {
        self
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

    pub(super) fn admits(&self, head: &Parts) -> bool {
        self.is_open() || passes_when_closed(head)
    }
}

fn passes_when_closed(head: &Parts) -> bool {
    !head.headers.contains_key(header::UPGRADE) && (head.method.is_safe() || Pass::shown_for(head).is_some())
}

fn is_a_dry_run(head: &Parts) -> bool {
    let has_no_body = head
        .headers
        .get(header::CONTENT_LENGTH)
        .is_some_and(|length| length == "0");
    let first = head.uri.query().and_then(|query| query.split('&').next());
    first == Some("dryRun=All") && (head.method != Method::DELETE || has_no_body)
}

/// A client that sends through `client` only what a closed gate would.
pub fn read_only(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request: Request<Body>| {
        let client = client.clone();
        let (head, body) = request.into_parts();
        async move {
            if !passes_when_closed(&head) {
                let refusal = format!(
                    "refused to send {} {}: this client is read-only",
                    head.method,
                    head.uri.path()
                );
                return Err(tower::BoxError::from(refusal));
            }
            Ok(client.send(Request::from_parts(head, body)).await?)
        }
    });
    Client::new(service, namespace)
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

    /// The pass that a request has, if it is the one that it needs.
    pub(super) fn shown_for(head: &Parts) -> Option<Self> {
        match head.extensions.get()? {
            Self::DryRuns => is_a_dry_run(head).then_some(Self::DryRuns),
            shown => Self::needed_for(head).filter(|needed| needed == shown),
        }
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
    async fn closes_by_the_clock_and_then_lets_only_reads_through() {
        let gate = WriteGate::new_closed();
        gate.open_until(Instant::now() + Duration::from_secs(1));
        assert!(gate.admits(&head(Request::post(POLICY))));
        tokio::time::advance(Duration::from_secs(1)).await;
        for method in [Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            assert!(!gate.admits(&head(Request::builder().method(method).uri(POLICY))));
        }
        assert!(gate.admits(&head(Request::get(POLICY))));
    }

    #[test]
    fn a_closed_gate_takes_each_pass_for_its_own_requests_alone() {
        let gate = WriteGate::new_closed();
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
    fn a_dry_run_passes_only_where_the_server_takes_it_for_one() {
        let gate = WriteGate::new_closed();
        let dry = format!("{POLICY}?dryRun=All");
        assert!(gate.admits(&head(Request::put(&dry).extension(Pass::DryRuns))));
        assert!(!gate.admits(&head(Request::put(&dry))));
        assert!(!gate.admits(&head(Request::put(POLICY).extension(Pass::DryRuns))));
        assert!(!gate.admits(&head(Request::delete(&dry).extension(Pass::DryRuns))));
    }

    #[test]
    fn an_upgrade_is_a_write() {
        let exec = head(Request::get("/api/v1/namespaces/n/pods/p/exec").header(header::UPGRADE, "websocket"));
        assert!(!WriteGate::new_closed().admits(&exec));
        assert!(WriteGate::new_open().admits(&exec));
    }
}
