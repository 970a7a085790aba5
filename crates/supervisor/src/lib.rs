//! Keeps workers running on a changing fleet of Kubernetes clusters.
//!
//! A [`Source`] lists [`Seed`]s. The [`Supervisor`] gives each seed one task, which connects to it and runs every
//! [`Worker`] on it under three nested [`Lifetime`]s. [`Status`] tells how each is doing.
//!
//! This crate knows nothing of Gardener, of HTTP servers or of config files.

mod cleanup;
mod group;
#[cfg(test)]
mod model_tests;
mod name;
mod providers;
mod queue;
mod restart;
mod seed;
mod seed_task;
mod source;
mod starts;
pub mod status;
mod task;
mod worker;

pub use name::dns_label;
pub use queue::Supervisor;
pub use restart::RunAgain;
pub use seed::{Departure, Seed, SeedHandle};
pub use source::{Absence, Inventory, Source};
pub use status::Status;
pub use task::FleetContext;
pub use worker::{Context, Lifetime, Worker};
