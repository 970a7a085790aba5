//! Objects in the form that the client accepts: whole, metadata only, or as the rows of a Table.

use std::io::Write;

use http::{HeaderMap, StatusCode, header};
use jiff::Timestamp;
use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::{Collection, Columns, Form, Object, Version};
use serde_json::{Value, json};

use crate::protocol::{failure::Failure, options::Options, response::offers, route::View, table::Table};

const FLOW_SCHEMAS: &str = "flowschemas.flowcontrol.apiserver.k8s.io";

/// What a client wants of each object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Whole,
    Metadata,
    Table,
}

pub struct Encoder {
    form: Form,
    kind: String,
    api_version: String,
    rows: Option<Rows>,
}

struct Rows {
    table: Table,
    columns_hash: u64,
    with_object: bool,
    /// A watch sends its columns once.
    columns_sent: bool,
    /// The stored cells of the current object.
    buffer: Vec<u8>,
}

impl Shape {
    /// Takes the first offer that can be served.
    pub fn negotiate(headers: &HeaderMap) -> Result<Self, Failure> {
        let mut offered = offers(headers, header::ACCEPT).peekable();
        if offered.peek().is_none() {
            return Ok(Self::Whole);
        }
        let mut in_json =
            offered.filter(|(media_type, _)| ["application/json", "application/*", "*/*"].contains(media_type));
        let servable = in_json.find_map(|(_, parameters)| {
            let parameter = |name: &str| parameters.iter().find_map(|p| p.strip_prefix(name));
            match (parameter("as="), parameter("g="), parameter("v=")) {
                (None, ..) => Some(Self::Whole),
                (Some("Table"), Some("meta.k8s.io"), Some("v1")) => Some(Self::Table),
                (Some("PartialObjectMetadata" | "PartialObjectMetadataList"), Some("meta.k8s.io"), Some("v1")) => {
                    Some(Self::Metadata)
                }
                _ => None,
            }
        });
        servable.ok_or_else(|| Failure::new(StatusCode::NOT_ACCEPTABLE, "only application/json is served"))
    }
}

impl Encoder {
    /// `columns` are those of the seeds that the answer is from.
    pub fn new(shape: Shape, options: &Options, view: &View, resource: &Resource, columns: &[Columns]) -> Self {
        let form = Form {
            qualified: *view == View::Qualified,
            unique: *view == View::Unique,
            metadata_only: shape == Shape::Metadata || (shape == Shape::Table && options.include_object != "Object"),
            version: None,
        };
        let rows = (shape == Shape::Table)
            .then(|| Table::new(resource, columns))
            .map(|table| Rows {
                columns_hash: table.columns_hash(),
                table,
                with_object: options.include_object != "None",
                columns_sent: false,
                buffer: Vec::new(),
            });
        let (kind, api_version) = match shape {
            Shape::Whole => (resource.kind.clone(), resource.api_resource().api_version),
            Shape::Metadata => ("PartialObjectMetadata".into(), "meta.k8s.io/v1".into()),
            Shape::Table => ("Table".into(), "meta.k8s.io/v1".into()),
        };
        Self {
            form,
            kind,
            api_version,
            rows,
        }
    }

    /// Its ages are those of this time, if one is given.
    pub fn at(mut self, time: Option<Timestamp>) -> Self {
        self.rows.iter_mut().for_each(|rows| rows.table.time = time);
        self
    }

    /// Puts a page into the order of the seeds' own Tables. That differs from a list's only for FlowSchemas.
    pub fn arrange(&self, objects: &mut [Object]) {
        let is_flow_schema = |object: &Object| object.resource().qualified_name() == FLOW_SCHEMAS;
        if self.rows.is_some() && objects.first().is_some_and(is_flow_schema) {
            let precedence = |object: &Object| object.decode::<Value>().ok()?["spec"]["matchingPrecedence"].as_i64();
            objects.sort_by_cached_key(precedence);
        }
    }

    /// A list is this, its items with commas between them, and `]}`.
    pub fn open_list(&mut self, metadata: &Value, out: &mut Vec<u8>) {
        let kind = json!(if self.rows.is_some() {
            self.kind.clone()
        } else {
            format!("{}List", self.kind)
        });
        // Writing to a vector cannot fail.
        let _ = write!(
            out,
            r#"{{"kind":{kind},"apiVersion":{},"metadata":{metadata},"#,
            json!(self.api_version)
        );
        let Some(rows) = &mut self.rows else {
            return out.extend(br#""items":["#);
        };
        out.extend(br#""columnDefinitions":"#);
        if rows.columns_sent {
            out.extend(b"null");
        } else {
            rows.table.write_columns(out);
            rows.columns_sent = true;
        }
        out.extend(br#","rows":["#);
    }

    pub fn item(&mut self, object: &Object, version: Option<Version>, out: &mut Vec<u8>) {
        let mut form = self.form;
        form.version = version;
        let Some(rows) = &mut self.rows else {
            return object.write_json(form, out);
        };
        out.extend(br#"{"object":"#);
        let start = out.len();
        object.write_json_and_row(form, out, &mut rows.buffer);
        if !rows.with_object {
            out.truncate(start);
            out.extend(b"null");
        }
        out.extend(br#","cells":"#);
        rows.table.write_cells(object, &rows.buffer, form, out);
        out.push(b'}');
    }

    /// One object on its own, as in a get.
    pub fn single(&mut self, object: &Object, version: Option<Version>, out: &mut Vec<u8>) {
        if self.rows.is_none() {
            return self.item(object, version, out);
        }
        self.open_list(
            &json!({"resourceVersion": version.unwrap_or(object.version()).to_string()}),
            out,
        );
        self.item(object, version, out);
        out.extend(b"]}");
    }

    /// The object of a watch event. Watchers with the same columns share a row, within the second that its ages show.
    pub fn event(&mut self, collection: &Collection, object: &Object, version: Option<Version>, out: &mut Vec<u8>) {
        let of_rows = self.rows.as_ref().map(|rows| {
            let second = Timestamp::now().as_second();
            (rows.columns_hash, rows.columns_sent, rows.with_object, second)
        });
        let variant = (self.form, version, of_rows);
        collection.write_for_watchers(object, variant, out, |out| self.single(object, version, out));
        if let Some(rows) = &mut self.rows {
            rows.columns_sent = true;
        }
    }

    pub fn bookmark(&self, version: Version, ends_initial_events: bool) -> Value {
        let mut metadata = json!({"resourceVersion": version.to_string()});
        if ends_initial_events {
            metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        json!({"kind": self.kind, "apiVersion": self.api_version, "metadata": metadata})
    }
}
