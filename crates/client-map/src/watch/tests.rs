//! The state machine on a paused clock, with the test in the server's place.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures::{
    FutureExt,
    channel::{mpsc, oneshot},
};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use k8s_openapi::api::core::v1::Pod;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{grace::GRACE, machine::POLL_INTERVAL, *};
use crate::transport::Exchange;

type Chunk = Result<Frame<Bytes>, std::io::Error>;
type Answer = Response<StreamBody<mpsc::UnboundedReceiver<Chunk>>>;

/// One request, waiting for its answer.
struct Asked {
    request: Request<Body>,
    reply: oneshot::Sender<Answer>,
}

/// An answer that is still open.
struct Open(mpsc::UnboundedSender<Chunk>);

struct Server {
    requests: mpsc::UnboundedReceiver<Asked>,
    heard: mpsc::UnboundedReceiver<String>,
}

impl Server {
    fn start() -> Self {
        Self::start_with(Query::of::<Pod>())
    }

    fn start_with(query: Query) -> Self {
        Self::start_reader(|client| watch(client, query).map(|change| describe(&change)))
    }

    fn start_reader<S: Stream<Item = String> + Send + 'static>(reader: impl FnOnce(Client) -> S) -> Self {
        let (ask, requests) = mpsc::unbounded();
        let service = tower::service_fn(move |request: Request<Body>| {
            let (reply, answer) = oneshot::channel();
            Exchange::of(request.extensions()).unwrap().note_sent();
            ask.unbounded_send(Asked { request, reply }).unwrap();
            answer
        });
        let (tell, heard) = mpsc::unbounded();
        tokio::spawn(reader(Client::new(service, "default")).map(Ok::<_, Infallible>).for_each(move |Ok(line)| {
            let _ = tell.unbounded_send(line);
            ready(())
        }));
        Self { requests, heard }
    }

    /// One whose reader has the Pod `a` at version 5, from a list at 10, and has watched for a minute.
    async fn live() -> (Self, Open) {
        let mut server = Self::start();
        server.expect("limit=100").await.list("10", &[pod("a", "5")]);
        let watch = server.expect("resourceVersion=10").await.open();
        sleep(Duration::from_secs(60)).await;
        assert_eq!(server.heard().await, ["a", "listed a"]);
        (server, watch)
    }

    async fn expect(&mut self, part: &str) -> Asked {
        let asked = timeout(Duration::from_secs(100), self.requests.next()).await.expect(part).unwrap();
        assert!(format!("{}$", asked.request.uri()).contains(part), "{} lacks {part}", asked.request.uri());
        asked
    }

    /// Answers the check before a resume: the server is at `current`, and had these at our version.
    async fn answer_check(&mut self, current: &str, ours: &str, had: &[Value]) {
        self.expect("pods?limit=1$").await.list(current, &[]);
        let exact = format!("/namespaces/n/pods?limit=1&resourceVersion={ours}&resourceVersionMatch=Exact");
        self.expect(&exact).await.list(ours, had);
    }

    /// What the reader has heard since the last call.
    async fn heard(&mut self) -> Vec<String> {
        sleep(Duration::from_millis(1)).await;
        std::iter::from_fn(|| self.heard.next().now_or_never().flatten()).collect()
    }
}

impl Asked {
    fn answer(self, head: http::response::Builder) -> Open {
        let (sender, body) = mpsc::unbounded();
        assert!(self.reply.send(head.body(StreamBody::new(body)).unwrap()).is_ok(), "it has given up");
        Open(sender)
    }

    fn open(self) -> Open {
        self.answer(Response::builder())
    }

    fn page(self, metadata: &Value, items: &[Value]) {
        self.open().send(&json!({"metadata": metadata, "items": items}).to_string());
    }

    fn list(self, version: &str, items: &[Value]) {
        self.page(&json!({"resourceVersion": version}), items);
    }

    fn refuse(self, code: u16) {
        self.answer(Response::builder().status(code)).send("no");
    }

    fn throttle(self, seconds: u32) {
        self.answer(Response::builder().status(429).header("retry-after", seconds)).send("Too many requests");
    }
}

impl Open {
    fn send(&self, text: &str) {
        self.0.unbounded_send(Ok(Frame::data(text.to_owned().into()))).unwrap();
    }

    fn event(&self, kind: &str, object: &Value) {
        self.send(&format!("{}\n", json!({"type": kind, "object": object})));
    }

    fn expire(&self) {
        self.event("ERROR", &json!({"code": 410, "message": "too old"}));
    }

    fn cut(self) {
        self.0.unbounded_send(Err(std::io::Error::other("cut"))).unwrap();
    }
}

fn pod(name: &str, version: &str) -> Value {
    json!({"metadata": {"namespace": "n", "name": name, "resourceVersion": version}})
}

fn more(token: &str) -> Value {
    json!({"resourceVersion": "10", "continue": token})
}

fn describe(change: &Change) -> String {
    match change {
        Change::Applied(object) => format!("{}{}", object.key().name, object.cells().unwrap_or_default()),
        Change::Deleted(key) => format!("deleted {}", key.name),
        Change::Listed(keys) => {
            let names = std::collections::BTreeSet::from_iter(keys.iter().map(|key| key.name.as_str()));
            format!("listed {}", Vec::from_iter(names).join(","))
        }
        Change::Failed(failure) => failure.to_string(),
        Change::Columns(columns) => format!("columns {}", columns[0].name),
    }
}

#[tokio::test(start_paused = true)]
async fn pages_are_sized_by_bytes_and_read_an_object_at_a_time() {
    let large = |name: &str| json!({"metadata": {"name": name}, "data": "x".repeat(1_000_000)});
    let mut server = Server::start();
    let page = server.expect("limit=100$").await.open();
    page.send(&format!(r#"{{"metadata":{},"items":[{},{},"#, more("t1"), large("a"), large("b")));
    assert_eq!(server.heard().await[0], "a");
    page.send(&format!("{}]}}", large("c")));
    drop(page);
    let rest = json!({"continue": "t2", "remainingItemCount": 1200});
    server.expect("limit=4&continue=t1$").await.page(&rest, &[pod("d", "1")]);
    server.expect("limit=1200&continue=t2$").await.list("10", &[]);
    assert_eq!(server.heard().await.last().unwrap(), "listed a,b,c,d");
}

#[tokio::test(start_paused = true)]
async fn a_page_that_breaks_off_is_repeated_smaller_and_the_earlier_ones_are_kept() {
    let large = json!({"metadata": {"name": "b"}, "data": "x".repeat(200_000)});
    let mut server = Server::start();
    server.expect("limit=100$").await.page(&more("t"), &[pod("a", "1")]);
    let page = server.expect("limit=1000&continue=t$").await.open();
    page.send(&format!(r#"{{"items":[{}"#, format!("{large},").repeat(9)));
    page.cut();
    server.expect("limit=4&continue=t$").await.list("10", &[large]);
    assert_eq!(server.heard().await.last().unwrap(), "listed a,b");
}

#[tokio::test(start_paused = true)]
async fn a_throttled_request_is_repeated_after_as_long_as_the_server_asks() {
    let mut server = Server::start();
    server.expect("limit=100$").await.page(&more("t"), &[pod("a", "1")]);
    let start = Instant::now();
    for _ in 0..10 {
        server.expect("continue=t$").await.throttle(2);
    }
    let asked = server.expect("continue=t$").await;
    assert_eq!(start.elapsed().as_secs(), 20);
    assert_eq!(server.heard().await, ["a"]);
    asked.throttle(3600);
    assert_eq!(server.heard().await, ["watching pods: Too many requests (HTTP 429)"]);
    server.expect("continue=t$").await.list("10", &[]);
    assert_eq!(start.elapsed().as_secs(), 50);
    server.expect("resourceVersion=10").await.throttle(1);
    let _watch = server.expect("resourceVersion=10").await.open();
    sleep(GRACE * 2).await;
    assert_eq!(server.heard().await, ["listed a"]);
}

#[tokio::test(start_paused = true)]
async fn an_expired_token_leads_to_one_whole_answer_without_the_earlier_pages() {
    let mut server = Server::start();
    server.expect("limit=100$").await.page(&more("t"), &[pod("gone", "1")]);
    server.expect("continue=t$").await.refuse(410);
    server.expect("pods?$").await.list("11", &[pod("a", "2")]);
    assert_eq!(server.heard().await, ["gone", "a", "listed a"]);
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_resumed_from_the_last_version_and_does_not_show() {
    let (mut server, watch) = Server::live().await;
    watch.event("BOOKMARK", &json!({"metadata": {"resourceVersion": "20"}}));
    watch.cut();
    server.answer_check("30", "20", &[pod("a", "5")]).await;
    let watch = server.expect("resourceVersion=20").await.open();
    watch.event("ADDED", &pod("b", "25"));
    sleep(GRACE * 2).await;
    assert_eq!(server.heard().await, ["b"]);

    drop(watch);
    server.expect("watch=true&allowWatchBookmarks=true").await;
}

#[tokio::test(start_paused = true)]
async fn who_saw_a_failure_sees_listed_once_the_missed_events_have_come() {
    let (mut server, watch) = Server::live().await;
    watch.cut();
    sleep(GRACE.saturating_sub(Duration::from_millis(10))).await;
    assert!(server.heard().await.is_empty());
    sleep(Duration::from_millis(20)).await;
    assert_eq!(server.heard().await, ["watching pods: cut"]);

    server.answer_check("30", "10", &[pod("a", "5")]).await;
    let watch = server.expect("resourceVersion=10").await.open();
    watch.event("DELETED", &pod("a", "11"));
    watch.send(r#"{"type":"ADDED","#);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(server.heard().await, ["deleted a"]);
    watch.send(&format!("\"object\":{}}}\n", pod("b", "30")));
    assert_eq!(server.heard().await, ["b", "listed b"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_with_another_history_is_listed_again() {
    for (current, had) in [("9", vec![pod("a", "5")]), ("30", vec![]), ("30", vec![pod("a", "3")])] {
        let (mut server, watch) = Server::live().await;
        watch.cut();
        server.answer_check(current, "10", &had).await;
        server.expect("limit=1000$").await.list(current, &[pod("b", "2")]);
        assert_eq!(server.heard().await, ["b", "listed b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_the_server_has_lost_is_noticed() {
    let (mut server, watch) = Server::live().await;
    watch.event("DELETED", &pod("a", "11"));
    watch.cut();
    server.answer_check("30", "11", &[pod("a", "5")]).await;
    server.expect("limit=1000$").await;
}

#[tokio::test(start_paused = true)]
async fn a_client_that_now_leads_to_another_cluster_never_resumes() {
    let (mut server, watch) = Server::live().await;
    watch.cut();
    let asked = server.expect("limit=1$").await;
    Exchange::of(asked.request.extensions()).unwrap().note_cluster(7);
    asked.list("30", &[]);
    server.expect("Exact").await.list("10", &[pod("a", "5")]);
    server.expect("limit=1000$").await;
}

#[tokio::test(start_paused = true)]
async fn a_routine_410_is_no_failure_unless_the_list_is_slow() {
    let (mut server, watch) = Server::live().await;
    let start = Instant::now();
    watch.expire();
    server.expect("limit=1000$").await.list("20", &[pod("a", "5")]);
    let watch = server.expect("resourceVersion=20").await.open();
    assert_eq!(start.elapsed(), Duration::ZERO);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(server.heard().await, ["a", "listed a"]);

    watch.expire();
    let slow = server.expect("limit=1000$").await;
    sleep(GRACE).await;
    assert_eq!(server.heard().await, ["watching pods: listing again, since our version has expired"]);
    slow.list("30", &[]);
    assert_eq!(server.heard().await, ["listed "]);
}

#[tokio::test(start_paused = true)]
async fn watches_that_never_work_are_backed_off_while_lists_keep_the_copy_going() {
    let answers: [fn(Asked); 4] = [
        |asked| asked.open().expire(),
        |asked| asked.refuse(403),
        |asked| asked.refuse(500),
        |asked| drop(asked.open()),
    ];
    for answer in answers {
        let mut server = Server::start();
        let start = Instant::now();
        let mut requests = Vec::new();
        while start.elapsed() < Duration::from_secs(300) {
            let asked = server.expect("").await;
            requests.push(asked.request.uri().to_string());
            if asked.request.uri().to_string().contains("watch=true") { answer(asked) } else { asked.list("10", &[]) }
        }
        assert!(requests.len() < 70, "{} requests", requests.len());
        assert!(requests.iter().filter(|uri| uri.ends_with("limit=100")).count() > 4);
        assert!(server.heard().await.iter().any(|line| line.starts_with("watching pods")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_kind_without_versions_or_without_a_watch_is_polled() {
    for version in ["", "10"] {
        let mut server = Server::start();
        server.expect("limit=100$").await.list(version, &[pod("a", "")]);
        let start = Instant::now();
        if !version.is_empty() {
            server.expect("watch=true").await.refuse(405);
        }
        server.expect("limit=1000$").await.list(version, &[pod("b", "")]);
        assert_eq!(start.elapsed(), POLL_INTERVAL);
        assert_eq!(server.heard().await, ["a", "listed a", "b", "listed b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn watches_last_a_second_for_as_long_as_a_proxy_buffers_them() {
    let mut server = Server::start();
    server.expect("limit=100$").await.list("10", &[]);
    let _held_back = server.expect("timeoutSeconds=2").await;
    for _ in 0..5 {
        let asked = server.expect("timeoutSeconds=1&").await;
        sleep(Duration::from_secs(1)).await;
        asked.open();
    }
    let streamed = server.expect("timeoutSeconds=1&").await.open();
    sleep(Duration::from_secs(1)).await;
    drop(streamed);
    server.expect("timeoutSeconds=2").await;
    assert_eq!(server.heard().await, ["listed "]);
}

#[tokio::test(start_paused = true)]
async fn behind_nginx_on_http2_only_an_early_event_shows_that_watches_stream() {
    for (bookmark_after, next) in [(2, "timeoutSeconds=2"), (4, "timeoutSeconds=1&")] {
        let mut server = Server::start();
        let nginx = Response::builder().version(http::Version::HTTP_2).header("server", "nginx/1.22.1");
        server.expect("limit=100$").await.answer(nginx).send(r#"{"metadata":{"resourceVersion":"10"},"items":[]}"#);
        let trial = server.expect("timeoutSeconds=4&").await.open();
        sleep(Duration::from_secs(bookmark_after)).await;
        trial.event("BOOKMARK", &json!({"metadata": {"resourceVersion": "20"}}));
        sleep(Duration::from_secs(4 - bookmark_after)).await;
        drop(trial);
        server.expect(next).await;
    }
}

#[tokio::test(start_paused = true)]
async fn new_credentials_end_a_pause() {
    let mut server = Server::start();
    for _ in 0..8 {
        server.expect("limit=100$").await.refuse(401);
    }
    let asked = server.expect("limit=100$").await;
    let start = Instant::now();
    Exchange::of(asked.request.extensions()).unwrap().note_route(sleep(Duration::from_secs(1)));
    asked.refuse(401);
    server.expect("limit=100$").await;
    assert_eq!(start.elapsed(), Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_being_replaced_turns_stale_after_the_grace() {
    let mut server = Server::start_reader(|client| {
        ListWatch::new(client, Query::of::<Pod>()).replacing_a_copy("wider").map(|step| format!("{step:?}"))
    });
    let _slow = server.expect("limit=100$").await;
    assert_eq!(server.heard().await, ["ListBegan"]);
    sleep(GRACE).await;
    assert!(server.heard().await[0].contains("wider"));
}

#[tokio::test(start_paused = true)]
async fn tables_bring_cells_and_a_server_may_send_none() {
    let table = |columns: Value, row: Value| json!({"apiVersion": "meta.k8s.io/v1", "metadata": {"resourceVersion": "12"}, "columnDefinitions": columns, "rows": [row]});
    let columns = json!([{"name": "Age"}]);
    let mut server = Server::start_with(Query::of::<Pod>().tables());
    let asked = server.expect("includeObject=Object").await;
    assert!(asked.request.headers()["accept"].to_str().unwrap().contains("as=Table"));
    asked.open().send(&table(columns.clone(), json!({"cells": ["1s"], "object": pod("a", "5")})).to_string());
    let watch = server.expect("includeObject=Object").await.open();
    watch.event("ADDED", &table(columns, json!({"cells": ["2s"], "object": pod("b", "13")})));
    watch.event("ADDED", &pod("plain", "14"));
    watch.event("DELETED", &table(Value::Null, json!({"cells": [], "object": pod("a", "15")})));
    watch.event("BOOKMARK", &table(Value::Null, json!({"cells": [""], "object": null})));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(server.heard().await, ["columns Age", r#"a["1s"]"#, "listed a", r#"b["2s"]"#, "plain", "deleted a"]);
    drop(watch);
    server.expect("resourceVersion=12&").await;
}

#[tokio::test(start_paused = true)]
async fn an_endless_object_or_event_is_cut_off() {
    let endless = |open: &Open| (0..40).for_each(|_| open.send(&"x".repeat(1 << 20)));
    let mut server = Server::start();
    let page = server.expect("limit=100$").await.open();
    page.send(r#"{"items":[""#);
    endless(&page);
    server.expect("limit=100$").await.list("10", &[]);
    endless(&server.expect("watch=true").await.open());
    sleep(GRACE * 2).await;
    let heard = server.heard().await;
    assert_eq!(heard[0], "watching pods: an object is larger than 16 MiB");
    assert_eq!(heard[2], "watching pods: a watch event is larger than 16 MiB");
}
