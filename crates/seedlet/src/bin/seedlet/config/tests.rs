use std::{collections::BTreeSet, path::Path};

use super::*;

fn load(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("c.toml");
    std::fs::write(&file, text).unwrap();
    let outcome = Config::load(
        Some(&file),
        variables.iter().map(|(name, value)| (name.into(), value.into())),
    );
    outcome.map_err(|error| error.0.replace(&format!("{}/", folder.path().display()), ""))
}

fn project_file(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)).unwrap()
}

/// The keys of the tables in lists, too.
fn every_key() -> BTreeSet<String> {
    let plugin = seedlet::client_map::AllowedPlugin::default();
    let tables = [
        ("sources[]", serde_json::json!(Source::default())),
        ("programs[]", serde_json::json!(Program::default())),
        ("problems.silence[]", serde_json::json!(Silence::default())),
        ("fleet.resources[]", serde_json::json!(Rule::default())),
        ("seeds.allow.plugins[]", serde_json::json!(plugin)),
    ];
    let nested = tables.iter().flat_map(|(list, table)| {
        table
            .as_object()
            .unwrap()
            .keys()
            .map(move |key| format!("{list}.{key}"))
    });
    environment::keys().into_keys().chain(nested).collect()
}

#[test]
fn the_example_holds_exactly_the_defaults() {
    use figment::providers::Format;
    let text = project_file("config.example.toml");
    let written: serde_json::Value = figment::providers::Toml::from_str(&text).unwrap();
    assert_eq!(
        serde_json::from_value::<Config>(written.clone()).unwrap(),
        Config::default()
    );
    for (key, default) in environment::keys() {
        let is_set = written.pointer(&format!("/{}", key.replace('.', "/"))).is_some();
        let name = key.rsplit('.').next().unwrap();
        let is_suggested = text.contains(&format!("# {name} = ")) || text.contains(&format!("# [[{key}]]"));
        // The default of this one follows `read_only`, which it would not if it were copied from here.
        let is_unset = default.is_null() || default.is_array() || key == "seeds.read_secrets";
        assert!(is_set || (is_suggested && is_unset), "{key} is not in the example");
    }
}

#[test]
fn the_manual_lists_every_key_with_its_default() {
    let manual = project_file("docs/configuration.md");
    let defaults = environment::keys();
    let rows = manual
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
    let rows: BTreeMap<_, _> = rows.filter(|(key, _)| !key.contains(char::is_uppercase)).collect();
    assert_eq!(
        rows.keys().map(ToString::to_string).collect::<BTreeSet<_>>(),
        every_key()
    );
    for (key, default) in defaults.iter().filter(|(_, default)| !default.is_null()) {
        assert!(
            rows[key.as_str()].starts_with(&format!(" `{default}` |")),
            "{key} defaults to {default}"
        );
    }
}

#[test]
fn keys_stay_as_released() {
    insta::assert_snapshot!(Vec::from_iter(every_key()).join("\n"));
}

#[test]
fn an_error_names_the_key_its_place_and_the_mend() {
    let cases = [
        (
            "[seeds]\nselecter = \"a\"",
            "c.toml:2:1: seeds.selecter: unknown key; did you mean selector?",
        ),
        (
            "[fleet]\nread_only = true",
            "c.toml:2:1: fleet.read_only: unknown key here; it belongs at the top",
        ),
        (
            "[workers.shoot_state]\n mode = \"on\"",
            "c.toml:2:2: workers.shoot_state.mode: unknown value \"on\"; allowed: auto, write, observe, off",
        ),
        (
            "[[programs]]\nname = 'a'\ncommand = ['x', '--c={config}']",
            "c.toml:3:17: programs.0.command.1: unknown placeholder {config}",
        ),
        (
            "[[programs]]\nname = 'cache'\ncommand = ['x']",
            "c.toml:2:1: programs.0.name: another program or worker",
        ),
        ("read_only = \"yes\"", "c.toml:1:1: read_only: expected true or false"),
        (
            "seeds.selector = \"a in b\"",
            "c.toml:1:7: seeds.selector: bad label selector",
        ),
        (
            "seeds.secret = \"seed\"",
            "c.toml:1:7: seeds.secret: expected NAMESPACE/NAME",
        ),
        (
            "client.qps = 0",
            "c.toml:1:8: client.qps: expected a whole number above 0",
        ),
        (
            "client.connect_timeout = 5",
            "c.toml:1:8: client.connect_timeout: expected a duration such as",
        ),
        (
            "client.connect_timeout = \"0s\"",
            "c.toml:1:8: client.connect_timeout: must be between",
        ),
        ("admin.listen = \":80\"", "c.toml:1:7: admin.listen: expected IP:PORT"),
        (
            "coordination.shard = 1",
            "c.toml:1:14: coordination.shard: must be below",
        ),
        (
            "fleet.resources = [\"pods\", { name = \"x\", prunes = [] }]",
            "c.toml:1:42: fleet.resources.1.prunes: unknown key; did you mean prune?",
        ),
        (
            "[[sources]]\nkind = \"argocd\"\n[[sources]]\nkind = \"secrets\"\npath = \"x\"",
            "c.toml:5:1: sources.1.path: this source takes only",
        ),
        (
            "[[sources]]\nkind = \"kubeconfig\"",
            "c.toml:1:1: sources.0: a kubeconfig source needs a path",
        ),
        ("users:\n- token: hunter2", "c.toml:1:6: not valid TOML"),
        (
            "# a\rread_only = true",
            "c.toml:1:4: not valid TOML: unexpected character",
        ),
    ];
    for (text, expected) in cases {
        let message = load(text, &[]).unwrap_err();
        assert!(
            message.starts_with(expected) && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[test]
fn variables_override_the_file_and_take_the_type_of_their_key() {
    let variables = [
        ("SEEDLET_READ_ONLY", "true"),
        ("SEEDLET_COORDINATION__NAMESPACE", "123"),
        ("SEEDLET_CLIENT__QPS", "7"),
        ("SEEDLET_SEEDS__NAMES", "a, b"),
        ("SEEDLET_SEEDS__KUBECONFIGS__A", "in-cluster"),
        (
            "SEEDLET_FLEET__RESOURCES",
            r#"["pods", {name = "nodes", seeds = ["a*"]}]"#,
        ),
        ("SEEDLET_PORT", "tcp://10.0.0.1:2790"),
        ("SEEDLET_FLEET_SERVICE_HOST", "10.0.0.1"),
        ("SEED_NAME", "ignored"),
    ];
    let config = load(
        "\u{feff}read_only = false\r\n[client]\r\nqps = 1\r\nburst = 2",
        &variables,
    )
    .unwrap();
    assert!(config.read_only);
    assert_eq!((config.client.qps.get(), config.client.burst.get()), (7, 2));
    assert_eq!(config.coordination.namespace, "123");
    assert_eq!(config.seeds.names, ["a", "b"]);
    assert_eq!(config.seeds.kubeconfigs["a"], Path::new(IN_CLUSTER));
    assert_eq!(config.fleet.resources[1].0.seeds, ["a*"]);
}

#[test]
fn a_bad_variable_is_named() {
    for (variable, value, expected) in [
        (
            "SEEDLET_CLIENT__QPS",
            "many",
            "SEEDLET_CLIENT__QPS: client.qps: expected a whole number",
        ),
        (
            "SEEDLET_CLEINT__QPS",
            "1",
            "SEEDLET_CLEINT__QPS: cleint: unknown key; did you mean client?",
        ),
        (
            "SEEDLET_READONLY",
            "true",
            "SEEDLET_READONLY: unknown variable; did you mean SEEDLET_READ_ONLY?",
        ),
        (
            "SEEDLET_READ_ONLY",
            "",
            "SEEDLET_READ_ONLY: read_only: expected true or false",
        ),
    ] {
        let message = load("", &[(variable, value)]).unwrap_err();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn paths_start_at_the_file_and_gardeners_variables_fill_gaps() {
    let config = load(
        "seeds.kubeconfigs.a = \"a.yaml\"",
        &[("GARDEN_KUBECONFIG", "g.yaml"), ("SEED_NAME", "a")],
    )
    .unwrap();
    assert!(config.seeds.kubeconfigs["a"].is_absolute());
    assert_eq!(config.seeds.kubeconfigs["a"].parent(), config.fleet.kubeconfig.parent());
    assert_eq!(
        (config.garden.kubeconfig.unwrap(), config.seeds.names),
        ("g.yaml".into(), vec!["a".to_owned()])
    );
}

#[test]
fn the_viewer_is_chosen_only_where_it_is_enough() {
    let access = |text| load(text, &[]).unwrap().shoot_access();
    assert_eq!(access("read_only = true"), ShootAccess::Viewer);
    assert_eq!(
        access("read_only = true\nworkers.shoot_state.mode = 'observe'"),
        ShootAccess::Admin
    );
    assert_eq!(
        access("read_only = true\nworkers.shoot_state.mode = \"off\""),
        ShootAccess::Viewer
    );
    assert_eq!(access("workers.shoot_state.mode = \"off\""), ShootAccess::Admin);
    assert_eq!(
        access("read_only = true\nworkers.shoot_state.mode = \"off\"\nfleet.resources = [\"Secret\"]"),
        ShootAccess::Admin
    );
}
