//! Credentials on this machine, which are trusted.

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;

use super::{DynProvider, Provider};
use crate::{
    Credentials, KubeconfigReader, Trust,
    credentials::{Access, Login, kubeconfig::read_file},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The current context of a kubeconfig on this machine.
#[derive(Clone)]
pub struct KubeconfigFile {
    paths: Vec<PathBuf>,
    reader: Arc<Mutex<KubeconfigReader>>,
}

impl KubeconfigFile {
    /// One file.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self::merged(vec![path.into()])
    }

    fn merged(paths: Vec<PathBuf>) -> Self {
        Self {
            reader: Arc::new(Mutex::new(KubeconfigReader::new(&paths))),
            paths,
        }
    }

    /// The files that kubectl would read: those in `KUBECONFIG`, or else `~/.kube/config` if it exists.
    pub fn from_env() -> Option<Self> {
        let listed = env::var_os("KUBECONFIG").unwrap_or_default();
        let listed: Vec<_> = env::split_paths(&listed)
            .filter(|path| !path.as_os_str().is_empty())
            .collect();
        if !listed.is_empty() {
            return Some(Self::merged(listed));
        }
        env::home_dir()
            .map(|home| home.join(".kube/config"))
            .filter(|path| path.exists())
            .map(Self::new)
    }

    /// The files, in order of precedence.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    fn read(&self) -> anyhow::Result<Credentials> {
        let mut reader = self.reader.lock();
        reader.refresh();
        if !reader.is_current() {
            anyhow::bail!(Vec::from_iter(reader.problems()).join("; "));
        }
        Ok(reader
            .kubeconfig()
            .context("there is no kubeconfig")?
            .credentials(None, &Trust::everything())?)
    }
}

impl PartialEq for KubeconfigFile {
    fn eq(&self, other: &Self) -> bool {
        self.paths == other.paths
    }
}

impl Eq for KubeconfigFile {}

impl std::fmt::Debug for KubeconfigFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("KubeconfigFile").field(&self.paths).finish()
    }
}

impl DynProvider {
    /// What kubectl would use, or else this Pod's service account.
    pub fn from_env() -> Self {
        KubeconfigFile::from_env().map_or_else(|| Self::new(InCluster), Self::new)
    }
}

impl Provider for KubeconfigFile {
    fn origin(&self) -> String {
        format!(
            "file {}",
            self.paths
                .iter()
                .map(|path| path.display().to_string())
                .collect::<Vec<_>>()
                .join(", ")
        )
    }

    async fn credentials(&self) -> anyhow::Result<Credentials> {
        let file = self.clone();
        tokio::task::spawn_blocking(move || file.read()).await?
    }

    /// Polls, since no file notification survives both editors and the kubelet's swapping of symbolic links.
    fn changes(&self) -> BoxStream<'static, ()> {
        let readings = stream::unfold((self.clone(), Duration::ZERO), async |(file, pause)| {
            tokio::time::sleep(pause).await;
            Some((file.credentials().await.ok(), (file, POLL_INTERVAL)))
        });
        let mut last = None;
        let differs = move |now: Option<Credentials>| last.replace(now.clone()).is_some_and(|before| before != now);
        readings
            .map(differs)
            .filter_map(async |differs| differs.then_some(()))
            .boxed()
    }
}

/// The service account of the Pod that this process runs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InCluster;

impl Provider for InCluster {
    fn origin(&self) -> String {
        "in-cluster".into()
    }

    async fn credentials(&self) -> anyhow::Result<Credentials> {
        let variable = |name| env::var(name).with_context(|| format!("no kubeconfig, and not in a Pod: {name}"));
        let host = variable("KUBERNETES_SERVICE_HOST")?;
        let port = variable("KUBERNETES_SERVICE_PORT")?;
        tokio::task::spawn_blocking(move || service_account(Path::new(SERVICE_ACCOUNT), &host, &port)).await?
    }
}

fn service_account(folder: &Path, host: &str, port: &str) -> anyhow::Result<Credentials> {
    let host = if host.contains(':') {
        format!("[{host}]")
    } else {
        host.to_owned()
    };
    Ok(Credentials::new(Access {
        server: format!("https://{host}:{port}")
            .parse()
            .context("KUBERNETES_SERVICE_HOST is no host")?,
        authority_pem: Some(read_file(&folder.join("ca.crt"))?),
        login: Login::TokenFile {
            path: folder.join("token"),
            fallback: None,
        },
        namespace: String::from_utf8_lossy(&read_file(&folder.join("namespace"))?)
            .trim()
            .into(),
        in_cluster: true,
        proxy: None,
        tls_server_name: None,
        insecure: false,
        compression: true,
        certificate: None,
        impersonation: Vec::new(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_account_works_over_ipv6_and_rereads_its_token() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("ca.crt"), "pem").unwrap();
        std::fs::write(folder.path().join("namespace"), "garden\n").unwrap();
        let credentials = service_account(folder.path(), "fd00::1", "443").unwrap();
        let access = credentials.access().unwrap();
        assert_eq!(
            (access.server.to_string().as_str(), &*access.namespace),
            ("https://[fd00::1]:443/", "garden")
        );
        assert!(matches!(&access.login, Login::TokenFile { path, .. } if path.ends_with("token")));
    }
}
