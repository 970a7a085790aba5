//! A command fetches and holds no more than it needs.

use crate::setup::*;

#[tokio::test]
async fn problems_fetches_only_its_namespace_and_only_warnings() -> Result<()> {
    let cluster = Landscape::start(Vec::new()).await?;
    cluster.apply(crashing(pod("default/cart", "cart", "x"))).await?;
    let seedlet = TestDaemon::new("")?.with_variable("KUBECONFIG", "all");
    seedlet
        .folder
        .write("all", cluster.cluster.kubeconfig("person")?.to_string())?;
    seedlet.says(&["problems", "-n", "default"], 3).await?;

    let requests = cluster.cluster.requests("person")?;
    for (plural, part) in [("/pods?", "/namespaces/default/"), ("/events?", "type%3DWarning")] {
        let lists = Vec::from_iter(requests.iter().filter(|request| request.uri.contains(plural)));
        assert!(!lists.is_empty());
        assert!(lists.iter().all(|list| list.uri.contains(part)), "{lists:?}");
    }
    Ok(())
}

#[tokio::test]
async fn each_keeps_large_outputs_whole() -> Result<()> {
    let cluster = Cluster::start().await?;
    let own = cluster.kubeconfig("person")?;
    let seedlet = TestDaemon::new("")?.with_variable("KUBECONFIG", "all");
    seedlet.folder.write("all", contexts(&[("a", &own), ("b", &own)]))?;
    let line = [
        "each",
        "--format",
        "json",
        "--",
        "sh",
        "-c",
        "yes é$SEED_NAME | head -n 100000",
    ];
    let answer: Value = serde_json::from_str(&seedlet.says(&line, 0).await?)?;
    for (index, seed) in ["a", "b"].into_iter().enumerate() {
        assert!(text(&answer["seeds"][index]["stdout"]) == format!("é{seed}\n").repeat(100_000));
        assert_eq!(answer["seeds"][index]["truncated"], false);
    }
    Ok(())
}
