//! A Kubernetes API by paths and plain JSON, which is what tests want to see.

use anyhow::{Context, ensure};
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt};
use http::{HeaderValue, Method, Response, StatusCode, header};
use http_body_util::BodyExt;
use kube::{
    Client,
    client::Body,
    core::{ApiResource, GroupVersionKind},
};
use seedlet_client_map::{ClientSettings, Connection, Kubeconfig, Trust};
use serde_json::{Value, json};

/// A client with no rate limit. Cheap to clone.
#[derive(Clone)]
pub struct Api(Connection);

/// The lines of a watch.
pub struct Lines {
    body: Body,
    buffer: BytesMut,
}

impl Api {
    /// Connects with a context of a kubeconfig, by default the current one.
    pub async fn connect(kubeconfig: &[u8], context: Option<&str>) -> anyhow::Result<Self> {
        let mut settings = ClientSettings::default();
        settings.qps = 1_000_000;
        settings.burst = 1_000_000;
        let credentials = Kubeconfig::parse(kubeconfig)?.credentials(context, &Trust::everything())?;
        Ok(Self(Connection::open(credentials, &settings).await?))
    }

    /// kube's client, which works for as long as this does.
    pub fn client(&self) -> Client {
        self.0.client().clone()
    }

    /// Sends any request. The answer is not compressed unless the request asks for that.
    pub async fn send(
        &self,
        request: http::request::Builder,
        body: impl Into<Vec<u8>>,
    ) -> anyhow::Result<Response<Body>> {
        let mut request = request.body(body.into().into())?;
        request
            .headers_mut()
            .entry(header::ACCEPT_ENCODING)
            .or_insert(HeaderValue::from_static("identity"));
        Ok(self.0.client().send(request).await?)
    }

    /// The answer to a request, whatever its status.
    pub async fn answer(
        &self,
        request: http::request::Builder,
        body: impl Into<Vec<u8>>,
    ) -> anyhow::Result<Response<Value>> {
        let (head, body) = self.send(request, body).await?.into_parts();
        Ok(Response::from_parts(
            head,
            serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default(),
        ))
    }

    /// The answer to a GET, whatever its status.
    pub async fn ask(&self, path: &str) -> anyhow::Result<Response<Value>> {
        self.answer(http::Request::get(path), []).await
    }

    async fn call(&self, method: Method, path: &str, content_type: &str, body: &Value) -> anyhow::Result<Value> {
        let request = http::Request::builder()
            .method(&method)
            .uri(path)
            .header(header::CONTENT_TYPE, content_type);
        let answer = self
            .answer(
                request,
                if body.is_null() {
                    String::new()
                } else {
                    body.to_string()
                },
            )
            .await?;
        ensure!(
            answer.status().is_success(),
            "{method} {path}: {} {}",
            answer.status(),
            answer.body()["message"]
        );
        Ok(answer.into_body())
    }

    /// An object or a list.
    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.call(Method::GET, path, "application/json", &Value::Null).await
    }

    /// The items of a list.
    pub async fn list(&self, path: &str) -> anyhow::Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path).await?["items"].take())?)
    }

    /// Whether an object exists.
    pub async fn has(&self, path: &str) -> anyhow::Result<bool> {
        let status = self.ask(path).await?.status();
        ensure!(
            status == StatusCode::OK || status == StatusCode::NOT_FOUND,
            "GET {path}: {status}"
        );
        Ok(status == StatusCode::OK)
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, path: &str, patch: Value) -> anyhow::Result<Value> {
        self.call(Method::PATCH, path, "application/merge-patch+json", &patch)
            .await
    }

    /// Sends a POST.
    pub async fn post(&self, path: &str, body: Value) -> anyhow::Result<Value> {
        self.call(Method::POST, path, "application/json", &body).await
    }

    /// Deletes an object at once.
    pub async fn delete(&self, path: &str) -> anyhow::Result<Value> {
        self.call(
            Method::DELETE,
            path,
            "application/json",
            &json!({"gracePeriodSeconds": 0}),
        )
        .await
    }

    /// Applies an object and then its status, if it has one. Returns its path.
    pub async fn apply(&self, mut object: Value) -> anyhow::Result<String> {
        let path = path_of(&object)?;
        let status = object.as_object_mut().and_then(|fields| fields.remove("status"));
        let apply = format!("{path}?fieldManager=testbed&force=true");
        self.call(Method::PATCH, &apply, "application/apply-patch+yaml", &object)
            .await?;
        if let Some(status) = status {
            self.patch(&format!("{path}/status"), json!({"status": status})).await?;
        }
        Ok(path)
    }

    /// Applies objects in order.
    pub async fn apply_all(&self, objects: impl IntoIterator<Item = Value>) -> anyhow::Result<()> {
        for object in objects {
            self.apply(object).await?;
        }
        Ok(())
    }

    /// Applies objects many at a time.
    pub async fn load(&self, objects: impl IntoIterator<Item = Value>) -> anyhow::Result<()> {
        let applied = futures::stream::iter(objects).map(|object| self.apply(object));
        applied.buffer_unordered(16).try_for_each(async |_| Ok(())).await
    }

    /// Opens a watch.
    pub async fn watch(&self, path: &str) -> anyhow::Result<Lines> {
        let path = format!("{path}{}watch=true", if path.contains('?') { '&' } else { '?' });
        let response = self.send(http::Request::get(&path), []).await?;
        ensure!(response.status().is_success(), "GET {path}: {}", response.status());
        Ok(Lines {
            body: response.into_body(),
            buffer: BytesMut::new(),
        })
    }
}

impl Lines {
    /// The next line, or none at the end of the stream.
    pub async fn line(&mut self) -> anyhow::Result<Option<Bytes>> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer) {
                return Ok(Some(self.buffer.split_to(end + 1).freeze()));
            }
            let frame = tokio::time::timeout(std::time::Duration::from_secs(90), self.body.frame()).await;
            let Some(frame) = frame.context("the watch is silent")? else {
                return Ok(None);
            };
            self.buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
    }

    /// The next event.
    pub async fn event(&mut self) -> anyhow::Result<Value> {
        Ok(serde_json::from_slice(
            &self.line().await?.context("the watch has ended")?,
        )?)
    }
}

fn path_of(object: &Value) -> anyhow::Result<String> {
    let text = |pointer: &str| {
        object
            .pointer(pointer)
            .and_then(Value::as_str)
            .with_context(|| format!("no {pointer}"))
    };
    let api_version = text("/apiVersion")?;
    let name = text("/metadata/name")?;
    let plural = ApiResource::from_gvk(&GroupVersionKind::gvk("", "", text("/kind")?)).plural;
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let namespace = text("/metadata/namespace")
        .map(|name| format!("/namespaces/{name}"))
        .unwrap_or_default();
    Ok(format!("/{root}/{api_version}{namespace}/{plural}/{name}"))
}
