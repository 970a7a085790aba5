//! The health gate of one seed: what was written has settled, and there is no new problem.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::bail;
use seedlet::{
    client_map::{describe, printable},
    fleet_store::SEED_LABEL,
    kube,
    programs::writes::Target,
};
use seedlet_questions::{
    Client, Scope,
    problems::{self, Options, Sighting},
};
use serde_json::Value;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use super::{journal::Progress, settling};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A look lists all that `problems` reads, so they get rarer.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const LOOKS_AT_ONCE: usize = 4;
/// For a seed that does not answer, and with a grace period of next to nothing.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
const FOR_AN_UNREADABLE_SEED: Duration = Duration::from_secs(30);

pub struct Gate {
    client: Client,
    options: Options,
    soak: Duration,
    looks: Semaphore,
}

/// Why a seed has not passed.
pub struct Closed {
    pub reason: String,
    pub problems: Vec<Sighting>,
}

/// One seed, while it is at the gate.
struct Trial<'a> {
    gate: &'a Gate,
    seed: &'a str,
    client: kube::Client,
    before: &'a [Sighting],
    workloads: BTreeSet<Target>,
    pause: Duration,
    next_look: Instant,
    unreadable_since: Option<Instant>,
}

impl Gate {
    /// Every look goes to the seed itself, since a cache may be from before the change.
    pub fn new(client: Client, options: Options, soak: Duration) -> Self {
        Self {
            client: client.uncached(),
            options,
            soak,
            looks: Semaphore::new(LOOKS_AT_ONCE),
        }
    }

    /// Fails unless all of the seed could be read.
    pub async fn look(&self, seed: &str) -> anyhow::Result<Vec<Sighting>> {
        let scope = Scope {
            selector: format!("{SEED_LABEL}={seed}").parse()?,
            with_aliases: true,
            ..Scope::default()
        };
        let _turn = self.looks.acquire().await?;
        let answer = Box::pin(problems::sightings(&self.client, &scope, &self.options)).await?;
        match answer.gaps.iter().find(|gap| gap.seed.is_some()) {
            Some(gap) => bail!("{}", gap.reason),
            None if answer.seeds == 0 => bail!("it is asleep"),
            None => Ok(answer.value),
        }
    }

    pub async fn admit(&self, seed: &str, client: kube::Client, progress: &Progress) -> Result<(), Closed> {
        let written = progress.written().into_iter();
        let mut trial = Trial {
            gate: self,
            seed,
            client,
            before: progress.problems_before.as_deref().unwrap_or_default(),
            workloads: written
                .filter(|target| settling::KINDS.contains(&target.resource().as_str()))
                .collect(),
            pause: FIRST_PAUSE,
            next_look: Instant::now() + FIRST_PAUSE,
            unreadable_since: None,
        };
        trial.settle().await?;
        if self.soak.is_zero() {
            return Ok(());
        }
        let began = Instant::now();
        while began.elapsed() < self.soak {
            sleep(POLL_INTERVAL.min(self.soak)).await;
            trial.look_if_due().await?;
        }
        trial.settle().await
    }
}

/// What would show that an object which was written has been changed since, by its path.
pub async fn versions(client: &kube::Client, progress: &Progress) -> anyhow::Result<BTreeMap<String, String>> {
    let mut versions = BTreeMap::new();
    for target in progress.written() {
        let object = get(client, &target).await?.unwrap_or_default();
        let metadata = &object["metadata"];
        let version = metadata.get("generation").unwrap_or(&metadata["resourceVersion"]);
        versions.insert(target.path(), format!("{} {version}", metadata["uid"]).replace('"', ""));
    }
    Ok(versions)
}

async fn get(client: &kube::Client, target: &Target) -> anyhow::Result<Option<Value>> {
    match client
        .request(hyper::Request::get(target.path()).body(Vec::new())?)
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        answer => Ok(Some(answer?)),
    }
}

impl Trial<'_> {
    /// Waits for the workloads, and then for whatever else has begun to go wrong. Progress renews its patience.
    async fn settle(&mut self) -> Result<(), Closed> {
        let mut states = BTreeSet::new();
        let mut since = Instant::now();
        // Those that were there at every look. On a busy cluster, some Pod or other is always starting.
        let mut lasting: Option<Vec<Sighting>> = None;
        loop {
            let began = Instant::now();
            let unsettled = self.unsettled().await;
            let doubt = match unsettled {
                Ok(Some(workload)) => self.look_if_due().await.map(|()| Some(workload))?,
                Ok(None) if let Some(mut now) = self.look().await? => {
                    now.retain(|one| {
                        lasting
                            .as_ref()
                            .is_none_or(|earlier| earlier.iter().any(|other| one.shares_its_owner(other)))
                    });
                    let Some(first) = now.first() else { return Ok(()) };
                    let doubt = format!("{} has not settled", printable(&first.owner));
                    lasting = Some(now);
                    tokio::time::sleep_until(self.next_look).await;
                    Some(doubt)
                }
                Ok(None) => None,
                Err(error) => self.note_unreadable(began, &error).map(|()| None)?,
            };
            match doubt {
                Some(doubt) if states.insert(doubt.clone()) => since = Instant::now(),
                Some(doubt) if since.elapsed() >= self.patience() => {
                    let reason = format!("{doubt}; a longer --grace would wait longer");
                    return Err(Closed {
                        reason,
                        problems: lasting.unwrap_or_default(),
                    });
                }
                _ => {}
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    fn patience(&self) -> Duration {
        self.gate.options.grace.max(LEAST_PATIENCE)
    }

    /// What the first workload that has not settled waits for.
    async fn unsettled(&self) -> anyhow::Result<Option<String>> {
        for target in &self.workloads {
            let Some(object) = get(&self.client, target).await? else {
                continue;
            };
            let owner = format!(
                "{}/{}",
                object["kind"].as_str().unwrap_or_default(),
                target.name.as_deref().unwrap_or_default()
            );
            let is_about_it =
                |one: &&Sighting| one.is_due && one.owner == owner && Some(&one.namespace) == target.namespace.as_ref();
            let unready = self
                .before
                .iter()
                .filter(is_about_it)
                .map(|one| one.unready.unwrap_or(0))
                .max();
            if let Some(awaited) = settling::awaited(&object, unready) {
                return Ok(Some(printable(&format!("{owner} has not settled: {awaited}"))));
            }
        }
        Ok(None)
    }

    async fn look_if_due(&mut self) -> Result<(), Closed> {
        if Instant::now() >= self.next_look {
            self.look().await?;
        }
        Ok(())
    }

    /// Closes the gate at a new problem. Returns the new ones within their grace period, or None if it could not look.
    async fn look(&mut self) -> Result<Option<Vec<Sighting>>, Closed> {
        let began = Instant::now();
        let mut new = match self.gate.look(self.seed).await {
            Ok(all) => all,
            Err(error) => return self.note_unreadable(began, &error).map(|()| None),
        };
        self.unreadable_since = None;
        self.next_look = Instant::now() + self.pause;
        self.pause = self.pause.mul_f32(1.5).min(LONGEST_PAUSE);
        new.retain(|one| !self.before.iter().any(|earlier| one.is_covered_by(earlier)));
        let problems = Vec::from_iter(new.extract_if(.., |one| one.is_due));
        if problems.is_empty() {
            return Ok(Some(new));
        }
        Err(Closed {
            reason: "it has a new problem".into(),
            problems,
        })
    }

    fn note_unreadable(&mut self, since: Instant, error: &anyhow::Error) -> Result<(), Closed> {
        if self.unreadable_since.get_or_insert(since).elapsed() < FOR_AN_UNREADABLE_SEED.min(self.patience()) {
            return Ok(());
        }
        Err(Closed {
            reason: format!("it cannot be read: {}", describe(error.as_ref())),
            problems: Vec::new(),
        })
    }
}
