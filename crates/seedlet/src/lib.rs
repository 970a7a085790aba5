//! Multi-cluster controllers, without the plumbing.
//!
//! Implement [`Worker`], pick a [source](sources), and hand both to [`Seedlet`]. Each cluster then has its own client
//! and its own run of the worker, which is restarted when it fails, and stopped when the cluster goes.
//!
//! ```no_run
//! use seedlet::{Context, Seedlet, Worker, sources::Contexts};
//!
//! struct Hello;
//!
//! impl Worker for Hello {
//!     fn name(&self) -> &'static str {
//!         "hello"
//!     }
//!
//!     async fn run(&self, context: Context) -> anyhow::Result<()> {
//!         let version = context.client().apiserver_version().await?;
//!         println!("{} runs {}", context.seed().name(), version.git_version);
//!         Ok(())
//!     }
//! }
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     Seedlet::default().source(Contexts::from_env()?).worker(Hello).run().await
//! }
//! ```
//!
//! The default feature `cli` builds the daemon. Turn it off when you use only the library.

pub mod admin;
mod builder;
mod listen;
pub mod logging;
pub mod stderr;

pub use builder::{Seedlet, termination};
pub use kube;
pub use listen::listen;
pub use prometheus;
pub use seedlet_controller as controller;
pub use seedlet_coordination as coordination;
pub use seedlet_fleet_api as fleet_api;
pub use seedlet_fleet_store as fleet_store;
pub use seedlet_gardener as gardener;
pub use seedlet_programs as programs;
pub use seedlet_sources as sources;
pub use seedlet_supervisor as supervisor;
#[doc(no_inline)]
pub use seedlet_supervisor::{Context, Seed, Source, Worker};
pub use seedlet_workers as workers;

/// Clients for clusters, and the watches that run on them.
pub mod client_map {
    pub use seedlet_client_map::*;
    pub use seedlet_pacing::Backoff;
    pub use seedlet_text::{describe, is_hazardous, parse_quantity, printable, status_code};
    pub use seedlet_watch::*;
}

/// The programs in the manual are released, so the tests compile them.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct Manual;
