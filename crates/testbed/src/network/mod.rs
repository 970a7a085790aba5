//! What stands between a client and a cluster, or in its place.

pub mod front;
pub mod kubelet;
pub mod nginx;
pub mod relay;
pub mod server;
