use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::stream;
use k8s_openapi::api::{
    core::v1::{Endpoints, Namespace},
    networking::v1::NetworkPolicy,
};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::ApiResource,
};
use seedlet_client_map::{DecodeError, Mirror, ObjectKey, Query, RawObject, Signal};
use seedlet_gardener::{Metadata, Seed};
use seedlet_supervisor::{Context, Worker, status::Difference};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    policy::{self, DESCRIPTION, Rule},
    resolver::{self, Resolved},
    variant::Variant,
};
use crate::{
    PolicySettings,
    engine::{self, Confirmed, Outcome, Pace, Plan, WriteGuard, wakes},
};

const ENDPOINTS_MAX_AGE: Duration = Duration::from_secs(1);

/// Keeps a NetworkPolicy in Gardener's namespaces that allows egress to the seed's API server.
pub struct ApiServerPolicy {
    settings: PolicySettings,
}

#[derive(PartialEq, Deserialize)]
struct NamespaceOutline {
    metadata: Metadata,
}

#[derive(Clone, PartialEq)]
struct Existing {
    resource_version: Option<String>,
    described: bool,
    /// Whether it selects our Pods or has our description. Under a name of our own, any other is left alone.
    looks_like_ours: bool,
    /// In canonical form.
    spec: Arc<str>,
}

struct Wanted {
    spec: Value,
    canonical: String,
    /// The rules of the Endpoints that it was made from.
    endpoints: Vec<Rule>,
}

impl PartialEq for Wanted {
    fn eq(&self, other: &Self) -> bool {
        self.endpoints == other.endpoints && self.canonical == other.canonical
    }
}

#[derive(Clone, PartialEq)]
struct Job {
    variant: Variant,
    existing: Option<Existing>,
    wanted: Option<Arc<Wanted>>,
}

struct Watches {
    client: Client,
    changed: Signal,
    namespaces: Mirror<NamespaceOutline>,
    endpoints: Mirror<Vec<Rule>>,
    policies: BTreeMap<String, Mirror<Existing>>,
}

impl Worker for ApiServerPolicy {
    fn name(&self) -> &'static str {
        "network_policy"
    }

    fn survives_rotation(&self) -> bool {
        true
    }

    fn applies_to(&self, seed: &seedlet_supervisor::Seed) -> bool {
        self.settings.mode.applies_to(seed)
    }

    async fn run(&self, context: Context) -> anyhow::Result<()> {
        let (resolved, _resolver) = resolver::start(context.rotations(), self.settings.resolve_interval);
        let client = context.client();
        let changed = Signal::default();
        let changes = stream::select(wakes(changed.subscribe()), wakes(resolved.clone()));
        let endpoints = Query::of::<Endpoints>().namespace("default").fields("metadata.name=kubernetes");
        let mut watches = Watches {
            namespaces: Mirror::start(&client, Query::of::<Namespace>().metadata_only(), &changed),
            endpoints: Mirror::start_with(&client, endpoints, &changed, Rule::all_of),
            policies: BTreeMap::new(),
            client,
            changed,
        };
        let guard = WriteGuard::new(&context, self.settings.mode);
        let confirmed = Confirmed::default();
        let pace = Pace { concurrency: self.settings.concurrency, repeat_after: Duration::from_secs(30) };
        let plan = |seed: &Seed, _: Option<&_>| self.plan(seed, &guard, &mut watches, &resolved.borrow());
        engine::run(&guard, pace, changes, plan, |key, job| self.execute(&guard, &confirmed, key, job)).await;
        Ok(())
    }
}

impl ApiServerPolicy {
    /// A worker with these settings.
    pub fn new(settings: PolicySettings) -> Self {
        Self { settings }
    }

    fn plan(&self, seed: &Seed, guard: &WriteGuard, watches: &mut Watches, resolved: &Resolved) -> Plan<Job> {
        // A gardenlet resolves the host in its own kubeconfig, which need not be the one in ours.
        let is_onlooker = guard.is_onlooker();
        let no_host = Resolved { rule: Some(Rule::default()), problem: None };
        let resolved = if is_onlooker { &no_host } else { resolved };
        let waiting = resolved.rule.is_none() && resolved.problem.is_none();
        let mut plan = Plan { problems: Vec::from_iter(resolved.problem.clone()), waiting, ..Plan::default() };
        let namespaces = watches.namespaces.read();
        let endpoints = watches.endpoints.read();
        let namespaces_live = plan.rely_on(&namespaces);
        let endpoints_live = plan.rely_on(&endpoints);
        let rules = if endpoints_live { endpoints.objects.values().next() } else { None };
        if endpoints_live && rules.is_none() {
            plan.problems.push("the Endpoints default/kubernetes do not exist; policies stay as they are".into());
        }
        let variants = Variant::all(seed, &self.settings);
        watches.policies.retain(|name, _| variants.iter().any(|variant| variant.name == *name));
        for variant in variants {
            let policies = watches.policies.entry(variant.name.clone()).or_insert_with_key(|name| {
                let query = Query::of::<NetworkPolicy>().fields(format!("metadata.name={name}"));
                let variant = variant.clone();
                Mirror::start_with(&watches.client, query, &watches.changed, move |policy| existing(policy, &variant))
            });
            let policies = policies.read();
            if !(plan.rely_on(&policies) && namespaces_live) {
                continue;
            }
            let wanted = rules.zip(resolved.rule.as_ref()).and_then(|(rules, resolved)| {
                let Some(spec) = policy::spec(variant.pod_label(), rules.iter().chain([resolved])) else {
                    plan.problems.push("the API server has no ready address; policies stay as they are".into());
                    return None;
                };
                Some(Arc::new(Wanted { canonical: policy::canonical(&spec), spec, endpoints: rules.clone() }))
            });
            let all = namespaces.objects.values().map(|namespace| &namespace.metadata);
            for namespace in all.filter(|namespace| namespace.deletion_timestamp.is_none()) {
                let key = ObjectKey::new(&namespace.name, &variant.name);
                let existing = policies.objects.get(&key);
                let belongs = variant.belongs_in(&namespace.name, &namespace.labels, &self.settings);
                if !variant.has_gardeners_name() && existing.is_some_and(|policy| !policy.looks_like_ours) {
                    plan.problems.extend(
                        belongs.then(|| format!("the NetworkPolicy {key} is someone else's; choose another name")),
                    );
                    continue;
                }
                let differs = match &wanted {
                    _ if !belongs => {
                        existing.is_some()
                            && variant.may_delete_on(seed)
                            && !variant.may_belong_in(&namespace.name, &namespace.labels, &self.settings)
                    }
                    Some(wanted) if is_onlooker => {
                        existing.is_none_or(|policy| !policy::is_same_but_for_a_host(&policy.spec, &wanted.canonical))
                    }
                    Some(wanted) => existing.is_none_or(|policy| !policy.described || *policy.spec != wanted.canonical),
                    None => false,
                };
                if differs {
                    let wanted = if belongs { wanted.clone() } else { None };
                    plan.jobs.insert(key, Job { variant: variant.clone(), existing: existing.cloned(), wanted });
                }
            }
        }
        plan.problems.dedup();
        plan
    }

    async fn execute(
        &self,
        guard: &WriteGuard,
        confirmed: &Confirmed<Vec<Rule>>,
        key: ObjectKey,
        job: Job,
    ) -> anyhow::Result<Outcome> {
        let Job { variant, existing, wanted } = job;
        let client = guard.context().client();
        let current: Value = existing.as_ref().map_or(Ok(Value::Null), |policy| serde_json::from_str(&policy.spec))?;
        let described = existing.as_ref().is_some_and(|policy| policy.described);
        let mut after = wanted.as_ref().map(|wanted| policy::lines(&wanted.spec)).unwrap_or_default();
        after.extend((wanted.is_some() && !described).then(|| format!("annotation: {DESCRIPTION}")));
        let difference = Difference::new(&format!("NetworkPolicy {key}"), &policy::lines(&current), &after);

        let policies = raw::<NetworkPolicy>(&client, &key.namespace);
        let resource_version = existing.and_then(|policy| policy.resource_version);
        let write = async {
            let Some(wanted) = &wanted else {
                self.confirm_unwanted(&client, &variant, &key.namespace).await?;
                let preconditions = Some(Preconditions { resource_version, uid: None });
                policies.delete(&key.name, &DeleteParams { preconditions, ..DeleteParams::default() }).await?;
                return Ok(());
            };
            confirmed.check(wanted.endpoints.clone(), ENDPOINTS_MAX_AGE, confirm_endpoints(&client, wanted)).await?;
            let mut body = json!({
                "apiVersion": "networking.k8s.io/v1",
                "kind": "NetworkPolicy",
                "metadata": {"name": key.name, "resourceVersion": resource_version},
                "spec": policy::merge_patch(&current, &wanted.spec),
            });
            if !described {
                body["metadata"]["annotations"] = json!({DESCRIPTION: variant.description()});
            }
            if resource_version.is_some() {
                policies.patch(&key.name, &PatchParams::default(), &Patch::Merge(body)).await?;
            } else {
                policies.create(&PostParams::default(), &serde_json::from_str(&body.to_string())?).await?;
            }
            Ok(())
        };
        match guard.write(difference, wanted.as_ref().map(|wanted| &wanted.canonical), Box::pin(write)).await {
            Err(error) if is_going_away(&error) => Ok(Outcome::Done),
            outcome => outcome,
        }
    }

    async fn confirm_unwanted(&self, client: &Client, variant: &Variant, namespace: &str) -> anyhow::Result<()> {
        let live = Api::<Namespace>::all(client.clone()).get_metadata(namespace).await?.metadata;
        if live.deletion_timestamp.is_some()
            || variant.may_belong_in(namespace, &live.labels.unwrap_or_default(), &self.settings)
        {
            return Err(WriteGuard::stale("the namespace"));
        }
        Ok(())
    }
}

fn existing(object: &RawObject, variant: &Variant) -> Result<Existing, DecodeError> {
    let policy: Value = object.decode()?;
    Ok(Existing {
        resource_version: object.meta().resource_version.clone(),
        described: !policy["metadata"]["annotations"][DESCRIPTION].is_null(),
        looks_like_ours: policy["metadata"]["annotations"][DESCRIPTION] == variant.description()
            || policy["spec"]["podSelector"]["matchLabels"][variant.pod_label()] == "allowed",
        spec: policy::canonical(&policy["spec"]).into(),
    })
}

fn raw<K: Resource<DynamicType = ()>>(client: &Client, namespace: &str) -> Api<RawObject> {
    Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<K>(&()))
}

/// Addresses from a watch that has gone deaf would cut Pods off.
async fn confirm_endpoints(client: &Client, wanted: &Wanted) -> anyhow::Result<()> {
    let live = raw::<Endpoints>(client, "default").get_opt("kubernetes").await.context("reading the Endpoints")?;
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
