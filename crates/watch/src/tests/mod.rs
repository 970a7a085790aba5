//! The state machine on a paused clock, with the test in the server's place.

mod server;

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use futures::StreamExt;
use http::Response;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::server::{Asked, Open, Server, more, pod};
use crate::{Exchange, grace::GRACE, machine::POLL_INTERVAL, *};

#[tokio::test(start_paused = true)]
async fn pages_are_sized_by_bytes_and_read_an_object_at_a_time() {
    let large = |name: &str| json!({"metadata": {"name": name}, "data": "x".repeat(1_000_000)});
    let mut server = Server::start();
    let page = server.expect("limit=100$").await.open();
    page.send(&format!(
        r#"{{"metadata":{},"items":[{},{},"#,
        more("t1"),
        large("a"),
        large("b")
    ));
    assert_eq!(server.heard().await[0], "a");
    page.send(&format!("{}]}}", large("c")));
    drop(page);
    let rest = json!({"continue": "t2", "remainingItemCount": 1200});
    server
        .expect("limit=4&continue=t1$")
        .await
        .page(&rest, &[pod("d", "1")]);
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
    server.answer_check("10", "10", &[pod("a", "1")]).await;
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
async fn a_list_follows_an_outage_within_seventy_seconds_and_never_a_cut() {
    for is_an_outage in [false, true] {
        let (mut server, watch) = Server::live().await;
        watch.cut();
        sleep(Duration::from_secs(if is_an_outage { 3 } else { 1 })).await;
        server.answer_check("30", "10", &[pod("a", "5")]).await;
        let watch = server.expect("resourceVersion=10").await.open();
        sleep(Duration::from_secs(70)).await;
        drop(watch);
        server
            .expect(if is_an_outage { "limit=1000$" } else { "watch=true" })
            .await;
    }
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
async fn a_server_that_cannot_show_its_past_is_listed_again() {
    let (mut server, watch) = Server::live().await;
    watch.cut();
    server.expect("limit=1$").await.list("30", &[]);
    server.expect("Exact").await.refuse(501);
    server.expect("limit=1000$").await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_never_ends_is_given_up() {
    let (mut server, _silent) = Server::live().await;
    sleep(Duration::from_secs(245)).await;
    assert_eq!(
        server.heard().await,
        ["watching pods: the watch is silent, and overdue"]
    );
    server.expect("limit=1$").await;
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_stale_while_the_next_watch_waits_for_a_login() {
    let (mut server, watch) = Server::live().await;
    server.login_is_stuck.store(true, Relaxed);
    drop(watch);
    let next = server.expect("watch=true").await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(server.heard().await, ["watching pods: the next watch is slow to open"]);
    let _watch = next.open();
    assert_eq!(server.heard().await, ["listed a"]);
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
    assert_eq!(
        server.heard().await,
        ["watching pods: listing again, since our version has expired"]
    );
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
            if asked.request.uri().to_string().contains("watch=true") {
                answer(asked);
            } else {
                asked.list("10", &[]);
            }
        }
        assert!(requests.len() < 70, "{} requests", requests.len());
        assert!(requests.iter().filter(|uri| uri.ends_with("limit=100")).count() > 4);
        assert!(
            server
                .heard()
                .await
                .iter()
                .any(|line| line.starts_with("watching pods"))
        );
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
        let nginx = Response::builder()
            .version(http::Version::HTTP_2)
            .header("server", "nginx/1.22.1");
        server
            .expect("limit=100$")
            .await
            .answer(nginx)
            .send(r#"{"metadata":{"resourceVersion":"10"},"items":[]}"#);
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
    Exchange::of(asked.request.extensions())
        .unwrap()
        .note_route(sleep(Duration::from_secs(1)));
    asked.refuse(401);
    server.expect("limit=100$").await;
    assert_eq!(start.elapsed(), Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_being_replaced_turns_stale_after_the_grace() {
    let mut server = Server::start_reader(|client| {
        ListWatch::new(client, Query::of::<Pod>())
            .replacing_a_copy("wider")
            .map(|step| format!("{step:?}"))
    });
    let _slow = server.expect("limit=100$").await;
    assert_eq!(server.heard().await, ["ListBegan"]);
    sleep(GRACE).await;
    assert!(server.heard().await[0].contains("wider"));
}

#[tokio::test(start_paused = true)]
async fn tables_bring_cells_and_a_server_may_send_none() {
    let table = |columns: Value, row: Value| {
        json!({
            "apiVersion": "meta.k8s.io/v1",
            "metadata": {"resourceVersion": "12"},
            "columnDefinitions": columns,
            "rows": [row],
        })
    };
    let columns = json!([{"name": "Age"}]);
    let mut server = Server::start_with(Query::of::<Pod>().tables());
    let asked = server.expect("includeObject=Object").await;
    assert!(asked.request.headers()["accept"].to_str().unwrap().contains("as=Table"));
    asked
        .open()
        .send(&table(columns.clone(), json!({"cells": ["1s"], "object": pod("a", "5")})).to_string());
    let watch = server.expect("includeObject=Object").await.open();
    watch.event(
        "ADDED",
        &table(columns, json!({"cells": ["2s"], "object": pod("b", "13")})),
    );
    watch.event("ADDED", &pod("plain", "14"));
    watch.event(
        "DELETED",
        &table(Value::Null, json!({"cells": [], "object": pod("a", "15")})),
    );
    watch.event("BOOKMARK", &table(Value::Null, json!({"cells": [""], "object": null})));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(
        server.heard().await,
        [
            "columns Age",
            r#"a["1s"]"#,
            "listed a",
            r#"b["2s"]"#,
            "plain",
            "deleted a"
        ]
    );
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

#[tokio::test(start_paused = true)]
async fn a_server_whose_tables_lack_their_objects_is_asked_for_plain_lists() {
    let mut server = Server::start_with(Query::of::<Pod>().tables());
    server
        .expect("includeObject=Object")
        .await
        .open()
        .send(r#"{"rows":[{"cells":["a"]}]}"#);
    server.expect("limit=100$").await.list("10", &[pod("a", "5")]);
    assert_eq!(server.heard().await, ["columns none", "a", "listed a"]);
}
