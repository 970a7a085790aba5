//! The table of permissions as Roles and their bindings.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

use kube::core::Version;
use serde_json::{Value, json};

use crate::{
    built_in,
    cli::{RbacArgs, Side},
    config::ConfigError,
    permissions::{self, Permission, Resolved},
};

/// A name that is not built in has to be the plural, with its group.
fn resolve(name: &str) -> Option<Resolved> {
    let name = name.to_lowercase();
    let name = match name.split('.').collect::<Vec<_>>()[..] {
        // Rights are the same at every version.
        [resource, version, ref group @ ..] if !matches!(Version::parse(version), Version::Nonconformant(_)) => {
            format!("{resource}.{}", group.join("."))
        }
        _ => name,
    };
    if let Some(known) = built_in::find(&name) {
        return Some((known.group, known.plural, known.namespaced));
    }
    let (plural, group) = name.split_once('.')?;
    Some((group.into(), plural.into(), true))
}

pub fn run(args: &RbacArgs) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let needed = if args.cluster == Side::Garden {
        permissions::in_the_garden(&config)
    } else if let Some(rule) = config.fleet.rules().find(|rule| resolve(&rule.name).is_none()) {
        return Err(ConfigError(format!(
            "fleet.resources: write {:?} as PLURAL.GROUP, since no seed is asked here",
            rule.name
        ))
        .into());
    } else {
        [
            permissions::in_any_seed(&config, |rule| resolve(&rule.name)),
            permissions::in_a_gardener_seed(&config),
        ]
        .concat()
    };
    for permission in needed
        .iter()
        .filter(|permission| !permission.resource.contains(['/', '*']))
    {
        if !permission.resource.ends_with('s') {
            let name = &permission.resource;
            seedlet::stderr::say(format!(
                "Note: {name:?} is taken for the plural, since no seed is asked here."
            ));
        }
    }
    if needed.is_empty() {
        seedlet::stderr::say("Note: this config needs no permissions there.");
    }
    if args.cluster == Side::Seed && !config.programs.is_empty() {
        seedlet::stderr::say("Note: add the permissions that your programs need. They use seedlet's credentials.");
    }
    let (namespace, name) = &args.service_account;
    let subject = match &args.user {
        Some(user) => json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": user}),
        None => json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}),
    };
    let mut out = std::io::stdout();
    // One cluster can be both.
    let usual = if args.cluster == Side::Garden {
        "seedlet-garden"
    } else {
        "seedlet-seed"
    };
    for document in documents(&needed, args.name.as_deref().unwrap_or(usual), &subject) {
        write!(out, "---\n{}", serde_saphyr::to_string(&document)?)?;
    }
    Ok(())
}

fn documents(needed: &[Permission], name: &str, subject: &Value) -> Vec<Value> {
    let mut by_namespace = BTreeMap::<_, BTreeMap<_, BTreeSet<&str>>>::new();
    for Permission {
        group,
        resource,
        verbs,
        namespace,
        name,
        ..
    } in needed
    {
        by_namespace
            .entry(namespace)
            .or_default()
            .entry((group, verbs, name))
            .or_default()
            .insert(resource);
    }
    let mut documents = Vec::new();
    for (namespace, rules) in by_namespace {
        let rules = rules.into_iter().map(|((group, verbs, name), resources)| {
            let mut rule = json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
            if let Some(name) = name {
                rule["resourceNames"] = json!([name]);
            }
            rule
        });
        let (kind, metadata) = match namespace {
            Some(namespace) => ("Role", json!({"name": name, "namespace": namespace})),
            None => ("ClusterRole", json!({"name": name})),
        };
        let api_version = "rbac.authorization.k8s.io/v1";
        documents.push(
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": Vec::from_iter(rules)}),
        );
        documents.push(json!({
            "apiVersion": api_version, "kind": format!("{kind}Binding"), "metadata": metadata, "subjects": [subject],
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
        }));
    }
    documents
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_resolve_without_a_cluster() {
        let resolved = |name| super::resolve(name).map(|(group, plural, _)| format!("{plural}.{group}"));
        for name in ["deploy", "Deployment", "deployments.apps", "deployments.v1.apps"] {
            assert_eq!(resolved(name).unwrap(), "deployments.apps");
        }
        assert_eq!(resolved("pods.v1").unwrap(), "pods.");
        assert_eq!(resolved("widgets.v1beta1.example.com").unwrap(), "widgets.example.com");
        assert_eq!(resolved("events.events.k8s.io").unwrap(), "events.events.k8s.io");
        assert_eq!(resolved("widgets"), None);
        for name in ["ingress", "Ingress.networking.k8s.io", "ing.v1.networking.k8s.io"] {
            assert_eq!(resolved(name).unwrap(), "ingresses.networking.k8s.io");
        }
        assert_eq!(resolved("networkpolicy").unwrap(), "networkpolicies.networking.k8s.io");
        assert_eq!(resolved("endpoint"), None);
    }
}
