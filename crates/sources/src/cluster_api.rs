use seedlet_client_map::provider::Secrets;
use seedlet_supervisor::{Inventory, Seed, Source};
use seedlet_watch::{ObjectKey, RawObject};
use serde_json::Value;

use crate::{Scope, scope::Described};

/// The Clusters of Cluster API, at `v1beta2` or `v1beta1`, in all namespaces unless the scope names one.
///
/// A seed is named `NAMESPACE-NAME`, and reached through the Secret `NAME-kubeconfig`.
pub struct ClusterApi(Scope);

impl ClusterApi {
    /// Follows the Clusters in `scope`.
    pub fn new(scope: Scope) -> Self {
        Self(scope)
    }
}

impl Source for ClusterApi {
    fn name(&self) -> String {
        "cluster-api".into()
    }

    async fn run(&self, inventory: &Inventory) -> anyhow::Result<()> {
        let scope = &self.0;
        let secrets = Secrets::new(scope.link.clone(), scope.trust.clone());
        let to_seed = move |cluster: &RawObject| {
            let Described { metadata } = cluster.decode()?;
            let secret = ObjectKey::new(&metadata.namespace, format!("{}-kubeconfig", metadata.name));
            let name = format!("{}-{}", metadata.namespace, metadata.name);
            let seed = Seed::new(&name, metadata.uid, secrets.kubeconfig(secret, "value")).with_labels(metadata.labels);
            if is_initialized(&cluster.decode::<Value>()?["status"]) {
                return Ok(Some(seed));
            }
            Ok(Some(seed.unready("its control plane is not initialized")))
        };
        scope
            .follow_served("cluster.x-k8s.io", "clusters", inventory, to_seed)
            .await
    }
}

fn is_initialized(status: &Value) -> bool {
    let says_so = |condition: &Value| condition["type"] == "ControlPlaneInitialized" && condition["status"] == "True";
    status["initialization"]["controlPlaneInitialized"] == true
        || status["controlPlaneReady"] == true
        || status["conditions"]
            .as_array()
            .is_some_and(|conditions| conditions.iter().any(says_so))
}
