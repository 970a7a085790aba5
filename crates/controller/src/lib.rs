//! A typed reconciler for every seed of a fleet.
//!
//! ```text
//! GardenObjects ─┐  one watch in all
//!                ├─▶ Controller ─▶ a queue per seed ─▶ reconcile(Request, Target) ─▶ Target::apply, Target::delete
//! SeedObjects ───┘  one watch per seed
//! ```
//!
//! A [`Controller`] becomes a [`Worker`](seedlet_supervisor::Worker). What it writes through its [`Target`] gets
//! observe mode, differences in the status, and a limit on repairs.

mod controller;
pub mod engine;
mod objects;
mod runner;
mod subscription;
mod target;

pub use controller::{Controller, Next, Request};
pub use objects::{GardenObjects, Lookup, SeedObjects};
pub use seedlet_supervisor::status::Mode;
pub use target::Target;
