//! Kubeconfigs as people have them, each as a seed of a real API server.

use std::{os::unix::fs::PermissionsExt, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use seedlet_testbed::{KeyFormat, Server, reply};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::setup::*;

const FOLDER: &str = "sources = [{ kind = 'kubeconfig', path = 'all' }]\n";

fn with_cluster(mut kubeconfig: Value, cluster: Value) -> Value {
    kubeconfig["clusters"][0]["cluster"] = with(kubeconfig["clusters"][0]["cluster"].take(), cluster);
    kubeconfig
}

fn add(seedlet: &Seedlet, name: &str, kubeconfig: &Value) -> Result<()> {
    seedlet.folder.write(&format!("all/{name}"), contexts(&[(name, kubeconfig)])).map(drop)
}

/// An HTTP proxy that leads every CONNECT to `target`.
async fn proxy(target: std::net::SocketAddr) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(async move {
                let (mut client, mut head) = (BufReader::new(client), String::new());
                while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await
            });
        }
    });
    Ok(url)
}

#[tokio::test]
async fn whatever_kubectl_accepts_connects() -> Result<()> {
    let (cluster, seedlet) = (Cluster::start().await?, Seedlet::new(FOLDER)?);
    let (plain, server) = (cluster.kubeconfig("seedlet")?, format!("https://{}", cluster.address()));
    let (proxy, front) = (proxy(cluster.address()).await?, Front::start(&cluster, true).await?);
    front.serve_under("/k8s/clusters/c-1");
    let with_key = |format| {
        Result::<_>::Ok(cluster.authority.kubeconfig_with(&server, &cluster.authority.user_with("seedlet", format)?))
    };
    let wrapped = BASE64_STANDARD.encode(cluster.authority.pem()).into_bytes();
    let wrapped = Vec::from_iter(wrapped.chunks(64).map(String::from_utf8_lossy)).join("\n");
    seedlet.folder.write("ca.crt", cluster.authority.pem())?;
    seedlet.folder.write("token", format!("{}\n", Cluster::TOKEN))?;
    let forms = [
        ("pkcs1", with_key(KeyFormat::Pkcs1)?),
        ("sec1", with_key(KeyFormat::Sec1)?),
        ("wrapped", with_cluster(plain.clone(), json!({"certificate-authority-data": wrapped}))),
        (
            "files",
            with_user(
                with_cluster(
                    plain.clone(),
                    json!({"certificate-authority-data": null, "certificate-authority": "../ca.crt"}),
                ),
                json!({"tokenFile": "../token"}),
            ),
        ),
        (
            "insecure",
            with_cluster(plain.clone(), json!({"certificate-authority-data": null, "insecure-skip-tls-verify": true})),
        ),
        ("server-name", with_cluster(plain.clone(), json!({"tls-server-name": "api.test"}))),
        ("no-scheme", with_cluster(plain.clone(), json!({"server": cluster.address()}))),
        (
            "prefix",
            with_cluster(plain.clone(), json!({"server": format!("https://{}/k8s/clusters/c-1/", front.address())})),
        ),
        ("proxied", with_cluster(plain.clone(), json!({"server": "https://api.test", "proxy-url": proxy}))),
        ("ipv6", with_cluster(plain.clone(), json!({"server": "https://[::1]:1", "proxy-url": proxy}))),
        ("from-environment", with_cluster(plain.clone(), json!({"server": "https://api.test"}))),
    ];
    forms.iter().try_for_each(|(name, form)| add(&seedlet, name, form))?;
    let yaml = serde_saphyr::to_string(&serde_json::from_str::<Value>(&contexts(&[("windows", &plain)]))?)?;
    let windows = format!("\u{feff}---\n{yaml}preferences: null\n...\n").replace('\n', "\r\n");
    seedlet.folder.write("all/windows", Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)))?;
    add(&seedlet, "wrong-name", &with_cluster(plain.clone(), json!({"tls-server-name": "other.test"})))?;
    // 0.0.0.0 is this machine too, but is not spared the proxy as loopback is.
    let direct = Relay::start(cluster.address()).await?;
    let exempt = json!({"server": format!("https://0.0.0.0:{}", direct.address.port()), "tls-server-name": "api.test"});
    add(&seedlet, "exempt", &with_cluster(plain, exempt))?;

    let seedlet = seedlet.with_variable("HTTPS_PROXY", &proxy).with_variable("NO_PROXY", "0.0.0.0").started().await?;
    for name in forms.iter().map(|(name, _)| *name).chain(["windows", "exempt"]) {
        seedlet.await_phase(name, "Running", "").await?;
    }
    assert_eq!(direct.open(), 1);
    seedlet.await_phase("wrong-name", "Unreachable", "not valid for name").await.map(drop)
}

#[tokio::test]
async fn plugins_are_renewed_and_have_a_deadline() -> Result<()> {
    let (cluster, seedlet) = (Cluster::start().await?, Seedlet::new(&format!("{FOLDER}client.plugin_timeout = '3s'"))?);
    let expired = json!({"status": {"token": Cluster::TOKEN, "expirationTimestamp": "2020-01-01T00:00:00Z"}});
    let identity = cluster.authority.user_with("by-plugin", KeyFormat::Sec1)?;
    let certificate = json!({"status": {"clientCertificateData": identity.certificate, "clientKeyData": identity.key}});
    for (name, script) in [
        ("renewed", format!("echo run >> runs; printf '%s' '{expired}'")),
        ("certificate", format!("printf '%s' '{certificate}'")),
        ("hangs", "exec sleep 600".into()),
        ("fails", "echo hunter2; echo 'please log in again' >&2; exit 3".into()),
    ] {
        let path = seedlet.folder.write(name, format!("#!/bin/sh\n{script}\n"))?;
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755))?;
        let exec = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": path}});
        add(&seedlet, name, &with_user(cluster.kubeconfig("unused")?, exec))?;
    }
    let seedlet = seedlet.started().await?;
    seedlet.await_phase("certificate", "Running", "").await?;
    seedlet.await_phase("renewed", "Running", "").await?;
    until(|| std::fs::read_to_string(seedlet.folder.join("runs")).is_ok_and(|runs| runs.lines().count() >= 3)).await?;
    assert_eq!(seedlet.seed("renewed").await?["connections"], 1);
    seedlet.await_phase("hangs", "Unreachable", "did not finish within 3s").await?;
    seedlet.await_phase("fails", "Unreachable", "please log in again").await?;
    assert!(!seedlet.log().contains("hunter2") && !cluster.requests("by-plugin")?.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_endless_answer_or_event_is_cut_off() -> Result<()> {
    let authority = seedlet_testbed::Authority::new()?;
    let endless = |_| async { seedlet_testbed::streamed(futures::stream::repeat(vec![b' '; 1 << 20].into())) };
    let (version, seedlet) = (
        Server::start(&authority, true, endless).await?,
        Seedlet::new(&format!("{FOLDER}fleet.resources = ['pods']"))?,
    );
    add(&seedlet, "answer", &authority.kubeconfig(&format!("https://{}", version.address), "x")?)?;
    let cluster = Cluster::start().await?;
    let front = Front::start(&cluster, true).await?;
    front.intercept(|head, _| {
        (head.uri.path().ends_with("/pods") && head.uri.query()?.contains("watch=true"))
            .then(|| reply(vec![b' '; 17 << 20]))
    });
    add(&seedlet, "event", &cluster.kubeconfig_through(front.address(), "x")?)?;
    let expired = cluster.authority.user("late", &seedlet_testbed::KeyPair::generate()?, Duration::ZERO)?;
    add(&seedlet, "expired", &cluster.authority.kubeconfig_with(&format!("https://{}", cluster.address()), &expired))?;
    let seedlet = seedlet.with_variable("SEEDLET_CLIENT__REQUEST_TIMEOUT", "80s").started().await?;
    seedlet.await_phase("answer", "Unreachable", "larger than 256 MiB").await?;
    seedlet.await_log("larger than 16 MiB").await?;
    seedlet.await_phase("expired", "Unreachable", "they expired at").await.map(drop)
}

#[tokio::test]
async fn plugins_that_may_prompt_run_one_at_a_time() -> Result<()> {
    use seedlet::client_map::{ClientSettings, Connection, Kubeconfig, Trust};
    let (cluster, folder) = (Cluster::start().await?, seedlet_testbed::Scratch::new()?);
    // The pause stands for a person who types.
    let script =
        format!(r#"mkdir "$0" && sleep 0.2 && rmdir "$0" && echo '{}'"#, json!({"status": {"token": Cluster::TOKEN}}));
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script, folder.join("terminal")]});
    let kubeconfig =
        Kubeconfig::parse(with_user(cluster.kubeconfig("unused")?, json!({"exec": exec})).to_string().as_bytes())?;
    let (credentials, mut settings) = (kubeconfig.credentials(None, &Trust::everything())?, ClientSettings::default());
    settings.interactive = true;
    let connections =
        futures::future::try_join_all((0..4).map(|_| Connection::open(credentials.clone(), &settings))).await?;
    assert_eq!(connections.len(), 4);
    Ok(())
}
