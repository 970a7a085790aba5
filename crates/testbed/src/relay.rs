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
    task::JoinSet,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// What a [`Relay`] does to new connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fault {
    /// It passes them on.
    #[default]
    None,
    /// It resets them at once.
    Refuse,
    /// It holds back each piece of data for this long.
    Delay(Duration),
    /// It accepts them and never answers.
    Silence,
}

/// A TCP relay that breaks connections on request.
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
}

impl Relay {
    /// Starts to relay to `target`.
    pub async fn start(target: SocketAddr) -> anyhow::Result<Self> {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").await?, Arc::<Shared>::default());
        let (address, state) = (listener.local_addr()?, shared.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                state.accepted.fetch_add(1, SeqCst);
                let (fault, frozen, open) = (*state.fault.lock(), state.frozen.lock().clone(), state.open.clone());
                connections.spawn(
                    state.cut.lock().clone().run_until_cancelled_owned(relay(client, target, fault, frozen, open)),
                );
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, shared, _task: AbortOnDropHandle::new(task) })
    }

    /// Sets what happens to new connections.
    pub fn set(&self, fault: Fault) {
        *self.shared.fault.lock() = fault;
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

async fn relay(
    mut client: TcpStream,
    target: SocketAddr,
    fault: Fault,
    frozen: CancellationToken,
    _open: Arc<()>,
) -> std::io::Result<()> {
    if fault == Fault::Refuse {
        return Ok(());
    }
    if fault != Fault::Silence {
        let mut server = TcpStream::connect(target).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let delay = if let Fault::Delay(delay) = fault { Some(delay) } else { None };
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            biased;
            () = frozen.cancelled() => {}
            ended = pump(from_client, to_server, delay) => return ended,
            ended = pump(from_server, to_client, delay) => return ended,
        }
    }
    // Reading on is how we learn that the client has given up.
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop)
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    delay: Option<Duration>,
) -> std::io::Result<()> {
    let mut buffer = Vec::with_capacity(32 << 10);
    while from.read_buf(&mut buffer).await? > 0 {
        if let Some(delay) = delay {
            tokio::time::sleep(delay).await;
        }
        to.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}
