use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

/// How to serve the fleet on a port.
#[derive(Clone)]
pub struct ApiSettings {
    /// Where to listen.
    pub listen: SocketAddr,
    /// Where to write a kubeconfig for it.
    pub kubeconfig: PathBuf,
    /// The address to put into that kubeconfig. By default, the one it listens on.
    pub url: Option<String>,
    /// Where a generated token and certificate authority are kept. By default, the kubeconfig's path with `.state`.
    pub state_dir: PathBuf,
    /// A certificate to use instead of a generated one.
    pub certificate: Option<CertificateFiles>,
    /// A file with the token to accept instead of a generated one. It is read again when it changes.
    pub token_file: Option<PathBuf>,
    /// A cluster that decides about all other tokens, by TokenReview and SubjectAccessReview.
    pub reviewer: Option<kube::Client>,
    /// Whether a RoleBinding in the reviewer grants the namespace of its name. By default only cluster-wide grants count.
    pub role_bindings: bool,
    /// The most connections at once. Further ones wait. Default 4,096.
    pub max_connections: usize,
    /// What is served.
    pub service: ServiceSettings,
}

/// What a [`FleetService`](crate::FleetService) serves, and within which limits.
#[derive(Clone)]
pub struct ServiceSettings {
    /// Whether an answer fails, rather than warns, when some seed's share is missing or stale. By default only a
    /// Table warns, since only a person sees a Warning.
    pub strict: Option<bool>,
    /// Whether any kind that a seed serves is offered, and cached once it is asked for.
    pub on_demand: bool,
    /// The time that is served where a path names none. By default the present.
    pub at: Option<jiff::Timestamp>,
    /// Whether Pod logs are forwarded from the seeds.
    pub logs: bool,
    /// The most watches and log streams at once. Default 2,000.
    pub max_watches: usize,
    /// How long a reader may accept nothing before it is dropped. Default 30 s.
    pub stall_timeout: Duration,
}

impl Default for ServiceSettings {
    fn default() -> Self {
        Self {
            strict: None,
            on_demand: false,
            at: None,
            logs: false,
            max_watches: 2000,
            stall_timeout: Duration::from_secs(30),
        }
    }
}

/// PEM files, which are read again when they change.
#[derive(Clone, Debug)]
pub struct CertificateFiles {
    /// The certificate, followed by any intermediates.
    pub chain: PathBuf,
    /// Its key.
    pub key: PathBuf,
    /// What clients should trust. By default, the chain itself.
    pub authority: Option<PathBuf>,
}

impl CertificateFiles {
    /// A certificate and its key.
    pub fn new(chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self {
            chain: chain.into(),
            key: key.into(),
            authority: None,
        }
    }
}

impl ApiSettings {
    /// Serves what is cached to whoever has the kubeconfig.
    pub fn new(listen: SocketAddr, kubeconfig: &Path) -> Self {
        Self {
            listen,
            kubeconfig: kubeconfig.into(),
            url: None,
            state_dir: kubeconfig.with_added_extension("state"),
            certificate: None,
            token_file: None,
            reviewer: None,
            role_bindings: false,
            max_connections: 4096,
            service: ServiceSettings::default(),
        }
    }
}
