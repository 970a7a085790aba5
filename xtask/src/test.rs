//! Runs every test, and fetches the tools that some of them need.

use std::{ffi::OsString, process::Command};

use anyhow::ensure;
use seedlet_testbed::{Binaries, ToolCache};

use crate::cargo;

/// Each has tests named `with_TOOL_…`.
const TOOLS: [(&str, Origin); 6] = [
    ("helm", Origin::CondaForge("kubernetes-helm")),
    ("nginx", Origin::CondaForge("nginx")),
    // conda-forge's Prometheus comes without it. Since Debian 13 it is a package of its own.
    (
        "promtool",
        Origin::Debian(&["promtool", "prometheus"], "usr/bin/promtool"),
    ),
    ("chromium", Origin::Debian(&["chromium"], "usr/lib/chromium/chromium")),
    (
        "systemd-analyze",
        Origin::Debian(&["systemd"], "usr/bin/systemd-analyze"),
    ),
    ("mcp-python", Origin::Python("mcp==2.4.1")),
];
const MANAGER: &str = "kube-controller-manager";

/// The package to fetch a tool from, if it is not on `PATH`.
enum Origin {
    CondaForge(&'static str),
    /// The first of these that the system's release has, and the program in it.
    Debian(&'static [&'static str], &'static str),
    /// The tool is a Python that has this package.
    Python(&'static str),
}

pub fn run(require_tools: bool, filter: Option<&str>) -> anyhow::Result<()> {
    let (path, mut missing) = find_tools()?;
    // conda-forge's package has it, and the envtest archive does not.
    if !Binaries::find()?.path(MANAGER).exists() {
        missing.push(MANAGER);
    }
    let skips: Vec<_> = missing
        .iter()
        .map(|tool| format!("--skip=with_{}_", tool.replace('-', "_")))
        .collect();
    ensure!(
        missing.is_empty() || !require_tools,
        "not on PATH: {}",
        missing.join(", ")
    );

    let mut tests = cargo::command(&["test", "--locked", "--workspace", "--no-fail-fast", "--"]);
    // The tests mostly wait, but each holds an API server of some 300 MB.
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        tests.arg("--test-threads=4");
    }
    ensure!(
        tests.args(filter).args(skips).env("PATH", path).status()?.success(),
        "a test failed"
    );

    let example = cargo::root().join("examples/secret-copy");
    let mut tests = cargo::outside_the_workspace(&example, &["test", "--locked", "--"]);
    ensure!(tests.args(filter).status()?.success(), "a test of the example failed");

    if !missing.is_empty() {
        eprintln!(
            "LEFT OUT: the tests that need {}. Put those on PATH to run them.",
            missing.join(", ")
        );
    }
    Ok(())
}

/// Returns the `PATH` for the tests, and the tools that are neither on it nor could be fetched.
fn find_tools() -> anyhow::Result<(OsString, Vec<&'static str>)> {
    let cache = ToolCache::open()?;
    let mut folders: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let mut missing = Vec::new();
    for (tool, origin) in TOOLS {
        if Command::new(tool).arg("--version").output().is_ok() {
            continue;
        }
        let fetched = match origin {
            Origin::CondaForge(package) => cache.get(tool, |folder| ToolCache::install_conda(folder, &[package])),
            Origin::Debian(packages, program) => {
                cache.get(tool, |folder| ToolCache::install_debian(folder, packages, program))
            }
            Origin::Python(package) => cache.get(tool, |folder| ToolCache::install_python(folder, package, tool)),
        };
        match fetched {
            Ok(folder) => folders.extend(
                ["tool", "bin", "usr/bin"]
                    .map(|place| folder.join(place))
                    .into_iter()
                    .find(|place| place.exists()),
            ),
            Err(error) => {
                eprintln!("{tool} is missing: {error:#}");
                missing.push(tool);
            }
        }
    }
    Ok((std::env::join_paths(folders)?, missing))
}
