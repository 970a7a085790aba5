//! From credentials to a live connection with a Kubernetes cluster.
//!
//! ```text
//! Kubeconfig ─▶ Credentials ─▶ ClientMap ─▶ Connection ─┬─▶ kube::Client
//!   (vetted)    (from a Provider)                       └─▶ Discovery
//! ```
//!
//! Every [`kube::Client`] made here has deadlines, size limits, a rate limit and dead-peer detection, and closes its
//! sockets when its [`Connection`] ends. This crate knows nothing of seeds or of Gardener.
//!
//! Each folder uses only those before it: `credentials`, `transport`, `discovery`, `connection`, `provider`.

mod connection;
mod credentials;
pub mod discovery;
pub mod provider;
mod transport;

pub use connection::{
    ConnectError, Connection, Trouble,
    link::Link,
    map::{ClientMap, Factory},
};
pub use credentials::{
    Credentials,
    cluster_id::ClusterId,
    kubeconfig::{AllowedPlugin, ContextEntry, Kubeconfig, KubeconfigError, KubeconfigReader, Trust, parse_tree},
};
pub use transport::{
    ClientSettings, Pass, Relayed, SocketLimit, WriteGate, accept::accept_each, are_plugins_running, guard_plugins,
    is_a_watch, leave_the_terminal_alone, on_runtime, read_only,
};
