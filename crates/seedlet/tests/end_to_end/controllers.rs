//! The controller library, in this process.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use k8s_openapi::api::core::v1::{ConfigMap, ResourceQuota};
use seedlet::{
    client_map::{ObjectKey, Query},
    controller::{Controller, GardenObjects, Mode, Next, Request, SeedObjects, Target},
    supervisor::status::WorkerState,
};
use seedlet_testbed::TestFleet;
use tokio::sync::Notify;

use crate::setup::*;

fn config_map(name: &str, text: &str) -> Value {
    object(
        "v1",
        "ConfigMap",
        &format!("default/{name}"),
        json!({"data": {"text": text}}),
    )
}

fn maps() -> Query {
    Query::of::<ConfigMap>().namespace("default")
}

async fn await_text(api: &Api, name: &str, wanted: &str) -> Result<()> {
    let path = format!("/api/v1/namespaces/default/configmaps/{name}");
    eventually(async || {
        (api.get(&path).await?["data"]["text"] == wanted)
            .then_some(())
            .context("it differs")
    })
    .await
}

/// The dead seed hangs in a reconcile, and there is one slot more than it can take.
#[tokio::test]
async fn one_dead_seed_among_a_hundred_holds_up_no_other() -> Result<()> {
    let mut fleet = TestFleet::start(1).await?;
    for number in 1..100 {
        fleet.add_twin(&format!("seed-{number}"), "seed-0").await?;
    }
    let originals = GardenObjects::<ConfigMap>::watch(&fleet.garden(), maps());
    let copy = async |originals: GardenObjects<ConfigMap>, request: Request, target: Target| {
        let original = originals.get(&request.key).known()?.context("it is gone")?;
        let mut copy = ConfigMap {
            data: original.data.clone(),
            ..ConfigMap::default()
        };
        copy.metadata.namespace = Some("default".into());
        copy.metadata.name = Some(request.seed);
        target.apply(&copy).await.map(|()| Next::OnChange)
    };
    let controller = Controller::new("copy")
        .watches_garden(&originals, |_, _| vec![ObjectKey::new("default", "original")])
        .concurrency(1, 2)
        .reconcile(move |request, target| copy(originals.clone(), request, target));
    // Nothing may depend on the dead seed's timing out.
    let mut settings = seedlet::client_map::ClientSettings::default();
    settings.silence_timeout = std::time::Duration::from_secs(3600);
    settings.request_timeout = settings.silence_timeout;
    let program = seedlet::Seedlet::new(settings)
        .source(fleet.source())
        .worker(controller);

    let story = async {
        let seed = fleet.cluster("seed-0")?.api().await?;
        fleet.garden_api().apply(config_map("original", "one")).await?;
        await_text(&seed, "seed-7", "one").await?;
        fleet.fault("seed-7", Fault::Silence)?;
        fleet.garden_api().apply(config_map("original", "two")).await?;
        for number in (0..100).filter(|number| *number != 7) {
            await_text(&seed, &format!("seed-{number}"), "two").await?;
        }
        fleet.fault("seed-7", Fault::None)?;
        await_text(&seed, "seed-7", "two").await
    };
    program.run_until(story).await
}

/// For each ConfigMap a ResourceQuota, whose `0.5` the server stores as `500m`.
fn quotas(mode: Mode) -> impl seedlet::Worker {
    let parents = SeedObjects::<ConfigMap>::watch(maps());
    let children = SeedObjects::<ResourceQuota>::watch(Query::of::<ResourceQuota>());
    Controller::new("quotas")
        .mode(mode)
        .for_each(&parents)
        .owns(&children)
        .reconcile(move |request, target| {
            let parent = parents.get(&request.seed, &request.key);
            async move {
                if parent.known()?.is_none() {
                    return target
                        .delete::<ResourceQuota>(&request.key)
                        .await
                        .map(|()| Next::OnChange);
                }
                let quota = object(
                    "v1",
                    "ResourceQuota",
                    &request.key.to_string(),
                    json!({"spec": {"hard": {"cpu": "0.5"}}}),
                );
                target
                    .apply(&serde_json::from_value::<ResourceQuota>(quota)?)
                    .await
                    .map(|()| Next::OnChange)
            }
        })
}

#[tokio::test]
async fn writes_are_observed_spare_what_is_not_ours_and_are_limited_in_a_fight() -> Result<()> {
    let fleet = TestFleet::start(1).await?;
    let cluster = fleet.cluster("seed-0")?;
    let seed = cluster.api().await?;
    let quota = |name: &str| format!("/api/v1/namespaces/default/resourcequotas/{name}");
    seed.apply_all([config_map("own", ""), config_map("taken", "")]).await?;
    seed.apply(object("v1", "ResourceQuota", "default/taken", json!({})))
        .await?;
    let start = |mode| seedlet::Seedlet::default().source(fleet.source()).worker(quotas(mode));
    let await_report = async |status: &seedlet::supervisor::Status, part: &str| {
        let report = || Some(json!(status.seed("seed-0")?.status().workers[0]).to_string());
        until(|| report().is_some_and(|report| report.contains(part))).await
    };

    let observer = start(Mode::Observe);
    let status = observer.status();
    observer
        .run_until(await_report(&status, "ResourceQuota default/own"))
        .await?;
    assert!(cluster.writes("seed-0")?.is_empty());

    let writer = start(Mode::Write);
    let status = writer.status();
    let story = async {
        await_report(&status, "the ResourceQuota default/taken exists, and is not ours").await?;
        eventually(async || seed.get(&quota("own")).await).await?;
        seed.delete("/api/v1/namespaces/default/configmaps/taken").await?;
        until(|| status.seeds()[0].status().workers[0].problems().next().is_none()).await?;
        assert!(seed.has(&quota("taken")).await?);
        assert_eq!(cluster.writes("seed-0")?.len(), 1);

        for _ in 0..6 {
            eventually(async || seed.delete(&quota("own")).await).await?;
        }
        await_report(&status, "another writer keeps undoing our change").await
    };
    writer.run_until(story).await
}

/// The program is told to stop as soon as the clean-up has begun.
#[tokio::test]
async fn a_clean_up_deletes_all_that_is_ours_and_outlasts_a_shutdown() -> Result<()> {
    let fleet = TestFleet::start(1).await?;
    let seed = fleet.cluster("seed-0")?.api().await?;
    let marked = |name: &str, controller: &str| {
        let mut map = config_map(name, "");
        map["metadata"]["labels"] = json!({"seedlet.dev/controller": controller});
        map
    };
    seed.load((0..20).map(|number| marked(&format!("ours-{number}"), "tidy")))
        .await?;
    seed.apply_all([marked("theirs", "other"), config_map("unmarked", "")])
        .await?;

    let has_begun = Arc::new(Notify::new());
    let begin = has_begun.clone();
    let controller = Controller::new("tidy")
        .on_leave(move |target| {
            begin.notify_one();
            async move { target.delete_all::<ConfigMap>().await }
        })
        .reconcile(async |_, _| Ok(Next::OnChange));
    let program = seedlet::Seedlet::default()
        .stop_timeout(std::time::Duration::from_secs(60))
        .source(fleet.source())
        .worker(controller);
    let status = program.status();
    let story = async {
        let state = || Some(status.seed("seed-0")?.status().workers[0].state);
        until(|| state() == Some(WorkerState::Running)).await?;
        fleet.remove("seed-0").await?;
        has_begun.notified().await;
        anyhow::Ok(())
    };
    program.run_until(story).await?;

    let left = seed.get("/api/v1/namespaces/default/configmaps").await?;
    let items = left["items"].as_array().context("no items")?;
    let names: Vec<_> = items.iter().map(|map| &map["metadata"]["name"]).collect();
    assert_eq!(names, ["theirs", "unmarked"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_task_is_restarted_after_a_failure_and_stopped_at_the_end() -> Result<()> {
    let stops = Arc::<AtomicUsize>::default();
    let counted = stops.clone();
    let program = seedlet::Seedlet::default()
        .source(Vec::new())
        .task("flaky", move |fleet| {
            let stops = counted.clone();
            async move {
                fleet.status().synced().await;
                ensure!(fleet.status().tasks()[0].restarts == 2, "not yet");
                fleet.cancelled().await;
                stops.fetch_add(1, Relaxed);
                Ok(())
            }
        });
    let status = program.status();
    let is_steady = |status: &seedlet::supervisor::Status| {
        status
            .tasks()
            .pop()
            .filter(|task| task.restarts == 2 && task.state == WorkerState::Running)
    };
    program.run_until(status.wait_for(is_steady)).await;
    assert_eq!(
        (stops.load(Relaxed), status.tasks()[0].state),
        (1, WorkerState::Standby)
    );
    Ok(())
}
