//! Runs programs that know one cluster on every seed, unchanged.
//!
//! ```text
//! program ─▶ its own kubeconfig ─▶ proxy on loopback ─▶ the seed's transport and write gate ─▶ seed
//! ```
//!
//! A program never sees the seed's credentials, so a rotation passes unnoticed, and it can write only if it is allowed
//! to. That guards against mistakes. It is no sandbox: a program runs as this process's user.

mod environment;
mod guardian;
mod launcher;
mod lines;
mod program;
mod proxy;
mod template;
mod worker;

pub use guardian::guard;
pub use launcher::Launcher;
pub use program::{Program, Restart};
pub use worker::ProgramWorker;

/// What `seedlet each` needs beyond the stable interface. It can change in any release.
#[doc(hidden)]
pub mod running {
    pub use crate::{
        environment::Inherit,
        launcher::{Launch, Process},
        lines::{Line, Lines, Stream},
        proxy::{Rights, Route},
    };
}
