//! Which policies differ from what is wanted. While the addresses stay, only what has changed is looked at.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::{
    core::v1::{Endpoints, Namespace},
    networking::v1::NetworkPolicy,
};
use kube::{Client, Resource};
use parking_lot::Mutex;
use seedlet_gardener::{Metadata, Seed};
use seedlet_watch::{DecodeError, Listener, Mirror, ObjectKey, Query, RawObject, Signal};
use serde::Deserialize;
use serde_json::Value;

use super::{
    policy::{self, DESCRIPTION, Rule},
    resolver::Resolved,
    variant::Variant,
};
use crate::{
    PolicySettings,
    engine::{Plan, WriteGuard},
};

pub struct Planner<'a> {
    settings: &'a PolicySettings,
    client: Client,
    changed: Signal,
    namespaces: Tracked<NamespaceOutline>,
    endpoints: Mirror<Vec<Rule>>,
    /// By the name of their variant.
    policies: BTreeMap<String, Tracked<Existing>>,
    /// Those of the last plan.
    goals: Vec<Goal>,
    /// The policies that stand where ours should, under our name.
    foreign: BTreeSet<ObjectKey>,
}

#[derive(Clone, PartialEq)]
pub struct Job {
    pub variant: Variant,
    pub existing: Option<Existing>,
    /// None to delete it.
    pub wanted: Option<Arc<Wanted>>,
}

#[derive(Clone, PartialEq)]
pub struct Existing {
    pub resource_version: Option<String>,
    pub described: bool,
    /// Whether it selects our Pods or has our description. Under a name of our own, any other is left alone.
    looks_like_ours: bool,
    /// In canonical form.
    pub spec: Arc<str>,
}

#[derive(PartialEq)]
pub struct Wanted {
    /// As JSON, since a tree would take kilobytes on each seed.
    pub spec: String,
    pub canonical: String,
    /// The rules of the Endpoints that it was made from.
    pub endpoints: Vec<Rule>,
}

#[derive(PartialEq, Deserialize)]
struct NamespaceOutline {
    metadata: Metadata,
}

/// All that the fate of one variant's policy depends on, beside its namespace and itself.
#[derive(PartialEq)]
struct Goal {
    variant: Variant,
    /// None while the addresses are not known.
    wanted: Option<Arc<Wanted>>,
    is_onlooker: bool,
    may_delete: bool,
}

enum Verdict {
    Leave,
    Foreign,
    Write,
    Delete,
}

/// A mirror, and the keys that have changed in it since they were last taken.
struct Tracked<T> {
    mirror: Mirror<T>,
    changed: Arc<Mutex<BTreeSet<ObjectKey>>>,
    _listener: Listener<T>,
}

impl<T> Tracked<T> {
    fn new(mirror: Mirror<T>) -> Self {
        let changed = Arc::<Mutex<BTreeSet<_>>>::default();
        let noted = changed.clone();
        Self {
            _listener: mirror.listen(move |key, _| noted.lock().extend([key.clone()])),
            mirror,
            changed,
        }
    }

    fn take_changes(&self) -> BTreeSet<ObjectKey> {
        std::mem::take(&mut self.changed.lock())
    }
}

impl<'a> Planner<'a> {
    pub fn start(client: Client, settings: &'a PolicySettings, changed: Signal) -> Self {
        let endpoints = Query::of::<Endpoints>()
            .namespace("default")
            .fields("metadata.name=kubernetes");
        Self {
            settings,
            namespaces: Tracked::new(Mirror::start(
                &client,
                Query::of::<Namespace>().metadata_only(),
                &changed,
            )),
            endpoints: Mirror::start_with(&client, endpoints, &changed, Rule::all_of),
            policies: BTreeMap::new(),
            goals: Vec::new(),
            foreign: BTreeSet::new(),
            client,
            changed,
        }
    }

    pub fn plan(&mut self, seed: &Seed, guard: &WriteGuard, resolved: &Resolved) -> Plan<Job> {
        let variants = Variant::all(seed, self.settings);
        self.watch_policies(&variants);
        let changes = self.take_changes();
        let mut plan = Plan::default();
        let goals = self.goals(seed, variants, guard.is_onlooker(), resolved, &mut plan);
        if goals == self.goals {
            plan.covers = Some(changes);
        }
        self.goals = goals;
        self.add_jobs(&mut plan);
        let complaint = |key| format!("the NetworkPolicy {key} is someone else's; choose another name");
        plan.problems.extend(self.foreign.iter().map(complaint));
        plan.problems.dedup();
        plan
    }

    fn watch_policies(&mut self, variants: &[Variant]) {
        self.policies
            .retain(|name, _| variants.iter().any(|variant| variant.name == *name));
        for variant in variants {
            self.policies.entry(variant.name.clone()).or_insert_with_key(|name| {
                let query = Query::of::<NetworkPolicy>().fields(format!("metadata.name={name}"));
                let variant = variant.clone();
                let reduce = move |policy: &RawObject| existing(policy, &variant);
                Tracked::new(Mirror::start_with(&self.client, query, &self.changed, reduce))
            });
        }
    }

    /// The keys of the policies that have changed, or whose namespace has.
    fn take_changes(&self) -> BTreeSet<ObjectKey> {
        let namespaces = self.namespaces.take_changes();
        let mut keys = BTreeSet::new();
        for (name, policies) in &self.policies {
            keys.extend(policies.take_changes());
            keys.extend(namespaces.iter().map(|namespace| ObjectKey::new(&namespace.name, name)));
        }
        keys
    }

    /// One for each variant whose policies are known. What is not known is noted in `plan`.
    fn goals(
        &self,
        seed: &Seed,
        variants: Vec<Variant>,
        is_onlooker: bool,
        resolved: &Resolved,
        plan: &mut Plan<Job>,
    ) -> Vec<Goal> {
        // A gardenlet resolves the host in its own kubeconfig, which need not be the one in ours.
        let no_host = Resolved {
            rule: Some(Rule::default()),
            problem: None,
        };
        let resolved = if is_onlooker { &no_host } else { resolved };
        plan.waiting = resolved.rule.is_none() && resolved.problem.is_none();
        plan.problems.extend(resolved.problem.clone());

        let has_namespaces = plan.rely_on(&self.namespaces.mirror.read());
        let endpoints = self.read_endpoints(plan);
        let mut goals = Vec::new();
        for variant in variants {
            let has_policies = self
                .policies
                .get(&variant.name)
                .is_some_and(|policies| plan.rely_on(&policies.mirror.read()));
            if !(has_namespaces && has_policies) {
                continue;
            }
            let wanted = match (&endpoints, &resolved.rule) {
                (Some(endpoints), Some(host)) => wanted(&variant, endpoints, host, plan),
                _ => None,
            };
            goals.push(Goal {
                may_delete: variant.may_delete_on(seed),
                variant,
                wanted,
                is_onlooker,
            });
        }
        goals
    }

    fn read_endpoints(&self, plan: &mut Plan<Job>) -> Option<Vec<Rule>> {
        let endpoints = self.endpoints.read();
        if !plan.rely_on(&endpoints) {
            return None;
        }
        let rules = endpoints.objects.values().next().cloned();
        if rules.is_none() {
            plan.problems
                .push("the Endpoints default/kubernetes do not exist; policies stay as they are".into());
        }
        rules
    }

    fn add_jobs(&mut self, plan: &mut Plan<Job>) {
        match &plan.covers {
            None => self.foreign.clear(),
            Some(keys) => self.foreign.retain(|key| !keys.contains(key)),
        }
        let namespaces = self.namespaces.mirror.read();
        for goal in &self.goals {
            let name = &goal.variant.name;
            let Some(policies) = self.policies.get(name).map(|policies| policies.mirror.read()) else {
                continue;
            };
            let covered: Vec<_> = match &plan.covers {
                None => namespaces.objects.values().collect(),
                Some(keys) => {
                    let ours = keys.iter().filter(|key| key.name == *name);
                    ours.filter_map(|key| namespaces.objects.get(&ObjectKey::new("", &key.namespace)))
                        .collect()
                }
            };
            for NamespaceOutline { metadata: namespace } in covered {
                let key = ObjectKey::new(&namespace.name, name);
                let existing = policies.objects.get(&key);
                let wanted = match goal.judge(namespace, existing, self.settings) {
                    Verdict::Write => goal.wanted.clone(),
                    Verdict::Delete => None,
                    Verdict::Leave => continue,
                    Verdict::Foreign => {
                        self.foreign.insert(key);
                        continue;
                    }
                };
                plan.jobs.insert(
                    key,
                    Job {
                        variant: goal.variant.clone(),
                        existing: existing.cloned(),
                        wanted,
                    },
                );
            }
        }
    }
}

impl Goal {
    fn judge(&self, namespace: &Metadata, existing: Option<&Existing>, settings: &PolicySettings) -> Verdict {
        if namespace.deletion_timestamp.is_some() {
            return Verdict::Leave;
        }
        let is_foreign = !self.variant.has_gardeners_name() && existing.is_some_and(|policy| !policy.looks_like_ours);
        if !self.variant.belongs_in(&namespace.name, &namespace.labels, settings) {
            let may_belong = self.variant.may_belong_in(&namespace.name, &namespace.labels, settings);
            let is_unwanted = existing.is_some() && !is_foreign && !may_belong;
            return if is_unwanted && self.may_delete {
                Verdict::Delete
            } else {
                Verdict::Leave
            };
        }
        if is_foreign {
            return Verdict::Foreign;
        }
        let Some(wanted) = &self.wanted else {
            return Verdict::Leave;
        };
        let is_right = match existing {
            None => false,
            Some(policy) if self.is_onlooker => policy::is_same_but_for_a_host(&policy.spec, &wanted.canonical),
            Some(policy) => policy.described && *policy.spec == wanted.canonical,
        };
        if is_right { Verdict::Leave } else { Verdict::Write }
    }
}

fn wanted(variant: &Variant, endpoints: &[Rule], host: &Rule, plan: &mut Plan<Job>) -> Option<Arc<Wanted>> {
    let Some(spec) = policy::spec(variant.pod_label(), endpoints.iter().chain([host])) else {
        plan.problems
            .push("the API server has no ready address; policies stay as they are".into());
        return None;
    };
    Some(Arc::new(Wanted {
        canonical: policy::canonical(&spec),
        spec: spec.to_string(),
        endpoints: endpoints.to_vec(),
    }))
}

fn existing(object: &RawObject, variant: &Variant) -> Result<Existing, DecodeError> {
    let policy: Value = object.decode()?;
    let description = &policy["metadata"]["annotations"][DESCRIPTION];
    let selects_our_pods = policy["spec"]["podSelector"]["matchLabels"][variant.pod_label()] == "allowed";
    Ok(Existing {
        resource_version: object.meta().resource_version.clone(),
        described: !description.is_null(),
        looks_like_ours: selects_our_pods || *description == variant.description(),
        spec: policy::canonical(&policy["spec"]).into(),
    })
}
