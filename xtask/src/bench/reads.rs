//! The same reads for any server that has Pods.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use http_body_util::BodyExt;
use seedlet_testbed::{Api, Usage};

use super::{real, row};

/// Reads an answer to its end without decoding it, and returns its size.
pub async fn drain(api: &Api, path: &str, accept: &str) -> anyhow::Result<usize> {
    let (head, mut body) = api
        .send(http::Request::get(path).header("accept", accept), [])
        .await?
        .into_parts();
    ensure!(head.status.is_success(), "GET {path}: {}", head.status);
    let mut size = 0;
    while let Some(frame) = body.frame().await {
        size += frame?.into_data().unwrap_or_default().len();
    }
    Ok(size)
}

async fn median(api: &Api, path: &str, accept: &str, runs: usize) -> anyhow::Result<(Duration, usize)> {
    let mut results = Vec::new();
    for _ in 0..runs {
        let started = Instant::now();
        let size = drain(api, path, accept).await?;
        results.push((started.elapsed(), size));
    }
    results.sort();
    Ok(results[runs / 2])
}

/// Returns the CPU seconds of a full list, if `with_full_list`.
pub async fn measure(who: &str, api: &Api, process: u32, with_full_list: bool) -> anyhow::Result<f64> {
    let first = api
        .list("/api/v1/pods?limit=1")
        .await?
        .pop()
        .context("there is no Pod")?;
    let text = |pointer| {
        first
            .pointer(pointer)
            .and_then(|value| value.as_str())
            .unwrap_or_default()
    };
    let json = "application/json";
    let seed = text("/metadata/labels/seedlet.dev~1seed");
    let view = if seed.is_empty() {
        String::new()
    } else {
        format!("/seeds/{seed}")
    };
    let of_one_seed = format!(
        "{view}/api/v1/pods?resourceVersion=0&labelSelector=app={}",
        text("/metadata/labels/app")
    );
    let mut reads = vec![
        (
            "get",
            format!(
                "{view}/api/v1/namespaces/{}/pods/{}?resourceVersion=0",
                text("/metadata/namespace"),
                text("/metadata/name")
            ),
            json,
        ),
        ("page of 500", "/api/v1/pods?limit=500".into(), json),
        (
            "page of 500 as a table",
            "/api/v1/pods?limit=500".into(),
            "application/json;as=Table;g=meta.k8s.io;v=v1",
        ),
        ("list of one app", of_one_seed.replace(&view, ""), json),
        ("list of one app on one seed", of_one_seed, json),
    ];
    if !seed.is_empty() {
        reads.push((
            "list of the crashing",
            "/api/v1/pods?fieldSelector=seedlet.dev/status=CrashLoopBackOff".into(),
            json,
        ));
    }
    for (name, path, accept) in reads {
        let (time, size) = median(api, &path, accept, 21).await?;
        row(format!("{who}: {name}"), format!("{time:.2?}, {} KB", size / 1000));
    }
    let mut cpu = 0.0;
    if with_full_list {
        let before = Usage::of(process)?.cpu_seconds;
        let runs = 9;
        let (time, size) = median(api, "/api/v1/pods?resourceVersion=0", json, runs).await?;
        cpu = (Usage::of(process)?.cpu_seconds - before) / real(runs);
        row(
            format!("{who}: full list"),
            format!("{time:.0?}, {cpu:.3} CPU s, {:.1} MB", real(size) / 1e6),
        );
    }
    Ok(cpu)
}
