//! A garden and some seeds, for the tests of a controller.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::Context;
use futures::future::try_join_all;
use seedlet_client_map::{ClientSettings, Link, provider::KubeconfigFile};
use seedlet_sources::{KubeconfigSecrets, Scope};
use serde_json::json;

use crate::{
    Api, Cluster, Fault, Relay, Scratch,
    fixtures::{secret, with},
};

/// Real API servers: a garden that lists seeds as kubeconfig Secrets, and the seeds, each behind a relay.
///
/// A seed's kubeconfig is for the user that is named after the seed, and after a rotation for `NAME-rotated`.
pub struct TestFleet {
    garden: Cluster,
    garden_api: Api,
    garden_kubeconfig: PathBuf,
    seeds: BTreeMap<String, TestSeed>,
    _folder: Scratch,
}

struct TestSeed {
    cluster: Arc<Cluster>,
    relay: Relay,
}

impl TestFleet {
    /// Starts a garden and this many seeds, named `seed-0` and so on. Each takes about 300 MB.
    pub async fn start(seeds: usize) -> anyhow::Result<Self> {
        let clusters = try_join_all((0..seeds).map(|_| Cluster::start()));
        let (garden, clusters) = tokio::try_join!(Cluster::start(), clusters)?;
        let folder = Scratch::new()?;
        let mut fleet = Self {
            garden_kubeconfig: folder.write("garden.yaml", garden.kubeconfig("controller")?.to_string())?,
            garden_api: garden.api().await?,
            garden,
            seeds: BTreeMap::new(),
            _folder: folder,
        };
        for (number, cluster) in clusters.into_iter().enumerate() {
            fleet.join(&format!("seed-{number}"), cluster.into()).await?;
        }
        Ok(fleet)
    }

    /// A link to the garden for the controller under test, as the user `controller`.
    pub fn garden(&self) -> Link {
        Link::open(KubeconfigFile::new(&self.garden_kubeconfig), ClientSettings::default())
    }

    /// The same as a file, for a controller that runs as a process.
    pub fn garden_kubeconfig(&self) -> &std::path::Path {
        &self.garden_kubeconfig
    }

    /// A client for the test's own reads and writes in the garden.
    pub fn garden_api(&self) -> &Api {
        &self.garden_api
    }

    /// The garden's control plane, with its audit log.
    pub fn garden_cluster(&self) -> &Cluster {
        &self.garden
    }

    /// A source that lists the seeds.
    pub fn source(&self) -> KubeconfigSecrets {
        KubeconfigSecrets::new(Scope::new(self.garden()))
    }

    /// A seed's control plane, which no fault affects. It stays after the seed is removed.
    pub fn cluster(&self, seed: &str) -> anyhow::Result<&Cluster> {
        Ok(&self.seed(seed)?.cluster)
    }

    /// Starts another cluster, and lists it.
    pub async fn add(&mut self, name: &str) -> anyhow::Result<()> {
        self.join(name, Cluster::start().await?.into()).await
    }

    /// Lists the cluster of `seed` under another name too, behind a relay of its own. That makes a large fleet cheap.
    pub async fn add_twin(&mut self, name: &str, seed: &str) -> anyhow::Result<()> {
        self.join(name, self.seed(seed)?.cluster.clone()).await
    }

    /// Takes a seed off the list.
    pub async fn remove(&self, seed: &str) -> anyhow::Result<()> {
        let path = format!("/api/v1/namespaces/{}/secrets/{seed}", KubeconfigSecrets::NAMESPACE);
        self.garden_api.delete(&path).await.map(drop)
    }

    /// Replaces a seed's credentials.
    pub async fn rotate(&self, seed: &str) -> anyhow::Result<()> {
        self.list(seed, &format!("{seed}-rotated")).await
    }

    /// Breaks a seed's open and new connections in this way. [`Fault::None`] mends them.
    pub fn fault(&self, seed: &str, fault: Fault) -> anyhow::Result<()> {
        let relay = &self.seed(seed)?.relay;
        relay.set(fault);
        if fault == Fault::Silence {
            relay.freeze();
        } else {
            relay.cut();
        }
        Ok(())
    }

    fn seed(&self, name: &str) -> anyhow::Result<&TestSeed> {
        self.seeds.get(name).with_context(|| format!("there is no seed {name}"))
    }

    async fn join(&mut self, name: &str, cluster: Arc<Cluster>) -> anyhow::Result<()> {
        let relay = Relay::start(cluster.address()).await?;
        self.seeds.insert(name.into(), TestSeed { cluster, relay });
        self.list(name, name).await
    }

    async fn list(&self, name: &str, user: &str) -> anyhow::Result<()> {
        let seed = self.seed(name)?;
        let kubeconfig = seed.cluster.kubeconfig_through(seed.relay.address, user)?;
        let entry = secret(
            &format!("{}/{name}", KubeconfigSecrets::NAMESPACE),
            "kubeconfig",
            kubeconfig.to_string(),
        );
        let label = json!({"metadata": {"labels": {"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"}}});
        self.garden_api.apply(with(entry, label)).await.map(drop)
    }
}
