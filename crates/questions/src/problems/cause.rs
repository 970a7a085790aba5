use serde::{Deserialize, Serialize};

/// What is wrong. Of two that are equally severe, the earlier comes first. The names in JSON are stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the titles below say it")]
pub enum Cause {
    SeedUnreachable,
    ControlPlaneDown,
    NodeNotReady,
    NodeUnderPressure,
    WebhookDown,
    QuotaExceeded,
    MissingReference,
    Crashing,
    CannotPull,
    CannotStart,
    CannotCreate,
    Unschedulable,
    OutOfMemory,
    NeverReady,
    StuckTerminating,
    RolloutStuck,
    ShortOfReplicas,
    NoEndpoints,
    NoAddress,
    JobFailed,
    ScheduleMissed,
    ClaimPending,
    ApiUnavailable,
    DrainBlocked,
    CannotScale,
    CertificateExpired,
    RenewalOverdue,
    OperationFailed,
    NotReady,
    Unobserved,
    UserError,
}

/// How bad it is, with the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Something is out of service.
    Critical,
    /// Something is broken, and no outage is known to follow from it.
    Warning,
}

impl Cause {
    /// For people.
    pub fn title(self) -> &'static str {
        match self {
            Self::SeedUnreachable => "Unreachable",
            Self::ControlPlaneDown => "Control plane down",
            Self::NodeNotReady | Self::NotReady => "Not ready",
            Self::NodeUnderPressure => "Under pressure",
            Self::WebhookDown => "Webhook down",
            Self::QuotaExceeded => "Quota exceeded",
            Self::MissingReference => "Missing reference",
            Self::Crashing => "Crashing",
            Self::CannotPull => "Cannot pull its image",
            Self::CannotStart => "Cannot start",
            Self::CannotCreate => "Cannot create Pods",
            Self::Unschedulable => "Cannot be scheduled",
            Self::OutOfMemory => "Killed for memory",
            Self::NeverReady => "Running, but not ready",
            Self::StuckTerminating => "Stuck terminating",
            Self::RolloutStuck => "Stuck in a rollout",
            Self::ShortOfReplicas => "Short of replicas",
            Self::NoEndpoints => "No endpoints",
            Self::NoAddress => "No address",
            Self::JobFailed => "Failed",
            Self::ScheduleMissed => "Misses its schedule",
            Self::ClaimPending => "Pending",
            Self::ApiUnavailable => "Unavailable",
            Self::DrainBlocked => "Blocks a drain",
            Self::CannotScale => "Cannot scale",
            Self::CertificateExpired => "Certificate expired",
            Self::RenewalOverdue => "Renewal overdue",
            Self::OperationFailed => "Operation failed",
            Self::Unobserved => "Not observed",
            Self::UserError => "User error",
        }
    }

    /// Whether the example is an object that suffers from it, and not the owner or a part of that.
    pub fn is_seen_in_others(self) -> bool {
        matches!(
            self,
            Self::ControlPlaneDown | Self::WebhookDown | Self::QuotaExceeded | Self::MissingReference
        )
    }

    /// Whether a broken Pod of the same owner says the same, and more.
    pub(super) fn follows_from_pods(self) -> bool {
        matches!(self, Self::RolloutStuck | Self::ShortOfReplicas)
    }
}
