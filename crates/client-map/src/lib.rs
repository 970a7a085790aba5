//! From credentials to a live connection with a Kubernetes cluster.
//!
//! ```text
//! Kubeconfig ─▶ Credentials ─▶ ClientMap ─▶ Connection ─┬─▶ kube::Client ─▶ ListWatch ─▶ Mirror
//!   (vetted)    (from a Provider)                       └─▶ Discovery
//! ```
//!
//! Every [`kube::Client`] made here has deadlines, size limits, a rate limit and dead-peer detection, and closes its
//! sockets when its [`Connection`] ends. This crate knows nothing of seeds or of Gardener.

mod connection;
mod credentials;
pub mod discovery;
mod quantity;
mod text;
mod transport;
mod watch;

pub use connection::link::Link;
pub use connection::map::{ClientMap, Factory};
pub use connection::{ConnectError, Connection, Trouble};
pub use credentials::cluster_id::ClusterId;
pub use credentials::kubeconfig::{AllowedPlugin, ContextEntry, Kubeconfig, KubeconfigError, Trust};
#[doc(hidden)]
pub use credentials::kubeconfig::{KubeconfigReader, parse_tree};
pub use credentials::{Credentials, provider};
pub use quantity::parse_quantity;
#[doc(hidden)]
pub use text::stable_hash;
pub use text::{describe, printable, status_code};
#[doc(hidden)]
pub use transport::accept::accept_each;
pub use transport::backoff::Backoff;
pub use transport::{ClientSettings, Pass, SocketLimit, WriteGate, read_only};
#[doc(hidden)]
pub use transport::{Relayed, Throttle, are_plugins_running, leave_the_terminal_alone, sending_from};
#[doc(hidden)]
pub use watch::mirror::Changes;
pub use watch::mirror::{Freshness, Mirror, MirrorState, Signal};
pub use watch::object::{DecodeError, ObjectKey, RawObject};
pub use watch::selector::{Selector, SelectorError};
pub use watch::{Change, ListWatch, Query, Step, TableColumn, WatchFailure, watch};
