//! What the policy's spec should be, and how to get there.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::api::core::v1::Endpoints;
use seedlet_watch::{DecodeError, RawObject};
use serde_json::{Map, Value, json};

use crate::fields::set_fields;

pub const DESCRIPTION: &str = "gardener.cloud/description";

/// Addresses, and the protocols and ports on which they are reached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    pub addresses: BTreeSet<IpAddr>,
    pub ports: BTreeSet<(String, i32)>,
}

impl Rule {
    /// One for each subset, with its ready addresses.
    pub fn all_of(endpoints: &RawObject) -> Result<Vec<Self>, DecodeError> {
        let rules = endpoints
            .decode::<Endpoints>()?
            .subsets
            .into_iter()
            .flatten()
            .map(|subset| Self {
                addresses: subset
                    .addresses
                    .into_iter()
                    .flatten()
                    .filter_map(|address| address.ip.parse().ok())
                    .collect(),
                ports: subset
                    .ports
                    .into_iter()
                    .flatten()
                    .map(|p| (p.protocol.unwrap_or("TCP".into()), p.port))
                    .collect(),
            });
        Ok(rules.collect())
    }
}

/// None if no rule is left. An empty `to` or `ports` would mean "all", so such a rule is left out.
pub fn spec<'a>(pod_label: &str, rules: impl IntoIterator<Item = &'a Rule>) -> Option<Value> {
    let peer = |ip: &IpAddr| json!({"ipBlock": {"cidr": format!("{ip}/{}", if ip.is_ipv4() { 32 } else { 128 })}});
    let port = |(protocol, port): &(String, i32)| json!({"protocol": protocol, "port": port});
    let usable = rules
        .into_iter()
        .filter(|rule| !rule.addresses.is_empty() && !rule.ports.is_empty());
    let egress_rule = |rule: &Rule| {
        let peers: Vec<_> = rule.addresses.iter().map(peer).collect();
        let ports: Vec<_> = rule.ports.iter().map(port).collect();
        json!({"to": peers, "ports": ports})
    };
    let egress: Vec<_> = usable.map(egress_rule).collect();
    if egress.is_empty() {
        return None;
    }
    Some(json!({
        "podSelector": {"matchLabels": {pod_label: "allowed"}},
        "policyTypes": ["Egress"],
        "egress": egress,
    }))
}

/// A spec as text that is equal for equal meaning: absent and empty lists are alike, and order is ignored.
pub fn canonical(spec: &Value) -> String {
    match spec {
        Value::Array(items) => {
            format!(
                "[{}]",
                Vec::from_iter(BTreeSet::from_iter(items.iter().map(canonical))).join(",")
            )
        }
        Value::Object(_) => {
            let set = set_fields(spec).into_iter();
            format!(
                "{{{}}}",
                Vec::from_iter(set.map(|(name, value)| format!("{}:{}", json!(name), canonical(value)))).join(",")
            )
        }
        scalar => scalar.to_string(),
    }
}

/// Whether two canonical specs are the same, but for a rule in `found` that can be the addresses of a host name.
pub fn is_same_but_for_a_host(found: &str, wanted: &str) -> bool {
    if found == wanted {
        return true;
    }
    let Ok(found) = serde_json::from_str::<Value>(found) else {
        return false;
    };
    let rules = found["egress"].as_array().map_or(&[][..], Vec::as_slice);
    rules.iter().filter(|rule| may_be_a_host(rule)).any(|host| {
        let mut without = found.clone();
        without["egress"] = rules.iter().filter(|rule| *rule != host).cloned().collect();
        canonical(&without) == wanted
    })
}

/// Single addresses, on one TCP port.
fn may_be_a_host(rule: &Value) -> bool {
    let is_one_address = |peer: &Value| {
        let cidr = peer["ipBlock"]["cidr"].as_str().unwrap_or_default();
        cidr.ends_with(if cidr.contains(':') { "/128" } else { "/32" })
    };
    let has_one_port = matches!(rule["ports"].as_array().map(Vec::as_slice), Some([port]) if port["protocol"] == "TCP");
    plain_rule(rule).is_some() && has_one_port && rule["to"].as_array().is_some_and(|to| to.iter().all(is_one_address))
}

/// The JSON merge patch that turns `current` into `wanted`.
pub fn merge_patch(current: &Value, wanted: &Value) -> Value {
    let (Some(old), Some(new)) = (current.as_object(), wanted.as_object()) else {
        return wanted.clone();
    };
    let mut patch: Map<_, _> = old.keys().map(|name| (name.clone(), Value::Null)).collect();
    patch.extend(
        new.iter()
            .map(|(name, value)| (name.clone(), merge_patch(&current[name], value))),
    );
    patch.into()
}

/// A spec as lines for people: one for each field, or for each entry of a list.
pub fn lines(spec: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, value) in spec.as_object().into_iter().flatten() {
        let entries = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        lines.extend(
            entries
                .iter()
                .map(|entry| format!("{name}: {}", plain_rule(entry).unwrap_or_else(|| canonical(entry)))),
        );
    }
    lines.sort();
    lines
}

/// `10.0.0.1/32 on TCP/443`, for a rule that has nothing else in it.
fn plain_rule(rule: &Value) -> Option<String> {
    let has = |value: &Value, fields| value.as_object().is_some_and(|object| object.len() == fields);
    let peer = |peer: &Value| {
        let cidr = peer["ipBlock"]["cidr"].as_str()?;
        (has(peer, 1) && has(&peer["ipBlock"], 1)).then(|| cidr.to_owned())
    };
    let port =
        |port: &Value| has(port, 2).then(|| format!("{}/{}", port["protocol"].as_str().unwrap_or("?"), port["port"]));
    let to: BTreeSet<_> = rule["to"].as_array()?.iter().map(peer).collect::<Option<_>>()?;
    let ports: BTreeSet<_> = rule["ports"].as_array()?.iter().map(port).collect::<Option<_>>()?;
    Some(format!(
        "{} on {}",
        Vec::from_iter(to).join(" "),
        Vec::from_iter(ports).join(" ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec_for(subsets: &Value) -> Option<Value> {
        let endpoints = serde_json::from_str(&json!({"metadata": {}, "subsets": subsets}).to_string()).unwrap();
        spec("label", &Rule::all_of(&endpoints).unwrap())
    }

    #[test]
    fn no_rule_is_ever_empty() {
        let unready = json!({"notReadyAddresses": [{"ip": "10.0.0.1"}], "ports": [{"port": 443}]});
        assert_eq!(spec_for(&json!([unready, {"addresses": [{"ip": "10.0.0.1"}]}])), None);
        let twice = |port| json!({"addresses": [{"ip": "10.0.0.1"}, {"ip": "10.0.0.1"}], "ports": [{"port": port}]});
        let spec = spec_for(&json!([unready, twice(443), twice(6443)])).unwrap();
        assert_eq!(
            lines(&spec)[..2],
            ["egress: 10.0.0.1/32 on TCP/443", "egress: 10.0.0.1/32 on TCP/6443"]
        );
    }

    #[test]
    fn each_address_keeps_its_family_and_each_port_its_protocol() {
        let ports =
            json!([{"name": "a", "port": 443, "protocol": "TCP"}, {"name": "b", "port": 53, "protocol": "UDP"}]);
        let spec = spec_for(&json!([{"addresses": [{"ip": "fd00::1"}, {"ip": "10.0.0.1"}], "ports": ports}])).unwrap();
        assert_eq!(lines(&spec)[0], "egress: 10.0.0.1/32 fd00::1/128 on TCP/443 UDP/53");
    }

    #[test]
    fn a_gardenlet_may_add_one_host_and_nothing_else() {
        let rule =
            |cidr: &str| json!({"to": [{"ipBlock": {"cidr": cidr}}], "ports": [{"protocol": "TCP", "port": 443}]});
        let spec = |cidrs: &[&str]| canonical(&json!({"egress": Vec::from_iter(cidrs.iter().copied().map(rule))}));
        let is_same = |cidrs: &[&str]| is_same_but_for_a_host(&spec(cidrs), &spec(&["10.0.0.1/32"]));
        assert!(is_same(&["10.0.0.1/32"]));
        assert!(is_same(&["10.0.0.1/32", "fd00::1/128"]));
        assert!(!is_same(&["10.0.0.2/32"]));
        assert!(!is_same(&["10.0.0.1/32", "0.0.0.0/0"]));
        assert!(!is_same(&["10.0.0.1/32", "fd00::/32"]));
        assert!(!is_same(&["10.0.0.1/32", "10.0.0.2/32", "10.0.0.3/32"]));
    }

    #[test]
    fn only_meaning_is_compared_and_a_patch_removes_the_rest() {
        let wanted = json!({"podSelector": {"matchLabels": {"a": "b"}}, "egress": [1, 2]});
        let reordered = json!({"podSelector": {"matchLabels": {"a": "b"}}, "egress": [2, 1], "ingress": []});
        assert_eq!(canonical(&wanted), canonical(&reordered));
        let edited = json!({"podSelector": {"matchLabels": {"a": "b", "c": "d"}}, "egress": [1, 2], "ingress": [{}]});
        assert_ne!(canonical(&wanted), canonical(&edited));
        let patch = json!({"podSelector": {"matchLabels": {"a": "b", "c": null}}, "egress": [1, 2], "ingress": null});
        assert_eq!(merge_patch(&edited, &wanted), patch);
    }
}
