//! Real Kubernetes control planes on loopback, with ways to break them, for the tests, the demo and the benchmarks.
//!
//! A [`Cluster`] is one `kube-apiserver` and one `etcd`. No controller and no kubelet runs. A [`Relay`] in front of it
//! breaks connections, and a [`Front`] bends answers. No process outlives its owner, however that ends.
//!
//! To test a controller of your own, start with [`TestFleet`].

mod api;
mod authority;
mod binaries;
mod cluster;
pub mod crds;
mod daemon;
pub mod fixtures;
mod front;
mod generator;
mod kubelet;
mod landscape;
mod nginx;
pub mod pods;
mod port;
mod process;
mod relay;
mod server;
#[cfg(target_os = "linux")]
mod terminal;
mod test_fleet;
mod wait;

pub use api::{Api, Lines};
pub use authority::{Authority, Identity, KeyFormat};
pub use binaries::Binaries;
pub use cluster::{Cluster, Request};
pub use daemon::Daemon;
pub use front::Front;
pub use generator::Generator;
pub use kubelet::Kubelet;
pub use landscape::Landscape;
pub use nginx::Nginx;
pub use port::Port;
pub use process::{Process, Scratch, Usage};
pub use rcgen::KeyPair;
pub use relay::{Fault, Relay};
pub use rustix::process::Signal;
pub use server::{Reply, Server, failure, reply, streamed};
#[cfg(target_os = "linux")]
pub use terminal::Terminal;
pub use test_fleet::TestFleet;
pub use wait::{eventually, eventually_within};
