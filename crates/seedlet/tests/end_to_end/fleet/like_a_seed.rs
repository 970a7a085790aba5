//! A seed's view answers as that seed's own API server does.

use std::sync::Arc;

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use futures::StreamExt;
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use tokio_tungstenite::tungstenite::{Message, client::IntoClientRequest};

use super::*;

/// The subprotocol that the server has chosen, and the first two messages.
async fn over_a_websocket(
    kubeconfig: &Value,
    path: &str,
    headers: &[(&'static str, String)],
) -> Result<(String, Vec<Message>)> {
    let cluster = &kubeconfig["clusters"][0]["cluster"];
    let address = text(&cluster["server"]).trim_start_matches("https://");
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(
        &BASE64_STANDARD.decode(text(&cluster["certificate-authority-data"]))?,
    )?)?;
    let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let socket = tokio::net::TcpStream::connect(address).await?;
    let socket = tokio_rustls::TlsConnector::from(Arc::new(tls))
        .connect(ServerName::try_from("127.0.0.1")?, socket)
        .await?;
    let mut request = format!("wss://{address}{path}").into_client_request()?;
    request.headers_mut().insert("origin", "https://localhost".parse()?);
    for (name, value) in headers {
        request.headers_mut().insert(*name, value.parse()?);
    }
    let (messages, answer) = tokio_tungstenite::client_async(request, socket).await?;
    let protocol = answer
        .headers()
        .get("sec-websocket-protocol")
        .map(|value| value.to_str())
        .transpose()?;
    let messages = messages.take(2).collect::<Vec<_>>().await;
    Ok((
        protocol.unwrap_or_default().into(),
        messages.into_iter().collect::<Result<_, _>>()?,
    ))
}

#[tokio::test]
async fn a_watch_works_over_a_websocket() -> Result<()> {
    let (fleet, _) = Fleet::start("sockets", "").await?;
    let ours = documents(&std::fs::read_to_string(fleet.seedlet.folder.join("fleet.yaml"))?)?.remove(0);
    let path = fleet.path("pods?watch=1");
    let seen = async |kubeconfig: &Value, path: &str, token: &str| {
        let as_a_protocol = format!(
            "base64.binary.k8s.io, base64url.bearer.authorization.k8s.io.{}",
            BASE64_URL_SAFE_NO_PAD.encode(token)
        );
        let mut seen = Vec::new();
        for header in [
            ("authorization", format!("Bearer {token}")),
            ("sec-websocket-protocol", as_a_protocol),
        ] {
            let (protocol, messages) = over_a_websocket(kubeconfig, path, &[header]).await?;
            for message in messages {
                let event: Value = serde_json::from_slice(&message.clone().into_data())?;
                seen.push(format!(
                    "{protocol} {} {} {}",
                    message.is_text(),
                    event["type"],
                    event["object"]["metadata"]["name"]
                ));
            }
        }
        seen.sort();
        anyhow::Ok(seen)
    };
    let in_its_view = format!("/seeds/a{path}");
    assert_eq!(
        seen(&ours, &in_its_view, text(&ours["users"][0]["user"]["token"])).await?,
        seen(&fleet.a.kubeconfig, &path, Cluster::TOKEN).await?
    );
    assert_has(
        &seen(&ours, &in_its_view, "made-up")
            .await
            .err()
            .context("let in")?
            .to_string(),
        &["401"],
    );
    Ok(())
}

#[tokio::test]
async fn older_paths_and_odd_names_mean_what_they_mean_there() -> Result<()> {
    let (fleet, _) = Fleet::start("spellings", "").await?;
    fleet.a.api.apply(fleet.pod("log", "x")).await?;
    let view = fleet.seedlet.fleet_api("seeds/a").await?;
    eventually(async || view.get(&fleet.path("pods/log")).await).await?;
    for path in [
        "/api/v1/watch/namespaces/spellings/pods/log".into(),
        "/api/v1/watch/namespaces/spellings/pods?fieldSelector=metadata.name=log".into(),
        fleet.path("pods?watch=True&fieldSelector=metadata.name=log"),
    ] {
        for api in [&fleet.a.api, &view] {
            let answer = api.send(http::Request::get(&path), []).await?;
            assert_eq!(answer.status(), 200, "{path}");
            let frame = http_body_util::BodyExt::frame(&mut answer.into_body())
                .await
                .context("no event")??;
            assert!(
                frame.into_data().unwrap_or_default().starts_with(br#"{"type":"ADDED""#),
                "{path}"
            );
        }
    }
    assert_has(
        &fleet.kubectl("--context seeds/a auth whoami").await?,
        &["Username seedlet:token"],
    );
    assert_has(
        &fleet.kubectl("--context seeds/a auth can-i --list").await?,
        &["pods [] [] [get list watch]"],
    );
    Ok(())
}

#[tokio::test]
async fn a_context_keeps_its_namespace_and_its_seed() -> Result<()> {
    let mut fleet = Fleet::prepare("kept", "resources = [{ name = 'pods', namespaces = [NS] }]").await?;
    let with_a_namespace = in_namespace(fleet.b.kubeconfig.clone(), "kept");
    fleet.list_seeds(&[("a", &fleet.a.kubeconfig), ("b", &with_a_namespace)])?;
    fleet.serve().await?;
    assert_eq!(
        fleet.seedlet.fleet_api("seeds/b").await?.client().default_namespace(),
        "kept"
    );

    // Some versions of kubectl drop the server's path for --raw.
    let written = std::fs::read_to_string(fleet.seedlet.folder.join("fleet.yaml"))?;
    let server = format!("{}/seeds/b", fleet.seedlet.fleet.address);
    fleet.seedlet.folder.write(
        "dropped",
        written.replace(&server, &fleet.seedlet.fleet.address.to_string()),
    )?;
    let raw = async |name: &str| {
        let line = format!("--kubeconfig dropped --context seeds/b get --raw {}", fleet.path(name));
        fleet.kubectl(&line).await
    };
    assert_has(&raw("pods/one").await?, &["NotFound"]);
    assert_has(&raw("pods/twin").await?, &[r#""seedlet.dev/seed":"b""#]);
    Ok(())
}
