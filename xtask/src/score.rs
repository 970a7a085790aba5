//! Scores the rules for custom resources against objects that others have labelled.

use std::{collections::BTreeMap, path::Path};

use anyhow::Context;
use jiff::Timestamp;
use serde_json::Value;

/// Each line has a `label`, a `file` and an `object`.
pub fn run(samples: &Path) -> anyhow::Result<()> {
    let text = std::fs::read_to_string(samples).with_context(|| format!("cannot read {}", samples.display()))?;
    let now = Timestamp::now();
    // By label: how many are reported, and how many there are.
    let mut counts = BTreeMap::<String, (u32, u32)>::new();
    for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
        let mut sample: Value = serde_json::from_str(line).with_context(|| format!("line {}", index + 1))?;
        let label = sample["label"].as_str().context("a sample has no label")?.to_owned();
        // As if it had just been applied, so that its age makes no problem of it.
        let object = sample["object"].as_object_mut().context("a sample has no object")?;
        let metadata = object.remove("metadata").unwrap_or_default();
        let kept = ["name", "generation", "annotations"].map(|field| (field, metadata[field].clone()));
        let mut metadata = Value::from_iter(kept.into_iter().filter(|(_, value)| !value.is_null()));
        metadata["creationTimestamp"] = now.to_string().into();
        sample["object"]["metadata"] = metadata;

        let file = &sample["file"];
        let verdict = seedlet_questions::problems::judge(&sample["object"].to_string(), now);
        let verdict = verdict
            .inspect_err(|error| println!("unreadable: {file}: {error}"))
            .ok()
            .flatten();
        match (label.as_str(), &verdict) {
            ("Degraded", None) => println!("missed: {file}"),
            ("Healthy" | "Suspended", Some(reason)) => println!("{label}, and reported: {file}: {reason:?}"),
            _ => {}
        }
        let (reported, all) = counts.entry(label).or_default();
        *reported += u32::from(verdict.is_some());
        *all += 1;
    }
    println!("\n| Label | Objects | Reported |\n|---|---|---|");
    for (label, (reported, all)) in counts {
        let percent = f64::from(reported) * 100.0 / f64::from(all);
        println!("| {label} | {all} | {reported}, {percent:.1}% |");
    }
    Ok(())
}
