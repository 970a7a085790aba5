//! Keeps the certificate, the token and the kubeconfig current.

use std::{net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use seedlet_fleet_store::Store;
use seedlet_text::describe;
use tokio::time::{sleep, timeout};

use crate::{ApiSettings, handler::Handler, identity::Identity, kubeconfig::Kubeconfig};

const INTERVAL: Duration = Duration::from_millis(500);

pub struct Files {
    pub store: Store,
    pub settings: ApiSettings,
    pub identity: Arc<Identity>,
    pub url: String,
    pub written: Mutex<Option<Kubeconfig>>,
}

pub fn host(url: &str) -> Option<String> {
    Some(url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).into())
}

impl Files {
    /// Also ends the warm-up, since the seeds should have their contexts before anyone is answered.
    pub async fn keep_current(self: Arc<Self>, handler: Arc<Handler>) {
        let mut last_problem = None;
        loop {
            let is_warm = timeout(INTERVAL, handler.warm_up.wait_for(&self.store)).await.is_ok();
            let files = self.clone();
            let refreshed = tokio::task::spawn_blocking(move || files.refresh(is_warm)).await;
            let problem = refreshed
                .ok()
                .and_then(Result::err)
                .map(|error| describe(error.as_ref()));
            if problem.is_some() && problem != last_problem {
                tracing::warn!(
                    problem,
                    "the fleet API keeps its last certificate, token and kubeconfig"
                );
            }
            last_problem = problem;
            if is_warm {
                handler.warm_up.finish();
                sleep(INTERVAL).await;
            }
        }
    }

    /// Blocks.
    pub fn refresh(&self, is_warm: bool) -> anyhow::Result<()> {
        let reloaded = self.identity.reload(&self.settings);
        let seeds = [self.store.ready_seeds(), self.store.unready_seeds()].concat();
        let mut seeds: Vec<_> = seeds.iter().map(|seed| seed.name().to_owned()).collect();
        seeds.sort();
        let next = Kubeconfig {
            url: self.url.clone(),
            is_loopback: host(&self.url).is_some_and(|host| host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())),
            authority_pem: self.identity.authority_pem(),
            token: self.identity.token(),
            seeds,
            may_lack_seeds: !is_warm,
        };
        let mut written = self.written.lock();
        if written.as_ref() != Some(&next) {
            next.write(&self.settings.kubeconfig)?;
            *written = Some(next);
        }
        reloaded
    }
}
