use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

const PIECE: usize = 16 << 10;
/// Pieces on their way, for each direction of a connection.
const IN_TRANSIT: usize = 256;
/// Timers fire late. Letting the link catch up by this much keeps its rate true.
const SLACK: Duration = Duration::from_millis(5);

/// What a [`Relay`] does to new connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fault {
    /// It passes them on.
    #[default]
    None,
    /// It resets them at once.
    Refuse,
    /// It adds this delay in each direction.
    Delay(Duration),
    /// It accepts them and never answers.
    Silence,
}

/// A TCP relay that slows and breaks connections on request, and counts their bytes.
pub struct Relay {
    /// Where it listens.
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    fault: Mutex<Fault>,
    cut: Mutex<CancellationToken>,
    frozen: Mutex<CancellationToken>,
    accepted: AtomicUsize,
    /// Each open connection holds a clone.
    open: Arc<()>,
    to_server: Direction,
    to_client: Direction,
}

/// One way of the link, which all connections share.
#[derive(Default)]
struct Direction {
    bytes_per_second: Mutex<Option<u32>>,
    delay: Mutex<Duration>,
    busy_until: Mutex<Option<Instant>>,
    bytes: AtomicUsize,
}

impl Relay {
    /// Starts to relay to `target`.
    pub async fn start(target: SocketAddr) -> anyhow::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let shared = Arc::<Shared>::default();
        let address = listener.local_addr()?;
        let state = shared.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                state.accepted.fetch_add(1, SeqCst);
                let cut = state.cut.lock().clone();
                let connection = Connection {
                    fault: *state.fault.lock(),
                    frozen: state.frozen.lock().clone(),
                    _open: state.open.clone(),
                    shared: state.clone(),
                };
                connections.spawn(cut.run_until_cancelled_owned(connection.relay(client, target)));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self {
            address,
            shared,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// Sets what happens to new connections.
    pub fn set(&self, fault: Fault) {
        *self.shared.fault.lock() = fault;
    }

    /// Limits each direction to this rate over all connections, the open ones too. None lifts the limit.
    pub fn limit_rate(&self, bytes_per_second: Option<u32>) {
        for direction in [&self.shared.to_server, &self.shared.to_client] {
            *direction.bytes_per_second.lock() = bytes_per_second;
        }
    }

    /// Adds this much to each round trip of data, on open connections too. TCP's own handshake is not delayed.
    pub fn set_round_trip(&self, round_trip: Duration) {
        for direction in [&self.shared.to_server, &self.shared.to_client] {
            *direction.delay.lock() = round_trip / 2;
        }
    }

    /// How many bytes it has passed on, in both directions.
    pub fn bytes(&self) -> usize {
        self.shared.to_server.bytes.load(SeqCst) + self.shared.to_client.bytes.load(SeqCst)
    }

    /// Closes the open connections.
    pub fn cut(&self) {
        std::mem::take(&mut *self.shared.cut.lock()).cancel();
    }

    /// Makes the open connections lose all data from now on, without closing.
    pub fn freeze(&self) {
        std::mem::take(&mut *self.shared.frozen.lock()).cancel();
    }

    /// Closes the open connections, and refuses new ones.
    pub fn go_down(&self) {
        self.set(Fault::Refuse);
        self.cut();
    }

    /// How many connections clients have open.
    pub fn open(&self) -> usize {
        Arc::strong_count(&self.shared.open) - 1
    }

    /// How many it has ever accepted.
    pub fn accepted(&self) -> usize {
        self.shared.accepted.load(SeqCst)
    }
}

struct Connection {
    fault: Fault,
    frozen: CancellationToken,
    shared: Arc<Shared>,
    _open: Arc<()>,
}

impl Connection {
    async fn relay(self, mut client: TcpStream, target: SocketAddr) -> std::io::Result<()> {
        if self.fault == Fault::Refuse {
            return Ok(());
        }
        if self.fault != Fault::Silence {
            let mut server = TcpStream::connect(target).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            let delay = if let Fault::Delay(delay) = self.fault {
                delay
            } else {
                Duration::ZERO
            };
            let (from_client, to_client) = client.split();
            let (from_server, to_server) = server.split();
            tokio::select! {
                biased;
                () = self.frozen.cancelled() => {}
                ended = self.shared.to_server.carry(from_client, to_server, delay) => return ended,
                ended = self.shared.to_client.carry(from_server, to_client, delay) => return ended,
            }
        }
        // Reading on is how we learn that the client has given up.
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop)
    }
}

impl Direction {
    async fn carry(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        extra_delay: Duration,
    ) -> std::io::Result<()> {
        let (sender, mut in_transit) = mpsc::channel(IN_TRANSIT);
        let send = async move {
            let mut buffer = vec![0; PIECE];
            while let length @ 1.. = from.read(&mut buffer).await? {
                wait_until(self.take_turn(length)).await;
                let arrival = Instant::now() + *self.delay.lock() + extra_delay;
                sender
                    .send((arrival, buffer[..length].to_vec()))
                    .await
                    .map_err(std::io::Error::other)?;
            }
            Ok(())
        };
        let deliver = async {
            while let Some((arrival, piece)) = in_transit.recv().await {
                wait_until(arrival).await;
                self.bytes.fetch_add(piece.len(), SeqCst);
                to.write_all(&piece).await?;
            }
            Ok(())
        };
        tokio::try_join!(send, deliver).map(drop)
    }

    /// Books the link for this many bytes, and returns when they will have left.
    fn take_turn(&self, bytes: usize) -> Instant {
        let now = Instant::now();
        let Some(rate) = *self.bytes_per_second.lock() else {
            return now;
        };
        let mut busy_until = self.busy_until.lock();
        let start = busy_until.map_or(now, |until| until.max(now - SLACK));
        *busy_until.insert(start + Duration::from_secs(bytes as u64) / rate)
    }
}

/// A timer that is due already would still take a millisecond.
async fn wait_until(moment: Instant) {
    if moment > Instant::now() {
        sleep_until(moment).await;
    }
}
