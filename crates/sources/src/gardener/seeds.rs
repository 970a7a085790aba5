use std::{collections::BTreeMap, sync::Arc};

use anyhow::anyhow;
use seedlet_client_map::provider::{DynProvider, Known, Provider, SecretKubeconfig, Secrets};
use seedlet_supervisor::{Inventory, Seed, Source};
use seedlet_watch::{ObjectKey, Query};

use super::{
    ShootAccess,
    issuer::Issuer,
    route::{Endpoints, NAMESPACE, Routes},
};
use crate::{
    Scope,
    entries::{self, Candidate},
};

const NO_SECRETS: &str = "no Secret may be read without seeds.read_secrets = true";

/// The Seeds of a Gardener landscape. Each has a [`seedlet_gardener::Seed`] as its payload.
///
/// Credentials come from the first of these that a Seed has: those [given](Self::credentials) for its name, its
/// `spec.secretRef`, the [Secret pattern](Self::secret), the Shoot behind its ManagedSeed, and gardenctl's Secret
/// `garden/NAME.login`.
#[derive(Clone)]
pub struct Gardener {
    scope: Scope,
    secrets: Secrets,
    names: Vec<String>,
    wait_until_ready: bool,
    given: BTreeMap<String, DynProvider>,
    secret: Option<ObjectKey>,
    shoot_access: ShootAccess,
    /// Whether more rights than a viewer's would come as a surprise.
    is_viewer_asked_for: bool,
    read_secrets: bool,
    issuer: Issuer,
    endpoints: Endpoints,
}

impl Gardener {
    /// Follows the Seeds that the scope's selector matches.
    pub fn new(scope: Scope) -> Self {
        Self {
            secrets: Secrets::new(scope.link.clone(), scope.trust.clone()),
            endpoints: Endpoints::new(scope.link.clone()),
            scope,
            names: Vec::new(),
            wait_until_ready: true,
            given: BTreeMap::new(),
            secret: None,
            shoot_access: ShootAccess::Admin,
            is_viewer_asked_for: false,
            read_secrets: true,
            issuer: Issuer::default(),
        }
    }

    /// Takes only the Seeds of these names. None means all.
    pub fn names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            names: names.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// Whether workers wait until a Seed is ready, as they do by default.
    pub fn wait_until_ready(self, wait_until_ready: bool) -> Self {
        Self {
            wait_until_ready,
            ..self
        }
    }

    /// Reaches the Seed `name` through `provider`.
    pub fn credentials(mut self, name: impl Into<String>, provider: impl Provider) -> Self {
        self.given.insert(name.into(), DynProvider::new(provider));
        self
    }

    /// The Secret for Seeds without a `spec.secretRef`, with `{name}` for the Seed's name. Where it does not exist,
    /// the ManagedSeed is tried.
    pub fn secret(self, pattern: ObjectKey) -> Self {
        Self {
            secret: Some(pattern),
            ..self
        }
    }

    /// Which kubeconfig to request for a ManagedSeed. By default, the admin's. A viewer never gets gardenctl's Secret.
    pub fn shoot_access(self, shoot_access: ShootAccess) -> Self {
        Self {
            shoot_access,
            is_viewer_asked_for: shoot_access == ShootAccess::Viewer,
            ..self
        }
    }

    /// Like [`shoot_access`](Self::shoot_access), where nobody has asked for it and it merely suffices.
    pub fn sufficient_shoot_access(self, shoot_access: ShootAccess) -> Self {
        Self {
            shoot_access,
            is_viewer_asked_for: false,
            ..self
        }
    }

    /// Whether credentials may come from Secrets in the garden, as they may by default.
    pub fn read_secrets(self, read_secrets: bool) -> Self {
        Self { read_secrets, ..self }
    }

    fn kubeconfig_in(&self, namespace: impl Into<String>, name: impl Into<String>) -> SecretKubeconfig {
        self.secrets.kubeconfig(ObjectKey::new(namespace, name), "kubeconfig")
    }

    fn provider(&self, seed: &seedlet_gardener::Seed) -> DynProvider {
        if let Some(given) = self.given.get(&seed.metadata.name) {
            return given.clone();
        }
        match seed.secret_ref() {
            Some((namespace, name)) if self.read_secrets => DynProvider::new(self.kubeconfig_in(namespace, name)),
            Some((namespace, name)) => {
                let origin = format!("Secret {namespace}/{name}");
                let refusal = anyhow!("its credentials are in the {origin}, and {NO_SECRETS}");
                DynProvider::new(Known::new(origin, Err(refusal)))
            }
            None => DynProvider::new(self.routes(seed)),
        }
    }

    fn routes(&self, seed: &seedlet_gardener::Seed) -> Routes {
        let name = &seed.metadata.name;
        let fill = |part: &str| part.replace("{name}", name);
        let secret = match &self.secret {
            Some(pattern) if self.read_secrets => {
                Some(self.kubeconfig_in(fill(&pattern.namespace), fill(&pattern.name)))
            }
            _ => None,
        };
        let login = if self.is_viewer_asked_for {
            Err("it may give more than a viewer's rights")
        } else if !self.read_secrets {
            Err(NO_SECRETS)
        } else if secret.is_some() {
            Err("it may give more rights than the configured Secret")
        } else {
            Ok(Arc::new(self.kubeconfig_in(NAMESPACE, format!("{name}.login"))))
        };
        Routes {
            scope: self.scope.clone(),
            issuer: self.issuer.clone(),
            endpoints: self.endpoints.clone(),
            seed: name.clone(),
            self_hosted: seed.is_self_hosted_shoot(),
            access: self.shoot_access,
            secret,
            login,
            taken: tokio::sync::watch::Sender::default(),
        }
    }

    fn describe(&self, seed: seedlet_gardener::Seed) -> Candidate {
        let metadata = &seed.metadata;
        let name = &metadata.name;
        if !self.names.is_empty() && !self.names.contains(name) {
            return Candidate::default();
        }
        let mut described = Seed::new(name, &metadata.uid, self.provider(&seed));
        if self.wait_until_ready && !seed.is_ready() {
            described =
                described.unready("it has neither Bootstrapped=True nor a lastOperation and GardenletReady=True");
        }
        let uses_its_secret = self.read_secrets && seed.secret_ref().is_some() && !self.given.contains_key(name);
        let mut note = None;
        if self.is_viewer_asked_for && uses_its_secret {
            note = Some(format!(
                "{name} is reached through its spec.secretRef, which may give more than a viewer's rights"
            ));
        }
        Candidate {
            seed: Some(described.with_labels(metadata.labels.clone()).with_payload(seed)),
            note,
        }
    }
}

impl Source for Gardener {
    fn name(&self) -> String {
        "gardener".into()
    }

    async fn run(&self, inventory: &Inventory) -> anyhow::Result<()> {
        let mut query = Query::new(seedlet_gardener::Seed::resource()).labels(&self.scope.selector);
        if let [only] = &self.names[..] {
            query = query.fields(format!("metadata.name={only}"));
        }
        let this = self.clone();
        entries::follow(&self.scope.link, vec![query], inventory, move |seed| {
            Ok(this.describe(seed.decode()?))
        })
        .await
    }
}
