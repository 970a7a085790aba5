//! Caches the Pods of every context in your kubeconfig, and prints how many each runs whenever that changes.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use seedlet::{
    Seedlet,
    fleet_store::{Rule, Selection, Store, StoreSettings},
    sources::Contexts,
};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let store = Store::new(StoreSettings::default());
    store.cache().set([Rule::new("pods")]);
    let seedlet = Seedlet::default().source(Contexts::from_env()?).worker(store.worker());
    tokio::spawn(report(store));
    seedlet.run().await
}

async fn report(store: Store) {
    let is_running = |pod: Pod| {
        pod.status
            .and_then(|status| status.phase)
            .is_some_and(|phase| phase == "Running")
    };
    let running = Selection::default().filter(move |object| object.decode().is_ok_and(is_running));
    let mut last = BTreeMap::new();
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let Some(pods) = store.collection("pods") else { continue };
        let mut counts = BTreeMap::<String, usize>::new();
        for pod in pods.list(&running) {
            *counts.entry(pod.seed().into()).or_default() += 1;
        }
        if counts != last {
            println!("{counts:?}");
            store.gaps(&pods, &running).iter().for_each(|gap| eprintln!("{gap}"));
            last = counts;
        }
    }
}
