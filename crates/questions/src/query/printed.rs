//! From the cells that a seed prints for people to values that SQL can compare.

use seedlet_client_map::discovery::Resource;
use seedlet_watch::TableColumn;
use serde_json::Value;

use super::{Cell, quantity};

/// What a printer shows for a field that is not set.
const NOT_SET: [&str; 5] = ["<none>", "<unset>", "<unknown>", "<nil>", "<invalid>"];
/// Numbers that Kubernetes' own printers declare as text.
const COUNTS: [&str; 9] = [
    "count",
    "data",
    "max unavailable",
    "maxpods",
    "min available",
    "minpods",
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
    pub fn any(name: &str) -> Self {
        Self {
            name: name.into(),
            r#type: Type::Any,
        }
    }
}

impl Type {
    pub fn of(column: &TableColumn, resource: &Resource) -> Self {
        let name = column.name.to_lowercase();
        let is_built_in = !resource.group.contains('.');
        match column.r#type.as_str() {
            "integer" | "number" => Self::Number,
            "boolean" => Self::Boolean,
            _ if is_built_in && COUNTS.contains(&&*name) => Self::Number,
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
            (_, Cell::Text(_)) | (Self::Number, Cell::Integer(_)) => None,
            (_, Cell::Null) => Some("IS NULL".into()),
            (Self::Boolean, _) => Some(literal.to_lowercase()),
            _ => Some(format!("quantity('{literal}')")),
        }
    }
}

/// Fails if a column is compared with a text that it would have converted, since that would match no row.
pub fn check_comparisons(sql: &str, column: &Column) -> anyhow::Result<()> {
    let lower_case = sql.to_ascii_lowercase();
    for (start, name) in lower_case.match_indices(&column.name) {
        let before = &sql[..start];
        let is_within_a_text = before.matches('\'').count() % 2 == 1;
        if is_within_a_text || before.ends_with(|c: char| c.is_alphanumeric() || c == '_') {
            continue;
        }
        let after = lower_case[start + name.len()..]
            .trim_start_matches(['"', '`', ']'])
            .trim_start();
        let words = ["in", "not in", "is not", "is", "between"]
            .into_iter()
            .find_map(|word| after.strip_prefix(word));
        let operand = words
            .unwrap_or(after.trim_start_matches(['=', '!', '<', '>']))
            .trim_start_matches([' ', '(']);
        let literal = sql[sql.len() - operand.len()..]
            .strip_prefix('\'')
            .and_then(|rest| rest.split('\'').next());
        if let Some(literal) = literal.filter(|_| operand.len() < after.len())
            && let Some(advice) = column.r#type.advice_for(literal)
        {
            anyhow::bail!("no {name} is the text '{literal}'; write {advice}");
        }
    }
    Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comparison_that_could_match_no_row_is_refused() {
        let check = |r#type, sql: &str| {
            let column = Column {
                name: "x".into(),
                r#type,
            };
            check_comparisons(sql, &column).err().map(|error| error.to_string())
        };
        for (r#type, sql, advice) in [
            (Type::Quantity, "p.X >= '9Gi'", "quantity('9Gi')"),
            (Type::Boolean, "\"x\"='True'", "write true"),
            (Type::Text, "x in ('<none>')", "IS NULL"),
        ] {
            assert!(check(r#type, sql).unwrap().ends_with(advice), "{sql}");
        }
        for sql in [
            "x > quantity('9Gi')",
            "max = '1'",
            "x ->> '1'",
            "object ->> '$.x' = '1'",
            "x = 'large'",
        ] {
            assert_eq!(check(Type::Quantity, sql), None, "{sql}");
        }
    }
}
