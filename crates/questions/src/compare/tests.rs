use serde_json::json;

use seedlet_client_map::discovery::Resource;

use super::*;

fn found(filter: &Filter, name: &str, one: &Value, other: &Value) -> Vec<Difference> {
    let resource = Resource {
        group: name.split_once('.').map_or("", |(_, group)| group).into(),
        ..Resource::default()
    };
    let [one, other] = [one, other].map(|object| filter.tree(object, name));
    differences(one.as_ref(), other.as_ref(), Schema::of(&resource, &Value::Null))
}

fn differing(filter: &Filter, resource: &str, one: &Value, other: &Value) -> Vec<String> {
    let found = found(filter, resource, one, other);
    found.into_iter().map(|difference| difference.path).collect()
}

fn plainly(resource: &str, one: &Value, other: &Value) -> Vec<String> {
    differing(&Filter::default(), resource, one, other)
}

#[test]
fn what_a_cluster_allocates_is_no_difference_and_what_people_choose_is() {
    let service = |ip: &str, port: u32| {
        let metadata = json!({"uid": ip, "annotations": {"seedlet.dev/resource-version": ip}});
        json!({
            "metadata": metadata,
            "spec": {"clusterIP": ip, "ports": [{"port": 80, "nodePort": port}]},
            "status": {"a": ip},
        })
    };
    assert!(plainly("services", &service("10.0.0.1", 1), &service("10.0.0.2", 2)).is_empty());
    assert_eq!(
        plainly("services", &service("10.0.0.1", 1), &service("None", 1)),
        ["spec.clusterIP"]
    );
    assert_eq!(
        plainly("x", &json!({"ingress": [{}]}), &json!({"spec": {}})),
        ["ingress[0]"]
    );
}

#[test]
fn items_are_matched_by_their_key_and_arguments_by_their_place() {
    let side = json!({"name": "side", "image": "s"});
    let one =
        json!({"containers": [{"name": "main", "image": "1", "args": ["a", "b"]}, side], "verbs": ["get", "list"]});
    let other =
        json!({"containers": [side, {"name": "main", "image": "2", "args": ["b", "a"]}], "verbs": ["list", "get"]});
    assert_eq!(
        plainly("x", &one, &other),
        ["containers[name=main].args", "containers[name=main].image"]
    );
}

#[test]
fn paths_can_be_ignored_or_chosen_as_they_are_printed_or_more_loosely() {
    let object = |n: u32| {
        json!({
            "metadata": {"uid": n, "labels": {"a.b/c": n}},
            "spec": {"list": [{"name": "x", "n": n}]},
            "status": {"n": n},
        })
    };
    let with = |ignore: &[&str], only: &[&str]| {
        let own = |paths: &[&str]| paths.iter().map(ToString::to_string).collect();
        differing(
            &Filter {
                ignore: own(ignore),
                only: own(only),
                ..Filter::default()
            },
            "x",
            &object(1),
            &object(2),
        )
    };
    let label = r"metadata.labels.a\.b/c";
    for path in [
        "spec",
        ".spec.list.n",
        "spec.list[*].n",
        "spec.list[x]",
        "spec.list[name=x].n",
    ] {
        assert_eq!(with(&[path], &[]), [label], "{path}");
    }
    assert_eq!(with(&["spe", "spec.list[y]", label], &[]), ["spec.list[name=x].n"]);
    assert_eq!(with(&[], &["metadata"]), [label]);
    assert_eq!(with(&[], &["status"]), ["status.n"]);
}

#[test]
fn a_secret_shows_its_keys_only() {
    let redacted = |value: &str| {
        let mut secret = json!({"data": {"a": value}});
        assert!(Redaction::of_credentials("secrets").mask(&mut secret).unwrap());
        secret
    };
    let found = found(&Filter::default(), "secrets", &redacted("aHVudGVyMg=="), &Value::Null);
    assert_eq!(
        found,
        [Difference {
            path: "data.a".into(),
            value: "(hidden)".into(),
            usual: Value::Null
        }]
    );
    assert!(plainly("secrets", &redacted("1"), &redacted("2")).is_empty());
}

#[test]
fn the_order_of_rules_is_no_difference_and_that_of_init_containers_is() {
    let role = |verbs: [&str; 2]| json!({"rules": [{"verbs": verbs}, {"verbs": ["list"]}]});
    assert!(plainly("x", &role(["get", "watch"]), &role(["watch", "get"])).is_empty());
    let pod = |names: [&str; 2]| json!({"initContainers": names.map(|name| json!({"name": name}))});
    assert_eq!(plainly("x", &pod(["a", "b"]), &pod(["b", "a"])), ["initContainers"]);
}

#[test]
fn one_more_item_is_one_difference_and_so_is_another_order() {
    let env = |pairs: &[(&str, &str)]| json!({"env": Vec::from_iter(pairs.iter().map(|(name, value)| json!({"name": name, "value": value})))});
    let usual = env(&[("A", "1"), ("B", "2")]);
    assert_eq!(
        plainly("x", &env(&[("A", "0"), ("A", "1"), ("B", "2")]), &usual),
        ["env[name=A]"]
    );
    assert!(plainly("x", &env(&[("B", "2"), ("A", "1")]), &usual).is_empty());
    for pairs in [[("A", "1"), ("A", "2")], [("A", "1"), ("B", "$(A)")]] {
        assert_eq!(plainly("x", &env(&pairs), &env(&[pairs[1], pairs[0]])), ["env"]);
    }

    let rules =
        |actions: &str| json!({"rules": Vec::from_iter(actions.chars().map(|one| json!({"action": one, "n": 1})))});
    for (ours, paths) in [
        ("xabc", ["rules[0]"]),
        ("ac", ["rules[1]"]),
        ("axc", ["rules[1].action"]),
        ("bac", ["rules"]),
    ] {
        assert_eq!(
            plainly("walls.example.com", &rules(ours), &rules("abc")),
            paths,
            "{ours}"
        );
    }
}

#[test]
fn what_openshift_generates_is_no_difference() {
    let account = |suffix: &str| {
        json!({
            "metadata": {"annotations": {"openshift.io/sa.scc.uid-range": suffix}},
            "imagePullSecrets": [{"name": format!("default-dockercfg-{suffix}")}, {"name": "ours"}],
        })
    };
    assert!(plainly("serviceaccounts", &account("abcde"), &account("fghij")).is_empty());
    let secret =
        |name: &str| json!({"metadata": {"name": name, "annotations": {"kubernetes.io/service-account.name": "ci"}}});
    assert!(natural::has_a_generated_name(&secret("ci-dockercfg-abcde")));
    assert!(!natural::has_a_generated_name(&secret("ci-token")));
}

#[test]
fn one_more_item_without_a_key_is_one_difference() {
    let known = [json!({"key": "a"}), json!({"key": "b", "effect": "NoSchedule"})];
    let more = json!({"tolerations": [{"operator": "Exists"}, known[0], known[1]]});
    assert_eq!(
        plainly("pods", &more, &json!({"tolerations": known})),
        ["tolerations[0]"]
    );
}

#[test]
fn only_kubernetes_own_objects_get_its_leniency() {
    let info = |namespace: &str, region: &str| json!({"metadata": {"namespace": namespace, "name": "cluster-info"}, "data": {"region": region}});
    let differs = |namespace| plainly("configmaps", &info(namespace, "eu"), &info(namespace, "us")).len();
    assert_eq!((differs("kube-public"), differs("shop")), (0, 1));
    let differs = |resource| plainly(resource, &json!({"allowed": []}), &json!({"spec": {}})).len();
    assert_eq!((differs("deployments.apps"), differs("walls.example.com")), (0, 1));
}
