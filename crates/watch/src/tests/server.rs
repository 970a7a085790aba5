//! A server whose answers the test writes.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{
    FutureExt, Stream, StreamExt,
    channel::{mpsc, oneshot},
    future::ready,
};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, client::Body};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{Exchange, *};

type Chunk = Result<Frame<Bytes>, std::io::Error>;
type Answer = Response<StreamBody<mpsc::UnboundedReceiver<Chunk>>>;

/// One request, waiting for its answer.
pub struct Asked {
    pub request: Request<Body>,
    reply: oneshot::Sender<Answer>,
}

/// An answer that is still open.
pub struct Open(mpsc::UnboundedSender<Chunk>);

pub struct Server {
    requests: mpsc::UnboundedReceiver<Asked>,
    heard: mpsc::UnboundedReceiver<String>,
    pub login_is_stuck: Arc<AtomicBool>,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(Query::of::<Pod>())
    }

    pub fn start_with(query: Query) -> Self {
        let mut present = BTreeSet::new();
        let describe = move |step| ready(describe(step, &mut present));
        Self::start_reader(|client| ListWatch::new(client, query).filter_map(describe))
    }

    pub fn start_reader<S: Stream<Item = String> + Send + 'static>(reader: impl FnOnce(Client) -> S) -> Self {
        let (ask, requests) = mpsc::unbounded();
        let login_is_stuck = Arc::<AtomicBool>::default();
        let is_stuck = login_is_stuck.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let (reply, answer) = oneshot::channel();
            if !is_stuck.load(Relaxed) {
                Exchange::of(request.extensions()).unwrap().note_sent();
            }
            ask.unbounded_send(Asked { request, reply }).unwrap();
            answer
        });
        let (tell, heard) = mpsc::unbounded();
        tokio::spawn(
            reader(Client::new(service, "default"))
                .map(Ok::<_, Infallible>)
                .for_each(move |Ok(line)| {
                    let _ = tell.unbounded_send(line);
                    ready(())
                }),
        );
        Self {
            requests,
            heard,
            login_is_stuck,
        }
    }

    /// One whose reader has the Pod `a` at version 5, from a list at 10, and has watched for a minute.
    pub async fn live() -> (Self, Open) {
        let mut server = Self::start();
        server.expect("limit=100").await.list("10", &[pod("a", "5")]);
        let watch = server.expect("resourceVersion=10").await.open();
        sleep(Duration::from_secs(60)).await;
        assert_eq!(server.heard().await, ["a", "listed a"]);
        (server, watch)
    }

    pub async fn expect(&mut self, part: &str) -> Asked {
        let asked = timeout(Duration::from_secs(100), self.requests.next())
            .await
            .expect(part)
            .unwrap();
        assert!(
            format!("{}$", asked.request.uri()).contains(part),
            "{} lacks {part}",
            asked.request.uri()
        );
        asked
    }

    /// Answers the check before a resume: the server is at `current`, and had these at our version.
    pub async fn answer_check(&mut self, current: &str, ours: &str, had: &[Value]) {
        self.expect("pods?limit=1$").await.list(current, &[]);
        let exact = format!("/namespaces/n/pods?limit=1&resourceVersion={ours}&resourceVersionMatch=Exact");
        self.expect(&exact).await.list(ours, had);
    }

    /// What the reader has heard since the last call.
    pub async fn heard(&mut self) -> Vec<String> {
        sleep(Duration::from_millis(1)).await;
        std::iter::from_fn(|| self.heard.next().now_or_never().flatten()).collect()
    }
}

impl Asked {
    pub fn answer(self, head: http::response::Builder) -> Open {
        let (sender, body) = mpsc::unbounded();
        assert!(
            self.reply.send(head.body(StreamBody::new(body)).unwrap()).is_ok(),
            "it has given up"
        );
        Open(sender)
    }

    pub fn open(self) -> Open {
        self.answer(Response::builder())
    }

    pub fn page(self, metadata: &Value, items: &[Value]) {
        self.open()
            .send(&json!({"metadata": metadata, "items": items}).to_string());
    }

    pub fn list(self, version: &str, items: &[Value]) {
        self.page(&json!({"resourceVersion": version}), items);
    }

    pub fn refuse(self, code: u16) {
        self.answer(Response::builder().status(code)).send("no");
    }

    pub fn throttle(self, seconds: u32) {
        self.answer(Response::builder().status(429).header("retry-after", seconds))
            .send("Too many requests");
    }
}

impl Open {
    pub fn send(&self, text: &str) {
        self.0.unbounded_send(Ok(Frame::data(text.to_owned().into()))).unwrap();
    }

    pub fn event(&self, kind: &str, object: &Value) {
        self.send(&format!("{}\n", json!({"type": kind, "object": object})));
    }

    pub fn expire(&self) {
        self.event("ERROR", &json!({"code": 410, "message": "too old"}));
    }

    pub fn cut(self) {
        self.0.unbounded_send(Err(std::io::Error::other("cut"))).unwrap();
    }
}

pub fn pod(name: &str, version: &str) -> Value {
    json!({"metadata": {"namespace": "n", "name": name, "resourceVersion": version}})
}

pub fn more(token: &str) -> Value {
    json!({"resourceVersion": "10", "continue": token})
}

/// `present` has the names of the objects that a reader would hold.
fn describe(step: Step, present: &mut BTreeSet<String>) -> Option<String> {
    Some(match step {
        Step::ListBegan => {
            present.clear();
            return None;
        }
        Step::Item(object) | Step::Applied(object) => {
            present.insert(object.key().name);
            format!("{}{}", object.key().name, object.cells().unwrap_or_default())
        }
        Step::Deleted(key) => {
            present.remove(&key.name);
            format!("deleted {}", key.name)
        }
        Step::ListEnded | Step::Resumed => format!("listed {}", Vec::from_iter(present.clone()).join(",")),
        Step::Stale(failure) => failure.to_string(),
        Step::Columns(columns) => format!("columns {}", columns.first().map_or("none", |column| &column.name)),
    })
}
