use std::process::Command;

use anyhow::ensure;
use seedlet_testbed::Binaries;

/// Each has tests named `with_TOOL_…`.
const TOOLS: [&str; 5] = ["helm", "nginx", "promtool", "chromium", "systemd-analyze"];

pub fn run(require_tools: bool, filter: Option<String>) -> anyhow::Result<()> {
    Binaries::find()?;
    let missing =
        Vec::from_iter(TOOLS.into_iter().filter(|tool| Command::new(tool).arg("--version").output().is_err()));
    ensure!(missing.is_empty() || !require_tools, "not on PATH: {}", missing.join(", "));
    let mut cargo = crate::cargo::command(&["test", "--locked", "--workspace", "--no-fail-fast", "--"]);
    // The tests mostly wait, but each holds an API server of some 300 MB.
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        cargo.arg("--test-threads=4");
    }
    cargo.args(filter).args(missing.iter().map(|tool| format!("--skip=with_{}_", tool.replace('-', "_"))));
    ensure!(cargo.status()?.success(), "a test failed");
    if !missing.is_empty() {
        eprintln!("LEFT OUT: the tests that need {}. Put those on PATH to run them.", missing.join(", "));
    }
    Ok(())
}
