//! `seedlet each --dry-run` shows what would change, and changes nothing.

use crate::{
    each_safety::{assert_ends, bash, person},
    setup::*,
};

/// Those of all objects that the tests could touch.
async fn versions(api: &Api) -> Result<Vec<Value>> {
    let mut versions = Vec::new();
    for kind in [
        "configmaps",
        "secrets",
        "pods",
        "services",
        "namespaces",
        "nodes",
        "serviceaccounts",
    ] {
        versions.extend(api.list(&format!("/api/v1/{kind}")).await?);
    }
    versions.extend(api.list("/apis/apps/v1/deployments").await?);
    versions.retain(|object| object["metadata"]["namespace"] != "kube-system");
    Ok(versions
        .iter()
        .map(|object| json!([object["metadata"]["name"], object["metadata"]["resourceVersion"]]))
        .collect())
}

async fn prepared() -> Result<(Cluster, Api, TestDaemon)> {
    let (cluster, seedlet) = person(&["a"]).await?;
    let api = cluster.api().await?;
    api.apply_all([
        object("v1", "ConfigMap", "a/settings", json!({"data": {"level": "info"}})),
        object("v1", "Node", "one", json!({})),
        object("v1", "ServiceAccount", "a/robot", json!({})),
        secret("a/keys", "password", "hunter2"),
        object(
            "v1",
            "Pod",
            "a/loose",
            json!({"spec": {"containers": [{"name": "x", "image": "x"}]}}),
        ),
        workload("Deployment", "a/cart", "cart:1", 1),
    ])
    .await?;
    Ok((cluster, api, seedlet))
}

#[tokio::test]
async fn no_verb_body_or_subresource_changes_anything() -> Result<()> {
    let (_cluster, api, seedlet) = prepared().await?;
    let before = versions(&api).await?;
    let pods = "/api/v1/namespaces/a/pods";
    seedlet
        .folder
        .write("options", r#"{"propagationPolicy": "Foreground", "dryRun": []}"#)?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "loose"}, "deleteOptions": {"gracePeriodSeconds": 0}});
    seedlet.folder.write("eviction", eviction.to_string())?;
    let binding =
        json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "loose"}, "target": {"name": "one"}});
    seedlet.folder.write("binding", binding.to_string())?;
    for (line, code, said) in [
        ("set image deploy/cart '*=cart:2'", 0, r#"+ "cart:2""#),
        ("scale deploy/cart --replicas 0", 0, "+ 0"),
        ("rollout restart deploy/cart", 0, "restartedAt"),
        (
            "create secret generic new --from-literal=password=hunter2",
            0,
            "Would create secrets/new in a",
        ),
        (
            r#"patch secret keys -p '{"stringData":{"password":"hunter2-b"}}'"#,
            0,
            "(hidden, and different)",
        ),
        (
            r#"patch pod loose --subresource status -p '{"status":{"message":"m"}}'"#,
            0,
            "status.message",
        ),
        ("expose deploy/cart --port 80", 0, "Would create services/cart"),
        ("cordon one", 0, "spec.unschedulable"),
        ("delete cm settings", 0, "Would delete configmaps/settings"),
        ("delete cm,pods --all --now", 0, "would change 2 objects"),
        ("delete namespace a", 0, "Would delete namespaces/a"),
        ("delete cm settings --dry-run=server", 0, "would change 0 objects"),
        (
            &format!("delete --raw {pods}/loose -f options"),
            0,
            "Would delete pods/loose",
        ),
        (&format!("delete --raw '{pods}?dryRun='"), 0, "Would delete pods/loose"),
        (
            &format!("create --raw {pods}/loose/eviction -f eviction"),
            0,
            "Would delete pods/loose",
        ),
        (
            &format!("create --raw {pods}/loose/binding -f binding"),
            0,
            "Would change pods/loose",
        ),
        ("create token robot", 1, "cannot be made a dry run"),
        (
            &format!("get --raw {pods}/loose/proxy/x"),
            1,
            "cannot be made a dry run",
        ),
        ("replace --raw /debug/flags/v -f options", 1, "cannot be made a dry run"),
    ] {
        let output = bash(&seedlet, &format!("$S each --dry-run -- kubectl {line}")).await?;
        assert_ends(&output, code, &[said]);
        assert!(
            !everything(&output).contains("hunter2") && !everything(&output).contains("aHVudGVy"),
            "{line}"
        );
    }
    assert_eq!(versions(&api).await?, before);
    Ok(())
}

#[tokio::test]
async fn a_protobuf_delete_keeps_its_preconditions_and_an_aggregated_api_is_refused() -> Result<()> {
    use seedlet::{kube, programs::writes::DryRun};
    let (_cluster, api, _) = prepared().await?;
    let backend = json!({"service": {"namespace": "a", "name": "s"}, "insecureSkipTLSVerify": true});
    let spec = with(
        json!({"group": "example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}),
        backend,
    );
    api.apply(object(
        "apiregistration.k8s.io/v1",
        "APIService",
        "v1.example.com",
        json!({"spec": spec}),
    ))
    .await?;
    let before = versions(&api).await?;
    let send = async |path: &str, options: &[u8]| {
        let envelope = [
            b"k8s\0\x0a\x13\x0a\x02v1\x12\x0dDeleteOptions\x12",
            &[u8::try_from(options.len())?][..],
            options,
        ]
        .concat();
        let request = http::Request::delete(path).header("content-type", "application/vnd.kubernetes.protobuf");
        let response = DryRun::new(api.client())
            .client()
            .send(request.body(kube::client::Body::from(envelope))?)
            .await?;
        anyhow::Ok(response.status().as_u16())
    };
    let settings = "/api/v1/namespaces/a/configmaps/settings";
    let (with_grace, with_another_uid) = (b"\x08\x00", b"\x12\x03\x0a\x01x");
    assert_eq!(send(settings, with_grace).await?, 200);
    assert_eq!(send(settings, with_another_uid).await?, 409);
    assert_eq!(send("/apis/example.com/v1/things/x", with_grace).await?, 403);
    assert_eq!(versions(&api).await?, before);
    Ok(())
}

#[tokio::test]
async fn a_failure_is_excused_only_if_an_earlier_write_is_its_cause() -> Result<()> {
    let (_cluster, _, seedlet) = prepared().await?;
    for (script, is_excused) in [
        ("kubectl create ns new && kubectl -n new create cm x", true),
        ("kubectl create cm x && kubectl label cm x a=b", true),
        ("kubectl delete cm settings && kubectl create cm settings", true),
        ("kubectl create cm x && kubectl label cm y a=b", false),
        (
            "kubectl create ns new; kubectl -n new create cm x; kubectl create cm settings",
            false,
        ),
    ] {
        let output = bash(&seedlet, &format!("$S each --dry-run -- sh -c '{script}'")).await?;
        assert_ends(&output, 1, &["failed"]);
        assert_eq!(
            everything(&output).contains("only because this is a dry run"),
            is_excused,
            "{}",
            everything(&output)
        );
    }
    Ok(())
}

#[tokio::test]
async fn with_helm_an_upgrade_is_shown_with_the_seeds_that_agree_together() -> Result<()> {
    let (cluster, seedlet) = person(&["a", "b", "c"]).await?;
    std::fs::create_dir_all(seedlet.folder.join("chart/templates"))?;
    seedlet
        .folder
        .write("chart/Chart.yaml", "{apiVersion: v2, name: cart, version: 1.0.0}")?;
    let map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: cart}\ndata: {level: '{{ .Values.level }}'}";
    seedlet.folder.write("chart/templates/map.yaml", map)?;
    let install = "helm upgrade --install cart ./chart --set level=info";
    assert_ends(
        &bash(&seedlet, &format!("$S each --dry-run -- {install}")).await?,
        0,
        &["Would create configmaps/cart in b"],
    );
    assert_ends(&bash(&seedlet, &format!("$S each --write -- {install}")).await?, 0, &[]);

    let api = cluster.api().await?;
    let before = versions(&api).await?;
    let waiting = bash(&seedlet, "$S each --dry-run --context a -- helm uninstall cart --wait").await?;
    assert_ends(&waiting, 1, &["it was stopped while it waited"]);
    let output = bash(
        &seedlet,
        "$S each --dry-run --format json -- helm upgrade cart ./chart --set level=debug",
    )
    .await?;
    assert_ends(&output, 0, &[]);
    let answer: Value = serde_json::from_slice(&output.stdout)?;
    assert_eq!(
        answer["changes"][0]["differences"],
        json!([{"path": "data.level", "old": "info", "new": "debug"}])
    );
    assert_ends(
        &bash(&seedlet, "$S each --dry-run -- helm uninstall cart").await?,
        0,
        &["Would delete configmaps/cart"],
    );
    let label = bash(&seedlet, "$S each --dry-run -- kubectl label ns default x=y").await?;
    assert_ends(&label, 0, &["Would change namespaces/default, on a, b, c"]);
    assert_eq!(versions(&api).await?, before);
    Ok(())
}
