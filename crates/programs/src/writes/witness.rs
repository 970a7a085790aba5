//! Telling of each write, before it is sent and after.

use std::sync::Arc;

use http::{Method, Request, StatusCode};
use kube::{Client, client::Body};
use seedlet_text::describe;
use serde::{Deserialize, Serialize};

use super::{Target, is_dry, options, send_for_json};
use crate::proxy::{Kind, status};

/// One request that may change something. It has neither query nor body, which may hold secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    /// Such as `PATCH`.
    pub method: String,
    /// As it was sent.
    pub path: String,
    /// None until it is answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<u16>,
    /// The name of the object that it has created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created: Option<String>,
}

impl Write {
    /// The object that it is about.
    pub fn object(&self) -> Option<Target> {
        let mut target = Target::parse(&self.path)?.object();
        target.name = Some(target.name.or(self.created.clone())?);
        Some(target)
    }
}

/// A client that sends through `client`. `tell` may block, and a write is not sent if that fails.
pub fn witnessed(client: Client, tell: impl Fn(Write) -> anyhow::Result<()> + Send + Sync + 'static) -> Client {
    let namespace = client.default_namespace().to_owned();
    let tell = Arc::new(tell);
    let service = tower::service_fn(move |request: Request<Body>| {
        let (client, tell) = (client.clone(), tell.clone());
        let tell = move |write: Write| {
            let tell = tell.clone();
            async move { tokio::task::spawn_blocking(move || tell(write)).await? }
        };
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await?;
            let target = Target::parse(head.uri.path());
            let is_harmless =
                |target: &Target| target.is_a_review() || options(&head, &body).is_some_and(|options| is_dry(&options));
            if Kind::of(&head) != Kind::Write || target.as_ref().is_some_and(is_harmless) {
                return client.send(Request::from_parts(head, body.into())).await;
            }
            let mut write = Write {
                method: head.method.to_string(),
                path: head.uri.path().into(),
                code: None,
                created: None,
            };
            if let Err(error) = tell(write.clone()).await {
                return Ok(status(StatusCode::FORBIDDEN, &describe(error.as_ref())).map(Body::from));
            }
            let response = if head.method == Method::POST && target.is_some_and(|target| target.name.is_none()) {
                let (response, created) = send_for_json(&client, head, body.into()).await?;
                write.created = created["metadata"]["name"].as_str().map(String::from);
                response
            } else {
                client.send(Request::from_parts(head, body.into())).await?
            };
            write.code = Some(response.status().as_u16());
            // The write has happened, and the next one will meet the failure.
            drop(tell(write).await);
            Ok(response)
        }
    });
    Client::new(service, namespace)
}
