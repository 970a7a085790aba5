use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, StatusCode, header, request::Parts};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Api, Cluster, Reply, Server, failure, reply};

type Interceptor = Arc<dyn Fn(&Parts, &[u8]) -> Option<Reply> + Send + Sync>;

/// A proxy before a real API server, which can answer in its place. It passes requests on as the user `front`.
pub struct Front {
    server: Server,
    shared: Arc<Shared>,
}

struct Shared {
    upstream: Api,
    interceptor: Mutex<Option<Interceptor>>,
    seen: Mutex<Vec<String>>,
    prefix: Mutex<&'static str>,
}

impl Front {
    /// Starts one. Without `http2`, it speaks only HTTP/1.1.
    pub async fn start(cluster: &Cluster, http2: bool) -> anyhow::Result<Self> {
        let upstream = Api::connect(cluster.kubeconfig("front")?.to_string().as_bytes(), None).await?;
        let shared = Arc::new(Shared {
            upstream,
            interceptor: Mutex::default(),
            seen: Mutex::default(),
            prefix: Mutex::default(),
        });
        let state = shared.clone();
        let handler = move |request| {
            let state = state.clone();
            async move {
                state
                    .answer(request)
                    .await
                    .unwrap_or_else(|_| failure(StatusCode::BAD_GATEWAY))
            }
        };
        Ok(Self {
            server: Server::start(&cluster.authority, http2, handler).await?,
            shared,
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// From now on, `interceptor` sees each request and its body first.
    pub fn intercept(&self, interceptor: impl Fn(&Parts, &[u8]) -> Option<Reply> + Send + Sync + 'static) {
        *self.shared.interceptor.lock() = Some(Arc::new(interceptor));
    }

    /// From now on, it fails the requests whose `METHOD URI` contains all of `parts`.
    pub fn fail(&self, code: StatusCode, parts: &'static [&'static str]) {
        self.intercept(move |head, _| {
            parts
                .iter()
                .all(|part| line(head).contains(part))
                .then(|| failure(code))
        });
    }

    /// From now on, it serves only under a path prefix, as Rancher does.
    pub fn serve_under(&self, prefix: &'static str) {
        *self.shared.prefix.lock() = prefix;
    }

    /// From now on, it passes everything on.
    pub fn pass(&self) {
        *self.shared.interceptor.lock() = None;
    }

    /// How many requests had `part` in their `METHOD URI`.
    pub fn count(&self, part: &str) -> usize {
        self.shared
            .seen
            .lock()
            .iter()
            .filter(|line| line.contains(part))
            .count()
    }

    /// Answers for a Shoot's kubeconfig subresources, with certificates for `shoot` that last for `lifetime`. Their
    /// user is the name of the subresource.
    pub fn issue_kubeconfigs(&self, name: &str, shoot: &Cluster, lifetime: Duration) {
        let only = format!("garden/{name}");
        let address = shoot.address();
        self.issue_kubeconfigs_for(
            shoot,
            lifetime,
            move |asked| if asked == only { vec![address] } else { Vec::new() },
        );
    }

    /// The same for any Shoot. `addresses` is called with its `NAMESPACE/NAME`, and each gets a context.
    pub fn issue_kubeconfigs_for(
        &self,
        shoot: &Cluster,
        longest_lifetime: Duration,
        addresses: impl Fn(&str) -> Vec<SocketAddr> + Send + Sync + 'static,
    ) {
        let authority = shoot.authority.clone();
        self.intercept(move |head, body| {
            let path = head
                .uri
                .path()
                .strip_prefix("/apis/core.gardener.cloud/v1beta1/namespaces/")?;
            let [namespace, "shoots", name, subresource] = path.split('/').collect::<Vec<_>>()[..] else {
                return None;
            };
            let mut request: Value = serde_json::from_slice(body).ok()?;
            let asked_lifetime = Duration::from_secs(request["spec"]["expirationSeconds"].as_u64()?);
            let addresses = addresses(&format!("{namespace}/{name}"));
            let is_valid = request["apiVersion"] == "authentication.gardener.cloud/v1alpha1"
                && request["kind"].as_str()?.to_lowercase() == format!("{subresource}request")
                && asked_lifetime.as_secs() >= 600
                && !addresses.is_empty();
            if !is_valid {
                return Some(failure(StatusCode::UNPROCESSABLE_ENTITY));
            }
            let lifetime = asked_lifetime.min(longest_lifetime);
            let identity = authority
                .user(subresource, &rcgen::KeyPair::generate().ok()?, lifetime)
                .ok()?;
            let kubeconfig = with_addresses(authority.kubeconfig_with("", &identity), &addresses);
            request["status"] = json!({
                "kubeconfig": BASE64_STANDARD.encode(kubeconfig.to_string()),
                "expirationTimestamp": format!("{:.0}", jiff::Timestamp::now() + lifetime),
            });
            Some(reply(request.to_string()))
        });
    }
}

/// A context for each address, of which the first is the current one.
fn with_addresses(mut kubeconfig: Value, addresses: &[SocketAddr]) -> Value {
    let mut clusters = Vec::new();
    let mut contexts = Vec::new();
    for address in addresses {
        let mut cluster = kubeconfig["clusters"][0]["cluster"].clone();
        cluster["server"] = format!("https://{address}").into();
        clusters.push(json!({"name": address, "cluster": cluster}));
        contexts
            .push(json!({"name": address, "context": {"cluster": address, "user": kubeconfig["users"][0]["name"]}}));
    }
    kubeconfig["current-context"] = json!(addresses.first());
    kubeconfig["clusters"] = clusters.into();
    kubeconfig["contexts"] = contexts.into();
    kubeconfig
}

fn line(head: &Parts) -> String {
    format!(
        "{} {}",
        head.method,
        head.uri.path_and_query().map_or("/", |path| path.as_str())
    )
}

impl Shared {
    async fn answer(&self, request: Request<Incoming>) -> anyhow::Result<Reply> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        self.seen.lock().push(line(&head));
        let interceptor = self.interceptor.lock().clone();
        if let Some(answer) = interceptor.and_then(|interceptor| interceptor(&head, &body)) {
            return Ok(answer);
        }
        let target = head
            .uri
            .path_and_query()
            .and_then(|path| path.as_str().strip_prefix(*self.prefix.lock()));
        let mut onward = Request::builder()
            .method(&head.method)
            .uri(target.context("outside the prefix")?);
        for name in [header::ACCEPT, header::ACCEPT_ENCODING, header::CONTENT_TYPE] {
            onward = head
                .headers
                .get(&name)
                .into_iter()
                .fold(onward, |onward, value| onward.header(&name, value));
        }
        let mut answer = self.upstream.send(onward, body).await?.map(BodyExt::boxed_unsync);
        *answer.version_mut() = head.version;
        Ok(answer)
    }
}
