//! The controller as a process, on real API servers.

use anyhow::{Context, Result, ensure};
use seedlet_testbed::{
    Api, Daemon, Fault, TestFleet, eventually,
    fixtures::{namespace, secret},
};

const ORIGINAL: &str = "/api/v1/namespaces/garden/secrets/pull-secret";
const COPY: &str = "/api/v1/namespaces/default/secrets/pull-secret";

/// Sets the original, and returns its data.
async fn set(fleet: &TestFleet, key: &str, value: &str) -> Result<serde_json::Value> {
    fleet
        .garden_api()
        .apply(secret("garden/pull-secret", key, value))
        .await?;
    Ok(fleet.garden_api().get(ORIGINAL).await?["data"].take())
}

async fn await_copy(seed: &Api, data: &serde_json::Value) -> Result<()> {
    eventually(async || {
        (seed.get(COPY).await?["data"] == *data)
            .then_some(())
            .context("it differs")
    })
    .await
}

async fn await_no_copy(seed: &Api) -> Result<()> {
    eventually(async || (!seed.has(COPY).await?).then_some(()).context("it is still there")).await
}

#[tokio::test]
async fn the_copies_follow_the_secret_and_the_fleet() -> Result<()> {
    let mut fleet = TestFleet::start(1).await?;
    fleet.garden_api().apply(namespace("garden", "")).await?;
    let mut controller = Daemon::new(env!("CARGO_BIN_EXE_secret-copy"), "")?;
    controller
        .environment
        .push(("KUBECONFIG".into(), fleet.garden_kubeconfig().display().to_string()));
    controller
        .environment
        .push(("ADMIN".into(), controller.admin.address.to_string()));
    controller.start().await?;

    let data = set(&fleet, "token", "one").await?;
    fleet.add("late").await?;
    let first = fleet.cluster("seed-0")?.api().await?;
    let late = fleet.cluster("late")?.api().await?;
    await_copy(&first, &data).await?;
    await_copy(&late, &data).await?;
    assert_eq!(controller.admin_get("/readyz").await?.0, 200);

    // A seed is down while the Secret changes, and its key too.
    fleet.fault("late", Fault::Refuse)?;
    let data = set(&fleet, "other-key", "two").await?;
    await_copy(&first, &data).await?;
    fleet.fault("late", Fault::None)?;
    await_copy(&late, &data).await?;

    // A repair after a rotation is made by the new user.
    fleet.rotate("late").await?;
    eventually(async || {
        (controller.seed("late").await?["connections"] == 2)
            .then_some(())
            .context("the old")
    })
    .await?;
    late.delete(COPY).await?;
    await_copy(&late, &data).await?;
    eventually(async || fleet.cluster("late")?.writes("late-rotated")?.pop().context("no write")).await?;

    // A restart neither cleans up nor writes.
    controller.await_settled("seed-0").await?;
    controller.stop().await?;
    controller.start().await?;
    controller.await_settled("seed-0").await?;
    controller.await_settled("late").await?;
    assert_eq!(fleet.cluster("seed-0")?.writes("seed-0")?.len(), 2);

    fleet.remove("late").await?;
    await_no_copy(&late).await?;
    assert!(controller.metric("secret_copy_seeds_left_total").await? > 0.0);
    let watches = fleet.garden_cluster().requests("controller")?;
    let watches = watches
        .iter()
        .filter(|request| request.verb == "watch" && request.uri.contains("/garden/secrets"));
    ensure!(watches.count() == 2, "each run has one watch on the garden");

    // The Secret is deleted while the controller is down.
    controller.stop().await?;
    fleet.garden_api().delete(ORIGINAL).await?;
    controller.start().await?;
    await_no_copy(&first).await
}
