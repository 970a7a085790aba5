//! Running an exec plugin.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
    sync::Mutex,
};

use super::ClientSettings;
use crate::credentials::{ClientCertificate, Plugin};

const MAX_OUTPUT: u64 = 1 << 20;
/// A person needs longer than a program.
const PROMPT_TIMEOUT: Duration = Duration::from_secs(300);

/// A process has one terminal.
static TERMINAL: Mutex<()> = Mutex::const_new(());

pub struct Issued {
    pub token: Option<String>,
    pub certificate: Option<ClientCertificate>,
    pub lifetime: Option<Duration>,
}

pub async fn run(plugin: &Plugin, settings: &ClientSettings) -> anyhow::Result<Issued> {
    let interactive = settings.interactive && plugin.may_prompt;
    let _terminal = if interactive { Some(TERMINAL.lock().await) } else { None };
    let patience = if interactive { PROMPT_TIMEOUT } else { settings.plugin_timeout };
    let output = tokio::time::timeout(patience, output(plugin, interactive)).await;
    let output = output.unwrap_or_else(|_| Err(anyhow!("it did not finish within {patience:?}")));
    output.and_then(|output| parse(&output)).with_context(|| format!("exec plugin {}", plugin.command.display()))
}

async fn output(plugin: &Plugin, interactive: bool) -> anyhow::Result<Vec<u8>> {
    let mut info =
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if let Some(cluster) = &plugin.cluster_info {
        info["spec"]["cluster"] = serde_json::from_str(cluster)?;
    }
    let mut child = Command::new(&plugin.command)
        .args(&plugin.args)
        .envs(plugin.env.iter().cloned())
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stderr(if interactive { Stdio::inherit() } else { Stdio::piped() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| anyhow!("cannot start it: {error}. {}", plugin.install_hint.as_deref().unwrap_or("")))?;
    let (stdout, stderr) = tokio::try_join!(read(child.stdout.take()), read(child.stderr.take()))?;
    let status = child.wait().await?;
    // The last line usually says why, such as an expired login. Standard output may hold a credential.
    let stderr = String::from_utf8_lossy(&stderr);
    ensure!(status.success(), "{status}: {}", stderr.trim().lines().last().unwrap_or("no message"));
    Ok(stdout)
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(MAX_OUTPUT).read_to_end(&mut bytes).await?;
    }
    ensure!((bytes.len() as u64) < MAX_OUTPUT, "it printed more than 1 MiB");
    Ok(bytes)
}

fn parse(output: &[u8]) -> anyhow::Result<Issued> {
    let answer: Value = serde_json::from_slice(output).ok().context("it did not print an ExecCredential as JSON")?;
    let field = |name: &str| answer["status"][name].as_str().filter(|text| !text.is_empty());
    let certificate = field("clientCertificateData").zip(field("clientKeyData"));
    if field("token").is_none() && certificate.is_none() {
        bail!("it gave neither a token nor a client certificate with its key");
    }
    let expiry = field("expirationTimestamp").map(|text| text.parse::<Timestamp>().ok().context("bad expiry"));
    Ok(Issued {
        token: field("token").map(String::from),
        certificate: certificate.map(|(chain, key)| ClientCertificate { chain_pem: chain.into(), key_pem: key.into() }),
        lifetime: expiry.transpose()?.map(|at| Timestamp::now().duration_until(at).try_into().unwrap_or_default()),
    })
}
