//! The words of a name, however it is spelled: `NotReady`, `HEALTH_ERR`, `example.com/app-ready`.

use heck::ToSnakeCase;

const FAILURES: [&str; 42] = [
    "aborted",
    "broken",
    "conflicted",
    "corrupt",
    "corrupted",
    "crash",
    "crashed",
    "critical",
    "degraded",
    "denied",
    "err",
    "error",
    "errored",
    "errors",
    "exception",
    "fail",
    "failed",
    "failing",
    "failure",
    "failures",
    "fatal",
    "faulted",
    "forbidden",
    "inadmissible",
    "invalid",
    "lost",
    "missing",
    "misconfigured",
    "noncompliant",
    "rejected",
    "stalled",
    "stuck",
    "timedout",
    "timeout",
    "unauthorized",
    "unavailable",
    "unhealthy",
    "unreachable",
    "unrecoverable",
    "unresolved",
    "unschedulable",
    "unsupported",
];
const PROGRESS: [&str; 24] = [
    "applying",
    "bootstrapping",
    "building",
    "creating",
    "deleting",
    "deploying",
    "initializing",
    "installing",
    "issuing",
    "pending",
    "preparing",
    "processing",
    "progress",
    "progressing",
    "provisioning",
    "reconciling",
    "restarting",
    "rolling",
    "running",
    "scaling",
    "starting",
    "updating",
    "upgrading",
    "waiting",
];
/// What a thing should be.
const GOALS: [&str; 26] = [
    "accepted",
    "admitted",
    "applied",
    "attached",
    "available",
    "bound",
    "compliant",
    "configured",
    "connected",
    "deployed",
    "established",
    "health",
    "healthy",
    "installed",
    "programmed",
    "provisioned",
    "ready",
    "reconciled",
    "refs",
    "released",
    "scheduled",
    "succeeded",
    "success",
    "successful",
    "synced",
    "valid",
];
const NEGATIONS: [&str; 4] = ["no", "non", "not", "partially"];

pub struct Words(Vec<String>);

impl Words {
    pub fn of(name: &str) -> Self {
        let name = name.rsplit('/').next().unwrap_or(name);
        Self(name.to_snake_case().split('_').map(String::from).collect())
    }

    pub fn has(&self, wanted: &[&str]) -> bool {
        self.0.iter().any(|word| wanted.contains(&word.as_str()))
    }

    pub fn is_just(&self, wanted: &[&str]) -> bool {
        self.0.len() == 1 && self.has(wanted)
    }

    /// `FailedScale` or `ReplicaFailure`, but not `AllowMissingKeys`.
    pub fn is_about_a_failure(&self) -> bool {
        let starts_so = self.0.first().is_some_and(|word| FAILURES.contains(&word.as_str()));
        self.is_a_failure() && (starts_so || self.ends_in(&FAILURES))
    }

    pub fn ends_in(&self, wanted: &[&str]) -> bool {
        self.0.last().is_some_and(|word| wanted.contains(&word.as_str()))
    }

    /// `ReconcileError`, but not `NoErrors`.
    pub fn is_a_failure(&self) -> bool {
        self.has(&FAILURES) && !self.has(&["no", "not", "without"])
    }

    pub fn is_progress(&self) -> bool {
        self.has(&PROGRESS) && !self.has(&NEGATIONS) && !self.is_a_failure()
    }

    /// `ResourcesHealthy`.
    pub fn is_a_goal(&self) -> bool {
        self.ends_in(&GOALS) && !self.has(&NEGATIONS) && !self.is_a_failure()
    }

    /// `NotReady`, or `NonCompliant`.
    pub fn is_a_missed_goal(&self) -> bool {
        self.ends_in(&GOALS) && self.has(&NEGATIONS)
    }
}
