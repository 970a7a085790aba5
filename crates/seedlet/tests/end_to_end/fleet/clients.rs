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
        fleet
            .kubectl("--context qualified get pods --sort-by .metadata.labels.app -o name -l app!=twin")
            .await?,
        "pod/one.a\npod/two.b\n"
    );
    assert_has(
        &fleet
            .kubectl("get pods --sort-by .spec.containers[0].image --no-headers")
            .await?,
        &["twin b 1/1"],
    );
    assert_has(&fleet.kubectl("api-resources").await?, &["pods po v1 true Pod"]);
    assert_has(&fleet.kubectl("version").await?, &["Server Version: v1."]);
    assert_has(
        &fleet.kubectl("get pod twin").await?,
        &["Conflict", "--context seeds/a"],
    );
    assert_has(&fleet.kubectl("get pod absent").await?, &["pods \"absent\" not found"]);
    assert_has(&fleet.kubectl("delete pod one").await?, &["read-only"]);
    assert_has(
        &fleet.kubectl("describe pod one").await?,
        &["Image: nginx:1.27", "seedlet.dev/seed=a"],
    );
    assert!(
        fleet.kubectl("auth can-i list pods").await?.ends_with("yes\n")
            && fleet.kubectl("auth can-i delete pods").await?.ends_with("no\n")
    );

    let watching = fleet.spawn_kubectl("watch", "get pods -A -o wide -w")?;
    let mut waiting = fleet.spawn_kubectl(
        "wait",
        "wait pod/two --for=jsonpath={.status.phase}=Failed --timeout=90s",
    )?;
    until(|| watching.log().contains("two")).await?;
    fleet
        .b
        .api
        .patch(&fleet.path("pods/two/status"), json!({"status": {"phase": "Failed"}}))
        .await?;
    until(|| watching.log().contains("Failed")).await?;
    assert!(waiting.wait().await?.success(), "{}", waiting.log());
    Ok(())
}
