//! What a Gardener worker must know before it writes.

use std::time::Duration;

use anyhow::{Context as _, bail};
use futures::TryFutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use seedlet_controller::engine::{StaleView, Writes};
use seedlet_gardener::Seed;
use seedlet_supervisor::{
    Context,
    status::{Difference, Mode},
};

use super::{Confirmed, Outcome};
use crate::ModeSetting;

const IDENTITY_MAX_AGE: Duration = Duration::from_secs(5);

/// Holds every write to the mode, to the cluster's identity and to the limit on repairs.
pub struct WriteGuard {
    context: Context,
    setting: ModeSetting,
    auto_allowed: Box<dyn Fn(&Seed) -> bool + Send + Sync>,
    identity: Confirmed<String>,
    writes: Writes,
}

impl WriteGuard {
    pub fn new(context: &Context, setting: ModeSetting) -> Self {
        Self {
            context: context.clone(),
            setting,
            auto_allowed: Box::new(|_| true),
            identity: Confirmed::default(),
            writes: Writes::default(),
        }
    }

    /// Narrows the Seeds on which `auto` writes.
    pub fn auto_only_if(self, allowed: impl Fn(&Seed) -> bool + Send + Sync + 'static) -> Self {
        Self {
            auto_allowed: Box::new(allowed),
            ..self
        }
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
        if is_allowed && self.setting.writes_on(&seed) {
            Mode::Write
        } else {
            Mode::Observe
        }
    }

    /// Whether a gardenlet does the work and we only check it. What it cannot know is then no difference.
    pub fn is_onlooker(&self) -> bool {
        self.mode() == Mode::Observe && self.setting != ModeSetting::DryRun && self.seed().has_gardenlet()
    }

    pub fn stale(of: &'static str) -> anyhow::Error {
        StaleView(of).into()
    }

    /// Awaits `write` in write mode, and otherwise returns the difference. `content` stands for what is written.
    pub async fn write(
        &self,
        difference: Difference,
        content: impl std::hash::Hash,
        write: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<Outcome> {
        let object = difference.object.clone();
        let observed = self
            .writes
            .write(self.mode(), difference, object, content, write.map_ok(|()| true))
            .await?;
        Ok(observed.map_or(Outcome::Done, Outcome::Observed))
    }

    /// Fails unless the cluster was recently seen to be the one that the Seed describes.
    pub async fn check_identity(&self) -> anyhow::Result<()> {
        let expected = self.seed().cluster_identity().unwrap_or_default().to_owned();
        self.identity
            .check(expected, IDENTITY_MAX_AGE, self.confirm_identity())
            .await
    }

    /// The same, by a read made now.
    pub async fn confirm_identity(&self) -> anyhow::Result<()> {
        let seed = self.seed();
        let Some(expected) = seed.cluster_identity() else {
            return Ok(());
        };
        let maps = Api::<ConfigMap>::namespaced(self.context.client(), "kube-system");
        let map = maps
            .get_opt("cluster-identity")
            .await
            .context("reading kube-system/cluster-identity")?;
        match map.and_then(|map| map.data?.remove("cluster-identity")) {
            Some(found) if found == expected => Ok(()),
            None if seed.is_terminating() => Ok(()),
            Some(found) => bail!("wrong cluster: its cluster-identity is {found:?}, and the Seed's is {expected:?}"),
            None => bail!("the cluster has no kube-system/cluster-identity, and the Seed's is {expected:?}"),
        }
    }
}
