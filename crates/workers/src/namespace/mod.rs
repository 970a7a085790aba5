//! The worker that lets labelled Pods reach their seed's API server.

mod network_policy;
mod planner;
mod policy;
mod resolver;
mod variant;

pub use network_policy::ApiServerPolicy;
