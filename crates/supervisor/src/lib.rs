//! Keeps workers running on a changing fleet of Kubernetes clusters.
//!
//! A [`Source`] lists [`Seed`]s. The [`Supervisor`] gives each seed one task, which connects to it and runs every
//! [`Worker`] on it under three nested [`Lifetime`]s. [`Status`] tells how each is doing.
//!
//! This crate knows nothing of Gardener, of HTTP servers or of config files.

mod crew;
mod life;
#[cfg(test)]
mod model;
mod name;
mod queue;
mod seed;
mod source;
pub mod status;
mod worker;

pub use queue::Supervisor;
pub use seed::{Seed, SeedHandle};
pub use source::{Inventory, Source};
pub use status::Status;
pub use worker::{Context, Lifetime, Worker};
