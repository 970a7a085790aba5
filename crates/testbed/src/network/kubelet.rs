use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{StatusCode, header};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::sync::broadcast;

use crate::{Cluster, Reply, Server, reply, streamed};

/// A stand-in for a kubelet, registered as a Node. Each log has three lines that name the node, Pod and container.
///
/// A connection that is upgraded, as for `exec`, echoes its bytes.
pub struct Kubelet {
    _server: Server,
    lines: broadcast::Sender<Bytes>,
}

impl Kubelet {
    /// Starts one behind the API server of `cluster`.
    pub async fn start(cluster: &Cluster, node: &'static str) -> anyhow::Result<Self> {
        let lines = broadcast::Sender::<Bytes>::new(16);
        let followed = lines.clone();
        let handler = move |request: http::Request<_>| {
            if request.headers().contains_key(header::UPGRADE) {
                return std::future::ready(echo(request));
            }
            let uri = request.uri();
            let live = followed.subscribe();
            let parameter = |name: &str| {
                uri.query()?
                    .split('&')
                    .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
            };
            let run = if parameter("previous").is_some() {
                "previous"
            } else {
                "current"
            };
            let subject = format!("{node} {} {run}", uri.path().trim_start_matches("/containerLogs/"));
            let skipped = parameter("tailLines")
                .and_then(|count| count.parse().ok())
                .map_or(0, |count| 3_usize.saturating_sub(count));
            let past = Vec::from_iter(
                (1..=3)
                    .skip(skipped)
                    .map(|number| Bytes::from(format!("{subject} {number}\n"))),
            );
            let live = stream::unfold(live, async |mut live| Some((live.recv().await.ok()?, live)));
            std::future::ready(streamed(
                stream::iter(past).chain(live.take(parameter("follow").map_or(0, |_| usize::MAX))),
            ))
        };
        let server = Server::start(&cluster.authority, false, handler).await?;
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": server.address.port()}},
        });
        cluster
            .api()
            .await?
            .apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}, "status": status}))
            .await?;
        Ok(Self { _server: server, lines })
    }

    /// Adds a line to every log that is being followed.
    pub fn say(&self, line: &str) {
        let _ = self.lines.send(format!("{line}\n").into());
    }
}

fn echo(request: http::Request<Incoming>) -> Reply {
    let mut answer = reply("");
    *answer.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    for name in [header::CONNECTION, header::UPGRADE] {
        answer
            .headers_mut()
            .extend(request.headers().get(&name).map(|value| (name, value.clone())));
    }
    tokio::spawn(async move {
        let (mut from, mut to) = tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await?));
        anyhow::Ok(tokio::io::copy(&mut from, &mut to).await?)
    });
    answer
}
