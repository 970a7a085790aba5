//! The work that seedlet does on each Gardener Seed.
//!
//! | Worker | Reads | Writes |
//! |---|---|---|
//! | [`InstallationRequired`] | extension objects in the seed | the `Required` condition in the garden |
//! | [`ShootStateSync`] | their state and what it refers to | ShootStates in the garden |
//! | [`ApiServerPolicy`] | namespaces and the API server's addresses | a NetworkPolicy per namespace |
//!
//! Each is a pure function from what its watches show to a set of jobs, and a thin shell that carries a job out or, in
//! observe mode, describes it. This crate does not know where credentials come from.

mod engine;
mod extension;
mod fields;
mod namespace;
mod settings;

pub use extension::{Garden, InstallationRequired, ShootStateSync};
pub use namespace::ApiServerPolicy;
pub use settings::{ModeSetting, PolicySettings, RequiredSettings, ShootStateSettings};
