//! Its command line. These doc comments are its help.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::Args;
use humantime_serde::re::humantime::parse_duration;

use super::plan::{Order, Waves};
use crate::cli::{Format, SourceArgs};

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct EachArgs {
    #[command(flatten)]
    pub sources: SourceArgs,
    /// Let the command write. Without this, each write gets a 403
    #[arg(long)]
    pub write: bool,
    /// Turn each write into a server-side dry run, and show what would change
    #[arg(long)]
    pub dry_run: bool,
    /// On how many seeds it runs at once
    #[arg(long, default_value = "8", value_name = "N")]
    pub parallel: NonZeroUsize,
    /// Start it on no more seeds once it has failed on one
    #[arg(long, conflicts_with = "max_failures")]
    pub fail_fast: bool,
    /// The same once more seeds than this have failed [default: 0 with --waves, else any number]
    #[arg(long, value_name = "N")]
    pub max_failures: Option<usize>,
    /// End a command that takes longer on a seed
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Go in waves, and stop at a new problem. Each is a number of seeds, or the share that is then done: 1,10%,100%
    #[arg(long, value_name = "WAVE,...")]
    pub waves: Option<Waves>,
    /// After a wave has settled, how long it must stay free of new problems
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "waves")]
    pub soak: Option<Duration>,
    /// How long the gate waits for what makes no progress [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "waves")]
    pub grace: Option<Duration>,
    /// Take the seeds with these labels first, such as env=staging,env=canary [default: by name]
    #[arg(long, value_name = "LABEL=VALUE,...")]
    pub order_by: Option<Order>,
    /// Start the waves though some seeds cannot be reached
    #[arg(long, requires = "waves")]
    pub skip_unreachable: bool,
    /// Record each step in this file, and resume from it
    #[arg(long, value_name = "FILE", conflicts_with = "dry_run")]
    pub journal: Option<PathBuf>,
    /// Run it again on this seed, whose outcome in the journal is unknown or unhealthy; may be repeated
    #[arg(long, value_name = "SEED", requires = "journal")]
    pub retry: Vec<String>,
    /// Take it for done on such a seed; may be repeated
    #[arg(long, value_name = "SEED", requires = "journal")]
    pub assume_done: Vec<String>,
    /// With json, the output and exit status of each seed come at the end
    #[arg(long, default_value = "text")]
    pub format: Format,
    /// The command. {seed}, {kubeconfig} and {port} are replaced in its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
}

impl EachArgs {
    pub fn really_writes(&self) -> bool {
        self.write && !self.dry_run
    }

    /// For real, or as dry runs.
    pub fn sends_writes(&self) -> bool {
        self.write || self.dry_run
    }

    /// None for any number.
    pub fn failure_budget(&self) -> Option<usize> {
        let has_waves = self.waves.is_some() && !self.dry_run;
        self.max_failures.or((self.fail_fast || has_waves).then_some(0))
    }
}
