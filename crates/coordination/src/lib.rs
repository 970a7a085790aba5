//! Decides whether this replica may write, by a Kubernetes Lease.
//!
//! Seeds hash into shards. Each shard has one Lease, `NAME-SHARD`, whose holder is the shard's only writer. Three
//! rules keep two writers apart:
//!
//! - Every change to a Lease carries its resource version.
//! - Time is measured on the local monotonic clock. A Lease has run out when *we* have seen it unchanged for its
//!   duration, so clocks need not agree.
//! - The holder's [`WriteGate`] closes by itself a third of the duration before anyone else may take over.

mod leases;

use std::time::Duration;

use anyhow::bail;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use leases::Observed;
use seedlet_client_map::{Pass, WriteGate};
use seedlet_text::{describe, stable_hash};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

/// Which Lease to compete for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeaseSettings {
    /// Where the Leases are.
    pub namespace: String,
    /// What the Leases' names start with. Replicas with the same name coordinate.
    pub name: String,
    /// The number of shards. Default 1.
    pub shards: u32,
    /// This replica's shard, from 0.
    pub shard: u32,
    /// How long a Lease lasts without renewal. Default 15 s.
    pub duration: Duration,
    /// This replica's name in the Lease. The default is the host's name and a random suffix.
    pub identity: String,
    /// Whether this replica will not write even as the holder. Such replicas compete among themselves, for the Lease
    /// `NAME-SHARD-read-only`, and so never keep a writer waiting.
    pub read_only: bool,
}

impl LeaseSettings {
    /// One shard, with the Lease `namespace/name-0`.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        let host = std::env::var("HOSTNAME")
            .or_else(|_| std::fs::read_to_string("/etc/hostname"))
            .unwrap_or_default();
        let identity = format!("{}_{:012x}", host.trim(), fastrand::u64(..1 << 48));
        let namespace = namespace.into();
        let name = name.into();
        Self {
            namespace,
            name,
            shards: 1,
            shard: 0,
            duration: Duration::from_secs(15),
            identity,
            read_only: false,
        }
    }

    /// Whether the seed of this name belongs to this replica's shard. That is the same in every release.
    pub fn covers(&self, seed: &str) -> bool {
        stable_hash(seed) % u64::from(self.shards.max(1)) == u64::from(self.shard)
    }

    fn lease_name(&self) -> String {
        let suffix = if self.read_only { "-read-only" } else { "" };
        format!("{}-{}{suffix}", self.name, self.shard)
    }
}

/// How this replica stands in the election.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// Who holds this shard's Lease, as last seen.
    pub holder: Option<String>,
    /// Whether this replica holds it, and may write.
    pub holding: bool,
    /// Why this replica cannot take part.
    pub problem: Option<String>,
    /// Whether the holder of some Lease counts the shards differently, so that this replica may not write.
    pub shards_disputed: bool,
}

/// Competes for one shard's Lease.
pub struct Elector {
    api: Api<Lease>,
    settings: LeaseSettings,
    gate: WriteGate,
    ownership: watch::Sender<bool>,
    standing: watch::Sender<Standing>,
}

impl Elector {
    /// An elector that opens `gate` while it holds the Lease. The gate is closed until then.
    pub fn new(client: Client, settings: LeaseSettings, gate: WriteGate) -> Self {
        gate.close();
        let ownership = watch::Sender::new(false);
        let standing = watch::Sender::default();
        let api = Api::namespaced(Pass::Leases.give_to(client), &settings.namespace);
        Self {
            api,
            settings,
            gate,
            ownership,
            standing,
        }
    }

    /// Whether this replica may write.
    pub fn ownership(&self) -> watch::Receiver<bool> {
        self.ownership.subscribe()
    }

    /// How the election stands.
    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.subscribe()
    }

    /// Runs until `release` is cancelled, then hands the Lease over. Cancel it only once nothing writes any more.
    pub async fn run(self, release: CancellationToken) {
        release.run_until_cancelled(self.compete()).await;
        self.step_down();
        if !matches!(timeout(RELEASE_TIMEOUT, self.release()).await, Ok(Ok(()))) {
            tracing::warn!("could not release the Lease; it will run out");
        }
    }

    async fn compete(&self) {
        let tenure = self.settings.duration * 2 / 3;
        let pace = self.settings.duration / 15;
        let mut observed = Observed::default();
        let mut held_until = None;
        loop {
            let round = async {
                sleep(if observed.is_empty() { pace / 4 } else { pace }).await;
                // Counted from before the request, since the server may apply it at any moment after.
                let started = Instant::now();
                (started, timeout(tenure / 2, self.round(&mut observed)).await)
            };
            let (started, outcome) = tokio::select! {
                biased;
                () = sleep_until(held_until.unwrap_or_else(Instant::now)), if held_until.is_some() => {
                    held_until = None;
                    self.step_down();
                    continue;
                }
                finished = round => finished,
            };
            let outcome = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer in time")));
            match &outcome {
                Ok(true) => {
                    self.gate.open_until(*held_until.insert(started + tenure));
                    self.set_ownership(true);
                }
                Ok(false) => self.step_down(),
                Err(_) => {}
            }
            self.publish(&observed, outcome.err().map(|error| describe(error.as_ref())));
        }
    }

    fn publish(&self, observed: &Observed, problem: Option<String>) {
        let now = Standing {
            holder: observed.holder(&self.settings.lease_name()),
            holding: *self.ownership.borrow(),
            problem,
            shards_disputed: observed.disagreement(&self.settings).is_some(),
        };
        let before = self.standing.send_replace(now.clone());
        if let Some(problem) = &now.problem
            && now.problem != before.problem
        {
            tracing::warn!(problem, "cannot take or renew the Lease");
        }
    }

    /// Returns whether we hold the Lease and may write.
    async fn round(&self, observed: &mut Observed) -> anyhow::Result<bool> {
        self.observe(observed).await?;
        let was_writing = *self.ownership.borrow();
        if let Some(claim) = observed.claim(&self.settings) {
            match self.write(&claim).await {
                Err(kube::Error::Api(status)) if status.code == 409 => return Ok(false),
                written => written?,
            };
            // Of two replicas that claim different Leases at once, at least one sees the other by looking again.
            if !was_writing {
                self.observe(observed).await?;
            }
        } else if observed.disagreement(&self.settings).is_none() {
            return Ok(false);
        }
        if let Some(disagreement) = observed.disagreement(&self.settings) {
            self.step_down();
            bail!(disagreement);
        }
        Ok(true)
    }

    async fn write(&self, lease: &Lease) -> kube::Result<Lease> {
        if lease.metadata.resource_version.is_some() {
            self.api.replace(&lease.name_any(), &PostParams::default(), lease).await
        } else {
            self.api.create(&PostParams::default(), lease).await
        }
    }

    async fn observe(&self, observed: &mut Observed) -> kube::Result<()> {
        let ours = ListParams::default().labels(&format!("{}={}", leases::GROUP_LABEL, self.settings.name));
        let mut leases = self.api.list(&ours).await?.items;
        let name = self.settings.lease_name();
        // It may have been created for us, or have lost its label.
        if !leases.iter().any(|lease| lease.metadata.name.as_ref() == Some(&name)) {
            leases.extend(self.api.get_opt(&name).await?);
        }
        observed.update(leases);
        Ok(())
    }

    async fn release(&self) -> kube::Result<()> {
        let name = self.settings.lease_name();
        let Some(mut lease) = self.api.get_opt(&name).await? else {
            return Ok(());
        };
        let spec = lease.spec.get_or_insert_default();
        if spec
            .holder_identity
            .take_if(|holder| *holder == self.settings.identity)
            .is_some()
        {
            self.api.replace(&name, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }

    fn step_down(&self) {
        self.gate.close();
        self.set_ownership(false);
    }

    fn set_ownership(&self, owned: bool) {
        if self
            .ownership
            .send_if_modified(|current| std::mem::replace(current, owned) != owned)
        {
            self.standing.send_modify(|standing| standing.holding = owned);
            let lease = self.settings.lease_name();
            tracing::info!(
                lease,
                "{}",
                if owned {
                    "holding the Lease"
                } else {
                    "no longer holding the Lease"
                }
            );
        }
    }
}
