//! The one way in which a worker writes.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use anyhow::{Context as _, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use parking_lot::Mutex;
use seedlet_client_map::ObjectKey;
use seedlet_gardener::Seed;
use seedlet_supervisor::{
    Context,
    status::{Difference, Mode},
};

use super::{Confirmed, Outcome, fights::Fights};
use crate::ModeSetting;

const IDENTITY_MAX_AGE: Duration = Duration::from_secs(5);

/// A live read contradicts what a watch shows. The watch is about to catch up, or to be found dead.
#[derive(Debug)]
pub struct StaleView(pub &'static str);

impl std::fmt::Display for StaleView {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "nothing was written, since our view of {} is out of date", self.0)
    }
}

impl std::error::Error for StaleView {}

/// Holds every write to the mode, to the cluster's identity and to the limit on repairs.
pub struct Pen {
    context: Context,
    setting: ModeSetting,
    auto_allowed: Box<dyn Fn(&Seed) -> bool + Send + Sync>,
    identity: Confirmed<String>,
    fights: Mutex<Fights>,
}

impl Pen {
    pub fn new(context: &Context, setting: ModeSetting) -> Self {
        let (identity, fights) = Default::default();
        Self { context: context.clone(), setting, auto_allowed: Box::new(|_| true), identity, fights }
    }

    /// Narrows the Seeds on which `auto` writes.
    pub fn auto_only_if(self, allowed: impl Fn(&Seed) -> bool + Send + Sync + 'static) -> Self {
        Self { auto_allowed: Box::new(allowed), ..self }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn setting(&self) -> ModeSetting {
        self.setting
    }

    pub fn seed(&self) -> Seed {
        self.context.seed().description().payload().cloned().unwrap_or_default()
    }

    pub fn mode(&self) -> Mode {
        let seed = self.seed();
        let is_allowed = self.setting != ModeSetting::Auto || (self.auto_allowed)(&seed);
        if is_allowed && self.setting.writes_on(&seed) { Mode::Write } else { Mode::Observe }
    }

    pub fn stale(of: &'static str) -> anyhow::Error {
        StaleView(of).into()
    }

    /// Awaits `write` in write mode, and otherwise returns the difference. `content` stands for what is written.
    pub async fn write(
        &self,
        key: &ObjectKey,
        difference: Difference,
        content: impl Hash,
        write: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<Outcome> {
        if self.mode() != Mode::Write {
            return Ok(Outcome::Observed(difference));
        }
        let mut hasher = DefaultHasher::new();
        content.hash(&mut hasher);
        self.fights.lock().admit(key, hasher.finish())?;
        write.await?;
        self.fights.lock().wrote(key, hasher.finish());
        let action = match (difference.current.is_empty(), difference.wanted.is_empty()) {
            (true, _) => "created",
            (_, true) => "deleted",
            _ => "updated",
        };
        tracing::info!(object = difference.object, "{action}");
        Ok(Outcome::Done)
    }

    /// Fails unless the cluster was recently seen to be the one that the Seed describes.
    pub async fn check_identity(&self) -> anyhow::Result<()> {
        let expected = self.seed().cluster_identity().unwrap_or_default().to_owned();
        self.identity.check(expected, IDENTITY_MAX_AGE, self.confirm_identity()).await
    }

    /// The same, by a read made now.
    pub async fn confirm_identity(&self) -> anyhow::Result<()> {
        let seed = self.seed();
        let Some(expected) = seed.cluster_identity() else { return Ok(()) };
        let maps = Api::<ConfigMap>::namespaced(self.context.client(), "kube-system");
        let map = maps.get_opt("cluster-identity").await.context("reading kube-system/cluster-identity")?;
        match map.and_then(|map| map.data?.remove("cluster-identity")) {
            Some(found) if found == expected => Ok(()),
            None if seed.is_terminating() => Ok(()),
            Some(found) => bail!("wrong cluster: its cluster-identity is {found:?}, and the Seed's is {expected:?}"),
            None => bail!("the cluster has no kube-system/cluster-identity, and the Seed's is {expected:?}"),
        }
    }
}
