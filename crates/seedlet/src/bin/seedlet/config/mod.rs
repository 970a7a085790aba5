//! The config's keys and their defaults. `docs/configuration.md` says what each means.

mod environment;
mod load;
mod silences;
#[cfg(test)]
mod tests;
mod validate;

use std::{
    collections::BTreeMap,
    fmt,
    net::{Ipv4Addr, SocketAddr},
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};

pub use load::ConfigError;
use seedlet::{
    client_map::{ClientSettings, Selector, Trust},
    fleet_store::{OnDemand, Rule, StoreSettings},
    logging,
    programs::Program,
    sources::ShootAccess,
    workers::{ModeSetting, PolicySettings, RequiredSettings, ShootStateSettings},
};
use seedlet_questions::problems::{self, Silence};
use serde::{Deserialize, Deserializer, Serialize, de};
pub use silences::read_silences;

/// In place of a kubeconfig's path: the Pod's own service account.
pub const IN_CLUSTER: &str = "in-cluster";

/// Declares a table whose keys are all optional, each with its default.
macro_rules! table {
    ($name:ident { $($(#[$inner:meta])* $key:ident: $type:ty = $default:expr,)* }) => {
        #[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        pub struct $name {
            $($(#[$inner])* pub $key: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

fn positive<T: TryFrom<N>, N>(number: N) -> T {
    T::try_from(number).ok().expect("no default is zero")
}

table! { Config {
    read_only: bool = false,
    garden: Garden = Garden::default(),
    seeds: Seeds = Seeds::default(),
    client: Client = Client::default(),
    workers: Workers = Workers::default(),
    admin: Admin = Admin::default(),
    log: Log = Log::default(),
    coordination: Coordination = Coordination::default(),
    fleet: Fleet = Fleet::default(),
    problems: Problems = Problems::default(),
    history: History = History::default(),
    sources: Vec<Source> = Vec::new(),
    programs: Vec<Program> = Vec::new(),
}}

table! { Garden {
    kubeconfig: Option<PathBuf> = None,
    qps: NonZeroU32 = positive(200_u32),
    burst: NonZeroU32 = positive(400_u32),
    events: bool = true,
}}

table! { Seeds {
    names: Vec<String> = Vec::new(),
    selector: Selector = Selector::default(),
    wait_until_ready: bool = true,
    secret: Option<String> = None,
    kubeconfigs: BTreeMap<String, PathBuf> = BTreeMap::new(),
    shoot_access: ShootAccessSetting = ShootAccessSetting::Auto,
    read_secrets: bool = true,
    allow: Trust = Trust::default(),
}}

table! { Client {
    qps: NonZeroU32 = positive(ClientSettings::default().qps),
    burst: NonZeroU32 = positive(ClientSettings::default().burst),
    #[serde(with = "humantime_serde")]
    connect_timeout: Duration = ClientSettings::default().connect_timeout,
    #[serde(with = "humantime_serde")]
    request_timeout: Duration = ClientSettings::default().request_timeout,
    #[serde(with = "humantime_serde")]
    silence_timeout: Duration = ClientSettings::default().silence_timeout,
    #[serde(with = "humantime_serde")]
    plugin_timeout: Duration = ClientSettings::default().plugin_timeout,
    #[serde(with = "humantime_serde")]
    recheck_interval: Duration = ClientSettings::default().recheck_interval,
}}

table! { Workers {
    installation_required: RequiredSettings = RequiredSettings::default(),
    shoot_state: ShootStateSettings = ShootStateSettings::default(),
    network_policy: PolicySettings = PolicySettings::default(),
}}

table! { Admin {
    listen: SocketAddr = (Ipv4Addr::LOCALHOST, 2790).into(),
    remote_status: bool = false,
}}

table! { Log {
    format: logging::Format = logging::Format::Text,
    level: LogLevel = LogLevel::Info,
}}

table! { Coordination {
    enabled: bool = false,
    namespace: String = "garden".into(),
    name: String = "seedlet".into(),
    shards: NonZeroU32 = NonZeroU32::MIN,
    shard: u32 = 0,
    #[serde(with = "humantime_serde")]
    lease_duration: Duration = Duration::from_secs(15),
}}

table! { Fleet {
    resources: Vec<Resource> = Vec::new(),
    listen: SocketAddr = (Ipv4Addr::LOCALHOST, 2791).into(),
    kubeconfig: PathBuf = "fleet.yaml".into(),
    url: Option<String> = None,
    state_dir: Option<PathBuf> = None,
    tls_cert: Option<PathBuf> = None,
    tls_key: Option<PathBuf> = None,
    tls_ca: Option<PathBuf> = None,
    token_file: Option<PathBuf> = None,
    authentication: Authentication = Authentication::Token,
    role_bindings: bool = false,
    strict: Option<bool> = None,
    drop_unready: bool = false,
    logs: bool = false,
    on_demand: bool = false,
    #[serde(with = "humantime_serde")]
    on_demand_wait: Duration = OnDemand::default().wait,
    #[serde(with = "humantime_serde")]
    on_demand_idle: Duration = OnDemand::default().idle,
    memory_budget_mib: NonZeroUsize = positive(OnDemand::default().budget >> 20),
    max_watches: NonZeroUsize = positive(2000_usize),
    #[serde(with = "humantime_serde")]
    stall_timeout: Duration = Duration::from_secs(30),
}}

table! { Problems {
    enabled: bool = false,
    #[serde(with = "humantime_serde")]
    grace: Duration = problems::GRACE,
    silence: Vec<Silence> = Vec::new(),
    silence_file: Option<PathBuf> = None,
}}

table! { History {
    path: Option<PathBuf> = None,
    #[serde(with = "humantime_serde")]
    keep: Duration = Duration::from_hours(7 * 24),
    max_size_mib: u64 = 2048,
}}

/// One struct for all kinds, since errors inside a tagged enum lose their key.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Source {
    pub kind: SourceKind,
    pub path: Option<PathBuf>,
    #[serde(default)]
    pub contexts: Vec<String>,
    pub kubeconfig: Option<PathBuf>,
    pub namespace: Option<String>,
    #[serde(default)]
    pub selector: Selector,
    #[serde(default)]
    pub allow: Trust,
    pub access: Option<Access>,
    #[serde(default)]
    pub access_restrictions: Vec<String>,
    pub kubeconfig_qps: Option<NonZeroU32>,
    pub label: Option<Selector>,
    pub key: Option<String>,
    pub providers: Option<PathBuf>,
    #[serde(default)]
    pub in_cluster: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Viewer,
    Admin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum SourceKind {
    #[default]
    Gardener,
    Kubeconfig,
    Secrets,
    ClusterApi,
    Argocd,
    Shoots,
    ClusterProfile,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ShootAccessSetting {
    Auto,
    Admin,
    Viewer,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Authentication {
    Token,
    Garden,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

impl From<LogLevel> for tracing::Level {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Error => Self::ERROR,
            LogLevel::Warn => Self::WARN,
            LogLevel::Info => Self::INFO,
            LogLevel::Debug => Self::DEBUG,
        }
    }
}

/// A name, or a table.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Resource(pub Rule);

impl<'de> Deserialize<'de> for Resource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Rule;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a resource's name, or a table with one")
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<Rule, E> {
                Ok(Rule::new(name))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Rule, A::Error> {
                Rule::deserialize(de::value::MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_any(Visitor).map(Self)
    }
}

impl Config {
    pub fn has_gardener(&self) -> bool {
        self.sources.iter().any(|source| source.kind == SourceKind::Gardener)
    }

    pub fn serves_the_fleet(&self) -> bool {
        self.fleet.on_demand || !self.fleet.resources.is_empty() || self.problems.enabled
    }

    pub fn needs_garden(&self) -> bool {
        self.coordination.enabled
            || (self.serves_the_fleet() && self.fleet.authentication == Authentication::Garden)
            || self.sources.iter().any(Source::is_in_the_garden)
    }

    pub fn writes_events(&self) -> bool {
        self.garden.events && self.has_gardener() && !self.read_only
    }

    /// The workers as they will run: `read_only` makes them observe, and without Gardener Seeds they are off.
    pub fn effective_workers(&self) -> Workers {
        let mut workers = self.workers.clone();
        let Workers {
            installation_required,
            shoot_state,
            network_policy,
        } = &mut workers;
        for mode in [
            &mut installation_required.mode,
            &mut shoot_state.mode,
            &mut network_policy.mode,
        ] {
            if !self.has_gardener() {
                *mode = ModeSetting::Off;
            } else if self.read_only && *mode == ModeSetting::Write {
                *mode = ModeSetting::DryRun;
            } else if self.read_only && mode.may_write() {
                *mode = ModeSetting::Observe;
            }
        }
        if self.blind_spot().is_some() {
            workers.shoot_state.mode = ModeSetting::Off;
        }
        workers
    }

    /// What `read_only` leaves out, because it would take more rights than a viewer has.
    pub fn blind_spot(&self) -> Option<&'static str> {
        let is_left_out = self.read_only && self.has_gardener() && self.workers.shoot_state.mode == ModeSetting::Auto;
        is_left_out.then_some(
            "ShootStates are not compared, since that takes Secrets and admin kubeconfigs; \
             to compare them with read_only, set workers.shoot_state.mode = \"observe\"",
        )
    }

    /// Read-only, but with the credentials that this config would use.
    pub fn without_writes(&self) -> Self {
        let mut config = Self {
            read_only: true,
            ..self.clone()
        };
        if !self.read_only && self.workers.shoot_state.mode == ModeSetting::Auto {
            config.workers.shoot_state.mode = ModeSetting::Observe;
        }
        if self.shoot_access() == ShootAccess::Admin {
            config.seeds.shoot_access = ShootAccessSetting::Admin;
        }
        config
    }

    /// A viewer can neither write nor read Secrets.
    pub fn shoot_access(&self) -> ShootAccess {
        let workers = self.effective_workers();
        let secrets = crate::built_in::secrets();
        let caches_secrets = self.fleet.rules().any(|rule| secrets.answers_to(&rule.name));
        let has_writing_programs = !self.read_only && self.programs.iter().any(|program| program.writes);
        let needs_more = workers.network_policy.mode.may_write()
            || workers.shoot_state.mode != ModeSetting::Off
            || caches_secrets
            || has_writing_programs;
        match self.seeds.shoot_access {
            ShootAccessSetting::Auto if !needs_more => ShootAccess::Viewer,
            ShootAccessSetting::Viewer => ShootAccess::Viewer,
            _ => ShootAccess::Admin,
        }
    }
}

impl Seeds {
    pub fn secret_pattern(&self) -> Option<(&str, &str)> {
        self.secret.as_ref()?.split_once('/')
    }
}

impl Problems {
    pub fn options(&self) -> problems::Options {
        problems::Options {
            kinds: Vec::new(),
            grace: self.grace,
            silences: self.silence.clone(),
        }
    }
}

impl History {
    /// None while it is off.
    pub fn settings(&self) -> Option<seedlet_history::Settings> {
        Some(seedlet_history::Settings {
            path: self.path.clone()?,
            keep: self.keep,
            max_bytes: self.max_size_mib.saturating_mul(1 << 20),
        })
    }
}

impl Fleet {
    /// The limits on caching on demand, which also hold for a command that is given this config.
    pub fn store_settings(&self) -> StoreSettings {
        let mut settings = StoreSettings::default();
        settings.on_demand.wait = self.on_demand_wait;
        settings.on_demand.idle = self.on_demand_idle;
        settings.on_demand.budget = self.memory_budget_mib.get().saturating_mul(1 << 20);
        settings
    }

    pub fn rules(&self) -> impl Iterator<Item = Rule> {
        self.resources.iter().map(|resource| resource.0.clone())
    }
}

impl Source {
    pub fn shoot_access(&self) -> ShootAccess {
        match self.access {
            Some(Access::Admin) => ShootAccess::Admin,
            Some(Access::Viewer) | None => ShootAccess::Viewer,
        }
    }

    pub fn is_in_the_garden(&self) -> bool {
        self.kind != SourceKind::Kubeconfig && self.kubeconfig.is_none()
    }
}
