//! From bytes to the kubeconfig's fields, with no judgement on them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use serde_saphyr::Error;

use super::{KubeconfigError, MAX_BYTES};

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Document {
    pub current_context: Option<String>,
    pub contexts: Vec<NamedContext>,
    pub clusters: Vec<NamedCluster>,
    pub users: Vec<NamedUser>,
    /// Whether the text had nothing but white space and comments.
    #[serde(skip)]
    pub is_blank: bool,
}

/// An entry of a list: a name, and a value under the key that this list uses.
macro_rules! named {
    ($entry:ident, $key:literal, $value:ty) => {
        #[derive(Clone, Default, Deserialize)]
        #[serde(default)]
        pub struct $entry {
            pub name: String,
            #[serde(rename = $key)]
            pub value: $value,
        }
    };
}

named!(NamedContext, "context", Context);
named!(NamedCluster, "cluster", Cluster);
named!(NamedUser, "user", User);
named!(NamedExtension, "extension", Value);
named!(Variable, "value", String);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Context {
    pub cluster: String,
    pub user: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    pub server: String,
    pub tls_server_name: Option<String>,
    #[serde(deserialize_with = "flag")]
    pub insecure_skip_tls_verify: bool,
    #[serde(deserialize_with = "flag")]
    pub disable_compression: bool,
    pub certificate_authority: Option<PathBuf>,
    pub certificate_authority_data: Option<String>,
    pub proxy_url: Option<String>,
    pub extensions: Vec<NamedExtension>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    pub client_certificate: Option<PathBuf>,
    pub client_certificate_data: Option<String>,
    pub client_key: Option<PathBuf>,
    pub client_key_data: Option<String>,
    pub token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub token_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<String>,
    #[serde(rename = "as")]
    pub as_name: Option<String>,
    pub as_uid: Option<String>,
    pub as_groups: Vec<String>,
    pub as_user_extra: BTreeMap<String, Vec<String>>,
    pub auth_provider: Option<AuthProvider>,
    pub exec: Option<Exec>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AuthProvider {
    pub name: String,
    pub config: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exec {
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<Variable>,
    pub api_version: Option<String>,
    pub install_hint: Option<String>,
    #[serde(deserialize_with = "flag")]
    pub provide_cluster_info: bool,
    pub interactive_mode: Option<String>,
}

/// A boolean as YAML 1.1 spells it. Elsewhere these words stay text, so a context may be called `no`.
fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Bool(flag) => Ok(flag),
        Value::String(word) if ["y", "yes", "on", "true"].contains(&&*word.to_lowercase()) => Ok(true),
        Value::String(word) if ["n", "no", "off", "false"].contains(&&*word.to_lowercase()) => Ok(false),
        _ => Err(de::Error::custom("not a boolean")),
    }
}

fn malformed(why: &str) -> KubeconfigError {
    KubeconfigError::Malformed(why.into())
}

/// Reads YAML or JSON. No error quotes it.
pub fn parse_tree(bytes: &[u8]) -> Result<Value, KubeconfigError> {
    if bytes.len() > MAX_BYTES {
        return Err(malformed("it is larger than 16 MiB"));
    }
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if is_damaged {
        return Err(malformed("it is neither UTF-8 nor UTF-16 text"));
    }
    parse_yaml(&text)
}

pub fn parse(bytes: &[u8]) -> Result<Document, KubeconfigError> {
    let mut tree = parse_tree(bytes)?;
    drop_unset(&mut tree);
    match tree {
        Value::Null => Ok(Document {
            is_blank: true,
            ..Document::default()
        }),
        // Only the path is reported: serde's message would quote the value.
        Value::Object(_) => serde_path_to_error::deserialize(tree).map_err(|error| {
            malformed(&format!(
                "{} has the wrong type",
                seedlet_text::printable(&error.path().to_string())
            ))
        }),
        _ => Err(malformed(
            "it is not a YAML or JSON mapping (is it still base64-encoded?)",
        )),
    }
}

/// Like kubectl, takes the first document and lets the last of two equal keys win.
fn parse_yaml(text: &str) -> Result<Value, KubeconfigError> {
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: 128, max_nodes: 500_000, max_total_scalar_bytes: 2 * MAX_BYTES },
    };
    let first = serde_saphyr::read_with_options(&mut text.as_bytes(), options).next();
    first.unwrap_or(Ok(Value::Null)).map_err(|error| {
        let place = error
            .location()
            .map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        let mut cause = &error;
        while let Error::AliasError { error, .. } = cause {
            cause = error;
        }
        let what = match cause {
            Error::Budget { .. }
            | Error::AliasReplayLimitExceeded { .. }
            | Error::AliasExpansionLimitExceeded { .. } => "the YAML expands too far or nests too deep",
            _ => "invalid YAML",
        };
        KubeconfigError::Malformed(format!("{what}{}", place.unwrap_or_default()))
    })
}

/// Go reads `null` and `""` as unset.
fn drop_unset(tree: &mut Value) {
    match tree {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null() && *value != "");
            fields.values_mut().for_each(drop_unset);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_unset);
        }
        _ => {}
    }
}

impl Cluster {
    /// Whether it is reached without TLS. An address without a scheme is, if it is on this machine and nothing asks
    /// for TLS, as with `kubectl proxy`.
    pub fn is_plain(&self) -> bool {
        let server = self.server.trim().to_ascii_lowercase();
        if server.contains("://") {
            return server.starts_with("http:");
        }
        let has_authority = self.certificate_authority.is_some() || self.certificate_authority_data.is_some();
        let address = format!("http://{server}").parse::<http::Uri>().unwrap_or_default();
        let is_local = crate::credentials::is_loopback(address.host().unwrap_or_default().trim_matches(['[', ']']));
        is_local && !has_authority && !self.insecure_skip_tls_verify && self.tls_server_name.is_none()
    }
}

impl Document {
    pub fn anchor_paths(&mut self, folder: &Path) {
        let authorities = self
            .clusters
            .iter_mut()
            .map(|cluster| cluster.value.certificate_authority.as_mut());
        let others = self.users.iter_mut().flat_map(|NamedUser { value: user, .. }| {
            // A bare command is looked up in PATH.
            let command = user
                .exec
                .as_mut()
                .map(|exec| &mut exec.command)
                .filter(|c| c.components().count() > 1);
            [
                user.client_certificate.as_mut(),
                user.client_key.as_mut(),
                user.token_file.as_mut(),
                command,
            ]
        });
        for path in authorities.chain(others).flatten() {
            *path = folder.join(&path);
        }
    }

    /// Lookups take the first entry of a name, so appending gives `self` precedence.
    pub fn append(&mut self, other: Self) {
        self.current_context = self.current_context.take().or(other.current_context);
        self.contexts.extend(other.contexts);
        self.clusters.extend(other.clusters);
        self.users.extend(other.users);
    }
}
