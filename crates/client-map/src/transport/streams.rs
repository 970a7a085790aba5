//! Which requests have an answer without an end, as an API server reads them.

use http::Uri;

/// The segments of a path after its version. A proxy may have put a prefix before `/api`.
fn below_the_version(uri: &Uri) -> Vec<&str> {
    let mut segments = uri.path().split('/').filter(|segment| !segment.is_empty());
    let root = segments.find(|segment| ["api", "apis"].contains(segment));
    segments.skip(if root == Some("api") { 1 } else { 2 }).collect()
}

/// By the parameter `watch`, which is true unless it is `0` or `false`, or by the older path `/watch/`.
pub fn is_a_watch(uri: &Uri) -> bool {
    let mut parameters = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let value = parameters.find(|(name, _)| name == "watch");
    value.is_some_and(|(_, value)| value != "0" && !value.eq_ignore_ascii_case("false"))
        || matches!(below_the_version(uri)[..], ["watch", _, ..])
}

/// The subresource, and not an object of that name.
pub fn is_a_log(uri: &Uri) -> bool {
    matches!(below_the_version(uri)[..], ["namespaces", _, _, _, "log"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_are_known_by_what_the_server_makes_of_them() {
        for (uri, wanted) in [
            ("/api/v1/pods?watch=True", (true, false)),
            ("/api/v1/pods?limit=1&watch=1", (true, false)),
            ("/api/v1/pods?watch=False", (false, false)),
            ("/k8s/c-1/apis/apps/v1/watch/deployments", (true, false)),
            ("/api/v1/namespaces/watch/pods/log/log", (false, true)),
            ("/api/v1/namespaces/n/configmaps/log", (false, false)),
            ("/api/v1/namespaces/log", (false, false)),
        ] {
            let uri = uri.parse().unwrap();
            assert_eq!((is_a_watch(&uri), is_a_log(&uri)), wanted, "{uri}");
        }
    }
}
