//! Copies the garden's ConfigMap `garden/announcement` to `default/announcement` on every seed, and keeps it so.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
    runtime::{Controller, controller::Action, reflector::ObjectRef, watcher},
};
use seedlet::{
    Context, Seedlet, Worker,
    client_map::provider::DynProvider,
    coordination::LeaseSettings,
    sources::{Gardener, Scope},
};

const NAME: &str = "announcement";

struct FanOut(kube::Client);

impl Worker for FanOut {
    fn name(&self) -> &'static str {
        "fan_out"
    }

    async fn run(&self, context: Context) -> anyhow::Result<()> {
        let originals = Api::namespaced(self.0.clone(), "garden");
        let copies = Api::namespaced(context.client(), "default");
        let by_name = watcher::Config::default().fields(&format!("metadata.name={NAME}"));
        Controller::new(originals, by_name.clone())
            .watches(copies.clone(), by_name, |_| Some(ObjectRef::new(NAME).within("garden")))
            .graceful_shutdown_on(context.cancelled())
            .run(
                copy,
                |_, _, _| Action::requeue(Duration::from_secs(5)),
                Arc::new(copies),
            )
            .for_each(async |outcome| context.count(outcome.err().map(|_| "other")))
            .await;
        Ok(())
    }
}

async fn copy(original: Arc<ConfigMap>, copies: Arc<Api<ConfigMap>>) -> kube::Result<Action> {
    let mut copy = ConfigMap {
        data: original.data.clone(),
        ..ConfigMap::default()
    };
    copy.metadata.name = Some(NAME.into());
    copies
        .patch(NAME, &PatchParams::apply("fan-out").force(), &Patch::Apply(copy))
        .await?;
    Ok(Action::await_change())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let seedlet = Seedlet::default();
    let garden = seedlet.connect(DynProvider::from_env());
    seedlet
        .source(Gardener::new(Scope::new(garden.clone())))
        .worker(FanOut(garden.client().clone()))
        .leader_election(&garden, LeaseSettings::new("garden", "fan-out"))
        .run()
        .await
}
