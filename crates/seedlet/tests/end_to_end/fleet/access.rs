//! Who gets in.

use std::os::unix::fs::PermissionsExt;

use super::*;

async fn with_token(seedlet: &TestDaemon, token: &str) -> Result<Api> {
    let kubeconfig = documents(&std::fs::read_to_string(seedlet.folder.join("fleet.yaml"))?)?.remove(0);
    Api::connect(
        with_user(kubeconfig, json!({"token": token})).to_string().as_bytes(),
        None,
    )
    .await
}

#[tokio::test]
async fn given_files_are_used_and_reloaded() -> Result<()> {
    let keys = "resources = [{ name = 'pods', namespaces = [NS] }]\n\
                tls_cert = 'crt'\ntls_key = 'key'\ntls_ca = 'ca'\ntoken_file = 'token'";
    let mut fleet = Fleet::prepare("files", keys).await?;
    let issue = |seedlet: &TestDaemon, token: &str| {
        let authority = seedlet_testbed::Authority::new()?;
        let server = authority.server()?;
        let files = [
            ("crt", server.certificate),
            ("key", server.key),
            ("ca", authority.pem()),
            ("token", token.into()),
        ];
        files
            .into_iter()
            .try_for_each(|(name, content)| seedlet.folder.write(name, content).map(drop))
    };
    issue(&fleet.seedlet, "the-first-token-0123")?;
    fleet.serve().await?;
    let seedlet = &fleet.seedlet;
    let file = fleet.seedlet.folder.join("fleet.yaml");
    assert_eq!(file.metadata()?.permissions().mode() & 0o777, 0o600);
    assert_has(
        &with_token(seedlet, "some-other-token-0123")
            .await
            .err()
            .context("let in")?
            .to_string(),
        &["401"],
    );
    assert_has(
        &with_token(seedlet, "").await.err().context("let in")?.to_string(),
        &["401"],
    );

    let before = std::fs::read(&file)?;
    issue(seedlet, "the-second-token-0123")?;
    eventually(async || with_token(seedlet, "the-second-token-0123").await).await?;
    eventually(async || {
        Api::connect(&before, None)
            .await
            .err()
            .filter(|error| error.to_string().contains("TLS"))
            .context("still trusted")
    })
    .await?;
    assert!(!seedlet.log().contains("token-0123"));
    Ok(())
}

#[tokio::test]
async fn the_garden_decides_about_other_tokens() -> Result<()> {
    let mut fleet = Fleet::prepare(
        "reviewed",
        "resources = ['pods', 'deploy']\nauthentication = 'garden'\nrole_bindings = true\nlogs = true",
    )
    .await?;
    let garden = fleet.a.api.clone();
    let (relay, kubeconfig) = relayed(fleet.a.cluster).await?;
    fleet.seedlet.folder.write("garden.yaml", kubeconfig.to_string())?;
    let account = garden
        .apply(object("v1", "ServiceAccount", "reviewed/reader", json!({})))
        .await?;
    let token = garden.post(&format!("{account}/token"), json!({"spec": {}})).await?["status"]["token"].take();
    let user = "system:serviceaccount:reviewed:reader";
    let group = "fleet.seedlet.dev";
    garden
        .apply_all(grant(
            user,
            "reviewed",
            json!([{"apiGroups": [group], "resources": ["pods"], "verbs": ["get", "list"]}]),
        ))
        .await?;
    let rules = json!([
        {"apiGroups": [group], "resources": ["deployments.apps"], "resourceNames": ["b"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["pods", "pods/log"], "verbs": ["*"]},
    ]);
    garden.apply_all(grant(user, "", rules)).await?;
    fleet.serve().await?;

    let reader = with_token(&fleet.seedlet, text(&token)).await?;
    assert_eq!(names(&reader.get(&fleet.path("pods")).await?), ALL);
    for (path, code) in [
        ("/api/v1/pods".to_owned(), 403),
        (fleet.path("pods?watch=true"), 403),
        (fleet.path("pods/one/log"), 403),
        ("/apis/apps/v1/deployments".into(), 403),
        ("/seeds/a/apis/apps/v1/deployments".into(), 403),
        ("/seeds/b/apis/apps/v1/deployments".into(), 200),
    ] {
        assert_eq!(reader.ask(&path).await?.status(), code, "{path}");
    }
    assert!(with_token(&fleet.seedlet, "made-up").await.is_err());
    relay.go_down();
    assert_eq!(reader.ask(&fleet.path("pods/one")).await?.status(), 503);
    assert!(fleet.seedlet.log().contains(user) && !fleet.seedlet.log().contains(text(&token)));
    Ok(())
}

#[tokio::test]
async fn the_kubeconfig_keeps_the_chosen_context_and_replaces_no_other_file() -> Result<()> {
    let (mut fleet, _) = Fleet::start("chosen", "").await?;
    assert_has(&fleet.kubectl("config use-context seeds/b").await?, &["Switched"]);
    fleet.serve().await?;
    assert_eq!(fleet.kubectl("config current-context").await?, "seeds/b\n");
    fleet.seedlet.stop().await?;
    let path = fleet.seedlet.folder.write("fleet.yaml", "users: [ {")?;
    fleet.seedlet.says(&["run"], 1).await?;
    assert_eq!(std::fs::read_to_string(path)?, "users: [ {");
    Ok(())
}

/// A ServiceAccount in the test's namespace, as its user's name and its token.
async fn account(fleet: &Fleet) -> Result<(String, String)> {
    let garden = &fleet.a.api;
    let name = format!("{}/reader", fleet.namespace);
    let path = garden.apply(object("v1", "ServiceAccount", &name, json!({}))).await?;
    let answer = garden.post(&format!("{path}/token"), json!({"spec": {}})).await?;
    let kubeconfig = fleet.a.kubeconfig.to_string();
    fleet.seedlet.folder.write("garden.yaml", kubeconfig)?;
    let user = format!("system:serviceaccount:{}:reader", fleet.namespace);
    Ok((user, text(&answer["status"]["token"]).into()))
}

#[tokio::test]
async fn the_admin_of_a_garden_namespace_does_not_get_that_namespace_of_the_seeds() -> Result<()> {
    let mut fleet = Fleet::prepare("project", "resources = ['pods']\nauthentication = 'garden'").await?;
    let (user, token) = account(&fleet).await?;
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    fleet.a.api.apply_all(grant(&user, "project", everything)).await?;
    fleet.serve().await?;
    let admin = with_token(&fleet.seedlet, &token).await?;
    for path in [fleet.path("pods"), "/unique/api/v1/namespaces/project.a/pods".into()] {
        assert_eq!(admin.ask(&path).await?.status(), 403, "{path}");
    }
    Ok(())
}

#[tokio::test]
async fn a_watch_and_a_log_end_with_the_right_to_them() -> Result<()> {
    let keys = "resources = [{ name = 'pods', namespaces = [NS] }]\nauthentication = 'garden'\nlogs = true";
    let mut fleet = Fleet::prepare("revoked", keys).await?;
    let _kubelet = seedlet_testbed::Kubelet::start(fleet.a.cluster, "node-revoked").await?;
    let placed = with(fleet.pod("placed", "x"), json!({"spec": {"nodeName": "node-revoked"}}));
    fleet.a.api.apply(placed).await?;
    let (user, token) = account(&fleet).await?;
    let rules = json!([{"apiGroups": ["fleet.seedlet.dev"], "resources": ["pods", "pods/log"], "verbs": ["*"]}]);
    let [role, binding] = grant(&user, "", rules);
    fleet.a.api.apply(role).await?;
    let binding = fleet.a.api.apply(binding).await?;
    let owner = fleet.serve().await?;
    let reader = with_token(&fleet.seedlet, &token).await?;
    let one = fleet.path("pods?fieldSelector=metadata.name=one");
    let mut watch = reader.watch(&one).await?;
    let mut log = reader.watch(&fleet.path("pods/placed/log?follow=true")).await?;
    let mut owners_watch = owner.watch(&one).await?;
    assert_eq!(events(&mut watch, 1).await?, ["ADDED one@a"]);

    fleet.a.api.delete(&binding).await?;
    assert_eq!(watch.event().await?["object"]["code"], 403);
    assert!(watch.line().await?.is_none());
    let end = loop {
        match log.line().await {
            Ok(line) => ensure!(line.is_some(), "the log ended as if it were whole"),
            Err(end) => break end.to_string(),
        }
    };
    assert!(!end.contains("silent"), "{end}");
    fleet.a.api.delete(&fleet.path("pods/one")).await?;
    assert_eq!(events(&mut owners_watch, 1).await?, ["ADDED one@a"]);
    assert_eq!(name(&owners_watch.event().await?["object"]), "one@a");
    Ok(())
}

#[tokio::test]
async fn a_colleague_with_one_namespace_gets_a_kubeconfig_and_answers() -> Result<()> {
    let keys = "resources = ['pods', 'cm']\nauthentication = 'garden'\nrole_bindings = true";
    let mut fleet = Fleet::prepare("colleague", keys).await?;
    let (user, token) = account(&fleet).await?;
    let rules = json!([{"apiGroups": ["fleet.seedlet.dev"], "resources": ["pods"], "verbs": ["get", "list"]}]);
    fleet.a.api.apply_all(grant(&user, "colleague", rules)).await?;
    fleet.serve().await?;
    let seedlet = &fleet.seedlet;
    let theirs = with_user(fleet.a.kubeconfig.clone(), json!({"tokenFile": "token"}));
    seedlet.folder.write("home/token", token)?;
    seedlet.folder.write("home/theirs", theirs.to_string())?;
    let says = async |line: &str, code| seedlet.says(&Vec::from_iter(line.split(' ')), code).await;
    says("kubeconfig --user-from home/theirs -n colleague -o given", 0).await?;
    says("kubeconfig --user-from home/theirs -o given", 1).await?;
    says("kubeconfig --user-from fleet.yaml -o other", 1).await?;
    let own_token = std::fs::read_to_string(seedlet.folder.join("fleet.yaml.state/token"))?;
    assert!(!std::fs::read_to_string(seedlet.folder.join("given"))?.contains(own_token.trim()));

    let count = "query --fleet given -n colleague --format csv select\tcount(*)n\tfrom\tpods";
    assert_eq!(eventually(async || says(count, 0).await).await?, "n\n4\n");
    assert_has(
        &says("compare --fleet given -n colleague pod/one", 3).await?,
        &["absent on b"],
    );
    assert_has(&fleet.kubectl("--kubeconfig given auth whoami").await?, &[&user]);
    let rules = fleet.kubectl("--kubeconfig given auth can-i --list").await?;
    assert!(
        rules.contains("pods [] [] [get list]") && !rules.contains("configmaps"),
        "{rules}"
    );
    Ok(())
}
