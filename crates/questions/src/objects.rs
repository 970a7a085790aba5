//! The plain reads: the seeds, some objects, and a Pod's log.

use anyhow::{Context, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{
    Answer, Client, Scope,
    fleet::{Detail, Fleet, List, Page, both, query_string, seed_of},
};

const MOST_OBJECTS: usize = 500;
const LARGEST_LOG: usize = 8 << 20;

/// The first of some objects.
pub struct Objects {
    /// Whole if a name was given, and else as the cells that `kubectl get -o wide` prints.
    pub first: Vec<Value>,
    /// How many there are.
    pub count: usize,
}

/// Which part of which log.
pub struct Log<'a> {
    /// The Pod's name.
    pub pod: &'a str,
    /// None for its only one.
    pub container: Option<&'a str>,
    /// Whether to take that of the container's run before this one.
    pub previous: bool,
    /// How many of the last lines.
    pub lines: u32,
}

/// Each with its status and labels, and those in trouble first.
pub async fn seeds(client: &Client, scope: &Scope) -> anyhow::Result<Answer<Vec<Value>>> {
    let fleet = Fleet::open(client, scope).await?;
    let mut seeds = Vec::from_iter(&fleet.seeds);
    seeds.sort_by_key(|seed| seed.phase() == "Running");
    let describe = |seed: &crate::fleet::Seed| {
        let (version, labels) = (&seed.object["status"]["version"], &seed.object["metadata"]["labels"]);
        json!({"seed": seed.name, "phase": seed.phase(), "reason": seed.reason(), "version": version, "labels": labels})
    };
    Ok(fleet.answer(seeds.into_iter().map(describe).collect()))
}

/// `fields` is a field selector.
pub async fn get(
    client: &Client,
    scope: &Scope,
    kind: &str,
    name: Option<&str>,
    fields: &str,
) -> anyhow::Result<Answer<Objects>> {
    let fleet = Fleet::open(client, scope).await?;
    let list = List::of(fleet.resolve(kind)?);
    let mut list = match name {
        Some(name) => List {
            is_one_off: true,
            ..list.named(name)
        },
        None => List {
            detail: Detail::Metadata,
            ..list
        },
    };
    list.fields = both(&list.fields, fields);
    let mut objects = Objects {
        first: Vec::new(),
        count: 0,
    };
    let take = |page: &Page| {
        objects.count += page.rows.len();
        for row in page.rows.iter().take(MOST_OBJECTS - objects.first.len()) {
            let mut object: Value = serde_json::from_str(row.object.context("a row has no object")?.get())?;
            let mut shown = json!({"seed": seed_of(&object), "namespace": object["metadata"]["namespace"]});
            if name.is_some() {
                drop_bookkeeping(&mut object);
                shown["object"] = object;
            }
            for (column, cell) in page.columns.iter().zip(&row.cells).filter(|_| name.is_none()) {
                shown[column.name.to_lowercase()] = serde_json::from_str(cell.get())?;
            }
            objects.first.push(shown);
        }
        Ok(())
    };
    fleet.pages(&list, take).await?;
    Ok(fleet.answer(objects))
}

/// The scope must have just one such Pod.
pub async fn log(client: &Client, scope: &Scope, log: &Log<'_>) -> anyhow::Result<Answer<String>> {
    let found = get(client, scope, "pods", Some(log.pod), "").await?;
    let place = |pod: &Value| ["seed", "namespace"].map(|field| crate::fleet::text(&pod[field]).to_owned());
    let places = Vec::from_iter(found.value.first.iter().map(place));
    let [seed, namespace] = match (&places[..], found.gaps.first()) {
        ([only], _) => only,
        ([], Some(gap)) => bail!("the Pod {} was not found, but {}", log.pod, gap.reason),
        ([], None) => bail!("there is no Pod {}; list the Pods to see their names", log.pod),
        ([first, second, ..], _) => bail!(
            "there are several such Pods, as in {} and {}; name a seed and a namespace",
            first.join("/"),
            second.join("/")
        ),
    };
    let query = query_string(&[
        ("container", log.container.unwrap_or_default()),
        ("previous", &log.previous.to_string()),
        ("tailLines", &log.lines.to_string()),
        ("limitBytes", &LARGEST_LOG.to_string()),
    ]);
    let pod = utf8_percent_encode(log.pod, NON_ALPHANUMERIC);
    let text = client
        .send(http::Request::get(format!(
            "/seeds/{seed}/api/v1/namespaces/{namespace}/pods/{pod}/log?{query}"
        )))
        .await?;
    let cut = (text.len() >= LARGEST_LOG)
        .then(|| "These lines take over 8 MiB, so the last are missing. Ask for fewer.".into());
    Ok(Answer {
        value: String::from_utf8_lossy(&text).into(),
        seeds: 1,
        gaps: Vec::new(),
        notes: Vec::from_iter(cut),
    })
}

fn drop_bookkeeping(object: &mut Value) {
    for (place, field) in [
        ("/metadata", "managedFields"),
        ("/metadata", "resourceVersion"),
        (
            "/metadata/annotations",
            "kubectl.kubernetes.io/last-applied-configuration",
        ),
        ("/metadata/annotations", "seedlet.dev/resource-version"),
    ] {
        if let Some(fields) = object.pointer_mut(place).and_then(Value::as_object_mut) {
            fields.remove(field);
        }
    }
}
