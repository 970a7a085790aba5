//! Inventories of clusters, each a [`Source`](seedlet_supervisor::Source) that is followed live.
//!
//! | Source | Each seed is |
//! |---|---|
//! | [`Gardener`] | a Seed |
//! | [`Contexts`] | a context of a kubeconfig file or folder |
//! | [`KubeconfigSecrets`] | a labelled Secret, as multicluster-runtime has them |
//! | [`ClusterApi`] | a Cluster of Cluster API |
//! | [`ArgoCd`] | a cluster Secret of Argo CD |
//!
//! One bad entry affects only itself, and a source that cannot be read removes no seed.

mod argocd;
mod cluster_api;
mod contexts;
mod gardener;
mod scope;
mod secrets;

pub use argocd::ArgoCd;
pub use cluster_api::ClusterApi;
pub use contexts::Contexts;
pub use gardener::{Gardener, ShootAccess};
pub use scope::Scope;
pub use secrets::KubeconfigSecrets;
