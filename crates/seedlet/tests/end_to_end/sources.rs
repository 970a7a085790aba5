use std::{os::unix::fs::PermissionsExt, time::Duration};

use crate::setup::*;

fn labelled(secret: Value, label: &str, value: &str) -> Value {
    with(secret, json!({"metadata": {"labels": {label: value}}}))
}

#[tokio::test]
async fn a_managed_seed_is_reached_through_its_shoot_and_renewed_without_a_gap() -> Result<()> {
    let garden = Landscape::garden(Era::Now, &[]).await?;
    let front = Front::start(&garden.cluster, true).await?;
    let managed = object(
        "seedmanagement.gardener.cloud/v1alpha1",
        "ManagedSeed",
        "garden/a",
        json!({"spec": {"shoot": {"name": "host"}}}),
    );
    garden.apply_all([managed, seed("a", Era::Now)]).await?;
    let kubeconfig = garden.cluster.kubeconfig_through(front.address(), "seedlet")?;

    front.issue_kubeconfigs("host", &garden.cluster, Duration::from_secs(3600));
    let viewer = TestDaemon::with_garden(
        &kubeconfig,
        "workers.network_policy.mode = 'observe'\nworkers.shoot_state.mode = 'off'",
    )?
    .started()
    .await?;
    assert!(!viewer.await_settled("a").await?["credential_expiry"].is_null());
    until(|| {
        garden
            .cluster
            .requests("viewerkubeconfig")
            .is_ok_and(|all| all.iter().filter(|r| r.uri.contains("version")).count() > 3)
    })
    .await?;
    assert_eq!(
        (front.count("/viewerkubeconfig"), front.count("/adminkubeconfig")),
        (1, 0)
    );
    drop(viewer);

    front.issue_kubeconfigs("host", &garden.cluster, Duration::from_secs(12));
    let seedlet = TestDaemon::with_garden(&kubeconfig, "workers.network_policy.mode = 'write'")?
        .started()
        .await?;
    seedlet
        .await_status(|status| status["seeds"][0]["connections"] == 2)
        .await?;
    seedlet.await_settled("a").await?;
    assert!(garden.has(&policy_path("garden", Era::Now)).await? && !seedlet.log().contains("Unreachable"));
    Ok(())
}

#[tokio::test]
async fn several_inventories_are_followed_at_once() -> Result<()> {
    let hub = Landscape::start(vec![crds::crd("cluster.x-k8s.io/v1beta1", "Cluster", true)]).await?;
    let (relay, through) = relayed(&hub.cluster).await?;
    let good = hub.cluster.kubeconfig("seedlet")?;
    let config = r#"
        [[sources]]
        kind = "kubeconfig"
        path = "local.yaml"
        [[sources]]
        kind = "secrets"
        namespace = "garden"
        selector = "!paused"
        kubeconfig = "hub.yaml"
        [[sources]]
        kind = "cluster-api"
        [[sources]]
        kind = "argocd"
        namespace = "default"
        allow.plugins = [{ command = "aws", args = ["eks", "get-token", "--cluster-name", "*"] }]
    "#;
    let seedlet = TestDaemon::with_garden(&good, config)?;
    seedlet.folder.write("hub.yaml", through.to_string())?;
    seedlet.folder.write(
        "local.yaml",
        contexts(&[
            ("arn:aws:eks:eu-west-1:123456789012:cluster/Prod", &good),
            ("twin", &good),
        ]),
    )?;
    let aws = seedlet.folder.write(
        "bin/aws",
        format!("#!/bin/sh\necho '{}'\n", json!({"status": {"token": Cluster::TOKEN}})),
    )?;
    std::fs::set_permissions(aws, std::fs::Permissions::from_mode(0o755))?;
    let path = seedlet.folder.join("bin").display().to_string();
    let seedlet = seedlet.with_variable("PATH", &path).started().await?;
    seedlet.await_seeds(&["prod-eu-west-1-123456789012", "twin"]).await?;

    let argo = |name, config| argo_cluster(&hub.cluster, &good, name, config);
    hub.apply_all([
        entry("good", good.to_string()),
        entry("bad", "nonsense".into()),
        entry("twin", good.to_string()),
        labelled(entry("paused", good.to_string()), "paused", "yes"),
        argo("token", json!({"bearerToken": Cluster::TOKEN})),
        argo("eks", json!({"awsAuthConfig": {"clusterName": "prod"}})),
        argo(
            "role",
            json!({"awsAuthConfig": {"clusterName": "prod", "roleARN": "arn:aws:iam::1:role/x"}}),
        ),
        secret("default/c-kubeconfig", "value", good.to_string()),
        capi("v1beta1", json!({"phase": "Provisioning"})),
    ])
    .await?;
    for name in ["good", "token", "eks", "twin"] {
        seedlet.await_phase(name, "Running", "").await?;
    }
    seedlet.await_phase("bad", "Unreachable", "not a kubeconfig").await?;
    seedlet.await_phase("role", "Unreachable", "allow.plugins").await?;
    seedlet
        .await_status(|status| {
            status["sources"][1]["problems"]
                .to_string()
                .contains("its name twin is taken")
        })
        .await?;
    assert_eq!(seedlet.seed("twin").await?["source"], "kubeconfig");
    seedlet.await_phase("default-c", "Waiting", "not initialized").await?;
    hub.apply(capi(
        "v1beta1",
        json!({"conditions": [{"type": "ControlPlaneInitialized", "status": "True"}]}),
    ))
    .await?;
    seedlet.await_phase("default-c", "Running", "").await?;

    relay.go_down();
    seedlet.folder.write("local.yaml", "{ broken")?;
    seedlet
        .await_status(|status| {
            [0, 1].iter().all(|index| {
                !status["sources"][index]["problems"]
                    .to_string()
                    .starts_with("[\"Secret")
                    && status["sources"][index]["problems"] != json!([])
            })
        })
        .await?;
    assert_eq!(seedlet.seeds().await?.len(), 8);
    follows_an_upgrade_of_cluster_api(&hub, &seedlet).await
}

/// The Secret in which Argo CD keeps `cluster`, with the authority that `kubeconfig` trusts.
fn argo_cluster(cluster: &Cluster, kubeconfig: &Value, name: &str, login: Value) -> Value {
    let authority = &kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"];
    let config = with(login, json!({"tlsClientConfig": {"caData": authority}}));
    let data = json!({
        "stringData": {
            "name": name,
            "server": format!("https://{}", cluster.address()),
            "config": config.to_string(),
        },
    });
    let secret = object("v1", "Secret", &format!("default/{name}"), data);
    labelled(secret, "argocd.argoproj.io/secret-type", "cluster")
}

fn entry(name: &str, content: String) -> Value {
    labelled(
        secret(&format!("garden/{name}"), "kubeconfig", content),
        "sigs.k8s.io/multicluster-runtime-kubeconfig",
        "true",
    )
}

fn capi(version: &str, status: Value) -> Value {
    let api_version = format!("cluster.x-k8s.io/{version}");
    object(
        &api_version,
        "Cluster",
        "default/c",
        Value::from_iter([("status", status)]),
    )
}

async fn follows_an_upgrade_of_cluster_api(hub: &Landscape, seedlet: &TestDaemon) -> Result<()> {
    hub.delete("/apis/cluster.x-k8s.io/v1beta1/namespaces/default/clusters/c")
        .await?;
    let mut upgraded = crds::crd("cluster.x-k8s.io/v1beta2", "Cluster", true);
    let retired = with(
        upgraded["spec"]["versions"][0].clone(),
        json!({"name": "v1beta1", "served": false, "storage": false}),
    );
    upgraded["spec"]["versions"] = json!([upgraded["spec"]["versions"][0], retired]);
    seedlet
        .await_status(|status| items(&status["seeds"]).count() == 7)
        .await?;
    crds::install(hub, vec![upgraded]).await?;
    hub.apply(capi(
        "v1beta2",
        json!({"initialization": {"controlPlaneInitialized": true}}),
    ))
    .await?;
    seedlet.await_phase("default-c", "Running", "").await.map(drop)
}
