//! One table of kubeconfig forms, each given to both kubectl and seedlet before a real API server.
//!
//! Both must list, or both must fail, and through the same proxy. Every intended difference is a row that says so.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::AtomicUsize, atomic::Ordering::SeqCst},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use seedlet_testbed::{Binaries, KeyFormat, Port, Process, Scratch};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use self::Expected::{BothFail, BothList, OnlyKubectlLists, OnlySeedletLists};
use crate::setup::*;

const SERVING_CERTIFICATES: [&str; 6] = ["v1", "rsa1024", "weakly-signed", "is-authority", "p521", "ed25519"];

/// A failure of ours comes with words that its message must hold.
#[derive(Clone, Copy)]
enum Expected {
    BothList,
    BothFail(&'static str),
    /// We refuse it on purpose.
    OnlyKubectlLists(&'static str),
    /// Its meaning is plain, although kubectl refuses it.
    OnlySeedletLists,
}

struct Form {
    name: &'static str,
    expected: Expected,
    file: Vec<u8>,
    /// In these and in the file, `PROXY` stands for the address of a proxy.
    variables: Vec<(&'static str, String)>,
}

fn form(name: &'static str, expected: Expected, file: impl std::fmt::Display) -> Form {
    Form {
        name,
        expected,
        file: format!("{file}").into_bytes(),
        variables: Vec::new(),
    }
}

struct World {
    cluster: Cluster,
    /// `kubectl proxy`, which has no TLS and logs in by itself.
    plain: SocketAddr,
    /// Serves under a path, and redirects `/moved`.
    front: Front,
    folder: Scratch,
}

impl World {
    fn base(&self) -> Value {
        let cluster =
            json!({"server": self.url(), "certificate-authority-data": encoded(&self.cluster.authority.pem())});
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": {"token": Cluster::TOKEN}}],
        })
    }

    fn url(&self) -> String {
        format!("https://{}", self.cluster.address())
    }

    fn cluster(&self, patch: Value) -> Value {
        let mut kubeconfig = self.base();
        kubeconfig["clusters"][0]["cluster"] = with(kubeconfig["clusters"][0]["cluster"].take(), patch);
        kubeconfig
    }

    fn user(&self, user: Value) -> Value {
        with_user(self.base(), user)
    }

    fn yaml(&self, cluster_line: &str) -> String {
        format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: a\ncontexts:\n- name: a\n  context: {{cluster: a, user: a}}\n\
             users:\n- name: a\n  user: {{token: {}}}\nclusters:\n- name: a\n  cluster:\n    server: {}\n    {cluster_line}\n",
            Cluster::TOKEN,
            self.url()
        )
    }

    fn file_forms(&self) -> Vec<Form> {
        let authority = format!("certificate-authority-data: {}", encoded(&self.cluster.authority.pem()));
        let yaml = self.yaml(&authority);
        let beside = |line: &str| self.yaml(&format!("{authority}\n    {line}"));
        let windows = format!("\u{feff}---\n{yaml}preferences: null\n...\n").replace('\n', "\r\n");
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let merged = format!("x: &shared\n  {authority}\n{}", self.yaml("<<: *shared"));
        vec![
            form("JSON", BothList, self.base()),
            form("YAML", BothList, &yaml),
            form("a broken second document", BothList, format!("{yaml}---\nusers: [{{\n")),
            Form {
                file: utf16,
                ..form("UTF-16 from Windows", BothList, "")
            },
            form("a flag that says no", BothList, beside("insecure-skip-tls-verify: no")),
            form("a flag that says Off", BothList, beside("disable-compression: Off")),
            form(
                "a flag that says yes",
                BothList,
                self.yaml("insecure-skip-tls-verify: yes"),
            ),
            form("a flag that says Y", BothList, self.yaml("insecure-skip-tls-verify: Y")),
            form(
                "a flag that says maybe",
                BothFail("wrong type"),
                beside("insecure-skip-tls-verify: maybe"),
            ),
            form("a merge key", BothList, merged),
            form(
                "unknown keys",
                BothList,
                format!("{}  user: x\n  value: 1\nother: [1]\n", beside("timeout: 5")),
            ),
            form(
                "odd keys in an extension",
                BothList,
                beside("extensions: [{name: x, extension: {1: a, on: 0o7, at: 2024-01-01}}]"),
            ),
            form(
                "a token that looks like a date",
                BothFail("401"),
                yaml.replace(Cluster::TOKEN, "2024-01-01"),
            ),
            form(
                "a name that YAML 1.2 takes for a number",
                BothList,
                yaml.replace("user: a}", "user: infinity}")
                    .replace("name: a\n  user", "name: infinity\n  user"),
            ),
            form(
                "a context called no",
                OnlySeedletLists,
                yaml.replace("context: a", "context: no")
                    .replace("name: a\n  context", "name: no\n  context"),
            ),
            form(
                "a user that is missing",
                BothFail("no user"),
                yaml.replace("user: a}", "user: b}"),
            ),
        ]
    }

    fn server_forms(&self) -> Vec<Form> {
        let plain = |server: String| self.cluster(json!({"server": server, "certificate-authority-data": null}));
        let http = plain(format!("http://{}", self.plain));
        let front = |path: &str| self.cluster(json!({"server": format!("https://{}{path}", self.front.address())}));
        vec![
            form(
                "http with a token",
                BothList,
                with_user(http.clone(), json!({"token": "never-sent"})),
            ),
            form("http with a plugin", BothList, with_user(http.clone(), exec("exit 1"))),
            form("http without its user", BothList, with(http, json!({"users": []}))),
            form("no scheme, no TLS", BothList, plain(self.plain.to_string())),
            form(
                "no scheme, an authority",
                OnlySeedletLists,
                self.cluster(json!({"server": self.cluster.address()})),
            ),
            form(
                "https to a plain port",
                BothFail("http://"),
                plain(format!("https://{}", self.plain)),
            ),
            form("a path", BothList, front("/k8s/clusters/c-1/")),
            form("a path and a query", BothList, front("/k8s/clusters/c-1?x=1")),
            form("a redirect", OnlyKubectlLists("redirects"), front("/moved")),
            form(
                "a login in the address",
                BothFail("https://HOST"),
                self.cluster(json!({"server": self.url().replace("//", "//me:pw@")})),
            ),
            form(
                "no compression",
                BothList,
                self.cluster(json!({"disable-compression": true})),
            ),
        ]
    }

    fn tls_forms(&self) -> Result<Vec<Form>> {
        let pem = self.cluster.authority.pem();
        let trusting = |pem: &str| self.cluster(json!({"certificate-authority-data": encoded(pem)}));
        let named =
            |name: &str, patch: Value| self.cluster(with(json!({"tls-server-name": format!("{name}.test")}), patch));
        let signed = |name: &str, authority: &str| {
            Result::<_>::Ok(named(
                name,
                json!({"certificate-authority-data": encoded(&certificate(authority)?)}),
            ))
        };
        let insecure = |name: &str| {
            let patch = json!({
                "tls-server-name": format!("{name}.test"),
                "insecure-skip-tls-verify": true,
                "certificate-authority-data": null,
            });
            self.cluster(patch)
        };
        let damaged = "-----BEGIN CERTIFICATE-----\n!!\n-----END CERTIFICATE-----\n-----BEGIN CERTIFICATE-----\nQUJD\n";
        let wrapped = Vec::from_iter(encoded(&pem).as_bytes().chunks(64).map(String::from_utf8_lossy)).join("\n");
        let file = self.folder.write("ca.crt", &pem)?;
        Ok(vec![
            form(
                "an authority in a file",
                BothList,
                self.cluster(json!({"certificate-authority-data": null, "certificate-authority": file})),
            ),
            form(
                "wrapped base64",
                BothList,
                self.cluster(json!({"certificate-authority-data": wrapped})),
            ),
            form(
                "a bundle with damaged blocks",
                BothList,
                trusting(&format!("text\n{damaged}{}{pem}", certificate("v1.pem")?)),
            ),
            form(
                "another authority",
                BothFail("not signed by an authority"),
                trusting(&certificate("authority.crt")?),
            ),
            form("a server name", BothList, named("api", json!({}))),
            form(
                "a wrong server name",
                BothFail("not valid for name"),
                named("other", json!({})),
            ),
            form("insecure", BothList, insecure("api")),
            form("insecure, X.509 v1", BothList, insecure("v1")),
            form(
                "insecure, an authority's certificate",
                BothList,
                insecure("is-authority"),
            ),
            form(
                "insecure, RSA 1024",
                OnlyKubectlLists("RSA key of 1024 bits"),
                insecure("rsa1024"),
            ),
            form("X.509 v1", BothFail("X.509 v1"), signed("v1", "authority.crt")?),
            form(
                "RSA 1024",
                OnlyKubectlLists("RSA key of 1024 bits"),
                signed("rsa1024", "authority.crt")?,
            ),
            form(
                "signed with RSA 1024",
                OnlyKubectlLists("RSA key of 1024 bits"),
                signed("weakly-signed", "weak-authority.crt")?,
            ),
            form(
                "an authority's certificate",
                OnlyKubectlLists("CA:TRUE"),
                signed("is-authority", "authority.crt")?,
            ),
            form(
                "an authority's certificate that is trusted",
                BothList,
                signed("is-authority", "is-authority.pem")?,
            ),
            form("P-521", BothList, signed("p521", "authority.crt")?),
            form("Ed25519", BothList, signed("ed25519", "authority.crt")?),
        ])
    }

    fn login_forms(&self) -> Result<Vec<Form>> {
        let rsa = self.cluster.authority.user_with("seedlet", KeyFormat::Pkcs1)?;
        let ec = self.cluster.authority.user_with("seedlet", KeyFormat::Sec1)?;
        let in_one = format!("{}{}", ec.key, ec.certificate);
        let weak = certificate("rsa1024.pem")?;
        let token_file = self.folder.write("token", format!("{}\n", Cluster::TOKEN))?;
        Ok(vec![
            form("PKCS#8", BothList, self.cluster.kubeconfig("seedlet")?),
            form("PKCS#1", BothList, self.user(pair(&rsa.certificate, &rsa.key))),
            form("SEC1", BothList, self.user(pair(&ec.certificate, &ec.key))),
            form(
                "PKCS#1 labelled as PKCS#8",
                BothList,
                self.user(pair(&rsa.certificate, &rsa.key.replace("RSA PRIVATE", "PRIVATE"))),
            ),
            form(
                "SEC1 labelled as PKCS#1",
                BothList,
                self.user(pair(&ec.certificate, &ec.key.replace("EC PRIVATE", "RSA PRIVATE"))),
            ),
            form(
                "key and certificate in one",
                BothList,
                self.user(pair(&in_one, &in_one)),
            ),
            form(
                "the wrong key",
                BothFail("does not belong"),
                self.user(pair(&ec.certificate, &rsa.key)),
            ),
            form(
                "a client key of 1024 bits",
                OnlyKubectlLists("RSA key of 1024 bits"),
                self.user(with(pair(&weak, &weak), json!({"token": Cluster::TOKEN}))),
            ),
            form("a token file", BothList, self.user(json!({"tokenFile": token_file}))),
            form(
                "a token file beside a token",
                BothList,
                self.user(json!({"tokenFile": token_file, "token": "old"})),
            ),
            form(
                "a token beside a missing file",
                BothList,
                self.user(json!({"tokenFile": "missing", "token": Cluster::TOKEN})),
            ),
            form(
                "a missing token file",
                BothFail("cannot read"),
                self.user(json!({"tokenFile": "missing"})),
            ),
            form(
                "impersonation",
                BothList,
                self.user(json!({"token": Cluster::TOKEN, "as": "x", "as-groups": ["system:masters"]})),
            ),
        ])
    }

    fn plugin_forms(&self) -> Result<Vec<Form>> {
        let ec = self.cluster.authority.user_with("seedlet", KeyFormat::Sec1)?;
        let answer = |status: Value| json!({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status});
        let json = format!("printf '%s' '{}'", answer(json!({"token": Cluster::TOKEN})));
        let yaml = format!(
            "printf 'apiVersion: {EXEC_VERSION}\\nkind: ExecCredential\\nstatus:\\n  token: {}\\n  expirationTimestamp: 2099-01-01T00:00:00Z\\n'",
            Cluster::TOKEN
        );
        let issued = answer(json!({"clientCertificateData": ec.certificate, "clientKeyData": ec.key}));
        // The child lasts for as long as the test's folder.
        let marker = self.folder.write("marker", "")?;
        let child = format!("(while [ -e '{}' ]; do sleep 1; done) >/dev/null &", marker.display());
        Ok(vec![
            form("a plugin", BothList, self.user(exec(&json))),
            form(
                "an expiry of never",
                BothList,
                self.user(exec(&yaml.replace("2099-01-01T00:00:00Z", "9999-12-31T23:59:59Z"))),
            ),
            form("a plugin that prints YAML", BothList, self.user(exec(&yaml))),
            form(
                "a plugin that gives a certificate",
                BothList,
                self.user(exec(&format!("printf '%s' '{issued}'"))),
            ),
            form(
                "a plugin whose child keeps standard error",
                BothList,
                self.user(exec(&format!("{child} {json}"))),
            ),
            form(
                "a plugin that prints nonsense",
                BothFail("did not print an ExecCredential"),
                self.user(exec("echo hello")),
            ),
            form(
                "a plugin that fails",
                BothFail("log in again"),
                self.user(exec("echo log in again >&2; exit 1")),
            ),
            form(
                "a certificate beside a plugin that fails",
                BothList,
                self.user(with(pair(&ec.certificate, &ec.key), exec("exit 1"))),
            ),
            form(
                "a token beside a plugin that fails",
                BothList,
                self.user(with(json!({"token": Cluster::TOKEN}), exec("exit 1"))),
            ),
        ])
    }

    /// 0.0.0.0 is this machine too, but is not spared the proxy as loopback is.
    fn proxy_forms(&self) -> Vec<Form> {
        let port = self.cluster.address().port();
        let elsewhere =
            self.cluster(json!({"server": format!("https://0.0.0.0:{port}"), "tls-server-name": "api.test"}));
        let plain = self.cluster(
            json!({"server": format!("http://0.0.0.0:{}", self.plain.port()), "certificate-authority-data": null}),
        );
        let under = |name, file: &Value, variables: &[(&'static str, &str)]| {
            let variables = variables
                .iter()
                .map(|(name, value)| (*name, (*value).to_owned()))
                .collect();
            Form {
                variables,
                ..form(name, BothList, file)
            }
        };
        let except = |name, no_proxy: &str| {
            under(
                name,
                &elsewhere,
                &[("HTTPS_PROXY", "http://PROXY"), ("NO_PROXY", no_proxy)],
            )
        };
        vec![
            form(
                "proxy-url",
                BothList,
                self.cluster(json!({"server": "https://api.test", "proxy-url": "http://PROXY"})),
            ),
            form(
                "proxy-url, IPv6",
                BothList,
                self.cluster(json!({"server": "https://[::1]:1", "proxy-url": "http://me:pw@PROXY"})),
            ),
            under("HTTPS_PROXY", &elsewhere, &[("HTTPS_PROXY", "http://PROXY")]),
            under(
                "https_proxy without a scheme",
                &elsewhere,
                &[("HTTPS_PROXY", ""), ("https_proxy", "PROXY")],
            ),
            under("ALL_PROXY", &elsewhere, &[("ALL_PROXY", "http://PROXY")]),
            under("HTTP_PROXY for https", &elsewhere, &[("HTTP_PROXY", "http://PROXY")]),
            under("HTTP_PROXY for http", &plain, &[("HTTP_PROXY", "http://PROXY")]),
            under(
                "HTTPS_PROXY for loopback",
                &self.base(),
                &[("HTTPS_PROXY", "http://PROXY")],
            ),
            except("NO_PROXY, an address", "other, 0.0.0.0"),
            except("NO_PROXY, an address and its port", &format!("0.0.0.0:{port}")),
            except("NO_PROXY, an address and another port", "0.0.0.0:1"),
            except("NO_PROXY, a network", "0.0.0.0/8"),
            except("NO_PROXY, the end of an address", ".0.0"),
            except("NO_PROXY, a star among others", "other,*"),
        ]
    }

    /// Returns how the form went against its row, if it did.
    async fn try_form(&self, form: Form) -> Result<Option<String>> {
        let (kubectl, kubectl_was_proxied) = self.with_proxy(&form, kubectl_lists).await?;
        let (seedlet, seedlet_was_proxied) = self.with_proxy(&form, seedlet_lists).await?;
        let is_as_expected = match (form.expected, &kubectl, &seedlet) {
            (BothList, Ok(()), Ok(())) => kubectl_was_proxied == seedlet_was_proxied,
            (BothFail(words), Err(_), Err(why)) | (OnlyKubectlLists(words), Ok(()), Err(why)) => why.contains(words),
            (OnlySeedletLists, Err(_), Ok(())) => true,
            _ => false,
        };
        let report = format!(
            "{}: kubectl {kubectl:?}, proxied {kubectl_was_proxied}; seedlet {seedlet:?}, proxied {seedlet_was_proxied}",
            form.name
        );
        Ok((!is_as_expected).then_some(report))
    }

    async fn with_proxy(
        &self,
        form: &Form,
        client: impl AsyncFn(Daemon) -> Result<Outcome>,
    ) -> Result<(Outcome, bool)> {
        let (proxy, uses) = start_proxy(self.cluster.address(), self.plain).await?;
        let config = "sources = [{ kind = 'kubeconfig', path = 'config' }]\nfleet.resources = ['namespaces']";
        let mut daemon = Daemon::new(env!("CARGO_BIN_EXE_seedlet"), config)?;
        let fill = |text: &str| text.replace("PROXY", &proxy.to_string());
        let file = str::from_utf8(&form.file).map_or_else(|_| form.file.clone(), |text| fill(text).into_bytes());
        daemon.folder.write("config", file)?;
        daemon
            .environment
            .extend(form.variables.iter().map(|(name, value)| ((*name).into(), fill(value))));
        Ok((client(daemon).await?, uses.load(SeqCst) > 0))
    }
}

type Outcome = Result<(), String>;

async fn kubectl_lists(home: Daemon) -> Result<Outcome> {
    let mut kubectl = home.kubectl()?;
    kubectl
        .envs(home.environment.clone())
        .env("KUBECONFIG", home.folder.join("config"));
    kubectl
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .args(["get", "namespaces"]);
    let mut process = Process::spawn(&mut kubectl, home.folder.join("kubectl.log"))?;
    let has_listed = process.wait().await?.success() && process.log().contains("kube-system");
    Ok(if has_listed { Ok(()) } else { Err(process.log()) })
}

async fn seedlet_lists(mut daemon: Daemon) -> Result<Outcome> {
    daemon.start().await?;
    eventually(async || {
        let status = daemon.status().await?;
        let seed = &status["seeds"][0];
        match (text(&seed["phase"]), status["sources"][0]["problems"][0].as_str()) {
            (_, Some(problem)) => Ok(Err(problem.into())),
            ("Unreachable" | "Degraded", _) => Ok(Err(text(&seed["reason"]).into())),
            ("Running", _) if seed["workers"][0]["settled"] == true => Ok(Ok(())),
            _ => anyhow::bail!("{status}"),
        }
    })
    .await
}

/// Leads every CONNECT to `secure`, and passes every other request on to `plain`. Counts its connections.
async fn start_proxy(secure: SocketAddr, plain: SocketAddr) -> Result<(SocketAddr, Arc<AtomicUsize>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let uses = Arc::<AtomicUsize>::default();
    let counter = uses.clone();
    let serve = move |client| async move {
        let mut client = BufReader::new(client);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        let is_tunnel = head.starts_with("CONNECT");
        let mut server = TcpStream::connect(if is_tunnel { secure } else { plain }).await?;
        if is_tunnel {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        } else {
            server.write_all(head.as_bytes()).await?;
        }
        tokio::io::copy_bidirectional(&mut client, &mut server).await
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            counter.fetch_add(1, SeqCst);
            tokio::spawn(serve(client));
        }
    });
    Ok((address, uses))
}

/// A user with a client certificate.
fn pair(certificate: &str, key: &str) -> Value {
    json!({
        "client-certificate-data": encoded(certificate),
        "client-key-data": encoded(key),
    })
}

fn encoded(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

fn certificate_path(name: &str) -> std::path::PathBuf {
    project_path("crates/seedlet/tests/end_to_end/certificates").join(name)
}

fn certificate(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(certificate_path(name))?)
}

#[tokio::test]
async fn seedlet_lists_wherever_kubectl_does() -> Result<()> {
    let flags = SERVING_CERTIFICATES.map(|name| {
        format!(
            "--tls-sni-cert-key={file},{file}:{name}.test",
            file = certificate_path(&format!("{name}.pem")).display()
        )
    });
    let cluster = Cluster::start_with(&flags.each_ref().map(String::as_str)).await?;
    let front = Front::start(&cluster, true).await?;
    front.serve_under("/k8s/clusters/c-1");
    front.intercept(|head, _| {
        let target = format!("/k8s/clusters/c-1{}", head.uri.path().strip_prefix("/moved")?);
        let mut answer = seedlet_testbed::failure(StatusCode::TEMPORARY_REDIRECT);
        answer.headers_mut().insert("location", target.parse().ok()?);
        Some(answer)
    });
    let plain = Port::reserve()?;
    let world = World {
        cluster,
        plain: plain.address,
        front,
        folder: Scratch::new()?,
    };
    let mut kubectl_proxy = std::process::Command::new(Binaries::find()?.path("kubectl"));
    kubectl_proxy
        .env_clear()
        .env("KUBECONFIG", world.folder.write("admin", world.base().to_string())?);
    kubectl_proxy.args([
        "proxy",
        "--accept-hosts=.*",
        &format!("--port={}", plain.address.port()),
    ]);
    let kubectl_proxy = Process::spawn(&mut kubectl_proxy, world.folder.join("proxy.log"))?;
    until(|| kubectl_proxy.log().contains("Starting to serve")).await?;

    let forms = [
        world.file_forms(),
        world.server_forms(),
        world.tls_forms()?,
        world.login_forms()?,
        world.plugin_forms()?,
        world.proxy_forms(),
    ];
    let outcomes = stream::iter(forms.into_iter().flatten())
        .map(|form| world.try_form(form))
        .buffered(3);
    let surprises = outcomes
        .collect::<Vec<_>>()
        .await
        .into_iter()
        .filter_map(Result::transpose)
        .collect::<Result<Vec<_>>>()?;
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    Ok(())
}
