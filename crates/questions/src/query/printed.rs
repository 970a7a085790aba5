//! From the cells that a seed prints for people to values that SQL can compare.

use seedlet_client_map::discovery::Resource;
use seedlet_watch::TableColumn;
use serde_json::Value;

use super::{Cell, pods::amount_named, quantity};
use crate::fleet::BUILT_IN;

/// What a printer shows for a field that is not set.
const NOT_SET: [&str; 4] = ["<none>", "<unset>", "<unknown>", "<nil>"];
/// Numbers that Kubernetes' own printers declare as text.
const COUNTS: [&str; 14] = [
    "count",
    "data",
    "handsize",
    "matchingprecedence",
    "max unavailable",
    "maxpods",
    "min available",
    "minpods",
    "nominalconcurrencyshares",
    "queuelengthlimit",
    "queues",
    "replicas",
    "restarts",
    "secrets",
];
const QUANTITIES: [&str; 6] = ["capacity", "cpu", "memory", "restoresize", "size", "storage"];
const AGES: [&str; 4] = ["age", "duration", "first seen", "last seen"];

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// Each cell keeps its own.
    Any,
    /// Printed, so that `<none>` is NULL.
    Text,
    Number,
    Boolean,
    Quantity,
    /// A text such as `3d2h`, which sorts by its length of time.
    Age,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub r#type: Type,
}

impl Column {
    pub fn new(name: &str, r#type: Type) -> Self {
        Self {
            name: name.into(),
            r#type,
        }
    }

    /// One that seedlet makes itself.
    pub fn computed(name: &str) -> Self {
        let r#type = match name {
            "init" | "ready" => Type::Boolean,
            "restarts" => Type::Number,
            _ if amount_named(name).is_some() => Type::Quantity,
            _ => Type::Any,
        };
        Self::new(name, r#type)
    }
}

impl Type {
    pub fn of(column: &TableColumn, resource: &Resource) -> Self {
        let name = column.name.to_lowercase();
        let is_built_in = BUILT_IN.contains(&resource.group.as_str());
        match column.r#type.as_str() {
            "integer" | "number" => Self::Number,
            "boolean" => Self::Boolean,
            _ if is_built_in && COUNTS.contains(&&*name) => Self::Number,
            _ if is_built_in && name == "allowvolumeexpansion" => Self::Boolean,
            _ if QUANTITIES.contains(&&*name) => Self::Quantity,
            declared if declared == "date" || AGES.contains(&&*name) || name == "last schedule" => Self::Age,
            _ => Self::Text,
        }
    }

    /// A text that is not of this type, such as `25%`, stays as it is.
    pub fn read(self, value: &Value) -> Cell {
        let Some(text) = value.as_str() else { return cell(value) };
        let converted = match self {
            Self::Any => None,
            _ if NOT_SET.contains(&text) => Some(Cell::Null),
            Self::Text | Self::Age => None,
            _ if ["", "N/A"].contains(&text) => Some(Cell::Null),
            Self::Number if text == "0%" => Some(Cell::Integer(0)),
            // A Pod's restarts are printed as `3 (5m ago)`.
            Self::Number => text
                .split(" (")
                .next()
                .and_then(|count| count.parse().ok())
                .map(Cell::Integer),
            Self::Boolean => text.to_lowercase().parse::<bool>().ok().map(Cell::from),
            Self::Quantity => Some(quantity::parse(text)).filter(|number| *number != Cell::Null),
        };
        converted.unwrap_or_else(|| Cell::Text(text.into()))
    }

    /// What to write for a text that no cell of this type can equal, because it would have been converted.
    pub fn advice_for(self, literal: &str) -> Option<String> {
        match (self, self.read(&literal.into())) {
            (Self::Number, Cell::Integer(_)) if literal == "0%" => Some("0".into()),
            (_, Cell::Text(_)) | (Self::Number, Cell::Integer(_)) => None,
            (_, Cell::Null) => Some("IS NULL".into()),
            (Self::Boolean, _) => Some(literal.to_lowercase()),
            _ => Some(format!("quantity('{literal}')")),
        }
    }
}

/// Objects and lists become JSON text, as SQLite's own functions take it.
pub fn cell(value: &Value) -> Cell {
    match value {
        Value::Null => Cell::Null,
        Value::Bool(is_true) => Cell::Integer((*is_true).into()),
        Value::Number(number) => number
            .as_i64()
            .map(Cell::Integer)
            .or(number.as_f64().map(Cell::Real))
            .unwrap_or(Cell::Null),
        Value::String(text) => Cell::Text(text.clone()),
        Value::Array(_) | Value::Object(_) => Cell::Text(value.to_string()),
    }
}
