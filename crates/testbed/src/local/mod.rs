//! Ports, processes and waiting on this machine.

pub mod cache;
pub mod port;
pub mod process;
pub mod wait;
