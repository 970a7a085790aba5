mod shoot;

use std::collections::BTreeMap;

use seedlet_client_map::{
    ObjectKey, Query,
    provider::{DynProvider, Provider, Secrets},
};
use seedlet_supervisor::{Inventory, Seed, Source};
pub use shoot::ShootAccess;

use self::shoot::ShootKubeconfig;
use crate::Scope;

/// The Seeds of a Gardener landscape. Each has a [`seedlet_gardener::Seed`] as its payload.
///
/// Credentials come from the first of these that a Seed has: those [given](Self::credentials) for its name, its
/// `spec.secretRef`, the [Secret pattern](Self::secret), and the Shoot behind its ManagedSeed.
#[derive(Clone)]
pub struct Gardener {
    scope: Scope,
    secrets: Secrets,
    names: Vec<String>,
    wait_until_ready: bool,
    given: BTreeMap<String, DynProvider>,
    secret: Option<ObjectKey>,
    shoot_access: ShootAccess,
}

impl Gardener {
    /// Follows the Seeds that the scope's selector matches.
    pub fn new(scope: Scope) -> Self {
        Self {
            secrets: Secrets::new(scope.link.clone(), scope.trust.clone()),
            scope,
            names: Vec::new(),
            wait_until_ready: true,
            given: BTreeMap::new(),
            secret: None,
            shoot_access: ShootAccess::Admin,
        }
    }

    /// Takes only the Seeds of these names. None means all.
    pub fn names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { names: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Whether workers wait until a Seed is ready, as they do by default.
    pub fn wait_until_ready(self, wait_until_ready: bool) -> Self {
        Self { wait_until_ready, ..self }
    }

    /// Reaches the Seed `name` through `provider`.
    pub fn credentials(mut self, name: impl Into<String>, provider: impl Provider) -> Self {
        self.given.insert(name.into(), DynProvider::new(provider));
        self
    }

    /// The Secret for Seeds without a `spec.secretRef`, with `{name}` for the Seed's name. Where it does not exist,
    /// the ManagedSeed is tried.
    pub fn secret(self, pattern: ObjectKey) -> Self {
        Self { secret: Some(pattern), ..self }
    }

    /// Which kubeconfig to request for a ManagedSeed. By default, the admin's.
    pub fn shoot_access(self, shoot_access: ShootAccess) -> Self {
        Self { shoot_access, ..self }
    }

    fn provider(&self, seed: &seedlet_gardener::Seed) -> DynProvider {
        let name = &seed.metadata.name;
        if let Some(given) = self.given.get(name) {
            return given.clone();
        }
        if let Some((namespace, name)) = seed.secret_ref() {
            return DynProvider::new(self.secrets.kubeconfig(ObjectKey::new(namespace, name), "kubeconfig"));
        }
        let secret = self.secret.as_ref().map(|pattern| {
            let fill = |part: &str| part.replace("{name}", name);
            self.secrets.kubeconfig(ObjectKey::new(fill(&pattern.namespace), fill(&pattern.name)), "kubeconfig")
        });
        DynProvider::new(ShootKubeconfig::new(&self.scope, seed, self.shoot_access, secret))
    }

    fn describe(&self, seed: seedlet_gardener::Seed) -> Option<Seed> {
        let metadata = &seed.metadata;
        if !self.names.is_empty() && !self.names.contains(&metadata.name) {
            return None;
        }
        let mut described = Seed::new(&metadata.name, &metadata.uid, self.provider(&seed));
        if self.wait_until_ready && !seed.is_ready() {
            described =
                described.unready("it has neither Bootstrapped=True nor a lastOperation and GardenletReady=True");
        }
        Some(described.with_labels(metadata.labels.clone()).with_payload(seed))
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
        self.scope.follow(query, inventory, move |seed| Ok(this.describe(seed.decode()?))).await
    }
}
