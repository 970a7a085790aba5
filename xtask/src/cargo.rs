//! Calling cargo.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use serde_json::Value;

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // What `cargo run` set for us would make build scripts that look at it run again.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    command.current_dir(root()).args(args);
    command
}

/// Calls cargo for a crate that depends on seedlet as a user's would, and picks its own Kubernetes version.
pub fn outside_the_workspace(folder: &Path, args: &[&str]) -> Command {
    let mut command = command(args);
    command.current_dir(folder).env_remove("K8S_OPENAPI_ENABLED_VERSION");
    command
}

/// Builds one of the workspace's programs, and returns its path.
pub fn build(program: &str, release: bool) -> anyhow::Result<PathBuf> {
    let mut cargo = command(&[
        "build",
        "--locked",
        "--workspace",
        "--message-format=json-render-diagnostics",
        "--bin",
        program,
    ]);
    let output = cargo
        .args(release.then_some("--release"))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .flatten();
    messages
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .last()
        .context("nothing was built")
}
