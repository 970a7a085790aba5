//! What a config needs to be allowed. `rbac` prints this table, and `doctor` checks it.

use std::collections::BTreeSet;

use seedlet::{
    gardener::{CORE_GROUP, EXTENSIONS_GROUP, ExtensionKind},
    sources::{ArgoCd, KubeconfigSecrets},
    workers::ModeSetting,
};

use crate::config::{Authentication, Config, SourceKind};

const READ: &[&str] = &["get", "list", "watch"];
const FOLLOW: &[&str] = &["list", "watch"];

#[derive(Clone, Default)]
pub struct Permission {
    pub group: String,
    pub resource: String,
    pub verbs: &'static [&'static str],
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// Whether seedlet can do without it, perhaps more slowly or on fewer seeds.
    pub is_optional: bool,
}

fn need(verbs: &'static [&'static str], group: &str, resource: &str) -> Permission {
    Permission {
        verbs,
        group: group.into(),
        resource: resource.into(),
        ..Permission::default()
    }
}

impl Permission {
    fn within(self, namespace: &str) -> Self {
        Self {
            namespace: Some(namespace.into()).filter(|name: &String| !name.is_empty()),
            ..self
        }
    }

    fn named(self, name: &str) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    fn optional(self) -> Self {
        Self {
            is_optional: true,
            ..self
        }
    }
}

/// To notice new kinds at once, and to tell one cluster from another.
fn for_any_connection() -> Vec<Permission> {
    vec![
        need(FOLLOW, "apiextensions.k8s.io", "customresourcedefinitions").optional(),
        need(FOLLOW, "apiregistration.k8s.io", "apiservices").optional(),
        need(&["get"], "", "namespaces").named("kube-system").optional(),
    ]
}

pub fn in_the_garden(config: &Config) -> Vec<Permission> {
    let workers = config.effective_workers();
    let mut all = Vec::new();
    if config.needs_garden() {
        all = for_any_connection();
    }
    for source in config.sources.iter().filter(|source| source.is_in_the_garden()) {
        let namespace = |usual| source.namespace.as_deref().unwrap_or(usual);
        match source.kind {
            SourceKind::Gardener => all.extend(for_gardener_seeds(config)),
            SourceKind::Secrets => {
                let secrets = need(FOLLOW, "", "secrets");
                all.push(match namespace(KubeconfigSecrets::NAMESPACE) {
                    KubeconfigSecrets::ALL_NAMESPACES => secrets,
                    namespace => secrets.within(namespace),
                });
            }
            SourceKind::Shoots => {
                let subresource = format!("shoots/{}", source.shoot_access().subresource());
                for permission in [
                    need(FOLLOW, CORE_GROUP, "shoots"),
                    need(&["create"], CORE_GROUP, &subresource),
                ] {
                    // Without a namespace, the source takes what it may list.
                    all.push(match &source.namespace {
                        Some(namespace) => permission.within(namespace),
                        None => permission.optional(),
                    });
                }
            }
            SourceKind::ClusterProfile => {
                all.push(need(FOLLOW, "multicluster.x-k8s.io", "clusterprofiles").within(namespace("")));
            }
            SourceKind::Argocd => all.push(need(FOLLOW, "", "secrets").within(namespace(ArgoCd::NAMESPACE))),
            SourceKind::ClusterApi => {
                all.extend(
                    [need(FOLLOW, "cluster.x-k8s.io", "clusters"), need(READ, "", "secrets")]
                        .map(|p| p.within(namespace(""))),
                );
            }
            SourceKind::Kubeconfig => {}
        }
    }
    let required = workers.installation_required.mode;
    let state = workers.shoot_state.mode;
    let rows = [
        (
            required != ModeSetting::Off,
            need(FOLLOW, CORE_GROUP, "controllerinstallations"),
        ),
        (
            required != ModeSetting::Off,
            need(READ, CORE_GROUP, "controllerregistrations"),
        ),
        (
            required.may_write(),
            need(&["patch"], CORE_GROUP, "controllerinstallations/status"),
        ),
        (state != ModeSetting::Off, need(&["get"], CORE_GROUP, "shoots")),
        (
            state != ModeSetting::Off,
            need(
                if state.may_write() { &["get", "patch"] } else { &["get"] },
                CORE_GROUP,
                "shootstates",
            ),
        ),
        (
            config.writes_events(),
            need(&["create"], "", "events")
                .within(crate::events::NAMESPACE)
                .optional(),
        ),
        (
            config.coordination.enabled,
            need(&["get", "list", "create", "update"], "coordination.k8s.io", "leases")
                .within(&config.coordination.namespace),
        ),
    ];
    all.extend(
        rows.into_iter()
            .filter_map(|(applies, permission)| applies.then_some(permission)),
    );
    if config.serves_the_fleet() && config.fleet.authentication == Authentication::Garden {
        all.push(need(&["create"], "authentication.k8s.io", "tokenreviews"));
        all.push(need(&["create"], "authorization.k8s.io", "subjectaccessreviews"));
    }
    all
}

/// Which route to credentials a Seed takes depends on the Seed, so each is optional.
fn for_gardener_seeds(config: &Config) -> Vec<Permission> {
    let seeds = &config.seeds;
    let mut all = vec![need(FOLLOW, CORE_GROUP, "seeds")];
    if !seeds.names.is_empty() && seeds.names.iter().all(|name| seeds.kubeconfigs.contains_key(name)) {
        return all;
    }
    let mut namespaces = BTreeSet::from(["garden".to_owned()]);
    match seeds.secret_pattern() {
        Some((namespace, _)) if !namespace.contains("{name}") => drop(namespaces.insert(namespace.into())),
        Some(_) if seeds.names.is_empty() => namespaces = [String::new()].into(),
        Some((namespace, _)) => namespaces.extend(seeds.names.iter().map(|name| namespace.replace("{name}", name))),
        None => {}
    }
    if seeds.read_secrets {
        all.extend(
            namespaces
                .iter()
                .map(|namespace| need(READ, "", "secrets").within(namespace).optional()),
        );
    }
    let subresource = format!("shoots/{}", config.shoot_access().subresource());
    all.push(
        need(&["get"], "seedmanagement.gardener.cloud", "managedseeds")
            .within("garden")
            .optional(),
    );
    all.push(need(FOLLOW, CORE_GROUP, "shoots").within("garden").optional());
    all.push(need(&["create"], CORE_GROUP, &subresource).within("garden").optional());
    all
}

/// For the Gardener workers.
pub fn in_a_gardener_seed(config: &Config) -> Vec<Permission> {
    let workers = config.effective_workers();
    let mut all = Vec::new();
    let policy = workers.network_policy.mode;
    let [has_required, has_state, has_policy] =
        [workers.installation_required.mode, workers.shoot_state.mode, policy].map(|mode| mode != ModeSetting::Off);
    if has_required || has_state || has_policy {
        all.push(
            need(&["get"], "", "configmaps")
                .within("kube-system")
                .named("cluster-identity"),
        );
    }
    for kind in ExtensionKind::ALL {
        if has_state && kind.has_shoot_state {
            all.push(need(READ, kind.group, kind.plural));
        } else if has_required {
            all.push(need(FOLLOW, kind.group, kind.plural));
        }
    }
    if has_state {
        all.extend([
            need(FOLLOW, EXTENSIONS_GROUP, "clusters"),
            need(&["get"], "", "secrets"),
            need(&["get"], "", "configmaps"),
        ]);
    }
    if has_policy {
        let verbs = if policy.may_write() {
            &["list", "watch", "create", "patch", "delete"]
        } else {
            FOLLOW
        };
        all.push(need(verbs, "networking.k8s.io", "networkpolicies"));
        all.extend([
            need(READ, "", "namespaces"),
            need(READ, "", "endpoints").within("default").named("kubernetes"),
        ]);
    }
    all
}

/// A resource's group, its plural, and whether it is namespaced.
pub type Resolved = (String, String, bool);

/// For the connection and the fleet cache. A rule that `resolve` gives nothing for needs nothing.
pub fn in_any_seed(
    config: &Config,
    resolve: impl Fn(&seedlet::fleet_store::Rule) -> Option<Resolved>,
) -> Vec<Permission> {
    let fleet = &config.fleet;
    let mut all = for_any_connection();
    for rule in fleet.rules() {
        let Some((group, plural, is_namespaced)) = resolve(&rule) else {
            continue;
        };
        let permission = need(FOLLOW, &group, &plural);
        if is_namespaced && !rule.namespaces.is_empty() {
            all.extend(
                rule.namespaces
                    .iter()
                    .map(|namespace| permission.clone().within(namespace)),
            );
        } else {
            all.push(permission);
        }
    }
    all.extend((fleet.on_demand || config.problems.enabled).then(|| need(FOLLOW, "*", "*").optional()));
    all.extend((config.serves_the_fleet() && fleet.logs).then(|| need(&["get"], "", "pods/log")));
    all
}
