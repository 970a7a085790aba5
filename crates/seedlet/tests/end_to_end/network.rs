//! Slow links, throttling, proxies and rotation, with the bytes counted.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use seedlet_testbed::{Lines, Nginx, failure, reply};

use crate::setup::*;

const FIRST_PAGE: &str = "limit=100&includeObject=Object";
const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const SOURCE: &str = "sources = [{ kind = 'kubeconfig', path = 'seeds' }]\n";
const CACHE: &str = "fleet.resources = [{ name = 'configmaps', namespaces = ['default'] }]\n";

/// Holds random letters, which compress by only a quarter.
fn config_map(name: &str, bytes: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(seedlet_text::stable_hash(name));
    let data = String::from_iter(std::iter::repeat_with(|| random.alphanumeric()).take(bytes));
    object(
        "v1",
        "ConfigMap",
        &format!("default/{name}"),
        json!({"data": {"text": data}}),
    )
}

fn config_maps(count: usize, bytes: usize) -> impl Iterator<Item = Value> {
    (0..count).map(move |number| config_map(&format!("map-{number:04}"), bytes))
}

fn with_token(cluster: &Cluster, address: std::net::SocketAddr, token: &str) -> Result<Value> {
    Ok(with_user(
        cluster.kubeconfig_through(address, "unused")?,
        json!({"token": token}),
    ))
}

impl TestDaemon {
    async fn caching(kubeconfig: &Value, config: &str) -> Result<Self> {
        let seedlet = Self::new(&format!("{SOURCE}{config}"))?;
        seedlet.use_kubeconfig(kubeconfig)?;
        seedlet.started().await
    }

    fn use_kubeconfig(&self, kubeconfig: &Value) -> Result<()> {
        self.folder.write("seeds", contexts(&[("a", kubeconfig)])).map(drop)
    }

    async fn cached(&self) -> Result<String> {
        Ok(self
            .metric(r#"seedlet_cache_objects{resource="configmaps",version="v1"}"#)
            .await?
            .to_string())
    }

    #[track_caller]
    fn await_cached(&self, count: usize) -> impl Future<Output = Result<()>> {
        eventually(async move || {
            let cached = self.cached().await?;
            ensure!(cached == count.to_string(), "{cached} are cached");
            Ok(())
        })
    }

    /// Watches from now on.
    async fn watch_maps(&self) -> Result<(Api, Lines)> {
        let fleet = self.fleet_api("fleet").await?;
        let list = fleet.get(&format!("{MAPS}?limit=1")).await?;
        let watch = fleet
            .watch(&format!(
                "{MAPS}?resourceVersion={}",
                text(&list["metadata"]["resourceVersion"])
            ))
            .await?;
        Ok((fleet, watch))
    }
}

async fn next_event(watch: &mut Lines) -> Result<String> {
    let event = watch.event().await?;
    Ok(format!(
        "{} {}",
        text(&event["type"]),
        text(&event["object"]["metadata"]["name"])
    ))
}

#[tokio::test]
async fn a_list_that_outlasts_the_timeout_syncs_and_is_not_fetched_again() -> Result<()> {
    let cluster = Cluster::start().await?;
    let api = cluster.api().await?;
    api.load(config_maps(100, 85_000)).await?;
    let relay = Relay::start(cluster.address()).await?;
    relay.limit_rate(Some(1_000_000));
    let kubeconfig = with_token(&cluster, relay.address, Cluster::TOKEN)?;
    let seedlet = TestDaemon::caching(&kubeconfig, &format!("{CACHE}client.request_timeout = '4s'")).await?;
    seedlet.await_cached(100).await?;
    let first_sync = relay.bytes();
    assert!(
        first_sync < 7_500_000,
        "{first_sync} bytes is not compressed, or not fetched once"
    );
    let (_fleet, mut watch) = seedlet.watch_maps().await?;

    relay.go_down();
    api.delete(&format!("{MAPS}/map-0007")).await?;
    relay.set(Fault::None);
    assert_eq!(next_event(&mut watch).await?, "DELETED map-0007");

    seedlet.use_kubeconfig(&with_token(&cluster, relay.address, Cluster::SECOND_TOKEN)?)?;
    let is_watch = |request: &seedlet_testbed::Request| request.verb == "watch" && request.uri.starts_with(MAPS);
    until(|| {
        cluster
            .requests("second-token-user")
            .is_ok_and(|requests| requests.iter().any(is_watch))
    })
    .await?;
    api.apply(config_map("after", 10)).await?;
    assert_eq!(next_event(&mut watch).await?, "ADDED after");
    let again = relay.bytes() - first_sync;
    assert!(again < first_sync / 50, "{again} bytes after {first_sync}");
    Ok(())
}

#[tokio::test]
async fn objects_of_a_megabyte_sync_in_pages_of_a_few() -> Result<()> {
    let cluster = Cluster::start().await?;
    let large = |number| {
        object(
            "v1",
            "ConfigMap",
            &format!("default/m{number}"),
            json!({"data": {"x": "x".repeat(1_000_000)}}),
        )
    };
    cluster.api().await?.load((0..120).map(large)).await?;
    let seedlet = TestDaemon::caching(&cluster.kubeconfig("seedlet")?, CACHE).await?;
    seedlet.await_cached(120).await?;
    let pages = cluster
        .requests("seedlet")?
        .into_iter()
        .filter(|request| request.uri.contains("limit=4&continue="));
    assert!(pages.count() >= 4);
    Ok(())
}

#[tokio::test]
async fn throttling_and_an_expired_token_cost_a_request_and_show_no_part_of_a_list() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.api().await?.load(config_maps(1150, 10)).await?;
    let front = Front::start(&cluster, true).await?;
    let requests = AtomicUsize::new(0);
    front.intercept(move |_, _| {
        let mut answer = reply("Too many requests, please try again later.");
        *answer.status_mut() = StatusCode::TOO_MANY_REQUESTS;
        answer.headers_mut().insert("retry-after", 1.into());
        requests.fetch_add(1, SeqCst).is_multiple_of(2).then_some(answer)
    });
    let kubeconfig = cluster.kubeconfig_through(front.address(), "unused")?;
    let seedlet = TestDaemon::caching(&kubeconfig, CACHE).await?;
    seedlet.await_cached(1150).await?;
    let first_page = format!("{MAPS}?{FIRST_PAGE}");
    assert_eq!(
        cluster
            .requests("front")?
            .iter()
            .filter(|request| request.uri == first_page)
            .count(),
        1
    );
    assert!(!seedlet.log().contains("Unreachable"));

    front.intercept(|head, _| match head.uri.query().unwrap_or_default() {
        _ if head.uri.path() != MAPS => None,
        FIRST_PAGE => None,
        query if query.contains("continue=") => Some(failure(StatusCode::GONE)),
        _ => Some(failure(StatusCode::SERVICE_UNAVAILABLE)),
    });
    let seedlet = TestDaemon::caching(&kubeconfig, CACHE).await?;
    seedlet.await_problem("a", "cache", "HTTP").await?;
    assert_eq!(seedlet.cached().await?, "0");
    front.fail(StatusCode::GONE, &["continue="]);
    seedlet.await_cached(1150).await
}

#[tokio::test]
async fn no_write_fails_at_a_goaway_or_a_rotation() -> Result<()> {
    let cluster = Cluster::start_with(&["--goaway-chance=0.02"]).await?;
    let garden = Landscape::on(cluster, crds::garden(Era::Old)).await?;
    garden
        .load((0..600).map(|number| namespace(&format!("shoot-{number}"), "shoot")))
        .await?;
    let (relay, kubeconfig) = relayed(&garden.cluster).await?;
    garden.add_seed("a", &kubeconfig).await?;
    let seedlet = TestDaemon::on(&garden, "").await?;
    garden.await_policy("garden", FIRST).await?;
    garden
        .apply(seed_secret(
            "a",
            &garden.cluster.kubeconfig_through(relay.address, "rotated")?,
        ))
        .await?;
    seedlet
        .await_status(|status| status["seeds"][0]["connections"] == 2)
        .await?;
    seedlet.await_settled("a").await?;

    assert_eq!(
        garden.list("/apis/networking.k8s.io/v1/networkpolicies").await?.len(),
        601
    );
    assert_eq!(seedlet.worker("a", "network_policy").await?["errors"], json!({}));
    assert!(relay.accepted() > 3, "no GOAWAY came");
    let lists = garden
        .cluster
        .requests("rotated")?
        .into_iter()
        .filter(|request| request.verb == "list");
    let whole = Vec::from_iter(lists.filter(|request| !format!("{}&", request.uri).contains("limit=1&")));
    assert!(whole.is_empty(), "{whole:?}");
    Ok(())
}

#[tokio::test]
async fn a_restore_is_seen_even_if_the_server_has_passed_our_version_again() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster
        .api()
        .await?
        .apply_all([config_map("kept", 10), config_map("revived", 10)])
        .await?;
    cluster.halt();
    cluster.back_up()?;
    cluster.resume().await?;
    let (relay, kubeconfig) = relayed(&cluster).await?;
    let seedlet = TestDaemon::caching(&kubeconfig, CACHE).await?;
    seedlet.await_cached(2).await?;
    let (_fleet, mut watch) = seedlet.watch_maps().await?;
    let secrets = |count| (0..count).map(|number| secret(&format!("default/s{number}"), "k", "v"));
    let api = cluster.api().await?;
    api.load(secrets(50)).await?;
    api.delete(&format!("{MAPS}/revived")).await?;
    api.apply(config_map("lost", 10)).await?;
    assert_eq!(
        [next_event(&mut watch).await?, next_event(&mut watch).await?],
        ["DELETED revived", "ADDED lost"]
    );

    relay.go_down();
    cluster.halt();
    cluster.restore()?;
    cluster.resume().await?;
    cluster.api().await?.load(secrets(150)).await?;
    relay.set(Fault::None);
    assert_eq!(
        [next_event(&mut watch).await?, next_event(&mut watch).await?],
        ["ADDED revived", "DELETED lost"]
    );
    Ok(())
}

/// The restore undoes nothing that seedlet has seen, and the link is silent meanwhile, so no request fails.
#[tokio::test]
async fn a_change_after_a_restore_is_seen_even_if_its_version_is_behind_ours() -> Result<()> {
    let cluster = Cluster::start().await?;
    let secrets = |count| (0..count).map(|number| secret(&format!("default/s{number}"), "k", "v"));
    cluster
        .api()
        .await?
        .apply_all([config_map("changed", 10), config_map("newest", 10)])
        .await?;
    cluster.halt();
    cluster.back_up()?;
    cluster.resume().await?;
    cluster.api().await?.load(secrets(50)).await?;
    let (relay, kubeconfig) = relayed(&cluster).await?;
    let mut seedlet = TestDaemon::caching(&kubeconfig, &format!("{CACHE}client.silence_timeout = '3s'")).await?;
    seedlet.await_cached(2).await?;
    let (_fleet, mut watch) = seedlet.watch_maps().await?;

    seedlet.process()?.signal(Signal::STOP)?;
    relay.freeze();
    cluster.halt();
    cluster.restore()?;
    cluster.resume().await?;
    cluster.api().await?.apply(config_map("changed", 20)).await?;
    cluster.api().await?.load(secrets(150)).await?;
    seedlet.process()?.signal(Signal::CONT)?;
    assert_eq!(next_event(&mut watch).await?, "MODIFIED changed");
    Ok(())
}

#[tokio::test]
async fn strict_refuses_while_a_wider_selector_is_still_being_listed() -> Result<()> {
    let cluster = Cluster::start().await?;
    let labelled = with(
        config_map("chosen", 10),
        json!({"metadata": {"labels": {"chosen": "yes"}}}),
    );
    cluster
        .api()
        .await?
        .load(config_maps(30, 80_000).chain([labelled]))
        .await?;
    let (relay, kubeconfig) = relayed(&cluster).await?;
    let narrow = CACHE.replace("] }", "], selector = 'chosen' }");
    let mut seedlet = TestDaemon::caching(&kubeconfig, &format!("{narrow}fleet.strict = true")).await?;
    seedlet.await_cached(1).await?;
    let fleet = seedlet.fleet_api("fleet").await?;

    relay.limit_rate(Some(20_000));
    seedlet
        .folder
        .write("seedlet.toml", format!("{SOURCE}{CACHE}fleet.strict = true"))?;
    seedlet.process()?.signal(Signal::HUP)?;
    eventually(async || {
        let answer = fleet.ask(MAPS).await?;
        assert!(
            items(&answer.body()["items"]).count() <= 1,
            "a part of the new list is served"
        );
        ensure!(
            text(&answer.body()["message"]).contains("its rule has changed"),
            "{}",
            answer.status()
        );
        Ok(())
    })
    .await?;
    relay.limit_rate(None);
    assert_eq!(eventually(async || fleet.list(MAPS).await).await?.len(), 31);
    Ok(())
}

#[tokio::test]
async fn a_kind_whose_lists_have_no_version_is_served_and_polled() -> Result<()> {
    let cluster = Cluster::start().await?;
    let front = Front::start(&cluster, true).await?;
    let count = Arc::new(AtomicUsize::new(1));
    let served = count.clone();
    front.intercept(move |head, _| {
        let list = json!({"metadata": {}, "items": Vec::from_iter(config_maps(served.load(SeqCst), 10))});
        (head.uri.path() == MAPS).then(|| reply(list.to_string()))
    });
    let seedlet = TestDaemon::caching(&cluster.kubeconfig_through(front.address(), "unused")?, CACHE).await?;
    seedlet.await_cached(1).await?;
    count.store(2, SeqCst);
    seedlet.await_cached(2).await?;
    seedlet.await_settled("a").await?;
    assert_eq!(front.count("configmaps?watch"), 0);
    Ok(())
}

#[tokio::test]
async fn with_nginx_in_front_a_seed_is_healthy_and_lists_once() -> Result<()> {
    let cluster = Cluster::start().await?;
    let api = cluster.api().await?;
    let nginx = Nginx::start(&cluster).await?;
    let routes = [
        (&nginx.http1, Cluster::TOKEN, "token-user"),
        (&nginx.http2, Cluster::SECOND_TOKEN, "second-token-user"),
    ];
    for (port, token, user) in routes {
        let seedlet = TestDaemon::caching(&with_token(&cluster, port.address, token)?, CACHE).await?;
        seedlet.await_settled("a").await?;
        let (_fleet, mut watch) = seedlet.watch_maps().await?;
        let count = |part: &str| {
            let requests = cluster.requests(user).unwrap_or_default();
            requests
                .iter()
                .filter(|request| request.uri.starts_with(MAPS) && request.uri.contains(part))
                .count()
        };
        until(|| count("watch=true") >= 5).await?;
        api.apply(config_map(user, 10)).await?;
        assert_eq!(next_event(&mut watch).await?, format!("ADDED {user}"));
        assert_eq!(count("limit="), 1);
        assert!(!seedlet.log().contains("Degraded"));
    }
    Ok(())
}
