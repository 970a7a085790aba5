//! Warning Events. They explain a finding, and by themselves make none.

use crate::{
    fleet::text,
    problems::{
        cluster::Cluster,
        facts::{Event, Fact, Finding},
        object::{Object, time},
    },
};

pub fn observe(object: &Object) -> Vec<Fact> {
    let about = |field: &str| text(&object.involved[field]).into();
    let times = [
        &object.series["lastObservedTime"],
        &object.last_timestamp,
        &object.event_time,
    ];
    let event = Event {
        kind: about("kind"),
        namespace: about("namespace"),
        name: about("name"),
        uid: about("uid"),
        at: times.into_iter().find_map(time).or(object.created()),
        reason: text(&object.reason).into(),
        message: text(&object.message).into(),
    };
    vec![Fact::Event(event.into())]
}

#[expect(clippy::ptr_arg, reason = "all links have one signature")]
pub fn link(cluster: &Cluster, findings: &mut Vec<Finding>) {
    for finding in findings.iter_mut() {
        let latest = cluster.event(&finding.subject, |_| true);
        finding.event = latest.map(|event| (event.at, format!("{}: {}", event.reason, event.message)));
    }
}
