//! From a config to the running parts.

use std::{io::IsTerminal, net::TcpListener};

use seedlet::{
    Seedlet,
    client_map::{
        ClientSettings, Link, ObjectKey, SocketLimit, WriteGate,
        provider::{DynProvider, InCluster, KubeconfigFile},
    },
    coordination::LeaseSettings,
    fleet_api::{ApiSettings, CertificateFiles, FleetApi, views_in},
    fleet_store::{Store, StoreSettings},
    sources::{ArgoCd, ClusterApi, ClusterProfiles, Contexts, Gardener, KubeconfigSecrets, Scope, Shoots},
    workers::{ApiServerPolicy, Garden, InstallationRequired, ShootStateSync},
};

use crate::{
    config::{Authentication, Config, IN_CLUSTER, ShootAccessSetting, Source, SourceKind},
    process::Descriptors,
};

pub struct Wiring<'a> {
    pub config: &'a Config,
    pub settings: ClientSettings,
    pub garden: Option<Link>,
    pub descriptors: Descriptors,
}

/// Who hears what login plugins say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Log,
    /// Someone who has typed a command, and can answer a prompt.
    Person,
}

/// What becomes of the contexts that lead to a fleet API.
#[derive(Clone, Copy)]
pub enum Views<'a> {
    Taken,
    /// Those of this process's own are skipped.
    ExceptOwn(&'a FleetApi),
    Skipped,
}

impl Views<'_> {
    pub fn apply_to(self, contexts: Contexts) -> Contexts {
        match self {
            Self::Taken => contexts,
            Self::ExceptOwn(api) => contexts.except_own_fleet(api.recognizer()),
            Self::Skipped => contexts.except_views(views_in),
        }
    }
}

pub fn contexts(source: &Source) -> Contexts {
    Contexts::new(source.path.clone().unwrap_or_default()).matching(&source.contexts)
}

fn provider(path: &std::path::Path) -> DynProvider {
    if path == IN_CLUSTER {
        DynProvider::new(InCluster)
    } else {
        DynProvider::new(KubeconfigFile::new(path))
    }
}

fn shoots(source: &Source, scope: Scope) -> Shoots {
    let shoots = Shoots::new(scope)
        .access(source.shoot_access())
        .access_restrictions(&source.access_restrictions);
    match source.kubeconfig_qps {
        Some(rate) => shoots.kubeconfig_qps(rate),
        None => shoots,
    }
}

fn secrets(source: &Source, scope: Scope) -> KubeconfigSecrets {
    let mut secrets = KubeconfigSecrets::new(scope);
    if let Some(label) = &source.label {
        secrets = secrets.label(label.clone());
    }
    if let Some(key) = &source.key {
        secrets = secrets.key(key);
    }
    secrets
}

impl<'a> Wiring<'a> {
    /// Starts to connect to the garden, if anything needs one.
    pub fn new(config: &'a Config, audience: Audience) -> Self {
        let client = &config.client;
        let mut settings = ClientSettings::default();
        settings.qps = client.qps.get();
        settings.burst = client.burst.get();
        settings.connect_timeout = client.connect_timeout;
        settings.request_timeout = client.request_timeout;
        settings.silence_timeout = client.silence_timeout;
        settings.plugin_timeout = client.plugin_timeout;
        settings.recheck_interval = client.recheck_interval;
        settings.print_plugin_messages = audience == Audience::Person;
        settings.interactive = audience == Audience::Person && std::io::stdin().is_terminal();
        if config.read_only {
            settings.write_gate = WriteGate::new_closed();
        }

        let garden = config.needs_garden().then(|| {
            let mut settings = settings.clone();
            settings.qps = config.garden.qps.get();
            settings.burst = config.garden.burst.get();
            Link::open(
                config
                    .garden
                    .kubeconfig
                    .as_deref()
                    .map_or_else(DynProvider::from_env, provider),
                settings,
            )
        });
        let descriptors = Descriptors::share_out(config.fleet.is_on());
        settings.socket_limit = SocketLimit::new(descriptors.seeds);
        Self {
            config,
            settings,
            garden,
            descriptors,
        }
    }

    /// A supervisor with the config's sources, and no worker yet.
    pub fn with_sources(&self) -> Seedlet {
        self.add_sources(Seedlet::new(self.settings.clone()), Views::Taken)
    }

    pub fn add_sources(&self, seedlet: Seedlet, views: Views) -> Seedlet {
        self.config
            .sources
            .iter()
            .fold(seedlet, |seedlet, source| self.add_source(seedlet, source, views))
    }

    fn add_source(&self, seedlet: Seedlet, source: &Source, views: Views) -> Seedlet {
        match (source.kind, self.scope(source)) {
            (SourceKind::Gardener, Some(scope)) => seedlet.source(self.gardener(scope)),
            (SourceKind::Shoots, Some(scope)) => seedlet.source(shoots(source, scope)),
            (SourceKind::Secrets, Some(scope)) => seedlet.source(secrets(source, scope)),
            (SourceKind::ClusterApi, Some(scope)) => seedlet.source(ClusterApi::new(scope)),
            (SourceKind::ClusterProfile, Some(scope)) => seedlet.source(ClusterProfiles::new(
                scope,
                source.providers.clone().unwrap_or_default(),
            )),
            (SourceKind::Argocd, Some(scope)) => seedlet.source(ArgoCd::new(scope).in_cluster(source.in_cluster)),
            (SourceKind::Kubeconfig, _) | (_, None) => seedlet.source(views.apply_to(contexts(source))),
        }
    }

    /// None for a source that is in no cluster.
    fn scope(&self, source: &Source) -> Option<Scope> {
        let own = source
            .kubeconfig
            .as_deref()
            .map(|path| Link::open(provider(path), self.settings.clone()));
        let scope = Scope::new(own.or_else(|| self.garden.clone())?);
        let scope = scope.selector(source.selector.clone()).trust(source.allow.clone());
        Some(source.namespace.iter().fold(scope, Scope::namespace))
    }

    fn gardener(&self, scope: Scope) -> Gardener {
        let seeds = &self.config.seeds;
        let mut source = Gardener::new(scope.selector(seeds.selector.clone()).trust(seeds.allow.clone()))
            .names(&seeds.names)
            .wait_until_ready(seeds.wait_until_ready)
            .read_secrets(seeds.read_secrets);
        source = match seeds.shoot_access {
            ShootAccessSetting::Auto => source.sufficient_shoot_access(self.config.shoot_access()),
            ShootAccessSetting::Admin | ShootAccessSetting::Viewer => source.shoot_access(self.config.shoot_access()),
        };
        for (name, path) in &seeds.kubeconfigs {
            source = source.credentials(name, provider(path));
        }
        seeds
            .secret_pattern()
            .map(|(namespace, name)| ObjectKey::new(namespace, name))
            .into_iter()
            .fold(source, Gardener::secret)
    }

    pub fn add_workers(&self, seedlet: Seedlet) -> Seedlet {
        if !self.config.has_gardener() {
            return seedlet;
        }
        let Some(link) = self.garden.clone() else {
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
        let mut settings = StoreSettings::default();
        settings.drop_unready = fleet.drop_unready;
        settings.on_demand.wait = fleet.on_demand_wait;
        settings.on_demand.idle = fleet.on_demand_idle;
        settings.on_demand.budget = fleet.memory_budget_mib.get().saturating_mul(1 << 20);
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
            settings.reviewer = self.garden.as_ref().map(|garden| garden.client().clone());
        }
        settings.role_bindings = fleet.role_bindings;
        settings.strict = fleet.strict;
        settings.on_demand = fleet.on_demand;
        settings.logs = fleet.logs;
        settings.max_watches = fleet.max_watches.get();
        settings.stall_timeout = fleet.stall_timeout;
        settings.max_connections = self.descriptors.readers;
        let api = FleetApi::with_listener(listener, store.clone(), seedlet.status(), settings)?;
        Ok((seedlet.worker(store.worker()), store, api))
    }
}
