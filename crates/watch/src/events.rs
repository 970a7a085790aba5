//! Reads the events of a watch, one a line.

use std::borrow::Cow;

use bytes::{Buf, Bytes};
use kube::{Resource, client::Body};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    RawObject, TableColumn,
    request::{Error, LARGEST_OBJECT, next_chunk},
    table::Row,
};

pub struct Events {
    body: Body,
    chunk: Bytes,
    /// The start of a line whose end has yet to come.
    partial: Vec<u8>,
    tables: bool,
}

pub enum Reading {
    Event(Event),
    /// Bytes came, but no whole event.
    Progress,
    End,
}

pub struct Event {
    pub kind: EventKind,
    pub version: Option<String>,
    /// Only the first Table of a watch has them.
    pub columns: Option<Vec<TableColumn>>,
}

pub enum EventKind {
    Applied(RawObject),
    Deleted(RawObject),
    Bookmark,
}

impl Events {
    pub fn new(body: Body, tables: bool) -> Self {
        Self {
            body,
            chunk: Bytes::new(),
            partial: Vec::new(),
            tables,
        }
    }

    pub fn is_within_an_event(&self) -> bool {
        !self.partial.is_empty()
    }

    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Reading, Error> {
        if self.chunk.is_empty() {
            match next_chunk(&mut self.body).await? {
                Some(chunk) => self.chunk = chunk,
                None if self.partial.trim_ascii().is_empty() => return Ok(Reading::End),
                // The last line needs no line break.
                None => self.chunk = Bytes::from_static(b"\n"),
            }
        }
        let line_end = memchr::memchr(b'\n', &self.chunk);
        let length = line_end.map_or(self.chunk.len(), |end| end + 1);
        if self.partial.len() + length > LARGEST_OBJECT {
            return Err(Error::Malformed("a watch event is larger than 16 MiB"));
        }
        self.partial.extend_from_slice(&self.chunk[..length]);
        self.chunk.advance(length);
        if self.chunk.is_empty() {
            // An empty slice would keep the connection's read buffer alive.
            self.chunk = Bytes::new();
        }
        if line_end.is_none() {
            return Ok(Reading::Progress);
        }
        let line = std::mem::take(&mut self.partial);
        if line.trim_ascii().is_empty() {
            return Ok(Reading::Progress);
        }
        decode(&line, self.tables).map(Reading::Event)
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    object: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Table {
    api_version: String,
    metadata: super::list::Metadata,
    column_definitions: Option<Vec<TableColumn>>,
    rows: Option<Vec<Row>>,
}

fn decode(line: &[u8], tables: bool) -> Result<Event, Error> {
    let Envelope { r#type, object } = serde_json::from_slice(line).map_err(|_| Error::UNDECODABLE)?;
    if r#type == "ERROR" {
        let status = serde_json::from_str(object.get()).map_err(|_| Error::UNDECODABLE)?;
        return Err(Error::from_status(&status));
    }
    let (object, version, columns) = if tables && let Some(table) = as_table(object) {
        let object = table.rows.into_iter().flatten().find_map(Row::into_object);
        (object, table.metadata.resource_version, table.column_definitions)
    } else {
        (Some(RawObject::new(object.get().into())), None, None)
    };
    let own_version = object
        .as_ref()
        .and_then(|object| object.meta().resource_version.clone());
    let version = own_version
        .into_iter()
        .chain(version)
        .find(|version| !version.is_empty());
    let kind = match (&*r#type, object) {
        ("ADDED" | "MODIFIED", Some(object)) => EventKind::Applied(object),
        ("DELETED", Some(object)) => EventKind::Deleted(object),
        ("BOOKMARK", _) => EventKind::Bookmark,
        _ => return Err(Error::UNDECODABLE),
    };
    Ok(Event {
        kind,
        version,
        columns: columns.filter(|columns| !columns.is_empty()),
    })
}

/// None if the server has sent the plain object instead.
fn as_table(object: &RawValue) -> Option<Table> {
    serde_json::from_str::<Table>(object.get())
        .ok()
        .filter(|table| table.api_version.starts_with("meta.k8s.io/"))
}
