//! All that it takes to reach one cluster.

pub(crate) mod cluster_id;
pub(crate) mod kubeconfig;
pub(crate) mod pem;
pub(crate) mod provider;

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    net::IpAddr,
    path::PathBuf,
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderName, HeaderValue, Uri};
use jiff::Timestamp;

/// A server's address and a way to authenticate to it, vetted and ready to use. Two are equal if all that
/// matters for connecting is, whatever else their kubeconfigs held.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) route: Route,
    fingerprint: u64,
    expiry: Option<Timestamp>,
    pub(crate) minted: bool,
    /// Other ways to the same cluster.
    alternatives: Vec<Self>,
}

#[derive(Clone)]
pub(crate) enum Route {
    Network(Arc<Access>),
    Given(kube::Client),
}

#[derive(Clone, Hash)]
pub(crate) struct Access {
    pub server: Uri,
    pub proxy: Option<Uri>,
    pub authority_pem: Option<Vec<u8>>,
    pub tls_server_name: Option<String>,
    pub insecure: bool,
    /// Whether to ask for gzip.
    pub compression: bool,
    pub certificate: Option<ClientCertificate>,
    pub login: Login,
    pub impersonation: Vec<(HeaderName, HeaderValue)>,
    pub namespace: String,
    pub in_cluster: bool,
}

#[derive(Clone, Hash)]
pub(crate) struct ClientCertificate {
    pub chain_pem: Vec<u8>,
    pub key_pem: Vec<u8>,
}

#[derive(Clone, Hash)]
pub(crate) enum Login {
    None,
    Header(HeaderValue),
    /// The fallback serves while the file cannot be read.
    TokenFile {
        path: PathBuf,
        fallback: Option<HeaderValue>,
    },
    Plugin(Arc<Plugin>),
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Plugin {
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub api_version: String,
    pub may_prompt: bool,
    pub install_hint: Option<String>,
    /// The JSON for `spec.cluster`, if the plugin asks for it.
    pub cluster_info: Option<String>,
}

impl Credentials {
    pub(crate) fn new(access: Access) -> Self {
        let token = match &access.login {
            Login::Header(header) => token_expiry(header),
            _ => None,
        };
        let certificate = access
            .certificate
            .as_ref()
            .and_then(|c| certificate_expiry(&c.chain_pem));
        let expiry = token.into_iter().chain(certificate).min();
        let fingerprint = hash(&access);
        Self {
            fingerprint,
            route: Route::Network(Arc::new(access)),
            expiry,
            minted: false,
            alternatives: Vec::new(),
        }
    }

    /// Wraps a client of your own, which keeps its own transport: no deadline, limit or
    /// [`WriteGate`](crate::WriteGate) of this crate applies to it. A change of `identity` counts as a rotation.
    pub fn from_client(client: kube::Client, identity: impl Hash) -> Self {
        Self {
            route: Route::Given(client),
            fingerprint: hash(&identity),
            expiry: None,
            minted: false,
            alternatives: Vec::new(),
        }
    }

    /// Marks credentials that are issued anew by each read. They are read again before two thirds of their life are
    /// over, and never polled.
    pub fn minted_until(self, expiry: Timestamp) -> Self {
        Self {
            expiry: Some(expiry),
            minted: true,
            ..self
        }
    }

    /// Adds another way to the same cluster, which a [`ClientMap`](crate::ClientMap) tries if no earlier one answers.
    pub fn or_else(mut self, alternative: Self) -> Self {
        self.alternatives.push(alternative);
        self
    }

    /// This way and its alternatives, in order.
    pub(crate) fn ways(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.alternatives)
    }

    /// The same server, but with nothing of our identity: the user is that of `other`.
    pub fn with_user_of(&self, other: &Self) -> Option<Self> {
        let user = other.access()?.clone();
        Some(Self::new(Access {
            certificate: user.certificate,
            login: user.login,
            impersonation: user.impersonation,
            ..self.access()?.clone()
        }))
    }

    /// When the client certificate or token stops working, if it says so.
    pub fn expiry(&self) -> Option<Timestamp> {
        self.expiry
    }

    /// The server's address, unless the client was [given](Self::from_client).
    pub fn server(&self) -> Option<&Uri> {
        self.access().map(|access| &access.server)
    }

    /// The namespace of their context.
    pub fn namespace(&self) -> Option<&str> {
        Some(&self.access()?.namespace)
    }

    /// Whether they log in with this bearer token.
    pub fn has_token(&self, token: &str) -> bool {
        let Some(Access {
            login: Login::Header(header),
            ..
        }) = self.access()
        else {
            return false;
        };
        authorization("Bearer", token).as_ref() == Some(header)
    }

    pub(crate) fn access(&self) -> Option<&Access> {
        match &self.route {
            Route::Network(access) => Some(access),
            Route::Given(_) => None,
        }
    }
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("server", &self.access().map(|a| &a.server))
            .finish_non_exhaustive()
    }
}

pub(crate) fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// An `Authorization` value, or `None` if the secret has characters that no header may hold.
pub(crate) fn authorization(scheme: &str, secret: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::from_str(&format!("{scheme} {}", secret.trim())).ok()?;
    header.set_sensitive(true);
    Some(header)
}

fn token_expiry(header: &HeaderValue) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD
        .decode(header.to_str().ok()?.split('.').nth(1)?)
        .ok()?;
    Timestamp::from_second(serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_i64()?).ok()
}

fn certificate_expiry(pem: &[u8]) -> Option<Timestamp> {
    let first = self::pem::certificates(pem, "").ok()?.swap_remove(0);
    let (_, certificate) = x509_parser::parse_x509_certificate(&first).ok()?;
    Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}
