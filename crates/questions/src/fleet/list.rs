//! A request for a list, and a page of its answer.

use anyhow::Context;
use http::{header, request::Builder};
use jiter::Jiter;
use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::Coverage;
use seedlet_watch::TableColumn;
use serde::Deserialize;
use serde_json::value::RawValue;

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// How much of each object to read beside its cells, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Nothing.
    None,
    /// Its metadata, perhaps without annotations, and no cells. A one-off list asks the seeds for no more.
    Name,
    /// Its metadata.
    Metadata,
    /// All of it.
    Object,
}

/// One list of one kind, within the fleet's [`Scope`](crate::fleet::Scope).
#[derive(Clone)]
pub struct List<'a> {
    /// The kind.
    pub resource: &'a Resource,
    /// A field selector.
    pub fields: String,
    /// How much of each object.
    pub detail: Detail,
    /// Whether it is not worth caching the whole kind for it.
    pub is_one_off: bool,
    /// Whether the scope selects only its seeds, and the caller decides what is a gap.
    pub is_aside: bool,
    /// In place of the scope's.
    pub namespace: Option<&'a str>,
    /// A further label selector.
    pub labels: String,
    /// Whether the first page is enough.
    pub is_a_sample: bool,
}

/// A page of a Table.
#[derive(Deserialize)]
pub struct Page<'a> {
    /// The seeds' own, and the fleet's column `Seed`.
    #[serde(rename = "columnDefinitions")]
    pub columns: Vec<TableColumn>,
    /// One for each object.
    #[serde(borrow)]
    pub rows: Vec<Row<'a>>,
}

/// One object of a [`Page`].
#[derive(Deserialize)]
pub struct Row<'a> {
    /// One for each column.
    #[serde(borrow)]
    pub cells: Vec<&'a RawValue>,
    /// As much as was asked for.
    #[serde(borrow, default)]
    pub object: Option<&'a RawValue>,
}

/// That of a [`Page`]. It is read apart, so that the next page can be asked for before the rows are parsed.
#[derive(Deserialize)]
pub struct Metadata {
    #[serde(rename = "continue", default)]
    pub token: String,
    coverage: Option<Coverage>,
}

impl Metadata {
    /// Reads no further than it must. The fleet writes it before the rows.
    pub fn of_page(page: &[u8]) -> anyhow::Result<Self> {
        let mut reader = Jiter::new(page);
        let mut key = reader.next_object()?;
        while key.context("it has no metadata")? != "metadata" {
            reader.next_skip()?;
            key = reader.next_key()?;
        }
        let start = reader.current_index();
        reader.next_skip()?;
        Ok(serde_json::from_slice(reader.slice_to_current(start))?)
    }

    /// The first page of a list has it.
    pub fn coverage(&self) -> anyhow::Result<&Coverage> {
        let coverage = self.coverage.as_ref();
        coverage.context("the fleet does not say which seeds its answer covers; upgrade the seedlet that serves it")
    }
}

impl<'a> List<'a> {
    /// All objects of a kind, whole.
    pub fn of(resource: &'a Resource) -> Self {
        Self {
            resource,
            fields: String::new(),
            detail: Detail::Object,
            is_one_off: false,
            is_aside: false,
            namespace: None,
            labels: String::new(),
            is_a_sample: false,
        }
    }

    /// Only those that match a field selector.
    pub fn fields(self, fields: impl Into<String>) -> Self {
        Self {
            fields: fields.into(),
            ..self
        }
    }

    /// Only those of one name.
    pub fn named(self, name: &str) -> Self {
        let escaped = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        self.fields(format!("metadata.name={escaped}"))
    }

    pub fn path(&self, namespace: Option<&str>) -> String {
        let Resource {
            group,
            version,
            plural,
            namespaced,
            ..
        } = self.resource;
        let root = if group.is_empty() {
            "/api".into()
        } else {
            format!("/apis/{group}")
        };
        let place = match self.namespace.or(namespace) {
            Some(namespace) if *namespaced => format!("/namespaces/{namespace}"),
            _ => String::new(),
        };
        format!("{root}/{version}{place}/{plural}")
    }

    pub fn request(&self, namespace: Option<&str>, labels: &str, limit: usize, token: &str) -> Builder {
        let include = match self.detail {
            Detail::None => "None",
            Detail::Name | Detail::Metadata => "Metadata",
            Detail::Object => "Object",
        };
        let query = query_string(&[
            ("labelSelector", labels),
            ("fieldSelector", &self.fields),
            ("includeObject", include),
            ("includeCells", if self.detail == Detail::Name { "false" } else { "" }),
            ("limit", &limit.to_string()),
            ("continue", token),
            ("includeCoverage", if token.is_empty() { "true" } else { "" }),
        ]);
        let request = http::Request::get(format!("{}?{query}", self.path(namespace))).header(header::ACCEPT, TABLE);
        if self.is_one_off {
            request.header(header::CACHE_CONTROL, "no-store")
        } else {
            request
        }
    }
}

/// Leaves out what is empty.
pub fn query_string(parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    form_urlencoded::Serializer::new(String::new())
        .extend_pairs(given)
        .finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_is_found_without_reading_the_rows() {
        let token = |page: &str| Metadata::of_page(page.as_bytes()).map(|metadata| metadata.token).ok();
        let cut_short = r#"{"kind": "Table", "metadata": {"continue": "a"}, "rows": [{"#;
        let rows_first = r#"{"rows": [{"metadata": {"continue": "no"}}], "metadata": {}}"#;
        assert_eq!(token(cut_short).as_deref(), Some("a"));
        assert_eq!(token(rows_first).as_deref(), Some(""));
        assert_eq!(token(r#"{"rows": []}"#), None);
    }
}
