//! The chart with the observer preset, as Pods that have only IPv6.

use std::net::Ipv6Addr;

use anyhow::{Context, ensure};
use seedlet_testbed::{Port, Process, eventually_within};
use serde_json::{Value, json};

use super::{Host, PATIENCE, node::Node, output};

const PODS: &str = "/api/v1/namespaces/garden/pods";
const REPLICAS: usize = 2;

pub async fn check(host: &Host) -> anyhow::Result<()> {
    println!("\nThe chart, on a kubelet with containerd.");
    let _node = Node::start(host).await?;
    let outcome = check_chart(host).await;
    if outcome.is_err() {
        for args in [
            &["get", "events"][..],
            &["logs", "--selector=app.kubernetes.io/name=seedlet", "--tail=20"],
        ] {
            let mut kubectl = host.kubectl(args)?;
            kubectl.arg("--namespace=garden");
            eprintln!("{}", output(kubectl, &[]).await.unwrap_or_default());
        }
    }
    outcome
}

async fn check_chart(host: &Host) -> anyhow::Result<()> {
    install(host).await?;
    logs(host).await?;
    rollout(host).await?;
    liveness(host).await?;
    uninstall(host).await
}

/// The test bed has no Service network and no ServiceAccount admission, so these values do their work.
fn values(host: &Host) -> Value {
    let namespace = json!({"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}});
    let sources = json!([
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt"}},
        {"downwardAPI": {"items": [namespace]}},
    ]);
    json!({
        "image": {"repository": "registry.example/seedlet", "tag": "test", "pullPolicy": "Never"},
        "config": {"seeds": {"kubeconfigs": {"a": "in-cluster"}}},
        "fleet": {"resources": ["pods"], "logs": true},
        "history": {"enabled": true},
        "env": [
            {"name": "KUBERNETES_SERVICE_HOST", "value": "api.test"},
            {"name": "KUBERNETES_SERVICE_PORT", "value": host.garden.cluster.address().port().to_string()},
        ],
        "extraVolumes": [{"name": "api", "projected": {"sources": sources}}],
        "extraVolumeMounts": [{"name": "api", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
    })
}

async fn deploy(host: &Host, verb: &str, more: &[&str]) -> anyhow::Result<()> {
    let mut helm = host.tool("helm", &[verb, "seedlet", "deploy/helm/seedlet", "--namespace=garden"]);
    helm.args(["--values=deploy/helm/seedlet/observer.yaml", "--values=-"])
        .args(more);
    output(helm, values(host).to_string().as_bytes()).await?;
    Ok(())
}

async fn install(host: &Host) -> anyhow::Result<()> {
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    host.garden.patch("/api/v1/namespaces/garden", restricted).await?;
    deploy(host, "install", &[]).await?;
    let pods = eventually_within(PATIENCE, async || settled_pods(host).await).await?;
    for pod in &pods {
        let is_ipv6 = pod["status"]["podIP"]
            .as_str()
            .is_some_and(|address| address.parse::<Ipv6Addr>().is_ok());
        ensure!(
            is_ipv6 && pod["status"]["podIPs"][1].is_null(),
            "a Pod has {}",
            pod["status"]["podIPs"]
        );
    }
    await_holder(host, &pods).await?;
    host.conclude("two restricted Pods with only IPv6 pass their probes, and one holds the Lease");
    Ok(())
}

/// Reaches the fleet API as the manual does, and reads one of seedlet's own Pods through it.
async fn logs(host: &Host) -> anyhow::Result<()> {
    let port = Port::reserve()?;
    let ports = format!("{}:2791", port.address.port());
    let forward = [
        "--namespace=garden",
        "port-forward",
        "--address=127.0.0.1",
        "service/seedlet",
        &ports,
    ];
    let _forward = Process::spawn(
        &mut host.kubectl(&forward)?.into_std(),
        host.folder.join("port-forward.log"),
    )?;
    let authority = host.folder.write("ca.crt", fleet_secret(host, "ca.crt").await?)?;
    let token = fleet_secret(host, "token").await?;
    let pods = settled_pods(host).await?;
    let pod = name(pods.first().context("no Pod")?);

    let through_fleet = eventually_within(PATIENCE, async || {
        let mut kubectl = host.kubectl(&["--kubeconfig=/dev/null", "--namespace=garden", "logs", pod])?;
        kubectl.args(["--server", &format!("https://{}", port.address), "--token", &token]);
        kubectl.arg("--certificate-authority").arg(&authority);
        output(kubectl, &[]).await
    });
    let through_fleet = through_fleet.await?;
    let direct = output(host.kubectl(&["--namespace=garden", "logs", pod])?, &[]).await?;
    ensure!(
        !through_fleet.is_empty() && direct.starts_with(&through_fleet),
        "the fleet gave:\n{through_fleet}"
    );
    host.conclude("kubectl logs through the fleet API gives what the kubelet has");
    Ok(())
}

async fn rollout(host: &Host) -> anyhow::Result<()> {
    let old = settled_pods(host).await?;
    let token = fleet_secret(host, "token").await?;
    deploy(host, "upgrade", &["--set=fleet.resources={pods,deployments.apps}"]).await?;
    let mut fewest_ready = REPLICAS;
    let new = eventually_within(PATIENCE, async || {
        let pods = host.garden.list(PODS).await?;
        fewest_ready = fewest_ready.min(pods.iter().filter(|pod| is_serving(pod)).count());
        let pods = settled_pods(host).await?;
        ensure!(
            pods.iter().all(|pod| old.iter().all(|old| name(old) != name(pod))),
            "an old Pod is left"
        );
        Ok(pods)
    });
    let new = new.await?;
    ensure!(
        fewest_ready == REPLICAS,
        "only {fewest_ready} Pods were ready at one time"
    );
    ensure!(
        fleet_secret(host, "token").await? == token,
        "the upgrade changed the token"
    );
    await_holder(host, &new).await?;
    host.conclude("a rollout keeps two Pods ready and the token, and hands the Lease on");
    Ok(())
}

async fn liveness(host: &Host) -> anyhow::Result<()> {
    ensure!(
        restarts(&settled_pods(host).await?) == 0,
        "a container was restarted while it was well"
    );
    let processes = host.machine.run("grep -slx seedlet /proc/[0-9]*/comm || true").await?;
    let process = processes.split('/').nth(2).context("no seedlet runs")?;
    host.machine.run(&format!("kill -STOP {process}")).await?;
    eventually_within(PATIENCE, async || {
        ensure!(
            host.garden.list(PODS).await?.iter().any(|pod| !is_serving(pod)),
            "both Pods are ready"
        );
        Ok(())
    })
    .await?;
    eventually_within(PATIENCE, async || {
        ensure!(restarts(&settled_pods(host).await?) == 1, "it has not been restarted");
        Ok(())
    })
    .await?;
    host.conclude("a Pod that hangs fails its readiness probe, and its liveness probe restarts it");
    Ok(())
}

async fn uninstall(host: &Host) -> anyhow::Result<()> {
    let requests = host.garden.cluster.requests("system:serviceaccount:garden:seedlet")?;
    let unwanted = requests
        .iter()
        .find(|request| request.is_write() && !request.is_lease());
    ensure!(
        !requests.is_empty() && unwanted.is_none(),
        "the observer sent {unwanted:?}"
    );
    output(host.tool("helm", &["uninstall", "seedlet", "--namespace=garden"]), &[]).await?;
    eventually_within(PATIENCE, async || {
        ensure!(host.garden.list(PODS).await?.is_empty(), "a Pod is left");
        Ok(())
    })
    .await?;
    host.conclude("it wrote nothing but its Lease, and helm uninstall ends the Pods");
    Ok(())
}

/// The Pods, if all are ready and there are as many as there should be.
async fn settled_pods(host: &Host) -> anyhow::Result<Vec<Value>> {
    let pods = host.garden.list(PODS).await?;
    let ready = pods.iter().filter(|pod| is_serving(pod)).count();
    ensure!(
        ready == REPLICAS && pods.len() == REPLICAS,
        "{ready} of {} Pods are ready",
        pods.len()
    );
    Ok(pods)
}

async fn await_holder(host: &Host, pods: &[Value]) -> anyhow::Result<()> {
    eventually_within(PATIENCE, async || {
        let lease = host
            .garden
            .get("/apis/coordination.k8s.io/v1/namespaces/garden/leases/seedlet-0-read-only")
            .await?;
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
        ensure!(
            pods.iter().any(|pod| holder.starts_with(name(pod))),
            "the holder is {holder:?}"
        );
        Ok(())
    })
    .await
}

async fn fleet_secret(host: &Host, key: &str) -> anyhow::Result<String> {
    let template = format!("--output=go-template={{{{ index .data {key:?} | base64decode }}}}");
    output(
        host.kubectl(&["--namespace=garden", "get", "secret", "seedlet", &template])?,
        &[],
    )
    .await
}

fn name(pod: &Value) -> &str {
    pod["metadata"]["name"].as_str().unwrap_or_default()
}

fn is_serving(pod: &Value) -> bool {
    pod["status"]["containerStatuses"][0]["ready"] == true && pod["metadata"]["deletionTimestamp"].is_null()
}

fn restarts(pods: &[Value]) -> u64 {
    pods.iter()
        .filter_map(|pod| pod["status"]["containerStatuses"][0]["restartCount"].as_u64())
        .sum()
}
