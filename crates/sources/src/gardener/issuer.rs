//! Short-lived kubeconfigs for Shoots. Each makes the garden generate an RSA key, so the requests are limited.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{Api, api::PostParams};
use seedlet_client_map::{Credentials, Kubeconfig, Pass};
use seedlet_gardener::Shoot;
use seedlet_pacing::{InFlight, Throttle, Window};
use seedlet_text::status_code;
use seedlet_watch::{ObjectKey, RawObject};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::Scope;

pub const HOUR: Duration = Duration::from_secs(3600);

/// The rights to request on a Shoot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// Asks the garden for kubeconfigs, as many at once as it bears well. Clones share that limit.
#[derive(Clone, Default)]
pub struct Issuer {
    window: Arc<Window>,
    throttle: Option<Arc<Throttle>>,
}

impl Issuer {
    /// Also keeps to a rate. After a pause, the requests of two seconds may be sent at once.
    pub fn at_most(per_second: NonZeroU32) -> Self {
        let burst = per_second.get().saturating_mul(2).saturating_add(1);
        Self {
            window: Arc::default(),
            throttle: Some(Arc::new(Throttle::new(per_second.get(), burst))),
        }
    }

    pub async fn turn(&self) -> InFlight {
        if let Some(throttle) = &self.throttle {
            throttle.turn().await;
        }
        self.window.enter().await
    }

    /// The garden may cut `lifetime` short.
    pub async fn issue(
        &self,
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
            let asked = Instant::now();
            let answer: kube::Result<RawObject> = shoots
                .create_subresource(access.subresource(), &shoot.name, &PostParams::default(), &request)
                .await;
            // A 429 that the transport has waited out shows as latency.
            match &answer {
                Ok(_) => self.window.note_answer(asked),
                Err(error) if matches!(status_code(error), None | Some(429 | 503 | 504)) => {
                    self.window.note_refusal(asked);
                }
                Err(_) => {}
            }
            credentials_in(&answer?.decode::<Value>()?["status"], scope)
        };
        ask.await
            .with_context(|| format!("{} of the Shoot {shoot}", access.subresource()))
    }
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
