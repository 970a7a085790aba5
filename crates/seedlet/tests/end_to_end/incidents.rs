//! `seedlet problems` on incidents that a real controller manager and scheduler have had their part in.

use seedlet_testbed::{ControlPlane, Routine};

use crate::setup::*;

const PROBLEMS: &str = "/apis/fleet.seedlet.dev/v1/problems";
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

fn seedlet_for(cluster: &Cluster, user: &str, config: &str) -> Result<TestDaemon> {
    let config = format!("sources = [{{ kind = 'kubeconfig', path = 'all' }}]\n{config}");
    let seedlet = TestDaemon::new(&config)?.with_variable("KUBECONFIG", "all");
    seedlet
        .folder
        .write("all", contexts(&[("a", &cluster.kubeconfig(user)?)]))?;
    Ok(seedlet)
}

async fn answer(seedlet: &TestDaemon, flags: &str) -> Result<Value> {
    let line = format!("problems --format json {flags}");
    let output = seedlet.output(&Vec::from_iter(line.split_whitespace())).await?;
    serde_json::from_slice(&output.stdout).with_context(|| everything(&output))
}

/// `cause owner`, and after an arrow each effect likewise.
fn outline(problem: &Value) -> String {
    let effects = Vec::from_iter(items(&problem["effects"]).map(outline)).join(", ");
    let line = format!("{} {} -> {effects}", text(&problem["cause"]), text(&problem["owner"]));
    line.trim_end_matches(" -> ").into()
}

/// Waits until there are just these entries, each with a part of its reason.
async fn expect(seedlet: &TestDaemon, flags: &str, expected: &[(&str, &str)]) -> Result<Value> {
    eventually(async || {
        let answer = answer(seedlet, flags).await?;
        let found = Vec::from_iter(items(&answer["problems"]).map(|one| (outline(one), text(&one["reason"]))));
        let is_found = |(line, part): &(&str, &str)| {
            found
                .iter()
                .any(|(other, reason)| other == line && reason.contains(part))
        };
        ensure!(
            found.len() == expected.len() && expected.iter().all(is_found),
            "{found:#?}"
        );
        ensure!(answer["gaps"] == json!([]), "{}", answer["gaps"]);
        Ok(answer)
    })
    .await
}

fn with_pod_spec(workload: Value, spec: Value) -> Value {
    let mut patch = json!({"spec": {"template": {}}});
    patch["spec"]["template"]["spec"] = spec;
    with(workload, patch)
}

fn mounting(secret: &str, name: &str) -> Value {
    let volumes = json!([{"name": "keys", "secret": {"secretName": secret}}]);
    with_pod_spec(workload("Deployment", name, "ok", 2), json!({"volumes": volumes}))
}

fn webhook(name: &str, policy: &str, namespace: &str) -> Value {
    let hook = json!({
        "name": format!("{name}.example.com"), "failurePolicy": policy, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": "default", "name": name}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        name,
        json!({"webhooks": [hook]}),
    )
}

#[tokio::test]
async fn with_kube_controller_manager_a_refusal_is_named_for_any_workload() -> Result<()> {
    let cluster = ControlPlane::start(&["one"]).await?;
    let seedlet = seedlet_for(&cluster.cluster, "person", "")?;
    let strict = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    cluster
        .apply_all(["hooked", "capped"].map(|name| namespace(name, "")))
        .await?;
    let quota = object(
        "v1",
        "ResourceQuota",
        "capped/few",
        json!({"spec": {"hard": {"pods": "0"}}}),
    );
    let quota = cluster.apply(quota).await?;
    cluster
        .apply_all([webhook("policy", "Fail", "hooked"), webhook("audit", "Ignore", "none")])
        .await?;
    eventually(async || {
        let refusal = cluster
            .post(
                "/api/v1/namespaces/hooked/pods?dryRun=All",
                pod("hooked/probe", "x", "x"),
            )
            .await;
        ensure!(refusal.is_err() && cluster.get(&quota).await?["status"]["used"].is_object());
        Ok(())
    })
    .await?;
    let objects = [
        workload("Deployment", "hooked/a", "ok", 1),
        workload("StatefulSet", "hooked/b", "ok", 1),
        workload("DaemonSet", "capped/c", "ok", 0),
        with(namespace("strict", ""), strict),
        workload("ReplicaSet", "strict/d", "ok", 1),
    ];
    cluster.apply_all(objects).await?;

    let blocked = "cannot_create Deployment/a, cannot_create StatefulSet/b";
    let expected = [
        (
            &*format!("webhook_down ValidatingWebhookConfiguration/policy -> {blocked}"),
            "failurePolicy Fail",
        ),
        (
            "webhook_down ValidatingWebhookConfiguration/audit",
            "Service/audit in default does not exist",
        ),
        (
            "quota_exceeded ResourceQuota/few -> cannot_create DaemonSet/c",
            "exceeded quota: few",
        ),
        ("cannot_create ReplicaSet/d", "violates PodSecurity"),
    ];
    let all = expect(&seedlet, "", &expected).await?;
    let severities = Vec::from_iter(items(&all["problems"]).map(|one| text(&one["severity"])));
    assert_eq!(severities, ["critical", "critical", "critical", "warning"]);
    let of_one = format!("webhook_down ValidatingWebhookConfiguration/policy -> {blocked}");
    expect(&seedlet, "-n hooked", &[(&of_one, "failed calling")])
        .await
        .map(drop)
}

#[tokio::test]
async fn with_kube_controller_manager_what_leads_nowhere_is_named_with_both_ends() -> Result<()> {
    let cluster = ControlPlane::start(&["one"]).await?;
    let seedlet = seedlet_for(&cluster.cluster, "person", "")?;
    let backend = json!({"service": {"name": "gone", "port": {"number": 80}}});
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "gone"});
    let claim = json!({"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claiming = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    let objects = [
        namespace("shop", ""),
        mounting("keys", "shop/e"),
        mounting("keys", "shop/f"),
        object("v1", "PersistentVolumeClaim", "shop/data", json!({"spec": claim})),
        with_pod_spec(workload("Deployment", "shop/g", "ok", 1), claiming),
        workload("Deployment", "shop/cart", "ok", 1),
        service("shop/typo", "crat"),
        with(
            service("shop/port", "cart"),
            json!({"spec": {"ports": [{"port": 80, "targetPort": "web"}]}}),
        ),
        object(
            "networking.k8s.io/v1",
            "Ingress",
            "shop/front",
            json!({"spec": {"defaultBackend": backend}}),
        ),
        object(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "shop/h",
            json!({"spec": {"scaleTargetRef": target, "maxReplicas": 3}}),
        ),
    ];
    cluster.apply_all(objects).await?;

    let of_the_class = "unschedulable Deployment/g, claim_pending PersistentVolumeClaim/data";
    let expected = [
        (
            "missing_reference Secret/keys -> cannot_start Deployment/e, cannot_start Deployment/f",
            "needs Secret/keys",
        ),
        (
            &format!("missing_reference StorageClass/fast -> {of_the_class}"),
            "PersistentVolumeClaim/data needs",
        ),
        (
            "no_endpoints Service/typo",
            "the nearest are app=cart on Deployment/cart",
        ),
        (
            "no_endpoints Service/port",
            "none of its Pods has the port web; they have 8080, http",
        ),
        ("missing_reference Ingress/front", "Ingress/front needs Service/gone"),
        ("cannot_scale HorizontalPodAutoscaler/h", "FailedGetScale"),
    ];
    for flags in ["", "-n shop"] {
        expect(&seedlet, flags, &expected).await?;
    }
    let of_secrets = cluster
        .cluster
        .requests("person")?
        .into_iter()
        .filter(|one| one.uri.contains("/secrets"));
    assert_eq!(
        of_secrets.map(|one| one.uri.contains("includeObject=Metadata")).min(),
        Some(true)
    );
    Ok(())
}

#[tokio::test]
async fn with_kube_controller_manager_a_lost_node_a_blocked_drain_and_a_dead_controller_lead() -> Result<()> {
    let cluster = ControlPlane::start(&["lost", "drained"]).await?;
    let seedlet = seedlet_for(&cluster.cluster, "person", "")?;
    let on = |node: &str, name: &str| with_pod_spec(workload("Deployment", name, "ok", 1), json!({"nodeName": node}));
    let budget = json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "c"}}}});
    let budget = cluster
        .apply(object("policy/v1", "PodDisruptionBudget", "default/c", budget))
        .await?;
    cluster
        .apply_all([
            on("lost", "default/a"),
            on("lost", "default/b"),
            on("drained", "default/c"),
        ])
        .await?;
    eventually(async || {
        let deployments = cluster.list("/apis/apps/v1/deployments").await?;
        ensure!(deployments.iter().all(|one| one["status"]["readyReplicas"] == 1));
        ensure!(cluster.get(&budget).await?["status"]["currentHealthy"] == 1);
        Ok(())
    })
    .await?;
    expect(&seedlet, "--grace 0s", &[]).await?;

    cluster.nodes.lose("lost");
    cluster
        .patch("/api/v1/nodes/drained", json!({"spec": {"unschedulable": true}}))
        .await?;
    let lost = (
        "node_not_ready Nodes -> never_ready Deployment/a, never_ready Deployment/b",
        "NodeStatusUnknown",
    );
    let blocked = ("drain_blocked PodDisruptionBudget/c", "cordoned Node drained");
    expect(&seedlet, "", &[lost, blocked]).await?;
    expect(&seedlet, "-n default", &[lost, blocked]).await?;
    expect(&seedlet, "-n kube-public", &[]).await?;
    expect(
        &seedlet,
        "-l app=a",
        &[("node_not_ready Nodes -> never_ready Deployment/a", "")],
    )
    .await?;

    cluster.kill_the_controller_manager();
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager";
    cluster
        .patch(lease, json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}))
        .await?;
    cluster.apply(workload("Deployment", "default/new", "ok", 1)).await?;
    let dead = (
        "control_plane_down ControlPlane/kube-controller-manager -> short_of_replicas Deployment/new",
        "has not renewed",
    );
    let answer = expect(&seedlet, "", &[dead, lost, blocked]).await?;
    assert_eq!(answer["problems"][0]["cause"], "control_plane_down");
    let alone = ("control_plane_down ControlPlane/kube-controller-manager", "");
    expect(&seedlet, "-n kube-public", &[alone]).await?;
    Ok(())
}

#[tokio::test]
async fn with_kube_controller_manager_what_takes_too_long_is_found_after_its_grace() -> Result<()> {
    let cluster = ControlPlane::start(&["one"]).await?;
    let seedlet = seedlet_for(&cluster.cluster, "person", "")?;
    let probed = json!([{"name": "main", "image": "unready", "readinessProbe": {"httpGet": {"path": "/healthz", "port": 8080}}}]);
    let objects = [
        with_pod_spec(
            workload("Deployment", "default/shy", "", 1),
            json!({"containers": probed}),
        ),
        with(
            service("default/shy", "picky"),
            json!({"spec": {"type": "LoadBalancer"}}),
        ),
        with_pod_spec(
            workload("Deployment", "default/picky", "ok", 1),
            json!({"nodeSelector": {"gpu": "yes"}}),
        ),
        namespace("old", ""),
        object(
            "v1",
            "ConfigMap",
            "old/held",
            json!({"metadata": {"finalizers": ["example.com/hold"]}}),
        ),
    ];
    cluster.apply_all(objects).await?;
    cluster.delete("/api/v1/namespaces/old").await?;
    let expected = [
        (
            "never_ready Deployment/shy",
            "readiness probe does not pass (GET /healthz on port 8080)",
        ),
        ("no_address Service/shy", "no address"),
        (
            "unschedulable Deployment/picky",
            "didn't match Pod's node affinity/selector",
        ),
        (
            "stuck_terminating Namespace/old -> stuck_terminating ConfigMap/held",
            "example.com/hold in 1 resource",
        ),
    ];
    expect(&seedlet, "--grace 0s", &expected).await?;
    expect(&seedlet, "--grace 1h", &[]).await.map(drop)
}

#[tokio::test]
async fn with_kube_controller_manager_routine_events_are_no_problem() -> Result<()> {
    let cluster = ControlPlane::start(&["one", "two"]).await?;
    let seedlet = seedlet_for(&cluster.cluster, "person", "")?;
    let events = async {
        Routine::prepare(&cluster).await?;
        for event in Routine::ALL {
            event.play(&cluster, 1).await?;
        }
        anyhow::Ok(())
    };
    let alarm = async {
        loop {
            seedlet.says(&["problems"], 0).await?;
        }
    };
    tokio::select! {
        outcome = events => outcome?,
        alarm = alarm => return alarm,
    }
    // What waits on purpose does so for ever.
    expect(&seedlet, "--grace 0s", &[]).await.map(drop)
}

#[tokio::test]
async fn custom_kinds_are_judged_unasked_and_a_forbidden_one_is_a_note() -> Result<()> {
    let kinds = ["Widget", "Gadget", "Certificate"].map(|kind| crds::crd("example.com/v1", kind, true));
    let cluster = Landscape::start(kinds.into()).await?;
    let programmed =
        json!({"status": {"conditions": [{"type": "Programmed", "status": "False", "reason": "NoAddress"}]}});
    let objects = [
        object("example.com/v1", "Widget", "default/w", programmed),
        object("example.com/v1", "Gadget", "default/mute", json!({})),
        object(
            "example.com/v1",
            "Certificate",
            "default/c",
            json!({"status": {"notAfter": LONG_AGO}}),
        ),
    ];
    cluster.apply_all(objects).await?;
    let seedlet = seedlet_for(&cluster.cluster, "person", "")?;
    let expected = [
        ("not_ready Widget/w", "Programmed=False"),
        ("certificate_expired Certificate/c", LONG_AGO),
    ];
    expect(&seedlet, "", &expected).await?;
    assert_has(
        &answer(&seedlet, "--kinds gadgets").await?["gaps"].to_string(),
        &["1 could not be judged"],
    );

    let built_in = json!([{"apiGroups": ["", "apps", "batch", "apiregistration.k8s.io"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    cluster.apply_all(grant("limited", "", built_in)).await?;
    let limited = seedlet_for(&cluster.cluster, "limited", "")?;
    assert_has(
        text(&expect(&limited, "", &[]).await?["notes"][0]),
        &["kinds could not be listed"],
    );
    limited.says(&["problems", "--kinds", "widgets"], 1).await.map(drop)
}

#[tokio::test]
async fn all_that_is_missing_is_named_with_all_who_need_it() -> Result<()> {
    let cluster = Landscape::start(Vec::new()).await?;
    let seedlet = seedlet_for(&cluster.cluster, "seedlet", "")?;
    let volumes = ["gone", "lost"].map(|name| json!({"name": name, "secret": {"secretName": name}}));
    let needs_both = with_pod_spec(
        workload("Deployment", "default/x", "ok", 1),
        json!({"volumes": volumes}),
    );
    cluster.apply(needs_both).await?;
    cluster.apply(mounting("gone", "default/y")).await?;
    let gone = (
        "missing_reference Secret/gone -> short_of_replicas Deployment/x, short_of_replicas Deployment/y",
        "",
    );
    let lost = ("missing_reference Secret/lost", "Deployment/x");
    expect(&seedlet, "", &[gone, lost]).await?;

    seedlet
        .folder
        .write("known.toml", "[[silence]]\nowner = 'Deployment/x'\nuntil = 2999-01-01")?;
    let of_the_other = ("missing_reference Secret/gone -> short_of_replicas Deployment/y", "");
    expect(&seedlet, "--silence known.toml", &[of_the_other])
        .await
        .map(drop)
}

#[tokio::test]
async fn a_silence_hides_a_problem_until_its_date_and_is_counted() -> Result<()> {
    let cluster = Landscape::start(Vec::new()).await?;
    cluster
        .apply_all(["a", "b"].map(|name| crashing(pod(&format!("default/{name}"), name, "x"))))
        .await?;
    let seedlet = seedlet_for(
        &cluster.cluster,
        "person",
        "[[problems.silence]]\nnamespace = 'def*'\nuntil = 2999-01-01",
    )?;
    let file = "[[silence]]\nowner = 'Pod/a'\nuntil = '2999-01-01T00:00:00Z'\n[[silence]]\ncause = 'crashing'\nuntil = 2020-01-01";
    seedlet.folder.write("known.toml", file)?;
    assert_eq!(
        expect(&seedlet, "--silence known.toml", &[("crashing Pod/b", "")]).await?["silenced"],
        1
    );
    let said = seedlet.says(&["problems", "--config", "seedlet.toml"], 0).await?;
    assert_eq!(said, "No problems on 1 seed, apart from 2 silenced.\n");

    for (file, error) in [
        (
            "[[silence]]\nuntil = 2999-01-01",
            "known.toml:1:1: silence.0: it would silence everything",
        ),
        ("[[silence]]\nseed = 'a'", "the key until is missing"),
        (
            "[[silence]]\nseed = 'a'\nuntil = 'soon'",
            "known.toml:3:1: silence.0.until: expected a date",
        ),
        (
            "[[silence]]\ncause = 'crashng'\nuntil = 2999-01-01",
            "did you mean crashing?",
        ),
    ] {
        seedlet.folder.write("known.toml", file)?;
        let output = seedlet.output(&["problems", "--silence", "known.toml"]).await?;
        assert_eq!(output.status.code(), Some(2));
        assert_has(&everything(&output), &[error]);
    }
    Ok(())
}

#[tokio::test]
async fn the_daemon_serves_counts_and_forgets_problems_and_shows_no_other_kind() -> Result<()> {
    let cluster = Landscape::start(Vec::new()).await?;
    let seedlet = seedlet_for(&cluster.cluster, "seedlet", "problems.enabled = true")?
        .started()
        .await?;
    let fleet = seedlet.fleet_api("fleet").await?;
    assert!(eventually(async || fleet.list(PROBLEMS).await).await?.is_empty());
    let mut watch = fleet.watch(PROBLEMS).await?;
    let mut next = async || {
        let event = watch.event().await?;
        anyhow::Ok(format!(
            "{} {}",
            text(&event["type"]),
            outline(&event["object"]["status"])
        ))
    };

    let broken = cluster.apply(crashing(pod("default/cart", "cart", "x"))).await?;
    assert_eq!(next().await?, "ADDED crashing Pod/cart");
    let series = r#"seedlet_problems{cause="crashing",severity="warning",seed="a"}"#;
    assert!(seedlet.metric(series).await? > 0.5);
    assert_has(&seedlet.admin_get("/").await?.1, &["Pod/cart"]);
    let mut kubectl = seedlet.kubectl()?;
    kubectl.args(["get", "problems", "-A"]);
    assert_has(&run(kubectl, "").await?, &["SEED", "CAUSE", "crashing", "Pod/cart"]);
    let query = ["query", "--format", "csv", "select seed, cause from problems"];
    assert_eq!(seedlet.says(&query, 0).await?.lines().last(), Some("a,crashing"));
    assert_eq!(fleet.ask("/api/v1/pods").await?.status(), StatusCode::NOT_FOUND);
    expect(&seedlet, "--fleet fleet.yaml", &[("crashing Pod/cart", "")]).await?;
    cluster.delete(&broken).await?;
    assert_eq!(next().await?, "DELETED crashing Pod/cart");

    // No watch tells of a Secret.
    let tls = json!({"spec": {"tls": [{"secretName": "keys"}], "rules": [{"host": "shop.example.com"}]}});
    cluster
        .apply(object("networking.k8s.io/v1", "Ingress", "default/front", tls))
        .await?;
    assert_eq!(next().await?, "ADDED missing_reference Ingress/front");
    cluster.apply(secret("default/keys", "key", "value")).await?;
    assert_eq!(next().await?, "DELETED missing_reference Ingress/front");

    cluster.cluster.halt();
    eventually(async || {
        ensure!(seedlet.metric("seedlet_problems_gaps").await? > 0.5);
        Ok(())
    })
    .await
}
