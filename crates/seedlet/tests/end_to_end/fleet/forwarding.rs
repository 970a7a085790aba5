//! What the cache cannot answer goes to the seeds, and shows no more than the cache would.

use seedlet_testbed::reply;

use super::*;

#[tokio::test]
async fn a_forwarded_list_keeps_to_its_entry_and_goes_on_as_a_watch() -> Result<()> {
    let entry = "{ name = 'pods', namespaces = [NS], seeds = ['a'], selector = 'app!=twin', \
                 prune = ['spec.containers.image'] }";
    let mut fleet = Fleet::prepare("forwarded", &format!("resources = [{entry}]")).await?;
    fleet
        .a
        .api
        .apply_all([namespace("forwarded-not", ""), pod("forwarded-not/other", "x", "x")])
        .await?;
    let api = fleet.serve().await?;
    let path = "/api/v1/pods?fieldSelector=spec.host=node-1";
    let list = api.get(path).await?;
    assert_eq!(names(&list), ["one@a"]);
    assert!(!list.to_string().contains("\"image\":\"nginx:1.27\",\"imagePullPolicy"));
    assert!(list["items"][0]["spec"]["containers"][0]["image"].is_null());

    let mut watch = api.watch(&format!("{path}&resourceVersion={}", version(&list))).await?;
    fleet.a.api.delete(&fleet.path("pods/twin")).await?;
    fleet.a.api.apply(fleet.pod("new", "x")).await?;
    assert_eq!(events(&mut watch, 1).await?, ["ADDED new@a"]);

    let outside = api
        .ask("/api/v1/namespaces/forwarded-not/pods?fieldSelector=spec.host=node-1")
        .await?;
    assert!(
        names(outside.body()).is_empty() && warnings(&outside).contains("not cached"),
        "{outside:?}"
    );
    assert_eq!(api.ask("/api/v1/secrets?fieldSelector=a=b").await?.status(), 404);

    fleet.configure("resources = [{ name = 'pods', namespaces = [NS], prune = ['spec.nodeName'] }]")?;
    fleet.seedlet.process()?.signal(Signal::HUP)?;
    while watch.event().await?["object"]["code"] != 410 {}
    for path in [path, "/api/v1/pods?fieldSelector=spec.nodeName=node-1"] {
        let refusal = api.ask(path).await?;
        assert!(
            refusal.status() == 400 && text(&refusal.body()["message"]).contains("pruned"),
            "{refusal:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn another_version_is_forwarded_without_key_material_and_not_at_all_if_pruned() -> Result<()> {
    let mut fleet = Fleet::prepare("versioned", "resources = ['workers.extensions.gardener.cloud']").await?;
    let mut crd = crds::crd("extensions.gardener.cloud/v1", "Worker", true);
    let older = with(
        crd["spec"]["versions"][0].clone(),
        json!({"name": "v1alpha1", "storage": false}),
    );
    crd["spec"]["versions"] = json!([crd["spec"]["versions"][0], older]);
    crds::install(&fleet.a.api, vec![crd]).await?;
    let spec = json!({"spec": {"pools": [{"name": "p", "userData": "hunter2"}]}});
    fleet
        .a
        .api
        .apply(object("extensions.gardener.cloud/v1", "Worker", "versioned/w", spec))
        .await?;
    let api = fleet.serve().await?;
    let path = "/apis/extensions.gardener.cloud/v1alpha1/namespaces/versioned/workers";
    for answer in [
        api.get(path).await?["items"][0].take(),
        api.get(&format!("{path}/w")).await?,
    ] {
        assert_eq!(answer["apiVersion"], "extensions.gardener.cloud/v1alpha1");
        assert_eq!(answer["spec"]["pools"], json!([{"name": "p", "userData": ""}]));
    }

    fleet.configure("resources = [{ name = 'workers.extensions.gardener.cloud', prune = ['spec.pools'] }]")?;
    fleet.seedlet.process()?.signal(Signal::HUP)?;
    fleet.seedlet.await_log("reloaded").await?;
    assert_eq!(api.ask(path).await?.status(), 400);
    Ok(())
}

/// The front stands in for metrics-server, and sends no Table.
#[tokio::test]
async fn kubectl_top_works_and_a_server_without_tables_gets_name_seed_and_age() -> Result<()> {
    let mut fleet = Fleet::prepare("top", ON_DEMAND).await?;
    let front = Front::start(fleet.a.cluster, true).await?;
    let group = json!({"groupVersion": "metrics.k8s.io/v1beta1", "version": "v1beta1"});
    let pods =
        json!({"name": "pods", "singularName": "", "kind": "PodMetrics", "namespaced": true, "verbs": ["get", "list"]});
    let usage = json!({
        "metadata": {"name": "one", "namespace": "top", "creationTimestamp": states::hours_ago(9)},
        "containers": [{"name": "main", "usage": {"cpu": "250m", "memory": "64Mi"}}],
    });
    front.intercept(move |head, _| {
        let answer = match head.uri.path().strip_prefix("/apis")? {
            "" => json!({"kind": "APIGroupList", "groups": [{"name": "metrics.k8s.io", "versions": [group]}]}),
            "/metrics.k8s.io/v1beta1" => json!({"groupVersion": "metrics.k8s.io/v1beta1", "resources": [pods]}),
            "/metrics.k8s.io/v1beta1/namespaces/top/pods" => {
                json!({"kind": "PodMetricsList", "metadata": {}, "items": [usage]})
            }
            "/metrics.k8s.io/v1beta1/namespaces/top/pods/one" => usage.clone(),
            _ => json!({"metadata": {"resourceVersion": "1"}, "items": []}),
        };
        let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
        Some(if is_watch {
            seedlet_testbed::streamed(futures::stream::pending())
        } else {
            reply(answer.to_string())
        })
    });
    fleet.list_seeds(&[
        ("a", &fleet.a.cluster.kubeconfig_through(front.address(), "seedlet")?),
        ("b", &fleet.b.kubeconfig),
    ])?;
    let api = fleet.serve().await?;
    for line in ["top pods", "--context seeds/a top pod one"] {
        assert_eq!(
            fleet.kubectl(line).await?,
            "NAME CPU(cores) MEMORY(bytes)\none 250m 64Mi\n"
        );
    }
    assert_eq!(fleet.kubectl("get podmetrics").await?, "NAME SEED AGE\none a 9h\n");
    assert_eq!(
        api.ask("/apis/metrics.k8s.io/v1beta1/namespaces/top/pods?watch=true")
            .await?
            .status(),
        405
    );
    Ok(())
}
