use k8s_openapi::api::core::v1::Secret;
use seedlet_client_map::{
    Query,
    provider::{Known, SecretData},
};
use seedlet_supervisor::{Inventory, Seed, Source};

use crate::{Scope, scope::Described};

/// Secrets labelled `sigs.k8s.io/multicluster-runtime-kubeconfig=true`, with a kubeconfig under `kubeconfig`. Each is
/// a seed of the Secret's name.
pub struct KubeconfigSecrets(Scope);

impl KubeconfigSecrets {
    /// The namespace that is read unless the scope names another.
    pub const NAMESPACE: &str = "default";

    /// Follows the Secrets in `scope`.
    pub fn new(scope: Scope) -> Self {
        Self(scope)
    }
}

impl Source for KubeconfigSecrets {
    fn name(&self) -> String {
        "secrets".into()
    }

    async fn run(&self, inventory: &Inventory) -> anyhow::Result<()> {
        let (scope, trust) = (&self.0, self.0.trust.clone());
        let labels = scope.marked_by("sigs.k8s.io/multicluster-runtime-kubeconfig=true")?;
        let query =
            Query::of::<Secret>().namespace(scope.namespace.as_deref().unwrap_or(Self::NAMESPACE)).labels(&labels);
        let follow = scope.follow(query, inventory, move |secret| {
            let Described { metadata } = secret.decode()?;
            let credentials = secret.decode::<SecretData>()?.kubeconfig("kubeconfig", &trust);
            let seed =
                Seed::new(&metadata.name, metadata.uid, Known::new(format!("Secret {}", secret.key()), credentials));
            Ok(metadata.deletion_timestamp.is_none().then(|| seed.with_labels(metadata.labels)))
        });
        follow.await
    }
}
