//! Reading kubeconfigs as kubectl does, and vetting them before any client exists.
//!
//! kube's own loader is not used: it has no switch against plugins and file references, quotes credentials in its
//! errors, and panics on some tokens and addresses.

mod document;
mod reader;
mod resolve;
#[cfg(test)]
mod tests;
mod trust;

use std::{
    collections::{HashMap, HashSet},
    io::Read,
    path::{Path, PathBuf},
};

pub use document::parse_tree;
pub use reader::KubeconfigReader;
pub use trust::{AllowedPlugin, Trust};

use crate::Credentials;

/// The largest kubeconfig, and the largest file that one may refer to. It holds some 3,000 contexts.
const MAX_BYTES: usize = 16 << 20;

/// A parsed kubeconfig.
#[derive(Default)]
pub struct Kubeconfig(document::Document);

/// What a context names, as it is written.
#[derive(Debug)]
pub struct ContextEntry<'a> {
    /// The context's own name.
    pub name: &'a str,
    /// The name of its user, or empty.
    pub user: &'a str,
    /// The address of its cluster, or empty.
    pub server: &'a str,
    /// Whether it is the current context.
    pub is_current: bool,
}

/// Why a kubeconfig gives no credentials. No variant quotes a credential.
#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    /// A file could not be read.
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] std::io::Error),
    /// The text is not a kubeconfig.
    #[error("not a kubeconfig: {0}")]
    Malformed(String),
    /// The kubeconfig is incomplete or contradicts itself.
    #[error("{0}")]
    Invalid(String),
    /// The kubeconfig asks for something that its [`Trust`] does not allow.
    #[error("{0}")]
    Refused(String),
}

impl Kubeconfig {
    /// Parses YAML or JSON, in UTF-8 or UTF-16.
    pub fn parse(bytes: &[u8]) -> Result<Self, KubeconfigError> {
        document::parse(bytes).map(Self)
    }

    fn read_one(path: &Path) -> Result<Self, KubeconfigError> {
        let mut document = document::parse(&read_file(path)?).map_err(|error| match error {
            KubeconfigError::Malformed(why) => KubeconfigError::Malformed(format!("{}: {why}", path.display())),
            error => error,
        })?;
        let path = std::path::absolute(path).map_err(|error| KubeconfigError::Read(path.into(), error))?;
        document.anchor_paths(path.parent().unwrap_or(&path));
        Ok(Self(document))
    }

    /// Reads several files as kubectl reads a `KUBECONFIG` list: the first to define a name wins, and missing files
    /// are passed over unless all are missing. Relative paths in a file start at its folder. Blocks.
    pub fn read_merged(paths: &[PathBuf]) -> Result<Self, KubeconfigError> {
        let any_exists = paths.iter().any(|path| path.exists());
        let mut merged = Self::default();
        for path in paths.iter().filter(|path| !any_exists || path.exists()) {
            merged.0.append(Self::read_one(path)?.0);
        }
        Ok(merged)
    }

    /// The names of the contexts, in order, each once.
    pub fn contexts(&self) -> Vec<&str> {
        self.entries().iter().map(|entry| entry.name).collect()
    }

    /// The contexts, in order, each once.
    pub fn entries(&self) -> Vec<ContextEntry<'_>> {
        // The first to define a name wins.
        let clusters = self.0.clusters.iter().rev();
        let servers: HashMap<_, _> = clusters.map(|entry| (&entry.name, &*entry.value.server)).collect();
        let mut seen = HashSet::new();
        let contexts = self.0.contexts.iter().filter(|entry| seen.insert(&entry.name));
        let entries = contexts.map(|entry| ContextEntry {
            name: &entry.name,
            user: entry.value.user.as_deref().unwrap_or_default(),
            server: servers.get(&entry.value.cluster).copied().unwrap_or_default(),
            is_current: self.0.current_context.as_ref() == Some(&entry.name),
        });
        entries.collect()
    }

    /// The credentials of a context: by default the current one, or the only one. This reads the files that the
    /// context refers to, blocking, if `trust` allows them.
    pub fn credentials(&self, context: Option<&str>, trust: &Trust) -> Result<Credentials, KubeconfigError> {
        trust.vet(&self.0)?;
        resolve::access(&self.0, context).map(Credentials::new)
    }
}

pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, KubeconfigError> {
    let read = || {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?
            .take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        if bytes.len() > MAX_BYTES {
            return Err(std::io::Error::other("it is larger than 16 MiB"));
        }
        Ok(bytes)
    };
    read().map_err(|error| KubeconfigError::Read(path.into(), error))
}
