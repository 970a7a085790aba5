//! The kubeconfig that leads to the fleet API, with a context for each view.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::Path,
};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use seedlet_client_map::ContextEntry;
use serde_json::{Value, json};

use super::server_name;
use crate::auth::identity::write_private;

const USER: &str = "seedlet-fleet";
/// A context's extension with the namespace that we gave it. Any other was chosen by a person.
const GIVEN: &str = "seedlet.dev/given";

/// The contexts that lead to a fleet API, and so are no clusters. They may be merged with others, or have other users.
pub fn views_in(kubeconfig: &seedlet_client_map::Kubeconfig) -> BTreeSet<&str> {
    let host = |server: &str| server.parse::<http::Uri>().ok()?.into_parts().authority;
    let mut entries = kubeconfig.entries();
    let is_marked = |entry: &&ContextEntry| entry.user == USER || entry.server.ends_with("/qualified");
    let fleets: HashSet<_> = entries
        .iter()
        .filter(is_marked)
        .filter_map(|entry| host(entry.server))
        .collect();
    entries.retain(|entry| host(entry.server).is_some_and(|host| fleets.contains(&host)));
    entries.iter().map(|entry| entry.name).collect()
}

#[derive(PartialEq)]
pub struct Kubeconfig {
    pub url: String,
    pub is_loopback: bool,
    pub authority_pem: String,
    pub token: String,
    pub has_server_names: bool,
    /// Each with the namespace of its own context, if that is known.
    pub seeds: BTreeMap<String, Option<String>>,
    /// At the start, the seeds that the file has are kept too.
    pub may_lack_seeds: bool,
}

impl Kubeconfig {
    /// Keeps the context and the namespaces that were chosen in the file, and refuses to replace another kubeconfig.
    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        let text = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let before: Value = serde_saphyr::from_str(&text).unwrap_or_default();
        let is_ours = before["users"][0]["name"] == USER && before["users"][1].is_null();
        ensure!(
            is_ours || text.trim().is_empty(),
            "{} is not a fleet's kubeconfig and is not overwritten; choose another path",
            path.display()
        );
        let mut seeds = BTreeSet::from_iter(self.seeds.keys().map(String::as_str));
        if self.may_lack_seeds {
            let earlier = before["contexts"].as_array().into_iter().flatten();
            seeds.extend(earlier.filter_map(|context| context["name"].as_str()?.strip_prefix("seeds/")));
        }

        let fixed = [("fleet", ""), ("qualified", "/qualified"), ("unique", "/unique")];
        let fixed = fixed.map(|(name, path)| (name.to_owned(), path.to_owned()));
        let views = Vec::from_iter(
            fixed
                .into_iter()
                .chain(seeds.iter().map(|s| (format!("seeds/{s}"), format!("/seeds/{s}")))),
        );
        let authority = BASE64_STANDARD.encode(&self.authority_pem);
        let cluster = |(name, path): &(String, String)| {
            let mut cluster = json!({"server": format!("{}{path}", self.url), "certificate-authority-data": authority});
            // On loopback, compressing takes longer than sending.
            if self.is_loopback {
                cluster["disable-compression"] = true.into();
            }
            if self.has_server_names
                && let Some(server_name) = server_name::of_view(path)
            {
                cluster["tls-server-name"] = server_name.into();
            }
            json!({"name": name, "cluster": cluster})
        };
        let context = |(name, _): &(String, String)| {
            let earlier = before["contexts"]
                .as_array()
                .and_then(|all| all.iter().find(|context| context["name"] == *name));
            self.context(name, earlier.map_or(&Value::Null, |earlier| &earlier["context"]))
        };
        let current = views
            .iter()
            .map(|(name, _)| name.as_str())
            .find(|name| before["current-context"] == *name);
        let document = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": current.unwrap_or("fleet"),
            "clusters": Vec::from_iter(views.iter().map(cluster)),
            "contexts": Vec::from_iter(views.iter().map(context)),
            "users": [{"name": USER, "user": {"token": self.token}}],
        });
        // A needless write could undo a `kubectl config use-context` of the same moment.
        if document == before && path.metadata()?.mode() & 0o777 == 0o600 {
            return Ok(());
        }
        write_private(path, &serde_saphyr::to_string(&document)?)
    }

    fn context(&self, name: &str, earlier: &Value) -> Value {
        let mut extensions = earlier["extensions"].as_array().into_iter().flatten();
        let given_before = extensions.find(|extension| extension["name"] == GIVEN);
        let given_before = given_before.and_then(|extension| extension["extension"]["namespace"].as_str());
        let given_before = given_before.unwrap_or("default");
        let own = name
            .strip_prefix("seeds/")
            .and_then(|seed| self.seeds.get(seed)?.as_deref());
        let given = own.unwrap_or(given_before);
        let chosen = earlier["namespace"]
            .as_str()
            .filter(|namespace| *namespace != given_before);
        let mut context = json!({"cluster": name, "user": USER, "namespace": chosen.unwrap_or(given)});
        if given != "default" {
            context["extensions"] = json!([{"name": GIVEN, "extension": {"namespace": given}}]);
        }
        json!({"name": name, "context": context})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_replaced_only_if_it_would_differ() -> anyhow::Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("fleet.yaml");
        let inode_with = |namespace: Option<&str>| {
            let kubeconfig = Kubeconfig {
                url: "https://127.0.0.1:1".into(),
                is_loopback: true,
                authority_pem: String::new(),
                token: "t".into(),
                has_server_names: true,
                seeds: [("a".into(), namespace.map(String::from))].into(),
                may_lack_seeds: false,
            };
            kubeconfig.write(&path)?;
            anyhow::Ok(path.metadata()?.ino())
        };
        let first = inode_with(None)?;
        assert_eq!(inode_with(Some("default"))?, first);
        assert_ne!(inode_with(Some("shop"))?, first);
        Ok(())
    }
}
