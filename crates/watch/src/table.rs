//! The parts of a server's Table.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::RawObject;

/// A column of the table that kubectl prints, as the server defines it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct TableColumn {
    /// The heading.
    pub name: String,
    /// `string`, `integer`, `number`, `boolean` or `date`.
    pub r#type: String,
    /// `name` for the column that holds the object's name.
    pub format: String,
    /// What it shows.
    pub description: String,
    /// Above 0, it shows only with `-o wide`.
    pub priority: i32,
}

#[derive(Deserialize)]
pub(super) struct Row {
    cells: Option<Box<RawValue>>,
    object: Option<RawObject>,
}

impl Row {
    /// None for the blank row of a bookmark.
    pub fn into_object(self) -> Option<RawObject> {
        self.object.map(|object| object.with_cells(self.cells.map(Box::from)))
    }
}
