use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{StatusCode, Uri};
use serde_json::{Value, json};
use tokio::sync::broadcast;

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
                let number = |name| parameter(name).and_then(|text| text.parse().ok());
                let first = number("continue").unwrap_or(0);
                let limit = number("limit").unwrap_or(self.pods_per_seed);
                let wants_table = parameter("includeObject").is_some();
                return tokio::task::spawn_blocking(move || reply(self.page(seed, first, limit, wants_table)))
                    .await
                    .ok();
            }
            "version" => json!({
                "major": "1", "minor": "34", "gitVersion": "v1.34.0-generator", "gitCommit": "", "gitTreeState": "",
                "buildDate": "", "goVersion": "", "compiler": "", "platform": "",
            }),
            "api" => json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
            "apis" => json!({"kind": "APIGroupList", "groups": [{"name": "apps", "versions": [apps]}]}),
            "api/v1" => resources("v1", &["Pod", "Service"]),
            "apis/apps/v1" => resources("apps/v1", &["Deployment"]),
            "apis/apps/v1/deployments" | "api/v1/services" => {
                let owners = |number| pods::owners(&pods::stored_pod(self.mix, seed, number));
                let which = usize::from(path.ends_with("services"));
                let items = Vec::from_iter(
                    (0..self.pods_per_seed)
                        .step_by(10)
                        .map(|number| owners(number)[which].take()),
                );
                json!({"metadata": {"resourceVersion": "1"}, "items": items})
            }
            "api/v1/namespaces/kube-system" => json!({"metadata": {"name": "kube-system", "uid": seed.to_string()}}),
            _ if path.starts_with("apis/") => json!({"metadata": {"resourceVersion": "1"}, "items": []}),
            _ => return None,
        };
        Some(reply(document.to_string()))
    }

    fn page(&self, seed: u64, first: u64, limit: u64, wants_table: bool) -> String {
        let end = (first + limit).min(self.pods_per_seed);
        let token = if end < self.pods_per_seed {
            end.to_string()
        } else {
            String::new()
        };
        let metadata = json!({"resourceVersion": "1", "continue": token});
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
