//! The row that a seed prints for an object, kept beside it.
//!
//! A stored row has a line for each cell: `=` for the object's name, `@MILLISECONDS` for the time since then,
//! `@MILLISECONDS COUNT` for a Pod's restarts, and otherwise the cell's JSON.

mod age;
mod times;

use std::{borrow::Cow, io::Write, sync::Arc};

use jiff::Timestamp;
use seedlet_client_map::discovery::Resource;
use seedlet_watch::TableColumn;
use serde_json::value::RawValue;

use self::times::Clock;
use crate::{
    intake::redaction::{Redacted, Redaction},
    storage::json::text,
};

pub use self::{age::Age, times::timestamp};

/// The columns of one resource on one seed. Seeds with equal ones share them.
pub type Columns = Arc<[TableColumn]>;

/// What a server that sends no Table gets.
pub fn plain_columns() -> Vec<TableColumn> {
    let column = |name: &str, format: &str| TableColumn {
        name: name.into(),
        r#type: "string".into(),
        format: format.into(),
        ..TableColumn::default()
    };
    vec![column("Name", "name"), column("Age", "")]
}

/// One stored cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    /// The object's name.
    Name,
    /// The time since this many milliseconds after the epoch.
    Since(i64),
    /// A count, and the time since the last of them.
    Restarts(&'a str, i64),
    /// As the seed sent it.
    Json(&'a str),
}

impl<'a> Cell<'a> {
    /// The cells of a stored row.
    pub fn all(row: &'a [u8]) -> impl Iterator<Item = Self> {
        str::from_utf8(row)
            .unwrap_or_default()
            .split_terminator('\n')
            .map(Self::parse)
    }

    fn parse(line: &'a str) -> Self {
        match line
            .strip_prefix('@')
            .map(|time| time.split_once(' ').unwrap_or((time, "")))
        {
            Some((time, "")) => Self::Since(time.parse().unwrap_or_default()),
            Some((time, count)) => Self::Restarts(count, time.parse().unwrap_or_default()),
            None if line == "=" => Self::Name,
            None => Self::Json(line),
        }
    }
}

/// Turns the rows of one resource on one seed into stored ones.
#[derive(Default)]
pub struct RowWriter(Vec<Role>);

enum Role {
    Name,
    Time(Clock),
    /// A Pod's `Status`, by which readers can select.
    Status,
    /// It shows a field that is cut.
    Hidden,
    Plain,
}

/// What a row is about.
pub struct Subject<'a> {
    pub object: &'a Redacted<'a>,
    pub name: &'a str,
    pub created: Option<Timestamp>,
}

impl RowWriter {
    pub fn new(columns: &[TableColumn], resource: &Resource, redaction: &Redaction) -> Self {
        let is_pod = resource.qualified_name() == "pods";
        let role = |column: &TableColumn| match Clock::of(column, resource) {
            _ if column.format == "name" => Role::Name,
            _ if times::path_of(column).is_some_and(|path| redaction.touch(&path)) => Role::Hidden,
            Some(clock) => Role::Time(clock),
            None if is_pod && column.name == "Status" => Role::Status,
            None => Role::Plain,
        };
        Self(columns.iter().map(role).collect())
    }

    /// A Pod's status, from its stored row.
    pub fn status<'a>(&self, row: &'a [u8]) -> Option<Cow<'a, str>> {
        self.0.iter().zip(Cell::all(row)).find_map(|pair| match pair {
            (Role::Status, Cell::Json(json)) if json != "null" => Some(text(json)),
            _ => None,
        })
    }

    /// Appends a row that was stored before, without what has been taken out of its object since.
    pub fn rewrite(&self, row: &str, object: &Redacted, out: &mut Vec<u8>) {
        for (role, line) in self.0.iter().zip(row.split_terminator('\n')) {
            let is_hidden = matches!(role, Role::Hidden)
                || matches!(Cell::parse(line), Cell::Json(json) if object.is_betrayed_by(&text(json)));
            out.extend(if is_hidden { "null" } else { line }.as_bytes());
            out.push(b'\n');
        }
    }

    /// Appends the stored row.
    pub fn write(&self, cells: Option<&str>, subject: &Subject, out: &mut Vec<u8>) {
        let cells: Vec<&RawValue> = cells
            .and_then(|cells| serde_json::from_str(cells).ok())
            .unwrap_or_default();
        for (index, role) in self.0.iter().enumerate() {
            let json = cells.get(index).map(|cell| cell.get());
            let shown = json.map(text);
            let moving = match (role, &shown) {
                (Role::Time(clock), Some(shown)) => moving_cell(clock, shown, subject),
                (Role::Time(Clock::Creation), None) => subject.created.map(|at| (at, "")),
                _ => None,
            };
            if let Some((start, count)) = moving {
                // Writing to a vector cannot fail.
                let _ = writeln!(out, "@{} {count}", start.as_millisecond());
                continue;
            }
            let is_allowed = shown
                .as_ref()
                .is_some_and(|shown| !subject.object.is_betrayed_by(shown));
            let line = match (role, json) {
                (Role::Name, _) if shown.as_ref().is_none_or(|shown| shown == subject.name) => "=",
                (Role::Hidden, _) => "null",
                (_, Some(json)) if is_allowed => json,
                _ => "null",
            };
            out.extend(
                line.bytes()
                    .map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }),
            );
            out.push(b'\n');
        }
    }
}

/// When a cell's time began, and the count before it if it has one.
fn moving_cell<'a>(clock: &Clock, shown: &'a str, subject: &Subject) -> Option<(Timestamp, &'a str)> {
    let (count, age) = match clock {
        Clock::Restarts => shown.strip_suffix(" ago)")?.split_once(" (")?,
        _ => ("", shown),
    };
    if !count.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Some((
        clock.start(Age::parse(age)?, &subject.object.json, subject.created)?,
        count,
    ))
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::{Value, json};

    use super::*;
    use crate::Rule;

    fn stored(columns: Value, cells: &Value, object: &Value, rule: &Rule) -> Vec<u8> {
        let resource = Resource::default();
        let redaction = Redaction::new(rule, &resource);
        let columns: Vec<TableColumn> = serde_json::from_value(columns).unwrap();
        let json = object.to_string();
        let subject = Subject {
            object: &redaction.apply(&json).unwrap(),
            name: "x",
            created: None,
        };
        let mut row = Vec::new();
        let writer = RowWriter::new(&columns, &resource, &redaction);
        writer.write(Some(&cells.to_string()), &subject, &mut row);
        row
    }

    #[test]
    fn a_date_counts_from_the_timestamp_that_fits_what_the_seed_printed() {
        let [old, recent, coming] =
            [-90_000, -4000, 500].map(|seconds| Timestamp::now() + SignedDuration::from_secs(seconds));
        let object = json!({"status": {"conditions": [{"at": old}, {"at": recent}], "expires": coming}});
        let by_path = "Custom resource definition column (in JSONPath format): .status.conditions[?(@.a[0]==1)].at";
        let columns =
            json!([{"type": "date", "description": by_path}, {"type": "date"}, {"type": "date"}, {"type": "date"}, {}]);
        let row = stored(
            columns,
            &json!(["66m", "25h", "<invalid>", "2026-01-01T00:00:00Z", "66m"]),
            &object,
            &Rule::default(),
        );
        let since = |at: Timestamp| Cell::Since(at.as_millisecond());
        let fixed = [r#""2026-01-01T00:00:00Z""#, r#""66m""#].map(Cell::Json);
        assert_eq!(
            Vec::from_iter(Cell::all(&row)),
            [since(recent), since(old), since(coming), fixed[0], fixed[1]]
        );
    }

    #[test]
    fn a_cell_shows_nothing_that_was_cut_from_its_object() {
        let rule: Rule = serde_json::from_value(json!({"name": "", "prune": ["spec.env", "spec.on"]})).unwrap();
        let object = json!({"spec": {"env": ["hunter2\n", "Running"], "on": true}, "phase": "Running"});
        let by_path = "Custom resource definition column (in JSONPath format): .spec.on";
        let columns = json!([{"format": "name"}, {}, {}, {"description": by_path}]);
        let row = stored(columns, &json!(["x", "a,hunter2", "Running", true]), &object, &rule);
        let null = Cell::Json("null");
        assert_eq!(
            Vec::from_iter(Cell::all(&row)),
            [Cell::Name, null, Cell::Json(r#""Running""#), null]
        );
    }
}
