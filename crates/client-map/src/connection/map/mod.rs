//! One connection per key, built on first use and kept in step with its credentials.

use std::{
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use dashmap::DashMap;
use futures::{FutureExt, Stream, StreamExt};
use jiff::Timestamp;
use seedlet_pacing::{Admission, Backoff, InFlight};
use seedlet_text::describe;
use tokio::time::{Instant, timeout};

use crate::{
    ClientSettings, ConnectError, Connection, Credentials,
    connection::Parent,
    transport::{Identity, UNKNOWN_AUTHORITY},
};

/// Minted credentials that are rejected, or lack the server's authority, are minted again, but no sooner than this after the last time.
const REMINT_PAUSE: Duration = Duration::from_secs(30);

/// Of keys that have no connection. Their deadlines start when they are admitted.
const ATTEMPTS_AT_ONCE: usize = 64;

/// Gives the credentials for each key of a [`ClientMap`].
pub trait Factory<K>: Send + Sync + 'static {
    /// Reads the current credentials. Their hash and expiry come from this one read.
    fn credentials(&self, key: &K) -> impl Future<Output = anyhow::Result<Credentials>> + Send;

    /// Like [`Provider::turn`](crate::provider::Provider::turn).
    fn turn(&self, _key: &K) -> impl Future<Output = Option<InFlight>> + Send {
        std::future::ready(None)
    }

    /// Called when a key that has no connection begins to wait for its turn, and again when that has come.
    fn queued(&self, _key: &K, _is_queued: bool) {}

    /// What people call the key. It is shown before the messages of its exec plugin, in place of the server's host.
    fn name(&self, _key: &K) -> Option<String> {
        None
    }

    /// Called when the key's entry is invalidated.
    fn forget(&self, _key: &K) {}
}

/// A [`Connection`] per key. Trouble with one key never delays another.
pub struct ClientMap<K, F> {
    entries: DashMap<K, Arc<Slot>>,
    factory: F,
    settings: Arc<ClientSettings>,
    admission: Admission,
    started: AtomicBool,
    created: Instant,
}

#[derive(Default)]
struct Slot {
    /// Held while connecting, so that it happens once however many ask.
    state: tokio::sync::Mutex<State>,
    current: parking_lot::Mutex<Option<Connection>>,
    credentials_changed: AtomicBool,
    parent: Parent,
}

#[derive(Default)]
struct State {
    checked: Option<Instant>,
    failure: Option<(Instant, ConnectError)>,
    minted: Option<Minted>,
}

struct Minted {
    credentials: Credentials,
    at: Instant,
    lasts: Duration,
}

impl<K: Clone + Eq + Hash, F: Factory<K>> ClientMap<K, F> {
    /// An empty map, not yet [started](Self::start).
    pub fn new(factory: F, settings: ClientSettings) -> Self {
        Self {
            entries: DashMap::new(),
            factory,
            settings: Arc::new(settings),
            admission: Admission::new(ATTEMPTS_AT_ONCE),
            started: false.into(),
            created: Instant::now(),
        }
    }

    /// The factory.
    pub fn factory(&self) -> &F {
        &self.factory
    }

    /// Starts the caches of the connections made so far. Later ones start theirs at once.
    pub fn start(&self) {
        self.started.store(true, SeqCst);
        for connection in self.entries.iter().filter_map(|entry| entry.current.lock().clone()) {
            connection.start_caches();
        }
    }

    /// The key's connection, built if there is none.
    ///
    /// At most once per recheck interval this compares the credentials' hash, then asks the server for its version.
    /// New credentials that work give a new connection and [retire](Connection::retired) the old one. Any failure
    /// keeps the old one and shows in its [`trouble`](Connection::trouble).
    pub async fn get(&self, key: &K) -> Result<Connection, ConnectError> {
        let new_entry = || {
            let parent = Parent {
                identity: Arc::new(Identity::named(self.factory.name(key))),
                ..Parent::default()
            };
            Arc::new(Slot {
                parent,
                ..Slot::default()
            })
        };
        let entry = self.entries.entry(key.clone()).or_insert_with(new_entry).clone();
        let lookup = entry
            .parent
            .invalidated
            .run_until_cancelled(Box::pin(self.look_up(key, &entry)))
            .await;
        lookup.unwrap_or(Err(ConnectError::Invalidated))
    }

    /// Looks `key` up for ever: after `interval` and up to an eighth more while it is connected, with backoff while it
    /// is not, and at once when `changes` says that the credentials may have changed. Such news also cuts short a
    /// lookup that hangs.
    pub fn follow<'a>(
        &'a self,
        key: K,
        interval: Duration,
        changes: impl Stream<Item = ()> + Send + Unpin + 'a,
    ) -> impl Stream<Item = Result<Connection, ConnectError>> + Send + Unpin + 'a
    where
        K: Send + Sync,
    {
        let start = (key, changes.fuse(), Backoff::default(), Duration::ZERO);
        Box::pin(futures::stream::unfold(
            start,
            move |(key, mut changes, mut backoff, mut pause)| async move {
                let outcome = loop {
                    let lookup = async {
                        tokio::time::sleep(pause).await;
                        self.get(&key).await
                    };
                    tokio::select! {
                        outcome = lookup => break outcome,
                        Some(()) = changes.next() => self.credentials_changed(&key),
                    }
                    backoff = Backoff::default();
                    pause = Duration::ZERO;
                };
                pause = match &outcome {
                    Ok(connection) if connection.trouble().server.is_none() => {
                        backoff.working();
                        self.until_a_tick_after(interval)
                    }
                    _ => backoff.next_delay(),
                };
                Some((outcome, (key, changes, backoff, pause)))
            },
        ))
    }

    /// Makes the next lookup read the credentials, however recent the last check.
    pub fn credentials_changed(&self, key: &K) {
        if let Some(entry) = self.entries.get(key) {
            entry.credentials_changed.store(true, SeqCst);
        }
    }

    /// Stops the entry's caches, closes its sockets, fails its pending lookups and tells the factory.
    pub fn invalidate(&self, key: &K) {
        if let Some((_, entry)) = self.entries.remove(key) {
            entry.parent.invalidated.cancel();
        }
        self.factory.forget(key);
    }

    /// Waking up costs more than a check does, so the keys that are due at about the same time share one tick.
    fn until_a_tick_after(&self, interval: Duration) -> Duration {
        let tick = interval / 8;
        let into_tick = self
            .created
            .elapsed()
            .as_nanos()
            .checked_rem(tick.as_nanos())
            .unwrap_or(0);
        interval
            .saturating_add(tick)
            .saturating_sub(Duration::from_nanos_u128(into_tick))
    }

    async fn look_up(&self, key: &K, entry: &Slot) -> Result<Connection, ConnectError> {
        let asked = Instant::now();
        let mut state = entry.state.lock().await;
        if entry.credentials_changed.swap(false, SeqCst) {
            *state = State::default();
        }
        let current = entry.current.lock().clone();
        let connection = match (current, &state.failure) {
            (Some(current), _)
                if state
                    .checked
                    .is_some_and(|at| at.elapsed() < self.settings.recheck_interval) =>
            {
                return Ok(current);
            }
            (Some(current), _) => self.recheck(key, entry, &mut state, current).await,
            (None, Some((at, failure))) if *at > asked => return Err(failure.clone()),
            (None, _) => {
                let opened = Box::pin(self.connect(key, entry, &mut state)).await;
                opened.inspect_err(|error| state.failure = Some((Instant::now(), error.clone())))?
            }
        };
        state.checked = Some(Instant::now());
        Ok(connection)
    }

    /// The turn for credentials and the admission are never held together, so that neither is held idly.
    async fn connect(&self, key: &K, entry: &Slot, state: &mut State) -> Result<Connection, ConnectError> {
        let early = match self.queue_for(key, self.turn(key, state)).await {
            Some(turn) => Some(self.credentials(key, state, Some(turn)).await?),
            None => None,
        };
        let admitted = self.queue_for(key, self.admission.admit()).await;
        let mut is_queued = entry.parent.identity.is_queued.subscribe();
        let mut attempt = Box::pin(admitted.attempt(async {
            let credentials = match early {
                Some(credentials) => credentials,
                None => self.credentials(key, state, None).await?,
            };
            self.open_any(entry, state, Vec::from_iter(credentials.ways())).await
        }));
        loop {
            tokio::select! {
                biased;
                Ok(()) = is_queued.changed() => self.factory.queued(key, *is_queued.borrow_and_update()),
                opened = &mut attempt => return opened,
            }
        }
    }

    async fn queue_for<T>(&self, key: &K, turn: impl Future<Output = T>) -> T {
        let mut turn = Box::pin(turn);
        if let Some(at_once) = (&mut turn).now_or_never() {
            return at_once;
        }
        self.factory.queued(key, true);
        let turn = turn.await;
        self.factory.queued(key, false);
        turn
    }

    async fn turn(&self, key: &K, state: &State) -> Option<InFlight> {
        match state.fresh_credentials() {
            Some(_) => None,
            None => self.factory.turn(key).await,
        }
    }

    /// The hash comes first: revoked credentials fail the probe, and must not hide their replacement.
    async fn recheck(&self, key: &K, entry: &Slot, state: &mut State, current: Connection) -> Connection {
        let turn = self.turn(key, state).await;
        let read = self.credentials(key, state, turn).await;
        let is_in_use = |credentials: &Credentials| credentials.ways().any(|way| way == current.credentials());
        let problem = match &read {
            Ok(credentials) if is_in_use(credentials) => None,
            Ok(credentials) => match self.open_any(entry, state, Vec::from_iter(credentials.ways())).await {
                Ok(replacement) => return replacement,
                Err(error) => Some(format!("the new credentials do not work: {error}")),
            },
            Err(error) => Some(error.to_string()),
        };
        current.report_credentials(problem);
        let ways_to_try = match (current.probe().await.inspect_err(|error| state.note(error)), &read) {
            (Ok(false), _) => vec![current.credentials()],
            (Err(ConnectError::Unreachable(_)), Ok(credentials)) if is_in_use(credentials) => {
                credentials.ways().filter(|way| *way != current.credentials()).collect()
            }
            _ => return current,
        };
        self.open_any(entry, state, ways_to_try).await.unwrap_or(current)
    }

    async fn credentials(
        &self,
        key: &K,
        state: &mut State,
        _turn: Option<InFlight>,
    ) -> Result<Credentials, ConnectError> {
        if let Some(credentials) = state.fresh_credentials() {
            return Ok(credentials.clone());
        }
        let patience = self.settings.request_timeout * 2;
        let read = timeout(patience, self.factory.credentials(key)).await;
        let read = read.unwrap_or_else(|_| Err(anyhow::anyhow!("no credentials within {patience:?}")));
        let credentials = read.map_err(|error| ConnectError::Credentials(describe(error.as_ref())))?;
        let minted_until = if credentials.minted { credentials.expiry() } else { None };
        state.minted = minted_until.map(|expiry| {
            let life = Duration::try_from(Timestamp::now().duration_until(expiry));
            // From a half to two thirds, so that those minted together are not renewed together.
            let share = 0.5 + fastrand::f64() / 6.0;
            // With a clock that is far off, each check would mint anew.
            let lasts = life.map_or(REMINT_PAUSE, |life| life.mul_f64(share));
            Minted {
                credentials: credentials.clone(),
                at: Instant::now(),
                lasts,
            }
        });
        Ok(credentials)
    }

    /// Takes the first way on which a server answers. If there is none, the error is that of the first.
    async fn open_any(
        &self,
        entry: &Slot,
        state: &mut State,
        ways: Vec<&Credentials>,
    ) -> Result<Connection, ConnectError> {
        let mut first_failure = None;
        for way in ways {
            match self.open(entry, state, way.clone()).await {
                Err(failure @ ConnectError::Unreachable(_)) => first_failure = first_failure.or(Some(failure)),
                outcome => return outcome,
            }
        }
        Err(first_failure.unwrap_or_else(|| ConnectError::Unreachable("there is no other address".into())))
    }

    async fn open(
        &self,
        entry: &Slot,
        state: &mut State,
        credentials: Credentials,
    ) -> Result<Connection, ConnectError> {
        let previous = entry.current.lock().clone();
        let opened = Connection::open_at(&entry.parent, credentials, self.settings.clone(), previous.as_ref()).await;
        let connection = opened.inspect_err(|error| state.note(error))?;
        // One that has taken over is in use already, so nothing may wait, or be cancelled, before it is stored.
        let has_taken_over = previous.as_ref().is_some_and(|previous| connection.continues(previous));
        if self.started.load(SeqCst) && !has_taken_over {
            // Discovery has its timer to fall back on, so a slow sync is no failure.
            let _ = timeout(
                self.settings.connect_timeout,
                connection.start_caches().wait_for(|synced| *synced),
            )
            .await;
        }
        *entry.current.lock() = Some(connection.clone());
        if let Some(previous) = previous {
            previous.retire_for(&connection);
        }
        // `start` may have run meanwhile, and not seen this connection.
        if self.started.load(SeqCst) {
            connection.start_caches();
        }
        Ok(connection)
    }
}

impl State {
    /// Minted ones that are not yet due for renewal.
    fn fresh_credentials(&self) -> Option<&Credentials> {
        let minted = self.minted.as_ref()?;
        (minted.at.elapsed() < minted.lasts).then_some(&minted.credentials)
    }

    fn note(&mut self, error: &ConnectError) {
        let may_be_outdated = match error {
            ConnectError::Rejected(_) => true,
            ConnectError::Unreachable(why) => why.contains(UNKNOWN_AUTHORITY),
            ConnectError::Credentials(_) | ConnectError::Invalidated => false,
        };
        if may_be_outdated && let Some(minted) = &mut self.minted {
            minted.lasts = minted.lasts.min(REMINT_PAUSE);
        }
    }
}

#[cfg(test)]
mod tests;
