//! Reaching a Seed that names no credentials.
//!
//! The next route is tried only where one does not exist, never where it fails: it might give more rights.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, bail};
use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use kube::Api;
use seedlet_client_map::{
    Credentials, Link,
    provider::{Provider, SecretKubeconfig},
};
use seedlet_gardener::{ManagedSeed, Shoot};
use seedlet_pacing::InFlight;
use seedlet_watch::{Mirror, ObjectKey, Query, RawObject, Signal};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;

use super::{
    ShootAccess,
    issuer::{HOUR, Issuer},
    outline::{Endpoint, Outline},
};
use crate::Scope;

pub const NAMESPACE: &str = "garden";

/// The operator's Secret, a short-lived kubeconfig from the Seed's Shoot, or gardenctl's Secret.
pub struct Routes {
    pub scope: Scope,
    pub issuer: Issuer,
    pub endpoints: Endpoints,
    pub seed: String,
    pub self_hosted: bool,
    pub access: ShootAccess,
    pub secret: Option<SecretKubeconfig>,
    /// gardenctl's Secret, or why it is not looked for.
    pub login: Result<Arc<SecretKubeconfig>, &'static str>,
    pub taken: watch::Sender<Option<Route>>,
}

#[derive(Clone, PartialEq)]
pub enum Route {
    Shoot(ObjectKey),
    Login,
}

impl Routes {
    async fn shoot(&self) -> anyhow::Result<Option<ObjectKey>> {
        if self.self_hosted {
            return Ok(Some(ObjectKey::new(NAMESPACE, &self.seed)));
        }
        let client = self.scope.link.client().clone();
        let managed_seeds = Api::<RawObject>::namespaced_with(client, NAMESPACE, &ManagedSeed::resource());
        let managed = match managed_seeds.get(&self.seed).await {
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
            found => found.with_context(|| format!("{}, and its ManagedSeed cannot be read", self.advice()))?,
        };
        let managed: ManagedSeed = managed.decode()?;
        Ok(Some(ObjectKey::new(
            NAMESPACE,
            managed.shoot().context("its ManagedSeed names no Shoot")?,
        )))
    }

    /// Whether the next read will ask the garden to issue one. The read itself reports any failure.
    async fn needs_a_kubeconfig(&self) -> bool {
        if let Some(secret) = &self.secret
            && !matches!(secret.credentials_if_present().await, Ok(None))
        {
            return false;
        }
        let taken = self.taken.borrow().clone();
        match taken {
            Some(Route::Shoot(_)) => true,
            Some(Route::Login) => false,
            None => matches!(self.shoot().await, Ok(Some(_))),
        }
    }

    async fn login(&self) -> anyhow::Result<Credentials> {
        let no_route = format!("{} and no ManagedSeed", self.advice());
        let login = match &self.login {
            Ok(login) => login,
            Err(why) => bail!("{no_route}; {NAMESPACE}/{}.login is not tried, since {why}", self.seed),
        };
        let found = login.credentials_if_present().await.with_context(|| no_route.clone())?;
        found.with_context(|| format!("{no_route}, and there is no {}", login.origin()))
    }

    fn advice(&self) -> String {
        let mend = self.secret.as_ref().map_or("seeds.secret".into(), |secret| {
            format!("create the {}", secret.origin())
        });
        format!(
            "no credentials: set seeds.kubeconfigs.{} or {mend}; the Seed has no spec.secretRef",
            self.seed
        )
    }

    /// Nothing is watched for a route before it is taken.
    fn changes_of_the_route(&self) -> BoxStream<'static, ()> {
        let mut taken = self.taken.subscribe();
        let endpoints = self.endpoints.clone();
        let login = self.login.clone();
        let changes = async move {
            let route = taken
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|route| route.clone());
            match (route, login) {
                (Some(Route::Shoot(shoot)), _) => endpoints.changes_of(shoot),
                (Some(Route::Login), Ok(login)) => login.changes(),
                _ => stream::empty().boxed(),
            }
        };
        changes.flatten_stream().boxed()
    }
}

impl PartialEq for Routes {
    fn eq(&self, other: &Self) -> bool {
        self.seed == other.seed
            && self.self_hosted == other.self_hosted
            && self.access == other.access
            && self.secret == other.secret
            && self.login == other.login
    }
}

impl Provider for Routes {
    fn origin(&self) -> String {
        let shoot = format!("{} of its Shoot", self.access.subresource());
        match (&self.secret, &self.login) {
            (Some(secret), _) => format!("{}, or else {shoot}", secret.origin()),
            (None, Ok(login)) => format!("{shoot}, or else {}", login.origin()),
            (None, Err(_)) => shoot,
        }
    }

    async fn turn(&self) -> Option<InFlight> {
        if !self.needs_a_kubeconfig().await {
            return None;
        }
        Some(self.issuer.turn().await)
    }

    async fn credentials(&self) -> anyhow::Result<Credentials> {
        if let Some(secret) = &self.secret
            && let Some(credentials) = secret.credentials_if_present().await?
        {
            return Ok(credentials);
        }
        let taken = self.taken.borrow().clone();
        if taken == Some(Route::Login)
            && let Ok(credentials) = self.login().await
        {
            return Ok(credentials);
        }
        if let Some(shoot) = self.shoot().await? {
            self.taken.send_replace(Some(Route::Shoot(shoot.clone())));
            return self.issuer.issue(&self.scope, &shoot, self.access, HOUR).await;
        }
        let credentials = self.login().await?;
        self.taken.send_replace(Some(Route::Login));
        Ok(credentials)
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        let of_the_secret = self
            .secret
            .as_ref()
            .map_or_else(|| stream::empty().boxed(), Provider::changes);
        stream::select(of_the_secret, self.changes_of_the_route()).boxed()
    }
}

/// The endpoints of the Shoots behind ManagedSeeds. Clones share one watch, which starts with the first that needs it.
#[derive(Clone)]
pub struct Endpoints {
    link: Link,
    changed: Signal,
    mirror: Arc<OnceLock<Mirror<Endpoint>>>,
}

impl Endpoints {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            changed: Signal::default(),
            mirror: Arc::default(),
        }
    }

    fn of(&self, shoot: &ObjectKey) -> Option<Endpoint> {
        let mirror = self.mirror.get_or_init(|| {
            // The watch serves every seed, so it must not log under the first one's span.
            let _span = tracing::debug_span!(parent: None, "shoots").entered();
            let query = Query::new(Shoot::resource()).namespace(NAMESPACE);
            Mirror::start_with(self.link.client(), query, &self.changed, |shoot| {
                Ok(Outline::of(shoot)?.endpoint())
            })
        });
        mirror.read().objects.get(shoot).cloned()
    }

    fn changes_of(self, shoot: ObjectKey) -> BoxStream<'static, ()> {
        let changed = self.changed.subscribe();
        let mut last = self.of(&shoot);
        let signals = WatchStream::from_changes(changed);
        let has_moved = move |(): &()| {
            let now = self.of(&shoot);
            let has_moved = last.is_some() && now.is_some() && last != now;
            last = now.or(last.take());
            std::future::ready(has_moved)
        };
        signals.filter(has_moved).boxed()
    }
}
