//! The latest Warning Event about each object that has a finding.

use std::collections::HashMap;

use seedlet_client_map::discovery::Served;
use serde_json::Value;

use crate::{
    fleet::{Fleet, List, seed_of, text},
    problems::{Cause, grouping::Finding, rules::time},
};

pub async fn attach(fleet: &Fleet, findings: &mut [Finding]) {
    let Served::Yes(events) = fleet.catalog.find("", None, "events") else {
        return;
    };
    let mut by_object = HashMap::new();
    for finding in findings
        .iter_mut()
        .filter(|finding| finding.symptom.cause != Cause::SeedUnreachable)
    {
        let object = &finding.object;
        let namespace = object.namespace.as_deref().unwrap_or_default();
        by_object.insert([&object.seed, &object.kind, namespace, &object.name].join("/"), finding);
    }
    if by_object.is_empty() {
        return;
    }
    let look = |event: Value| {
        let about = &event["involvedObject"];
        let key = [
            seed_of(&event),
            text(&about["kind"]),
            text(&about["namespace"]),
            text(&about["name"]),
        ]
        .join("/");
        let Some(finding) = by_object.get_mut(&key) else { return };
        // Another uid is an earlier object of the name. A kubelet gives its Node's name for the uid.
        if !["", &finding.uid, &finding.object.name].contains(&text(&about["uid"])) {
            return;
        }
        let times = [
            &event["series"]["lastObservedTime"],
            &event["lastTimestamp"],
            &event["eventTime"],
            &event["metadata"]["creationTimestamp"],
        ];
        let at = times.into_iter().find_map(time);
        if finding.event.as_ref().is_none_or(|(latest, _)| *latest <= at) {
            finding.event = Some((at, format!("{}: {}", text(&event["reason"]), text(&event["message"]))));
        }
    };
    // The findings stand without their Events.
    let _ = fleet
        .objects(
            &List {
                is_aside: true,
                is_one_off: true,
                ..List::of(events).fields("type=Warning")
            },
            look,
        )
        .await;
}
