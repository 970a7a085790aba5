//! Keeps the certificate, the token and the kubeconfig current.

use std::{net::IpAddr, pin::pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use seedlet_client_map::provider::Provider;
use seedlet_fleet_store::Store;
use seedlet_supervisor::SeedHandle;
use seedlet_text::describe;
use tokio::time::{Instant, sleep};

use crate::{ApiSettings, auth::identity::Identity, reads::objects::Reader, server::kubeconfig::Kubeconfig};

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
    pub async fn keep_current(self: Arc<Self>, reader: Arc<Reader>) {
        let mut warming_up = pin!(reader.warm_up.wait_for(&self.store));
        let mut is_warm = false;
        let mut seeds = 0;
        let mut last_problem = None;
        loop {
            let has_other_seeds = || self.store.seeds().len() != seeds;
            tokio::select! {
                () = &mut warming_up, if !is_warm => is_warm = true,
                () = self.store.until(Instant::now() + INTERVAL, has_other_seeds), if !is_warm => {}
                () = sleep(INTERVAL) => {}
            }
            seeds = self.store.seeds().len();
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
                reader.warm_up.finish();
            }
        }
    }

    /// A given certificate is not valid for them, and a proxy at another address may route by the server name.
    pub fn has_server_names(&self) -> bool {
        self.settings.certificate.is_none() && self.settings.url.is_none()
    }

    /// Blocks.
    pub fn refresh(&self, is_warm: bool) -> anyhow::Result<()> {
        let reloaded = self.identity.reload(&self.settings);
        let with_its_namespace = |seed: &SeedHandle| {
            let of_the_connection = seed.connection().map(|found| found.client().default_namespace().into());
            let of_the_credentials = || Some(seed.description().credentials().at_hand()?.namespace()?.into());
            (seed.name().into(), of_the_connection.or_else(of_the_credentials))
        };
        let seeds = self.store.seeds().iter().map(with_its_namespace).collect();
        let next = Kubeconfig {
            url: self.url.clone(),
            is_loopback: host(&self.url).is_some_and(|host| host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())),
            authority_pem: self.identity.authority_pem(),
            token: self.identity.token(),
            has_server_names: self.has_server_names(),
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
