//! The Tables that kubectl and k9s print.

mod age;
mod built_in;
mod path;
pub mod pod;

use std::collections::BTreeMap;

use seedlet_client_map::{discovery::Resource, printable};
use seedlet_fleet_store::{Definition, Form, Object};
use serde_json::{Value, json, value::RawValue};

pub struct Printer(Vec<Column>);

struct Column {
    name: String,
    kind: String,
    priority: i32,
    cell: Cell,
}

enum Cell {
    Name,
    Seed,
    Computed(fn(&Value) -> String),
    Found(path::Path),
}

impl Column {
    fn text(name: &str, priority: i32, cell: Cell) -> Self {
        Self { name: name.into(), kind: "string".into(), priority, cell }
    }
}

impl Printer {
    pub fn new(resource: &Resource, definition: &Definition) -> Self {
        let name = resource.qualified_name();
        let mut columns =
            vec![Column::text("Name", i32::from(name == "events"), Cell::Name), Column::text("Seed", 0, Cell::Seed)];
        if definition.columns.is_empty() {
            let (usual, wide) = built_in::columns(&name);
            let all = usual.iter().map(|column| (0, column)).chain(wide.iter().map(|column| (1, column)));
            columns.extend(all.map(|(priority, (name, cell))| Column::text(name, priority, Cell::Computed(*cell))));
        }
        columns.extend(definition.columns.iter().map(|column| Column {
            name: printable(&column.name),
            kind: column.r#type.clone(),
            priority: column.priority,
            cell: Cell::Found(path::Path::parse(&column.json_path)),
        }));
        Self(columns)
    }

    pub fn columns(&self) -> Value {
        let definition = |Column { name, kind, priority, cell }: &Column| {
            let format = if matches!(cell, Cell::Name) { "name" } else { "" };
            json!({"name": name, "type": kind, "format": format, "description": "", "priority": priority})
        };
        self.0.iter().map(definition).collect()
    }

    pub fn cells(&self, object: &Object, qualified: bool) -> Value {
        let mut json = Vec::new();
        object.write_json(Form::default(), &mut json);
        let decoded = outline(&json);
        let cell = |column: &Column| match &column.cell {
            Cell::Name if qualified => format!("{}.{}", object.name(), object.seed()).into(),
            Cell::Name => object.name().into(),
            Cell::Seed => object.seed().into(),
            Cell::Computed(cell) => cell(&decoded).into(),
            Cell::Found(path) => match (path.first(&decoded), column.kind.as_str()) {
                (None | Some(Value::Null), _) => Value::Null,
                (Some(value), "date") => age::since(value).into(),
                (Some(value), "string") => text(value).into(),
                (Some(value), _) => Some(value).filter(|v| v.is_number() || v.is_boolean()).cloned().into(),
            },
        };
        self.0.iter().map(cell).collect()
    }
}

/// An object without `managedFields`, which are half of its bytes and in no column.
pub fn outline(json: &[u8]) -> Value {
    fn members(json: &[u8]) -> BTreeMap<String, &RawValue> {
        serde_json::from_slice(json).unwrap_or_default()
    }
    let decode = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or(Value::Null);
    let member = |(name, raw): (String, &RawValue)| {
        if name != "metadata" {
            return (name, decode(raw));
        }
        let kept = members(raw.get().as_bytes()).into_iter().filter(|(name, _)| name != "managedFields");
        (name, kept.map(|(name, raw)| (name, decode(raw))).collect())
    };
    members(json).into_iter().map(member).collect()
}

/// A value as it is printed: a string without its quotes, and nothing for null.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn or_none(text: String) -> String {
    if text.is_empty() { "<none>".into() } else { text }
}
