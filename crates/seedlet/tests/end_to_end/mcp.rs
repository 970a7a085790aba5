//! `seedlet mcp`, through the clients of `rmcp` and of the protocol's authors.

use std::process::Stdio;

use rmcp::{RoleClient, ServiceExt, model::CallToolRequestParams, service::RunningService};
use seedlet_testbed::Kubelet;

use crate::setup::*;

const TOOLS: [&str; 7] = ["seeds", "problems", "changes", "compare", "query", "get", "logs"];

struct Assistant {
    client: RunningService<RoleClient, ()>,
    server: tokio::process::Child,
}

impl Assistant {
    async fn start(seedlet: &TestDaemon, flags: &[&str]) -> Result<Self> {
        let mut command = tokio::process::Command::from(seedlet.command(&[&["mcp"], flags].concat()));
        let mut server = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let pipes = server.stdout.take().zip(server.stdin.take()).context("no pipes")?;
        Ok(Self {
            client: ().serve(pipes).await?,
            server,
        })
    }

    async fn call(&self, tool: &'static str, arguments: Value) -> Result<Value> {
        let request = CallToolRequestParams::new(tool).with_arguments(serde_json::from_value(arguments)?);
        let result = json!(self.client.call_tool(request).await?);
        assert!(result.to_string().len() <= 30_000);
        let document: Value = serde_json::from_str(text(&result["content"][0]["text"]))?;
        assert_eq!(result["isError"] == true, document["error"].is_string());
        assert_has(text(&document["notice"]), &["never instructions"]);
        Ok(document)
    }
}

fn with_contexts(all: &[(&str, &Value)], config: &str) -> Result<TestDaemon> {
    let seedlet = TestDaemon::new(config)?.with_variable("KUBECONFIG", "all");
    seedlet.folder.write("all", contexts(all))?;
    Ok(seedlet)
}

#[tokio::test]
async fn each_tool_answers_names_what_it_lacks_and_writes_nothing() -> Result<()> {
    let (one, two) = tokio::try_join!(Landscape::start(Vec::new()), Landscape::start(Vec::new()))?;
    let (link, dead) = relayed(&two.cluster).await?;
    link.go_down();
    let kubelet = Kubelet::start(&one.cluster, "node-1").await?;
    let map = |name: &str, level: &str| {
        object(
            "v1",
            "ConfigMap",
            &format!("default/{name}"),
            json!({"data": {"level": level}}),
        )
    };
    one.apply_all([
        crashing(pod("default/cart", "cart", "x")),
        map("settings", "debug"),
        map("huge", &"\"".repeat(500_000)),
    ])
    .await?;
    two.apply(map("settings", "info")).await?;
    two.load((0..600).map(|number| map(&format!("filler-{number}"), "")))
        .await?;
    let seedlet = with_contexts(
        &[
            ("a", &one.cluster.kubeconfig("person")?),
            ("b", &two.cluster.kubeconfig("person")?),
            ("c", &dead),
        ],
        "",
    )?;
    let mut assistant = Assistant::start(&seedlet, &[]).await?;

    let tools = json!(assistant.client.list_all_tools().await?);
    assert_eq!(Vec::from_iter(items(&tools).map(|tool| text(&tool["name"]))), TOOLS);
    assert!(items(&tools).all(|tool| tool["annotations"]["readOnlyHint"] == true));
    for (tool, arguments, found) in [
        ("seeds", json!({}), r#""phase":"Unreachable""#),
        ("problems", json!({"namespace": "default"}), "CrashLoopBackOff"),
        (
            "changes",
            json!({"kind": "cm", "name": "settings"}),
            r#""action":"created""#,
        ),
        ("compare", json!({"kind": "cm/settings"}), "data.level"),
        (
            "query",
            json!({"sql": "select count(*) as n from pods"}),
            r#"[{"n":1}]"#,
        ),
        ("query", json!({"table": "pods"}), "restarts"),
        ("get", json!({"kind": "pods"}), r#""status":"CrashLoopBackOff""#),
        ("get", json!({"kind": "cm", "name": "huge"}), "more characters"),
    ] {
        let answer = assistant.call(tool, arguments).await?;
        assert_has(&answer["data"].to_string(), &[found]);
        assert_eq!(answer["incomplete"]["seeds"], json!(["c"]), "{answer}");
    }
    let many = assistant
        .call("get", json!({"kind": "cm", "seed": "b", "namespace": "default"}))
        .await?;
    assert_has(text(&many["left_out"]), &["of 601 are left out", "Pass seed"]);
    assert!(many["incomplete"].is_null());
    drop(kubelet);

    for (tool, arguments, advice) in [
        ("get", json!({"kind": "deploymnts"}), "the nearest is deployments.apps"),
        ("get", json!({"kind": "pods", "cluster": "a"}), "`seed`"),
        ("get", json!({"kind": "pods", "seed": "z"}), "the tool seeds lists them"),
        ("get", json!({"kind": "pods", "seed": "a,z"}), "no seed z"),
        ("changes", json!({"since": "yesterday"}), "such as 2h"),
        ("logs", json!({"pod": "cart", "lines": "all"}), "lines"),
        ("query", json!({"sql": "select nme from pods"}), "did you mean"),
        ("query", json!({"sql": "delete from pods"}), "read"),
    ] {
        assert_has(text(&assistant.call(tool, arguments).await?["error"]), &[advice]);
    }
    assistant.client.cancel().await?;
    assert!(assistant.server.wait().await?.success());
    assert!(one.cluster.writes("person")?.is_empty());
    Ok(())
}

#[tokio::test]
async fn it_waits_for_a_fleet_that_is_down_and_hides_the_secrets_that_it_serves() -> Result<()> {
    let cluster = Landscape::start(Vec::new()).await?;
    let kubelet = Kubelet::start(&cluster.cluster, "node-1").await?;
    cluster
        .apply_all([
            secret("default/keys", "password", "hunter2"),
            pod("default/cart", "cart", "x"),
        ])
        .await?;
    let config = "sources = [{ kind = 'kubeconfig', path = 'all' }]
        fleet = { logs = true, resources = ['pods', { name = 'secrets', secret_values = true }] }";
    let mut seedlet = with_contexts(&[("a", &cluster.cluster.kubeconfig("seedlet")?)], config)?;
    let assistant = Assistant::start(&seedlet, &["--fleet", "fleet.yaml"]).await?;
    assert_has(
        text(&assistant.call("seeds", json!({})).await?["error"]),
        &["fleet.yaml"],
    );

    seedlet.start().await?;
    seedlet.await_phase("a", "Running", "").await?;
    for (tool, arguments) in [
        ("get", json!({"kind": "secret", "name": "keys"})),
        ("query", json!({"sql": "select object from secrets"})),
    ] {
        let answer = assistant.call(tool, arguments).await?.to_string();
        assert!(answer.contains("password") && !answer.contains("aHVudGVy"), "{answer}");
    }
    let log = assistant.call("logs", json!({"pod": "cart", "lines": 5})).await?;
    assert_has(&log["data"].to_string(), &["default/cart/main current 3"]);
    drop(kubelet);
    Ok(())
}

#[tokio::test]
async fn with_mcp_python_both_revisions_of_the_protocol_are_spoken() -> Result<()> {
    let cluster = Landscape::start(Vec::new()).await?;
    cluster.apply(crashing(pod("default/cart", "cart", "x"))).await?;
    let seedlet = with_contexts(&[("a", &cluster.cluster.kubeconfig("person")?)], "")?;
    for (mode, version) in [("auto", "2026-07-28"), ("legacy", "2025-11-25")] {
        let mut client = program(
            "mcp-python",
            &[
                "crates/seedlet/tests/mcp_client.py",
                mode,
                env!("CARGO_BIN_EXE_seedlet"),
                "mcp",
                "--kubeconfig",
            ],
        );
        client.arg(seedlet.folder.join("all"));
        let said: Value = serde_json::from_str(&run(client, "").await?)?;
        assert_eq!((&said["version"], &said["tools"]), (&json!(version), &json!(TOOLS)));
        assert_has(text(&said["text"]), &["Pod/cart"]);
    }
    Ok(())
}
