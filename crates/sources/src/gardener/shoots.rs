use std::num::NonZeroU32;

use seedlet_client_map::{Credentials, provider::Provider};
use seedlet_gardener::Shoot;
use seedlet_pacing::InFlight;
use seedlet_supervisor::{Inventory, Seed, Source};
use seedlet_watch::{DecodeError, ObjectKey, Query, RawObject};

use super::{
    ShootAccess,
    issuer::{HOUR, Issuer},
    outline::{Endpoint, LABEL_PREFIX, Outline, State},
    projects::{Reach, next_reach, reach},
};
use crate::{
    Scope,
    entries::{self, Candidate},
    scope::Described,
};

/// The Shoots of a Gardener landscape: those of the scope's namespace, or else all that may be listed.
///
/// A seed is named `PROJECT--NAME`. Beside the Shoot's own labels it has `shoot.seedlet.dev/project`, `/seed`,
/// `/provider`, `/region`, `/purpose` and `/version`, which the scope's selector may use too.
#[derive(Clone)]
pub struct Shoots {
    scope: Scope,
    access: ShootAccess,
    accepted_restrictions: Vec<String>,
    issuer: Issuer,
}

impl Shoots {
    /// Follows the Shoots in `scope`, as a viewer.
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            access: ShootAccess::Viewer,
            accepted_restrictions: Vec::new(),
            issuer: Issuer::default(),
        }
    }

    /// Which kubeconfig to request. A viewer's lasts for six hours, and an admin's for one.
    pub fn access(self, access: ShootAccess) -> Self {
        Self { access, ..self }
    }

    /// Takes Shoots with these `spec.accessRestrictions` too, such as `eu-access-only`.
    pub fn access_restrictions(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            accepted_restrictions: names.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// How many kubeconfigs to request each second, at most. By default only the requests in flight are limited.
    pub fn kubeconfig_qps(self, rate: NonZeroU32) -> Self {
        Self {
            issuer: Issuer::at_most(rate),
            ..self
        }
    }

    fn describe(&self, shoot: &RawObject) -> Result<Candidate, DecodeError> {
        let Described { metadata } = shoot.decode()?;
        let outline = Outline::of(shoot)?;
        let mut labels = metadata.labels;
        labels.extend(outline.labels());
        if !self.scope.selector.matches(&labels) {
            return Ok(Candidate::default());
        }
        let is_accepted = |restriction: &str| self.accepted_restrictions.iter().any(|name| name == restriction);
        if let Some(restriction) = outline.restrictions().find(|restriction| !is_accepted(restriction)) {
            let note = format!(
                "the Shoot {} is left out: it has the access restriction {restriction:?}",
                shoot.key()
            );
            return Ok(Candidate::left_out(note));
        }
        let provider = ShootKubeconfig {
            scope: self.scope.clone(),
            issuer: self.issuer.clone(),
            access: self.access,
            shoot: shoot.key(),
            endpoint: outline.endpoint(),
        };
        // Neither name may have two hyphens in a row, so no two Shoots get the same.
        let name = format!("{}--{}", outline.project(), metadata.name);
        let seed = Seed::new(&name, metadata.uid, provider).with_labels(labels);
        let seed = outline.health().into_iter().fold(seed, Seed::with_health);
        Ok(match outline.state() {
            State::Awake => seed.into(),
            State::Asleep(reason) => seed.asleep(reason).into(),
            State::Missing(reason) => seed.unready(reason).into(),
        })
    }

    async fn follow(&self, reach: &Reach, inventory: &Inventory) -> anyhow::Result<()> {
        let mut query = Query::new(Shoot::resource());
        // The garden does not know our labels.
        if !self.scope.selector.to_string().contains(LABEL_PREFIX) {
            query = query.labels(&self.scope.selector);
        }
        let queries = match reach {
            Reach::Everywhere => vec![query],
            Reach::Namespaces(namespaces) => namespaces.iter().map(|name| query.clone().namespace(name)).collect(),
        };
        let this = self.clone();
        entries::follow(&self.scope.link, queries, inventory, move |shoot| this.describe(shoot)).await
    }
}

impl Source for Shoots {
    fn name(&self) -> String {
        "shoots".into()
    }

    async fn run(&self, inventory: &Inventory) -> anyhow::Result<()> {
        if let Some(namespace) = &self.scope.namespace {
            return self
                .follow(&Reach::Namespaces([namespace.clone()].into()), inventory)
                .await;
        }
        let link = &self.scope.link;
        let mut current = reach(link, None).await?;
        loop {
            current = tokio::select! {
                outcome = self.follow(&current, inventory) => return outcome,
                next = next_reach(&current, || reach(link, Some(&current))) => next,
            };
        }
    }
}

struct ShootKubeconfig {
    scope: Scope,
    issuer: Issuer,
    access: ShootAccess,
    shoot: ObjectKey,
    /// With another it is another provider, and so is asked at once.
    endpoint: Endpoint,
}

impl PartialEq for ShootKubeconfig {
    fn eq(&self, other: &Self) -> bool {
        self.shoot == other.shoot && self.access == other.access && self.endpoint == other.endpoint
    }
}

impl Provider for ShootKubeconfig {
    fn origin(&self) -> String {
        format!("{} of the Shoot {}", self.access.subresource(), self.shoot)
    }

    async fn turn(&self) -> Option<InFlight> {
        Some(self.issuer.turn().await)
    }

    async fn credentials(&self) -> anyhow::Result<Credentials> {
        // A certificate cannot be revoked, so the one that can do harm is the short one.
        let lifetime = if self.access == ShootAccess::Viewer {
            6 * HOUR
        } else {
            HOUR
        };
        self.issuer.issue(&self.scope, &self.shoot, self.access, lifetime).await
    }
}
