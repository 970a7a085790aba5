//! Credentials that renew themselves under a running client: token files and exec plugins.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use futures::{
    FutureExt,
    future::{BoxFuture, WeakShared},
};
use http::HeaderValue;
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;
use seedlet_pacing::Backoff;
use tokio::{sync::watch, time::Instant};

use super::{
    ClientSettings,
    plugin::{self, Issued, Occasion},
    tls::{self, CurrentCertificate},
};
use crate::credentials::{Access, Login, Plugin, authorization};

const TOKEN_FILE_LIFETIME: Duration = Duration::from_secs(60);
/// However a server or plugin misbehaves, it is not asked more often than this.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(1);
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

/// Who logs in. It outlives each attempt to connect.
#[derive(Default)]
pub struct Identity {
    /// Shown before what a plugin prints. By default, the server's host.
    name: Option<String>,
    /// Keeps a plugin's answer while the server is down, so that nobody has to log in for each attempt.
    last_plugin: Mutex<Option<Arc<Renewer>>>,
    /// Whether its first login waits for its turn.
    pub is_queued: watch::Sender<bool>,
}

impl Identity {
    pub fn named(name: Option<String>) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }
}

#[derive(Clone, Default)]
pub struct Session {
    pub header: Option<HeaderValue>,
    certificate: Option<Arc<CertifiedKey>>,
    pub certificate_generation: u64,
}

/// Gives one client the session for each request.
pub struct Authenticator {
    access: Arc<Access>,
    settings: Arc<ClientSettings>,
    name: String,
    is_queued: watch::Sender<bool>,
    renewer: Arc<Renewer>,
    certificate: Arc<CurrentCertificate>,
}

impl Authenticator {
    pub fn new(
        access: &Arc<Access>,
        settings: &Arc<ClientSettings>,
        identity: &Identity,
        certificate: Arc<CurrentCertificate>,
    ) -> Self {
        let renewer = match &access.login {
            Login::Plugin(plugin) => identity.last_plugin.lock().insert(Renewer::shared_for(plugin)).clone(),
            Login::None | Login::Header(_) | Login::TokenFile { .. } => Arc::default(),
        };
        let name = identity.name.as_deref().or(access.server.host()).unwrap_or_default();
        Self {
            access: access.clone(),
            settings: settings.clone(),
            name: seedlet_text::printable(name),
            is_queued: identity.is_queued.clone(),
            renewer,
            certificate,
        }
    }

    pub async fn session(&self) -> anyhow::Result<Session> {
        let with_header = |header: &HeaderValue| Session {
            header: Some(header.clone()),
            ..Session::default()
        };
        match &self.access.login {
            Login::None => Ok(Session::default()),
            Login::Header(header) => Ok(with_header(header)),
            Login::TokenFile { path, fallback } => {
                let session = self.renewer.session(|| read_token(path.clone()).boxed()).await;
                // Like kubectl, goes on with what it has while the file cannot be read.
                session.or_else(|error| self.renewer.last().or(fallback.as_ref().map(with_header)).ok_or(error))
            }
            Login::Plugin(plugin) => {
                let occasion = match self.renewer.last() {
                    Some(_) => Occasion::Renewal,
                    None => Occasion::First(self.is_queued.clone()),
                };
                let run = || plugin::run(plugin.clone(), self.name.clone(), self.settings.clone(), occasion).boxed();
                let session = self.renewer.session(run).await?;
                self.certificate
                    .advance(session.certificate_generation, session.certificate.as_ref());
                Ok(session)
            }
        }
    }

    /// The server answered 401, so the session may have been revoked before its time.
    pub fn rejected(&self, session: &Session) {
        if let Some(held) = &mut self.renewer.0.lock().held
            && held.session.header == session.header
        {
            held.renew_at = Some(held.obtained + SHORTEST_LIFETIME);
        }
    }
}

/// Holds a session, and renews it once for all who wait.
#[derive(Default)]
struct Renewer(Mutex<Renewal>);

#[derive(Default)]
struct Renewal {
    held: Option<Held>,
    /// Goes on for as long as anyone waits for it.
    running: Option<WeakShared<BoxFuture<'static, Result<Session, String>>>>,
    backoff: Backoff,
    /// The last failure, and until when it stands.
    failed: Option<(String, Instant)>,
}

struct Held {
    session: Session,
    obtained: Instant,
    renew_at: Option<Instant>,
}

impl Renewer {
    /// Like kubectl, lets all contexts with an equal exec entry share one run of the plugin.
    fn shared_for(plugin: &Arc<Plugin>) -> Arc<Self> {
        static KNOWN: LazyLock<Mutex<HashMap<Arc<Plugin>, Weak<Renewer>>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock();
        known.get(plugin).and_then(Weak::upgrade).unwrap_or_else(|| {
            let renewer = Arc::default();
            known.retain(|_, other| other.strong_count() > 0);
            known.insert(plugin.clone(), Arc::downgrade(&renewer));
            renewer
        })
    }

    fn last(&self) -> Option<Session> {
        self.0.lock().held.as_ref().map(|held| held.session.clone())
    }

    async fn session(
        self: &Arc<Self>,
        issue: impl FnOnce() -> BoxFuture<'static, anyhow::Result<Issued>>,
    ) -> anyhow::Result<Session> {
        let running = {
            let mut renewal = self.0.lock();
            if let Some(standing) = renewal.standing_outcome() {
                return standing;
            }
            renewal
                .running
                .as_ref()
                .and_then(WeakShared::upgrade)
                .unwrap_or_else(|| {
                    let renewer = self.clone();
                    let running = issue()
                        .map(move |issued| renewer.0.lock().finish(issued))
                        .boxed()
                        .shared();
                    renewal.running = running.downgrade();
                    running
                })
        };
        running.await.map_err(anyhow::Error::msg)
    }
}

impl Renewal {
    /// The session while it is fresh, or the failure while it is too early to try again.
    fn standing_outcome(&self) -> Option<anyhow::Result<Session>> {
        let now = Instant::now();
        match (&self.held, &self.failed) {
            (Some(held), _) if held.renew_at.is_none_or(|at| now < at) => Some(Ok(held.session.clone())),
            (_, Some((failure, until))) if now < *until => Some(Err(anyhow!("{failure}"))),
            _ => None,
        }
    }

    fn finish(&mut self, issued: anyhow::Result<Issued>) -> Result<Session, String> {
        self.running = None;
        issued.and_then(|issued| self.adopt(&issued)).map_err(|error| {
            let failure = seedlet_text::describe(error.as_ref());
            self.failed = Some((failure.clone(), Instant::now() + self.backoff.next_delay()));
            failure
        })
    }

    fn adopt(&mut self, issued: &Issued) -> anyhow::Result<Session> {
        let bearer = |token: &String| authorization("Bearer", token).context("the token has a control character");
        let header = issued.token.as_ref().map(bearer).transpose()?;
        let certificate = issued.certificate.as_ref().map(tls::load_certificate).transpose()?;
        let before = self.held.take().map(|held| held.session).unwrap_or_default();
        let is_new_certificate =
            certificate.as_ref().map(|pair| &pair.cert) != before.certificate.as_ref().map(|pair| &pair.cert);
        let certificate_generation = before.certificate_generation + u64::from(is_new_certificate);
        let session = Session {
            header,
            certificate,
            certificate_generation,
        };

        let now = Instant::now();
        let usable = |life: Duration| life.saturating_sub(RENEWAL_MARGIN.min(life / 3)).max(SHORTEST_LIFETIME);
        let renew_at = issued.lifetime.and_then(|life| now.checked_add(usable(life)));
        self.held = Some(Held {
            session: session.clone(),
            obtained: now,
            renew_at,
        });
        self.backoff.working();
        Ok(session)
    }
}

async fn read_token(path: PathBuf) -> anyhow::Result<Issued> {
    let read = move || {
        let token = String::from_utf8_lossy(&crate::credentials::kubeconfig::read_file(&path)?).into_owned();
        ensure!(!token.trim().is_empty(), "the token file {} is empty", path.display());
        Ok(Issued {
            token: Some(token),
            certificate: None,
            lifetime: Some(TOKEN_FILE_LIFETIME),
        })
    };
    tokio::task::spawn_blocking(read).await?
}
