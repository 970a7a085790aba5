use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, Request, StatusCode, header};
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::{Api, Authority, Reply, Server, failure, reply, streamed};

/// Plays thousands of seeds that are all like one real cluster, in which nothing changes.
///
/// It asks that cluster each question once. The path `/N` is the seed `N`, which has a uid of its own.
pub struct Replay {
    server: Server,
    authority: Authority,
}

struct Recording {
    real: Api,
    /// By path and `Accept`.
    answers: Mutex<HashMap<(String, String), (StatusCode, Bytes)>>,
}

impl Replay {
    /// Starts one.
    pub async fn start(real: Api) -> anyhow::Result<Self> {
        let authority = Authority::new()?;
        let recording = Arc::new(Recording {
            real,
            answers: Mutex::default(),
        });
        let handler = move |request| {
            let recording = recording.clone();
            async move {
                let answer = recording.answer(request).await;
                answer.unwrap_or_else(|| failure(StatusCode::METHOD_NOT_ALLOWED))
            }
        };
        Ok(Self {
            server: Server::start(&authority, true, handler).await?,
            authority,
        })
    }

    /// A kubeconfig for one seed.
    pub fn kubeconfig(&self, seed: usize) -> anyhow::Result<Value> {
        self.authority
            .kubeconfig(&format!("https://{}/{seed}", self.server.address), "seedlet")
    }
}

impl Recording {
    async fn answer(&self, request: Request<Incoming>) -> Option<Reply> {
        let target = request
            .uri()
            .path_and_query()
            .filter(|_| request.method() == Method::GET)?;
        let (seed, path) = target.as_str()[1..].split_once('/')?;
        if path.contains("watch=") {
            let seconds = path
                .split(['?', '&'])
                .find_map(|pair| pair.strip_prefix("timeoutSeconds="))?;
            let end = tokio::time::sleep(Duration::from_secs(seconds.parse().ok()?));
            return Some(streamed(stream::pending().take_until(end)));
        }
        if path.starts_with("api/v1/namespaces/kube-system") {
            return Some(reply(
                json!({"metadata": {"name": "kube-system", "uid": seed}}).to_string(),
            ));
        }
        let accept = request
            .headers()
            .get(header::ACCEPT)
            .map_or(Ok("*/*"), |value| value.to_str());
        let (status, body) = self.recorded(path, accept.ok()?).await.ok()?;
        let mut answer = reply(body);
        *answer.status_mut() = status;
        Some(answer)
    }

    async fn recorded(&self, path: &str, accept: &str) -> anyhow::Result<(StatusCode, Bytes)> {
        let key = (path.to_owned(), accept.to_owned());
        let mut answers = self.answers.lock().await;
        if let Some(answer) = answers.get(&key) {
            return Ok(answer.clone());
        }
        let request = Request::get(format!("/{path}")).header(header::ACCEPT, accept);
        let (head, body) = self.real.send(request, []).await?.into_parts();
        let answer = (head.status, body.collect_bytes().await?);
        answers.insert(key, answer.clone());
        Ok(answer)
    }
}
