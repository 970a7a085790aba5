use std::ops::Deref;

use serde_json::Value;

use crate::{
    Api, Cluster,
    crds::{self, Era},
    fixtures,
};

/// A cluster with Gardener's kinds, and a client for it. One can be a garden and a seed at once.
pub struct Landscape {
    /// The control plane.
    pub cluster: Cluster,
    api: Api,
}

impl Landscape {
    /// The API server's address in the Endpoints at first.
    pub const FIRST_CIDR: &str = "10.0.0.1/32";

    /// Starts a cluster with these CRDs, the Endpoints, and the namespaces of Gardener and of a project.
    pub async fn start(crds: Vec<Value>) -> anyhow::Result<Self> {
        Self::on(Cluster::start().await?, crds).await
    }

    /// The same, on a cluster that runs already.
    pub async fn on(cluster: Cluster, crds: Vec<Value>) -> anyhow::Result<Self> {
        let api = cluster.api().await?;
        let namespaces = ["garden", fixtures::PROJECT].map(|name| fixtures::namespace(name, ""));
        api.apply_all(namespaces.into_iter().chain([fixtures::endpoints(&["10.0.0.1"])]))
            .await?;
        crds::install(&api, crds).await?;
        Ok(Self { cluster, api })
    }

    /// Starts a garden that also has some extension kinds.
    pub async fn garden(era: Era, extensions: &[&str]) -> anyhow::Result<Self> {
        let mut kinds = crds::garden(era);
        kinds.extend(extensions.iter().map(|kind| crds::extension(kind)));
        let garden = Self::start(kinds).await?;
        garden.apply_all(crds::validation()).await?;
        Ok(garden)
    }

    /// Adds an old Seed and its Secret.
    pub async fn add_seed(&self, name: &str, kubeconfig: &Value) -> anyhow::Result<()> {
        self.apply_all([fixtures::seed_secret(name, kubeconfig), fixtures::seed(name, Era::Old)])
            .await
    }

    /// Deletes a Seed.
    pub async fn remove_seed(&self, name: &str) -> anyhow::Result<()> {
        self.delete(&format!("{}/seeds/{name}", fixtures::CORE)).await.map(drop)
    }
}

impl Deref for Landscape {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
