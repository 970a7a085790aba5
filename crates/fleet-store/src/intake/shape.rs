//! From a seed's JSON to the body that is stored, by slicing it rather than building a tree.
//!
//! A body starts inside `metadata.annotations`. Whatever differs between readers (kind, names, resource version) comes
//! before that, so serving an object is writing a prefix and then the body. The object's [row](crate::cells) follows.
//!
//! ```text
//! prefix  {"kind":…,"apiVersion":…,"metadata":{"name":…,"namespace":…,"resourceVersion":…,"annotations":{
//! body    "seedlet.dev/resource-version":"7",…},"labels":{"seedlet.dev/seed":"a",…},"uid":…},"spec":…}
//! ```

use std::hash::{DefaultHasher, Hash, Hasher};

use xxhash_rust::xxh3::xxh3_64;

use crate::{
    SEED_LABEL,
    intake::{
        cells::{Cell, RowWriter, Subject, timestamp},
        intent::{Intent, Sliced},
        redaction::Redaction,
    },
    storage::{
        json::{Member, find, items_or_itself, members, push_member, push_string, text},
        object::{NAME_ANNOTATION, RESTARTED_LINE, STATUS_KEY, STEADY_LINE, VERSION_ANNOTATION},
    },
};

pub struct Shaped {
    /// The object, and then its row.
    pub body: Vec<u8>,
    /// Where `metadata` ends.
    pub metadata_len: usize,
    /// Where the object ends.
    pub object_len: usize,
    /// `key=value` lines.
    pub labels: String,
    /// Equal for objects with the same labels, if they have any.
    pub family: Option<u64>,
    /// Changes when anything does but the time.
    pub digest: u64,
    /// Tells apart two objects of one name, which a seed has if it is itself a merged view.
    pub identity: u32,
    pub intent: Option<Intent>,
}

/// Shapes the objects of one resource on one seed.
#[derive(Default)]
pub struct Shaper {
    pub redaction: Redaction,
    pub rows: RowWriter,
}

#[derive(Clone, Copy)]
enum Row<'a> {
    /// The cells of a seed's Table, if it sent one.
    Printed(Option<&'a str>),
    Stored(&'a str),
}

impl Shaper {
    /// Fails if the object, its metadata, its labels or its annotations are no JSON object.
    pub fn shape(&self, json: &str, cells: Option<&str>, seed: &str) -> serde_json::Result<Shaped> {
        self.assemble(json, Row::Printed(cells), seed)
    }

    /// The same for an object as we served it, with its stored row.
    pub fn reshape(&self, json: &str, row: &str, seed: &str) -> serde_json::Result<Shaped> {
        self.assemble(json, Row::Stored(row), seed)
    }

    fn assemble(&self, json: &str, row: Row, seed: &str) -> serde_json::Result<Shaped> {
        let object = self.redaction.apply(json)?;
        let sliced = Sliced::new(&object.json)?;
        let intent = sliced.intent();
        let Sliced {
            top,
            metadata,
            labels: own_labels,
            annotations,
        } = sliced;

        let (version, inner_seed) = match row {
            Row::Printed(_) => (find(&metadata, "resourceVersion"), find(&own_labels, SEED_LABEL)),
            Row::Stored(_) => (find(&annotations, VERSION_ANNOTATION), "null"),
        };

        let mut body = Vec::with_capacity(object.json.len() + 512);
        push_annotations(&mut body, version, &annotations);
        push_metadata(&mut body, &metadata, &own_labels, seed);
        let metadata_len = body.len();
        push_except(&mut body, &top, &["kind", "apiVersion", "metadata"]);
        body.push(b'}');
        let object_len = body.len();
        // A watch has one event per line. Outside a string, where alone it can be, a line break means nothing.
        if memchr::memchr2(b'\n', b'\r', &body).is_some() {
            body.iter_mut()
                .filter(|byte| matches!(byte, b'\n' | b'\r'))
                .for_each(|byte| *byte = b' ');
        }

        let mut hasher = DefaultHasher::new();
        hasher.write_u64(xxh3_64(&body));
        let name = text(find(&metadata, "name"));
        let subject = Subject {
            object: &object,
            name: &name,
            created: timestamp(find(&metadata, "creationTimestamp")),
        };
        let row_start = body.len();
        match row {
            Row::Printed(cells) => self.rows.write(cells, &subject, &mut body),
            Row::Stored(row) => self.rows.rewrite(row, &object, &mut body),
        }
        let lines = body[row_start..].split(|byte| *byte == b'\n');
        lines
            .filter(|line| !line.starts_with(b"@"))
            .for_each(|line| line.hash(&mut hasher));
        let status = self.rows.status(&body[row_start..]);
        let mut labels = label_lines(status.as_deref(), &own_labels);
        let has_restarted = Cell::all(&body[row_start..]).any(|cell| matches!(cell, Cell::Restarts(..)));
        if has_restarted {
            labels += RESTARTED_LINE;
        }
        let is_staying = find(&metadata, "deletionTimestamp") == "null";
        if is_staying && status.is_some_and(|printed| is_steady(&printed, has_restarted, find(&top, "status"))) {
            labels += STEADY_LINE;
        }
        Ok(Shaped {
            body,
            metadata_len,
            object_len,
            labels,
            family: (!own_labels.is_empty()).then(|| xxh3_64(find(&metadata, "labels").as_bytes())),
            digest: hasher.finish(),
            identity: identity(find(&metadata, "uid"), inner_seed),
            intent,
        })
    }
}

/// What is printed is not enough: a Pod on a lost Node is `Running` with all its containers ready.
fn is_steady(printed: &str, has_restarted: bool, status: &str) -> bool {
    let status = members(status).unwrap_or_default();
    let is_ready = |condition: &str| {
        members(condition)
            .is_ok_and(|fields| find(&fields, "type") == r#""Ready""# && find(&fields, "status") == r#""True""#)
    };
    match printed {
        "Running" => !has_restarted && items_or_itself(find(&status, "conditions")).into_iter().any(is_ready),
        _ => find(&status, "phase") == r#""Succeeded""#,
    }
}

/// The resource version that an object has on its seed, with which its body begins.
pub fn seed_version(body: &[u8]) -> Option<u64> {
    str::from_utf8(body.split(|byte| *byte == b'"').nth(3)?)
        .ok()?
        .parse()
        .ok()
}

fn push_annotations(body: &mut Vec<u8>, version: &str, annotations: &[Member]) {
    push_string(body, VERSION_ANNOTATION);
    body.push(b':');
    body.extend(if version.starts_with('"') { version } else { r#""""# }.as_bytes());
    push_except(body, annotations, &[VERSION_ANNOTATION, NAME_ANNOTATION]);
}

fn push_metadata(body: &mut Vec<u8>, metadata: &[Member], labels: &[Member], seed: &str) {
    body.extend(br#"},"labels":{"#);
    push_string(body, SEED_LABEL);
    body.push(b':');
    push_string(body, seed);
    push_except(body, labels, &[SEED_LABEL]);
    body.push(b'}');

    push_except(
        body,
        metadata,
        &["name", "namespace", "resourceVersion", "annotations", "labels"],
    );
    body.push(b'}');
}

fn push_except(out: &mut Vec<u8>, members: &[Member], except: &[&str]) {
    for (name, value) in members.iter().filter(|(name, _)| !except.contains(&&**name)) {
        push_member(out, name, value);
    }
}

fn label_lines(status: Option<&str>, labels: &[Member]) -> String {
    let mut lines = String::new();
    if let Some(status) = status {
        lines.extend([STATUS_KEY, "=", &status.replace('\n', " "), "\n"]);
    }
    for (key, value) in labels
        .iter()
        .filter(|(key, _)| key != SEED_LABEL && !key.contains(['\n', '=', ' ']))
    {
        lines.extend([key, "=", value.trim_matches('"'), "\n"]);
    }
    lines
}

#[expect(clippy::cast_possible_truncation, reason = "any bits of a hash will do")]
fn identity(uid: &str, inner_seed: &str) -> u32 {
    let mut hasher = DefaultHasher::new();
    (uid, inner_seed).hash(&mut hasher);
    hasher.finish() as u32
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn served(object: &str) -> Value {
        let shaped = Shaper::default().shape(object, None, "a").unwrap();
        assert!(!shaped.body.contains(&b'\n'));
        serde_json::from_slice(&[br#"{"metadata":{"annotations":{"#, &shaped.body[..]].concat()).unwrap()
    }

    #[test]
    fn unknown_fields_survive_and_a_seed_cannot_pose_as_another() {
        let object = "{\"kind\":\"X\",\"metadata\":{\"resourceVersion\":\"7\",\"annotations\":null,
            \"labels\":{\"seedlet.dev\\/seed\":\"b\",\"k\":\"v\"},\"n\\\"ew\":1},\"big\":[\n18446744073709551615]}";
        let metadata =
            json!({"annotations": {VERSION_ANNOTATION: "7"}, "labels": {SEED_LABEL: "a", "k": "v"}, "n\"ew": 1});
        assert_eq!(served(object), json!({"metadata": metadata, "big": [u64::MAX]}));
    }
}
