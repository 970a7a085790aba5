//! One reader's connection, and hanging up on a reader that accepts nothing.

use std::time::Duration;

use hyper::body::Incoming;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::conn::auto,
    service::TowerToHyperService,
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use crate::{FleetService, protocol::response::HANG_UP, service::Admitted};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Strangers must not be able to hold all the connections.
const TIME_TO_AUTHENTICATE: Duration = Duration::from_secs(15);
/// hyper's default would let each stalled reader hold 400 KB more.
const SEND_BUFFER: usize = 64 << 10;

pub async fn serve(stream: TcpStream, acceptor: TlsAcceptor, service: FleetService, stopped: CancellationToken) {
    tune(&stream, service.settings().stall_timeout);
    let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await else {
        return;
    };
    let closed = stopped.child_token();
    let _ends_its_streams = closed.clone().drop_guard();

    // Choosing by ALPN spares waiting, without a deadline, for a first byte.
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let builder = auto::Builder::new(Streams {
        tasks: TaskTracker::new(),
        closed: closed.clone(),
    });
    let mut builder = if is_http2 {
        builder.http2_only()
    } else {
        builder.http1_only()
    };
    builder.http1().timer(TokioTimer::new());
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(30))
        .max_concurrent_streams(1000)
        .max_send_buf_size(SEND_BUFFER);

    let admitted = CancellationToken::new();
    let admission = Admitted(admitted.clone());
    let with_admission = move |mut request: http::Request<Incoming>| {
        request.extensions_mut().insert(admission.clone());
        request
    };
    let service = TowerToHyperService::new(ServiceExt::<http::Request<Incoming>>::map_request(
        service,
        with_admission,
    ));
    let serving = HANG_UP.scope(closed.clone(), builder.serve_connection(TokioIo::new(stream), service));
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
