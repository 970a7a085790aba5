//! What a program may send.

use http::{Method, header, request::Parts};

/// A client's questions about itself. They are sent as POST, and change nothing.
const OWN_REVIEWS: [&str; 3] = [
    "/apis/authentication.k8s.io/v1/selfsubjectreviews",
    "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
    "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
];

/// The way from one program to one seed.
pub struct Route {
    /// The seed's name.
    pub seed: String,
    /// A client that follows the seed's rotations.
    pub client: kube::Client,
    /// What may go through.
    pub rights: Box<dyn Rights>,
}

/// Decides about a program's writes.
pub trait Rights: Send + Sync {
    /// Called for each write. Returns why it is refused, if it is.
    fn refusal(&self) -> Option<&'static str>;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Kind {
    Read,
    OwnReview,
    /// Leases count, and so do `exec`, `port-forward` and the `proxy` of a Pod, Service or Node.
    Write,
    Impersonation,
}

impl Kind {
    pub fn of(head: &Parts) -> Self {
        let poses = |name: &header::HeaderName| {
            ["impersonate-", "x-remote-"]
                .iter()
                .any(|start| name.as_str().starts_with(start))
        };
        if head.headers.keys().any(poses) {
            Self::Impersonation
        } else if head.headers.contains_key(header::UPGRADE) || is_for_a_workload(head.uri.path()) {
            Self::Write
        } else if head.method.is_safe() {
            Self::Read
        } else if head.method == Method::POST && OWN_REVIEWS.contains(&head.uri.path()) {
            Self::OwnReview
        } else {
            Self::Write
        }
    }
}

/// What lies behind such a path is no Kubernetes API, and may act on a GET.
fn is_for_a_workload(path: &str) -> bool {
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    matches!(
        segments[..],
        ["api", _, "nodes", _, "proxy", ..] | ["api", _, "namespaces", _, "pods" | "services", _, "proxy", ..]
    )
}
