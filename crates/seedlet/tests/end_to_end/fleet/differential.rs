//! A seed's view is that seed: kubectl asks both, and no expected value is ours.

use seedlet_testbed::Binaries;

use super::*;

/// Seeds of their own, since every object of theirs is compared.
struct Pair {
    seedlet: TestDaemon,
    _clusters: Vec<Cluster>,
}

impl Pair {
    async fn start(clusters: Vec<Cluster>, user: &str) -> Result<Self> {
        let config = format!("sources = [{{ kind = 'kubeconfig', path = 'seeds.yaml' }}]\n[fleet]\n{ON_DEMAND}");
        let seedlet = TestDaemon::new(&config)?;
        let kubeconfigs: Vec<_> = clusters
            .iter()
            .map(|cluster| cluster.kubeconfig(user))
            .collect::<Result<_>>()?;
        seedlet.folder.write(
            "seeds.yaml",
            contexts(&Vec::from_iter(["a", "b"].into_iter().zip(&kubeconfigs))),
        )?;
        let seedlet = seedlet.started().await?;
        for seed in ["a", "b"].into_iter().take(clusters.len()) {
            seedlet.await_settled(seed).await?;
        }
        until(|| std::fs::read_to_string(seedlet.folder.join("fleet.yaml")).is_ok_and(|text| text.contains("seeds/a")))
            .await?;
        Ok(Self {
            seedlet,
            _clusters: clusters,
        })
    }

    /// The exit status, the output, and the server's errors.
    async fn ask(&self, file: &str, context: &str, line: &str) -> Result<String> {
        let mut kubectl = tokio::process::Command::new(Binaries::find()?.path("kubectl"));
        kubectl.env_clear().current_dir(self.seedlet.folder.join(""));
        // No discovery is kept, so that a changed CRD shows at once.
        let cache = format!("--cache-dir=cache/{}", fastrand::u64(..));
        let output = kubectl
            .args(["--kubeconfig", file, "--context", context, &cache])
            .args(line.split(' '))
            .output()
            .await?;
        let errors = String::from_utf8_lossy(&output.stderr);
        let errors = errors.lines().filter(|line| line.to_lowercase().starts_with("error"));
        Ok(format!(
            "{}\n{}\n{}",
            output.status,
            String::from_utf8(output.stdout)?,
            Vec::from_iter(errors).join("\n")
        ))
    }

    /// Repeats until both agree, since an age may turn between the two questions.
    #[track_caller]
    fn agree(&self, seed: &str, line: &str) -> impl Future<Output = Result<String>> {
        eventually(async move || {
            let view = format!("seeds/{seed}");
            let (theirs, ours) =
                tokio::try_join!(self.ask("seeds.yaml", seed, line), self.ask("fleet.yaml", &view, line))?;
            let expected = comparable(&theirs, None);
            let found = comparable(&ours, Some(seed));
            let diff = similar::TextDiff::from_lines(&expected, &found);
            ensure!(expected == found, "kubectl {line}\n{}", diff.unified_diff());
            Ok(expected)
        })
    }
}

/// Takes out what is ours, evens out the spacing, and hides ages under ten minutes, which move every second.
fn comparable(printed: &str, seed: Option<&str>) -> String {
    let mut lines = Vec::new();
    let mut seed_column = None;
    // One describer puts all annotations on one line.
    for line in printed.replace(",storageclass.", "\nstorageclass.").lines() {
        let is_heading = line.starts_with(|c: char| c.is_ascii_uppercase()) && line == line.to_uppercase();
        if is_heading || line.is_empty() {
            seed_column = if seed.is_some() { line.find("SEED   ") } else { None };
        }
        let line = match seed_column.and_then(|start| line.split_at_checked(start)) {
            Some((before, rest)) => format!("{before}{}", rest.split_once(' ').map_or("", |(_, after)| after)),
            None => line.into(),
        };
        let is_ours =
            |word: &&str| word.contains("seedlet.dev") || ["<none>", "Labels:", "Annotations:"].contains(word);
        let is_young = |word: &str| {
            let word = word.trim_end_matches(')');
            word.starts_with(char::is_numeric)
                && word
                    .trim_matches(|c: char| c.is_numeric() || "ms".contains(c))
                    .is_empty()
                && word.ends_with(['m', 's'])
        };
        let words = line
            .split_whitespace()
            .map(|word| if is_young(word) { "AGE" } else { word });
        let words: Vec<_> = words.filter(|word| !is_ours(word)).collect();
        let is_a_version = line.contains("esourceVersion") || line.contains("Resource Version");
        let is_only_a_key = matches!(line.trim(), "annotations:" | "labels:");
        if !line.contains("seedlet.dev") && !is_a_version && !is_only_a_key && !words.is_empty() {
            lines.push(words.join(" ") + "\n");
        }
    }
    lines.concat()
}

#[tokio::test]
async fn every_built_in_kind_reads_as_it_does_on_the_seed() -> Result<()> {
    let cluster = Cluster::start().await?;
    let api = cluster.api().await?;
    api.apply(namespace("shop", "")).await?;
    for object in states::built_in() {
        let path = api.apply(object).await?;
        if path.ends_with("/doomed") {
            api.delete(&path).await?;
        }
    }
    let pair = Pair::start(vec![cluster], "admin").await?;
    let listable = pair.agree("a", "api-resources --verbs=list -o name").await?;
    // The API server's own health comes in no fixed order.
    let kinds: Vec<_> = listable
        .lines()
        .skip(1)
        .filter(|kind| *kind != "componentstatuses")
        .collect();
    assert!(kinds.len() > 55, "{kinds:?}");
    let all = kinds.join(",");

    let wide = pair.agree("a", &format!("get {all} -A -o wide")).await?;
    assert_has(
        &wide,
        &[
            "exit status: 0",
            "doomed Terminating",
            "3 (9h ago)",
            "Init:ImagePullBackOff",
            "14h Warning",
        ],
    );
    for line in [
        format!("get {all} -A"),
        format!("get {all} -A -o yaml"),
        format!("describe {all} -n shop"),
        "get all -n shop --chunk-size=2".into(),
        "get pods -n shop --sort-by=.status.phase".into(),
        "get componentstatus etcd-0".into(),
        "get events -n shop --field-selector source=x".into(),
        "get events.events.k8s.io -n shop --field-selector regarding.apiVersion!=v9,reason=Failed".into(),
        "get pods -n shop --field-selector spec.host=node-1".into(),
        "get pods -n shop --field-selector spec.colour=red".into(),
        "get horizontalpodautoscalers.v1.autoscaling -n shop -o yaml".into(),
        "get deploy x -n shop --subresource=scale".into(),
        "get deploy x -n shop --subresource=scale -o yaml".into(),
        "get deploy x -n shop --subresource=status".into(),
        "get pod absent -n shop".into(),
        "get pod absent -n absent".into(),
        "get tokenreviews".into(),
        "events -n shop".into(),
        "explain deploy.spec.strategy".into(),
        "explain pods.spec.nodeName --output plaintext-openapiv2".into(),
        "api-resources --verbs=get".into(),
        "api-versions".into(),
        "version -o yaml".into(),
    ] {
        pair.agree("a", &line).await?;
    }
    Ok(())
}

fn definition(api_version: &str, kind: &str, namespaced: bool, columns: &[(&str, &str, &str)]) -> Value {
    let mut crd = crds::crd(api_version, kind, namespaced);
    let column = |(name, kind, path): &(&str, &str, &str)| json!({"name": name, "type": kind, "jsonPath": path});
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = columns.iter().map(column).collect();
    crd
}

#[tokio::test]
async fn seeds_whose_crds_differ_each_show_their_own_to_a_user_who_cannot_read_crds() -> Result<()> {
    let clusters: Vec<_> = <[Cluster; 2]>::from(tokio::try_join!(Cluster::start(), Cluster::start())?).into();
    let a = clusters[0].api().await?;
    let b = clusters[1].api().await?;
    let odd = [
        ("Size", "integer", ".spec.size"),
        ("First", "string", ".spec.list[].n"),
        ("Team", "string", r".metadata.labels.example\.com\/team"),
        ("Ready", "date", r#".spec.conditions[?(@.type=="Ready")].at"#),
    ];
    let plain = [("Colour", "string", ".spec.colour"), ("Size", "integer", ".spec.size")];
    let of_a = [
        ("v1", "Widget", true, &odd[..]),
        ("v1", "Gadget", true, &odd),
        ("v1", "Gizmo", true, &odd),
    ];
    let of_b = [
        ("v1", "Widget", true, &plain[..]),
        ("v1beta1", "Gadget", true, &plain),
        ("v1", "Gizmo", false, &plain),
    ];
    let conditions =
        json!([{"type": "Other", "at": states::hours_ago(30)}, {"type": "Ready", "at": states::hours_ago(10)}]);
    let content = json!({
        "metadata": {"labels": {"example.com/team": "red"}},
        "spec": {"size": 3, "colour": "teal", "list": [{"n": "one"}], "conditions": conditions},
    });
    for (api, kinds) in [(&a, of_a), (&b, of_b)] {
        let rules = json!([{"apiGroups": ["example.com"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
        api.apply_all(grant("limited-user", "", rules)).await?;
        for (version, kind, namespaced, columns) in kinds {
            let api_version = format!("example.com/{version}");
            crds::install(api, vec![definition(&api_version, kind, namespaced, columns)]).await?;
            api.apply(object(
                &api_version,
                kind,
                if namespaced { "default/x" } else { "x" },
                content.clone(),
            ))
            .await?;
        }
    }
    let pair = Pair::start(clusters, "limited-user").await?;
    for seed in ["a", "b"] {
        for line in [
            "get widgets,gadgets,gizmos -A",
            "get widgets,gadgets,gizmos -o yaml",
            "api-resources --api-group=example.com",
            "explain gadgets",
            "get secrets",
            "get secret x",
            "get nodes",
        ] {
            pair.agree(seed, line).await?;
        }
    }
    let merged = comparable(&pair.ask("fleet.yaml", "fleet", "get widgets").await?, None);
    assert_has(
        &merged,
        &[
            "NAME SEED COLOUR SIZE FIRST TEAM READY",
            "x a 3 one red 10h",
            "x b teal 3",
        ],
    );
    assert_has(
        &pair.ask("fleet.yaml", "fleet", "get secrets").await?,
        &["exit status: 1", "(Forbidden): secrets is forbidden"],
    );

    a.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gizmos.example.com")
        .await?;
    eventually(async || crds::install(&a, vec![definition("example.com/v1", "Gizmo", false, &plain)]).await).await?;
    eventually(async || a.apply(object("example.com/v1", "Gizmo", "y", content.clone())).await).await?;
    assert_has(&pair.agree("a", "get gizmos").await?, &["y teal 3"]);

    // Without the right to watch CRDs, new columns show with the next event.
    crds::install(&b, vec![definition("example.com/v1", "Widget", true, &odd)]).await?;
    eventually(async || {
        b.patch(
            "/apis/example.com/v1/namespaces/default/widgets/x",
            json!({"touched": fastrand::u32(..)}),
        )
        .await?;
        let printed = comparable(&pair.ask("fleet.yaml", "seeds/b", "get widgets").await?, Some("b"));
        printed.contains("x 3 one red 10h").then_some(()).context(printed)
    })
    .await
}
