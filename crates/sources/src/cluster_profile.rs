use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use kube::core::{ApiResource, GroupVersionKind};
use seedlet_client_map::{Credentials, Kubeconfig, Trust, parse_tree, provider::Provider};
use seedlet_supervisor::{Inventory, Seed, Source};
use seedlet_watch::{DecodeError, Query, RawObject};
use serde_json::{Value, json};

use crate::{Scope, one_context, scope::Described};

/// The ClusterProfiles of SIG Multicluster's inventory, in all namespaces unless the scope names one.
///
/// A seed is named `NAMESPACE-NAME`. A profile holds no credentials: it names access providers, and a file of yours
/// has the plugin for each.
#[derive(Clone)]
pub struct ClusterProfiles {
    scope: Scope,
    providers: PathBuf,
}

impl ClusterProfiles {
    /// Follows the profiles in `scope`. `providers` is a file such as `{"providers": [{"name", "execConfig"}]}`.
    pub fn new(scope: Scope, providers: impl Into<PathBuf>) -> Self {
        Self {
            scope,
            providers: providers.into(),
        }
    }

    fn describe(&self, profile: &RawObject) -> Result<Seed, DecodeError> {
        let Described { metadata } = profile.decode()?;
        let status = &profile.decode::<Value>()?["status"];
        let access = Access {
            origin: format!("ClusterProfile {}", profile.key()),
            // Of two with one name the first is taken, and so the deprecated field loses.
            offers: items(&status["accessProviders"])
                .chain(items(&status["credentialProviders"]))
                .cloned()
                .collect(),
            providers: self.providers.clone(),
            trust: self.scope.trust.clone(),
        };
        let name = format!("{}-{}", metadata.namespace, metadata.name);
        let seed = Seed::new(&name, metadata.uid, access).with_labels(metadata.labels);
        let says_healthy =
            |condition: &Value| condition["type"] == "ControlPlaneHealthy" && condition["status"] == "True";
        if items(&status["conditions"]).any(says_healthy) {
            return Ok(seed);
        }
        Ok(seed.unready("it does not have ControlPlaneHealthy=True"))
    }
}

impl Source for ClusterProfiles {
    fn name(&self) -> String {
        "cluster-profile".into()
    }

    async fn run(&self, inventory: &Inventory) -> anyhow::Result<()> {
        let kind = GroupVersionKind::gvk("multicluster.x-k8s.io", "v1alpha1", "ClusterProfile");
        let namespace = self.scope.namespace.clone().unwrap_or_default();
        let query = Query::new(ApiResource::from_gvk(&kind))
            .namespace(namespace)
            .labels(&self.scope.selector);
        let this = self.clone();
        self.scope
            .follow(query, inventory, move |profile| this.describe(profile).map(Some))
            .await
    }
}

#[derive(Clone, PartialEq)]
struct Access {
    origin: String,
    /// Each has a provider's `name`, and the `cluster` of a kubeconfig.
    offers: Vec<Value>,
    providers: PathBuf,
    trust: Trust,
}

impl Access {
    /// Takes the file's first provider that the profile offers. Blocks.
    fn read(&self) -> anyhow::Result<Credentials> {
        let providers = read_providers(&self.providers).with_context(|| self.providers.display().to_string())?;
        for provider in &providers {
            let Some(offer) = self.offers.iter().find(|offer| offer["name"] == provider["name"]) else {
                continue;
            };
            let parse = |user: Value| Kubeconfig::parse(one_context(&offer["cluster"], &user).as_bytes());
            // The cluster's half comes from the inventory and is vetted. The plugin is the operator's own.
            parse(json!({}))?.credentials(None, &self.trust)?;
            return Ok(parse(json!({"exec": provider["execConfig"]}))?.credentials(None, &Trust::everything())?);
        }
        let offered = json!(Vec::from_iter(self.offers.iter().map(|offer| &offer["name"])));
        bail!(
            "{} has none of its access providers, which are {offered}",
            self.providers.display()
        )
    }
}

impl Provider for Access {
    fn origin(&self) -> String {
        self.origin.clone()
    }

    async fn credentials(&self) -> anyhow::Result<Credentials> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || this.read()).await?
    }
}

fn read_providers(path: &Path) -> anyhow::Result<Vec<Value>> {
    let file = parse_tree(&std::fs::read(path)?)
        .ok()
        .context("it is neither JSON nor YAML")?;
    let providers = file["providers"].as_array().context("it has no list \"providers\"")?;
    if let Some(provider) = providers.iter().find(|provider| !provider["execConfig"].is_object()) {
        bail!("the provider {} has no execConfig", provider["name"]);
    }
    Ok(providers.clone())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
