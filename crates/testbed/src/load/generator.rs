use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{StatusCode, Uri};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, broadcast};

use crate::{
    Authority, Reply, Server, failure,
    fixtures::crashing,
    pods::{self, Mix},
    reply, streamed,
};

/// Speaks list and watch for more Pods than real API servers could hold here. The path `/N` is the seed `N`.
///
/// Every hundredth Pod is crashing, and every ten have a Deployment and a Service.
pub struct Generator {
    server: Server,
    authority: Authority,
    events: broadcast::Sender<Bytes>,
}

struct Fleet {
    mix: Mix,
    pods_per_seed: u64,
    events: broadcast::Sender<Bytes>,
}

impl Generator {
    /// Starts one.
    pub async fn start(mix: Mix, pods_per_seed: u64) -> anyhow::Result<Self> {
        let authority = Authority::new()?;
        let events = broadcast::Sender::new(1 << 16);
        let fleet = Arc::new(Fleet {
            mix,
            pods_per_seed,
            events: events.clone(),
        });
        let handler = move |request: http::Request<_>| {
            let fleet = fleet.clone();
            let uri = request.uri().clone();
            async move {
                fleet
                    .answer(&uri)
                    .await
                    .unwrap_or_else(|| failure(StatusCode::NOT_FOUND))
            }
        };
        Ok(Self {
            server: Server::start(&authority, true, handler).await?,
            authority,
            events,
        })
    }

    /// A kubeconfig for one seed.
    pub fn kubeconfig(&self, seed: u64) -> anyhow::Result<Value> {
        self.authority
            .kubeconfig(&format!("https://{}/{seed}", self.server.address), "seedlet")
    }

    /// Sends a line to those who watch the seed 0.
    pub fn emit(&self, line: impl Into<Bytes>) {
        let _ = self.events.send(line.into());
    }
}

impl Fleet {
    async fn answer(self: Arc<Self>, uri: &Uri) -> Option<Reply> {
        let (seed, path) = uri.path()[1..].split_once('/')?;
        let seed: u64 = seed.parse().ok()?;
        let parameter = |name: &str| {
            uri.query()?
                .split('&')
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        };
        let number = |name| parameter(name).and_then(|text| text.parse().ok());
        let first = number("continue").unwrap_or(0);
        let limit = number("limit").unwrap_or(self.pods_per_seed);
        let resources = |version: &str, kinds: &[&str]| {
            let resource = |kind: &&str| {
                let singular = kind.to_lowercase();
                let verbs = ["get", "list", "watch"];
                json!({"name": format!("{singular}s"), "singularName": singular, "kind": kind, "namespaced": true, "verbs": verbs})
            };
            json!({"kind": "APIResourceList", "groupVersion": version, "resources": Vec::from_iter(kinds.iter().map(resource))})
        };
        let apps = json!({"groupVersion": "apps/v1", "version": "v1"});
        let document = match path {
            "api/v1/pods" if parameter("watch").is_some() && seed == 0 => {
                let events = stream::unfold(self.events.subscribe(), async |mut events| {
                    Some((events.recv().await.ok()?, events))
                });
                return Some(streamed(events.boxed()));
            }
            _ if parameter("watch").is_some() => return Some(streamed(stream::pending())),
            "api/v1/pods" => {
                let wants_table = parameter("includeObject").is_some();
                return made_aside(move || self.page(seed, first, limit, wants_table)).await;
            }
            "apis/apps/v1/deployments" => return made_aside(move || self.owners(seed, first, limit, 0)).await,
            "api/v1/services" => return made_aside(move || self.owners(seed, first, limit, 1)).await,
            "version" => json!({
                "major": "1", "minor": "34", "gitVersion": "v1.34.0-generator", "gitCommit": "", "gitTreeState": "",
                "buildDate": "", "goVersion": "", "compiler": "", "platform": "",
            }),
            "api" => json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
            "apis" => json!({"kind": "APIGroupList", "groups": [{"name": "apps", "versions": [apps]}]}),
            "api/v1" => resources("v1", &["Pod", "Service"]),
            "apis/apps/v1" => resources("apps/v1", &["Deployment"]),
            "api/v1/namespaces/kube-system" => json!({"metadata": {"name": "kube-system", "uid": seed.to_string()}}),
            _ if path.starts_with("apis/") => json!({"metadata": {"resourceVersion": "1"}, "items": []}),
            _ => return None,
        };
        Some(reply(document.to_string()))
    }

    /// A page of the Deployments or the Services, by their place in [`pods::owners`].
    fn owners(&self, seed: u64, first: u64, limit: u64, which: usize) -> String {
        let (end, metadata) = page_end(first, limit, self.pods_per_seed.div_ceil(10));
        let owner = |number| pods::owners(&pods::stored_pod(self.mix, seed, number * 10))[which].take();
        json!({"metadata": metadata, "items": Vec::from_iter((first..end).map(owner))}).to_string()
    }

    fn page(&self, seed: u64, first: u64, limit: u64, wants_table: bool) -> String {
        let (end, metadata) = page_end(first, limit, self.pods_per_seed);
        let pods = (first..end).map(|number| {
            let pod = pods::stored_pod(self.mix, seed, number);
            if number % 100 == 99 { crashing(pod) } else { pod }
        });
        if !wants_table {
            let items = Vec::from_iter(pods.map(|pod| pod.to_string())).join(",");
            return format!(r#"{{"kind":"PodList","apiVersion":"v1","metadata":{metadata},"items":[{items}]}}"#);
        }
        let column =
            |name: &str| json!({"name": name, "type": "string", "format": if name == "Name" { "name" } else { "" }});
        let columns = json!(["Name", "Ready", "Status", "Restarts", "Age", "IP", "Node"].map(column));
        let rows = Vec::from_iter(pods.map(|pod| row(&pod))).join(",");
        format!(
            r#"{{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{metadata},"columnDefinitions":{columns},"rows":[{rows}]}}"#
        )
    }
}

/// Makes a page off the runtime, and few at once, since the runtime must go on answering pings.
async fn made_aside(make: impl FnOnce() -> String + Send + 'static) -> Option<Reply> {
    static AT_ONCE: Semaphore = Semaphore::const_new(4);
    let _turn = AT_ONCE.acquire().await.ok()?;
    tokio::task::spawn_blocking(|| reply(make())).await.ok()
}

/// Where a page of a list of `total` ends, and its metadata.
fn page_end(first: u64, limit: u64, total: u64) -> (u64, Value) {
    let end = (first + limit).min(total);
    let token = if end < total { end.to_string() } else { String::new() };
    (end, json!({"resourceVersion": "1", "continue": token}))
}

fn row(pod: &Value) -> String {
    let container = &pod["status"]["containerStatuses"][0];
    let ready = if container["ready"] == true { "1/1" } else { "0/1" };
    let status = container["state"]["waiting"]["reason"].as_str().unwrap_or("Running");
    let restarts = container["restartCount"].to_string();
    let cells = json!([
        pod["metadata"]["name"],
        ready,
        status,
        restarts,
        "<unknown>",
        pod["status"]["podIP"],
        pod["spec"]["nodeName"]
    ]);
    format!(r#"{{"cells":{cells},"object":{pod}}}"#)
}
