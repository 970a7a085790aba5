//! Questions about a fleet: what is broken, what has changed, what differs, and whatever SQL can ask.
//!
//! Each is a function from a [`Client`], a [`Scope`] and its own arguments to an [`Answer`]. Nothing is kept between
//! calls, so several can run at once. Only [`problems`] can also be kept current.
//! This crate prints nothing, and does not know where the fleet runs.

pub mod changes;
mod client;
pub mod compare;
mod fleet;
pub mod objects;
pub mod problems;
pub mod query;

pub use client::{Client, PATIENCE};
pub use fleet::{Answer, Gap, Scope};
