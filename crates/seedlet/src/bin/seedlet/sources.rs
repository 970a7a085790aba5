//! Where the seeds come from, and how they are dialled. A config file and the flags each give one description of that.

use std::io::IsTerminal;

use seedlet::{
    Seedlet,
    client_map::{
        ClientSettings, Link, ObjectKey, SocketLimit, WriteGate,
        provider::{DynProvider, InCluster, KubeconfigFile},
    },
    fleet_api::{FleetApi, views_in},
    sources::{ArgoCd, ClusterApi, ClusterProfiles, Contexts, Gardener, KubeconfigSecrets, Scope, ShootAccess, Shoots},
};

use crate::{
    config::{self, Config, IN_CLUSTER, ShootAccessSetting, Source, SourceKind},
    process::Descriptors,
};

pub struct Sources {
    pub inventories: Vec<Inventory>,
    pub garden: config::Garden,
    /// Whether something else than an inventory needs the garden.
    pub needs_garden: bool,
    pub seeds: config::Seeds,
    /// What `shoot_access = "auto"` comes to.
    pub sufficient_access: ShootAccess,
    pub client: config::Client,
    pub read_only: bool,
}

pub enum Inventory {
    Files(Contexts),
    InACluster(Box<Source>),
}

/// The sources, once the garden is being dialled.
pub struct Dialled {
    sources: Sources,
    pub settings: ClientSettings,
    pub garden: Option<Link>,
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

impl From<&Config> for Sources {
    fn from(config: &Config) -> Self {
        let inventory = |source: &Source| match (source.kind, &source.path) {
            (SourceKind::Kubeconfig, Some(path)) => Inventory::Files(Contexts::new(path).matching(&source.contexts)),
            _ => Inventory::InACluster(source.clone().into()),
        };
        Self {
            inventories: config.sources.iter().map(inventory).collect(),
            garden: config.garden.clone(),
            needs_garden: config.needs_garden(),
            seeds: config.seeds.clone(),
            sufficient_access: config.shoot_access(),
            client: config.client.clone(),
            read_only: config.read_only,
        }
    }
}

impl Sources {
    /// Starts to connect to the garden, if anything needs one.
    pub fn dial(self, audience: Audience, descriptors: &Descriptors) -> Dialled {
        let client = &self.client;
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
        if self.read_only {
            settings.write_gate = WriteGate::new_closed();
        }

        let is_in_the_garden =
            |one: &Inventory| matches!(one, Inventory::InACluster(source) if source.is_in_the_garden());
        let garden = (self.needs_garden || self.inventories.iter().any(is_in_the_garden)).then(|| {
            let mut settings = settings.clone();
            settings.qps = self.garden.qps.get();
            settings.burst = self.garden.burst.get();
            let kubeconfig = self.garden.kubeconfig.as_deref();
            Link::open(kubeconfig.map_or_else(DynProvider::from_env, provider), settings)
        });
        settings.socket_limit = SocketLimit::new(descriptors.seeds);
        Dialled {
            sources: self,
            settings,
            garden,
        }
    }
}

impl Dialled {
    /// A supervisor with no source and no worker yet.
    pub fn seedlet(&self) -> Seedlet {
        Seedlet::new(self.settings.clone())
    }

    pub fn add_to(&self, seedlet: Seedlet, views: Views) -> Seedlet {
        let add = |seedlet: Seedlet, inventory: &Inventory| match inventory {
            Inventory::Files(contexts) => seedlet.source(views.apply_to(contexts.clone())),
            Inventory::InACluster(source) => self.add_source(seedlet, source),
        };
        self.sources.inventories.iter().fold(seedlet, add)
    }

    fn add_source(&self, seedlet: Seedlet, source: &Source) -> Seedlet {
        let Some(scope) = self.scope(source) else {
            return seedlet;
        };
        match source.kind {
            SourceKind::Gardener => seedlet.source(self.gardener(scope)),
            SourceKind::Shoots => seedlet.source(shoots(source, scope)),
            SourceKind::Secrets => seedlet.source(secrets(source, scope)),
            SourceKind::ClusterApi => seedlet.source(ClusterApi::new(scope)),
            SourceKind::ClusterProfile => seedlet.source(ClusterProfiles::new(
                scope,
                source.providers.clone().unwrap_or_default(),
            )),
            SourceKind::Argocd => seedlet.source(ArgoCd::new(scope).in_cluster(source.in_cluster)),
            SourceKind::Kubeconfig => seedlet,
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
        let seeds = &self.sources.seeds;
        let mut source = Gardener::new(scope.selector(seeds.selector.clone()).trust(seeds.allow.clone()))
            .names(&seeds.names)
            .wait_until_ready(seeds.wait_until_ready)
            .read_secrets(seeds.read_secrets);
        source = match seeds.shoot_access {
            ShootAccessSetting::Auto => source.sufficient_shoot_access(self.sources.sufficient_access),
            ShootAccessSetting::Admin => source.shoot_access(ShootAccess::Admin),
            ShootAccessSetting::Viewer => source.shoot_access(ShootAccess::Viewer),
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
