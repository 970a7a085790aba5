//! The questions give no wrong answer. The oracle is the real API server, and kubectl against it.

use seedlet_testbed::Binaries;

use crate::setup::*;

/// The contexts `a` and `b`, each with a cluster of its own.
struct Fleet {
    clusters: [Cluster; 2],
    a: Api,
    b: Api,
    seedlet: TestDaemon,
}

impl Fleet {
    async fn start() -> Result<Self> {
        let (a, b) = tokio::try_join!(Cluster::start(), Cluster::start())?;
        let seedlet = TestDaemon::new("")?.with_variable("KUBECONFIG", "all");
        seedlet.folder.write(
            "all",
            contexts(&[("a", &a.kubeconfig("person")?), ("b", &b.kubeconfig("person")?)]),
        )?;
        Ok(Self {
            a: a.api().await?,
            b: b.api().await?,
            clusters: [a, b],
            seedlet,
        })
    }

    async fn says(&self, line: &str, code: i32) -> Result<String> {
        self.seedlet.says(&Vec::from_iter(line.split(' ')), code).await
    }

    async fn csv(&self, sql: &str) -> Result<String> {
        let printed = self.seedlet.says(&["query", "--format", "csv", sql], 0).await?;
        Ok(Vec::from_iter(printed.lines().skip(1)).join(" "))
    }

    /// Applies one object to each seed, and returns the paths at which they differ.
    async fn differences(&self, target: &str, [on_a, on_b]: [Value; 2]) -> Result<Vec<String>> {
        tokio::try_join!(self.a.apply(on_a), self.b.apply(on_b))?;
        let output = self.seedlet.output(&["compare", "--format", "json", target]).await?;
        let answer: Value = serde_json::from_slice(&output.stdout).with_context(|| everything(&output))?;
        let differences = items(&answer["objects"][0]["variants"][1]["differences"]);
        Ok(differences.map(|difference| text(&difference["path"]).into()).collect())
    }
}

fn map(name: &str, data: Value) -> Value {
    let mut map = object("v1", "ConfigMap", &format!("default/{name}"), json!({}));
    map["data"] = data;
    map
}

#[tokio::test]
async fn compare_counts_the_order_that_counts_and_each_item_once() -> Result<()> {
    let fleet = Fleet::start().await?;
    let mut definition = crds::crd("example.com/v1", "Wall", true);
    let free = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let peers = json!({"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"});
    let spec = json!({"type": "object", "properties": {"rules": {"type": "array", "items": free}, "peers": peers}});
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": spec}});
    for api in [&fleet.a, &fleet.b] {
        crds::install(api, vec![definition.clone()]).await?;
        eventually(async || api.get("/openapi/v3/apis/example.com/v1").await).await?;
    }
    let wall = |order: [&str; 2]| {
        let spec = json!({"spec": {"rules": order.map(|action| json!({"action": action})), "peers": order}});
        object("example.com/v1", "Wall", "default/w", spec)
    };
    assert_eq!(
        fleet
            .differences("wall/w", [["Deny", "Allow"], ["Allow", "Deny"]].map(wall))
            .await?,
        ["spec.rules"]
    );

    let role = |resources: &[&str]| {
        let rule = |resource| json!({"apiGroups": [""], "resources": [resource], "verbs": ["get"]});
        let rules = json!({"rules": Vec::from_iter(resources.iter().map(rule))});
        object("rbac.authorization.k8s.io/v1", "Role", "default/r", rules)
    };
    let roles = [role(&["pods", "services"]), role(&["services", "configmaps", "pods"])];
    assert_eq!(fleet.differences("role/r", roles).await?, ["rules[1]"]);

    let quota = |memory| {
        object(
            "v1",
            "ResourceQuota",
            "default/q",
            json!({"spec": {"hard": {"memory": memory}}}),
        )
    };
    assert_eq!(
        fleet.differences("quota/q", ["1Gi", "1073741824"].map(quota)).await?,
        [""; 0]
    );
    let sizes = ["1Gi", "1073741824"].map(|size| map("sizes", json!({"memory": size})));
    assert_eq!(fleet.differences("cm/sizes", sizes).await?, ["data.memory"]);
    let authorities = ["one", "other"].map(|pem| map("kube-root-ca.crt", json!({"ca.crt": pem})));
    assert_eq!(fleet.differences("cm/kube-root-ca.crt", authorities).await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn compare_tells_what_was_chosen_from_what_was_allocated_and_shows_it() -> Result<()> {
    let fleet = Fleet::start().await?;
    let service = |port: u16| {
        let ports = json!([{"name": "chosen", "port": 80, "nodePort": port}, {"name": "allocated", "port": 81}]);
        object(
            "v1",
            "Service",
            "default/s",
            json!({"spec": {"type": "NodePort", "ports": ports}}),
        )
    };
    let found = fleet.differences("svc/s", [30080, 30081].map(service)).await?;
    assert_eq!(found, ["spec.ports[port=80,protocol=TCP].nodePort"]);

    let held = with(
        map("held", json!({})),
        json!({"metadata": {"finalizers": ["example.com/keep"]}}),
    );
    fleet.b.delete(&fleet.b.apply(held.clone()).await?).await?;
    assert_eq!(
        fleet.differences("cm/held", [held.clone(), held]).await?,
        ["metadata.deletionTimestamp"]
    );

    let keys = ["end", "space", "indent", "unseen"];
    let texts = [
        ["a\nb\n", "a\r\nb\r\n"],
        ["a\nb", "a \nb"],
        ["a\n b", "a\n\tb"],
        ["a b", "a\u{a0}b"],
    ];
    let on = |seed: usize| {
        map(
            "texts",
            keys.iter().zip(texts).map(|(key, text)| (*key, text[seed])).collect(),
        )
    };
    fleet.differences("cm/texts", [on(0), on(1)]).await?;
    let printed = fleet.says("compare cm/texts", 3).await?;
    assert_has(
        &printed,
        &[
            r#"+ line 1: "a\r""#,
            r#"+ line 1: "a ""#,
            r#"+ line 2: "\tb""#,
            r#"+ "a\u{a0}b""#,
            r#"- line 1: "a" (later lines differ too"#,
        ],
    );

    for line in ["compare -n default cm,svc", "compare -n default"] {
        assert_has(
            &fleet.says(line, 3).await?,
            &["configmaps default/texts", "services default/s "],
        );
    }
    assert_has(
        &fleet.says("compare cm/held svc/s", 3).await?,
        &["(being deleted)", "30081"],
    );
    Ok(())
}

#[tokio::test]
async fn printed_cells_behave_as_what_they_stand_for() -> Result<()> {
    let fleet = Fleet::start().await?;
    let scaler = json!({"minReplicas": 2, "maxReplicas": 10, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "x"}});
    let template = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "x", "image": "x"}]}});
    let cron = |suspend: bool| {
        let spec =
            json!({"schedule": "0 0 * * *", "suspend": suspend, "jobTemplate": {"spec": {"template": template}}});
        object(
            "batch/v1",
            "CronJob",
            &format!("default/{suspend}"),
            json!({"spec": spec}),
        )
    };
    let volume = |size: &str| {
        let spec = json!({"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/x"}});
        object("v1", "PersistentVolume", &size.to_lowercase(), json!({"spec": spec}))
    };
    let resources = json!({"requests": {"memory": "512Mi"}, "limits": {"memory": "1Gi"}});
    let unplaced = json!({"spec": {"containers": [{"name": "x", "image": "x", "resources": resources}]}});
    fleet
        .a
        .apply_all([
            object(
                "autoscaling/v2",
                "HorizontalPodAutoscaler",
                "default/h",
                json!({"spec": scaler}),
            ),
            object(
                "policy/v1",
                "PodDisruptionBudget",
                "default/p",
                json!({"spec": {"maxUnavailable": 0}}),
            ),
            object("v1", "Pod", "default/unplaced", unplaced),
            cron(true),
            cron(false),
            volume("9Gi"),
            volume("1Ti"),
        ])
        .await?;
    for (sql, rows) in [
        (
            "select name from horizontalpodautoscalers where minpods < maxpods and minpods = '2'",
            "h",
        ),
        (
            r#"select name from poddisruptionbudgets where "max unavailable" = 0 and "min available" is null"#,
            "p",
        ),
        ("select name from cronjobs where not suspend", "false"),
        ("select count(*) from cronjobs where age > 3600", "0"),
        ("select count(*) from cronjobs where age > 0.5 * 86400", "0"),
        (
            "select p.name from pods p join containers c using (seed, namespace) where not c.ready",
            "unplaced",
        ),
        (
            "select name from flowschemas where matchingprecedence = '1' limit 1",
            "exempt",
        ),
        ("select name from pods where node is null", "unplaced"),
        ("select name from persistentvolumes order by capacity", "9gi 1ti"),
        (
            "select memory_request / memory_limit, memory_limit, quantity('7680Mi') / quantity('1Gi') from containers",
            "0.5,1073741824,7.5",
        ),
        (
            "select count(*) from seeds where version(version) > version('1.9')",
            "2",
        ),
    ] {
        assert_eq!(fleet.csv(sql).await?, rows, "{sql}");
    }
    let share = json!({"spec": {"maxUnavailable": "25%"}});
    fleet
        .a
        .apply_all([object("policy/v1", "PodDisruptionBudget", "default/share", share)])
        .await?;
    for (rest, advice) in [
        ("persistentvolumes where capacity > '10Gi'", "quantity('10Gi')"),
        ("pods where cpu_request < '100m'", "quantity('100m')"),
        ("containers where ready = 'false'", "write false"),
        ("pods where ready < 1", "cast(ready as real)"),
        ("seeds where version(version) < '1.31'", "version('1.31')"),
        (r#"poddisruptionbudgets where "max unavailable" > 5"#, "typeof"),
    ] {
        let refusal = fleet.csv(&format!("select name from {rest}")).await;
        assert_has(&refusal.err().context("it has an answer")?.to_string(), &[advice]);
    }

    let saved = "\u{feff}-- How many?\r\nselect count(*) n\r\n  from cronjobs;\r\n";
    fleet.seedlet.folder.write("q.sql", saved)?;
    assert_eq!(fleet.says("query --format csv -f q.sql", 0).await?, "n\n2\n");
    assert_eq!(
        run(fleet.seedlet.command(&["query", "--format", "csv"]), saved).await?,
        "n\n2\n"
    );
    Ok(())
}

#[tokio::test]
async fn the_requests_of_pods_add_up_to_what_kubectl_describes() -> Result<()> {
    let fleet = Fleet::start().await?;
    let wanting = |name: &str, cpu: &str| json!({"name": name, "image": "x", "resources": {"requests": {"cpu": cpu}}});
    let sidecar = with(wanting("sidecar", "100m"), json!({"restartPolicy": "Always"}));
    let placed = |name: &str, phase: &str, spec: Value| {
        let rest = json!({"spec": with(spec, json!({"nodeName": "n"})), "status": {"phase": phase}});
        object("v1", "Pod", &format!("default/{name}"), rest)
    };
    let room = json!({"cpu": "8", "memory": "8Gi", "pods": "100"});
    fleet
        .a
        .apply_all([
            object(
                "v1",
                "Node",
                "n",
                json!({"status": {"capacity": room, "allocatable": room}}),
            ),
            placed(
                "starting",
                "Pending",
                json!({"initContainers": [sidecar, wanting("init", "2")], "containers": [wanting("app", "1")]}),
            ),
            placed(
                "running",
                "Running",
                json!({"initContainers": [wanting("init", "1"), sidecar], "containers": [wanting("app", "1950m")]}),
            ),
            placed("done", "Succeeded", json!({"containers": [wanting("app", "30")]})),
            object(
                "v1",
                "Pod",
                "default/unplaced",
                json!({"spec": {"containers": [wanting("app", "32")]}}),
            ),
        ])
        .await?;
    let debugger = json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": "x"}]}});
    fleet
        .a
        .patch("/api/v1/namespaces/default/pods/running/ephemeralcontainers", debugger)
        .await?;

    let mut kubectl = std::process::Command::new(Binaries::find()?.path("kubectl"));
    kubectl.arg("--kubeconfig").arg(fleet.seedlet.folder.join("all"));
    kubectl.arg("--cache-dir").arg(fleet.seedlet.folder.join("cache"));
    kubectl.args(["--context", "a", "describe", "node", "n"]);
    let described = run(kubectl, "").await?;
    let allocated = described.split("Allocated resources").nth(1).context("no table")?;
    let cpu = allocated
        .split_whitespace()
        .skip_while(|word| *word != "cpu")
        .nth(1)
        .context("no cpu")?;
    assert_eq!(cpu, "4150m");
    assert_eq!(fleet.csv("select sum(cpu_request) from pods").await?, "4.15");
    assert_eq!(
        fleet
            .csv("select role, phase, node from containers where pod = 'running'")
            .await?,
        "init,Running,n sidecar,Running,n app,Running,n ephemeral,Running,n"
    );
    Ok(())
}

#[tokio::test]
async fn limits_hold_while_printing_and_json_has_the_exact_text() -> Result<()> {
    let fleet = Fleet::start().await?;
    let wide = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 400) \
                select iif(i = 1, hex(zeroblob(450000)), 'x'), i from n";
    let printed = fleet.seedlet.says(&["query", "--memory-limit", "32", wide], 0).await?;
    assert!((900_000..2_000_000).contains(&printed.len()), "{}", printed.len());
    // One step, which takes hours.
    let slow = "select instr(hex(zeroblob(20000000)), hex(zeroblob(10000000)) || '1')";
    let line = ["query", "--timeout", "1s", slow];
    let output = fleet.seedlet.output(&line);
    let output = tokio::time::timeout(std::time::Duration::from_secs(90), output).await??;
    assert_has(&everything(&output), &["raise --timeout"]);

    let odd = "a\u{1b}[2J\u{7f}\u{9b}\u{202e}\n b";
    let mut broken = crashing(pod("default/broken", "x", "x"));
    broken["status"]["containerStatuses"][0]["state"] = json!({"waiting": {"reason": "ErrImagePull", "message": odd}});
    fleet.a.apply(broken).await?;
    fleet
        .a
        .post(
            "/api/v1/namespaces/default/configmaps",
            map("odd", json!({"text": odd})),
        )
        .await?;
    fleet.b.apply(map("odd", json!({"text": ""}))).await?;
    for (line, code) in [
        (&["problems"][..], 3),
        (&["compare", "cm/odd"], 3),
        (
            &[
                "query",
                "select object ->> '$.data.text' from configmaps where name = 'odd'",
            ],
            0,
        ),
        (&["each", "--", "/bin/echo", "\u{7f}\u{9b}\u{202e}"], 0),
    ] {
        let printed = fleet
            .seedlet
            .says(&[&line[..1], &["--format", "json"], &line[1..]].concat(), code)
            .await?;
        assert!(printed.is_ascii(), "{printed}");
        assert_has(
            &printed,
            &[if line[0] == "each" {
                r"\u007f\u009b\u202e"
            } else {
                r"a\u001b[2J\u007f\u009b\u202e\n b"
            }],
        );
    }
    let for_a_person = fleet.says("problems", 3).await?;
    assert!(
        for_a_person.is_ascii() && !for_a_person.contains('\u{1b}'),
        "{for_a_person}"
    );
    assert_has(
        &for_a_person,
        &["$ kubectl --context a -n default describe pods/broken"],
    );
    Ok(())
}

#[tokio::test]
async fn a_cluster_counts_once_and_an_api_that_is_down_only_for_its_kinds() -> Result<()> {
    let fleet = Fleet::start().await?;
    let [a, b] = &fleet.clusters;
    let (dead, unreachable) = relayed(b).await?;
    dead.go_down();
    let all = [
        ("prod", &a.kubeconfig("person")?),
        ("prod-admin", &a.kubeconfig("admin")?),
        ("b", &b.kubeconfig("person")?),
        ("dead", &unreachable),
    ];
    fleet.seedlet.folder.write("all", contexts(&all))?;
    let spec = json!({
        "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": "default", "name": "absent"}, "insecureSkipTLSVerify": true,
    });
    let metrics = object(
        "apiregistration.k8s.io/v1",
        "APIService",
        "v1beta1.metrics.k8s.io",
        json!({"spec": spec}),
    );
    fleet.a.apply_all([pod("default/one", "x", "x"), metrics]).await?;
    eventually(async || {
        ensure!(fleet.a.ask("/apis/metrics.k8s.io/v1beta1").await?.status() == 503);
        Ok(())
    })
    .await?;

    for (flags, count, note) in [
        ("--context prod", "1", ""),
        (
            "--exclude dead",
            "1",
            "prod-admin is the same cluster as prod, and is left out",
        ),
        ("-l seedlet.dev/seed!=dead --all-contexts", "2", ""),
        ("-l seedlet.dev/seed=prod-admin", "1", ""),
    ] {
        let line = format!("query --format csv {flags} select\tcount(*)n\tfrom\tpods");
        let output = fleet.seedlet.output(&Vec::from_iter(line.split(' '))).await?;
        assert!(output.status.success(), "{flags}: {}", everything(&output));
        assert_has(&everything(&output), &[&format!("n\n{count}\n"), note]);
    }
    Ok(())
}
