//! The worker that writes the policies which the planner asks for.

use std::time::Duration;

use anyhow::Context as _;
use futures::{StreamExt, stream};
use k8s_openapi::api::{
    core::v1::{Endpoints, Namespace},
    networking::v1::NetworkPolicy,
};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::ApiResource,
};
use seedlet_gardener::Seed;
use seedlet_supervisor::{Context, Worker, status::Difference};
use seedlet_watch::{ObjectKey, RawObject, Signal};
use serde_json::{Value, json};
use tokio_stream::wrappers::WatchStream;

use super::{
    planner::{Job, Planner, Wanted},
    policy::{self, DESCRIPTION, Rule},
    resolver,
    variant::Variant,
};
use crate::{
    PolicySettings,
    engine::{self, Confirmed, Outcome, Schedule, WriteGuard},
};

const ENDPOINTS_MAX_AGE: Duration = Duration::from_secs(1);

/// Keeps a NetworkPolicy in Gardener's namespaces that allows egress to the seed's API server.
pub struct ApiServerPolicy {
    settings: PolicySettings,
}

impl Worker for ApiServerPolicy {
    fn name(&self) -> &'static str {
        "network_policy"
    }

    fn cleans_up(&self, _: &seedlet_supervisor::Seed) -> bool {
        false
    }

    fn applies_to(&self, seed: &seedlet_supervisor::Seed) -> bool {
        self.settings.mode.applies_to(seed)
    }

    async fn run(&self, context: Context) -> anyhow::Result<()> {
        let (resolved, _resolver) = resolver::start(context.rotations(), self.settings.resolve_interval);
        let changed = Signal::default();
        let changes = stream::select(
            WatchStream::from_changes(changed.subscribe()),
            WatchStream::from_changes(resolved.clone()).map(drop),
        );
        let mut planner = Planner::start(context.client(), &self.settings, changed);
        let guard = WriteGuard::new(&context, self.settings.mode);
        let confirmed = Confirmed::default();
        let schedule = Schedule {
            concurrency: self.settings.concurrency,
            repeat_after: Duration::from_secs(30),
        };
        let plan = |seed: &Seed, _: Option<&_>| planner.plan(seed, &guard, &resolved.borrow());
        engine::run(&guard, schedule, changes, plan, |key, job| {
            self.execute(&guard, &confirmed, key, job)
        })
        .await;
        Ok(())
    }
}

impl ApiServerPolicy {
    /// A worker with these settings.
    pub fn new(settings: PolicySettings) -> Self {
        Self { settings }
    }

    async fn execute(
        &self,
        guard: &WriteGuard,
        confirmed: &Confirmed<Vec<Rule>>,
        key: ObjectKey,
        job: Job,
    ) -> anyhow::Result<Outcome> {
        let Job {
            variant,
            existing,
            wanted,
        } = job;
        let client = guard.context().client();
        let current: Value = existing
            .as_ref()
            .map_or(Ok(Value::Null), |policy| serde_json::from_str(&policy.spec))?;
        let described = existing.as_ref().is_some_and(|policy| policy.described);
        let spec: Option<Value> = wanted
            .as_ref()
            .map(|wanted| serde_json::from_str(&wanted.spec))
            .transpose()?;
        let mut after = spec.as_ref().map(policy::lines).unwrap_or_default();
        after.extend((wanted.is_some() && !described).then(|| format!("annotation: {DESCRIPTION}")));
        let difference = Difference::new(&format!("NetworkPolicy {key}"), &policy::lines(&current), &after);

        let policies = raw::<NetworkPolicy>(&client, &key.namespace);
        let resource_version = existing.and_then(|policy| policy.resource_version);
        let write = async {
            let (Some(wanted), Some(spec)) = (&wanted, &spec) else {
                self.confirm_unwanted(&client, &variant, &key.namespace).await?;
                let preconditions = Some(Preconditions {
                    resource_version,
                    uid: None,
                });
                policies
                    .delete(
                        &key.name,
                        &DeleteParams {
                            preconditions,
                            ..DeleteParams::default()
                        },
                    )
                    .await?;
                return Ok(());
            };
            confirmed
                .check(
                    wanted.endpoints.clone(),
                    ENDPOINTS_MAX_AGE,
                    confirm_endpoints(&client, wanted),
                )
                .await?;
            let mut body = json!({
                "apiVersion": "networking.k8s.io/v1",
                "kind": "NetworkPolicy",
                "metadata": {"name": key.name, "resourceVersion": resource_version},
                "spec": policy::merge_patch(&current, spec),
            });
            if !described {
                body["metadata"]["annotations"] = json!({DESCRIPTION: variant.description()});
            }
            if resource_version.is_some() {
                policies
                    .patch(&key.name, &PatchParams::default(), &Patch::Merge(body))
                    .await?;
            } else {
                policies
                    .create(&PostParams::default(), &serde_json::from_str(&body.to_string())?)
                    .await?;
            }
            Ok(())
        };
        match guard
            .write(
                difference,
                wanted.as_ref().map(|wanted| &wanted.canonical),
                Box::pin(write),
            )
            .await
        {
            Err(error) if is_going_away(&error) => Ok(Outcome::Done),
            outcome => outcome,
        }
    }

    async fn confirm_unwanted(&self, client: &Client, variant: &Variant, namespace: &str) -> anyhow::Result<()> {
        let live = Api::<Namespace>::all(client.clone())
            .get_metadata(namespace)
            .await?
            .metadata;
        if live.deletion_timestamp.is_some()
            || variant.may_belong_in(namespace, &live.labels.unwrap_or_default(), &self.settings)
        {
            return Err(WriteGuard::stale("the namespace"));
        }
        Ok(())
    }
}

fn raw<K: Resource<DynamicType = ()>>(client: &Client, namespace: &str) -> Api<RawObject> {
    Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<K>(&()))
}

/// Addresses from a watch that has gone deaf would cut Pods off.
async fn confirm_endpoints(client: &Client, wanted: &Wanted) -> anyhow::Result<()> {
    let live = raw::<Endpoints>(client, "default")
        .get_opt("kubernetes")
        .await
        .context("reading the Endpoints")?;
    if live.as_ref().map(Rule::all_of).transpose()?.as_ref() != Some(&wanted.endpoints) {
        return Err(WriteGuard::stale("the Endpoints"));
    }
    Ok(())
}

/// The namespace or the policy went while we worked. The watches will say what follows.
fn is_going_away(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status))
        if status.code == 404 || (status.code == 403 && status.message.contains("being terminated")))
}
