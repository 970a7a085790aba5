use crate::setup::*;

async fn condition(garden: &Landscape, installation: &str) -> Result<Value> {
    Ok(required(
        &garden
            .get(&format!("{CORE}/controllerinstallations/{installation}"))
            .await?,
    ))
}

#[tokio::test]
async fn required_follows_objects_installations_and_registrations() -> Result<()> {
    let garden = garden_with_seed(&["Worker", "Network"]).await?;
    let foreign = json!({"type": "Healthy", "status": "True", "unknownField": 7});
    let their_wording = json!({
        "type": "Required",
        "status": "True",
        "reason": "ExtensionObjectsExist",
        "message": "Found: [Worker/aws Network/calico]",
    });
    garden
        .apply_all([
            extension("Worker", "default/w", "aws"),
            extension("Network", "default/n", "calico"),
            with(
                extension("Worker", "default/of-the-garden", "gcp"),
                json!({"spec": {"class": "garden"}}),
            ),
            registration("aws", &[("Worker", "aws"), ("Infrastructure", "aws")]),
            registration("gcp", &[("Worker", "gcp")]),
            registration("both", &[("Network", "calico"), ("Worker", "aws")]),
            with(installation("aws", "a"), json!({"status": {"conditions": [foreign]}})),
            with(
                installation("both", "a"),
                json!({"status": {"conditions": [their_wording]}}),
            ),
            with(
                installation("gcp", "a"),
                json!({"metadata": {"name": "of-a-shoot"}, "spec": {"shootRef": {"name": "s"}}}),
            ),
            installation("aws", "elsewhere"),
        ])
        .await?;
    let seedlet = TestDaemon::on(&garden, "seeds.names = ['a']").await?;
    // The CRD of Infrastructure is missing.
    let first = garden.await_required("aws-a", "True").await?;
    assert!(first["reason"] == "ExtensionObjectsExist" && text(&first["message"]).ends_with("[Worker/aws]"));
    assert_eq!(
        garden.get(&format!("{CORE}/controllerinstallations/aws-a")).await?["status"]["conditions"][0],
        foreign
    );

    garden.apply(installation("gcp", "a")).await?;
    assert_eq!(
        garden.await_required("gcp-a", "False").await?["reason"],
        "NoExtensionObjects"
    );
    garden.apply(registration("gcp", &[("Network", "calico")])).await?;
    garden.await_required("gcp-a", "True").await?;
    assert_eq!(condition(&garden, "both-a").await?, their_wording);

    garden.delete(&format!("{CORE}/controllerinstallations/both-a")).await?;
    garden
        .delete("/apis/extensions.gardener.cloud/v1alpha1/namespaces/default/workers/w")
        .await?;
    garden.await_required("aws-a", "False").await?;
    crds::install(&garden, vec![crds::extension("Infrastructure")]).await?;
    garden.apply(extension("Infrastructure", "default/i", "aws")).await?;
    garden.await_required("aws-a", "True").await?;
    garden
        .delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/infrastructures.extensions.gardener.cloud")
        .await?;
    garden.await_required("aws-a", "False").await?;
    seedlet.await_settled("a").await?;
    assert!(condition(&garden, "aws-elsewhere").await?.is_null() && condition(&garden, "of-a-shoot").await?.is_null());
    Ok(())
}

#[tokio::test]
async fn nothing_is_concluded_from_a_gap() -> Result<()> {
    let garden = Landscape::garden(Era::Now, &["Worker", "Network"]).await?;
    let to_garden = Front::start(&garden.cluster, true).await?;
    let to_seed = Front::start(&garden.cluster, true).await?;
    garden
        .add_seed("a", &garden.cluster.kubeconfig_through(to_seed.address(), "seedlet")?)
        .await?;
    for (name, kind) in [("aws", "Worker"), ("calico", "Network"), ("future", "Teleporter")] {
        garden
            .apply_all([registration(name, &[(kind, name)]), installation(name, "a")])
            .await?;
    }
    // A write to the garden fails, and so does the first list of an empty kind.
    to_garden.fail(StatusCode::INTERNAL_SERVER_ERROR, &["PATCH"]);
    to_seed.fail(StatusCode::FORBIDDEN, &["/workers"]);
    let kubeconfig = garden.cluster.kubeconfig_through(to_garden.address(), "seedlet")?;
    let seedlet = TestDaemon::with_garden(&kubeconfig, "seeds.names = ['a']")?
        .started()
        .await?;
    seedlet
        .await_problem("a", "installation_required", "writing Required")
        .await?;
    to_garden.pass();
    garden.await_required("calico-a", "False").await?;
    seedlet.await_phase("a", "Degraded", "watching workers").await?;
    garden.await_policy("garden", FIRST).await?;
    assert!(condition(&garden, "aws-a").await?.is_null());

    let odd = garden
        .apply(with(
            extension("Worker", "default/odd", ""),
            json!({"spec": {"type": {"private": "hunter2"}}}),
        ))
        .await?;
    to_seed.pass();
    seedlet
        .await_problem("a", "installation_required", "default/odd does not decode at spec.type")
        .await?;
    assert!(condition(&garden, "aws-a").await?.is_null());
    garden.delete(&odd).await?;
    garden.await_required("aws-a", "False").await?;
    seedlet
        .await_phase("a", "Degraded", "the kind Teleporter is not known")
        .await?;
    assert!(condition(&garden, "future-a").await?.is_null() && !seedlet.log().contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn a_seed_whose_name_has_passed_on_writes_no_false() -> Result<()> {
    let garden = garden_with_seed(&["Worker"]).await?;
    let front = Front::start(&garden.cluster, true).await?;
    let is_seed_watch = |head: &http::request::Parts| {
        head.uri.path().ends_with("/seeds") && head.uri.to_string().contains("watch=true")
    };
    front.intercept(move |head, _| is_seed_watch(head).then(|| seedlet_testbed::streamed(futures::stream::pending())));
    let seedlet = TestDaemon::with_garden(&garden.cluster.kubeconfig_through(front.address(), "seedlet")?, "")?
        .started()
        .await?;
    seedlet.await_settled("a").await?;
    garden.remove_seed("a").await?;
    garden
        .apply_all([
            seed("a", Era::Old),
            registration("aws", &[("Worker", "aws")]),
            installation("aws", "a"),
        ])
        .await?;
    seedlet
        .await_problem("a", "installation_required", "our view of the Seed is out of date")
        .await?;
    assert!(condition(&garden, "aws-a").await?.is_null());
    Ok(())
}

#[tokio::test]
async fn an_object_that_does_not_decode_blocks_only_false() -> Result<()> {
    let garden = garden_with_seed(&["Worker"]).await?;
    let broken = with(extension("Worker", "default/broken", ""), json!({"spec": {"type": 7}}));
    garden
        .apply_all([broken, extension("Worker", "default/sound", "aws")])
        .await?;
    for provider in ["aws", "gcp"] {
        garden
            .apply_all([
                registration(provider, &[("Worker", provider)]),
                installation(provider, "a"),
            ])
            .await?;
    }
    let seedlet = TestDaemon::on(&garden, "").await?;
    garden.await_required("aws-a", "True").await?;
    seedlet
        .await_worker("a", "installation_required", |worker| worker["settled"] == true)
        .await?;
    assert!(required(&garden.get(&format!("{CORE}/controllerinstallations/gcp-a")).await?).is_null());
    Ok(())
}
