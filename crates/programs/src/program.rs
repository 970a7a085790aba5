//! What to run.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::template::unknown_placeholder;

/// A program to keep running on each seed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[non_exhaustive]
pub struct Program {
    /// Its name in the status, the log and the metrics.
    pub name: String,
    /// The executable and its arguments, in which `{seed}`, `{kubeconfig}` and `{port}` are replaced.
    pub command: Vec<String>,
    /// Whether it may write. If so, it runs only on the replica that owns the seed.
    #[serde(default)]
    pub writes: bool,
    /// Seed names, with `*` and `?` as wildcards. None means all.
    #[serde(default)]
    pub seeds: Vec<String>,
    /// Further variables, with the same placeholders in their values.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// When it is started again.
    #[serde(default)]
    pub restart: Restart,
}

/// When a program that has ended is started again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Restart {
    /// However it has ended.
    #[default]
    Always,
    /// Unless it has exited with 0.
    OnFailure,
}

impl Program {
    /// One that only reads, on all seeds.
    pub fn new(name: impl Into<String>, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            name: name.into(),
            command: command.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    /// The first placeholder that means nothing, with the key that holds it, such as `command.2`.
    pub fn unknown_placeholder(&self) -> Option<(String, &str)> {
        let arguments = self
            .command
            .iter()
            .enumerate()
            .map(|(index, text)| (format!("command.{index}"), text));
        let values = self.env.iter().map(|(name, text)| (format!("env.{name}"), text));
        arguments
            .chain(values)
            .find_map(|(key, text)| Some((key, unknown_placeholder(text)?)))
    }

    /// Where its executable is. None if that depends on the seed.
    pub fn executable(&self) -> anyhow::Result<Option<PathBuf>> {
        let name = self.command.first().context("the command is empty")?;
        if name.contains("{seed}") {
            return Ok(None);
        }
        let path = self
            .env
            .get("PATH")
            .map(Into::into)
            .or_else(|| std::env::var_os("PATH"));
        let found = which::which_in(name, path, std::env::current_dir()?);
        found
            .map(Some)
            .ok()
            .with_context(|| format!("the command {name:?} is not found, or is not executable"))
    }
}
