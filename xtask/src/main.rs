//! The project's own commands: `cargo xtask --help`.

mod bench;
mod cargo;
mod demo;
mod dist;
mod host;
mod routine;
mod score;
mod soak;
mod test;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run seedlet against a local garden and three seeds
    Demo {
        /// Play a short story, check each step, and exit
        #[arg(long)]
        once: bool,
        /// Run this binary instead of building one
        #[arg(long, value_name = "FILE")]
        binary: Option<std::path::PathBuf>,
    },
    /// Run every test
    Test {
        /// Fail if a tool is missing and cannot be fetched, instead of leaving its tests out
        #[arg(long)]
        require_tools: bool,
        /// Run only the tests with this in their name
        filter: Option<String>,
    },
    /// Break things at random, then compare every cluster with the wanted state
    Soak {
        /// Decides the sequence of faults
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[arg(long, default_value_t = 10.0)]
        minutes: f64,
        /// Break nothing, and check that routine events raise no problem
        #[arg(long)]
        routine: bool,
        /// Run this binary instead of building one
        #[arg(long, value_name = "FILE")]
        binary: Option<std::path::PathBuf>,
    },
    /// Measure the release binary (Linux only)
    Bench(bench::Options),
    /// Score the rules for custom resources against labelled objects
    Score {
        /// JSON lines, each with label, file and object
        samples: std::path::PathBuf,
    },
    /// Build the release archive in target/dist
    Dist,
    /// Run the systemd recipe and the chart in a virtual Debian (Linux on x86-64 only)
    Host(host::Options),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo { once, binary } => Box::pin(demo::run(once, binary)).await,
        Task::Test { require_tools, filter } => test::run(require_tools, filter.as_deref()),
        Task::Soak {
            seed,
            minutes,
            routine,
            binary,
        } => {
            let binary =
                binary.map_or_else(|| cargo::build("seedlet", false), |path| Ok(std::path::absolute(path)?))?;
            if routine {
                Box::pin(routine::run(seed, minutes, binary)).await
            } else {
                Box::pin(soak::run(seed, minutes, binary)).await
            }
        }
        Task::Bench(options) => Box::pin(bench::run(options)).await,
        Task::Score { samples } => score::run(&samples),
        Task::Dist => dist::run(),
        Task::Host(options) => Box::pin(host::run(options)).await,
    }
}
