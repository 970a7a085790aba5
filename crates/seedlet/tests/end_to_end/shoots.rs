//! Shoots as seeds, and the other ways to a Seed's credentials.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use seedlet_testbed::Binaries;

use crate::setup::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// A garden whose Shoots are all the garden's own cluster, at the addresses that are set.
struct Garden {
    landscape: Landscape,
    front: Front,
    addresses: Arc<Mutex<Vec<SocketAddr>>>,
}

impl Garden {
    async fn start(lifetime: Duration) -> Result<Self> {
        let landscape = Landscape::garden(Era::Now, &[]).await?;
        let front = Front::start(&landscape.cluster, true).await?;
        let addresses = Arc::new(Mutex::new(vec![landscape.cluster.address()]));
        let current = addresses.clone();
        front.issue_kubeconfigs_for(&landscape.cluster, lifetime, move |_| current.lock().clone());
        Ok(Self {
            landscape,
            front,
            addresses,
        })
    }

    async fn place(&self, name: &str, addresses: &[SocketAddr]) -> Result<()> {
        *self.addresses.lock() = addresses.into();
        self.landscape.apply(shoot(name, addresses)).await.map(drop)
    }

    fn seedlet(&self, config: &str) -> Result<TestDaemon> {
        TestDaemon::with_garden(
            &self
                .landscape
                .cluster
                .kubeconfig_through(self.front.address(), "seedlet")?,
            config,
        )
    }
}

#[tokio::test]
async fn shoots_join_sleep_and_wake_and_are_never_missed_meanwhile() -> Result<()> {
    let garden = Garden::start(DAY).await?;
    let (relay, _) = relayed(&garden.landscape.cluster).await?;
    garden.place("garden-dev/web", &[relay.address]).await?;
    let like_web = |name: &str, rest: Value| with(shoot(&format!("garden-dev/{name}"), &[relay.address]), rest);
    let restricted = |name: &str| json!({"spec": {"accessRestrictions": [{"name": name}]}});
    let others = [
        like_web(
            "new",
            json!({"status": {"lastOperation": {"type": "Create", "state": "Processing"}}}),
        ),
        like_web("eu", restricted("eu-access-only")),
        like_web("secret", restricted("other")),
        like_web("far", json!({"spec": {"region": "us-east-1"}})),
    ];
    garden.landscape.apply_all(others).await?;
    let config = r#"
        fleet = { resources = ["namespaces"], strict = true }
        sources = [{ kind = "shoots", selector = "shoot.seedlet.dev/region=eu-west-1", access_restrictions = ["eu-access-only"] }]
    "#;
    let seedlet = garden.seedlet(config)?.started().await?;
    seedlet.await_seeds(&["dev--eu", "dev--new", "dev--web"]).await?;
    assert_eq!(
        seedlet.await_phase("dev--new", "Waiting", "being created").await?["asleep"],
        true
    );
    assert_has(
        &seedlet.status().await?["sources"][0]["notes"].to_string(),
        &["garden-dev/secret is left out"],
    );
    let fleet = seedlet.fleet_api("fleet").await?;
    let await_copies = async |count: usize| {
        eventually(async || {
            let found = fleet
                .list("/api/v1/namespaces?fieldSelector=metadata.name=default")
                .await?
                .len();
            (found == count).then_some(()).context("not as many")
        })
        .await
    };
    await_copies(2).await?;

    let hibernate = async |name: &str, wanted: bool| {
        let path = format!("{CORE}/namespaces/garden-dev/shoots/{name}");
        garden
            .landscape
            .patch(&path, json!({"spec": {"hibernation": {"enabled": wanted}}}))
            .await
    };
    hibernate("web", true).await?;
    seedlet.await_phase("dev--web", "Waiting", "hibernated").await?;
    await_copies(1).await?;
    assert!(
        fleet
            .get("/api/v1/namespaces?labelSelector=seedlet.dev/seed=dev--web")
            .await
            .is_err()
    );
    hibernate("eu", true).await?;
    until(|| relay.open() == 0).await?;
    hibernate("web", false).await?;
    await_copies(1).await?;
    assert_eq!(garden.front.count("/viewerkubeconfig"), 3);
    assert_eq!(garden.front.count("/adminkubeconfig"), 0);
    assert!(!seedlet.log().contains("Unreachable"));
    Ok(())
}

#[tokio::test]
async fn renewals_and_other_addresses_cost_no_list() -> Result<()> {
    let garden = Garden::start(Duration::from_secs(8)).await?;
    let cluster = &garden.landscape.cluster;
    let (first, _) = relayed(cluster).await?;
    let (second, _) = relayed(cluster).await?;
    let (third, _) = relayed(cluster).await?;
    first.go_down();
    garden
        .place("garden-dev/web", &[first.address, second.address, third.address])
        .await?;
    let config = "fleet.resources = ['configmaps']\nsources = [{ kind = 'shoots', access = 'admin' }]";
    let seedlet = garden.seedlet(config)?.started().await?;
    seedlet.await_settled("dev--web").await?;
    seedlet
        .await_status(|status| status["seeds"][0]["connections"].as_u64() > Some(1))
        .await?;
    assert!(third.accepted() == 0 && !seedlet.log().contains("Unreachable"));
    second.go_down();
    until(|| third.open() > 0).await?;
    seedlet.await_phase("dev--web", "Running", "").await?;
    let is_a_list = |request: &&seedlet_testbed::Request| request.uri.starts_with("/api/v1/configmaps?limit=100&");
    assert_eq!(cluster.requests("adminkubeconfig")?.iter().filter(is_a_list).count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_shoot_and_a_managed_seed_follow_a_new_address_and_authority() -> Result<()> {
    let garden = Garden::start(DAY).await?;
    let (old, _) = relayed(&garden.landscape.cluster).await?;
    let (new, _) = relayed(&garden.landscape.cluster).await?;
    garden.place("garden/host", &[old.address]).await?;
    let managed = managed_seed("a", "host");
    garden.landscape.apply_all([managed, seed("a", Era::Now)]).await?;
    let seedlet = garden
        .seedlet("sources = [{ kind = 'gardener' }, { kind = 'shoots' }]")?
        .started()
        .await?;
    seedlet.await_settled("a").await?;
    seedlet.await_phase("garden--host", "Running", "").await?;
    until(|| garden.front.count("/namespaces/garden/shoots?watch") > 0).await?;

    garden.place("garden/host", &[new.address]).await?;
    seedlet
        .await_status(|status| items(&status["seeds"]).all(|seed| seed["connections"] == 2))
        .await?;
    until(|| old.open() == 0 && new.open() >= 2).await?;

    let rotation = json!({"status": {"credentials": {"rotation": {"certificateAuthorities": {"phase": "Prepared"}}}}});
    garden
        .landscape
        .apply(with(shoot("garden/host", &[new.address]), rotation))
        .await?;
    seedlet
        .await_status(|status| items(&status["seeds"]).all(|seed| seed["connections"] == 3))
        .await
        .map(drop)
}

#[tokio::test]
async fn a_shoot_that_fails_to_wake_up_is_missed_under_its_projects_name() -> Result<()> {
    let garden = Garden::start(DAY).await?;
    garden.landscape.apply(namespace("garden-ops-5aef3", "project")).await?;
    let operation = json!({"type": "Reconcile", "state": "Failed", "description": "no quota"});
    let status = json!({"status": {"technicalID": "shoot--ops--web", "hibernated": true, "lastOperation": operation}});
    let address = [garden.landscape.cluster.address()];
    garden
        .landscape
        .apply(with(shoot("garden-ops-5aef3/web", &address), status))
        .await?;
    garden.place("garden-dev/fine", &address).await?;
    let seedlet = garden.seedlet("")?;
    let line = ["problems", "--source", "shoots", "--kubeconfig", "garden.yaml"];
    let output = seedlet.output(&line).await?;
    assert_eq!(output.status.code(), Some(1), "{}", everything(&output));
    assert_has(&everything(&output), &["incomplete", "ops--web", "no quota"]);
    Ok(())
}

#[tokio::test]
async fn the_wait_for_a_kubeconfig_is_not_part_of_its_deadline() -> Result<()> {
    let garden = Garden::start(DAY).await?;
    garden
        .place("garden/host", &[garden.landscape.cluster.address()])
        .await?;
    // At two a second, the last waits for longer than twice the timeout.
    let names = Vec::from_iter((0..30).map(|number| format!("s{number}")));
    for name in &names {
        let managed = managed_seed(name, "host");
        garden.landscape.apply_all([managed, seed(name, Era::Now)]).await?;
    }
    let seedlet = garden.seedlet("client.request_timeout = '5s'")?.started().await?;
    let has_connected = |seed: &Value| seed["connections"] == 1;
    seedlet
        .await_status(|status| items(&status["seeds"]).filter(|seed| has_connected(seed)).count() == 30)
        .await?;
    assert!(!seedlet.log().contains("no credentials within"));
    Ok(())
}

/// The real server says what the member may do. Only the stand-in can issue kubeconfigs, so no Shoot is reached.
#[tokio::test]
async fn a_member_gets_the_shoots_of_their_own_projects() -> Result<()> {
    let garden = Landscape::garden(Era::Now, &[]).await?;
    garden
        .apply_all(["garden-ops", "garden-other"].map(|name| namespace(name, "project")))
        .await?;
    let address = [garden.cluster.address()];
    garden
        .apply_all(["garden-dev/a", "garden-ops/b", "garden-other/c"].map(|name| shoot(name, &address)))
        .await?;
    let own = ["garden-dev", "garden-ops"];
    let by_name = json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"], "resourceNames": own}]);
    garden.apply_all(grant("limited:member", "", by_name)).await?;
    for namespace in own {
        let shoots =
            json!([{"apiGroups": ["core.gardener.cloud"], "resources": ["shoots"], "verbs": ["list", "watch"]}]);
        garden.apply_all(grant("limited:member", namespace, shoots)).await?;
    }
    let mut seedlet = TestDaemon::with_garden(&garden.cluster.kubeconfig("limited:member")?, "")?;
    seedlet.spawn(&[
        "fleet",
        "--source",
        "shoots",
        "--kubeconfig",
        "garden.yaml",
        "--output",
        "out.yaml",
    ])?;
    seedlet.await_log("0 of 2 seeds connected").await?;
    assert_has(
        &seedlet.log(),
        &["viewerkubeconfig of the Shoot garden-dev/a", "ops--b"],
    );
    assert!(
        garden
            .cluster
            .requests("limited:member")?
            .iter()
            .all(|request| !request.uri.contains("adminkubeconfig"))
    );
    Ok(())
}

#[tokio::test]
async fn the_secret_of_gardenctl_comes_last_and_never_to_a_viewer() -> Result<()> {
    let garden = Garden::start(DAY).await?;
    let login = |seed: &str| {
        anyhow::Ok(secret(
            &format!("garden/{seed}.login"),
            "kubeconfig",
            garden.landscape.cluster.kubeconfig(seed)?.to_string(),
        ))
    };
    let managed = managed_seed("managed", "host");
    garden
        .landscape
        .apply_all([login("plain")?, login("managed")?, managed])
        .await?;
    garden
        .landscape
        .apply_all([seed("plain", Era::Now), seed("managed", Era::Now)])
        .await?;
    garden.addresses.lock().clear();

    let seedlet = garden
        .seedlet("")?
        .with_variable("PATH", &Binaries::find()?.path("").to_string_lossy());
    let as_viewer = [
        "each",
        "--source",
        "gardener",
        "--kubeconfig",
        "garden.yaml",
        "--access",
        "viewer",
        "--",
        "kubectl",
        "version",
    ];
    assert_has(
        &everything(&seedlet.output(&as_viewer).await?),
        &["2 not reached", "more than a viewer's rights"],
    );
    assert!(garden.landscape.cluster.requests("plain")?.is_empty());

    let seedlet = seedlet.started().await?;
    seedlet.await_phase("plain", "Running", "").await?;
    seedlet
        .await_phase("managed", "Unreachable", "adminkubeconfig of the Shoot garden/host")
        .await?;
    assert!(garden.landscape.cluster.requests("managed")?.is_empty());
    Ok(())
}

/// seedlet looks for a member's projects once a minute.
#[tokio::test]
async fn shoots_that_are_forbidden_for_a_while_stay() -> Result<()> {
    let garden = Landscape::garden(Era::Now, &[]).await?;
    garden.apply(namespace("garden-ops", "project")).await?;
    let shoots = ["garden-dev/a", "garden-ops/b"];
    garden.apply_all(shoots.map(|name| shoot(name, &[]))).await?;
    let own = ["garden-dev", "garden-ops"];
    let by_name = json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"], "resourceNames": own}]);
    garden.apply_all(grant("limited:member", "", by_name)).await?;
    let rights = json!([{"apiGroups": ["core.gardener.cloud"], "resources": ["shoots"], "verbs": ["list", "watch"]}]);
    for namespace in own {
        garden
            .apply_all(grant("limited:member", namespace, rights.clone()))
            .await?;
    }
    let member = garden.cluster.kubeconfig("limited:member")?;
    let seedlet = TestDaemon::with_garden(&member, "sources = [{ kind = 'shoots' }]")?
        .started()
        .await?;
    seedlet.await_seeds(&["dev--a", "ops--b"]).await?;

    garden
        .apply_all(grant("limited:member", "garden-ops", json!([])))
        .await?;
    let has_looked =
        || ["some Shoots may no longer be listed", "seed stopped"].map(|part| seedlet.log().contains(part));
    seedlet_testbed::eventually_within(Duration::from_secs(180), async || {
        has_looked().contains(&true).then_some(()).context("it has not looked")
    })
    .await?;
    assert_eq!(seedlet.seeds().await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn problems_judges_the_shoots_themselves() -> Result<()> {
    let garden = Garden::start(DAY).await?;
    let failing = json!({"type": "EveryNodeReady", "status": "False", "codes": ["ERR_INFRA_QUOTA_EXCEEDED"]});
    let web = shoot("garden-dev/web", &[garden.landscape.cluster.address()]);
    garden
        .landscape
        .apply(with(web, json!({"status": {"conditions": [failing]}})))
        .await?;
    let line = ["problems", "--source", "shoots", "--kubeconfig", "garden.yaml"];
    let said = garden.seedlet("")?.says(&line, 3).await?;
    assert_has(
        &said,
        &[
            "User error  Shoot/web: ",
            "dev--web: ERR_INFRA_QUOTA_EXCEEDED: EveryNodeReady=False",
        ],
    );
    Ok(())
}
