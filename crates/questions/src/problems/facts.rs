//! What the rules keep of the objects. None of it depends on the time at which it was read.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Cause, Severity,
    object::{explanation, time},
    rules::{claims, control_plane, disruption, jobs, pods, references::Reference, services, webhooks, workloads},
};
use crate::fleet::text;

pub enum Fact {
    /// What an object shows by itself.
    Symptom(Arc<Subject>, Symptom),
    /// That an object of this name is there, for those that refer to it.
    Exists(String),
    Pod(Box<pods::Pod>),
    Workload(Box<workloads::Workload>),
    Service(Box<services::Service>),
    Route(Arc<Subject>, Vec<Reference>),
    Webhook(Box<webhooks::Webhook>),
    Claim(Box<claims::Claim>),
    /// The name of a StorageClass that binds only once a Pod needs the claim.
    BindsLate(String),
    Budget(Box<disruption::Budget>),
    /// The name of a Node.
    Cordoned(String),
    CronJob(Box<jobs::CronJob>),
    /// A Job has succeeded, at this time.
    Success(Arc<Subject>, Option<Timestamp>),
    Lease(Box<control_plane::Lease>),
    /// That the first follows from the second, if the second has a problem.
    DependsOn(Key, Key),
    Event(Box<Event>),
    /// An object of a kind that was asked for says nothing of its health.
    Unjudged,
}

/// One object of one seed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// As kubectl knows it: `pods`, or `deployments.apps`.
    pub resource: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

#[derive(Debug)]
pub struct Subject {
    pub key: Key,
    pub kind: String,
    pub uid: String,
    /// Such as `Deployment/cart`.
    pub owner: String,
    pub is_selected: bool,
}

#[derive(Clone, Debug)]
pub struct Symptom {
    pub cause: Cause,
    pub severity: Severity,
    pub reason: String,
    pub since: Option<Timestamp>,
    pub onset: Onset,
    /// When it is no longer news.
    pub until: Option<Timestamp>,
}

/// When a symptom becomes a problem.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Onset {
    /// Once it has lasted for this many grace periods.
    Graces(u32),
    /// A grace period after this time.
    GraceFrom(Timestamp),
    At(Timestamp),
}

/// A Warning Event.
pub struct Event {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub at: Option<Timestamp>,
    pub reason: String,
    pub message: String,
}

/// A symptom on its way to an entry.
#[derive(Clone, Debug)]
pub struct Finding {
    /// By which its effects know it. That of the subject, unless the cause is no object that can be shown.
    pub key: Key,
    pub owner: String,
    pub subject: Arc<Subject>,
    pub symptom: Symptom,
    pub because: Option<Key>,
    /// How many Pods of its workload are ready, and how many it wants.
    pub impact: Option<(u64, u64)>,
    pub event: Option<(Option<Timestamp>, String)>,
}

impl Key {
    pub fn new(resource: &str, namespace: &str, name: &str) -> Self {
        Self {
            resource: resource.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

impl Symptom {
    /// A warning, at once.
    pub fn new(cause: Cause, since: Option<Timestamp>, reason: impl Into<String>) -> Self {
        Self {
            cause,
            severity: Severity::Warning,
            reason: reason.into(),
            since,
            onset: Onset::Graces(0),
            until: None,
        }
    }

    pub fn of_condition(cause: Cause, condition: &Value) -> Self {
        let mut reason = explanation(condition);
        if reason.is_empty() {
            reason = format!("{}={}", text(&condition["type"]), text(&condition["status"]));
        }
        Self::new(cause, time(&condition["lastTransitionTime"]), reason)
    }

    pub fn critical(self) -> Self {
        self.critical_if(true)
    }

    pub fn critical_if(self, is_an_outage: bool) -> Self {
        let severity = if is_an_outage {
            Severity::Critical
        } else {
            self.severity
        };
        Self { severity, ..self }
    }

    /// It is routine for a while.
    pub fn after_grace(self) -> Self {
        self.after_graces(1)
    }

    pub fn after_graces(self, count: u32) -> Self {
        let onset = Onset::Graces(count);
        Self { onset, ..self }
    }

    pub fn after_grace_from(self, time: Timestamp) -> Self {
        let onset = Onset::GraceFrom(time);
        Self { onset, ..self }
    }

    /// For an object that does not say when it began.
    pub fn or_since(self, since: Option<Timestamp>) -> Self {
        let since = self.since.or(since);
        Self { since, ..self }
    }
}

impl Finding {
    pub fn new(subject: &Arc<Subject>, symptom: Symptom) -> Self {
        Self {
            key: subject.key.clone(),
            owner: subject.owner.clone(),
            subject: subject.clone(),
            symptom,
            because: None,
            impact: None,
            event: None,
        }
    }

    /// For a cause that is known only through `witness`, which is then the object to look at.
    pub fn seen_by(witness: &Arc<Subject>, kind: &str, key: Key, symptom: Symptom) -> Self {
        Self {
            owner: format!("{kind}/{}", key.name),
            key,
            ..Self::new(witness, symptom)
        }
    }

    pub fn because(self, because: Option<Key>) -> Self {
        Self { because, ..self }
    }
}
