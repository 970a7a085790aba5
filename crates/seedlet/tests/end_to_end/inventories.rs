//! ClusterProfiles, other projects' Secrets, and what is particular to Argo CD.

use crate::setup::*;

fn argo(name: &str, data: &Value) -> Value {
    let metadata = json!({"labels": {"argocd.argoproj.io/secret-type": "cluster"}});
    object(
        "v1",
        "Secret",
        &format!("default/{name}"),
        json!({"metadata": metadata, "stringData": data}),
    )
}

#[tokio::test]
async fn argo_cds_entries_are_read_as_it_reads_them() -> Result<()> {
    let hub = Landscape::start(Vec::new()).await?;
    let own = hub.cluster.kubeconfig("seedlet")?;
    let here = "https://kubernetes.default.svc";
    let token = json!({"BearerToken": Cluster::SECOND_TOKEN}).to_string();
    hub.apply_all([
        argo(
            "own",
            &json!({"server": here, "config": json!({"bearerToken": ""}).to_string()}),
        ),
        argo(
            "token",
            &json!({"server": here, "config": token, "namespaces": "garden, garden-dev"}),
        ),
    ])
    .await?;
    let config = |more: &str| {
        format!("fleet.resources = ['pods']\nsources = [{{ kind = 'argocd', namespace = 'default'{more} }}]")
    };
    let seedlet = TestDaemon::with_garden(&own, &config(""))?.started().await?;
    seedlet.await_settled("token").await?;
    seedlet.await_seeds(&["token"]).await?;
    let source = &seedlet.status().await?["sources"][0];
    assert!(
        source["problems"] == json!([]) && text(&source["notes"][0]).contains("default/own is left out"),
        "{source}"
    );
    let requests = hub.cluster.requests("second-token-user")?;
    let has_asked = |start: &str| requests.iter().any(|request| request.uri.starts_with(start));
    assert!(has_asked("/api/v1/namespaces/garden-dev/pods") && !has_asked("/api/v1/pods"));

    let pause = json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": "True"}}});
    hub.patch("/api/v1/namespaces/default/secrets/token", pause).await?;
    seedlet.await_phase("token", "Waiting", "skip-reconcile").await?;

    let seedlet = TestDaemon::with_garden(&own, &config(", in_cluster = true"))?
        .started()
        .await?;
    seedlet.await_phase("own", "Running", "").await.map(drop)
}

#[tokio::test]
async fn cluster_profiles_and_vclusters_are_seeds() -> Result<()> {
    let version = "multicluster.x-k8s.io/v1beta1";
    let mut crd = crds::crd(version, "ClusterProfile", true);
    crd["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": "unapproved"});
    let hub = Landscape::start(vec![crd]).await?;
    let own = hub.cluster.kubeconfig("seedlet")?;
    let input = json!({"extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"cluster": "chosen"}},
 {"name": "clusterprofiles.multicluster.x-k8s.io/exec/additional-args", "extension": ["added"]}]});
    let cluster = with(own["clusters"][0]["cluster"].clone(), input);
    let profile = |name: &str, provider: &str, cluster: &Value, healthy: &str| {
        let status = json!({
            "accessProviders": [{"name": provider, "cluster": cluster}],
            "credentialProviders": [{"name": provider, "cluster": {}}],
            "conditions": [{"type": "ControlPlaneHealthy", "status": healthy}],
        });
        object(
            version,
            "ClusterProfile",
            &format!("default/{name}"),
            json!({"status": status}),
        )
    };
    let of_vcluster = |secret: Value| with(secret, json!({"metadata": {"labels": {"app": "vcluster"}}}));
    hub.apply_all([
        profile("good", "ours", &cluster, "True"),
        profile("ill", "ours", &cluster, "False"),
        profile("strange", "theirs", &cluster, "True"),
        profile(
            "greedy",
            "ours",
            &json!({"server": cluster["server"], "certificate-authority": "garden.yaml"}),
            "True",
        ),
        of_vcluster(secret("garden/vc-one", "config", own.to_string())),
        of_vcluster(secret("garden/one-certs", "ca.crt", "x")),
    ])
    .await?;
    let config = r#"sources = [
        { kind = "cluster-profile", providers = "providers.json" },
        { kind = "secrets", namespace = "*", label = "app=vcluster", key = "config" },
    ]"#;
    let seedlet = TestDaemon::with_garden(&own, config)?;
    let answer = json!({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": {"token": Cluster::TOKEN}});
    let plugin = exec(&format!(
        "case $KUBERNETES_EXEC_INFO$0$* in *chosen*added) echo '{answer}';; esac"
    ));
    let plugin = with(plugin["exec"].clone(), json!({"provideClusterInfo": true}));
    seedlet.folder.write(
        "providers.json",
        format!(
            "\u{feff}{}",
            json!({"providers": [{"name": "ours", "execConfig": plugin, "profileSourcedCLIArgsPolicy": "Append"}]})
        ),
    )?;
    let seedlet = seedlet.started().await?;
    seedlet
        .await_seeds(&[
            "default-good",
            "default-greedy",
            "default-ill",
            "default-strange",
            "garden-vc-one",
        ])
        .await?;
    seedlet.await_phase("default-good", "Running", "").await?;
    seedlet.await_phase("garden-vc-one", "Running", "").await?;
    seedlet
        .await_phase("default-ill", "Waiting", "ControlPlaneHealthy")
        .await?;
    seedlet
        .await_phase("default-strange", "Unreachable", "none of its access providers")
        .await?;
    seedlet
        .await_phase("default-greedy", "Unreachable", "allow.files")
        .await
        .map(drop)
}
