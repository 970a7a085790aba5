//! One reader's connection, and hanging up on a reader that accepts nothing.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::FutureExt;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::handler::Handler;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Strangers must not be able to hold all the connections.
const TIME_TO_AUTHENTICATE: Duration = Duration::from_secs(15);
/// hyper's default would let each stalled reader hold 400 KB more.
const SEND_BUFFER: usize = 64 << 10;

tokio::task_local! {
    /// Ends the answer that this task sends: an HTTP/2 stream, or a whole HTTP/1.1 connection.
    static HANG_UP: CancellationToken;
}

/// Cancel the result to give up on the current request's reader, and free all that waits to be sent to it.
pub fn hang_up_token() -> CancellationToken {
    HANG_UP.try_with(Clone::clone).unwrap_or_default()
}

pub async fn serve(stream: TcpStream, acceptor: TlsAcceptor, handler: Arc<Handler>) {
    tune(&stream, handler.settings.stall_timeout);
    let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await else {
        return;
    };
    let closed = handler.stopped.child_token();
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
    let service = hyper::service::service_fn(|request| {
        let handler = handler.clone();
        let admitted = admitted.clone();
        async move { Ok::<_, Infallible>(handler.handle(request, &admitted).await) }.boxed()
    });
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
