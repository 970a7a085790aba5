//! Watches and logs over a WebSocket, as Headlamp and fabric8 open them.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use futures::{SinkExt, StreamExt};
use http::{HeaderValue, Request, StatusCode, header};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::derive_accept_key,
        protocol::{Role, WebSocketConfig},
    },
};

use crate::protocol::response::{self, JSON, Response, Stream, offers};

/// A browser cannot set `Authorization`, so the token comes as a subprotocol.
const BEFORE_A_TOKEN: &str = "base64url.bearer.authorization.k8s.io.";
/// A reader has nothing to say but ping and close.
const LARGEST_MESSAGE: usize = 1 << 10;

/// A request for a WebSocket.
pub struct Handshake {
    accept_key: String,
    protocol: Option<String>,
    upgrade: OnUpgrade,
}

/// An answer that waits for its WebSocket.
pub struct Accepted {
    handshake: Handshake,
    stream: Stream,
    answer: Response,
}

impl Handshake {
    /// Also moves a token from the subprotocols to its usual header.
    pub fn take_from<B>(request: &mut Request<B>) -> Option<Self> {
        let headers = request.headers();
        offers(headers, header::UPGRADE).find(|(name, _)| name.eq_ignore_ascii_case("websocket"))?;
        let accept_key = derive_accept_key(headers.get(header::SEC_WEBSOCKET_KEY)?.as_bytes());
        let protocols = || offers(headers, header::SEC_WEBSOCKET_PROTOCOL).map(|(name, _)| name);
        let protocol = protocols()
            .find(|name| !name.starts_with(BEFORE_A_TOKEN))
            .map(String::from);
        let token = protocols().find_map(|name| BASE64_URL_SAFE_NO_PAD.decode(name.strip_prefix(BEFORE_A_TOKEN)?).ok());
        if let Some(value) = token.and_then(|token| HeaderValue::from_bytes(&[b"Bearer ", &token[..]].concat()).ok()) {
            request.headers_mut().insert(header::AUTHORIZATION, value);
        }
        Some(Self {
            accept_key,
            protocol,
            upgrade: hyper::upgrade::on(request),
        })
    }

    /// Any answer but a stream, such as a refusal, is sent as it is.
    pub fn answer(self, answer: Response) -> (Response, Option<Accepted>) {
        let Some(stream) = answer.extensions().get::<Stream>().copied() else {
            return (answer, None);
        };
        let mut switch = response::whole(StatusCode::SWITCHING_PROTOCOLS, JSON, "");
        let headers = [
            (header::CONNECTION, Some("Upgrade")),
            (header::UPGRADE, Some("websocket")),
            (header::SEC_WEBSOCKET_ACCEPT, Some(&self.accept_key)),
            (header::SEC_WEBSOCKET_PROTOCOL, self.protocol.as_deref()),
        ];
        let given = headers
            .into_iter()
            .filter_map(|(name, value)| Some((name, HeaderValue::from_str(value?).ok()?)));
        switch.headers_mut().extend(given);
        let accepted = Accepted {
            handshake: self,
            stream,
            answer,
        };
        (switch, Some(accepted))
    }
}

impl Accepted {
    /// Sends each event as a message of its own, until either side ends.
    pub async fn send(self) -> anyhow::Result<()> {
        let io = TokioIo::new(self.handshake.upgrade.await?);
        let config = WebSocketConfig::default()
            .read_buffer_size(LARGEST_MESSAGE)
            .max_frame_size(Some(LARGEST_MESSAGE))
            .max_message_size(Some(LARGEST_MESSAGE));
        let (mut outgoing, mut incoming) = WebSocketStream::from_raw_socket(io, Role::Server, Some(config))
            .await
            .split();
        let is_base64 = self.handshake.protocol.as_deref() == Some("base64.binary.k8s.io");
        let mut chunks = self.answer.into_body().into_data_stream();
        let sending = async {
            while let Some(chunk) = chunks.next().await.transpose()? {
                match self.stream {
                    // A watch's chunks hold whole events.
                    Stream::Events => {
                        for event in str::from_utf8(&chunk)?.split_inclusive('\n') {
                            outgoing.feed(Message::text(event)).await?;
                        }
                    }
                    Stream::Log if is_base64 => outgoing.feed(Message::text(BASE64_STANDARD.encode(chunk))).await?,
                    Stream::Log => outgoing.feed(Message::binary(chunk)).await?,
                }
                outgoing.flush().await?;
            }
            Ok(outgoing.close().await?)
        };
        // Reading answers the pings.
        let receiving = async { while incoming.next().await.is_some_and(|message| message.is_ok()) {} };
        tokio::select! {
            outcome = sending => outcome,
            () = receiving => Ok(()),
        }
    }
}
