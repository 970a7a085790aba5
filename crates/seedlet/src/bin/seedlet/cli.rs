//! The command line. These doc comments are its help.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use humantime_serde::re::humantime::parse_duration;
use seedlet::client_map::Selector;

use crate::commands::{
    ask::{ChangesArgs, CompareArgs, FleetChoice, ProblemsArgs, QueryArgs},
    each::EachArgs,
    past::parse_time,
};
use crate::config::{Access, Config, ConfigError, SourceKind};

/// Keeps work running on a changing fleet of Kubernetes clusters.
#[derive(Parser)]
#[command(name = "seedlet", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the daemon
    Run(ConfigFile),
    /// Serve all contexts of your kubeconfig as one read-only Kubernetes API
    Fleet(FleetArgs),
    /// Run a command once for each seed, read-only unless you allow more
    Each(EachArgs),
    /// Show what is broken on any seed, worst first
    Problems(ProblemsArgs),
    /// Show what has changed, newest first
    Changes(ChangesArgs),
    /// Show how an object, or each of a kind, differs between the seeds
    Compare(CompareArgs),
    /// Ask the fleet in SQL
    Query(QueryArgs),
    /// Answer an assistant's questions, over the Model Context Protocol on standard input and output
    Mcp(FleetChoice),
    /// Check the config, offline
    Check(ConfigFile),
    /// Check the garden, each seed and the permissions that the config needs
    Doctor(SurveyArgs),
    /// Show what the workers would change, and write nothing
    Plan(SurveyArgs),
    /// Show how a running daemon is doing
    Status(StatusArgs),
    /// Print the least RBAC that the config needs
    Rbac(RbacArgs),
    /// Write a fleet's kubeconfig for a colleague, who logs in with a token of the garden
    Kubeconfig(KubeconfigArgs),
    /// Print a completion script
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
    /// Ends the programs of the seedlet that started it, once that is gone
    #[command(hide = true)]
    Guardian,
}

#[derive(Args, Clone)]
pub struct ConfigFile {
    /// The TOML config. Any key can also be set as SEEDLET_SECTION__KEY
    #[arg(short, long, value_name = "FILE", env = "SEEDLET_CONFIG", hide_env_values = true)]
    config: Option<PathBuf>,
}

impl ConfigFile {
    pub fn load(&self) -> Result<Config, ConfigError> {
        Config::load(self.config.as_deref(), std::env::vars_os())
    }
}

#[derive(Args)]
pub struct SurveyArgs {
    #[command(flatten)]
    pub config: ConfigFile,
    /// Leave out the seeds or contexts that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// How long to wait for the garden and the seeds
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct StatusArgs {
    /// Show this seed in detail
    pub seed: Option<String>,
    #[command(flatten)]
    pub config: ConfigFile,
    /// The daemon's admin port [default: admin.listen]
    #[arg(long, value_name = "HOST:PORT")]
    pub admin: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct RbacArgs {
    #[command(flatten)]
    pub config: ConfigFile,
    /// The cluster to apply it to
    #[arg(long = "for", value_name = "CLUSTER")]
    pub cluster: Side,
    /// The name of the roles and bindings [default: seedlet-garden or seedlet-seed]
    #[arg(long)]
    pub name: Option<String>,
    /// The ServiceAccount to bind
    #[arg(long, value_name = "NAMESPACE/NAME", default_value = "garden/seedlet", value_parser = namespaced)]
    pub service_account: (String, String),
    /// Bind this user instead
    #[arg(long, conflicts_with = "service_account")]
    pub user: Option<String>,
}

#[derive(Args)]
pub struct KubeconfigArgs {
    /// The kubeconfig that the daemon has written. Its token is left out
    #[arg(long, value_name = "FILE", default_value = "fleet.yaml")]
    pub fleet: PathBuf,
    /// Take the token or login plugin of this kubeconfig's current context [default: none]
    #[arg(long, value_name = "FILE")]
    pub user_from: Option<PathBuf>,
    /// The namespace of its contexts
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// Where to write it. The file must not exist
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Side {
    Garden,
    Seed,
}

fn namespaced(text: &str) -> Result<(String, String), &'static str> {
    let parts = text
        .split_once('/')
        .filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    parts
        .map(|(namespace, name)| (namespace.into(), name.into()))
        .ok_or("expected NAMESPACE/NAME")
}

#[derive(Args)]
pub struct FleetArgs {
    #[command(flatten)]
    pub sources: SourceArgs,
    /// Where to listen [default: 127.0.0.1:2791, or any free port]
    #[arg(long, value_name = "IP:PORT")]
    pub listen: Option<SocketAddr>,
    /// Where to write the fleet's kubeconfig [default: ~/.local/state/seedlet/fleet.yaml]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The most memory for cached objects [default: 1024]
    #[arg(long, value_name = "MIB")]
    pub memory_budget: Option<std::num::NonZeroUsize>,
    /// Fail tables too when a seed is missing or stale. With =false, every answer only warns
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub strict: Option<bool>,
    /// Record what is cached in this folder, and start warm from it
    #[arg(long, value_name = "PATH")]
    pub history: Option<PathBuf>,
    /// Serve the fleet as it was, from the history: at 2026-12-29T14:05:00Z, or 2h ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub at: Option<jiff::Timestamp>,
    /// Serve the fleet only while this command runs, with KUBECONFIG set for it
    #[arg(last = true)]
    pub command: Vec<std::ffi::OsString>,
}

/// Which clusters a command is about.
#[derive(Args, Clone)]
pub struct SourceArgs {
    /// The kubeconfig to read, or a folder of them [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "PATH")]
    pub kubeconfig: Option<PathBuf>,
    /// Take only the contexts that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub context: Vec<String>,
    /// Leave out the seeds or contexts that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// The inventory. Any but kubeconfig is read from the current context
    #[arg(long, default_value = "kubeconfig")]
    pub source: SourceKind,
    /// The namespace that holds the inventory
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// Take only the inventory's entries with these labels
    #[arg(short = 'l', long)]
    pub selector: Option<Selector>,
    /// The rights to ask Gardener for, on Shoots and ManagedSeeds [default: viewer, but a Seed's Secret is used]
    #[arg(long)]
    pub access: Option<Access>,
    /// Also take the Shoots with this access restriction; may be repeated
    #[arg(long, value_name = "NAME")]
    pub access_restriction: Vec<String>,
    /// The file that names the plugins for ClusterProfiles
    #[arg(long, value_name = "FILE")]
    pub providers: Option<PathBuf>,
    /// Take the sources from a daemon's config instead
    #[arg(long, value_name = "FILE", conflicts_with_all = [
        "kubeconfig", "context", "source", "namespace", "selector", "access", "access_restriction", "providers",
    ])]
    pub config: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}
