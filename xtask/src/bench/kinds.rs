//! What other kinds than Pods take in the cache. They are made up, and a real API server stores and prints them.

use std::path::Path;

use anyhow::ensure;
use fastrand::Rng;
use seedlet_testbed::{
    Daemon, Landscape,
    crds::{self, Era},
    eventually_within,
    fixtures::{CORE, namespace, object, shoot, with},
    pods::{hex, word},
};
use serde_json::{Map, Value, json};

use super::{PATIENCE, list_seeds, reads::drain, row};

type Make = fn(usize, &mut Rng) -> Value;

pub async fn run(binary: &Path) -> anyhow::Result<()> {
    let garden = Landscape::garden(Era::Old, &[]).await?;
    garden.apply(namespace("garden-dev", "")).await?;
    let kinds: [(&str, &str, usize, Make); 5] = [
        ("configmaps", "/api/v1", 2000, config_map),
        ("events", "/api/v1", 2000, event),
        ("nodes", "/api/v1", 1000, node),
        ("shoots", CORE, 1000, whole_shoot),
        (
            "customresourcedefinitions",
            "/apis/apiextensions.k8s.io/v1",
            150,
            definition,
        ),
    ];
    for (plural, group, count, make) in kinds {
        let mut random = Rng::with_seed(1);
        garden.load((0..count).map(|number| make(number, &mut random))).await?;
        let path = format!("{group}/{plural}");
        let count = super::real(garden.list(&path).await?.len());
        let json = super::real(drain(&garden, &path, "application/json").await?) / count;

        let config = format!("sources = [{{ kind = 'kubeconfig', path = 'seeds' }}]\nfleet.resources = ['{plural}']");
        let mut daemon = Daemon::new(binary, &config)?;
        list_seeds(&daemon, [garden.cluster.kubeconfig("admin")?])?;
        daemon.start().await?;
        let stored = eventually_within(PATIENCE, async || {
            let cached = total(&daemon, "seedlet_cache_objects").await?;
            ensure!(cached >= count, "{cached} are cached");
            Ok(total(&daemon, "seedlet_cache_bytes").await? / cached)
        });
        row(
            format!("{count} {plural}"),
            format!("{json:.0} bytes of JSON each, {:.0} in the cache", stored.await?),
        );
    }
    Ok(())
}

async fn total(daemon: &Daemon, metric: &str) -> anyhow::Result<f64> {
    let (_, text) = daemon.admin_get("/metrics").await?;
    let series = text.lines().filter(|line| line.starts_with(metric));
    Ok(series
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .sum())
}

fn sentence(random: &mut Rng, words: usize) -> String {
    Vec::from_iter((0..words).map(|_| word(random))).join(" ")
}

fn config_map(number: usize, random: &mut Rng) -> Value {
    let lines = random.usize(5..100);
    let line = |_| {
        format!(
            "{}_{}: {}-{}\n",
            word(random),
            word(random),
            word(random),
            hex(random, 4)
        )
    };
    let data = json!({"config.yaml": String::from_iter((0..lines).map(line))});
    object(
        "v1",
        "ConfigMap",
        &format!("default/settings-{number}"),
        json!({"data": data}),
    )
}

fn event(number: usize, random: &mut Rng) -> Value {
    let pod = format!("{}-{}-{}", word(random), hex(random, 10), hex(random, 5));
    let at = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(random.i64(0..3000));
    let fields = json!({
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": "default",
            "name": pod,
            "uid": hex(random, 32),
        },
        "reason": "Pulled", "type": "Normal", "count": random.u8(1..9),
        "message": format!("Container image {}/{}:v1.{} already present on machine", word(random), word(random), random.u8(..)),
        "source": {"component": "kubelet", "host": format!("node-{}", random.u8(..))},
        "firstTimestamp": format!("{at:.0}"), "lastTimestamp": format!("{at:.0}"),
    });
    object("v1", "Event", &format!("default/{pod}.{number}"), fields)
}

/// It has 40 of the fleet's 200 images.
fn node(number: usize, random: &mut Rng) -> Value {
    let image = |index: u64| {
        let mut random = Rng::with_seed(index);
        let name = format!("registry.example/{}/{}", word(&mut random), word(&mut random));
        let names = [
            format!("{name}@sha256:{}", hex(&mut random, 64)),
            format!("{name}:v1.{index}"),
        ];
        json!({"names": names, "sizeBytes": random.u32(..)})
    };
    let condition = |name| json!({"type": name, "status": "False", "reason": "KubeletIsWell", "message": "it is well"});
    let name = format!("node-{number}");
    let labels = json!({"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": word(random)});
    let status = json!({
        "capacity": {"cpu": "8", "memory": format!("{}Ki", random.u32(..)), "pods": "110"},
        "addresses": [{"type": "InternalIP", "address": format!("10.250.{}.{}", random.u8(..), random.u8(..))}],
        "conditions": (["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"].map(condition)),
        "nodeInfo": {"machineID": hex(random, 32), "systemUUID": hex(random, 32), "bootID": hex(random, 32)},
        "images": Vec::from_iter(random.choose_multiple(0..200, 40).into_iter().map(image)),
    });
    object(
        "v1",
        "Node",
        &name,
        json!({"metadata": {"labels": labels}, "status": status}),
    )
}

fn whole_shoot(number: usize, random: &mut Rng) -> Value {
    let pools = random.usize(1..5);
    let pool = |index| {
        let machine = json!({"type": word(random), "image": {"name": "gardenlinux", "version": "1592.4.0"}});
        json!({
            "name": format!("pool-{index}"),
            "minimum": random.u8(1..5),
            "maximum": random.u8(5..),
            "machine": machine,
        })
    };
    let workers = Vec::from_iter((0..pools).map(pool));
    let condition = |name| json!({"type": name, "status": "True", "reason": "Healthy", "message": sentence(random, 8)});
    let conditions = [
        "APIServerAvailable",
        "ControlPlaneHealthy",
        "EveryNodeReady",
        "SystemComponentsHealthy",
    ];
    let conditions = conditions.map(condition);
    let fields = json!({
        "spec": {"provider": {"workers": workers}, "dns": {"domain": format!("{}.example.com", hex(random, 10))}},
        "status": {"conditions": conditions, "clusterIdentity": hex(random, 64), "uid": hex(random, 32)},
    });
    with(shoot(&format!("garden-dev/shoot-{number}"), &[]), fields)
}

fn definition(number: usize, random: &mut Rng) -> Value {
    let fields = random.usize(20..400);
    let field = |index| {
        let words = random.usize(5..30);
        (
            format!("{}{index}", word(random)),
            json!({"type": "string", "description": sentence(random, words)}),
        )
    };
    let properties: Map<_, _> = (0..fields).map(field).collect();
    let mut definition = crds::crd("bench.example.com/v1", &format!("Kind{number}x"), true);
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": properties});
    definition
}
