//! Their command lines. These doc comments are their help.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};
use humantime_serde::re::humantime::parse_duration;
use jiff::Timestamp;
use seedlet::client_map::Selector;

use crate::{
    cli::{Format, SourceArgs},
    commands::{past::parse_time, source_flags::is_of_a_fleet},
    config::{Access, SourceKind},
};

/// Shorter than the daemon's, since a person waits, and one silent context holds back the whole answer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Which fleet is asked, and about which objects.
#[derive(Args)]
pub struct FleetChoice {
    /// Only the objects in this namespace [default: all]
    #[arg(short, long, value_parser = namespace)]
    pub namespace: Option<String>,
    /// The default, accepted for those who are used to kubectl
    #[arg(short = 'A', long, hide = true, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only the objects with these labels
    #[arg(short = 'l', long)]
    pub selector: Option<Selector>,
    /// Leave out the seeds or contexts that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// Take a cluster once for each context or seed that leads to it
    #[arg(long)]
    pub all_contexts: bool,
    /// Ask a running fleet or daemon, through its kubeconfig
    #[arg(long, value_name = "FILE", conflicts_with_all = ["OwnSources", "config"])]
    fleet: Option<PathBuf>,
    /// Take the sources from a daemon's config
    #[arg(long, value_name = "FILE", conflicts_with = "OwnSources")]
    config: Option<PathBuf>,
    /// Go on without a seed that has not accepted a connection by then [default: 3s, or that of --config]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, conflicts_with = "fleet")]
    connect_timeout: Option<Duration>,
    /// Read the history in this folder [default: that of --config]
    #[arg(long, value_name = "PATH", conflicts_with = "fleet")]
    pub history: Option<PathBuf>,
    /// Whether the fleet is asked again and again, so that its seeds may come back.
    #[arg(skip)]
    pub is_kept: bool,
    #[command(flatten)]
    sources: OwnSources,
}

#[derive(Args)]
pub struct Moment {
    /// Ask the fleet as it was, from its history: at 2026-12-29T14:05:00Z, or 2h ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub at: Option<Timestamp>,
}

/// The flags of [`SourceArgs`], but for `-n` and `-l`.
#[derive(Args)]
struct OwnSources {
    /// The kubeconfig to read, or a folder of them [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// Take only the contexts that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    context: Vec<String>,
    /// The inventory. Any but kubeconfig is read from the current context [default: kubeconfig]
    #[arg(long)]
    source: Option<SourceKind>,
    /// The rights to ask Gardener for, on Shoots and ManagedSeeds [default: viewer, but a Seed's Secret is used]
    #[arg(long)]
    access: Option<Access>,
    /// Also take the Shoots with this access restriction; may be repeated
    #[arg(long, value_name = "NAME")]
    access_restriction: Vec<String>,
    /// The file that names the plugins for ClusterProfiles
    #[arg(long, value_name = "FILE")]
    providers: Option<PathBuf>,
}

impl FleetChoice {
    /// The kubeconfig of the running fleet to ask. Without `--fleet`, it is the one that kubectl would ask.
    pub fn running_fleet(&self) -> Option<PathBuf> {
        if self.fleet.is_some() {
            return self.fleet.clone();
        }
        let own = &self.sources;
        if self.config.is_some() || self.history.is_some() || own.source.is_some() || !own.context.is_empty() {
            return None;
        }
        match &self.sources().files()[..] {
            [only] if is_of_a_fleet(only) => Some(only.clone()),
            _ => None,
        }
    }

    /// None if a config or the environment decides.
    pub fn connect_timeout(&self) -> Option<Duration> {
        let is_configured = self.config.is_some() || std::env::var_os("SEEDLET_CLIENT__CONNECT_TIMEOUT").is_some();
        self.connect_timeout.or((!is_configured).then_some(CONNECT_TIMEOUT))
    }

    pub fn sources(&self) -> SourceArgs {
        let own = &self.sources;
        SourceArgs {
            kubeconfig: own.kubeconfig.clone(),
            context: own.context.clone(),
            exclude: self.exclude.clone(),
            source: own.source.unwrap_or(SourceKind::Kubeconfig),
            namespace: None,
            selector: None,
            access: own.access,
            access_restriction: own.access_restriction.clone(),
            providers: own.providers.clone(),
            config: self.config.clone(),
        }
    }

    /// The flags that would choose the same seeds again.
    pub fn source_flags(&self) -> Vec<String> {
        let own = &self.sources;
        let path = |path: &Option<PathBuf>| Vec::from_iter(path.as_ref().map(|path| path.display().to_string()));
        let flags = [
            ("--config", path(&self.config)),
            ("--history", path(&self.history)),
            ("--kubeconfig", path(&own.kubeconfig)),
            ("--context", own.context.clone()),
            ("--exclude", self.exclude.clone()),
            ("--source", spelling(own.source)),
            ("--access", spelling(own.access)),
            ("--access-restriction", own.access_restriction.clone()),
            ("--providers", path(&own.providers)),
        ];
        let mut words = Vec::new();
        for (flag, values) in flags {
            words.extend(values.into_iter().flat_map(|value| [flag.into(), value]));
        }
        words
    }
}

fn spelling(choice: Option<impl ValueEnum>) -> Vec<String> {
    Vec::from_iter(
        choice
            .and_then(|choice| choice.to_possible_value())
            .map(|value| value.get_name().into()),
    )
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if text.is_empty() || !text.chars().all(is_plain) {
        return Err("expected lowercase letters, digits and '-'");
    }
    Ok(text.into())
}

#[derive(Args)]
pub struct ProblemsArgs {
    #[command(flatten)]
    pub choice: FleetChoice,
    #[command(flatten)]
    pub moment: Moment,
    /// Kinds that must be judged: what cannot be is a gap
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    pub kinds: Vec<String>,
    /// How long something may take to start or to end [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub grace: Option<Duration>,
    /// Leave out the known problems that this file names
    #[arg(long, value_name = "FILE")]
    pub silence: Option<PathBuf>,
    /// Keep the answer current, until Ctrl-C
    #[arg(short, long, conflicts_with = "at")]
    pub watch: bool,
    /// With json and --watch, each answer is one line
    #[arg(long, default_value = "text")]
    pub format: Format,
}

#[derive(Args)]
pub struct CompareArgs {
    /// Such as deploy/cart, deploy for each of them, or deploy,svc [default: the whole namespace]
    #[arg(value_name = "KIND[/NAME]", required_unless_present = "namespace")]
    pub targets: Vec<String>,
    #[command(flatten)]
    pub choice: FleetChoice,
    #[command(flatten)]
    pub moment: Moment,
    /// Leave out this field, such as spec.replicas; may be repeated
    #[arg(long, value_name = "PATH")]
    pub ignore: Vec<String>,
    /// Compare only this field; may be repeated
    #[arg(long, value_name = "PATH")]
    pub only: Vec<String>,
    /// How to print the answer
    #[arg(long, default_value = "text")]
    pub format: Format,
}

#[derive(Args)]
pub struct ChangesArgs {
    /// Such as deploy/cart, deploy for each of them, or deploy,cm [default: all kinds]
    #[arg(value_name = "KIND[/NAME]")]
    pub targets: Vec<String>,
    #[command(flatten)]
    pub choice: FleetChoice,
    /// From when: a time such as 2026-12-29T14:05:00Z, or how long ago [default: 1h before --until]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<Timestamp>,
    /// Until when [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<Timestamp>,
    /// Also show changes of the status, and what controllers derive
    #[arg(long)]
    pub all: bool,
    /// How to print the answer
    #[arg(long, default_value = "text")]
    pub format: Format,
}

/// Each as `KIND` or `KIND/NAME`. As with kubectl, words after a kind are names.
pub fn targets(words: &[String]) -> Vec<String> {
    match words {
        [kinds, names @ ..] if !names.is_empty() && !words.iter().any(|word| word.contains('/')) => {
            let of_a_kind = |kind| names.iter().map(move |name| format!("{kind}/{name}"));
            kinds.split(',').flat_map(of_a_kind).collect()
        }
        words => words
            .iter()
            .flat_map(|word| word.split(','))
            .map(String::from)
            .collect(),
    }
}

#[derive(Args)]
pub struct QueryArgs {
    /// One SELECT, in SQLite's dialect. With - or none, it is read from standard input
    #[arg(conflicts_with_all = ["schema", "file"])]
    pub sql: Option<String>,
    /// Read the statement from this file
    #[arg(short, long, conflicts_with = "schema")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub choice: FleetChoice,
    #[command(flatten)]
    pub moment: Moment,
    /// List the tables and their columns, or those of one table
    #[arg(long, value_name = "TABLE", num_args = 0..=1, default_missing_value = "")]
    pub schema: Option<String>,
    /// How to print the rows
    #[arg(long, default_value = "table")]
    pub format: RowFormat,
    /// How long the statement may run, once its objects are read
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Duration,
    /// The most memory for its tables and its work, and again for its answer
    #[arg(long, default_value = "1024", value_name = "MIB")]
    pub memory_limit: NonZeroUsize,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum RowFormat {
    #[value(alias = "text")]
    Table,
    Json,
    Csv,
}
