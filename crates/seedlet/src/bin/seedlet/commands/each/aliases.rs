//! A write must not reach one cluster and namespace twice.

use k8s_openapi::api::core::v1::Namespace;
use seedlet::{
    client_map::{ClusterId, Connection},
    kube::Api,
    stderr::say,
};

/// Where a command's writes go, unless it names another namespace.
pub struct Destination {
    seed: String,
    cluster: ClusterId,
    namespace: String,
    /// Many may read this and not `kube-system`, and behind a gateway one address is many clusters.
    namespace_uid: Option<String>,
}

/// The destinations so far, each under the name of the seed that has written there.
#[derive(Default)]
pub struct Written(Vec<Destination>);

impl Destination {
    pub async fn of(seed: &str, connection: &Connection) -> Self {
        let client = connection.client();
        let namespace = client.default_namespace().to_owned();
        let found = Api::<Namespace>::all(client.clone()).get_metadata(&namespace).await;
        Self {
            seed: seed.into(),
            cluster: connection.cluster_id().clone(),
            namespace,
            namespace_uid: found.ok().and_then(|found| found.metadata.uid),
        }
    }

    fn is(&self, other: &Self) -> bool {
        self.namespace == other.namespace
            && match (&self.namespace_uid, &other.namespace_uid) {
                (Some(ours), Some(theirs)) => ours == theirs,
                _ => self.cluster.is_same(&other.cluster),
            }
    }
}

impl Written {
    /// Returns the seed that has written there before, if one has.
    pub fn add(&mut self, mut next: Destination) -> Option<String> {
        let first = self.0.iter().find(|other| other.is(&next));
        let first = first.map(|first| first.seed.clone());
        let is_beside =
            |other: &&Destination| other.namespace != next.namespace && other.cluster.is_same(&next.cluster);
        if let Some(first) = &first {
            // An alias is kept too: one that may read no uid is known only by an address, which can be this one's.
            next.seed.clone_from(first);
        } else if let Some(other) = self.0.iter().find(is_beside) {
            say(format!(
                "Note: {} is the same cluster as {}, with another default namespace.",
                next.seed, other.seed
            ));
        }
        self.0.push(next);
        first
    }
}
