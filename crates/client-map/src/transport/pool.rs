//! The sockets of one client.
//!
//! hyper-util's pool will not do: it never opens a second HTTP/2 connection, so requests past the server's stream
//! limit hang, and on a cold start it dials once for each waiting request.

use std::{
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
    rt::Executor,
};
use hyper_util::{
    client::proxy::matcher::Intercept,
    rt::{TokioIo, TokioTimer},
};
use parking_lot::Mutex;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    ClientSettings,
    dial::{Dialer, Protocols},
};

/// kube-apiserver's default, assumed until the server states its own.
const USUAL_STREAM_LIMIT: usize = 100;
/// An idle HTTP/1.1 socket cannot be pinged, so it is trusted only briefly.
const IDLE_LIFETIME: Duration = Duration::from_secs(2);
const MAX_IDLE: usize = 8;

pub struct Pool {
    dialer: Arc<Dialer>,
    settings: Arc<ClientSettings>,
    closed: CancellationToken,
    has_dialed: Arc<AtomicBool>,
    sockets: Arc<Mutex<Sockets>>,
    stream_limit: Arc<AtomicUsize>,
    /// Held while dialing, so that all who wait share one attempt. Keeps the last failure for them.
    last_failure: tokio::sync::Mutex<Option<(Instant, String)>>,
}

#[derive(Default)]
struct Sockets {
    /// Each stream holds a clone of its `Arc`.
    shared: Vec<Arc<Shared>>,
    idle: Vec<(Instant, Exclusive)>,
    http1_only: bool,
    certificate_generation: u64,
}

pub struct Shared {
    sender: http2::SendRequest<Full<Bytes>>,
    guard: SocketGuard,
}

/// Closes a socket when it is dropped.
struct SocketGuard {
    _ends_its_tasks: DropGuard,
    _share_of_the_limit: OwnedSemaphorePermit,
    went_silent: Arc<AtomicBool>,
}

pub struct Exclusive {
    sender: http1::SendRequest<Full<Bytes>>,
    certificate_generation: u64,
    forwarding_proxy: Option<Box<Intercept>>,
    was_idle: bool,
    guard: SocketGuard,
}

pub enum SendError {
    /// The server has not acted on the request, or the request is a read that met a socket which was just closing.
    Repeatable(anyhow::Error),
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for SendError {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

/// The right to send one request.
pub struct Channel {
    socket: Socket,
    sockets: Weak<Mutex<Sockets>>,
}

enum Socket {
    Http2(Arc<Shared>),
    Http1(Exclusive),
}

impl Pool {
    pub fn new(
        dialer: Arc<Dialer>,
        settings: Arc<ClientSettings>,
        closed: CancellationToken,
        has_dialed: Arc<AtomicBool>,
    ) -> Self {
        let stream_limit = Arc::new(USUAL_STREAM_LIMIT.into());
        Self {
            dialer,
            settings,
            closed,
            has_dialed,
            sockets: Arc::default(),
            stream_limit,
            last_failure: None.into(),
        }
    }

    /// Sockets that were opened with an earlier client certificate get no new requests.
    pub async fn checkout(&self, certificate_generation: u64) -> anyhow::Result<Channel> {
        let asked = Instant::now();
        let channel = |socket| Channel {
            socket,
            sockets: Arc::downgrade(&self.sockets),
        };
        if let Some(socket) = self.reuse(certificate_generation) {
            return Ok(channel(socket));
        }
        let mut last_failure = self.last_failure.lock().await;
        if let Some((_, failure)) = last_failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(anyhow!("{failure}"));
        }
        if let Some(socket) = self.reuse(certificate_generation) {
            return Ok(channel(socket));
        }
        if self.sockets.lock().http1_only {
            drop(last_failure);
            return self.open(Protocols::Any).await.map(channel);
        }
        let opened = self.open(Protocols::Any).await;
        *last_failure = opened
            .as_ref()
            .err()
            .map(|error| (Instant::now(), seedlet_text::describe(error.as_ref())));
        opened.map(channel)
    }

    /// A socket of its own, on HTTP/1.1, which is never used again.
    pub async fn open_for_an_upgrade(&self) -> anyhow::Result<Channel> {
        Ok(Channel {
            socket: self.open(Protocols::Http1).await?,
            sockets: Weak::new(),
        })
    }

    fn reuse(&self, certificate_generation: u64) -> Option<Socket> {
        let mut sockets = self.sockets.lock();
        if sockets.certificate_generation < certificate_generation {
            *sockets = Sockets {
                certificate_generation,
                ..Sockets::default()
            };
        }
        sockets.shared.retain(|shared| !shared.sender.is_closed());
        sockets
            .idle
            .retain(|(since, idle)| since.elapsed() < IDLE_LIFETIME && !idle.sender.is_closed());
        let limit = self.stream_limit.load(Relaxed).max(1);
        let free = sockets
            .shared
            .iter()
            .find(|shared| Arc::strong_count(shared) <= limit)
            .cloned();
        if free.is_some() {
            sockets.shared.retain(|shared| Arc::strong_count(shared) > 1);
        }
        free.map(Socket::Http2).or_else(|| {
            let ready = sockets.idle.iter().position(|(_, idle)| idle.sender.is_ready())?;
            Some(Socket::Http1(sockets.idle.swap_remove(ready).1))
        })
    }

    async fn open(&self, protocols: Protocols) -> anyhow::Result<Socket> {
        let patience = self.settings.connect_timeout;
        let dial = async {
            let opened = timeout(patience, Box::pin(self.handshake(protocols))).await;
            opened.unwrap_or_else(|_| Err(anyhow!("no answer within {patience:?}")))
        };
        let admitted = self.settings.socket_limit.turn_to_dial().await;
        let opened = Box::pin(admitted.attempt(dial)).await;
        opened.with_context(|| format!("connecting to {}", self.dialer.address()))
    }

    async fn handshake(&self, protocols: Protocols) -> anyhow::Result<Socket> {
        let certificate_generation = self.sockets.lock().certificate_generation;
        let permit = self.settings.socket_limit.take()?;
        let (stream, is_http2) = self.dialer.dial(protocols).await?;
        self.has_dialed.store(true, Relaxed);
        let tasks = SocketTasks(self.closed.child_token());
        let guard = SocketGuard {
            _ends_its_tasks: tasks.0.clone().drop_guard(),
            _share_of_the_limit: permit,
            went_silent: Arc::default(),
        };
        if protocols == Protocols::Any {
            self.sockets.lock().http1_only = !is_http2;
        }
        if !is_http2 {
            let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
            tasks.execute(connection.with_upgrades());
            let forwarding_proxy = self.dialer.forwarding_proxy().cloned().map(Box::new);
            let socket = Exclusive {
                sender,
                certificate_generation,
                forwarding_proxy,
                was_idle: false,
                guard,
            };
            return Ok(Socket::Http1(socket));
        }
        let stream_limit = self.stream_limit.clone();
        let (sender, mut connection) = http2::Builder::new(tasks.clone())
            .timer(TokioTimer::new())
            .keep_alive_interval(self.settings.ping_interval())
            .keep_alive_timeout(self.settings.silence_timeout / 3)
            .keep_alive_while_idle(true)
            .initial_max_send_streams(stream_limit.load(Relaxed))
            // Many stream windows fit the connection's, so a few stalled readers cannot starve the rest.
            .initial_stream_window_size(1 << 20)
            .initial_connection_window_size(32 << 20)
            // A table of the server's past headers takes 10 KB a seed, and fills with audit ids that never come again.
            .header_table_size(0)
            .handshake(TokioIo::new(stream))
            .await?;
        let went_silent = guard.went_silent.clone();
        tasks.execute(std::future::poll_fn(move |cx| {
            stream_limit.store(connection.current_max_send_streams(), Relaxed);
            let end = Pin::new(&mut connection).poll(cx);
            end.map_err(|error| went_silent.fetch_or(error.is_timeout(), Relaxed))
        }));
        let shared = Arc::new(Shared { sender, guard });
        self.sockets.lock().shared.push(shared.clone());
        Ok(Socket::Http2(shared))
    }
}

impl Channel {
    pub fn is_multiplexed(&self) -> bool {
        matches!(self.socket, Socket::Http2(_))
    }

    /// Set once a ping, or an answer, has not come in time.
    pub fn went_silent(&self) -> &Arc<AtomicBool> {
        match &self.socket {
            Socket::Http2(shared) => &shared.guard.went_silent,
            Socket::Http1(exclusive) => &exclusive.guard.went_silent,
        }
    }

    pub async fn send(&mut self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>, SendError> {
        let is_read = request.method().is_safe();
        let (outcome, may_have_closed) = match &mut self.socket {
            Socket::Http2(shared) => (shared.sender.clone().try_send_request(request).await, false),
            Socket::Http1(exclusive) => {
                exclusive.address(&mut request)?;
                (exclusive.sender.try_send_request(request).await, exclusive.was_idle)
            }
        };
        outcome.map_err(|mut failure| {
            let was_not_sent = failure.take_message().is_some();
            let error = failure.into_error();
            if was_not_sent || was_turned_away(&error) || (is_read && may_have_closed) {
                self.withdraw();
                SendError::Repeatable(error.into())
            } else {
                SendError::Failed(error.into())
            }
        })
    }

    /// Gives the socket no new requests. It closes when those on it have ended.
    fn withdraw(&self) {
        if let Socket::Http2(shared) = &self.socket
            && let Some(sockets) = self.sockets.upgrade()
        {
            sockets.lock().shared.retain(|other| !Arc::ptr_eq(other, shared));
        }
    }

    /// Offers the socket to the next request, after an answer was read to its end.
    pub fn release(self) {
        if let Socket::Http1(exclusive) = self.socket
            && let Some(sockets) = self.sockets.upgrade()
        {
            let mut sockets = sockets.lock();
            if sockets.idle.len() < MAX_IDLE && exclusive.certificate_generation == sockets.certificate_generation {
                sockets.idle.push((
                    Instant::now(),
                    Exclusive {
                        was_idle: true,
                        ..exclusive
                    },
                ));
            }
        }
    }
}

impl Exclusive {
    /// HTTP/1.1 names the host in a header, and only to a proxy in the request line too.
    fn address(&self, request: &mut Request<Full<Bytes>>) -> anyhow::Result<()> {
        let parts = request.uri().clone().into_parts();
        request
            .headers_mut()
            .insert(header::HOST, parts.authority.context("no host")?.as_str().parse()?);
        match &self.forwarding_proxy {
            Some(proxy) => {
                let login = proxy
                    .basic_auth()
                    .map(|login| (header::PROXY_AUTHORIZATION, login.clone()));
                request.headers_mut().extend(login);
            }
            None => *request.uri_mut() = parts.path_and_query.context("no path")?.into(),
        }
        Ok(())
    }
}

/// Whether HTTP/2 says that the request was not processed: it lay beyond a GOAWAY, or its stream was refused.
fn was_turned_away(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.is_some_and(|cause| {
        cause.is_remote() && (cause.is_go_away() || cause.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}

/// Runs the tasks of one socket, and ends them with it even if the peer never answers again.
#[derive(Clone)]
struct SocketTasks(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> Executor<F> for SocketTasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(Box::pin(task)));
    }
}
