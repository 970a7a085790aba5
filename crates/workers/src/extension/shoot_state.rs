use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Context as _, anyhow, bail, ensure};
use kube::{
    Api,
    api::{Patch, PatchParams},
    core::ApiResource,
};
use seedlet_client_map::discovery::{Catalog, Served};
use seedlet_gardener::{CORE_GROUP, Cluster, Extension, ExtensionKind, Release, Seed, Shoot, ShootState};
use seedlet_supervisor::{
    Context, Worker,
    status::{Difference, Mode},
};
use seedlet_watch::{Mirror, ObjectKey, Query, RawObject};
use serde_json::{Value, json};

use super::{
    Garden, backup,
    entries::{Entries, Target},
    objects::Objects,
};
use crate::{
    ModeSetting, ShootStateSettings,
    engine::{self, Outcome, Plan, Schedule, WriteGuard},
};

/// Copies the state of a seed's extension objects, and what it refers to, into existing ShootStates.
pub struct ShootStateSync {
    garden: Garden,
    settings: ShootStateSettings,
    /// Whether the garden was last seen to serve ShootStates only at `v1alpha1`.
    garden_is_old: Arc<AtomicBool>,
}

/// The objects of one Shoot that are at rest, each with the hash of its state.
type Job = Vec<(ExtensionKind, ObjectKey, Option<u64>)>;

/// Each Cluster's Shoot.
type Clusters = Mirror<Option<ObjectKey>>;

impl Worker for ShootStateSync {
    fn name(&self) -> &'static str {
        "shoot_state"
    }

    fn cleans_up(&self, _: &seedlet_supervisor::Seed) -> bool {
        false
    }

    fn applies_to(&self, seed: &seedlet_supervisor::Seed) -> bool {
        self.settings.mode.applies_to(seed)
    }

    async fn run(&self, context: Context) -> anyhow::Result<()> {
        // Each job asks again. This is only so that the first report has the right mode.
        let _ = context.token().run_until_cancelled(self.shoot_states()).await;
        let old = self.garden_is_old.clone();
        let guard =
            WriteGuard::new(&context, self.settings.mode).auto_only_if(move |seed| syncs_continuously(seed, &old));
        let mut objects = self.garden.seed_watches().join(&context);
        let mut clusters = None;
        let changes = objects.changes();
        let schedule = Schedule {
            concurrency: self.settings.concurrency,
            repeat_after: self.settings.resync_interval,
        };
        let plan = |_: &_, catalog: Option<&Catalog>| plan(&context, &mut objects, &mut clusters, catalog);
        engine::run(&guard, schedule, changes, plan, |shoot, job| {
            self.execute(&guard, shoot, job)
        })
        .await;
        Ok(())
    }
}

/// From v1.74 on, ShootStates are backups that Gardener writes now and then.
fn syncs_continuously(seed: &Seed, garden_is_old: &AtomicBool) -> bool {
    seed.release()
        .map_or_else(|| garden_is_old.load(Relaxed), |release| release < Release(1, 74))
}

fn plan(
    context: &Context,
    objects: &mut Objects,
    clusters: &mut Option<Clusters>,
    catalog: Option<&Catalog>,
) -> Plan<Job> {
    let mut plan = Plan::<Job> {
        waiting: catalog.is_none(),
        ..Plan::default()
    };
    let Some(catalog) = catalog else { return plan };
    let resource = Cluster::resource();
    match catalog.find(&resource.group, Some(&resource.version), &resource.plural) {
        Served::Yes(_) if clusters.is_some() => {}
        Served::Yes(_) => {
            let shoot = |cluster: &RawObject| {
                Ok(cluster
                    .decode::<Cluster>()?
                    .shoot()
                    .map(|s| ObjectKey::new(&s.metadata.namespace, &s.metadata.name)))
            };
            *clusters = Some(Mirror::start_with(
                &context.client(),
                Query::new(resource),
                objects.signal(),
                shoot,
            ));
        }
        Served::No => *clusters = None,
        Served::Unknown => plan.problems.extend(catalog.problem()),
    }
    // Without a Cluster there is nothing to do, and so nothing else to watch.
    let clusters = clusters.as_ref().map(Mirror::read);
    let live = clusters.as_ref().is_some_and(|clusters| plan.rely_on(clusters));
    let any = clusters.as_ref().is_some_and(|clusters| !clusters.objects.is_empty());
    let kinds = ExtensionKind::ALL
        .iter()
        .copied()
        .filter(|kind| any && kind.has_shoot_state);
    for (kind, mirror) in objects.follow(kinds, catalog, &mut plan) {
        let (Some(mirror), Some(clusters)) = (mirror.as_ref().map(|mirror| mirror.read()), &clusters) else {
            continue;
        };
        if !(plan.rely_on(&mirror) && live) {
            continue;
        }
        for (key, digest) in mirror.objects.iter().filter(|(_, digest)| digest.at_rest) {
            let Some(cluster) = kind.cluster_name(&key.namespace, &key.name) else {
                continue;
            };
            match clusters.objects.get(&ObjectKey::new("", cluster)) {
                Some(Some(shoot)) => {
                    plan.jobs
                        .entry(shoot.clone())
                        .or_default()
                        .push((*kind, key.clone(), digest.state));
                }
                Some(None) => plan.problems.push(format!("the Cluster {cluster} has no spec.shoot")),
                None => {}
            }
        }
    }
    plan.problems.dedup();
    plan
}

impl ShootStateSync {
    /// A worker that writes to `garden`.
    pub fn new(garden: Garden, settings: ShootStateSettings) -> Self {
        Self {
            garden,
            settings,
            garden_is_old: Arc::default(),
        }
    }

    async fn shoot_states(&self) -> anyhow::Result<ApiResource> {
        let catalog = self
            .garden
            .link()
            .connection()
            .await
            .context("garden")?
            .discovery()
            .catalog()
            .await;
        for version in ["v1beta1", "v1alpha1"] {
            match catalog.find(CORE_GROUP, Some(version), "shootstates") {
                Served::Yes(_) => {
                    self.garden_is_old.store(version == "v1alpha1", Relaxed);
                    return Ok(ShootState::resource(version));
                }
                Served::No => {}
                Served::Unknown => bail!("garden: {}", catalog.problem().unwrap_or_default()),
            }
        }
        bail!("the garden does not serve ShootStates")
    }

    async fn execute(&self, guard: &WriteGuard, shoot: ObjectKey, job: Job) -> anyhow::Result<Outcome> {
        ensure!(
            is_name(&shoot.namespace) && is_name(&shoot.name),
            "its Cluster has no valid Shoot name"
        );
        let in_garden = |resource: &ApiResource| {
            Api::<RawObject>::namespaced_with(self.garden.link().client().clone(), &shoot.namespace, resource)
        };
        let states = in_garden(&self.shoot_states().await?);
        let seed = guard.seed();
        let continuous = syncs_continuously(&seed, &self.garden_is_old);
        if !continuous && guard.mode() == Mode::Observe && guard.setting() != ModeSetting::DryRun {
            let shoots = in_garden(&Shoot::resource());
            return backup::check(&states, &shoots, &shoot, &seed, self.settings.backup_max_age).await;
        }
        let Some(state) = states.get_opt(&shoot.name).await.context("reading the ShootState")? else {
            let has_state = job.iter().any(|(.., state)| state.is_some());
            ensure!(
                !(continuous && has_state),
                "the ShootState does not exist, and creating it is Gardener's job"
            );
            return Ok(Outcome::Done);
        };
        let state: ShootState = state.decode()?;
        let stored = Entries::of(&state);
        let mut wanted = stored.clone();
        let mut failure = None;
        for (kind, key, _) in job
            .iter()
            .filter(|(kind, key, state)| state.is_some() || stored.mentions(kind.kind, &key.name))
        {
            let synced = sync_object(guard.context(), &mut wanted, *kind, key, continuous).await;
            failure = failure.or(synced.with_context(|| format!("{} {key}", kind.kind)).err());
        }
        if wanted == stored {
            return failure.map_or(Ok(Outcome::Done), Err);
        }
        let live = in_garden(&Shoot::resource())
            .get_opt(&shoot.name)
            .await
            .context("reading the Shoot")?;
        let Some(live) = live.map(|shoot| shoot.decode::<Shoot>()).transpose()? else {
            return Ok(Outcome::Done);
        };
        let here = Some(seed.metadata.name.as_str());
        if live.current_seed() != here || !(continuous || (live.wanted_seed() == here && live.is_at_rest())) {
            return Ok(Outcome::Done);
        }
        let (before, after) = wanted.describe_from(&stored);
        let write = async {
            let patch =
                json!({"metadata": {"resourceVersion": state.resource_version()}, "spec": wanted.patch_from(&stored)});
            match states
                .patch(&shoot.name, &PatchParams::default(), &Patch::Merge(patch))
                .await
            {
                // Such a message may quote the state.
                Err(kube::Error::Api(status)) if !matches!(status.code, 401 | 403 | 404 | 409 | 429) => Err(anyhow!(
                    "the garden refuses the ShootState: {} (HTTP {})",
                    status.reason,
                    status.code
                )),
                patched => patched.map(drop).context("writing the ShootState"),
            }
        };
        let outcome = guard
            .write(
                Difference::new(&format!("ShootState {shoot}"), &before, &after),
                &wanted,
                write,
            )
            .await?;
        failure.map_or(Ok(outcome), Err)
    }
}

/// Changes `entries` only if the object and all that it refers to could be read.
async fn sync_object(
    context: &Context,
    entries: &mut Entries,
    kind: ExtensionKind,
    key: &ObjectKey,
    stores_any_kind: bool,
) -> anyhow::Result<()> {
    let api: Api<RawObject> = match key.namespace.as_str() {
        "" => Api::all_with(context.client(), &kind.resource()),
        namespace => Api::namespaced_with(context.client(), namespace, &kind.resource()),
    };
    let object = api
        .get_opt(&key.name)
        .await?
        .map(|object| object.decode::<Extension>())
        .transpose()?;
    let Some(object) = object.filter(Extension::is_at_rest) else {
        return Ok(());
    };
    let namespace = kind.cluster_name(&key.namespace, &key.name).unwrap_or_default();
    check_names(&object.status.resources)?;
    let mut referenced = Vec::new();
    for target in Target::all_of(&object.status.resources) {
        let is_usual = target.api_version == "v1" && matches!(&*target.kind, "Secret" | "ConfigMap");
        ensure!(
            is_usual || stores_any_kind,
            "it refers to a {}, and only Secrets and ConfigMaps are stored",
            target.kind
        );
        let data = read(context, namespace, &target).await;
        let data = data.with_context(|| format!("its reference to {} {:?}", target.kind, target.name))?;
        referenced.push((target, data));
    }
    entries.sync(kind.kind, &key.name, &object, referenced);
    Ok(())
}

/// The garden would refuse the whole ShootState for one such reference.
fn check_names(references: &[Value]) -> anyhow::Result<()> {
    let mut seen = BTreeSet::new();
    for reference in references {
        let name = reference["name"].as_str().unwrap_or_default();
        ensure!(!name.is_empty(), "an entry of its status.resources has no name");
        ensure!(seen.insert(name), "its status.resources has the name {name:?} twice");
    }
    Ok(())
}

async fn read(context: &Context, namespace: &str, target: &Target) -> anyhow::Result<Value> {
    ensure!(is_name(&target.name), "that is no object's name");
    let catalog = context.connection().discovery().catalog().await;
    let Served::Yes(resource) = catalog.find_kind(&target.api_version, &target.kind) else {
        bail!("no such kind is served")
    };
    ensure!(resource.namespaced, "only objects of the same namespace can be stored");
    let api = Api::<RawObject>::namespaced_with(context.client(), namespace, &resource.api_resource());
    Ok(api.get(&target.name).await?.decode()?)
}

/// These names come from inside objects, and go into a URL.
fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c))
}
