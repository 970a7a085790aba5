//! Beside a gardenlet, a healthy seed shows no difference, and a sick one does.

use crate::setup::*;

fn policy_of_a_gardenlet(cidrs: &[&str]) -> Value {
    let rule = |cidr| json!({"to": [{"ipBlock": {"cidr": cidr}}], "ports": [{"protocol": "TCP", "port": 443}]});
    let selector = json!({"matchLabels": {"networking.gardener.cloud/to-runtime-apiserver": "allowed"}});
    let rest = json!({
        "metadata": {"annotations": {"gardener.cloud/description": "Their words."}},
        "spec": {"podSelector": selector, "policyTypes": ["Egress"], "egress": Vec::from_iter(cidrs.iter().map(rule))},
    });
    object(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        "garden/allow-to-runtime-apiserver",
        rest,
    )
}

fn differences(seed: &Value) -> Vec<&str> {
    let all = items(&seed["workers"]).flat_map(|worker| items(&worker["differences"]));
    all.map(|difference| text(&difference["object"])).collect()
}

#[tokio::test]
async fn only_what_a_gardenlet_has_left_undone_is_a_difference() -> Result<()> {
    let garden = Landscape::garden(Era::Now, &["Worker", "Cluster"]).await?;
    let by_name = garden.cluster.authority.kubeconfig(
        &format!("https://localhost:{}", garden.cluster.address().port()),
        "seedlet",
    )?;
    garden
        .apply_all([seed_secret("a", &by_name), seed("a", Era::Now)])
        .await?;
    garden
        .apply_all([shoot_in_garden("x", "a", Era::Now), shoot_in_seed("x")].concat())
        .await?;
    garden
        .apply_all([
            with(
                extension("Worker", "shoot--dev--x/w", "aws"),
                json!({"status": {"state": {"newer": true}}}),
            ),
            with(registration("ours", &[]), json!({"spec": {"resources": null}})),
            installation("ours", "a"),
            policy_of_a_gardenlet(&[FIRST]),
            with(
                policy_of_a_gardenlet(&[FIRST, "192.0.2.1/32"]),
                json!({"metadata": {"namespace": "shoot--dev--x"}}),
            ),
        ])
        .await?;
    let back_up = async |hours_ago: i64| {
        let taken = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours_ago);
        let stamp = json!({"metadata": {"annotations": {"gardener.cloud/timestamp": format!("{taken:.0}")}}});
        garden.patch(&shoot_state_path("x", Era::Now), stamp).await
    };
    back_up(6).await?;
    let config = "seeds.secret = 'garden/seed-{name}'\nworkers.shoot_state.resync_interval = '200ms'";
    let seedlet = TestDaemon::on(&garden, config).await?;
    assert_eq!(differences(&seedlet.await_settled("a").await?), [""; 0]);

    back_up(8).await?;
    garden
        .apply_all([registration("aws", &[("Worker", "aws")]), installation("aws", "a")])
        .await?;
    garden.apply(policy_of_a_gardenlet(&["10.0.0.9/32"])).await?;
    let expected = [
        "ControllerInstallation aws-a",
        "ShootState garden-dev/x",
        "NetworkPolicy garden/allow-to-runtime-apiserver",
    ];
    seedlet
        .await_status(|status| differences(&status["seeds"][0]) == expected)
        .await?;
    assert!(garden.cluster.writes("seedlet")?.is_empty());
    Ok(())
}

#[tokio::test]
async fn read_only_takes_the_least_rights_and_says_what_it_cannot_compare() -> Result<()> {
    let garden = Landscape::garden(Era::Now, &["Worker", "Cluster"]).await?;
    let front = Front::start(&garden.cluster, true).await?;
    front.issue_kubeconfigs("host", &garden.cluster, std::time::Duration::from_secs(3600));
    let managed = managed_seed("a", "host");
    garden.apply_all([managed, seed("a", Era::Now)]).await?;
    let through_the_front = garden.cluster.kubeconfig_through(front.address(), "seedlet")?;
    let mut seedlet = TestDaemon::with_garden(&through_the_front, "read_only = true")?;

    for side in ["garden", "seed"] {
        let rules = seedlet.says(&["rbac", "--for", side], 0).await?;
        for too_much in ["secrets", "adminkubeconfig", "shootstates"] {
            assert!(!rules.contains(too_much), "{rules}");
        }
    }
    seedlet.start().await?;
    seedlet.await_settled("a").await?;
    for command in ["check", "doctor", "plan", "status"] {
        assert_has(&seedlet.says(&[command], 0).await?, &["ShootStates are not compared"]);
    }
    garden.add_seed("old", &garden.cluster.kubeconfig("seedlet")?).await?;
    seedlet.await_phase("old", "Unreachable", "seeds.read_secrets").await?;
    for too_much in ["/secrets", "/adminkubeconfig", "/shootstates"] {
        assert_eq!(front.count(too_much), 0, "{too_much}");
    }
    Ok(())
}
