//! Where the credentials of one cluster come from.

mod local;
mod secret;

pub use local::{InCluster, KubeconfigFile};
pub use secret::{SecretData, SecretKubeconfig, Secrets};

pub use crate::credentials::provider::{DynProvider, Known, Provider};
