//! Objects in the form that the client accepts: whole, metadata only, or as the rows of a Table.

use std::io::Write;

use http::{HeaderMap, StatusCode, header};
use seedlet_fleet_store::{Collection, Form, Object, Version};
use serde_json::{Value, json};

use crate::{failure::Failure, options::Options, response::offers, route::View, table::Printer};

pub struct Encoder {
    form: Form,
    kind: String,
    api_version: String,
    table: Option<Rows>,
}

struct Rows {
    printer: Printer,
    with_object: bool,
    /// A watch sends its columns once.
    columns_sent: bool,
}

impl Encoder {
    /// Takes the first offer that can be served.
    pub fn negotiate(
        headers: &HeaderMap,
        options: &Options,
        view: &View,
        collection: &Collection,
    ) -> Result<Self, Failure> {
        let mut offered = offers(headers, header::ACCEPT).peekable();
        let is_indifferent = offered.peek().is_none();
        let servable = offered.find_map(|(media_type, parameters)| {
            let parameter = |name: &str| parameters.iter().find_map(|p| p.strip_prefix(name));
            let shape = match (parameter("as="), parameter("g="), parameter("v=")) {
                (None, ..) => "",
                (Some("Table"), Some("meta.k8s.io"), Some("v1")) => "Table",
                (Some("PartialObjectMetadata" | "PartialObjectMetadataList"), Some("meta.k8s.io"), Some("v1")) => {
                    "PartialObjectMetadata"
                }
                _ => return None,
            };
            ["application/json", "application/*", "*/*"].contains(&media_type).then_some(shape)
        });
        let shape = servable.or(is_indifferent.then_some(""));
        let shape = shape.ok_or_else(|| Failure::new(StatusCode::NOT_ACCEPTABLE, "only application/json is served"))?;
        let mut form = Form::default();
        form.qualified = *view == View::Qualified;
        form.metadata_only =
            shape == "PartialObjectMetadata" || (shape == "Table" && options.include_object != "Object");
        let table = (shape == "Table").then(|| Rows {
            printer: Printer::new(collection.resource(), &collection.definition()),
            with_object: options.include_object != "None",
            columns_sent: false,
        });
        let own = collection.resource().api_resource();
        let (kind, api_version) =
            if shape.is_empty() { (own.kind, own.api_version) } else { (shape.into(), "meta.k8s.io/v1".into()) };
        Ok(Self { form, kind, api_version, table })
    }

    /// A list is this, its items with commas between them, and `]}`.
    pub fn open_list(&mut self, metadata: &Value, out: &mut Vec<u8>) {
        let kind = json!(if self.table.is_some() { self.kind.clone() } else { format!("{}List", self.kind) });
        // Writing to a vector cannot fail.
        let _ = write!(out, r#"{{"kind":{kind},"apiVersion":{},"metadata":{metadata},"#, json!(self.api_version));
        let Some(rows) = &mut self.table else { return out.extend(br#""items":["#) };
        let columns =
            if std::mem::replace(&mut rows.columns_sent, true) { Value::Null } else { rows.printer.columns() };
        let _ = write!(out, r#""columnDefinitions":{columns},"rows":["#);
    }

    pub fn item(&self, object: &Object, version: Option<Version>, out: &mut Vec<u8>) {
        let mut form = self.form;
        form.version = version;
        let Some(rows) = &self.table else { return object.write_json(form, out) };
        let _ = write!(out, r#"{{"cells":{},"object":"#, rows.printer.cells(object, form.qualified));
        if rows.with_object {
            object.write_json(form, out);
        } else {
            out.extend(b"null");
        }
        out.push(b'}');
    }

    /// One object on its own, as in a get or an event.
    pub fn single(&mut self, object: &Object, version: Option<Version>, out: &mut Vec<u8>) {
        if self.table.is_none() {
            return self.item(object, version, out);
        }
        self.open_list(&json!({"resourceVersion": version.unwrap_or(object.version()).to_string()}), out);
        self.item(object, version, out);
        out.extend(b"]}");
    }

    pub fn bookmark(&self, version: Version, ends_initial_events: bool) -> Value {
        let mut metadata = json!({"resourceVersion": version.to_string()});
        if ends_initial_events {
            metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        json!({"kind": self.kind, "apiVersion": self.api_version, "metadata": metadata})
    }
}
