//! Clients for a [`Route`](crate::Route) that tell of a program's writes, or turn them into dry runs.

mod delete_options;
mod dry_run;
mod preview;
mod target;
mod witness;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header, request::Parts};
use kube::{Client, client::Body};
use serde_json::Value;

pub use self::{
    dry_run::DryRun,
    preview::{Effect, Preview},
    target::Target,
    witness::{Write, witnessed},
};

/// Sends a request for JSON, whatever the program prefers. Every client of Kubernetes reads that too.
async fn send_for_json(client: &Client, mut head: Parts, body: Body) -> kube::Result<(Response<Body>, Value)> {
    head.headers
        .insert(header::ACCEPT, HeaderValue::from_static("application/json"));
    head.headers.remove(header::ACCEPT_ENCODING);
    let (head, body) = client.send(Request::from_parts(head, body)).await?.into_parts();
    let bytes: Bytes = body.collect_bytes().await?;
    let document = serde_json::from_slice(&bytes).unwrap_or_default();
    Ok((Response::from_parts(head, bytes.into()), document))
}

fn parameters(head: &Parts) -> Vec<(String, String)> {
    form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
        .into_owned()
        .collect()
}

/// The options that the server would take. Those in the body of a DELETE replace those of its URL.
fn options(head: &Parts, body: &[u8]) -> Option<Vec<(String, String)>> {
    let mut options = parameters(head);
    if head.method == http::Method::DELETE && !body.is_empty() {
        options.retain(|(name, _)| !delete_options::NAMES.contains(&name.as_str()));
        options.extend(delete_options::as_parameters(body)?);
    }
    Some(options)
}

fn is_dry(options: &[(String, String)]) -> bool {
    options.iter().any(|(name, value)| name == "dryRun" && value == "All")
}
