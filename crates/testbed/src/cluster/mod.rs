pub mod api;
pub mod authority;
pub mod binaries;
pub mod control_plane;
pub mod nodes;
pub mod routine;
pub mod test_fleet;

use std::{net::SocketAddr, process::Command, sync::Arc};

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{Api, Authority, Binaries, Port, Process, Scratch, eventually};

/// Starting takes seconds of CPU, and would starve the tests that are already running.
static STARTING: Semaphore = Semaphore::const_new(2);

/// A control plane. It stops when this is dropped.
pub struct Cluster {
    /// The API server and etcd.
    processes: Mutex<Option<[Process; 2]>>,
    /// For the API server, etcd's clients and etcd's peers.
    ports: [Port; 3],
    folder: Scratch,
    flags: Vec<String>,
    /// Signs for the server and its users.
    pub authority: Arc<Authority>,
}

/// A request, as the audit log has it.
#[derive(Clone, Debug)]
pub struct Request {
    /// Who sent it.
    pub user: String,
    /// Such as `list` or `patch`.
    pub verb: String,
    /// Its path and query.
    pub uri: String,
    /// The status of the answer.
    pub code: u64,
    /// When it arrived.
    pub at: jiff::Timestamp,
}

impl Request {
    /// Whether it tried to change something, a Lease included. A review changes nothing.
    pub fn is_write(&self) -> bool {
        let is_review = ["/apis/authentication.k8s.io/", "/apis/authorization.k8s.io/"]
            .iter()
            .any(|group| self.uri.starts_with(group));
        !["get", "list", "watch"].contains(&self.verb.as_str()) && !is_review
    }

    /// Whether it is about a Lease.
    pub fn is_lease(&self) -> bool {
        self.uri.starts_with("/apis/coordination.k8s.io/")
    }
}

impl Cluster {
    /// A bearer token that may do everything.
    pub const TOKEN: &str = "test-bed-token-0123456789";

    /// Another, for the user `second-token-user`.
    pub const SECOND_TOKEN: &str = "test-bed-token-9876543210";

    /// Starts one, and waits until it is ready.
    pub async fn start() -> anyhow::Result<Self> {
        Self::start_with(&[]).await
    }

    /// The same, with further flags for the API server.
    pub async fn start_with(flags: &[&str]) -> anyhow::Result<Self> {
        let folder = Scratch::new()?;
        let authority = Arc::new(Authority::new()?);
        let server = authority.server()?;
        let signer = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let rules = json!([{"level": "None", "users": ["system:apiserver", "admin"]}, {"level": "Metadata"}]);
        let audit = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": rules,
        });
        folder.write("ca.crt", authority.pem())?;
        folder.write("server.crt", server.certificate)?;
        folder.write("server.key", server.key)?;
        folder.write("signer.key", signer.serialize_pem())?;
        folder.write("signer.pub", signer.public_key_pem())?;
        let tokens = [(Self::TOKEN, "token-user"), (Self::SECOND_TOKEN, "second-token-user")];
        folder.write(
            "tokens.csv",
            tokens
                .map(|(token, user)| format!("{token},{user},{user},system:masters\n"))
                .concat(),
        )?;
        folder.write("audit.json", audit.to_string())?;
        let ports = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
        let flags = flags.iter().map(ToString::to_string).collect();
        let cluster = Self {
            processes: Mutex::default(),
            ports,
            folder,
            flags,
            authority,
        };
        cluster.resume().await?;
        Ok(cluster)
    }

    /// Where the API server listens.
    pub fn address(&self) -> SocketAddr {
        self.ports[0].address
    }

    /// A kubeconfig with a new certificate. The requests of `admin` are not audited.
    pub fn kubeconfig(&self, user: &str) -> anyhow::Result<Value> {
        self.kubeconfig_through(self.address(), user)
    }

    /// The same, through a relay.
    pub fn kubeconfig_through(&self, address: SocketAddr, user: &str) -> anyhow::Result<Value> {
        self.authority.kubeconfig(&format!("https://{address}"), user)
    }

    /// A new client for `admin`.
    pub async fn api(&self) -> anyhow::Result<Api> {
        Api::connect(self.kubeconfig("admin")?.to_string().as_bytes(), None).await
    }

    /// The API server's process id.
    pub fn process_id(&self) -> Option<u32> {
        self.processes.lock().as_ref().map(|[server, _]| server.id())
    }

    /// The requests of a user so far, each once.
    pub fn requests(&self, user: &str) -> anyhow::Result<Vec<Request>> {
        let log = std::fs::read_to_string(self.folder.join("audit.log"))?;
        let entries = log
            .lines()
            .filter(|line| line.contains(user))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let request = |entry: Value| {
            let text = |pointer: &str| entry.pointer(pointer).and_then(Value::as_str).map(String::from);
            let request = Request {
                user: text("/user/username").filter(|name| name == user)?,
                verb: text("/verb")?,
                uri: text("/requestURI")?,
                code: entry["responseStatus"]["code"].as_u64()?,
                at: text("/requestReceivedTimestamp")?.parse().ok()?,
            };
            ((request.verb == "watch") == (entry["stage"] == "ResponseStarted")).then_some(request)
        };
        Ok(entries.filter_map(request).collect())
    }

    /// Those of them that are [writes](Request::is_write).
    pub fn writes(&self, user: &str) -> anyhow::Result<Vec<Request>> {
        Ok(self.requests(user)?.into_iter().filter(Request::is_write).collect())
    }

    /// Kills both processes. The data stays.
    pub fn halt(&self) {
        self.processes.lock().take();
    }

    /// Copies etcd's data aside. The cluster must be halted.
    pub fn back_up(&self) -> anyhow::Result<()> {
        let copied = Command::new("cp")
            .arg("-R")
            .args(["etcd", "backup"].map(|name| self.folder.join(name)))
            .status()?;
        ensure!(copied.success(), "cannot copy etcd's data");
        Ok(())
    }

    /// Puts the backup in its place. The cluster must be halted.
    pub fn restore(&self) -> anyhow::Result<()> {
        std::fs::remove_dir_all(self.folder.join("etcd"))?;
        Ok(std::fs::rename(self.folder.join("backup"), self.folder.join("etcd"))?)
    }

    /// Starts both processes, and waits until the API server is ready.
    pub async fn resume(&self) -> anyhow::Result<()> {
        let binaries = Binaries::find()?;
        let _turn = STARTING.acquire().await?;
        let etcd = Process::spawn(&mut self.etcd(binaries), self.folder.join("etcd.log"))?;
        // An API server that comes too early waits a second before it tries again.
        eventually(async || Ok(tokio::net::TcpStream::connect(self.ports[1].address).await?))
            .await
            .context(etcd.log())?;
        let mut server = Process::spawn(&mut self.api_server(binaries), self.folder.join("kube-apiserver.log"))?;
        let ready = eventually(async || {
            if server.exit_status().is_some() {
                return Ok(false);
            }
            let api = self.api().await?;
            api.get("/readyz").await?;
            api.get("/api/v1/namespaces/default").await?;
            api.get("/api/v1/namespaces/kube-system").await.map(|_| true)
        });
        let ready = ready.await;
        if !matches!(ready, Ok(true)) {
            bail!("kube-apiserver did not start ({ready:?}):\n{}", server.log());
        }
        *self.processes.lock() = Some([server, etcd]);
        Ok(())
    }

    fn etcd(&self, binaries: &Binaries) -> Command {
        let [clients, peers] = [1, 2].map(|index| format!("http://{}", self.ports[index].address));
        let mut command = Command::new(binaries.path("etcd"));
        command
            .current_dir(self.folder.join(""))
            .env("ETCD_UNSUPPORTED_ARCH", "arm64");
        command.args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--heartbeat-interval=20",
            "--election-timeout=200",
        ]);
        command.args([
            "--listen-client-urls",
            &clients,
            "--advertise-client-urls",
            &clients,
            "--listen-peer-urls",
            &peers,
        ]);
        command.args([
            "--initial-advertise-peer-urls",
            &peers,
            "--initial-cluster",
            &format!("default={peers}"),
        ]);
        command
    }

    fn api_server(&self, binaries: &Binaries) -> Command {
        let mut command = Command::new(binaries.path("kube-apiserver"));
        command
            .current_dir(self.folder.join(""))
            .env("GOGC", "200")
            .env("NO_PROXY", "*");
        command.arg(format!("--etcd-servers=http://{}", self.ports[1].address));
        command.arg(format!("--secure-port={}", self.address().port())).args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--cert-dir=.",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://api.test",
            "--service-account-key-file=signer.pub",
            "--service-account-signing-key-file=signer.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--kubelet-preferred-address-types=InternalIP",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
            // Endpoints may not hold a loopback address, so the fixtures write them.
            "--endpoint-reconciler-type=none",
            // No controller makes the service accounts that Pods would need.
            "--disable-admission-plugins=ServiceAccount",
        ]);
        command.args(&self.flags);
        command
    }
}
