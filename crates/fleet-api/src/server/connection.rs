//! One reader's connection, and hanging up on a reader that accepts nothing.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::FutureExt;
use http::Request;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::conn::auto,
};
use parking_lot::Mutex;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::{BoxError, ServiceExt};

use super::{
    server_name,
    websocket::{Accepted, Handshake},
};
use crate::{
    FleetService,
    protocol::{
        failure::Failure,
        response::{HANG_UP, Response},
    },
    service::Admitted,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Strangers must not be able to hold all the connections.
const TIME_TO_AUTHENTICATE: Duration = Duration::from_secs(15);
/// hyper's default would let each stalled reader hold 400 KB more.
const SEND_BUFFER: usize = 64 << 10;

/// What all connections share.
#[derive(Clone)]
pub struct Port {
    pub acceptor: TlsAcceptor,
    pub service: FleetService,
    pub stopped: CancellationToken,
    /// Whether the kubeconfig gives each view a server name.
    pub has_server_names: bool,
}

/// One reader's connection.
struct Reader {
    port: Port,
    /// The path of the view that it has named in the handshake.
    view: Option<String>,
    admitted: CancellationToken,
    websocket: Mutex<Option<Accepted>>,
}

impl Reader {
    async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Response, Infallible> {
        if let Some(view) = &self.view {
            server_name::restore_view(&mut request, view);
        } else if !self.port.has_server_names && server_name::may_have_lost_its_view(&request) {
            let why = "kubectl get --raw may have dropped its context; begin the path with /seeds/NAME or /unique";
            return Ok(Failure::bad_request(why).response());
        }
        request.extensions_mut().insert(Admitted(self.admitted.clone()));
        let handshake = Handshake::take_from(&mut request);
        let answer = self.port.service.clone().oneshot(request).await?;
        let Some(handshake) = handshake else { return Ok(answer) };
        let (answer, accepted) = handshake.answer(answer);
        *self.websocket.lock() = accepted;
        Ok(answer)
    }
}

pub async fn serve(stream: TcpStream, port: Port) {
    tune(&stream, port.service.settings().stall_timeout);
    let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, port.acceptor.accept(stream)).await else {
        return;
    };
    let closed = port.stopped.child_token();
    let _ends_its_streams = closed.clone().drop_guard();

    let mut builder = auto::Builder::new(Streams {
        tasks: TaskTracker::new(),
        closed: closed.clone(),
    });
    builder.http1().timer(TokioTimer::new());
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(30))
        .max_concurrent_streams(1000)
        .max_send_buf_size(SEND_BUFFER);

    let admitted = CancellationToken::new();
    let reader = Arc::new(Reader {
        port,
        view: stream.get_ref().1.server_name().and_then(server_name::view_of),
        admitted: admitted.clone(),
        websocket: Mutex::default(),
    });
    let service = service_fn(|request| reader.clone().answer(request).boxed());
    let serving = HANG_UP.scope(closed.clone(), async {
        builder
            .serve_connection_with_upgrades(TokioIo::new(stream), service)
            .await?;
        let websocket = reader.websocket.lock().take();
        if let Some(websocket) = websocket {
            Box::pin(websocket.send()).await?;
        }
        Ok::<_, BoxError>(())
    });
    tokio::select! {
        biased;
        () = closed.cancelled() => {}
        outcome = serving => {
            if let Err(error) = outcome {
                tracing::debug!(%error, "a connection ended badly");
            }
        }
        Err(_) = timeout(TIME_TO_AUTHENTICATE, admitted.cancelled()) => {}
    }
}

/// Both only tune, so a platform may refuse them.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn tune(stream: &TcpStream, stall_timeout: Duration) {
    let _ = stream.set_nodelay(true);
    // The kernel would otherwise keep what it has buffered for a reader that has stopped, even after we close.
    #[cfg(target_os = "linux")]
    {
        let milliseconds = stall_timeout
            .as_millis()
            .clamp(1000, 3_600_000)
            .try_into()
            .unwrap_or_default();
        let _ = rustix::net::sockopt::set_tcp_user_timeout(stream, milliseconds);
    }
}

/// Runs the HTTP/2 streams of one connection. Hanging up on the last of them closes it.
#[derive(Clone)]
struct Streams {
    tasks: TaskTracker,
    closed: CancellationToken,
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let Self { tasks, closed } = self.clone();
        let running = tasks.token();
        tokio::spawn(async move {
            let hung_up = closed.child_token();
            let outcome = HANG_UP
                .scope(hung_up.clone(), hung_up.run_until_cancelled(stream))
                .await;
            drop(running);
            if outcome.is_none() && tasks.is_empty() {
                closed.cancel();
            }
        });
    }
}
