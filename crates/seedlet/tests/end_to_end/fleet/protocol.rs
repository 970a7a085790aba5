use std::io::Read;

use super::*;

#[tokio::test]
async fn reads_agree_on_one_short_version_and_bad_ones_are_refused() -> Result<()> {
    let (fleet, api) = Fleet::start("versions", "").await?;
    let list = api.get(&fleet.path("pods")).await?;
    assert_eq!(names(&list), ALL);
    let one = api.get(&fleet.path("pods/one")).await?;
    let original = fleet.a.api.get(&fleet.path("pods/one")).await?;
    assert_eq!(one, list["items"][0]);
    assert_eq!(
        one["metadata"]["annotations"]["seedlet.dev/resource-version"],
        version(&original)
    );
    let ours = json!({
        "metadata": {"annotations": null, "labels": {"seedlet.dev/seed": null}, "resourceVersion": version(&original)},
    });
    assert_eq!(with(one.clone(), ours), original, "no field is lost");
    let latest: i64 = version(&list).parse()?;

    let token = api.get(&fleet.path("pods?limit=1")).await?["metadata"]["continue"].take();
    for (rest, code) in [
        (format!("pods/one?resourceVersion={}", version(&one)), 200),
        (format!("pods?resourceVersion={}", version(&one)), 200),
        (format!("pods?resourceVersion={}", latest + 1000), 504),
        (format!("pods?resourceVersion={}", version(&original)), 410),
        (format!("pods?limit=1&labelSelector=app&continue={}", text(&token)), 400),
        ("pods?resourceVersion=garbage".into(), 400),
        ("pods?watch=true&resourceVersion=garbage".into(), 400),
        ("pods?continue=garbage".into(), 400),
        ("pods?resourceVersion=0&resourceVersionMatch=Exact".into(), 422),
        ("pods?labelSelector=a%20in%20b".into(), 400),
        ("pods?fieldSelector=spec.colour=red".into(), 400),
        ("pods/absent".into(), 404),
        ("pods/twin".into(), 409),
        ("pods/one/exec".into(), 405),
        ("pods/one/log".into(), 405),
        ("services".into(), 404),
    ] {
        let answer = api.ask(&fleet.path(&rest)).await?;
        assert_eq!(answer.status(), code, "{rest}: {}", answer.body());
        assert_eq!(answer.body()["kind"] == "Status", code != 200);
    }
    assert_has(
        text(&api.ask(&fleet.path("pods/twin")).await?.body()["message"]),
        &["a, b"],
    );
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        assert_eq!(
            api.answer(
                http::Request::builder().method(method).uri(fleet.path("pods/one")),
                "{}"
            )
            .await?
            .status(),
            405
        );
    }
    let page = api.get(&fleet.path("pods?limit=2&resourceVersion=0")).await?;
    assert!(names(&page) == ALL[..2] && page["metadata"]["continue"].is_string());
    assert_eq!(
        Vec::from_iter(items(&api.get("/api/v1").await?["resources"]).map(|resource| &resource["name"])),
        ["pods"]
    );
    Ok(())
}

#[tokio::test]
async fn three_views_selectors_and_forms() -> Result<()> {
    let (fleet, api) = Fleet::start("views", "").await?;
    assert_has(&warnings(&api.ask(&fleet.path("pods")).await?), &["several seeds"]);
    let of_b = fleet.seedlet.fleet_api("seeds/b").await?;
    let qualified = fleet.seedlet.fleet_api("qualified").await?;
    assert_eq!(names(&of_b.get("/api/v1/pods").await?), ALL[2..]);
    assert_eq!(name(&of_b.get(&fleet.path("pods/twin")).await?), "twin@b");
    assert_eq!(
        names(&qualified.get("/api/v1/pods").await?),
        ["one.a@a", "twin.a@a", "twin.b@b", "two.b@b"]
    );
    assert_eq!(
        qualified.get(&fleet.path("pods/twin.b")).await?["metadata"]["annotations"]["seedlet.dev/name"],
        "twin"
    );

    for (query, wanted) in [
        ("labelSelector=app%20notin%20(twin)", &["one@a", "two@b"][..]),
        ("labelSelector=seedlet.dev/seed=b,app=twin", &["twin@b"]),
        ("fieldSelector=metadata.name=twin", &["twin@a", "twin@b"]),
        ("fieldSelector=spec.nodeName=node-1,status.phase!=Failed", ALL),
        ("fieldSelector=spec.nodeName=node-2", &[]),
    ] {
        assert_eq!(
            names(&api.get(&fleet.path(&format!("pods?{query}"))).await?),
            wanted,
            "{query}"
        );
    }
    let accepting = async |accept: &str| {
        api.answer(http::Request::get(fleet.path("pods")).header("accept", accept), [])
            .await
    };
    let metadata = accepting(
        "application/vnd.kubernetes.protobuf,application/json;v=v1;g=meta.k8s.io;as=PartialObjectMetadataList",
    )
    .await?
    .into_body();
    assert!(
        metadata["kind"] == "PartialObjectMetadataList"
            && names(&metadata) == ALL
            && metadata["items"][0]["spec"].is_null()
    );
    assert_eq!(accepting("application/vnd.kubernetes.protobuf").await?.status(), 406);

    fleet
        .a
        .api
        .apply(with(
            fleet.pod("large", "x"),
            json!({"metadata": {"annotations": {"a": "b".repeat(200_000)}}}),
        ))
        .await?;
    let plain = await_list(&api, &fleet.path("pods"), &[&["large@a"], ALL].concat()).await?;
    let zipped = api
        .send(
            http::Request::get(fleet.path("pods")).header("accept-encoding", "gzip"),
            [],
        )
        .await?;
    let zipped = zipped.into_body().collect_bytes().await?;
    let mut unzipped = String::new();
    flate2::read::GzDecoder::new(&zipped[..]).read_to_string(&mut unzipped)?;
    assert!(zipped.len() < 20_000 && names(&serde_json::from_str(&unzipped)?) == names(&plain));
    Ok(())
}

#[tokio::test]
async fn watches_start_resume_select_and_end_as_kubernetes_does() -> Result<()> {
    let (mut fleet, api) = Fleet::start("watches", "").await?;
    let mut plain = api.watch(&fleet.path("pods")).await?;
    let mut initial = [
        plain.event().await?,
        plain.event().await?,
        plain.event().await?,
        plain.event().await?,
    ];
    assert!(initial.is_sorted_by_key(|event| version(&event["object"]).to_owned()));
    // Resuming among the initial events skips nothing.
    let mut resumed = api
        .watch(&fleet.path(&format!("pods?resourceVersion={}", version(&initial[1]["object"]))))
        .await?;
    let mut seen = [
        events(&mut resumed, 2).await?,
        initial[..2]
            .iter()
            .map(|event| format!("ADDED {}", name(&event["object"])))
            .collect(),
    ]
    .concat();
    seen.sort();
    initial.sort_by_key(|event| name(&event["object"]));
    assert_eq!(seen, initial.map(|event| format!("ADDED {}", name(&event["object"]))));

    let mut streamed = api
        .watch(&fleet.path("pods?sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"))
        .await?;
    events(&mut streamed, 4).await?;
    let end = streamed.event().await?;
    assert!(
        end["type"] == "BOOKMARK" && end["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"] == "true"
    );
    let start = version(&end["object"]);

    fleet.b.api.apply(fleet.pod("two", "chosen")).await?;
    fleet.b.api.apply(fleet.pod("two", "dropped")).await?;
    fleet.b.api.delete(&fleet.path("pods/twin")).await?;
    assert_eq!(events(&mut streamed, 2).await?, ["MODIFIED two@b", "MODIFIED two@b"]);
    await_list(&api, &fleet.path("pods"), &["one@a", "twin@a", "two@b"]).await?;
    let query = format!(
        "pods?resourceVersion={start}&labelSelector=app=chosen&fieldSelector=spec.nodeName=node-1\
         &timeoutSeconds=1&allowWatchBookmarks=true"
    );
    let mut narrow = api.watch(&fleet.path(&query)).await?;
    assert_eq!(
        events(&mut narrow, 3).await?,
        ["ADDED two@b", "DELETED two@b", "BOOKMARK @"]
    );
    assert_eq!(narrow.line().await?, None);
    assert_eq!(
        names(
            &api.get(&fleet.path(&format!("pods?resourceVersion={start}&resourceVersionMatch=Exact")))
                .await?
        ),
        ALL
    );

    // The token and the certificate outlive a restart, and versions do not.
    let kubeconfig = std::fs::read(fleet.seedlet.folder.join("fleet.yaml"))?;
    let token = api.get(&fleet.path("pods?limit=1")).await?;
    let mut open = api
        .watch(&fleet.path(&format!("pods?resourceVersion={}", version(&token))))
        .await?;
    fleet.seedlet.stop().await?;
    assert!(!matches!(open.line().await, Ok(Some(_))), "a stop is no deletion");
    fleet.seedlet.start().await?;
    let api = Api::connect(&kubeconfig, None).await?;
    let mut expired = api.watch(&fleet.path(&format!("pods?resourceVersion={start}"))).await?;
    let error = expired.event().await?;
    assert!(error["type"] == "ERROR" && error["object"]["code"] == 410 && expired.line().await?.is_none());
    assert_eq!(
        api.ask(&fleet.path(&format!(
            "pods?limit=1&continue={}",
            text(&token["metadata"]["continue"])
        )))
        .await?
        .status(),
        410
    );
    Ok(())
}

#[tokio::test]
async fn a_stalled_reader_is_dropped_and_watches_are_limited() -> Result<()> {
    let (fleet, api) = Fleet::start("stalled", "max_watches = 2\nstall_timeout = '2s'").await?;
    let other = fleet.seedlet.fleet_api("fleet").await?;
    let path = fleet.path("pods?fieldSelector=metadata.name=one");
    let _stalled = other.watch(&path).await?;
    let mut reading = api.watch(&path).await?;
    assert_eq!(api.ask(&format!("{path}&watch=true")).await?.status(), 429);
    assert_eq!(events(&mut reading, 1).await?, ["ADDED one@a"]);
    for round in 0..20 {
        let filler = format!("{round:02}").repeat(100_000);
        fleet
            .a
            .api
            .patch(
                &fleet.path("pods/one"),
                json!({"metadata": {"annotations": {"filler": filler}}}),
            )
            .await?;
        assert_eq!(events(&mut reading, 1).await?, ["MODIFIED one@a"]);
    }
    eventually(async || {
        (fleet.seedlet.metric("seedlet_api_watches").await? < 2.0)
            .then_some(())
            .context("still open")
    })
    .await
}
