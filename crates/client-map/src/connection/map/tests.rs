use std::sync::atomic::AtomicU32;

use futures::FutureExt;
use http::{Request, Response};
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::json;

use super::*;

const SILENT: u32 = 99;

/// Credentials are a number. The server accepts those from `oldest_valid` to 10.
#[derive(Default)]
struct World {
    credential: AtomicU32,
    oldest_valid: AtomicU32,
    minor: AtomicU32,
    rotate_after_each_read: AtomicBool,
    minted: AtomicBool,
    /// Why no socket can be opened.
    failure: Mutex<Option<&'static str>>,
    reads: AtomicU32,
    paths: Mutex<Vec<String>>,
    forgotten: Mutex<Vec<&'static str>>,
}

impl World {
    async fn answer(&self, credential: u32, request: Request<Body>) -> Response<Body> {
        self.paths.lock().push(request.uri().path().into());
        tokio::time::sleep(Duration::from_millis(if credential == SILENT {
            u32::MAX.into()
        } else {
            1
        }))
        .await;
        let valid = (self.oldest_valid.load(SeqCst)..=10).contains(&credential);
        let (code, body) = match request.uri().path() {
            _ if !valid => (401, json!({"code": 401, "message": "Unauthorized"})),
            "/version" => (200, json!({"gitVersion": format!("v1.{}", self.minor.load(SeqCst))})),
            "/api/v1/namespaces/kube-system" => (200, json!({"metadata": {"uid": "one"}})),
            "/api" | "/apis" => (200, json!({"items": [{}]})),
            _ => (403, json!({"code": 403})),
        };
        Response::builder()
            .status(code)
            .body(body.to_string().into_bytes().into())
            .unwrap()
    }

    fn requests(&self, path: &str) -> usize {
        self.paths.lock().iter().filter(|seen| seen.ends_with(path)).count()
    }
}

impl Factory<&'static str> for Arc<World> {
    async fn credentials(&self, key: &&'static str) -> anyhow::Result<Credentials> {
        self.reads.fetch_add(1, SeqCst);
        let step = self.rotate_after_each_read.load(SeqCst).into();
        let credential = if *key == "silent" {
            SILENT
        } else {
            self.credential.fetch_add(step, SeqCst)
        };
        let world = self.clone();
        let service = tower::service_fn(move |request| {
            let world = world.clone();
            async move {
                let failure = *world.failure.lock();
                failure.map_or(Ok(()), |why| Err(std::io::Error::other(why)))?;
                Ok::<_, std::io::Error>(world.answer(credential, request).await)
            }
        });
        let credentials = Credentials::from_client(kube::Client::new(service, "default"), credential);
        let expiry = Timestamp::now() + Duration::from_secs(900);
        Ok(if self.minted.load(SeqCst) {
            credentials.minted_until(expiry)
        } else {
            credentials
        })
    }

    fn forget(&self, key: &&'static str) {
        self.forgotten.lock().push(key);
    }
}

fn world() -> (Arc<World>, ClientMap<&'static str, Arc<World>>) {
    let world = Arc::new(World::default());
    (world.clone(), ClientMap::new(world, ClientSettings::default()))
}

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn builds_once_for_all_and_rechecks_at_most_every_five_seconds() {
    let (world, map) = world();
    let all = futures::future::try_join_all((0..20).map(|_| map.get(&"a")))
        .await
        .unwrap();
    assert!(all.iter().all(|connection| *connection == all[0]));
    for (seconds, checks) in [(4, 1), (1, 2), (4, 2)] {
        pass(seconds).await;
        assert!(map.get(&"a").await.unwrap() == all[0]);
        assert_eq!(
            (world.reads.load(SeqCst) as usize, world.requests("/version")),
            (checks, checks)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_revoked_credential_does_not_hide_its_replacement() {
    let (world, map) = world();
    let old = map.get(&"a").await.unwrap();
    world.oldest_valid.store(1, SeqCst);
    world.credential.store(1, SeqCst);
    map.credentials_changed(&"a");
    let new = map.get(&"a").await.unwrap();
    assert!(new != old && new.cluster_id().is_same(old.cluster_id()));
    assert!(old.retired().now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn client_and_hash_come_from_one_read() {
    let (world, map) = world();
    world.rotate_after_each_read.store(true, SeqCst);
    let first = map.get(&"a").await.unwrap();
    world.rotate_after_each_read.store(false, SeqCst);
    pass(5).await;
    assert!(
        map.get(&"a").await.unwrap() != first,
        "the change made during the first build was missed"
    );
}

#[tokio::test(start_paused = true)]
async fn a_silent_key_delays_no_other_and_invalidation_ends_its_lookup() {
    let (world, map) = world();
    let start = Instant::now();
    let (silent, ()) = tokio::join!(map.get(&"silent"), async {
        map.get(&"a").await.unwrap();
        map.invalidate(&"silent");
    });
    assert!(start.elapsed() < Duration::from_secs(1));
    assert_eq!(silent.err(), Some(ConnectError::Invalidated));
    assert_eq!(*world.forgotten.lock(), ["silent"]);
}

#[tokio::test(start_paused = true)]
async fn a_broken_replacement_is_reported_and_the_client_stays() {
    let (world, map) = world();
    let working = map.get(&"a").await.unwrap();
    for (credential, reported) in [(11, true), (0, false)] {
        world.credential.store(credential, SeqCst);
        pass(5).await;
        assert!(map.get(&"a").await.unwrap() == working);
        assert_eq!(
            working.trouble().credentials.is_some_and(|text| text.contains("401")),
            reported
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_server_version_refreshes_discovery_only() {
    let (world, map) = world();
    let connection = map.get(&"a").await.unwrap();
    connection.discovery().catalog().await;
    world.minor.store(7, SeqCst);
    pass(5).await;
    assert!(map.get(&"a").await.unwrap() == connection);
    assert_eq!((connection.version().as_str(), world.requests("/apis")), ("v1.7", 1));
    futures::future::join_all((0..5).map(|_| connection.discovery().catalog())).await;
    assert_eq!(world.requests("/apis"), 2);
}

#[tokio::test(start_paused = true)]
async fn minted_credentials_are_renewed_by_expiry_and_never_polled() {
    let (world, map) = world();
    world.minted.store(true, SeqCst);
    for (seconds, reads) in [(0, 1), (10, 1), (430, 1), (170, 2), (10, 2)] {
        pass(seconds).await;
        map.get(&"a").await.unwrap();
        assert_eq!(world.reads.load(SeqCst), reads);
    }
}

#[tokio::test(start_paused = true)]
async fn caches_begin_at_start_and_a_timer_serves_where_watching_is_forbidden() {
    let (world, map) = world();
    let connection = map.get(&"a").await.unwrap();
    pass(100).await;
    assert_eq!(world.requests("/customresourcedefinitions"), 0);
    map.start();
    for (seconds, refreshes) in [(1, 1), (58, 1), (2, 2), (298, 2), (2, 3)] {
        pass(seconds).await;
        connection.discovery().catalog().await;
        assert_eq!(world.requests("/apis"), refreshes);
    }
    let attempts = world.requests("/customresourcedefinitions");
    assert!(
        (10..35).contains(&attempts),
        "{attempts} attempts in six minutes is no backoff to 30 s"
    );
    map.invalidate(&"a");
    pass(100).await;
    assert_eq!(world.requests("/customresourcedefinitions"), attempts);
}

#[tokio::test(start_paused = true)]
async fn keys_that_are_due_within_one_tick_are_checked_together() {
    let (_world, map) = world();
    let start = Instant::now();
    let second_lookup = async |key, delay| {
        tokio::time::sleep(Duration::from_millis(delay)).await;
        map.follow(key, Duration::from_secs(8), futures::stream::pending())
            .take(2)
            .count()
            .await;
        start.elapsed().as_millis() / 100
    };
    assert_eq!(
        tokio::join!(
            second_lookup("a", 100),
            second_lookup("b", 700),
            second_lookup("c", 1200)
        ),
        (90, 90, 100)
    );
}

#[tokio::test(start_paused = true)]
async fn credentials_are_minted_anew_for_another_authority_but_not_for_a_server_that_is_down() {
    for (failure, reads) in [("connection refused", 1), (UNKNOWN_AUTHORITY, 2)] {
        let (world, map) = world();
        world.minted.store(true, SeqCst);
        map.get(&"a").await.unwrap();
        *world.failure.lock() = Some(failure);
        for _ in 0..2 {
            pass(20).await;
            map.get(&"a").await.unwrap();
        }
        assert_eq!(world.reads.load(SeqCst), reads, "{failure}");
    }
}
