//! Short-lived kubeconfigs for Shoots. Each makes the garden generate an RSA key, so the requests are paced.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{Api, api::PostParams};
use seedlet_client_map::{Credentials, Kubeconfig, ObjectKey, Pass, RawObject};
use seedlet_gardener::Shoot;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use crate::Scope;

pub const HOUR: Duration = Duration::from_secs(3600);
const USUAL_RATE: NonZeroU32 = NonZeroU32::new(2).expect("it is not zero");
/// After a pause, the requests of this much time may be sent at once.
const BURST: Duration = Duration::from_secs(2);

/// The rights to request on a Shoot.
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

    fn request_kind(self) -> &'static str {
        match self {
            Self::Admin => "AdminKubeconfigRequest",
            Self::Viewer => "ViewerKubeconfigRequest",
        }
    }
}

/// Gives out turns, in the order of asking. Clones share them.
#[derive(Clone)]
pub struct Pace {
    interval: Duration,
    next_turn: Arc<Mutex<Option<Instant>>>,
}

impl Default for Pace {
    fn default() -> Self {
        Self::per_second(USUAL_RATE)
    }
}

impl Pace {
    pub fn per_second(rate: NonZeroU32) -> Self {
        Self {
            interval: Duration::from_secs(1) / rate.get(),
            next_turn: Arc::default(),
        }
    }

    /// A wait that is dropped uses up no turn.
    pub async fn turn(&self) {
        let mut next_turn = self.next_turn.lock().await;
        let now = Instant::now();
        let earliest = now.checked_sub(BURST).unwrap_or(now);
        let turn = next_turn.map_or(earliest, |next| next.max(earliest));
        tokio::time::sleep_until(turn).await;
        *next_turn = Some(turn + self.interval);
    }
}

/// Asks the garden for a kubeconfig. The garden may cut `lifetime` short.
pub async fn issue(
    scope: &Scope,
    shoot: &ObjectKey,
    access: ShootAccess,
    lifetime: Duration,
) -> anyhow::Result<Credentials> {
    let request = json!({
        "apiVersion": "authentication.gardener.cloud/v1alpha1",
        "kind": access.request_kind(),
        "spec": {"expirationSeconds": lifetime.as_secs()},
    });
    let client = Pass::ShootKubeconfigs.give_to(scope.link.client().clone());
    let shoots = Api::<RawObject>::namespaced_with(client, &shoot.namespace, &Shoot::resource());
    let ask = async {
        let params = PostParams::default();
        let answer: RawObject = shoots
            .create_subresource(access.subresource(), &shoot.name, &params, &request)
            .await?;
        credentials_in(&answer.decode::<Value>()?["status"], scope)
    };
    ask.await
        .with_context(|| format!("{} of the Shoot {shoot}", access.subresource()))
}

/// The kubeconfig has a context for each address of the Shoot. The current one is tried first.
fn credentials_in(status: &Value, scope: &Scope) -> anyhow::Result<Credentials> {
    let kubeconfig = status["kubeconfig"]
        .as_str()
        .and_then(|text| BASE64_STANDARD.decode(text).ok());
    let kubeconfig = Kubeconfig::parse(&kubeconfig.context("the answer has no kubeconfig")?)?;
    let expiry = status["expirationTimestamp"]
        .as_str()
        .and_then(|text| text.parse().ok());
    let expiry = expiry.context("the answer has no expiry")?;
    let mut credentials = kubeconfig.credentials(None, &scope.trust)?.minted_until(expiry);
    for context in kubeconfig.contexts() {
        if let Ok(other) = kubeconfig.credentials(Some(context), &scope.trust)
            && other != credentials
        {
            credentials = credentials.or_else(other.minted_until(expiry));
        }
    }
    Ok(credentials)
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn five_go_at_once_and_then_two_a_second() {
        let pace = Pace::default();
        let started = Instant::now();
        let take_turn = async |_| {
            pace.turn().await;
            started.elapsed().as_millis()
        };
        assert_eq!(join_all((0..8).map(take_turn)).await, [0, 0, 0, 0, 0, 500, 1000, 1500]);
        assert!(
            tokio::time::timeout(Duration::from_millis(100), pace.turn())
                .await
                .is_err()
        );
        assert_eq!(take_turn(0).await, 2000);
    }
}
