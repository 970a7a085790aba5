//! doctor, rbac, plan, status, the page, metrics and Events.

use std::collections::BTreeSet;

use crate::setup::*;

/// A garden and seed in which each worker has something to do.
pub async fn busy_garden(user_in_the_seed: &Value, garden: &Landscape) -> Result<()> {
    let resources = json!([{"name": "key", "resourceRef": {"apiVersion": "v1", "kind": "Secret", "name": "key"}}]);
    let worker = with(
        extension("Worker", "shoot--dev--x/w", "aws"),
        json!({"status": {"state": {"a": "private-state"}, "resources": resources}}),
    );
    garden.add_seed("a", user_in_the_seed).await?;
    garden
        .apply_all([shoot_in_garden("x", "a", Era::Old), shoot_in_seed("x")].concat())
        .await?;
    garden
        .apply_all([secret("shoot--dev--x/key", "k", "hunter2"), worker])
        .await?;
    garden
        .apply_all([
            registration("aws", &[("Worker", "aws")]),
            registration("gcp", &[("Worker", "gcp")]),
        ])
        .await?;
    garden
        .apply_all([installation("aws", "a"), installation("gcp", "a")])
        .await
}

pub async fn await_done(garden: &Landscape) -> Result<()> {
    garden.await_required("aws-a", "True").await?;
    garden.await_required("gcp-a", "False").await?;
    garden.await_policy("shoot--dev--x", FIRST).await?;
    eventually(async || {
        garden.get(&shoot_state_path("x", Era::Old)).await?["spec"]["resources"]
            .as_array()
            .map(drop)
            .context("not yet")
    })
    .await
}

#[tokio::test]
async fn doctor_names_what_is_missing_and_the_printed_rbac_is_enough() -> Result<()> {
    let garden = Landscape::garden(Era::Old, &["Worker", "Cluster"]).await?;
    busy_garden(&garden.cluster.kubeconfig("limited-seed")?, &garden).await?;
    let config = "coordination.enabled = true\n\
                  fleet = { resources = ['deploy', { name = 'pods', namespaces = ['garden'] }], logs = true }";
    let mut seedlet = TestDaemon::with_garden(&garden.cluster.kubeconfig("limited-garden")?, config)?;
    assert_has(
        &seedlet.says(&["doctor"], 1).await?,
        &[
            "FAIL",
            "list/watch seeds.core.gardener.cloud",
            "seedlet rbac --for garden",
        ],
    );

    for (side, user) in [("garden", "limited-garden"), ("seed", "limited-seed")] {
        let rbac = seedlet.says(&["rbac", "--for", side, "--user", user], 0).await?;
        assert!(!rbac.contains('*'));
        garden.apply_all(documents(&rbac)?).await?;
        if side == "garden" {
            let wanted = [
                "seed a",
                "list/watch pods in garden",
                "networkpolicies.networking.k8s.io",
                "seedlet rbac --for seed",
            ];
            eventually(async || {
                seedlet
                    .says(&["doctor"], 1)
                    .await?
                    .contains(wanted[1])
                    .then_some(())
                    .context("not yet")
            })
            .await?;
            assert_has(&seedlet.says(&["doctor"], 1).await?, &wanted);
        }
    }
    let report = eventually(async || seedlet.says(&["doctor"], 0).await).await?;
    assert!(!report.contains("note") && !report.contains('\x1b'), "{report}");
    assert!(garden.cluster.writes("limited-garden")?.is_empty() && garden.cluster.writes("limited-seed")?.is_empty());

    let started = jiff::Timestamp::now();
    seedlet.start().await?;
    await_done(&garden).await?;
    garden
        .patch(
            "/api/v1/namespaces/shoot--dev--x",
            json!({"metadata": {"labels": {"gardener.cloud/role": null}}}),
        )
        .await?;
    until(|| {
        garden
            .cluster
            .writes("limited-seed")
            .is_ok_and(|writes| writes.iter().any(|write| write.verb == "delete"))
    })
    .await?;
    seedlet.await_settled("a").await?;
    seedlet.stop().await?;
    let requests = [
        garden.cluster.requests("limited-garden")?,
        garden.cluster.requests("limited-seed")?,
    ]
    .concat();
    assert_eq!(
        Vec::from_iter(
            requests
                .iter()
                .filter(|r| r.code == 403 && r.at > started)
                .map(|r| &r.uri)
        ),
        [""; 0]
    );
    Ok(())
}

#[tokio::test]
async fn plan_shows_the_changes_hides_values_and_writes_nothing() -> Result<()> {
    let garden = Landscape::garden(Era::Old, &["Worker", "Cluster"]).await?;
    busy_garden(&garden.cluster.kubeconfig("seedlet")?, &garden).await?;
    let mut seedlet = TestDaemon::with_garden(&garden.cluster.kubeconfig("seedlet")?, "")?;
    insta::assert_snapshot!(seedlet.says(&["plan"], 0).await?);
    garden.apply(seed("lost", Era::Old)).await?;
    assert_has(
        &seedlet.says(&["plan"], 1).await?,
        &[
            "5 differences on 2 seeds",
            "Could not see seed lost: Secret garden/seed-lost",
        ],
    );
    assert!(garden.cluster.writes("seedlet")?.is_empty());
    garden.remove_seed("lost").await?;
    seedlet.start().await?;
    await_done(&garden).await?;
    assert_has(&seedlet.says(&["plan"], 0).await?, &["0 differences on 1 seed."]);
    Ok(())
}

/// A daemon with every part switched on, one seed that has differences and one in trouble with a hostile reason.
async fn troubled() -> Result<(Landscape, Front, TestDaemon)> {
    let garden = Landscape::garden(Era::Old, &["Worker", "Cluster"]).await?;
    busy_garden(&garden.cluster.kubeconfig("seedlet")?, &garden).await?;
    let front = Front::start(&garden.cluster, true).await?;
    let hostile =
        json!({"kind": "Status", "status": "Failure", "code": 500, "message": "<script>alert(1)</script>\u{1b}[31m"});
    front.intercept(move |_, _| {
        let mut answer = seedlet_testbed::reply(hostile.to_string());
        *answer.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
        Some(answer)
    });
    garden
        .add_seed("zed", &garden.cluster.kubeconfig_through(front.address(), "seedlet")?)
        .await?;
    let seedlet = TestDaemon::on(
        &garden,
        "workers.network_policy.mode = 'observe'\ncoordination.enabled = true\nfleet.resources = ['ns']",
    )
    .await?;
    seedlet.await_settled("a").await?;
    seedlet.await_phase("zed", "Unreachable", "script").await?;
    seedlet
        .fleet_api("fleet")
        .await?
        .list("/api/v1/namespaces?labelSelector=seedlet.dev/seed!=zed")
        .await?;
    Ok((garden, front, seedlet))
}

fn paths(value: &Value, prefix: &str, all: &mut BTreeSet<String>) {
    for item in items(value) {
        paths(item, &format!("{prefix}[]"), all);
    }
    // The keys of that map are data, not fields.
    if prefix.ends_with("errors") {
        return;
    }
    for (name, value) in value.as_object().into_iter().flatten() {
        all.insert(format!("{prefix}.{name}"));
        paths(value, &format!("{prefix}.{name}"), all);
    }
}

#[tokio::test]
async fn status_metrics_and_events_tell_why_a_seed_is_unhappy() -> Result<()> {
    let (garden, front, seedlet) = troubled().await?;
    let table = seedlet.says(&["status"], 0).await?;
    assert_has(
        &table,
        &[
            "holding the Lease",
            "2 write, network_policy observe, cache running",
            "v1.",
            "in 29d",
            "<script>",
        ],
    );
    assert!(
        table.find("\nzed ") < table.find("\na ") && !table.contains('\x1b'),
        "{table}"
    );
    assert_has(
        &seedlet.says(&["status", "a"], 0).await?,
        &[
            "Secret garden/seed-a",
            "create NetworkPolicy garden/",
            "+ egress: 10.0.0.1/32 on TCP/443",
        ],
    );
    seedlet.says(&["status", "absent"], 1).await?;
    let mut fields = BTreeSet::new();
    paths(
        &serde_json::from_str(&seedlet.says(&["status", "--json"], 0).await?)?,
        "",
        &mut fields,
    );
    insta::assert_snapshot!("status_fields", Vec::from_iter(fields).join("\n"));

    let metrics = seedlet.admin_get("/metrics").await?.1;
    let names = Vec::from_iter(
        metrics
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE "))
            .filter(|line| line.starts_with("seedlet")),
    );
    insta::assert_snapshot!("metric_names", names.join("\n"));
    let manual = std::fs::read_to_string(project_path("docs/metrics.md"))?;
    assert_has(
        &manual,
        &Vec::from_iter(names.iter().filter_map(|line| line.split(' ').next())),
    );
    assert_has(
        &metrics,
        &[
            "seedlet_seeds{phase=\"Unreachable\"} 1\n",
            "seedlet_worker_differences{seed=\"a\",worker=\"network_policy\"} 2\n",
        ],
    );

    let events = async || {
        let all = garden
            .list("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=zed")
            .await?;
        Result::<_>::Ok(BTreeSet::from_iter(
            all.iter()
                .map(|event| format!("{} {}", text(&event["type"]), text(&event["reason"]))),
        ))
    };
    eventually(async || {
        events()
            .await?
            .contains("Warning Unreachable")
            .then_some(())
            .context("no Event")
    })
    .await?;
    front.pass();
    eventually(async || {
        events()
            .await?
            .contains("Normal Running")
            .then_some(())
            .context("no Event")
    })
    .await?;
    garden.remove_seed("zed").await?;
    seedlet.await_seeds(&["a"]).await?;
    assert!(!seedlet.admin_get("/metrics").await?.1.contains("zed") && !seedlet.log().contains('\x1b'));
    Ok(())
}

#[tokio::test]
async fn with_promtool_metrics_and_alerts_are_sound() -> Result<()> {
    let (_garden, _front, seedlet) = troubled().await?;
    run(
        program("promtool", &["check", "metrics"]),
        &seedlet.admin_get("/metrics").await?.1,
    )
    .await?;
    run(
        program("promtool", &["test", "rules", "deploy/prometheus/alerts_test.yaml"]),
        "",
    )
    .await
    .map(drop)
}

#[tokio::test]
async fn with_chromium_the_page_puts_trouble_first_among_a_thousand_seeds() -> Result<()> {
    let (garden, _front, seedlet) = troubled().await?;
    for batch in 0..50 {
        let waiting = |number| {
            garden.apply(with(
                seed(&format!("s-{batch}-{number}"), Era::Old),
                json!({"status": null}),
            ))
        };
        futures::future::try_join_all((0..20).map(waiting)).await?;
    }
    eventually(async || (seedlet.seeds().await?.len() == 1002).then_some(()).context("not yet")).await?;
    let render = async |path: &str| {
        let mut chromium = program(
            "chromium",
            &[
                "--headless",
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
                "--dump-dom",
            ],
        );
        chromium.args([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
        ]);
        chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        chromium.arg(format!("--user-data-dir={}", seedlet.folder.join("chromium").display()));
        chromium.arg(format!("http://{}{path}", seedlet.admin.address));
        run(chromium, "").await
    };
    let page = render("/").await?;
    assert_eq!(page.matches("<a href=\"seeds/").count(), 1002);
    assert_eq!(page.find("href=\"seeds/zed"), page.find("href=\"seeds/"));
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && page.contains("http-equiv=\"refresh\""));
    assert_has(
        &render("/seeds/a").await?,
        &["<ins>+ egress: 10.0.0.1/32 on TCP/443</ins>"],
    );
    Ok(())
}

#[tokio::test]
async fn doctor_calls_no_right_missing_that_is_given_for_some_objects() -> Result<()> {
    let garden = garden_with_seed(&["Worker"]).await?;
    let seedlet = TestDaemon::with_garden(&garden.cluster.kubeconfig("limited-garden")?, "")?;
    let rbac = seedlet
        .says(&["rbac", "--for", "garden", "--user", "limited-garden"], 0)
        .await?;
    let mut objects = documents(&rbac)?;
    let rules = objects
        .iter_mut()
        .filter_map(|object| object.get_mut("rules")?.as_array_mut());
    for rule in rules
        .flatten()
        .filter(|rule| rule["resources"].to_string().contains("/status"))
    {
        rule["resourceNames"] = json!(["aws-a"]);
    }
    garden.apply_all(objects).await?;
    let printed = eventually(async || seedlet.says(&["doctor"], 0).await).await?;
    assert_has(&printed, &["cannot tell", "patch controllerinstallations/status"]);
    Ok(())
}
