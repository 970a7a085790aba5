//! The accept loop of every port that seedlet serves.

use std::{convert::Infallible, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

/// The usual cause is a lack of descriptors, which takes a moment to pass.
const AFTER_A_FAILURE: Duration = Duration::from_millis(500);

/// Serves each connection in a task of its own, and at most `most` at once. Dropping the future closes them all.
pub async fn accept_each<F>(listener: TcpListener, most: usize, mut serve: impl FnMut(TcpStream) -> F) -> Infallible
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < most.max(1) => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(serve(stream));
                }
                Err(error) => {
                    tracing::warn!(%error, address = ?listener.local_addr().ok(), "cannot accept a connection");
                    tokio::time::sleep(AFTER_A_FAILURE).await;
                }
            },
        }
    }
}
