//! Key material does not get out.

use super::*;

#[tokio::test]
async fn gardeners_key_material_and_its_copies_are_hidden_in_objects_and_cells() -> Result<()> {
    let mut fleet = Fleet::prepare("keys", "on_demand = true\non_demand_wait = '80s'").await?;
    let mut definition = crds::crd("core.gardener.cloud/v1beta1", "InternalSecret", true);
    definition["spec"]["versions"][0]["additionalPrinterColumns"] = json!([
        {"name": "Key", "type": "string", "jsonPath": ".data.key"},
        {"name": "All", "type": "string", "jsonPath": ".data"},
    ]);
    crds::install(&fleet.a.api, vec![definition]).await?;
    let annotations = json!({"some.operator/state": "the key is private-key-1", "owner": "team-a"});
    let rest = json!({"metadata": {"annotations": annotations}, "data": {"key": "cHJpdmF0ZS1rZXktMQ=="}});
    fleet
        .a
        .api
        .apply(object("core.gardener.cloud/v1beta1", "InternalSecret", "keys/ca", rest))
        .await?;
    fleet.serve().await?;

    let whole = fleet.kubectl("get internalsecrets -o yaml").await?;
    let table = fleet.kubectl("get internalsecrets -o wide").await?;
    assert_has(&whole, &["key: \"\"", "owner: team-a"]);
    assert_has(&table, &["ca a"]);
    for printed in [whole, table] {
        assert!(
            !printed.contains("cHJpdmF0") && !printed.contains("private-key"),
            "{printed}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn values_go_at_once_when_a_plainer_entry_takes_over() -> Result<()> {
    let plain = "{ name = 'secrets', namespaces = [NS] }";
    let revealing = "{ name = 'secrets', namespaces = [NS], seeds = ['a'], secret_values = true }";
    let mut fleet = Fleet::prepare("plainer", &format!("resources = [{revealing}, {plain}]")).await?;
    fleet
        .a
        .api
        .apply_all(["one", "two"].map(|name| secret(&format!("plainer/{name}"), "k", "hunter2")))
        .await?;
    let api = fleet.serve().await?;
    let first = api.get(&fleet.path("secrets?limit=1")).await?;
    assert_eq!(first["items"][0]["data"]["k"], "aHVudGVyMg==");

    fleet.a.relay.go_down();
    fleet.configure(&format!("resources = [{plain}]"))?;
    fleet.seedlet.process()?.signal(Signal::HUP)?;
    fleet.seedlet.await_log("reloaded").await?;
    for query in [
        String::new(),
        format!("resourceVersion={}&resourceVersionMatch=Exact", version(&first)),
        format!("limit=1&continue={}", text(&first["metadata"]["continue"])),
    ] {
        let answer = api.ask(&fleet.path(&format!("secrets?{query}"))).await?;
        assert!(!answer.body().to_string().contains("aHVudGVy"), "{query}: {answer:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_new_entry_replaces_what_was_cached_on_demand() -> Result<()> {
    let mut fleet = Fleet::prepare("overruled", ON_DEMAND).await?;
    let api = fleet.serve().await?;
    assert_eq!(names(&api.get(&fleet.path("pods")).await?), ALL);
    fleet.configure(&format!(
        "{ON_DEMAND}\nresources = [{{ name = 'pods', seeds = ['a'], prune = ['spec'] }}]"
    ))?;
    fleet.seedlet.process()?.signal(Signal::HUP)?;
    let list = await_list(&api, &fleet.path("pods"), &ALL[..2]).await?;
    assert!(items(&list["items"]).all(|pod| pod["spec"].is_null()));
    Ok(())
}

#[tokio::test]
async fn credentials_inside_other_kinds_are_hidden_like_a_secrets_values() -> Result<()> {
    const VALUE: &str = "hunter2-hunter2";
    let mut fleet = Fleet::prepare("inline", ON_DEMAND).await?;
    let join = json!({"discovery": {"bootstrapToken": {"token": VALUE, "apiServerEndpoint": "stays"}}});
    let custom = [
        (
            "core.gardener.cloud/v1",
            "ControllerDeployment",
            json!({"helm": {"values": {"a": VALUE}}, "providerConfig": {"b": VALUE}}),
        ),
        (
            "extensions.gardener.cloud/v1alpha1",
            "Infrastructure",
            json!({"status": {"state": {"data": VALUE}}}),
        ),
        (
            "route.openshift.io/v1",
            "Route",
            json!({"spec": {"tls": {"key": VALUE, "certificate": "stays"}}}),
        ),
        (
            "oauth.openshift.io/v1",
            "OAuthClient",
            json!({"secret": VALUE, "additionalSecrets": [VALUE]}),
        ),
        ("management.cattle.io/v3", "Token", json!({"token": VALUE})),
        (
            "management.cattle.io/v3",
            "ClusterRegistrationToken",
            json!({"status": {"token": VALUE, "command": format!("curl /{VALUE}")}}),
        ),
        (
            "bootstrap.cluster.x-k8s.io/v1beta1",
            "KubeadmConfig",
            json!({"spec": {"joinConfiguration": join}}),
        ),
    ];
    let definitions = custom.iter().map(|(version, kind, _)| crds::crd(version, kind, true));
    crds::install(&fleet.a.api, definitions.collect()).await?;
    let mut objects = Vec::from_iter(custom.map(|(version, kind, rest)| object(version, kind, "inline/x", rest)));
    for (name, labels, data) in [
        (
            "sh.helm.release.v1.x.v1",
            json!({"owner": "helm"}),
            json!({"release": VALUE}),
        ),
        ("x.v1", json!({"OWNER": "TILLER"}), json!({"release": VALUE})),
        (
            "x.infra.tf-state",
            json!({}),
            json!({"terraform.tfstate": VALUE, "note": "stays"}),
        ),
        ("plain", json!({"owner": "team"}), json!({"release": "stays"})),
    ] {
        let rest = json!({"metadata": {"labels": labels}, "data": data});
        objects.push(object("v1", "ConfigMap", &format!("inline/{name}"), rest));
    }
    let api = fleet.serve().await?;
    for mut object in objects {
        let harmless = object.to_string().matches("stays").count();
        let copy = "kubectl.kubernetes.io/last-applied-configuration";
        if object.to_string().contains(VALUE) {
            object["metadata"]["annotations"] = json!({copy: object.to_string()});
        }
        let path = fleet.a.api.apply(object).await?;
        assert!(path.ends_with("plain") || fleet.a.api.get(&path).await?.to_string().contains(VALUE));
        let served = eventually(async || api.get(&path).await).await?.to_string();
        assert!(!served.contains(VALUE), "{served}");
        assert_eq!(served.matches("stays").count(), harmless, "{served}");
    }
    Ok(())
}

#[tokio::test]
async fn compare_never_prints_a_value_that_the_daemon_serves() -> Result<()> {
    let keys = "resources = [{ name = 'secrets', namespaces = [NS], secret_values = true }]";
    let mut fleet = Fleet::prepare("compared", keys).await?;
    for (member, password, team) in [(&fleet.a, "hunter2", "red"), (&fleet.b, "swordfish-9", "blue")] {
        let plain = secret("compared/db", "password", password);
        let annotations =
            json!({"some.tool/copy": plain.to_string(), "hint": format!("it is {password}"), "team": team});
        let annotated = with(plain, json!({"metadata": {"annotations": annotations}}));
        member.api.apply(annotated).await?;
    }
    fleet.serve().await?;
    for format in ["text", "json"] {
        let line = [
            "compare",
            "--fleet",
            "fleet.yaml",
            "-n",
            "compared",
            "secret/db",
            "--format",
            format,
        ];
        let printed = everything(&fleet.seedlet.output(&line).await?);
        assert_has(&printed, &["annotations.team", "(hidden, and different)"]);
        for value in ["hunter2", "aHVudGVyMg", "swordfish", "c3dvcmRmaXNo"] {
            assert!(!printed.contains(value), "{printed}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_pruned_field_is_not_served_in_an_annotation() -> Result<()> {
    let keys = "resources = [{ name = 'pods', namespaces = [NS], prune = ['spec.containers.env'] }]";
    let mut fleet = Fleet::prepare("pruned", keys).await?;
    let mut pod = fleet.pod("with-env", "x");
    pod["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": "hunter2"}]);
    pod["metadata"]["annotations"] = json!({"some.tool/copy": pod.to_string(), "team": "stays"});
    let path = fleet.a.api.apply(pod).await?;
    let served = fleet.serve().await?.get(&path).await?.to_string();
    assert!(served.contains("stays") && !served.contains("hunter2"), "{served}");
    Ok(())
}
