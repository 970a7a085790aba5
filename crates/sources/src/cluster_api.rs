use std::pin::pin;

use anyhow::bail;
use futures::StreamExt;
use seedlet_client_map::{
    discovery::{Catalog, Served},
    provider::Secrets,
};
use seedlet_supervisor::{Inventory, Seed, Source};
use seedlet_watch::{ObjectKey, Query};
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

fn clusters(catalog: &Catalog) -> Served<'_> {
    catalog.find("cluster.x-k8s.io", None, "clusters")
}

impl Source for ClusterApi {
    fn name(&self) -> String {
        "cluster-api".into()
    }

    async fn run(&self, inventory: &Inventory) -> anyhow::Result<()> {
        let scope = &self.0;
        let secrets = Secrets::new(scope.link.clone(), scope.trust.clone());
        loop {
            let connection = scope.link.connection().await?;
            let catalog = connection.discovery().catalog().await;
            let Served::Yes(resource) = clusters(&catalog) else {
                bail!(
                    catalog
                        .problem()
                        .unwrap_or_else(|| "clusters.cluster.x-k8s.io is not served".into())
                );
            };
            let query = Query::new(resource.api_resource()).labels(&scope.selector);
            let secrets = secrets.clone();
            let follow = scope.follow(
                query.namespace(scope.namespace.clone().unwrap_or_default()),
                inventory,
                move |cluster| {
                    let Described { metadata } = cluster.decode()?;
                    let secret = ObjectKey::new(&metadata.namespace, format!("{}-kubeconfig", metadata.name));
                    let name = format!("{}-{}", metadata.namespace, metadata.name);
                    let seed = Seed::new(&name, metadata.uid, secrets.kubeconfig(secret, "value"))
                        .with_labels(metadata.labels);
                    let ready = is_initialized(&cluster.decode::<Value>()?["status"]);
                    Ok(Some(if ready {
                        seed
                    } else {
                        seed.unready("its control plane is not initialized")
                    }))
                },
            );
            // An upgrade of Cluster API can retire the version that we watch.
            let other_version = |next: &Catalog| std::future::ready(clusters(next) != Served::Yes(resource));
            let mut upgrades = pin!(connection.discovery().subscribe().filter(other_version));
            tokio::select! {
                outcome = follow => return outcome,
                _ = upgrades.next() => {}
                () = connection.retired() => tokio::task::yield_now().await,
            }
        }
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
