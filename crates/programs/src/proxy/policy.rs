//! What a program may send.

use http::{Method, header, request::Parts};
use percent_encoding::percent_decode_str;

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

/// What lies behind such a path is no Kubernetes API, and may act on a GET. It is read as the server reads it.
pub fn is_for_a_workload(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let segments: Vec<_> = decoded.split('/').filter(|segment| !segment.is_empty()).collect();
    // No name has these, and a proxy on the way could resolve them.
    if decoded.contains('%') || segments.iter().any(|segment| matches!(*segment, "." | "..")) {
        return true;
    }
    let (["api", _, within_the_version @ ..] | ["apis", _, _, within_the_version @ ..]) = &segments[..] else {
        return false;
    };
    let from_the_resource = match within_the_version {
        ["proxy", ..] => return true,
        ["watch", ..] => return false,
        ["namespaces", _, rest @ ..] => rest,
        all => all,
    };
    matches!(
        from_the_resource,
        [_, _, "attach" | "exec" | "portforward" | "proxy", ..]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_hides_a_way_into_a_workload() {
        for path in [
            "/api/v1/namespaces/n/pods/p/%70roxy/x",
            "/api/v1/namespaces/n/services/https:s:443/proxy",
            "/api/v1/namespaces/n/pods/p%2fproxy",
            "/api/v1/namespaces/n/pods/p/%2570roxy",
            "/api/v1/namespaces/n/pods/p/log/../proxy",
            "//api/v1/namespaces/n/pods/p/exec",
            "/api/v1/proxy/nodes/n",
            "/apis/cluster.karmada.io/v1alpha1/clusters/c/proxy/api",
        ] {
            assert!(is_for_a_workload(path), "{path}");
        }
        for path in [
            "/api/v1/namespaces/proxy/pods/proxy",
            "/api/v1/namespaces/n/pods/proxy/log",
            "/api/v1/watch/namespaces/proxy/pods",
            "/apis/rbac.authorization.k8s.io/v1/clusterroles/system%3Anode-proxier",
        ] {
            assert!(!is_for_a_workload(path), "{path}");
        }
    }
}
