//! Credentials that renew themselves under a running client: token files and exec plugins.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use futures::{FutureExt, future::BoxFuture};
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    ClientSettings,
    plugin::{self, Issued},
    tls::CurrentCertificate,
};
use crate::{
    Backoff,
    credentials::{Login, authorization},
};

const TOKEN_FILE_LIFETIME: Duration = Duration::from_secs(60);
/// However a server or plugin misbehaves, it is not asked more often than this.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(1);
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Session {
    pub header: Option<HeaderValue>,
    pub certificate_generation: u64,
}

pub struct Authenticator {
    certificate: Arc<CurrentCertificate>,
    current: Mutex<Option<Held>>,
    /// Held while renewing, so that it happens once for all who wait.
    renewal: tokio::sync::Mutex<Renewal>,
}

struct Held {
    session: Session,
    obtained: Instant,
    renew_at: Option<Instant>,
}

#[derive(Default)]
struct Renewal {
    backoff: Backoff,
    failed: Option<(Instant, String)>,
    certificate_generation: u64,
}

impl Authenticator {
    pub fn new(certificate: Arc<CurrentCertificate>) -> Self {
        Self { certificate, current: Mutex::default(), renewal: tokio::sync::Mutex::default() }
    }

    pub async fn login(&self, login: &Login, settings: &ClientSettings) -> anyhow::Result<Session> {
        match login {
            Login::None => Ok(Session::default()),
            Login::Header(header) => Ok(Session { header: Some(header.clone()), ..Session::default() }),
            Login::TokenFile(path) => self.renewing(read_token(path).boxed()).await,
            Login::Plugin(plugin) => self.renewing(plugin::run(plugin, settings).boxed()).await,
        }
    }

    /// The server answered 401, so the session may have been revoked before its time.
    pub fn rejected(&self, session: &Session) {
        if let Some(held) = self.current.lock().as_mut().filter(|held| held.session.header == session.header) {
            held.renew_at = Some(held.obtained + SHORTEST_LIFETIME);
        }
    }

    fn fresh(&self) -> Option<Session> {
        let current = self.current.lock();
        let held = current.as_ref().filter(|held| held.renew_at.is_none_or(|at| Instant::now() < at));
        held.map(|held| held.session.clone())
    }

    async fn renewing(&self, issue: BoxFuture<'_, anyhow::Result<Issued>>) -> anyhow::Result<Session> {
        if let Some(session) = self.fresh() {
            return Ok(session);
        }
        let mut renewal = self.renewal.lock().await;
        if let Some(session) = self.fresh() {
            return Ok(session);
        }
        if let Some((_, failure)) = renewal.failed.as_ref().filter(|(retry_at, _)| Instant::now() < *retry_at) {
            return Err(anyhow!("{failure}"));
        }
        let session = issue.await.and_then(|issued| self.adopt(&issued, &mut renewal));
        match &session {
            Ok(_) => renewal.backoff.working(),
            Err(error) => {
                let retry_at = Instant::now() + renewal.backoff.next_delay();
                renewal.failed = Some((retry_at, crate::describe(error.as_ref())));
            }
        }
        session
    }

    fn adopt(&self, issued: &Issued, renewal: &mut Renewal) -> anyhow::Result<Session> {
        let header = issued.token.as_ref().map(|token| authorization("Bearer", token));
        let header = header.map(|header| header.context("the token has a control character")).transpose()?;
        if let Some(certificate) = &issued.certificate {
            renewal.certificate_generation += u64::from(self.certificate.replace(certificate)?);
        }
        let session = Session { header, certificate_generation: renewal.certificate_generation };
        let now = Instant::now();
        let usable = |life: Duration| life.saturating_sub(RENEWAL_MARGIN.min(life / 3)).max(SHORTEST_LIFETIME);
        let renew_at = issued.lifetime.and_then(|life| now.checked_add(usable(life)));
        *self.current.lock() = Some(Held { session: session.clone(), obtained: now, renew_at });
        Ok(session)
    }
}

async fn read_token(path: &Path) -> anyhow::Result<Issued> {
    let path = path.to_owned();
    let bytes = tokio::task::spawn_blocking(move || crate::kubeconfig::read_file(&path)).await??;
    let token = String::from_utf8_lossy(&bytes).into_owned();
    Ok(Issued { token: Some(token), certificate: None, lifetime: Some(TOKEN_FILE_LIFETIME) })
}
