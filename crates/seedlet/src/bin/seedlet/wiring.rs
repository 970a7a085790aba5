//! From a config to the running parts.

use std::net::TcpListener;

use seedlet::{
    Seedlet,
    coordination::LeaseSettings,
    fleet_api::{ApiSettings, CertificateFiles, FleetApi, ServiceSettings},
    fleet_store::Store,
    workers::{ApiServerPolicy, Garden, InstallationRequired, ShootStateSync},
};

use crate::{
    config::{Authentication, Config},
    process::Descriptors,
    sources::{Audience, Dialled, Sources, Views},
};

pub struct Wiring<'a> {
    config: &'a Config,
    pub sources: Dialled,
    pub descriptors: Descriptors,
}

impl<'a> Wiring<'a> {
    /// Starts to connect to the garden, if anything needs one.
    pub fn new(config: &'a Config, audience: Audience) -> Self {
        let descriptors = Descriptors::share_out(config.serves_the_fleet());
        Self {
            config,
            sources: Sources::from(config).dial(audience, &descriptors),
            descriptors,
        }
    }

    /// A supervisor with the config's sources, and no worker yet.
    pub fn with_sources(&self) -> Seedlet {
        self.sources.add_to(self.sources.seedlet(), Views::Taken)
    }

    pub fn add_workers(&self, seedlet: Seedlet) -> Seedlet {
        if !self.config.has_gardener() {
            return seedlet;
        }
        let Some(link) = self.sources.garden.clone() else {
            return seedlet;
        };
        let garden = if let [only] = &self.config.seeds.names[..] {
            Garden::for_seed(link, only)
        } else {
            Garden::new(link)
        };
        let workers = self.config.effective_workers();
        seedlet
            .worker(InstallationRequired::new(garden.clone(), workers.installation_required))
            .worker(ShootStateSync::new(garden, workers.shoot_state))
            .worker(ApiServerPolicy::new(workers.network_policy))
    }

    /// Without coordination, the one shard that covers every seed.
    pub fn lease(&self) -> LeaseSettings {
        let coordination = &self.config.coordination;
        let mut lease = LeaseSettings::new(&coordination.namespace, &coordination.name);
        lease.shards = coordination.shards.get();
        lease.shard = coordination.shard;
        lease.duration = coordination.lease_duration;
        lease
    }

    /// Adds the cache worker, and prepares the fleet API.
    pub fn add_fleet(&self, seedlet: Seedlet, listener: TcpListener) -> anyhow::Result<(Seedlet, Store, FleetApi)> {
        let fleet = &self.config.fleet;
        let mut settings = fleet.store_settings();
        settings.drop_unready = fleet.drop_unready;
        settings.on_demand.survives_a_restart = fleet.on_demand || self.config.problems.enabled;
        let store = Store::new(settings);
        store.cache().set(fleet.rules());

        let mut settings = ApiSettings::new(fleet.listen, &fleet.kubeconfig);
        settings.url.clone_from(&fleet.url);
        settings.token_file.clone_from(&fleet.token_file);
        settings.state_dir = fleet.state_dir.clone().unwrap_or(settings.state_dir);
        settings.certificate = fleet.tls_cert.as_ref().zip(fleet.tls_key.as_ref()).map(|(chain, key)| {
            let mut files = CertificateFiles::new(chain, key);
            files.authority.clone_from(&fleet.tls_ca);
            files
        });
        if fleet.authentication == Authentication::Garden {
            settings.reviewer = self.sources.garden.as_ref().map(|garden| garden.client().clone());
        }
        settings.role_bindings = fleet.role_bindings;
        settings.service = ServiceSettings {
            strict: fleet.strict,
            on_demand: fleet.on_demand,
            at: None,
            logs: fleet.logs,
            max_watches: fleet.max_watches.get(),
            stall_timeout: fleet.stall_timeout,
        };
        settings.max_connections = self.descriptors.readers;
        let api = FleetApi::new(listener, store.clone(), seedlet.status(), settings)?;
        Ok((seedlet.worker(store.worker()), store, api))
    }
}
