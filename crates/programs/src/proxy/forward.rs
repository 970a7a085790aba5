//! One request through the proxy.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use bytes::Bytes;
use futures::{StreamExt, future::ready};
use http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use http_body_util::{BodyExt, BodyStream, Full, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::client::Body;
use seedlet_client_map::{Pass, Relayed};
use seedlet_text::{describe, printable};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{
    Tasks,
    policy::{Kind, Route},
};

/// Ten times what an API server takes.
const LARGEST_REQUEST: usize = 32 << 20;
/// They are about one hop. `Connection` and `Upgrade` stay on a request that upgrades.
const NOT_PASSED_ON: [&str; 8] = [
    "authorization",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
];

type Response = http::Response<UnsyncBoxBody<Bytes, kube::Error>>;

pub struct Forwarder {
    pub route: Route,
    pub token: String,
    pub tasks: Tasks,
}

impl Forwarder {
    /// `admitted` is cancelled once the request is authenticated.
    pub async fn answer(&self, request: Request<Incoming>, admitted: &CancellationToken) -> Response {
        let (mut head, body) = request.into_parts();
        if !self.has_our_token(&head.headers) {
            return failure(StatusCode::UNAUTHORIZED, "Unauthorized");
        }
        admitted.cancel();
        // The body is read first, so that the rights are those at the time of sending.
        let Ok(body) = Limited::new(body, LARGEST_REQUEST).collect().await else {
            return failure(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the request broke off, or is larger than 32 MiB",
            );
        };
        let from_program = head.extensions.remove::<OnUpgrade>();
        head.extensions.clear();
        match Kind::of(&head) {
            Kind::Impersonation => return failure(StatusCode::FORBIDDEN, "seedlet does not pass on impersonation"),
            Kind::Write if let Some(why) = self.route.rights.refusal() => {
                let message = format!("seedlet refuses {} {}: {why}", head.method, head.uri.path());
                return failure(StatusCode::FORBIDDEN, &message);
            }
            Kind::OwnReview => drop(head.extensions.insert(Pass::Reviews)),
            Kind::Read | Kind::Write => {}
        }
        head.extensions.insert(Relayed);
        head.version = http::Version::HTTP_11;
        strip(&mut head.headers);
        let is_watch = seedlet_client_map::is_a_watch(&head.uri);

        let request = Request::from_parts(head, Body::from(body.to_bytes()));
        match self.route.client.send(request).await {
            Ok(answer) => self.pass_back(answer, from_program, is_watch),
            Err(error) => failure(
                StatusCode::BAD_GATEWAY,
                &format!("seed {}: {}", self.route.seed, describe(&error)),
            ),
        }
    }

    fn has_our_token(&self, headers: &HeaderMap) -> bool {
        let given = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        given.is_some_and(|(_, token)| verify_slices_are_equal(token.as_bytes(), self.token.as_bytes()).is_ok())
    }

    fn pass_back(&self, answer: http::Response<Body>, from_program: Option<OnUpgrade>, is_watch: bool) -> Response {
        let (mut head, body) = answer.into_parts();
        let from_seed = head.extensions.remove::<OnUpgrade>();
        head.extensions.clear();
        head.version = http::Version::HTTP_11;
        strip(&mut head.headers);
        if let (StatusCode::SWITCHING_PROTOCOLS, Some(program), Some(seed)) = (head.status, from_program, from_seed) {
            self.tasks.spawn(tunnel(program, seed, body));
            return Response::from_parts(head, whole(""));
        }
        if !is_watch || head.status != StatusCode::OK {
            return Response::from_parts(head, body.boxed_unsync());
        }
        // After a clean end a client resumes its watch. After a reset it would list again.
        let frames = BodyStream::new(body).take_while(|frame| ready(frame.is_ok()));
        Response::from_parts(head, StreamBody::new(frames).boxed_unsync())
    }
}

/// `socket` holds the seed's side open.
async fn tunnel(program: OnUpgrade, seed: OnUpgrade, socket: Body) -> anyhow::Result<()> {
    let (program, seed) = tokio::try_join!(program, seed)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(program), &mut TokioIo::new(seed)).await?;
    drop(socket);
    Ok(())
}

fn strip(headers: &mut HeaderMap) {
    for name in NOT_PASSED_ON {
        headers.remove(name);
    }
    if !headers.contains_key(header::UPGRADE) {
        headers.remove(header::CONNECTION);
    }
}

fn whole(body: impl Into<Bytes>) -> UnsyncBoxBody<Bytes, kube::Error> {
    Full::new(body.into()).map_err(|never| match never {}).boxed_unsync()
}

fn failure(code: StatusCode, message: &str) -> Response {
    status(code, message).map(whole)
}

/// A failure, as an API server would say it.
pub fn status(code: StatusCode, message: &str) -> http::Response<Bytes> {
    let reason = match code {
        StatusCode::UNAUTHORIZED => "Unauthorized",
        StatusCode::FORBIDDEN => "Forbidden",
        StatusCode::NOT_FOUND => "NotFound",
        StatusCode::PAYLOAD_TOO_LARGE => "RequestEntityTooLarge",
        _ => "InternalError",
    };
    let status = json!(Status {
        status: Some("Failure".into()),
        code: Some(code.as_u16().into()),
        reason: Some(reason.into()),
        message: Some(printable(message)),
        ..Status::default()
    });
    let mut response = http::Response::new(status.to_string().into());
    *response.status_mut() = code;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
