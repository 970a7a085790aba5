//! From credentials to a live connection with a Kubernetes cluster.
//!
//! ```text
//! Kubeconfig ─▶ Credentials ─▶ ClientMap ─▶ Connection ─┬─▶ kube::Client ─▶ ListWatch ─▶ Mirror
//!   (vetted)    (from a Provider)                       └─▶ Discovery
//! ```
//!
//! Every [`kube::Client`] made here has deadlines, size limits, a rate limit and dead-peer detection, and closes its
//! sockets when its [`Connection`] ends. This crate knows nothing of seeds or of Gardener.

mod accept;
mod backoff;
mod connection;
mod credentials;
pub mod discovery;
mod kubeconfig;
mod link;
mod map;
mod mirror;
mod object;
pub mod provider;
mod selector;
mod succession;
mod text;
mod transport;
mod watch;

#[doc(hidden)]
pub use accept::accept_each;
pub use backoff::Backoff;
pub use connection::{ConnectError, Connection, Trouble};
pub use credentials::Credentials;
pub use kubeconfig::{AllowedPlugin, Kubeconfig, KubeconfigError, Trust};
#[doc(hidden)]
pub use kubeconfig::{KubeconfigReader, parse_tree};
pub use link::Link;
pub use map::{ClientMap, Factory};
#[doc(hidden)]
pub use mirror::Changes;
pub use mirror::{Freshness, Mirror, MirrorState, Signal};
pub use object::{DecodeError, ObjectKey, RawObject};
pub use selector::{Selector, SelectorError};
#[doc(hidden)]
pub use text::stable_hash;
pub use text::{describe, printable, status_code};
pub use transport::{ClientSettings, Pass, SocketLimit, WriteGate};
#[doc(hidden)]
pub use transport::{Relayed, are_plugins_running, leave_the_terminal_alone, sending_from};
pub use watch::{Change, ListWatch, Query, Step, TableColumn, WatchFailure, watch};
