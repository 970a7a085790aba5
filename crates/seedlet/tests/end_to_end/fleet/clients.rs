//! kubectl.

use super::*;

#[tokio::test]
async fn kubectl_gets_sorts_describes_watches_and_waits() -> Result<()> {
    let mut fleet = Fleet::prepare(
        "kubectl",
        "resources = [{ name = 'pods', namespaces = [NS] }, { name = 'events', namespaces = [NS] }]",
    )
    .await?;
    fleet.serve().await?;
    let wide = fleet.kubectl("get po -A -o wide --chunk-size=1").await?;
    assert_has(
        &wide,
        &[
            "NAMESPACE NAME SEED READY STATUS RESTARTS AGE IP NODE",
            "kubectl twin a 1/1 Running 0",
            "kubectl twin b 1/1",
        ],
    );
    assert_eq!(
        fleet.kubectl("--context qualified get pods --sort-by .metadata.labels.app -o name -l app!=twin").await?,
        "pod/one.a\npod/two.b\n"
    );
    assert_has(&fleet.kubectl("get pods --sort-by .spec.containers[0].image --no-headers").await?, &["twin b 1/1"]);
    assert_has(&fleet.kubectl("api-resources").await?, &["pods po v1 true Pod"]);
    assert_has(&fleet.kubectl("version").await?, &["Server Version: v1."]);
    assert_has(&fleet.kubectl("get pod twin").await?, &["Conflict", "--context seeds/a"]);
    assert_has(&fleet.kubectl("get pod absent").await?, &["pods \"absent\" not found"]);
    assert_has(&fleet.kubectl("delete pod one").await?, &["read-only"]);
    assert_has(&fleet.kubectl("describe pod one").await?, &["Image: nginx:1.27", "seedlet.dev/seed=a"]);
    assert!(
        fleet.kubectl("auth can-i list pods").await?.ends_with("yes\n")
            && fleet.kubectl("auth can-i delete pods").await?.ends_with("no\n")
    );

    let (watching, mut waiting) = (
        fleet.spawn_kubectl("watch", "get pods -A -o wide -w")?,
        fleet.spawn_kubectl("wait", "wait pod/two --for=jsonpath={.status.phase}=Failed --timeout=90s")?,
    );
    until(|| watching.log().contains("two")).await?;
    fleet.b.api.patch(&fleet.path("pods/two/status"), json!({"status": {"phase": "Failed"}})).await?;
    until(|| watching.log().contains("Failed")).await?;
    assert!(waiting.wait().await?.success(), "{}", waiting.log());
    Ok(())
}

#[tokio::test]
async fn tables_say_what_the_seeds_own_tables_say() -> Result<()> {
    let mut fleet = Fleet::prepare("tables", "on_demand = true\non_demand_wait = '80s'").await?;
    let template =
        json!({"metadata": {"labels": {"app": "x"}}, "spec": {"containers": [{"name": "c", "image": "x:1"}]}});
    let workload = json!({"spec": {"selector": {"matchLabels": {"app": "x"}}, "template": template}});
    let job = json!({"spec": {"template": with(template, json!({"spec": {"restartPolicy": "Never"}}))}});
    let storage = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let rule = json!({"host": "x.example", "http": {"paths": [{"pathType": "ImplementationSpecific", "backend": {"service": {"name": "x", "port": {"number": 80}}}}]}});
    let objects = [
        ("v1", "Pod", crashing(fleet.pod("x", "x"))),
        ("v1", "Service", json!({"spec": {"type": "NodePort", "selector": {"app": "x"}, "ports": [{"port": 80}]}})),
        ("v1", "ConfigMap", json!({"data": {"a": "b"}})),
        ("v1", "Secret", json!({"stringData": {"a": "b"}})),
        ("v1", "PersistentVolumeClaim", json!({"spec": storage})),
        ("apps/v1", "Deployment", with(workload.clone(), json!({"status": {"replicas": 2, "readyReplicas": 1}}))),
        ("apps/v1", "StatefulSet", workload.clone()),
        ("apps/v1", "DaemonSet", workload.clone()),
        ("apps/v1", "ReplicaSet", workload),
        ("batch/v1", "Job", job.clone()),
        ("batch/v1", "CronJob", json!({"spec": {"schedule": "0 * * * *", "jobTemplate": job}})),
        ("networking.k8s.io/v1", "Ingress", json!({"spec": {"rules": [rule]}})),
        ("networking.k8s.io/v1", "NetworkPolicy", json!({"spec": {"podSelector": {}}})),
    ];
    let api = fleet.serve().await?;
    let table = async |api: &Api, path: &str| {
        let table = api
            .answer(http::Request::get(path).header("accept", "application/json;as=Table;g=meta.k8s.io;v=v1"), [])
            .await?
            .into_body();
        let cells = items(&table["columnDefinitions"]).zip(items(&table["rows"][0]["cells"]));
        let cells = cells.filter(|(column, _)| column["name"] != "Seed" && column["name"] != "Age");
        let plain = |cell: &Value| cell.as_str().map_or(cell.to_string(), String::from);
        Result::<_>::Ok(Vec::from_iter(
            cells.map(|(column, cell)| format!("{} {} {}", column["name"], column["priority"], plain(cell))),
        ))
    };
    for (api_version, kind, rest) in objects {
        let path = fleet.a.api.apply(object(api_version, kind, "tables/x", rest)).await?;
        eventually(async || api.get(&path).await).await?;
        let expected = table(&fleet.a.api, &path).await?;
        eventually(async || {
            table(&api, &path)
                .await
                .and_then(|ours| (ours == expected).then_some(()).context(format!("{ours:?}, not {expected:?}")))
        })
        .await?;
    }
    Ok(())
}
