//! Requests that are someone else's: a program's, or a reader's of logs.

use http::{Response, request::Parts};

use super::{
    Transport,
    body::{Answer, Shape},
    pool::SendError,
};

/// An API server gives up on a request after a minute.
const LONGEST_REQUEST: std::time::Duration = std::time::Duration::from_secs(70);

/// A request extension: send it as it is, and pass its answer on as it is.
///
/// It takes the login and the write gate, but neither the rate limit nor the sockets of our own requests. So a sender
/// that is busy, or reads nothing, holds up no worker. Its answer goes on across a rotation.
#[derive(Clone, Copy, Debug)]
pub struct Relayed;

impl Transport {
    pub(super) async fn relay(
        &self,
        head: &Parts,
        body: http_body_util::Full<bytes::Bytes>,
    ) -> Result<Response<Answer>, SendError> {
        let session = self.authenticator.session().await?;
        let mut channel = if head.headers.contains_key(http::header::UPGRADE) {
            self.relay_pool.open_for_an_upgrade().await?
        } else {
            self.relay_pool.checkout(session.certificate_generation).await?
        };
        let mut request = http::Request::from_parts(head.clone(), body);
        *request.uri_mut() = self.target(&head.uri, None)?;
        self.add_login(request.headers_mut(), session.header.clone());

        self.check_gate(head)?;
        let asked = tokio::time::Instant::now();
        let patience = self.settings.request_timeout.max(LONGEST_REQUEST);
        let response = tokio::time::timeout(patience, channel.send(request)).await;
        let response = response.map_err(|_| anyhow::anyhow!("no answer within {patience:?}"))??;
        if response.status() == http::StatusCode::UNAUTHORIZED {
            self.authenticator.rejected(&session);
        }
        Ok(response.map(|body| Answer {
            body,
            channel,
            shape: Shape::Log,
            patience: None,
            is_gzipped: false,
            asked,
            in_flight: None,
        }))
    }
}
