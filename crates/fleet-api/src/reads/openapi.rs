//! OpenAPI, which `kubectl explain` reads. It comes from the seeds.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use seedlet_fleet_store::{Offer, Store};
use seedlet_supervisor::status::Phase;
use seedlet_text::describe;
use serde_json::{Map, Value, json};

use crate::{
    protocol::{
        failure::Failure,
        response::{self, CHUNK, JSON, Response},
    },
    reads::discovery::Group,
};

pub struct Document {
    content_type: Option<HeaderValue>,
    body: Bytes,
}

impl Document {
    /// Streams it, so that a reader who stalls is dropped. `held` lives until then.
    pub fn send(self, held: impl Send + 'static, stall_timeout: Duration) -> Response {
        let Self { content_type, body } = self;
        let mut response = response::streamed(JSON, false, stall_timeout, async move |mut sink| {
            let _held = held;
            for chunk in body.chunks(CHUNK) {
                sink.send(chunk.into()).await?;
            }
            Ok(())
        });
        response
            .headers_mut()
            .extend(content_type.map(|value| (header::CONTENT_TYPE, value)));
        response
    }
}

pub fn index(groups: &[Group]) -> Response {
    let paths = groups
        .iter()
        .flat_map(|group| group.versions.iter().map(|known| group.path_of(&known.version)));
    let entry = |path: String| {
        (
            path.clone(),
            json!({"serverRelativeURL": format!("/openapi/v3/{path}")}),
        )
    };
    response::json(StatusCode::OK, &json!({"paths": Map::from_iter(paths.map(entry))}))
}

/// The document of one group version, from as few seeds as have all its kinds between them.
pub async fn document(
    store: &Store,
    offers: &[Offer],
    group: &Group,
    version: &str,
    headers: &HeaderMap,
) -> Result<Document, Failure> {
    let known = group
        .versions
        .iter()
        .find(|known| known.version == version)
        .ok_or_else(Failure::no_such_path)?;
    let mut lacking: Vec<_> = known.resources.iter().collect();
    let mut seeds = Vec::new();
    for offer in offers {
        let Some(seed) = reachable(store, offer) else { continue };
        let before = lacking.len();
        lacking.retain(|wanted| {
            let mut served = offer.catalog.resources();
            !served.any(|theirs| {
                (&theirs.group, &theirs.version, &theirs.plural) == (&wanted.group, &wanted.version, &wanted.plural)
            })
        });
        if lacking.len() < before {
            seeds.push(seed);
        }
    }
    let path = format!("/openapi/v3/{}", group.path_of(version));
    match seeds[..] {
        [] => Err(Failure::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "no seed that has this schema can be reached",
        )),
        [only] => pass_on(store, only, &path, headers).await,
        _ => merged(store, &seeds, &path).await,
    }
}

/// The old document, which has all groups in one. A merged view has that of one seed.
pub async fn version_2(store: &Store, offers: &[Offer], headers: &HeaderMap) -> Result<Document, Failure> {
    let seed = offers.iter().find_map(|offer| reachable(store, offer));
    let seed = seed.ok_or_else(|| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "no seed can be reached"))?;
    pass_on(store, seed, "/openapi/v2", headers).await
}

fn reachable<'a>(store: &Store, offer: &'a Offer) -> Option<&'a str> {
    let is_up = |name: &&String| {
        store
            .seed(name)
            .is_some_and(|seed| seed.phase().0 != Phase::Unreachable)
    };
    offer.seeds.iter().find(is_up).map(String::as_str)
}

async fn pass_on(store: &Store, seed: &str, path: &str, headers: &HeaderMap) -> Result<Document, Failure> {
    let accept = headers
        .get(header::ACCEPT)
        .cloned()
        .unwrap_or(HeaderValue::from_static(JSON));
    let (head, body) = fetch(store, seed, path, accept).await?.into_parts();
    Ok(Document {
        content_type: head.headers.get(header::CONTENT_TYPE).cloned(),
        body,
    })
}

/// Where seeds describe one thing differently, the first holds.
async fn merged(store: &Store, seeds: &[&str], path: &str) -> Result<Document, Failure> {
    let mut merged = Value::Null;
    for seed in seeds.iter().rev() {
        let body = fetch(store, seed, path, HeaderValue::from_static(JSON))
            .await?
            .into_body();
        let mut document: Value =
            serde_json::from_slice(&body).map_err(|_| Failure::of_seed(seed, "its schema does not decode"))?;
        for pointer in ["/paths", "/components/schemas"] {
            if let (Some(Value::Object(later)), Some(Value::Object(own))) =
                (merged.pointer_mut(pointer), document.pointer_mut(pointer))
            {
                later.append(own);
                std::mem::swap(later, own);
            }
        }
        merged = document;
    }
    Ok(Document {
        content_type: None,
        body: merged.to_string().into(),
    })
}

async fn fetch(store: &Store, seed: &str, path: &str, accept: HeaderValue) -> Result<http::Response<Bytes>, Failure> {
    let client = store
        .client_for_readers(seed)
        .ok_or_else(|| Failure::of_seed(seed, "not connected"))?;
    let request = Request::get(path)
        .header(header::ACCEPT, accept)
        .body(kube::client::Body::empty());
    let request = request.map_err(|error| Failure::bad_request(error.to_string()))?;
    let (head, body) = client
        .send(request)
        .await
        .map_err(|error| Failure::of_seed(seed, &describe(&error)))?
        .into_parts();
    let body = body
        .collect_bytes()
        .await
        .map_err(|error| Failure::of_seed(seed, &describe(&error)))?;
    if head.status != StatusCode::OK {
        return Err(Failure::passed_on(
            head.status.as_u16(),
            &format!("seed {seed} does not serve {path}"),
        ));
    }
    Ok(http::Response::from_parts(head, body))
}
