//! The Tables that kubectl and k9s print: the seeds' own columns and cells, and a column for the seed.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io::Write,
    sync::Arc,
};

use jiff::Timestamp;
use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::{
    Form, Object, {Age, Cell, Columns, plain_columns, push_string, roster_resource, text},
};
use seedlet_watch::TableColumn;

pub struct Table {
    /// None for the present.
    pub time: Option<Timestamp>,
    columns: Vec<Column>,
    /// For the columns of each seed met so far: where its row has the cell of each of ours.
    layouts: Vec<(Columns, Vec<Option<usize>>)>,
}

#[derive(Hash)]
struct Column {
    definition: TableColumn,
    content: Content,
}

#[derive(Clone, Copy, PartialEq, Hash)]
enum Content {
    Seed,
    /// A Pod's node, which the unique view renames.
    Node,
    /// The seeds' column of this name. A seed can have several, so this counts the earlier ones.
    Theirs(usize),
}

impl Table {
    /// Has the union of the seeds' columns, by name.
    pub fn new(resource: &Resource, of_seeds: &[Columns]) -> Self {
        let mut table = Self {
            time: None,
            columns: Vec::new(),
            layouts: Vec::new(),
        };
        let is_pod = resource.qualified_name() == "pods";
        for columns in of_seeds {
            table.add(columns, is_pod);
        }
        if table.columns.is_empty() {
            table.add(&plain_columns(), is_pod);
        }
        if *resource != roster_resource() {
            let place = usize::from(table.columns[0].definition.format == "name");
            table.columns.insert(
                place,
                Column {
                    definition: seed_column(),
                    content: Content::Seed,
                },
            );
        }
        table
    }

    /// A new column goes after the one that it follows on its seed.
    fn add(&mut self, theirs: &[TableColumn], is_pod: bool) {
        let mut place = 0;
        for (index, definition) in theirs.iter().enumerate() {
            let earlier = theirs[..index]
                .iter()
                .filter(|other| is_named_alike(other, definition))
                .count();
            let content = if is_pod && definition.name == "Node" {
                Content::Node
            } else {
                Content::Theirs(earlier)
            };
            let is_it = |ours: &Column| ours.content == content && is_named_alike(&ours.definition, definition);
            if let Some(known) = self.columns.iter().position(is_it) {
                let ours = &mut self.columns[known].definition;
                ours.priority = ours.priority.min(definition.priority);
                place = known + 1;
            } else {
                self.columns.insert(
                    place,
                    Column {
                        definition: definition.clone(),
                        content,
                    },
                );
                place += 1;
            }
        }
    }

    /// Equal for two tables whose rows are alike.
    pub fn columns_hash(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.columns)
    }

    pub fn write_columns(&self, out: &mut Vec<u8>) {
        let definitions: Vec<_> = self.columns.iter().map(|column| &column.definition).collect();
        // Writing to a vector cannot fail.
        let _ = serde_json::to_writer(out, &definitions);
    }

    /// Appends the cells of an object's stored row, as a JSON list.
    pub fn write_cells(&mut self, object: &Object, row: &[u8], form: Form, out: &mut Vec<u8>) {
        let cells: Vec<_> = Cell::all(row).collect();
        let layout = self.layout_of(object.columns());
        let now = self.time.unwrap_or_else(Timestamp::now).as_millisecond();
        let age = |since: i64| Age(now.saturating_sub(since) / 1000);
        out.push(b'[');
        for (column, place) in self.columns.iter().zip(&self.layouts[layout].1) {
            match place.and_then(|place| cells.get(place)) {
                _ if column.content == Content::Seed => push_string(out, object.seed()),
                None => out.extend(b"null"),
                Some(Cell::Name) if object.is_renamed_by(form) => push_qualified(out, object.name(), object),
                Some(Cell::Name) => push_string(out, object.name()),
                Some(Cell::Since(since)) => drop(write!(out, r#""{}""#, age(*since))),
                Some(Cell::Restarts(count, since)) => drop(write!(out, r#""{count} ({} ago)""#, age(*since))),
                Some(Cell::Json(node)) if column.content == Content::Node && form.unique && names_a_node(node) => {
                    push_qualified(out, &text(node), object);
                }
                // Such as a StorageClass's `fast (default)`.
                Some(Cell::Json(json))
                    if column.definition.format == "name"
                        && object.is_renamed_by(form)
                        && let Some(remark) = text(json).strip_prefix(object.name()) =>
                {
                    push_string(out, &format!("{}.{}{remark}", object.name(), object.seed()));
                }
                Some(Cell::Json(json)) => out.extend(json.as_bytes()),
            }
            out.push(b',');
        }
        out.pop();
        out.push(b']');
    }

    /// Returns its place among the layouts.
    fn layout_of(&mut self, theirs: &Columns) -> usize {
        if let Some(known) = self
            .layouts
            .iter()
            .position(|(columns, _)| Arc::ptr_eq(columns, theirs))
        {
            return known;
        }
        let place = |ours: &Column| {
            let mut alike = (0..theirs.len()).filter(|index| is_named_alike(&theirs[*index], &ours.definition));
            match ours.content {
                Content::Seed => None,
                Content::Node => alike.next(),
                Content::Theirs(earlier) => alike.nth(earlier),
            }
        };
        self.layouts
            .push((theirs.clone(), self.columns.iter().map(place).collect()));
        self.layouts.len() - 1
    }
}

fn seed_column() -> TableColumn {
    TableColumn {
        name: "Seed".into(),
        r#type: "string".into(),
        ..TableColumn::default()
    }
}

/// kubectl prints headings in capitals.
fn is_named_alike(a: &TableColumn, b: &TableColumn) -> bool {
    a.name.eq_ignore_ascii_case(&b.name)
}

fn names_a_node(cell: &str) -> bool {
    cell.starts_with('"') && cell != r#""""# && text(cell) != "<none>"
}

fn push_qualified(out: &mut Vec<u8>, name: &str, object: &Object) {
    push_string(out, &format!("{name}.{}", object.seed()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_union_keeps_each_seeds_order_and_a_seeds_own_seed_column() {
        let columns = |names: &[&str]| -> Columns {
            let column = |name: &&str| serde_json::json!({"name": name, "format": name.to_lowercase()});
            names
                .iter()
                .map(|name| serde_json::from_value(column(name)).unwrap())
                .collect()
        };
        let of_seeds = [
            columns(&["Name", "Size", "Age"]),
            columns(&["Name", "Seed", "SIZE", "X", "X", "Age"]),
        ];
        let table = Table::new(&Resource::default(), &of_seeds);
        let names: Vec<_> = table
            .columns
            .iter()
            .map(|column| column.definition.name.as_str())
            .collect();
        assert_eq!(names, ["Name", "Seed", "Seed", "Size", "X", "X", "Age"]);
    }
}
