//! One stored object.

use std::{collections::BTreeMap, fmt, io::Write, sync::Arc};

use parking_lot::RwLock;
use seedlet_client_map::discovery::Resource;
use serde::de::DeserializeOwned;

use crate::{
    Intent, Version,
    intake::cells::Columns,
    storage::{
        json::{push_string, values_at},
        pack::Packed,
    },
};

/// The label, on every object that is served, that names its seed.
pub const SEED_LABEL: &str = "seedlet.dev/seed";
pub(crate) const VERSION_ANNOTATION: &str = "seedlet.dev/resource-version";
pub(crate) const NAME_ANNOTATION: &str = "seedlet.dev/name";
/// Keeps a Pod's status among its labels, where it is shared and quick to read. No label has a space in its key.
pub(crate) const STATUS_KEY: &str = " status";
/// Likewise, for a Pod whose seed prints the time of its last restart.
pub(crate) const RESTARTED_LINE: &str = " restarted=\n";
/// Likewise, for a Pod that has succeeded, or is ready and has never restarted, and is not being deleted.
pub(crate) const STEADY_LINE: &str = " steady=\n";

/// What an object costs beside its compressed body and its key: itself, its place in three indexes and its labels.
pub(crate) const OVERHEAD: usize = 256;

/// One object of one seed, as it was at one [`Version`]. Cheap to clone.
#[derive(Clone)]
pub struct Object(pub(crate) Arc<Stored>);

#[derive(Clone, Default)]
pub(crate) struct Stored {
    pub origin: Arc<Origin>,
    /// `namespace/name`.
    pub key: Box<str>,
    pub version: Version,
    pub labels: Arc<str>,
    pub digest: u64,
    pub body: Packed,
    pub metadata_len: u32,
    pub object_len: u32,
    pub identity: u32,
    pub intent: Option<Intent>,
}

/// What the objects of one resource on one seed have in common.
#[derive(Default)]
pub(crate) struct Origin {
    pub seed: Box<str>,
    resource: Arc<Resource>,
    /// Those of the objects' rows.
    pub columns: Columns,
    pub seed_labels: Arc<RwLock<BTreeMap<String, String>>>,
    /// `{"kind":…,"apiVersion":…`
    pub head: Box<str>,
}

impl Origin {
    pub fn new(
        seed: &str,
        seed_labels: Arc<RwLock<BTreeMap<String, String>>>,
        resource: &Arc<Resource>,
        columns: Columns,
    ) -> Arc<Self> {
        let kind = serde_json::json!(resource.kind);
        let api_version = serde_json::json!(resource.api_resource().api_version);
        Arc::new(Self {
            seed: seed.into(),
            seed_labels,
            resource: resource.clone(),
            columns,
            head: format!(r#"{{"kind":{kind},"apiVersion":{api_version}"#).into(),
        })
    }
}

/// How to [write](Object::write_json) an object. The default is the whole object under its own name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Form {
    /// Names it `NAME.SEED`, with its own name in the annotation `seedlet.dev/name`.
    pub qualified: bool,
    /// Puts it into the namespace `NAMESPACE.SEED` or, if it has none, names it as `qualified` does. A Pod's node
    /// is then `NODE.SEED` too.
    pub unique: bool,
    /// Writes a `PartialObjectMetadata`.
    pub metadata_only: bool,
    /// Stands in for the object's own version, as in the event of its deletion.
    pub version: Option<Version>,
}

impl Object {
    /// Sorts where the object of this key and seed would.
    pub(crate) fn probe(key: &str, seed: &str) -> Self {
        let origin = Arc::new(Origin {
            seed: seed.into(),
            ..Origin::default()
        });
        Self(Arc::new(Stored {
            origin,
            key: key.into(),
            ..Stored::default()
        }))
    }

    /// The seed that holds it.
    pub fn seed(&self) -> &str {
        &self.0.origin.seed
    }

    /// What it is.
    pub fn resource(&self) -> &Resource {
        &self.0.origin.resource
    }

    /// Empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        self.key().split_once('/').map_or("", |(namespace, _)| namespace)
    }

    /// Its name on its seed.
    pub fn name(&self) -> &str {
        self.key().split_once('/').map_or("", |(_, name)| name)
    }

    /// When the store took in this state. The seed's own version is in the annotation `seedlet.dev/resource-version`.
    pub fn version(&self) -> Version {
        self.0.version
    }

    /// None if it has no status.
    pub fn intent(&self) -> Option<Intent> {
        self.0.intent
    }

    /// The value of a label, [`SEED_LABEL`] included.
    pub fn label(&self, key: &str) -> Option<&str> {
        if key == SEED_LABEL {
            return Some(self.seed());
        }
        self.0
            .labels
            .split('\n')
            .find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    /// Decodes the whole object, for example as a `Pod`.
    pub fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        let mut json = Vec::new();
        self.write_json(Form::default(), &mut json);
        serde_json::from_slice(&json)
    }

    /// A Pod's `STATUS`, as its seed printed it.
    pub fn status(&self) -> Option<&str> {
        let line = self.0.labels.strip_prefix(STATUS_KEY)?.strip_prefix('=')?;
        line.split('\n').next()
    }

    /// Whether it is a Pod, and one of its containers has restarted.
    pub fn has_restarted(&self) -> bool {
        self.0.labels.contains(RESTARTED_LINE)
    }

    /// Whether it is a Pod that has succeeded, or is ready and has never restarted, and is not being deleted.
    pub fn is_steady(&self) -> bool {
        self.0.labels.ends_with(STEADY_LINE)
    }

    /// Appends the object as one line of JSON.
    pub fn write_json(&self, form: Form, out: &mut Vec<u8>) {
        self.write(form, out, None);
    }

    /// The same, and also fills `row` with its stored cells.
    pub fn write_json_and_row(&self, form: Form, out: &mut Vec<u8>, row: &mut Vec<u8>) {
        self.write(form, out, Some(row));
    }

    /// The columns of its row.
    pub fn columns(&self) -> &Columns {
        &self.0.origin.columns
    }

    /// Whether a form gives it the name `NAME.SEED`.
    pub fn is_renamed_by(&self, form: Form) -> bool {
        form.qualified || (form.unique && self.namespace().is_empty())
    }

    fn write(&self, form: Form, out: &mut Vec<u8>, row: Option<&mut Vec<u8>>) {
        let first_byte = out.len();
        self.write_prefix(form, out);
        let start = out.len();
        self.0.body.unpack(out);
        let end = start + self.0.object_len as usize;
        if let Some(row) = row {
            row.clear();
            row.extend_from_slice(&out[end..]);
        }
        if form.metadata_only {
            out.truncate(start + self.0.metadata_len as usize);
            out.push(b'}');
            return;
        }
        out.truncate(end);
        if form.unique && self.resource().kind == "Pod" && self.resource().group.is_empty() {
            self.qualify_node_name(out, first_byte);
        }
    }

    fn write_prefix(&self, form: Form, out: &mut Vec<u8>) {
        let push_name = |out: &mut Vec<u8>, name: &str, is_qualified: bool| {
            push_string(out, name);
            if is_qualified {
                out.pop();
                out.extend([".", self.seed(), "\""].into_iter().flat_map(str::bytes));
            }
        };
        let partial = r#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1""#;
        out.extend(
            if form.metadata_only {
                partial
            } else {
                &self.0.origin.head
            }
            .as_bytes(),
        );
        out.extend(br#","metadata":{"name":"#);
        push_name(out, self.name(), self.is_renamed_by(form));
        if !self.namespace().is_empty() {
            out.extend(br#","namespace":"#);
            push_name(out, self.namespace(), form.unique);
        }
        // Writing to a vector cannot fail.
        let _ = write!(
            out,
            r#","resourceVersion":"{}","annotations":{{"#,
            form.version.unwrap_or(self.version())
        );
        if self.is_renamed_by(form) {
            push_string(out, NAME_ANNOTATION);
            out.push(b':');
            push_string(out, self.name());
            out.push(b',');
        }
    }

    /// The Pod is the end of `out`, from `first_byte` on.
    fn qualify_node_name(&self, out: &mut Vec<u8>, first_byte: usize) {
        let pod = str::from_utf8(&out[first_byte..]).unwrap_or_default();
        let Some(name) = values_at(pod, "spec.nodeName")
            .pop()
            .filter(|name| name.len() > 2 && name.ends_with('"'))
        else {
            return;
        };
        let closing_quote = name.as_ptr().addr() - out.as_ptr().addr() + name.len() - 1;
        out.splice(closing_quote..closing_quote, format!(".{}", self.seed()).into_bytes());
    }

    pub(crate) fn key(&self) -> &str {
        &self.0.key
    }

    pub(crate) fn size(&self) -> usize {
        OVERHEAD + self.0.key.len() + self.0.body.size()
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {} at {}", self.key(), self.seed(), self.version())
    }
}
