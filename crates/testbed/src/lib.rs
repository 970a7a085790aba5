//! Real Kubernetes control planes on loopback, with ways to break them, for the tests, the demo and the benchmarks.
//!
//! A [`Cluster`] is one `kube-apiserver` and one `etcd`. No controller and no kubelet runs, unless it is a [`ControlPlane`].
//! A [`Relay`] in front of it
//! breaks connections, and a [`Front`] bends answers. No process outlives its owner, however that ends.
//!
//! To test a controller of your own, start with [`TestFleet`].

mod cluster;
mod daemon;
mod gardener;
mod load;
mod local;
mod network;

pub use cluster::api::{Api, Lines};
pub use cluster::authority::{Authority, Identity, KeyFormat};
pub use cluster::binaries::Binaries;
pub use cluster::control_plane::ControlPlane;
pub use cluster::nodes::Nodes;
pub use cluster::routine::Routine;
pub use cluster::test_fleet::TestFleet;
pub use cluster::{Cluster, Request};
pub use daemon::Daemon;
#[cfg(target_os = "linux")]
pub use daemon::terminal::Terminal;
pub use gardener::landscape::Landscape;
pub use gardener::{crds, fixtures};
pub use load::generator::Generator;
pub use load::pods;
pub use load::replay::Replay;
pub use local::cache::ToolCache;
pub use local::port::Port;
pub use local::process::{Process, Scratch, Usage};
pub use local::wait::{eventually, eventually_within};
pub use network::front::Front;
pub use network::kubelet::Kubelet;
pub use network::nginx::Nginx;
pub use network::relay::{Fault, Relay};
pub use network::server::{Reply, Server, failure, reply, streamed};
pub use rcgen::KeyPair;
pub use rustix::process::Signal;
