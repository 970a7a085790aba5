use k8s_openapi::api::core::v1::Secret;
use seedlet_client_map::provider::{Known, SecretData};
use seedlet_supervisor::{Inventory, Seed, Source};
use seedlet_watch::{DecodeError, Query, RawObject, Selector};

use crate::{
    Scope,
    entries::{self, Candidate},
    scope::Described,
};

const USUAL_LABEL: &str = "sigs.k8s.io/multicluster-runtime-kubeconfig=true";

/// Secrets labelled `sigs.k8s.io/multicluster-runtime-kubeconfig=true`, with a kubeconfig under `kubeconfig`. Each is
/// a seed of the Secret's name.
#[derive(Clone)]
pub struct KubeconfigSecrets {
    scope: Scope,
    label: Option<Selector>,
    key: String,
}

impl KubeconfigSecrets {
    /// The namespace that is read unless the scope names another.
    pub const NAMESPACE: &str = "default";
    /// As the scope's namespace, it stands for all. Seeds are then named `NAMESPACE-NAME`.
    pub const ALL_NAMESPACES: &str = "*";

    /// Follows the Secrets in `scope`.
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            label: None,
            key: "kubeconfig".into(),
        }
    }

    /// Takes the Secrets with this label instead, such as `app=vcluster`. Those without the key are passed over.
    pub fn label(self, label: Selector) -> Self {
        Self {
            label: Some(label),
            ..self
        }
    }

    /// Reads the kubeconfig from this key instead.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            ..self
        }
    }

    fn namespace(&self) -> &str {
        self.scope.namespace.as_deref().unwrap_or(Self::NAMESPACE)
    }

    fn describe(&self, secret: &RawObject) -> Result<Candidate, DecodeError> {
        let Described { metadata } = secret.decode()?;
        let data: SecretData = secret.decode()?;
        let origin = format!("Secret {}", secret.key());
        if metadata.deletion_timestamp.is_some() {
            return Ok(Candidate::default());
        }
        // Such labels also mark a cluster's other Secrets.
        if self.label.is_some() && data.get(&self.key).is_none() {
            return Ok(Candidate::left_out(format!(
                "{origin} is left out: it has no key {:?}",
                self.key
            )));
        }
        let name = match self.namespace() {
            Self::ALL_NAMESPACES => format!("{}-{}", metadata.namespace, metadata.name),
            _ => metadata.name,
        };
        let credentials = Known::new(origin, data.kubeconfig(&self.key, &self.scope.trust));
        Ok(Seed::new(&name, metadata.uid, credentials)
            .with_labels(metadata.labels)
            .into())
    }
}

impl Source for KubeconfigSecrets {
    fn name(&self) -> String {
        "secrets".into()
    }

    async fn run(&self, inventory: &Inventory) -> anyhow::Result<()> {
        let label = self.label.as_ref().map_or(USUAL_LABEL.into(), ToString::to_string);
        let mut query = Query::of::<Secret>().labels(&self.scope.marked_by(&label)?);
        if self.namespace() != Self::ALL_NAMESPACES {
            query = query.namespace(self.namespace());
        }
        let this = self.clone();
        entries::follow(&self.scope.link, vec![query], inventory, move |secret| {
            this.describe(secret)
        })
        .await
    }
}
