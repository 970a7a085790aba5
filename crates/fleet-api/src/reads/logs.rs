//! Pod logs, streamed from their seed.

use std::time::Duration;

use http::{StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use seedlet_client_map::Relayed;
use seedlet_fleet_store::{Object, Store};
use seedlet_text::describe;
use tokio::sync::OwnedSemaphorePermit;

use crate::protocol::{
    failure::Failure,
    response::{self, Gone, Response},
};

const LARGEST_REFUSAL: usize = 64 << 10;
/// `insecureSkipTLSVerifyBackend` is left out: that is not the reader's to choose.
const PARAMETERS: &[&str] = &[
    "container",
    "follow",
    "previous",
    "sinceSeconds",
    "sinceTime",
    "timestamps",
    "tailLines",
    "limitBytes",
    "stream",
];

pub async fn forward(
    store: &Store,
    pod: &Object,
    uri: &Uri,
    permit: OwnedSemaphorePermit,
    stall: Duration,
) -> Result<Response, Failure> {
    let client = store
        .client_for_readers(pod.seed())
        .ok_or_else(|| Failure::of_seed(pod.seed(), "not connected"))?;

    let asked = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(asked.filter(|(name, _)| PARAMETERS.contains(&&**name)))
        .finish();
    let [namespace, name] =
        [pod.namespace(), pod.name()].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string());
    let request = http::Request::get(format!("/api/v1/namespaces/{namespace}/pods/{name}/log?{query}"));
    let request = request
        .extension(Relayed)
        .body(kube::client::Body::empty())
        .map_err(|error| Failure::bad_request(error.to_string()))?;

    let (head, mut body) = client
        .send(request)
        .await
        .map_err(|error| Failure::of_seed(pod.seed(), &describe(&error)))?
        .into_parts();
    if head.status != StatusCode::OK {
        let status = Limited::new(body, LARGEST_REFUSAL)
            .collect()
            .await
            .ok()
            .and_then(|body| serde_json::from_slice::<serde_json::Value>(&body.to_bytes()).ok());
        let message = status
            .as_ref()
            .and_then(|status| status["message"].as_str())
            .unwrap_or("refused");
        return Err(Failure::passed_on(
            head.status.as_u16(),
            &format!("seed {}: {message}", pod.seed()),
        ));
    }
    Ok(response::streamed("text/plain", false, stall, async move |mut sink| {
        let _permit = permit;
        while let Some(frame) = body.frame().await {
            sink.send(frame.map_err(|_| Gone)?.into_data().unwrap_or_default().into())
                .await?;
        }
        Ok(())
    }))
}
