//! `seedlet problems`, `compare` and `query`.

use seedlet_testbed::Binaries;

use crate::setup::*;

/// The contexts `a` and `b` lead to one cluster, and `c` to another. `dead` leads nowhere, and `shy` may read nothing.
struct Fleet {
    twins: Landscape,
    other: Landscape,
    seedlet: TestDaemon,
    _dead: Relay,
}

impl Fleet {
    async fn start() -> Result<Self> {
        let (twins, other) = tokio::try_join!(Landscape::garden(Era::Now, &[]), Landscape::start(Vec::new()))?;
        let (dead, unreachable) = relayed(&other.cluster).await?;
        dead.go_down();
        let first = twins.cluster.kubeconfig("person")?;
        let second = other.cluster.kubeconfig("person")?;
        let shy = other.cluster.kubeconfig("limited")?;
        let folders = [
            Binaries::find()?.path(""),
            std::path::Path::new(env!("CARGO_BIN_EXE_seedlet")).with_file_name(""),
        ];
        let path = format!(
            "{}:{}:{}",
            folders[0].display(),
            folders[1].display(),
            std::env::var("PATH")?
        );
        let seedlet = TestDaemon::new("")?
            .with_variable("KUBECONFIG", "all")
            .with_variable("PATH", &path);
        let shy_names = Vec::from_iter((0..10).map(|number| format!("shy{number}")));
        let mut all = vec![("a", &first), ("b", &first), ("c", &second), ("dead", &unreachable)];
        all.extend(shy_names.iter().map(|name| (name.as_str(), &shy)));
        seedlet.folder.write("all", contexts(&all))?;
        Ok(Self {
            twins,
            other,
            seedlet,
            _dead: dead,
        })
    }

    async fn says(&self, line: &str, code: i32) -> Result<String> {
        self.seedlet.says(&Vec::from_iter(line.split(' ')), code).await
    }

    async fn json(&self, line: &str, code: i32) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.says(&format!("{line} --format json"), code).await?,
        )?)
    }

    async fn rows(&self, sql: &str) -> Result<Value> {
        Ok(serde_json::from_str(
            &self
                .seedlet
                .says(
                    &["query", "--all-contexts", "--context", "?", "--format", "json", sql],
                    0,
                )
                .await?,
        )?)
    }
}

fn cart(image: &str) -> Value {
    let template =
        json!({"metadata": {"labels": {"app": "cart"}}, "spec": {"containers": [{"name": "main", "image": image}]}});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "cart"}}, "template": template});
    let stuck = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    object(
        "apps/v1",
        "Deployment",
        "default/cart",
        json!({"spec": spec, "status": {"conditions": [stuck]}}),
    )
}

fn pod_of_cart(name: &str) -> Value {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "cart-abc", "uid": "1", "controller": true});
    let metadata = json!({"labels": {"pod-template-hash": "abc"}, "ownerReferences": [owner]});
    with(
        crashing(pod(&format!("default/{name}"), "cart", "cart:1")),
        json!({"metadata": metadata}),
    )
}

fn named_seeds(gaps: &Value) -> Vec<&str> {
    items(gaps).map(|gap| text(&gap["seed"])).collect()
}

#[tokio::test]
async fn problems_are_grouped_and_an_incomplete_answer_is_never_well() -> Result<()> {
    let fleet = Fleet::start().await?;
    fleet.twins.apply(pod("default/fine", "fine", "x")).await?;
    assert_eq!(
        fleet.says("problems --all-contexts --context ?", 0).await?,
        "No problems on 3 seeds.\n"
    );
    let shy = fleet
        .json("problems --all-contexts --context c --context shy*", 1)
        .await?;
    assert_eq!(
        named_seeds(&shy["gaps"])
            .iter()
            .filter(|seed| seed.starts_with("shy"))
            .count(),
        10,
        "{shy}"
    );

    let mut starved = pod("default/starved", "starved", "x");
    let kill = json!({"reason": "OOMKilled", "exitCode": 137, "finishedAt": format!("{:.0}", jiff::Timestamp::now())});
    starved["status"]["containerStatuses"][0]["lastState"] = json!({"terminated": kill});
    starved["status"]["containerStatuses"][0]["restartCount"] = 1.into();
    let about = json!({"kind": "Pod", "namespace": "default", "name": "cart-2"});
    let event = json!({"involvedObject": about, "type": "Warning", "reason": "BackOff", "message": "\u{1b}[2Jagain"});
    let failed = json!({"status": {"lastOperation": {"type": "Reconcile", "state": "Failed", "description": "quota"}}});
    fleet
        .twins
        .apply_all([cart("cart:1"), pod_of_cart("cart-1"), pod_of_cart("cart-2"), starved])
        .await?;
    fleet
        .twins
        .apply_all([
            object("v1", "Event", "default/e", event),
            with(shoot("garden-dev/x", &[]), failed),
        ])
        .await?;
    fleet.other.apply(cart("cart:1")).await?;

    let answer = fleet
        .json("problems --all-contexts --context ? --context dead", 3)
        .await?;
    let entries = Vec::from_iter(
        items(&answer["problems"]).map(|one| json!([one["cause"], one["owner"], one["count"], one["seeds"]])),
    );
    let expected = [
        json!(["seed_unreachable", "Seeds", 1, ["dead"]]),
        json!(["crashing", "Deployment/cart", 4, ["a", "b"]]),
        json!(["rollout_stuck", "Deployment/cart", 1, ["c"]]),
        json!(["out_of_memory", "Pod/starved", 2, ["a", "b"]]),
        json!(["operation_failed", "Shoot/x", 2, ["a", "b"]]),
    ];
    assert_eq!(entries, expected);
    assert_eq!(named_seeds(&answer["gaps"]), ["dead"]);
    let crashing = &answer["problems"][1];
    assert_eq!(crashing["event"], "BackOff: \u{1b}[2Jagain");
    let described = fleet
        .seedlet
        .says(
            &[
                "fleet",
                "--context",
                "a",
                "--",
                "sh",
                "-c",
                &format!("KUBECONFIG=all {}", text(&crashing["command"])),
            ],
            0,
        )
        .await?;
    assert_has(&described, &["cart-2", "CrashLoopBackOff"]);
    assert_eq!(
        items(
            &fleet
                .json("problems --all-contexts --context ? -n default -l app=starved", 3)
                .await?["problems"]
        )
        .count(),
        1
    );
    fleet
        .says("problems --all-contexts --context ? -l seedlet.dev/seed=c -n garden", 0)
        .await?;
    Ok(())
}

#[tokio::test]
async fn problems_sees_a_pod_that_is_half_done_and_an_inventory_that_is_half_read() -> Result<()> {
    let fleet = Fleet::start().await?;
    let mut half_done = pod_of_cart("half-done");
    let finished = json!({
        "name": "first",
        "image": "x",
        "imageID": "",
        "state": {"terminated": {"reason": "Completed", "exitCode": 0}},
    });
    half_done["metadata"]["labels"] = json!({"app": "half-done"});
    half_done["spec"]["containers"] = json!([{"name": "first", "image": "x"}, half_done["spec"]["containers"][0]]);
    half_done["status"]["containerStatuses"] = json!([finished, half_done["status"]["containerStatuses"][0]]);
    fleet.other.apply(half_done).await?;
    fleet
        .says("problems --all-contexts --context c -l app=half-done", 3)
        .await?;

    fleet
        .seedlet
        .folder
        .write("some/good", fleet.other.cluster.kubeconfig("person")?.to_string())?;
    fleet.seedlet.folder.write("some/bad", "{ broken")?;
    assert_has(
        &fleet.says("problems --kubeconfig some -n garden", 1).await?,
        &["the source kubeconfig has a problem"],
    );
    fleet.says("problems --context a --kinds nonsense", 1).await.map(drop)
}

#[tokio::test]
async fn a_mistyped_context_or_namespace_is_named() -> Result<()> {
    let fleet = Fleet::start().await?;
    let context = fleet
        .seedlet
        .output(&["problems", "--context", "a", "--context", "typo"])
        .await?;
    assert_eq!(context.status.code(), Some(2));
    assert_has(&everything(&context), &["no context matches typo"]);
    let namespace = fleet.says("problems --all-contexts --context ? -n defualt", 1).await?;
    assert_has(&namespace, &["no seed has the namespace defualt"]);
    Ok(())
}

/// A fleet in which `c` has another image for `cart`, another value in a Secret, and no Pods.
async fn differing_fleet() -> Result<Fleet> {
    let fleet = Fleet::start().await?;
    let service = object(
        "v1",
        "Service",
        "default/cart",
        json!({"spec": {"type": "NodePort", "ports": [{"port": 80}]}}),
    );
    let mut hungry = pod("default/hungry", "=1+1", "big");
    hungry["metadata"]["labels"] = json!({});
    hungry["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "500m", "memory": "2Gi"}});
    fleet
        .twins
        .apply_all([
            cart("cart:1"),
            service.clone(),
            secret("default/s", "k", "1"),
            pod_of_cart("cart-1"),
            hungry,
        ])
        .await?;
    fleet
        .other
        .apply_all([cart("cart:2"), service, secret("default/s", "k", "2")])
        .await?;
    Ok(fleet)
}

#[tokio::test]
async fn compare_finds_the_variants() -> Result<()> {
    let fleet = differing_fleet().await?;
    let image = "spec.template.spec.containers[name=main].image";
    assert_has(
        &fleet
            .says("compare --all-contexts --context ? -n default deploy/cart", 3)
            .await?,
        &["2 seeds agree; c differs", image],
    );
    let answer = fleet
        .json(
            "compare --all-contexts --context ? --context dead --context shy* deploy/cart",
            3,
        )
        .await?;
    let object = &answer["objects"][0];
    assert_eq!(
        object["variants"][1],
        json!({"seeds": ["c"], "differences": [{"path": image, "value": "cart:2", "usual": "cart:1"}]})
    );
    assert!(
        object["absent"] == json!([]) && named_seeds(&answer["gaps"]).len() == 11,
        "{answer}"
    );
    fleet
        .says(
            "compare --all-contexts --context ? deploy --ignore spec.template.spec.containers.image",
            0,
        )
        .await?;
    fleet.says("compare --all-contexts --context ? svc/cart", 0).await?;
    assert_has(
        &fleet
            .says("compare --all-contexts --context ? -A deploy cart", 3)
            .await?,
        &[image],
    );
    assert_has(
        &fleet
            .says("compare --all-contexts --context ? --context dead svc/cart", 1)
            .await?,
        &["incomplete", "seed dead"],
    );
    assert_has(
        &fleet.says("compare --all-contexts --context ? secret/s", 0).await?,
        &["values were not compared"],
    );
    assert_has(
        &fleet.says("compare --all-contexts --context ? pods", 3).await?,
        &["default/hungry", "absent on c"],
    );
    fleet
        .says("compare --all-contexts --context ? deploy/nowhere", 1)
        .await?;
    fleet
        .says(
            "compare --all-contexts --context ? deploy/cart --only spec.replicas --only spec.typo",
            1,
        )
        .await?;
    Ok(())
}

#[tokio::test]
async fn query_answers_as_kubectl_counts() -> Result<()> {
    let mut fleet = differing_fleet().await?;
    let by_image = "select image, count(*) as n, sum(cpu_request) cpu, max(memory_request) = quantity('2Gi') as big \
                    from containers group by 1";
    let images = fleet.rows(by_image).await?;
    assert_eq!(
        images,
        json!([{"image": "big", "n": 2, "cpu": 1.0, "big": 1}, {"image": "cart:1", "n": 2, "cpu": null, "big": null}])
    );
    let joined =
        "select seed, d.object ->> '$.spec.replicas' as wanted from pods p join deployments d using (seed, namespace)
        where p.status = 'CrashLoopBackOff' and restarts between 7 and 10 order by 1";
    assert_eq!(
        fleet.rows(joined).await?,
        json!([{"seed": "a", "wanted": 2}, {"seed": "b", "wanted": 2}])
    );
    let both_seeds =
        "select (select count(*) from seeds) ours, (select count(*) from seeds_core_gardener_cloud) theirs";
    assert_eq!(fleet.rows(both_seeds).await?, json!([{"ours": 3, "theirs": 0}]));
    for (sql, advice) in [
        ("select 1 from pod", "did you mean \"pods\""),
        ("select p.statsu from pods p", "did you mean \"status\""),
        ("select \"nmae\" from seeds", "did you mean \"name\""),
        (
            "select 1 from pods where status = \"CrashLoopBackOff\"",
            "single quotes",
        ),
        ("select 1 from kustomizations", "--schema lists the tables"),
    ] {
        assert_has(&fleet.rows(sql).await.err().context("no error")?.to_string(), &[advice]);
    }
    let csv = [
        "query",
        "--context",
        "a",
        "--format",
        "csv",
        "select '=1+1' as a, -1 as a, 'x,\"y' as b",
    ];
    assert_eq!(fleet.seedlet.says(&csv, 0).await?, "a,a_2,b\n'=1+1,-1,\"x,\"\"y\"\n");
    assert_has(
        &fleet.says("query --all-contexts --context ? --schema", 0).await?,
        &["events_events_k8s_io", "ready, status, restarts, age"],
    );
    fleet.seedlet.says(&["query", "select count(*) from pods"], 1).await?;

    fleet.seedlet.folder.write(
        "seedlet.toml",
        "sources = [{ kind = 'kubeconfig', path = 'all', contexts = ['?'] }]\nfleet.resources = ['pods']",
    )?;
    fleet.seedlet.start().await?;
    fleet.seedlet.await_settled("c").await?;
    let counted = fleet
        .seedlet
        .says(
            &[
                "query",
                "--all-contexts",
                "--fleet",
                "fleet.yaml",
                "--format",
                "csv",
                "select count(*) n from pods",
            ],
            0,
        )
        .await?;
    assert_eq!(counted, "n\n4\n");
    assert_has(
        &fleet.says("problems --fleet fleet.yaml -n garden", 1).await?,
        &["does not serve nodes"],
    );
    Ok(())
}
