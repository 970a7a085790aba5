//! Kubernetes Events on a Seed when trouble begins, changes or ends. A start that goes well writes none.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use seedlet::{
    client_map::{Link, WriteGate, describe},
    coordination::LeaseSettings,
    gardener::Seed,
    supervisor::{Status, status::Phase},
};

/// Kubernetes keeps the Events of cluster-scoped objects here.
pub const NAMESPACE: &str = "default";
/// A phase counts once it has been seen twice, this far apart. That bounds the Events of a seed that flaps.
const INTERVAL: Duration = Duration::from_secs(2);

pub async fn publish(status: Status, garden: Link, gate: WriteGate, lease: LeaseSettings) -> Infallible {
    let api = Api::<Event>::namespaced(garden.client().clone(), NAMESPACE);
    // By uid: the phase at the last look, and the one that the latest Event tells.
    let mut known = HashMap::<String, (Phase, Phase)>::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let before = std::mem::take(&mut known);
        for handle in status.seeds().iter().filter(|seed| lease.covers(seed.name())) {
            let description = handle.description();
            let (phase, reason) = handle.phase();
            let Some(seed) = description.payload::<Seed>() else {
                continue;
            };
            let (last, mut told) = before
                .get(description.uid())
                .copied()
                .unwrap_or((Phase::Running, Phase::Running));
            let is_news = phase == last && phase != told && gate.is_open();
            if is_news && matches!(phase, Phase::Unreachable | Phase::Degraded | Phase::Running) {
                told = phase;
                if let Err(error) = api.create(&PostParams::default(), &event(seed, phase, &reason)).await {
                    tracing::warn!(seed = handle.name(), error = describe(&error), "cannot write an Event");
                }
            }
            known.insert(description.uid().into(), (phase, told));
        }
    }
}

fn event(seed: &Seed, phase: Phase, reason: &str) -> Event {
    let resource = Seed::resource();
    let now = Some(Time(jiff::Timestamp::now()));
    let is_well = phase == Phase::Running;
    Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", seed.metadata.name)),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some(resource.api_version),
            kind: Some(resource.kind),
            name: Some(seed.metadata.name.clone()),
            uid: Some(seed.metadata.uid.clone()),
            ..ObjectReference::default()
        },
        type_: Some(if is_well { "Normal" } else { "Warning" }.into()),
        reason: Some(phase.to_string()),
        message: Some(
            if is_well {
                "All workers are running again"
            } else {
                reason
            }
            .into(),
        ),
        source: Some(EventSource {
            component: Some("seedlet".into()),
            host: None,
        }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        count: Some(1),
        ..Event::default()
    }
}
