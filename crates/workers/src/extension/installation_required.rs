use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::{StreamExt, TryFutureExt, stream};
use jiff::Timestamp;
use kube::{
    Api,
    api::{ListParams, Patch, PatchParams},
};
use seedlet_client_map::discovery::Catalog;
use seedlet_gardener::{Extension, ExtensionKind, Installation, Registration};
use seedlet_supervisor::{Context, Seed, Worker, status::Difference};
use seedlet_watch::{ObjectKey, RawObject};
use serde_json::json;
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;

use super::{
    Garden,
    condition::{Types, TypesInUse, Verdict, summary},
    garden::Installations,
    objects::Objects,
};
use crate::{
    RequiredSettings,
    engine::{self, Outcome, Plan, Schedule, WriteGuard},
};

/// Keeps the `Required` condition of a seed's ControllerInstallations true to its extension objects.
pub struct InstallationRequired {
    garden: Garden,
    settings: RequiredSettings,
}

#[derive(Clone, PartialEq)]
struct Job {
    installation: Arc<Installation>,
    registration: Arc<Registration>,
    verdict: Verdict,
}

impl Worker for InstallationRequired {
    fn name(&self) -> &'static str {
        "installation_required"
    }

    fn cleans_up(&self, _: &seedlet_supervisor::Seed) -> bool {
        false
    }

    fn applies_to(&self, seed: &Seed) -> bool {
        self.settings.mode.applies_to(seed)
    }

    async fn run(&self, context: Context) -> anyhow::Result<()> {
        let guard = WriteGuard::new(&context, self.settings.mode);
        let installations = self.garden.installations(&guard.seed().metadata.name);
        let mut objects = self.garden.seed_watches().join(&context);
        let changes = stream::select(
            objects.changes(),
            WatchStream::from_changes(installations.clone()).map(drop),
        );
        let schedule = Schedule {
            concurrency: self.settings.concurrency,
            repeat_after: Duration::from_secs(30),
        };
        let in_use = watch::Sender::default();
        let plan =
            |_: &_, catalog: Option<&Catalog>| plan(&guard, &installations.borrow(), &mut objects, catalog, &in_use);
        engine::run(&guard, schedule, changes, plan, |key, job| {
            self.execute(&guard, in_use.subscribe(), key, job)
        })
        .await;
        Ok(())
    }
}

fn plan(
    guard: &WriteGuard,
    installations: &Installations,
    objects: &mut Objects,
    catalog: Option<&Catalog>,
    latest: &watch::Sender<TypesInUse>,
) -> Plan<Job> {
    let waiting = installations.waiting || catalog.is_none();
    let mut plan = Plan {
        problems: installations.problems.clone(),
        waiting,
        ..Plan::default()
    };
    let Some(catalog) = catalog else { return plan };
    let named: BTreeSet<_> = installations.by_name.values().flat_map(|(_, r)| kinds_of(r)).collect();
    let mut in_use = TypesInUse::new();
    for (kind, mirror) in objects.follow(named, catalog, &mut plan) {
        let Some(mirror) = mirror.as_ref().map(|mirror| mirror.read()) else {
            in_use.insert(kind.kind, Types::default());
            continue;
        };
        if plan.rely_on(&mirror) {
            let types: BTreeSet<_> = mirror
                .objects
                .values()
                .filter_map(|digest| digest.required_type.as_ref())
                .collect();
            let names = types.into_iter().cloned().collect();
            in_use.insert(
                kind.kind,
                Types {
                    names,
                    may_be_more: !mirror.undecodable.is_empty(),
                },
            );
        }
    }
    let is_onlooker = guard.is_onlooker();
    for (key, (installation, registration)) in &installations.by_name {
        match Verdict::reach(registration, &in_use) {
            Some(verdict) if verdict.is_stated_in(installation.conditions()) => {}
            Some(verdict) if is_onlooker && verdict.goes_without_saying_in(installation.conditions()) => {}
            Some(verdict) => {
                let job = Job {
                    installation: installation.clone(),
                    registration: registration.clone(),
                    verdict,
                };
                plan.jobs.insert(key.clone(), job);
            }
            None => {
                let strange = registration
                    .resources()
                    .iter()
                    .find(|r| ExtensionKind::named(&r.kind).is_none());
                plan.problems
                    .extend(strange.map(|r| format!("{key} is left alone: the kind {} is not known", r.kind)));
            }
        }
    }
    latest.send_replace(in_use);
    plan
}

fn kinds_of(registration: &Registration) -> BTreeSet<ExtensionKind> {
    registration
        .resources()
        .iter()
        .filter_map(|resource| ExtensionKind::named(&resource.kind))
        .collect()
}

impl InstallationRequired {
    /// A worker that writes to `garden`.
    pub fn new(garden: Garden, settings: RequiredSettings) -> Self {
        Self { garden, settings }
    }

    /// On a conflict the watch brings the newer installation, and with it a new job.
    async fn execute(
        &self,
        guard: &WriteGuard,
        mut in_use: watch::Receiver<TypesInUse>,
        key: ObjectKey,
        job: Job,
    ) -> anyhow::Result<Outcome> {
        let Job {
            installation,
            registration,
            verdict,
        } = job;
        let conditions = verdict.state_in(installation.conditions(), Timestamp::now());
        let object = format!("ControllerInstallation {key}");
        let difference = Difference::new(&object, &[summary(installation.conditions())], &[summary(&conditions)]);
        let write = async {
            if verdict.matches.is_empty() {
                self.confirm_unused(guard, installation.registration(), &registration)
                    .await?;
            }
            let version = installation.resource_version();
            let patch = json!({"metadata": {"resourceVersion": version}, "status": {"conditions": conditions}});
            let api = Api::<RawObject>::all_with(self.garden.link().client().clone(), &Installation::resource());
            let params = PatchParams::default();
            let patch = Patch::Merge(patch);
            let is_used =
                |types: &TypesInUse| Verdict::reach(&registration, types).is_some_and(|now| !now.matches.is_empty());
            // The request can wait long for the garden's rate limit, and an object may appear meanwhile.
            let patched = tokio::select! {
                biased;
                Ok(()) = in_use.wait_for(is_used).map_ok(drop), if verdict.matches.is_empty() => {
                    return Err(WriteGuard::stale("the extension objects"));
                }
                patched = api.patch_status(&key.name, &params, &patch) => patched,
            };
            match patched {
                Err(kube::Error::Api(status)) if status.code == 404 => Err(WriteGuard::stale("the installation")),
                patched => patched.map(drop).context("writing Required"),
            }
        };
        guard.write(difference, &verdict.matches, write).await
    }

    /// A wrong `False` removes an extension that still has work to do, so no watch is believed.
    async fn confirm_unused(&self, guard: &WriteGuard, name: &str, registration: &Registration) -> anyhow::Result<()> {
        self.confirm_seed(guard).await?;
        let registrations = Api::<RawObject>::all_with(self.garden.link().client().clone(), &Registration::resource());
        if registrations.get(name).await?.decode::<Registration>()? != *registration {
            return Err(WriteGuard::stale("the registration"));
        }
        let mut in_use = TypesInUse::new();
        for kind in kinds_of(registration) {
            let names = types_in_use(guard, kind)
                .await
                .with_context(|| format!("listing {}", kind.plural))?;
            in_use.insert(
                kind.kind,
                Types {
                    names,
                    may_be_more: false,
                },
            );
        }
        if Verdict::reach(registration, &in_use).is_none_or(|verdict| !verdict.matches.is_empty()) {
            guard.context().connection().discovery().invalidate();
            return Err(WriteGuard::stale("the extension objects"));
        }
        guard.confirm_identity().await
    }

    /// Installations name their Seed, and the name may by now be another cluster's.
    async fn confirm_seed(&self, guard: &WriteGuard) -> anyhow::Result<()> {
        let known = guard.seed();
        let resource = seedlet_gardener::Seed::resource();
        let by_name = ListParams::default().fields(&format!("metadata.name={}", known.metadata.name));
        let listed = Api::<RawObject>::all_with(self.garden.link().client().clone(), &resource)
            .list(&by_name)
            .await?;
        let live = listed
            .items
            .first()
            .map(RawObject::decode::<seedlet_gardener::Seed>)
            .transpose()?;
        let is_as_known = live.is_some_and(|live| {
            (&live.metadata.uid, live.cluster_identity()) == (&known.metadata.uid, known.cluster_identity())
                && self.settings.mode.writes_on(&live)
        });
        if is_as_known {
            Ok(())
        } else {
            Err(WriteGuard::stale("the Seed"))
        }
    }
}

async fn types_in_use(guard: &WriteGuard, kind: ExtensionKind) -> anyhow::Result<BTreeSet<String>> {
    let api = Api::<RawObject>::all_with(guard.context().client(), &kind.resource());
    let mut types = BTreeSet::new();
    let mut params = ListParams::default().limit(500);
    loop {
        let page = match api.list(&params).await {
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(types),
            page => page?,
        };
        for object in &page.items {
            types.extend(object.decode::<Extension>()?.required_type().map(String::from));
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(types);
        }
    }
}
