//! Runs programs that know one cluster on every seed, unchanged.
//!
//! ```text
//! program ─▶ its own kubeconfig ─▶ proxy on loopback ─▶ the seed's transport and write gate ─▶ seed
//! ```
//!
//! A program never sees the seed's credentials, so a rotation passes unnoticed, and it can write only if it is allowed
//! to. That guards against mistakes. It is no sandbox: a program runs as this process's user.

mod environment;
mod group;
mod launcher;
mod lines;
mod program;
mod proxy;
mod template;
mod worker;
pub mod writes;

pub use environment::Inherit;
pub use launcher::{Launch, Launcher, Process};
pub use lines::{Line, Lines, Stream};
pub use program::{Program, Restart};
pub use proxy::{Rights, Route};
pub use seedlet_guardian::guard;
pub use worker::ProgramWorker;
