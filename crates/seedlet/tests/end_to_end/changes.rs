//! `seedlet changes` without a recorder, on what real controllers and clients leave behind.

use seedlet_testbed::ControlPlane;

use crate::setup::*;

pub async fn changes(seedlet: &TestDaemon, flags: &str) -> Result<Value> {
    let line = format!("changes --format json {flags}");
    let output = seedlet.output(&Vec::from_iter(line.split_whitespace())).await?;
    serde_json::from_slice(&output.stdout).with_context(|| everything(&output))
}

/// Each as `seeds by action Kind/name`, with `path old new` for each difference.
pub fn outline(changes: &Value) -> Vec<String> {
    let line = |change: &Value| {
        let seeds = Vec::from_iter(items(&change["seeds"]).map(text)).join(",");
        let [by, action, kind, name] = ["by", "action", "kind", "name"].map(|field| text(&change[field]));
        let field = |one: &Value| {
            format!(
                "{} {} {}",
                text(&one["path"]),
                one.get("old").unwrap_or(&json!("?")),
                one["new"]
            )
        };
        let fields = Vec::from_iter(items(&change["differences"]).map(field)).join(", ");
        format!("{seeds} {by} {action} {kind}/{name} {fields}")
            .trim_end()
            .replace('"', "")
    };
    items(changes).map(line).collect()
}

/// Waits until the clock shows another second, since objects have no finer times.
pub async fn next_second() -> Result<jiff::Timestamp> {
    let next = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 1)?;
    until(|| jiff::Timestamp::now() >= next).await.map(|()| next)
}

async fn kubectl(seedlet: &TestDaemon, line: &str) -> Result<String> {
    let mut kubectl = seedlet.kubectl()?;
    kubectl
        .args(["--kubeconfig", "all", "--context", "a"])
        .args(line.split(' '));
    run(kubectl, "").await
}

#[tokio::test]
async fn with_kube_controller_manager_revisions_and_managers_tell_what_changed() -> Result<()> {
    let cluster = ControlPlane::start(&["one"]).await?;
    let seedlet = TestDaemon::new("")?.with_variable("KUBECONFIG", "all");
    seedlet
        .folder
        .write("all", contexts(&[("a", &cluster.cluster.kubeconfig("person")?)]))?;
    let settings = object(
        "v1",
        "ConfigMap",
        "default/settings",
        json!({"data": {"level": "info", "port": "1"}}),
    );
    let reads_them =
        json!({"spec": {"template": {"spec": {"volumes": [{"name": "v", "configMap": {"name": "settings"}}]}}}});
    let cart = with(workload("Deployment", "default/cart", "ok", 1), reads_them);
    let database = workload("StatefulSet", "default/db", "ok", 1);
    cluster
        .apply_all([settings, secret("default/keys", "password", "hunter2"), cart, database])
        .await?;
    kubectl(&seedlet, "rollout status deploy/cart").await?;
    kubectl(&seedlet, "rollout status sts/db").await?;
    let mut created = outline(&changes(&seedlet, "").await?["changes"]);
    created.retain(|line| !line.contains("ClusterRoleBinding") && !line.contains("Node/"));
    assert!(
        created.len() == 4 && created.iter().all(|line| line.contains(" created ")),
        "{created:#?}"
    );

    let since = format!("--since {}", next_second().await?);
    kubectl(&seedlet, r#"patch cm settings -p {"data":{"level":"debug"}}"#).await?;
    kubectl(
        &seedlet,
        r#"patch secret keys -p {"stringData":{"password":"hunter3"}}"#,
    )
    .await?;
    next_second().await?;
    kubectl(&seedlet, "set image sts/db *=ok:2").await?;
    next_second().await?;
    kubectl(&seedlet, "set image deploy/cart *=crash").await?;
    let image = "spec.template.spec.containers[name=main].image";
    let of_the_cart = format!("a kubectl-set changed Deployment/cart {image} ok crash");
    let of_the_settings = "a kubectl-patch changed ConfigMap/settings data.level ? debug";
    let expected = [
        &*format!("a kubectl-set changed StatefulSet/db {image} ok ok:2"),
        "a kubectl-patch changed Secret/keys data.password ? (hidden)",
        of_the_settings,
    ];
    let answer = eventually(async || {
        let answer = changes(&seedlet, &since).await?;
        let found = outline(&answer["changes"]);
        let is_whole = found.len() == 4 && expected.iter().all(|line| found.contains(&(*line).into()));
        ensure!(is_whole && found[0] == of_the_cart, "{found:#?}");
        Ok(answer)
    })
    .await?;
    assert_eq!(answer["gaps"], json!([]));
    assert_has(&answer["notes"].to_string(), &["deletions"]);
    let for_people = seedlet.says(&["changes", "deploy/cart"], 0).await?;
    assert_has(
        &for_people,
        &[
            "ago  kubectl-set changed Deployment/cart in default, on a",
            r#"+ "crash""#,
        ],
    );

    eventually(async || {
        let output = seedlet
            .output(&["problems", "--format", "json", "-l", "app=cart"])
            .await?;
        let found = outline(&serde_json::from_slice::<Value>(&output.stdout)?["problems"][0]["changes"]);
        ensure!(
            found.first() == Some(&of_the_cart) && found.contains(&of_the_settings.into()),
            "{found:#?}"
        );
        Ok(())
    })
    .await?;

    next_second().await?;
    kubectl(&seedlet, "rollout undo sts/db").await?;
    eventually(async || {
        let found = outline(&changes(&seedlet, &format!("sts {since}")).await?["changes"]);
        ensure!(
            found.len() == 2 && found[0].ends_with("ok:2 ok") && found[1].ends_with("ok ok:2"),
            "{found:#?}"
        );
        Ok(())
    })
    .await?;
    kubectl(&seedlet, "rollout undo deploy/cart").await?;
    eventually(async || {
        let found = outline(&changes(&seedlet, &format!("deploy {since}")).await?["changes"]);
        ensure!(
            found.len() == 2 && found[0].ends_with("crash ok") && found[1].ends_with("ok crash"),
            "{found:#?}"
        );
        Ok(())
    })
    .await
}
