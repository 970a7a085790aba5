//! What is cached.

use super::*;

#[tokio::test]
async fn rules_choose_seeds_objects_and_fields_and_a_reload_changes_them() -> Result<()> {
    let pods = "{ name = 'po', namespaces = [NS], seeds = ['a*'], selector = 'app!=twin', \
                prune = ['metadata.managedFields', 'spec.containers.image'] }";
    let mut fleet = Fleet::prepare(
        "rules",
        &format!("resources = [{pods}, {{ name = 'secrets', namespaces = [NS] }}]"),
    )
    .await?;
    let copy = json!({"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}}});
    fleet
        .a
        .api
        .apply(with(secret("rules/s", "password", "hunter2"), copy))
        .await?;
    let api = fleet.serve().await?;
    let list = await_list(&api, &fleet.path("pods"), &["one@a"]).await?;
    let one = &list["items"][0];
    assert!(one["metadata"]["managedFields"].is_null() && one["spec"]["containers"][0]["image"].is_null());
    assert_eq!(one["spec"]["containers"][0]["name"], "main");
    let hidden = api.get(&fleet.path("secrets/s")).await?;
    assert!(hidden["data"] == json!({"password": ""}) && !hidden.to_string().contains("hunter2"));

    let mut watch = api
        .watch(&fleet.path(&format!("pods?resourceVersion={}", version(&list))))
        .await?;
    let secrets = "{ name = 'secrets', namespaces = [NS], secret_values = true }";
    let namespaces = "{ name = 'ns', field_selector = 'metadata.name=rules' }";
    fleet.configure(&format!("resources = [{pods}, {secrets}, {namespaces}]"))?;
    fleet.seedlet.process()?.signal(Signal::HUP)?;
    eventually(async || {
        (api.get(&fleet.path("secrets/s")).await?["data"]["password"] == "aHVudGVyMg==")
            .then_some(())
            .context("hidden")
    })
    .await?;
    await_list(&api, "/api/v1/namespaces", &["rules@a", "rules@b"]).await?;

    assert_has(
        &warnings(&api.ask("/api/v1/namespaces/default/pods").await?),
        &["not cached"],
    );

    // Values go at once, even those of a seed that cannot be listed again.
    fleet.configure(&format!(
        "resources = [{pods}, {{ name = 'Secrets.V1', namespaces = [NS], field_selector = 'refused=1' }}]"
    ))?;
    fleet.seedlet.process()?.signal(Signal::HUP)?;
    eventually(async || {
        let answer = api.ask(&fleet.path("secrets")).await?;
        ensure!(
            answer.status() == 503 && text(&answer.body()["message"]).contains("refused"),
            "{answer:?}"
        );
        Ok(())
    })
    .await?;

    fleet.configure("resources = 7")?;
    fleet.seedlet.process()?.signal(Signal::HUP)?;
    fleet
        .seedlet
        .await_status(|status| text(&status["config_problem"]).contains("fleet.resources: expected a list"))
        .await?;
    fleet.a.api.delete(&fleet.path("pods/one")).await?;
    while events(&mut watch, 1).await? != ["DELETED one@a"] {}
    assert_eq!(
        fleet
            .a
            .cluster
            .requests("seedlet")?
            .iter()
            .filter(|r| r.verb == "list" && r.uri.contains("/rules/pods"))
            .count(),
        1
    );

    fleet.configure("resources = ['ns']\nstrict = true")?;
    fleet.seedlet.process()?.signal(Signal::HUP)?;
    fleet
        .seedlet
        .await_status(|status| status["config_problem"] == "the changes to fleet need a restart")
        .await?;
    assert_eq!(watch.event().await?["object"]["code"], 410);
    assert_eq!(api.ask(&fleet.path("pods")).await?.status(), 404);
    Ok(())
}

#[tokio::test]
async fn a_crd_that_is_late_or_at_another_version_affects_only_its_seed() -> Result<()> {
    let mut fleet = Fleet::prepare("late", "resources = ['widgets.example.com']\nstrict = false").await?;
    let api = fleet.serve().await?;
    let mut definition = crds::crd("example.com/v1", "Widget", true);
    definition["spec"]["versions"][0]["additionalPrinterColumns"] =
        json!([{"name": "Colour", "type": "string", "jsonPath": ".spec.colour"}]);
    crds::install(&fleet.a.api, vec![definition]).await?;
    fleet
        .a
        .api
        .apply(object(
            "example.com/v1",
            "Widget",
            "late/w",
            json!({"spec": {"colour": "teal"}}),
        ))
        .await?;
    await_list(&api, "/apis/example.com/v1/widgets", &["w@a"]).await?;
    fleet
        .seedlet
        .await_phase("b", "Degraded", "widgets.example.com is not served here")
        .await?;
    assert_eq!(fleet.kubectl("get widgets").await?, "NAME SEED COLOUR\nw a teal\n");

    crds::install(&fleet.b.api, vec![crds::crd("example.com/v2", "Widget", true)]).await?;
    fleet
        .b
        .api
        .apply(object("example.com/v2", "Widget", "late/w", json!({})))
        .await?;
    await_list(&api, "/apis/example.com/v2/widgets", &["w@b"]).await?;
    assert_has(
        &warnings(&api.ask("/apis/example.com/v1/widgets").await?),
        &["seed b", "at version v2"],
    );
    Ok(())
}

#[tokio::test]
async fn kinds_are_cached_on_demand_within_a_budget_and_dropped_when_unused() -> Result<()> {
    let mut fleet = Fleet::prepare(
        "demand",
        "on_demand = true\non_demand_idle = '3s'\non_demand_wait = '80s'\nmemory_budget_mib = 1",
    )
    .await?;
    for name in ["a", "b", "c"] {
        let noise = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(600_000));
        fleet
            .a
            .api
            .apply(object(
                "v1",
                "ConfigMap",
                &format!("demand/{name}"),
                json!({"data": {"noise": noise}}),
            ))
            .await?;
    }
    let api = fleet.serve().await?;
    let cached = async || {
        Result::<_>::Ok(
            fleet
                .seedlet
                .admin_get("/metrics")
                .await?
                .1
                .contains("seedlet_cache_objects{"),
        )
    };
    eventually(async || (!cached().await?).then_some(()).context("still cached")).await?;
    assert!(api.get("/apis/apps/v1").await?.to_string().contains("deployments"));
    let refusal = api.ask(&fleet.path("configmaps")).await?;
    assert!(
        refusal.status() == 507 && text(&refusal.body()["message"]).contains("memory budget of 1 MiB"),
        "{refusal:?}"
    );
    assert_eq!(names(&api.get(&fleet.path("pods")).await?), ALL);
    eventually(async || (!cached().await?).then_some(()).context("still cached")).await?;
    assert_eq!(names(&api.get(&fleet.path("pods")).await?), ALL);
    Ok(())
}

#[tokio::test]
async fn a_rule_does_not_hide_another_groups_kind_of_the_same_name() -> Result<()> {
    let mut fleet = Fleet::prepare(
        "shadow",
        "resources = ['limitranges']\non_demand = true\non_demand_wait = '80s'",
    )
    .await?;
    crds::install(
        &fleet.a.api,
        vec![crds::crd("shadow.example.com/v1", "LimitRange", true)],
    )
    .await?;
    let path = fleet
        .a
        .api
        .apply(object("shadow.example.com/v1", "LimitRange", "shadow/x", json!({})))
        .await?;
    let api = fleet.serve().await?;
    assert_eq!(name(&eventually(async || api.get(&path).await).await?), "x@a");
    Ok(())
}
