use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use seedlet_client_map::{Credentials, Kubeconfig, Trust, parse_tree, provider::Provider};
use seedlet_supervisor::{Inventory, Seed, Source};
use seedlet_watch::{DecodeError, RawObject};
use serde_json::{Value, json};

use crate::{
    Scope,
    json::{items, text},
    one_context,
    scope::Described,
};

/// Before the names of the extensions by which a profile adds to its plugin's command.
const ADDITIONAL: &str = "clusterprofiles.multicluster.x-k8s.io/exec/additional-";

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
        let this = self.clone();
        let to_seed = move |profile: &RawObject| this.describe(profile).map(Some);
        self.scope
            .follow_served("multicluster.x-k8s.io", "clusterprofiles", inventory, to_seed)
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
            let plugin = plugin_of(provider, &offer["cluster"])?;
            return Ok(parse(json!({"exec": plugin}))?.credentials(None, &Trust::everything())?);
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

/// The provider's plugin, with those of the profile's arguments and variables that its policies let in.
fn plugin_of(provider: &Value, cluster: &Value) -> anyhow::Result<Value> {
    let additional = |what: &str| {
        let found = items(&cluster["extensions"]).find(|entry| entry["name"] == format!("{ADDITIONAL}{what}"));
        found.map(|entry| entry["extension"].clone())
    };
    let mut plugin = provider["execConfig"].clone();

    match text(&provider["profileSourcedCLIArgsPolicy"]) {
        "" | "Ignore" => {}
        "Append" => {
            let theirs = serde_json::from_value::<Vec<String>>(additional("args").unwrap_or(json!([])));
            let theirs = theirs.ok().context("its additional-args are no list of texts")?;
            plugin["args"] = items(&plugin["args"])
                .cloned()
                .chain(theirs.into_iter().map(Value::from))
                .collect();
        }
        other => bail!("profileSourcedCLIArgsPolicy is {other:?}; expected Append or Ignore"),
    }

    let replaces = match text(&provider["profileSourcedEnvVarsPolicy"]) {
        "" | "Ignore" => return Ok(plugin),
        "AppendIfNotExists" => false,
        "Replace" => true,
        other => bail!("profileSourcedEnvVarsPolicy is {other:?}; expected AppendIfNotExists, Replace or Ignore"),
    };
    let theirs = serde_json::from_value::<BTreeMap<String, String>>(additional("envs").unwrap_or(json!({})));
    let mut variables = theirs.ok().context("its additional-envs are no map of texts")?;
    for ours in items(&plugin["env"]) {
        let name = text(&ours["name"]);
        if !(replaces && variables.contains_key(name)) {
            variables.insert(name.into(), text(&ours["value"]).into());
        }
    }
    plugin["env"] = variables
        .iter()
        .map(|(name, value)| json!({"name": name, "value": value}))
        .collect();
    Ok(plugin)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_policies(args: &str, variables: &str) -> anyhow::Result<String> {
        let provider = json!({
            "execConfig": {"args": ["ours"], "env": [{"name": "A", "value": "ours"}]},
            "profileSourcedCLIArgsPolicy": args,
            "profileSourcedEnvVarsPolicy": variables,
        });
        let cluster = json!({"extensions": [
            {"name": format!("{ADDITIONAL}args"), "extension": ["theirs"]},
            {"name": format!("{ADDITIONAL}envs"), "extension": {"A": "theirs", "B": "theirs"}},
        ]});
        let plugin = plugin_of(&provider, &cluster)?;
        let args = Vec::from_iter(items(&plugin["args"]).map(text));
        let values = Vec::from_iter(items(&plugin["env"]).map(|variable| text(&variable["value"])));
        Ok(format!("{}; {}", args.join(" "), values.join(" ")))
    }

    #[test]
    fn a_profile_adds_to_a_plugin_only_what_the_policies_allow() -> anyhow::Result<()> {
        assert_eq!(with_policies("", "")?, "ours; ours");
        assert_eq!(
            with_policies("Append", "AppendIfNotExists")?,
            "ours theirs; ours theirs"
        );
        assert_eq!(with_policies("Ignore", "Replace")?, "ours; theirs theirs");
        assert!(with_policies("append", "").is_err() && with_policies("", "Append").is_err());
        Ok(())
    }
}
