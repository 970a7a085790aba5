use std::process::Command;

use anyhow::ensure;
use seedlet_testbed::Binaries;

/// Each has tests named `with_TOOL_…`.
const TOOLS: [&str; 5] = ["helm", "nginx", "promtool", "chromium", "systemd-analyze"];
const MANAGER: &str = "kube-controller-manager";

pub fn run(require_tools: bool, filter: Option<&str>) -> anyhow::Result<()> {
    let mut missing =
        Vec::from_iter(TOOLS.into_iter().filter(|tool| Command::new(tool).arg("--version").output().is_err()));
    // conda-forge's package has it, and the envtest archive does not.
    missing.extend((!Binaries::find()?.path(MANAGER).exists()).then_some(MANAGER));
    ensure!(missing.is_empty() || !require_tools, "not on PATH: {}", missing.join(", "));
    let mut cargo = crate::cargo::command(&["test", "--locked", "--workspace", "--no-fail-fast", "--"]);
    // The tests mostly wait, but each holds an API server of some 300 MB.
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        cargo.arg("--test-threads=4");
    }
    cargo.args(filter).args(missing.iter().map(|tool| format!("--skip=with_{}_", tool.replace('-', "_"))));
    ensure!(cargo.status()?.success(), "a test failed");
    ensure!(example(&["test", "--locked", "--"]).args(filter).status()?.success(), "a test of the example failed");
    if !missing.is_empty() {
        eprintln!("LEFT OUT: the tests that need {}. Put those on PATH to run them.", missing.join(", "));
    }
    Ok(())
}

/// Runs cargo for the example crate, which is outside the workspace and picks its own Kubernetes version.
fn example(arguments: &[&str]) -> Command {
    let mut cargo = crate::cargo::command(arguments);
    cargo.current_dir(crate::cargo::root().join("examples/secret-copy")).env_remove("K8S_OPENAPI_ENABLED_VERSION");
    cargo
}
