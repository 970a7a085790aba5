//! What `Target::apply` sends, and when it sends nothing.

use std::sync::Arc;

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, ResourceQuota},
    networking::v1::NetworkPolicy,
};
use kube::Resource;
use seedlet::{
    Seedlet, Worker,
    client_map::{ClientSettings, Query, WriteGate},
    controller::{Controller, Mode, Next, SeedObjects},
    supervisor::{Status, status::WorkerStatus},
};
use seedlet_testbed::TestFleet;
use serde::{Serialize, de::DeserializeOwned};

use crate::setup::*;

const POLICY: &str = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies/child";
const MAP: &str = "/api/v1/namespaces/default/configmaps/child";

/// One seed. Each ConfigMap in its namespace `orders` holds an object, which the controller `maker` applies.
pub struct Bench {
    fleet: TestFleet,
    pub seed: Api,
}

impl Bench {
    pub async fn start() -> Result<Self> {
        let fleet = TestFleet::start(1).await?;
        let seed = fleet.cluster("seed-0")?.api().await?;
        seed.apply(namespace("orders", "")).await?;
        Ok(Self { fleet, seed })
    }

    pub async fn order(&self, key: &str, child: &Value) -> Result<String> {
        let data = json!({"data": {"child": child.to_string()}});
        self.seed
            .apply(object("v1", "ConfigMap", &format!("orders/{key}"), data))
            .await
    }

    pub async fn run(
        &self,
        program: Seedlet,
        controller: impl Worker,
        story: impl AsyncFnOnce(&Status) -> Result<()>,
    ) -> Result<()> {
        let program = program.source(self.fleet.source()).worker(controller);
        let status = program.status();
        Box::pin(program.run_until(story(&status))).await
    }

    /// How many were no dry run.
    pub fn writes(&self) -> Result<usize> {
        let all = self.fleet.cluster("seed-0")?.writes("seed-0")?;
        Ok(all.iter().filter(|write| !write.uri.contains("dryRun")).count())
    }

    async fn await_object(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(async || {
            let found = self.seed.get(path).await?;
            ensure!(holds(&found), "{found}");
            Ok(found)
        })
        .await
    }
}

pub fn maker<C>(mode: Mode) -> impl Worker
where
    C: Resource<DynamicType = ()> + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let orders = SeedObjects::<ConfigMap>::watch(Query::of::<ConfigMap>().namespace("orders"));
    let children = SeedObjects::<C>::watch(Query::of::<C>().namespace("default"));
    Controller::new("maker")
        .mode(mode)
        .for_each(&orders)
        .owns(&children)
        .on_leave(async |target| target.delete_all::<C>().await)
        .reconcile(move |request, target| {
            let order = orders.get(&request.seed, &request.key);
            async move {
                if let Some(order) = order.known()?.map(Arc::unwrap_or_clone) {
                    let child: C = serde_json::from_str(&order.data.unwrap_or_default()["child"])?;
                    target.apply(&child).await?;
                }
                Ok(Next::OnChange)
            }
        })
}

/// Waits until it has reconciled at least this often, and has nothing left to do.
pub async fn await_rest(status: &Status, reconciles: u64) -> Result<WorkerStatus> {
    eventually(async || {
        let worker = status.seed("seed-0").and_then(|seed| seed.status().workers.pop());
        let worker = worker.context("there is no worker")?;
        ensure!(worker.report.settled && worker.reconciles >= reconciles, "{worker:?}");
        Ok(worker)
    })
    .await
}

fn read_only() -> Seedlet {
    let mut settings = ClientSettings::default();
    settings.write_gate = WriteGate::new_closed();
    Seedlet::new(settings)
}

fn map(text: &str) -> Value {
    object("v1", "ConfigMap", "default/child", json!({"data": {"text": text}}))
}

pub fn policy() -> Value {
    let rule = json!({"from": [{"podSelector": {"matchLabels": {"app": "cart"}}}], "ports": [{"port": 80}]});
    let spec = json!({"spec": {"podSelector": {}, "ingress": [rule]}});
    object("networking.k8s.io/v1", "NetworkPolicy", "default/child", spec)
}

#[tokio::test]
async fn two_keys_that_want_the_same_object_write_it_once_and_each_can_repair_it() -> Result<()> {
    let bench = Bench::start().await?;
    let story = async |status: &Status| {
        let first = bench.order("first", &map("same")).await?;
        bench.await_object(MAP, |_| true).await?;
        let before = await_rest(status, 2).await?.reconciles;
        bench.order("second", &map("same")).await?;
        let before = await_rest(status, before + 1).await?.reconciles;
        assert_eq!(bench.writes()?, 1);

        bench.seed.delete(&first).await?;
        await_rest(status, before + 1).await?;
        bench.seed.delete(MAP).await?;
        bench.await_object(MAP, |_| true).await.map(drop)
    };
    bench
        .run(Seedlet::default(), maker::<ConfigMap>(Mode::Write), story)
        .await
}

#[tokio::test]
async fn two_keys_that_want_different_things_are_slowed_and_reported() -> Result<()> {
    let bench = Bench::start().await?;
    bench.order("first", &map("one")).await?;
    bench.order("second", &map("two")).await?;
    let story = async |status: &Status| {
        let says = || Some(status.seed("seed-0")?.phase().1);
        until(|| says().is_some_and(|reason| reason.contains("keeps undoing"))).await
    };
    bench
        .run(Seedlet::default(), maker::<ConfigMap>(Mode::Write), story)
        .await
}

#[tokio::test]
async fn an_addition_to_what_we_own_whole_is_seen_and_repaired() -> Result<()> {
    let bench = Bench::start().await?;
    bench.order("policy", &policy()).await?;
    let mut opened = policy();
    opened["spec"]["ingress"][0]["from"][0]["namespaceSelector"] = json!({});
    let narrowed = json!({"spec": {"podSelector": {"matchLabels": {"nobody": "at-all"}}}});
    let story = async |status: &Status| {
        let made = bench.await_object(POLICY, |_| true).await?;
        for change in [&opened, &narrowed] {
            bench.seed.patch(POLICY, json!({"spec": change["spec"]})).await?;
            bench.await_object(POLICY, |now| now["spec"] == made["spec"]).await?;
        }
        let before = await_rest(status, 1).await?.reconciles;
        let label = json!({"metadata": {"labels": {"added-by": "someone"}}});
        bench.seed.patch(POLICY, label).await?;
        await_rest(status, before + 1).await?;
        assert_eq!(bench.writes()?, 3);
        Ok(())
    };
    let controller = maker::<NetworkPolicy>;
    bench.run(Seedlet::default(), controller(Mode::Write), story).await?;

    bench.seed.patch(POLICY, json!({"spec": opened["spec"]})).await?;
    for program in [Seedlet::default(), read_only()] {
        let story = async |status: &Status| {
            let differences = await_rest(status, 1).await?.report.differences;
            assert_has(&json!(differences).to_string(), &["spec.ingress"]);
            Ok(())
        };
        bench.run(program, controller(Mode::Observe), story).await?;
    }
    assert_eq!(bench.writes()?, 3);
    Ok(())
}

#[tokio::test]
async fn what_the_server_stores_in_other_words_is_no_difference() -> Result<()> {
    let bench = Bench::start().await?;
    let quota = |cpu: &str| {
        let hard = json!({"cpu": cpu, "memory": "1024Mi", "pods": "1e3"});
        object(
            "v1",
            "ResourceQuota",
            "default/child",
            json!({"spec": {"hard": hard, "scopes": []}}),
        )
    };
    bench.order("quota", &quota("0.5")).await?;
    let differs = async |program: Seedlet, mode: Mode, wanted: bool| {
        let story = async |status: &Status| {
            let differences = await_rest(status, 1).await?.report.differences;
            ensure!(differences.is_empty() != wanted, "{differences:?}");
            Ok(())
        };
        bench.run(program, maker::<ResourceQuota>(mode), story).await
    };
    differs(Seedlet::default(), Mode::Write, false).await?;
    differs(Seedlet::default(), Mode::Write, false).await?;
    differs(Seedlet::default(), Mode::Observe, false).await?;
    differs(read_only(), Mode::Write, false).await?;
    bench.order("quota", &quota("0.6")).await?;
    differs(Seedlet::default(), Mode::Observe, true).await?;
    differs(read_only(), Mode::Write, true).await?;
    assert_eq!(bench.writes()?, 1);
    Ok(())
}

#[tokio::test]
async fn a_copy_names_nothing_of_its_own_cluster_and_an_owner_on_the_seed_stays() -> Result<()> {
    let bench = Bench::start().await?;
    let garden = bench.fleet.garden_api();
    let reference = async |api: &Api| {
        let owner = api.apply(object("v1", "Secret", "default/owner", json!({}))).await?;
        let uid = api.get(&owner).await?["metadata"]["uid"].take();
        anyhow::Ok(json!({"apiVersion": "v1", "kind": "Secret", "name": "owner", "uid": uid}))
    };
    let foreign = reference(garden).await?;
    let local = reference(&bench.seed).await?;
    let unserved = json!({"apiVersion": "core.gardener.cloud/v1beta1", "kind": "Shoot", "name": "x", "uid": "1"});
    let metadata = |owners: Value| json!({"metadata": {"ownerReferences": owners, "finalizers": ["example.com/keep"]}});
    garden
        .apply(with(map("copy"), metadata(json!([foreign, unserved]))))
        .await?;
    let story = async |_: &Status| {
        bench.order("child", &garden.get(MAP).await?).await?;
        let copy = bench.await_object(MAP, |_| true).await?;
        assert!(copy["metadata"]["ownerReferences"].is_null(), "{copy}");
        assert!(copy["metadata"]["finalizers"].is_null(), "{copy}");

        let by_hand = with(map("by hand"), metadata(json!([foreign, local])));
        bench.order("child", &by_hand).await?;
        let by_hand = bench.await_object(MAP, |now| now["data"]["text"] == "by hand").await?;
        assert_eq!(by_hand["metadata"]["ownerReferences"], json!([local]));
        assert!(by_hand["metadata"]["finalizers"].is_null(), "{by_hand}");

        let own = with(map("own"), metadata(json!([local])));
        bench.order("child", &own).await?;
        let own = bench.await_object(MAP, |now| now["data"]["text"] == "own").await?;
        assert_eq!(own["metadata"]["ownerReferences"], json!([local]));
        assert_eq!(own["metadata"]["finalizers"], json!(["example.com/keep"]));
        Ok(())
    };
    bench
        .run(Seedlet::default(), maker::<ConfigMap>(Mode::Write), story)
        .await
}

#[tokio::test]
async fn a_change_to_an_immutable_field_waits_for_a_person_or_for_other_input() -> Result<()> {
    const JOB: &str = "/apis/batch/v1/namespaces/default/jobs/child";
    let bench = Bench::start().await?;
    let job = |image: &str| {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
        object(
            "batch/v1",
            "Job",
            "default/child",
            json!({"spec": {"template": {"spec": pod}}}),
        )
    };
    let story = async |status: &Status| {
        let await_reason = async |holds: fn(&str) -> bool| until(|| holds(&status.seeds()[0].phase().1)).await;
        let needs_a_person: fn(&str) -> bool = |reason| reason.contains("a person") && !reason.contains("second");
        bench.order("job", &job("first")).await?;
        bench.await_object(JOB, |_| true).await?;
        bench.order("job", &job("second")).await?;
        await_reason(needs_a_person).await?;
        let before = await_rest(status, 1).await?.reconciles;
        let busy = json!({"status": {"active": 1}});
        bench.seed.patch(&format!("{JOB}/status"), busy).await?;
        await_rest(status, before + 1).await?;
        assert_eq!(bench.writes()?, 2);

        bench.order("job", &job("first")).await?;
        await_reason(str::is_empty).await?;
        bench.order("job", &job("second")).await?;
        await_reason(needs_a_person).await?;
        let delete = http::Request::delete(format!("{JOB}?propagationPolicy=Background"));
        bench.seed.answer(delete, []).await?;
        let image = "/spec/template/spec/containers/0/image";
        bench
            .await_object(JOB, |now| now.pointer(image) == Some(&json!("second")))
            .await?;
        await_reason(str::is_empty).await
    };
    bench.run(Seedlet::default(), maker::<Job>(Mode::Write), story).await
}

#[tokio::test]
async fn an_object_without_its_label_is_still_ours() -> Result<()> {
    let bench = Bench::start().await?;
    let unlabel = json!({"metadata": {"labels": null}});
    let order = bench.order("child", &map("one")).await?;
    // Applied under the controller's name, but not by it.
    let namesake = "/api/v1/namespaces/default/configmaps/namesake";
    let apply = http::Request::patch(format!("{namesake}?fieldManager=maker"));
    let apply = apply.header("content-type", "application/apply-patch+yaml");
    let body = with(map(""), json!({"metadata": {"name": "namesake"}}));
    bench.seed.answer(apply, body.to_string()).await?;
    let story = async |status: &Status| {
        bench.await_object(MAP, |_| true).await?;
        bench.seed.patch(MAP, unlabel.clone()).await?;
        let is_labelled = |now: &Value| now["metadata"]["labels"]["seedlet.dev/controller"] == "maker";
        bench.await_object(MAP, is_labelled).await?;
        await_rest(status, 1).await.map(drop)
    };
    bench
        .run(Seedlet::default(), maker::<ConfigMap>(Mode::Write), story)
        .await?;

    bench.seed.delete(&order).await?;
    bench.seed.patch(MAP, unlabel).await?;
    let story = async |status: &Status| {
        // Only the child can name the key now.
        await_rest(status, 1).await?;
        bench.fleet.remove("seed-0").await?;
        eventually(async || (!bench.seed.has(MAP).await?).then_some(()).context("it is still there")).await
    };
    bench
        .run(Seedlet::default(), maker::<ConfigMap>(Mode::Write), story)
        .await?;
    assert!(bench.seed.has(namesake).await?);
    Ok(())
}

#[tokio::test]
async fn the_plain_client_of_an_observer_cannot_write() -> Result<()> {
    let bench = Bench::start().await?;
    bench.order("any", &map("")).await?;
    let orders = SeedObjects::<ConfigMap>::watch(Query::of::<ConfigMap>().namespace("orders"));
    let careless = Controller::new("careless")
        .mode(Mode::Observe)
        .for_each(&orders)
        .reconcile(async |request, target| {
            let orders = kube::Api::<ConfigMap>::namespaced(target.client(), "orders");
            orders.get(&request.key.name).await?;
            orders
                .delete(&request.key.name, &kube::api::DeleteParams::default())
                .await?;
            Ok(Next::OnChange)
        });
    let story = async |status: &Status| {
        assert_has(
            &await_rest(status, 1).await?.report.problems.concat(),
            &["refused to send DELETE"],
        );
        Ok(())
    };
    bench.run(Seedlet::default(), careless, story).await?;
    assert_eq!(bench.writes()?, 0);
    Ok(())
}

/// Without its owner, nothing would ever collect it.
#[tokio::test]
async fn a_child_keeps_an_owner_that_is_deleted_during_the_reconciliation() -> Result<()> {
    let bench = Bench::start().await?;
    bench.order("parent", &Value::Null).await?;
    let parents = SeedObjects::<ConfigMap>::watch(
        Query::of::<ConfigMap>()
            .namespace("orders")
            .fields("metadata.name=parent"),
    );
    let seed = bench.seed.clone();
    let controller = Controller::new("maker")
        .for_each(&parents)
        .reconcile(move |request, target| {
            let parent = parents.get(&request.seed, &request.key);
            let seed = seed.clone();
            async move {
                if let Some(parent) = parent.known()? {
                    seed.delete("/api/v1/namespaces/orders/configmaps/parent").await?;
                    let owners = json!({"metadata": {"ownerReferences": [parent.controller_owner_ref(&())]}});
                    let child: ConfigMap = serde_json::from_value(object("v1", "ConfigMap", "orders/child", owners))?;
                    target.apply(&child).await?;
                }
                Ok(Next::OnChange)
            }
        });
    let story = async |_: &Status| {
        let child = bench
            .await_object("/api/v1/namespaces/orders/configmaps/child", |_| true)
            .await?;
        assert_eq!(child["metadata"]["ownerReferences"][0]["name"], "parent");
        Ok(())
    };
    bench.run(Seedlet::default(), controller, story).await
}
