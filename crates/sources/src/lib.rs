//! Inventories of clusters, each a [`Source`](seedlet_supervisor::Source) that is followed live.
//!
//! | Source | Each seed is |
//! |---|---|
//! | [`Gardener`] | a Seed |
//! | [`Shoots`] | a Shoot |
//! | [`Contexts`] | a context of a kubeconfig file or folder |
//! | [`KubeconfigSecrets`] | a labelled Secret, as multicluster-runtime has them |
//! | [`ClusterApi`] | a Cluster of Cluster API |
//! | [`ClusterProfiles`] | a ClusterProfile |
//! | [`ArgoCd`] | a cluster Secret of Argo CD |
//!
//! One bad entry affects only itself, and a source that cannot be read removes no seed.

mod argocd;
mod cluster_api;
mod cluster_profile;
mod contexts;
mod entries;
mod gardener;
mod json;
mod scope;
mod secrets;

pub use argocd::ArgoCd;
pub use cluster_api::ClusterApi;
pub use cluster_profile::ClusterProfiles;
pub use contexts::{ContextFiles, Contexts, Scan};
pub use gardener::{Gardener, ShootAccess, Shoots};
pub use scope::Scope;
pub use secrets::KubeconfigSecrets;

/// A kubeconfig with one cluster and one user.
fn one_context(cluster: &serde_json::Value, user: &serde_json::Value) -> String {
    let kubeconfig = serde_json::json!({
        "contexts": [{"name": "entry", "context": {"cluster": "entry", "user": "entry"}}],
        "clusters": [{"name": "entry", "cluster": cluster}],
        "users": [{"name": "entry", "user": user}],
    });
    kubeconfig.to_string()
}
