//! What is in `deploy/`. No Pod runs here, so the daemon is started as its Pod would start it. `cargo xtask host` has
//! a real kubelet and a real systemd.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    operating::{await_done, busy_garden},
    setup::*,
};

const OBSERVER_VALUES: &str = "deploy/helm/seedlet/observer.yaml";
const PROFILES: &str = "config.sources[0].kind=cluster-profile,config.sources[0].providers=providers.json";

/// Each of `values` is a file or a `KEY=VALUE`.
async fn render(values: &[&str]) -> Result<Vec<Value>> {
    let mut helm = program(
        "helm",
        &[
            "template",
            "seedlet",
            "deploy/helm/seedlet",
            "--namespace=garden",
            "--set=image.repository=x",
        ],
    );
    for value in values {
        helm.args([if value.contains('=') { "--set" } else { "--values" }, value]);
    }
    documents(&run(helm, "").await?)
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

fn grants(objects: &[Value]) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for role in of_kind(objects, "Role").chain(of_kind(objects, "ClusterRole")) {
        for rule in items(&role["rules"]) {
            let place = format!(
                "{} {} {}",
                role["metadata"]["namespace"], rule["apiGroups"], rule["resourceNames"]
            );
            for resource in items(&rule["resources"]) {
                all.extend(items(&rule["verbs"]).map(|verb| format!("{verb} {resource} {place}")));
            }
        }
    }
    all
}

/// A daemon with the files and variables of the first Deployment's container.
fn as_its_pod(objects: &[Value], kubeconfig: &Value) -> Result<TestDaemon> {
    let config = &of_kind(objects, "ConfigMap").next().context("no ConfigMap")?["data"]["seedlet.toml"];
    let mut seedlet = TestDaemon::with_garden(kubeconfig, text(config))?;
    for (name, value) in of_kind(objects, "Secret")
        .filter_map(|secret| secret["data"].as_object())
        .flatten()
    {
        seedlet.folder.write(
            &format!("var/run/secrets/seedlet/{name}"),
            BASE64_STANDARD.decode(text(value))?,
        )?;
    }
    let container =
        &of_kind(objects, "Deployment").next().context("no Deployment")?["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        container["args"],
        json!(["run", "--config", "/etc/seedlet/seedlet.toml"])
    );
    for variable in items(&container["env"]) {
        seedlet = seedlet.with_variable(
            text(&variable["name"]),
            text(&variable["value"]).trim_start_matches('/'),
        );
    }
    Ok(seedlet)
}

#[tokio::test]
async fn with_helm_the_chart_grants_what_rbac_prints() -> Result<()> {
    for (values, side) in [
        (&[][..], "garden"),
        (
            &[
                "readOnly=false",
                "fleet.resources={pods}",
                "fleet.authentication=garden",
            ],
            "garden",
        ),
        (
            &["config.workers.shoot_state.mode=off", "config.seeds.secret=seeds/x"],
            "garden",
        ),
        (&[OBSERVER_VALUES], "garden"),
        (&["config.seeds.read_secrets=false"], "garden"),
        (&["config.sources[0].kind=shoots"], "garden"),
        (
            &["config.sources[0].kind=shoots,config.sources[0].namespace=garden-dev,config.sources[0].access=admin"],
            "garden",
        ),
        (&[PROFILES], "garden"),
        (&[PROFILES, "config.sources[0].namespace=fleet"], "garden"),
        (
            &["config.sources[0].kind=secrets,config.sources[0].namespace=*"],
            "garden",
        ),
        (
            &["config.sources[0].kind=argocd,config.sources[1].kind=cluster-api"],
            "garden",
        ),
        (
            &[
                "readOnly=false,config.workers.shoot_state.mode=off,config.workers.network_policy.mode=off",
                "config.programs[0].name=a,config.programs[0].command={env},config.programs[0].writes=true",
            ],
            "garden",
        ),
        (&["seedName=a"], "seed"),
        (&["seedName=a", OBSERVER_VALUES], "seed"),
        (
            &[
                "seedName=a",
                "fleet.resources={ingress.networking.k8s.io,networkpolicy,endpoints,Pod}",
            ],
            "seed",
        ),
        (
            &[
                "seedName=a",
                "fleet.resources={ev,lease,ingressclass,roles,widgets.v1.example.com}",
            ],
            "seed",
        ),
        (
            &[
                "seedName=a",
                "fleet.resources[0].name=sc,fleet.resources[0].namespaces={a}",
            ],
            "seed",
        ),
        (
            &["config.workers.shoot_state.mode=off", "fleet.resources={secret}"],
            "garden",
        ),
        (
            &[
                "config.workers.shoot_state.mode=off",
                "fleet.resources={secrets.example.com}",
            ],
            "garden",
        ),
        (
            &[
                "seedName=a",
                "readOnly=false",
                "fleet.resources={pods,deployments.apps}",
                "fleet.logs=true",
            ],
            "seed",
        ),
    ] {
        let objects = render(values).await?;
        let printed = as_its_pod(&objects, &Value::Null)?
            .says(&["rbac", "--for", side], 0)
            .await?;
        let printed = documents(&printed)?;
        assert_eq!(grants(&objects), grants(&printed), "{values:?}");
        // Helm refuses to install over an object that someone else has applied.
        let name = &printed[0]["metadata"]["name"];
        assert!(
            objects.iter().all(|object| object["metadata"]["name"] != *name),
            "the chart also uses {name}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn with_helm_the_observer_presets_agree_and_are_granted_nothing_secret() -> Result<()> {
    let preset = std::fs::read_to_string(project_path("deploy/observer.toml"))?;
    let from_file = TestDaemon::with_garden(&Value::Null, &preset)?;
    let from_chart = as_its_pod(&render(&[OBSERVER_VALUES]).await?, &Value::Null)?;
    for side in ["garden", "seed"] {
        let granted = grants(&documents(&from_file.says(&["rbac", "--for", side], 0).await?)?);
        assert!(!granted.is_empty());
        for grant in &granted {
            let is_secret = ["secrets", "shootstates", "adminkubeconfig", "*"]
                .iter()
                .any(|word| grant.contains(word));
            let only_reads = [
                r#""get""#,
                r#""list""#,
                r#""watch""#,
                r#""create" "shoots/viewerkubeconfig""#,
            ];
            assert!(
                !is_secret && only_reads.iter().any(|start| grant.starts_with(start)),
                "{grant}"
            );
        }
        let mut to_the_chart = grants(&documents(&from_chart.says(&["rbac", "--for", side], 0).await?)?);
        to_the_chart.retain(|grant| !grant.contains("leases"));
        assert_eq!(to_the_chart, granted);
    }
    Ok(())
}

/// The chart with the values of our ControllerDeployment, and the one that a gardenlet adds.
async fn as_an_extension(more: &[&str]) -> Result<Vec<Value>> {
    let registration = std::fs::read_to_string(project_path("deploy/gardener/controller-registration.yaml"))?;
    let folder = seedlet_testbed::Scratch::new()?;
    let file = folder.write(
        "values.json",
        documents(&registration)?[0]["helm"]["values"].to_string(),
    )?;
    render(&[&[&file.to_string_lossy(), "gardener.seed.name=a"], more].concat()).await
}

#[tokio::test]
async fn with_helm_a_gardenlet_keeps_every_object_of_the_chart() -> Result<()> {
    let writer = [
        "readOnly=false",
        "shards=2",
        "fleet.resources[0].name=pods,fleet.resources[0].namespaces={a,b}",
    ];
    for values in [&[][..], &writer] {
        let objects = as_an_extension(values).await?;
        // A gardenlet keys a file's objects by kind and name, without their namespaces.
        let mut keys = BTreeSet::new();
        for object in &objects {
            let key = format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]));
            assert!(keys.insert(key.to_lowercase()), "{key} is there twice");
        }
        assert!(of_kind(&objects, "RoleBinding").count() >= 2);
        for binding in of_kind(&objects, "RoleBinding") {
            let namespace = &binding["metadata"]["namespace"];
            let mut roles = of_kind(&objects, "Role").map(|role| &role["metadata"]);
            assert!(roles.any(|role| role["name"] == binding["roleRef"]["name"] && role["namespace"] == *namespace));
        }
    }
    Ok(())
}

#[tokio::test]
async fn with_helm_an_extension_is_scraped_on_its_admin_port() -> Result<()> {
    for (values, port) in [(&[][..], "2790"), (&["config.admin.listen=[::]:9000"], "9000")] {
        let objects = as_an_extension(values).await?;
        let pod = &of_kind(&objects, "Deployment").next().context("no Deployment")?["spec"]["template"];
        let annotations = &pod["metadata"]["annotations"];
        assert_eq!(annotations["prometheus.io/scrape"], "true");
        assert_eq!(annotations["prometheus.io/port"], port);
        assert_eq!(annotations["prometheus.io/name"], "seedlet");

        let service = of_kind(&objects, "Service").next().context("no Service")?;
        let key = "networking.resources.gardener.cloud/from-all-seed-scrape-targets-allowed-ports";
        let allowed: Value = serde_json::from_str(text(&service["metadata"]["annotations"][key]))?;
        assert_eq!(allowed[0]["port"].to_string(), port);
        let config = of_kind(&objects, "ConfigMap").next().context("no ConfigMap")?;
        assert_has(
            text(&config["data"]["seedlet.toml"]),
            &[&format!("listen = \"[::]:{port}\"")],
        );
    }
    Ok(())
}

#[tokio::test]
async fn with_helm_replicas_that_count_shards_differently_say_so_in_their_metrics() -> Result<()> {
    let garden = Landscape::garden(Era::Now, &[]).await?;
    let kubeconfig = garden.cluster.kubeconfig("seedlet")?;
    let await_metrics = async |seedlet: &TestDaemon, lines: &[&str]| {
        eventually(async || {
            let metrics = seedlet.admin_get("/metrics").await?.1;
            ensure!(
                lines.iter().all(|wanted| metrics.lines().any(|line| line == *wanted)),
                "{metrics}"
            );
            Ok(())
        })
        .await
    };
    let mut old = as_its_pod(&render(&[]).await?, &kubeconfig)?.started().await?;
    await_metrics(
        &old,
        &[
            "seedlet_lease_held{shard=\"0\"} 1",
            "seedlet_shards 1",
            "seedlet_shards_disputed 0",
        ],
    )
    .await?;
    let new = as_its_pod(&render(&["shards=2"]).await?, &kubeconfig)?
        .started()
        .await?;
    await_metrics(&new, &["seedlet_shards 2", "seedlet_shards_disputed 1"]).await?;
    old.stop().await?;
    await_metrics(
        &new,
        &["seedlet_lease_held{shard=\"0\"} 1", "seedlet_shards_disputed 0"],
    )
    .await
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
        garden
            .apply(pod("garden/unrestricted", "x", "x"))
            .await
            .err()
            .context("the level is not enforced")
    })
    .await?;
    garden
        .apply(object("v1", "Pod", "garden/seedlet", template.clone()))
        .await?;

    let token = garden
        .post(
            "/api/v1/namespaces/garden/serviceaccounts/seedlet/token",
            json!({"spec": {}}),
        )
        .await?;
    let kubeconfig = with_user(
        garden.cluster.kubeconfig("unused")?,
        json!({"token": token["status"]["token"]}),
    );
    let mut old = as_its_pod(&objects, &kubeconfig)?.started().await?;
    await_done(&garden).await?;
    let new = as_its_pod(&objects, &kubeconfig)?.started().await?;
    let written = std::fs::read_to_string(old.folder.join("var/lib/seedlet/fleet.yaml"))?;
    let listed = Api::connect(written.as_bytes(), None)
        .await?
        .get("/api/v1/namespaces")
        .await?;
    old.stop().await?;

    // The client keeps its credentials, and is told to list again.
    let moved = written.replace(&old.fleet.address.to_string(), &new.fleet.address.to_string());
    let api = Api::connect(moved.as_bytes(), None).await?;
    let mut watch = api
        .watch(&format!(
            "/api/v1/namespaces?resourceVersion={}",
            text(&listed["metadata"]["resourceVersion"])
        ))
        .await?;
    assert_eq!(watch.event().await?["object"]["code"], 410);
    assert_eq!(
        api.list("/api/v1/namespaces").await?.len(),
        items(&listed["items"]).count()
    );
    garden.apply(endpoints(&["10.0.0.2"])).await?;
    garden.await_policy("garden", "10.0.0.2/32").await?;
    let requests = garden.cluster.requests("system:serviceaccount:garden:seedlet")?;
    assert!(!requests.is_empty() && requests.iter().all(|request| request.code != 403));
    Ok(())
}

#[tokio::test]
async fn with_systemd_analyze_the_unit_is_confined() -> Result<()> {
    let args = [
        "security",
        "--offline=true",
        "--threshold=20",
        "deploy/systemd/seedlet.service",
    ];
    assert_has(
        &run(program("systemd-analyze", &args), "").await?,
        &["Overall exposure level"],
    );
    Ok(())
}
