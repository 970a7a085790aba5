/// What is wrong, with the worst first. The names in JSON are stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the titles below say it")]
pub enum Cause {
    SeedUnreachable,
    NodeNotReady,
    NodeUnderPressure,
    Crashing,
    CannotPull,
    CannotStart,
    Unschedulable,
    OutOfMemory,
    StuckTerminating,
    RolloutStuck,
    ShortOfReplicas,
    JobFailed,
    ClaimPending,
    ApiUnavailable,
    OperationFailed,
    NotReady,
}

impl Cause {
    /// For people.
    pub fn title(self) -> &'static str {
        match self {
            Self::SeedUnreachable => "Unreachable",
            Self::NodeNotReady | Self::NotReady => "Not ready",
            Self::NodeUnderPressure => "Under pressure",
            Self::Crashing => "Crashing",
            Self::CannotPull => "Cannot pull its image",
            Self::CannotStart => "Cannot start",
            Self::Unschedulable => "Cannot be scheduled",
            Self::OutOfMemory => "Killed for memory",
            Self::StuckTerminating => "Stuck terminating",
            Self::RolloutStuck => "Stuck in a rollout",
            Self::ShortOfReplicas => "Short of replicas",
            Self::JobFailed => "Failed",
            Self::ClaimPending => "Pending",
            Self::ApiUnavailable => "Unavailable",
            Self::OperationFailed => "Operation failed",
        }
    }

    /// Whether a broken Pod of the same owner says the same, and more.
    pub fn follows_from_pods(self) -> bool {
        matches!(self, Self::RolloutStuck | Self::ShortOfReplicas)
    }
}
