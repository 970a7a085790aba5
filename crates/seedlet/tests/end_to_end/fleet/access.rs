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
        "resources = ['pods', 'deploy']\nauthentication = 'garden'\nlogs = true",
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
    fleet.kubectl("config use-context seeds/b").await?;
    fleet.serve().await?;
    assert_eq!(fleet.kubectl("config current-context").await?, "seeds/b\n");
    fleet.seedlet.stop().await?;
    let path = fleet.seedlet.folder.write("fleet.yaml", "users: [ {")?;
    fleet.seedlet.says(&["run"], 1).await?;
    assert_eq!(std::fs::read_to_string(path)?, "users: [ {");
    Ok(())
}
