//! Which cluster a name leads to.

use http::Uri;

use super::Credentials;

/// What is known of a cluster's identity: the uid of its `kube-system` namespace, and the way to it.
///
/// It has no `==`, because two that are each [the same](Self::is_same) as a third can differ.
#[derive(Clone, Debug)]
pub struct ClusterId {
    pub(crate) uid: Option<String>,
    /// None for a client that was [given](Credentials::from_client).
    address: Option<Address>,
}

/// Behind two proxies, or under two server names, one address can be two clusters.
#[derive(Clone, Debug, PartialEq)]
struct Address {
    host: String,
    port: u16,
    path: String,
    proxy: Option<Uri>,
    tls_server_name: Option<String>,
}

impl ClusterId {
    /// That of its `kube-system` namespace, if it could be read.
    pub fn uid(&self) -> Option<&str> {
        self.uid.as_deref()
    }

    /// Compares the uids or, where one could not be read, the addresses.
    pub fn is_same(&self, other: &Self) -> bool {
        match (&self.uid, &other.uid) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.address == other.address,
        }
    }
}

impl Credentials {
    /// As much of the cluster's identity as is known without asking it.
    pub fn cluster_id(&self) -> ClusterId {
        let address = self.access().map(|access| {
            let server = &access.server;
            let usual_port = if server.scheme_str() == Some("http") { 80 } else { 443 };
            Address {
                host: server.host().unwrap_or_default().to_ascii_lowercase(),
                port: server.port_u16().unwrap_or(usual_port),
                path: server.path().trim_end_matches('/').into(),
                proxy: access.proxy.clone(),
                tls_server_name: access.tls_server_name.clone(),
            }
        });
        ClusterId { uid: None, address }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Kubeconfig, Trust};

    fn id(cluster: &Value, uid: Option<&str>) -> ClusterId {
        let kubeconfig = json!({
            "contexts": [{"name": "x", "context": {"cluster": "x"}}],
            "clusters": [{"name": "x", "cluster": cluster}],
        });
        let kubeconfig = Kubeconfig::parse(kubeconfig.to_string().as_bytes()).unwrap();
        let mut id = kubeconfig.credentials(None, &Trust::everything()).unwrap().cluster_id();
        id.uid = uid.map(String::from);
        id
    }

    #[test]
    fn uids_decide_and_without_one_the_whole_way_does() {
        let plain = json!({"server": "https://api.test"});
        let known = id(&plain, Some("1"));
        assert!(!known.is_same(&id(&plain, Some("2"))));
        assert!(known.is_same(&id(&json!({"server": "https://API.test:443/"}), None)));
        for other in [
            json!({"server": "https://api.test:6443"}),
            json!({"server": "https://api.test/k8s/clusters/c-1"}),
            json!({"server": "https://api.test", "proxy-url": "socks5://127.0.0.1:1080"}),
            json!({"server": "https://api.test", "tls-server-name": "other.test"}),
        ] {
            assert!(!known.is_same(&id(&other, None)), "{other}");
            assert!(known.is_same(&id(&other, Some("1"))), "{other}");
        }
    }
}
