//! What is in `deploy/`. No Pod runs, so the daemon is started as its Pod would start it.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    operating::{await_done, busy_garden},
    setup::*,
};

async fn render(values: &[&str]) -> Result<Vec<Value>> {
    let mut helm = program(
        "helm",
        &["template", "seedlet", "deploy/helm/seedlet", "--namespace=garden", "--set=image.repository=x"],
    );
    helm.args(values.iter().map(|value| format!("--set={value}")));
    documents(&run(helm, "").await?)
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

fn grants(objects: &[Value]) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for role in of_kind(objects, "Role").chain(of_kind(objects, "ClusterRole")) {
        for rule in items(&role["rules"]) {
            let place = format!("{} {} {}", role["metadata"]["namespace"], rule["apiGroups"], rule["resourceNames"]);
            for resource in items(&rule["resources"]) {
                all.extend(items(&rule["verbs"]).map(|verb| format!("{verb} {resource} {place}")));
            }
        }
    }
    all
}

/// A daemon with the files and variables of the first Deployment's container.
fn as_its_pod(objects: &[Value], kubeconfig: &Value) -> Result<Seedlet> {
    let config = &of_kind(objects, "ConfigMap").next().context("no ConfigMap")?["data"]["seedlet.toml"];
    let mut seedlet = Seedlet::with_garden(kubeconfig, text(config))?;
    for (name, value) in of_kind(objects, "Secret").filter_map(|secret| secret["data"].as_object()).flatten() {
        seedlet.folder.write(&format!("var/run/secrets/seedlet/{name}"), BASE64_STANDARD.decode(text(value))?)?;
    }
    let container =
        &of_kind(objects, "Deployment").next().context("no Deployment")?["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["args"], json!(["run", "--config", "/etc/seedlet/seedlet.toml"]));
    for variable in items(&container["env"]) {
        seedlet = seedlet.with_variable(text(&variable["name"]), text(&variable["value"]).trim_start_matches('/'));
    }
    Ok(seedlet)
}

#[tokio::test]
async fn with_helm_the_chart_grants_what_rbac_prints() -> Result<()> {
    for (values, side) in [
        (&[][..], "garden"),
        (&["readOnly=false", "fleet.resources={pods}", "fleet.authentication=garden"], "garden"),
        (&["config.workers.shoot_state.mode=off", "config.seeds.secret=seeds/x"], "garden"),
        (&["seedName=a"], "seed"),
        (&["seedName=a", "readOnly=false", "fleet.resources={pods,deployments.apps}", "fleet.logs=true"], "seed"),
    ] {
        let objects = render(values).await?;
        let printed = as_its_pod(&objects, &Value::Null)?.says(&["rbac", "--for", side], 0).await?;
        assert_eq!(grants(&objects), grants(&documents(&printed)?), "{values:?}");
    }
    Ok(())
}

#[tokio::test]
async fn with_helm_the_chart_is_admitted_and_its_replicas_share_the_fleet_api() -> Result<()> {
    let garden = Landscape::garden(Era::Old, &["Worker", "Cluster"]).await?;
    busy_garden(&garden.cluster.kubeconfig("seedlet")?, &garden).await?;
    garden
        .patch(
            "/api/v1/namespaces/garden",
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
        )
        .await?;
    let objects = render(&["readOnly=false", "fleet.resources={namespaces}"]).await?;
    garden.apply_all(objects.clone()).await?;
    let template = &of_kind(&objects, "Deployment").next().context("no Deployment")?["spec"]["template"];
    eventually(async || {
        garden.apply(pod("garden/unrestricted", "x", "x")).await.err().context("the level is not enforced")
    })
    .await?;
    garden.apply(object("v1", "Pod", "garden/seedlet", template.clone())).await?;

    let token = garden.post("/api/v1/namespaces/garden/serviceaccounts/seedlet/token", json!({"spec": {}})).await?;
    let kubeconfig = with_user(garden.cluster.kubeconfig("unused")?, json!({"token": token["status"]["token"]}));
    let mut old = as_its_pod(&objects, &kubeconfig)?.started().await?;
    await_done(&garden).await?;
    let new = as_its_pod(&objects, &kubeconfig)?.started().await?;
    let written = std::fs::read_to_string(old.folder.join("var/lib/seedlet/fleet.yaml"))?;
    let listed = Api::connect(written.as_bytes(), None).await?.get("/api/v1/namespaces").await?;
    old.stop().await?;

    // The client keeps its credentials, and is told to list again.
    let moved = written.replace(&old.fleet.address.to_string(), &new.fleet.address.to_string());
    let api = Api::connect(moved.as_bytes(), None).await?;
    let mut watch = api
        .watch(&format!("/api/v1/namespaces?resourceVersion={}", text(&listed["metadata"]["resourceVersion"])))
        .await?;
    assert_eq!(watch.event().await?["object"]["code"], 410);
    assert_eq!(api.list("/api/v1/namespaces").await?.len(), items(&listed["items"]).count());
    garden.apply(endpoints(&["10.0.0.2"])).await?;
    garden.await_policy("garden", "10.0.0.2/32").await?;
    let requests = garden.cluster.requests("system:serviceaccount:garden:seedlet")?;
    assert!(!requests.is_empty() && requests.iter().all(|request| request.code != 403));
    Ok(())
}

#[tokio::test]
async fn with_systemd_analyze_the_unit_is_confined() -> Result<()> {
    let args = ["security", "--offline=true", "--threshold=20", "deploy/systemd/seedlet.service"];
    assert_has(&run(program("systemd-analyze", &args), "").await?, &["Overall exposure level"]);
    Ok(())
}
