//! Key material does not get out.

use super::*;

#[tokio::test]
async fn gardeners_key_material_and_its_copies_are_hidden_in_objects_and_cells() -> Result<()> {
    let mut fleet = Fleet::prepare("keys", "on_demand = true\non_demand_wait = '80s'").await?;
    let mut definition = crds::crd("core.gardener.cloud/v1beta1", "InternalSecret", true);
    definition["spec"]["versions"][0]["additionalPrinterColumns"] = json!([
        {"name": "Key", "type": "string", "jsonPath": ".data.key"},
        {"name": "All", "type": "string", "jsonPath": ".data"},
    ]);
    crds::install(&fleet.a.api, vec![definition]).await?;
    let annotations = json!({"some.operator/state": "the key is private-key-1", "owner": "team-a"});
    let rest = json!({"metadata": {"annotations": annotations}, "data": {"key": "cHJpdmF0ZS1rZXktMQ=="}});
    fleet
        .a
        .api
        .apply(object("core.gardener.cloud/v1beta1", "InternalSecret", "keys/ca", rest))
        .await?;
    fleet.serve().await?;

    let whole = fleet.kubectl("get internalsecrets -o yaml").await?;
    let table = fleet.kubectl("get internalsecrets -o wide").await?;
    assert_has(&whole, &["key: \"\"", "owner: team-a"]);
    assert_has(&table, &["ca a"]);
    for printed in [whole, table] {
        assert!(
            !printed.contains("cHJpdmF0") && !printed.contains("private-key"),
            "{printed}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn values_go_at_once_when_a_plainer_entry_takes_over() -> Result<()> {
    let plain = "{ name = 'secrets', namespaces = [NS] }";
    let revealing = "{ name = 'secrets', namespaces = [NS], seeds = ['a'], secret_values = true }";
    let mut fleet = Fleet::prepare("plainer", &format!("resources = [{revealing}, {plain}]")).await?;
    fleet
        .a
        .api
        .apply_all(["one", "two"].map(|name| secret(&format!("plainer/{name}"), "k", "hunter2")))
        .await?;
    let api = fleet.serve().await?;
    let first = api.get(&fleet.path("secrets?limit=1")).await?;
    assert_eq!(first["items"][0]["data"]["k"], "aHVudGVyMg==");

    fleet.a.relay.go_down();
    fleet.configure(&format!("resources = [{plain}]"))?;
    fleet.seedlet.process()?.signal(Signal::HUP)?;
    fleet.seedlet.await_log("reloaded").await?;
    for query in [
        String::new(),
        format!("resourceVersion={}&resourceVersionMatch=Exact", version(&first)),
        format!("limit=1&continue={}", text(&first["metadata"]["continue"])),
    ] {
        let answer = api.ask(&fleet.path(&format!("secrets?{query}"))).await?;
        assert!(!answer.body().to_string().contains("aHVudGVy"), "{query}: {answer:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_new_entry_replaces_what_was_cached_on_demand() -> Result<()> {
    let mut fleet = Fleet::prepare("overruled", ON_DEMAND).await?;
    let api = fleet.serve().await?;
    assert_eq!(names(&api.get(&fleet.path("pods")).await?), ALL);
    fleet.configure(&format!(
        "{ON_DEMAND}\nresources = [{{ name = 'pods', seeds = ['a'], prune = ['spec'] }}]"
    ))?;
    fleet.seedlet.process()?.signal(Signal::HUP)?;
    let list = await_list(&api, &fleet.path("pods"), &ALL[..2]).await?;
    assert!(items(&list["items"]).all(|pod| pod["spec"].is_null()));
    Ok(())
}
