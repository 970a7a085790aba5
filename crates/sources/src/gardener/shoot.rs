//! Reaching a Seed that names no credentials.

use anyhow::{Context, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream::BoxStream};
use kube::{Api, api::PostParams};
use seedlet_client_map::{
    Credentials, Kubeconfig, Pass, RawObject,
    provider::{Provider, SecretKubeconfig},
};
use seedlet_gardener::{ManagedSeed, Seed, Shoot};
use serde_json::{Value, json};

use crate::Scope;

const NAMESPACE: &str = "garden";
const LIFETIME_SECONDS: u32 = 3600;

/// The rights to request on the Shoot behind a ManagedSeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ShootAccess {
    /// All rights.
    Admin,
    /// Reading all but Secrets. Needs Gardener v1.86.
    Viewer,
}

impl ShootAccess {
    /// The Shoot's subresource that issues such a kubeconfig.
    pub fn subresource(self) -> &'static str {
        match self {
            Self::Admin => "adminkubeconfig",
            Self::Viewer => "viewerkubeconfig",
        }
    }
}

/// The operator's Secret if it exists, or else a short-lived kubeconfig from the Seed's Shoot.
pub struct ShootKubeconfig {
    scope: Scope,
    seed: String,
    self_hosted: bool,
    access: ShootAccess,
    secret: Option<SecretKubeconfig>,
}

impl ShootKubeconfig {
    pub fn new(scope: &Scope, seed: &Seed, access: ShootAccess, secret: Option<SecretKubeconfig>) -> Self {
        let self_hosted = seed.is_self_hosted_shoot();
        Self { scope: scope.clone(), seed: seed.metadata.name.clone(), self_hosted, access, secret }
    }

    fn api(&self, resource: &kube::core::ApiResource) -> Api<RawObject> {
        Api::namespaced_with(self.scope.link.client().clone(), NAMESPACE, resource)
    }

    async fn shoot(&self) -> anyhow::Result<String> {
        if self.self_hosted {
            return Ok(self.seed.clone());
        }
        let (seed, secret) = (&self.seed, self.secret.as_ref());
        let mend = secret.map_or("seeds.secret".into(), |secret| format!("create the {}", secret.origin()));
        let no_route =
            format!("no credentials: set seeds.kubeconfigs.{seed} or {mend}; the Seed has no spec.secretRef");
        let managed = match self.api(&ManagedSeed::resource()).get(seed).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                return Err(anyhow!("{no_route} and no ManagedSeed"));
            }
            found => found.with_context(|| format!("{no_route}, and its ManagedSeed cannot be read"))?,
        };
        managed.decode::<ManagedSeed>()?.shoot().map(String::from).context("its ManagedSeed names no Shoot")
    }

    async fn mint(&self, shoot: &str) -> anyhow::Result<Credentials> {
        let kind = if self.access == ShootAccess::Admin { "AdminKubeconfigRequest" } else { "ViewerKubeconfigRequest" };
        let request = json!({
            "apiVersion": "authentication.gardener.cloud/v1alpha1",
            "kind": kind,
            "spec": {"expirationSeconds": LIFETIME_SECONDS},
        });
        let client = Pass::ShootKubeconfigs.give_to(self.scope.link.client().clone());
        let shoots = Api::<RawObject>::namespaced_with(client, NAMESPACE, &Shoot::resource());
        let params = PostParams::default();
        let answer: RawObject = shoots.create_subresource(self.access.subresource(), shoot, &params, &request).await?;
        let answer = answer.decode::<Value>()?;
        let field = |name: &str| answer["status"][name].as_str();
        let kubeconfig = field("kubeconfig").and_then(|text| BASE64_STANDARD.decode(text).ok());
        let kubeconfig = Kubeconfig::parse(&kubeconfig.context("the answer has no kubeconfig")?)?;
        let expiry = field("expirationTimestamp").and_then(|text| text.parse().ok());
        Ok(kubeconfig.credentials(None, &self.scope.trust)?.minted_until(expiry.context("the answer has no expiry")?))
    }
}

impl PartialEq for ShootKubeconfig {
    fn eq(&self, other: &Self) -> bool {
        (&self.seed, self.self_hosted, self.access, &self.secret)
            == (&other.seed, other.self_hosted, other.access, &other.secret)
    }
}

impl Provider for ShootKubeconfig {
    fn origin(&self) -> String {
        let shoot = format!("{} of its Shoot", self.access.subresource());
        self.secret.as_ref().map_or(shoot.clone(), |secret| format!("{}, or else {shoot}", secret.origin()))
    }

    async fn credentials(&self) -> anyhow::Result<Credentials> {
        if let Some(secret) = &self.secret
            && let Some(credentials) = secret.credentials_if_present().await?
        {
            return Ok(credentials);
        }
        let shoot = self.shoot().await?;
        self.mint(&shoot)
            .await
            .with_context(|| format!("{} of the Shoot {NAMESPACE}/{shoot}", self.access.subresource()))
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        self.secret.as_ref().map_or_else(|| futures::stream::empty().boxed(), Provider::changes)
    }
}
