//! SQL over a fleet, by SQLite.
//!
//! A statement is first prepared against empty tables, which tells the tables and columns that it uses. Only those are
//! fetched and filled.

mod comparisons;
mod containers;
mod database;
mod kinds;
mod pods;
mod printed;
mod quantity;
mod tables;

use std::time::Duration;

use anyhow::bail;
use futures::{StreamExt, stream};

use self::{
    comparisons::{Owner, Statement},
    database::too_slow,
    printed::Column,
};
use crate::{
    Answer, Client, Scope,
    fleet::Fleet,
    query::{
        database::{Database, Lack},
        tables::Table,
    },
};

pub use database::limit_memory;
pub use rusqlite::types::Value as Cell;

const SCHEMAS_AT_ONCE: usize = 4;
/// A name that is further from what was typed is not suggested.
const MOST_TYPOS: usize = 3;

/// Takes one row.
type Insert<'a> = dyn FnMut(Vec<Cell>) -> anyhow::Result<()> + Send + 'a;

/// What a statement may use.
#[derive(Clone, Copy)]
pub struct Limits {
    /// For running it, once its tables are filled.
    pub time: Duration,
    /// For its tables, for any one value, and for its answer. What it sorts counts towards [`limit_memory`].
    pub memory_mib: usize,
}

/// The rows of a statement.
pub struct Rows {
    /// Their names. No two are the same.
    pub columns: Vec<String>,
    /// A cell for each column.
    pub rows: Vec<Vec<Cell>>,
}

/// Runs one statement that only reads.
pub async fn query(client: &Client, scope: &Scope, sql: &str, limits: Limits) -> anyhow::Result<Answer<Rows>> {
    let fleet = &Fleet::open(client, scope).await?;
    let mut database = Database::open(limits)?;
    let mut used = Vec::<(Table, Vec<Column>)>::new();
    let usage = loop {
        match database.inspect(sql)? {
            Ok(usage) => break usage,
            Err(Lack::Table(name)) if used.iter().any(|(table, _)| table.name.eq_ignore_ascii_case(&name)) => {
                bail!("there is no table {name:?} at that place")
            }
            Err(Lack::Table(name)) => {
                let table = Table::named(fleet, &name)?;
                let columns = table.columns(fleet).await?;
                database.create(&table.name, &columns)?;
                used.push((table, columns));
            }
            Err(Lack::Column(name)) => {
                let known = used.iter().flat_map(|(_, columns)| columns).map(|column| &column.name);
                let advice = match nearest(name.rsplit('.').next().unwrap_or_default(), known) {
                    Some(meant) => format!("did you mean {meant:?}?"),
                    None => "--schema lists the columns, and a text needs single quotes".into(),
                };
                bail!("there is no column {name:?}; {advice}");
            }
        }
    };
    let statement = Statement::new(sql);
    statement.check_calls()?;
    let mut reads_amounts = false;
    for (table, columns) in &mut used {
        columns.retain(|column| usage.may_read(&table.name, &column.name));
    }
    for (table, columns) in &used {
        let owner = |column: &Column| {
            let mut all = used.iter().flat_map(|(_, columns)| columns);
            let is_ambiguous = all.any(|other| other.name == column.name && other.r#type != column.r#type);
            if is_ambiguous {
                Owner::Table(&table.name)
            } else {
                Owner::Any
            }
        };
        for column in columns {
            statement.check_column(column, owner(column))?;
        }
        let is_ranked = |place: &usize| statement.ranks(&columns[*place], owner(&columns[*place]));
        let ranked = Vec::from_iter((0..columns.len()).filter(is_ranked));
        let columns = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        reads_amounts |= columns.iter().any(|column| pods::amount_named(column).is_some());
        let mut insert = database.inserter(&table.name, &columns);
        let mut check_and_insert = |row: Vec<Cell>| {
            ranked
                .iter()
                .try_for_each(|place| require_a_number(&columns[*place], &row[*place]))?;
            insert(row)
        };
        table.fill(fleet, &columns, &mut check_and_insert).await?;
    }
    fleet.note_pruned(|path| {
        let name = path.rsplit('.').next().unwrap_or_default();
        sql.contains(name) || (reads_amounts && ["spec", "containers", "resources"].contains(&name))
    });
    let sql = sql.to_owned();
    // One step of a statement can be slow too, and only between steps does it look at the clock.
    let running = tokio::task::spawn_blocking(move || database.run(&sql));
    let rows = tokio::time::timeout(limits.time, running)
        .await
        .map_err(|_| too_slow(limits))???;
    Ok(fleet.answer(rows))
}

/// A text such as `25%` would count as greater than any number.
fn require_a_number(column: &str, cell: &Cell) -> anyhow::Result<()> {
    if let Cell::Text(text) = cell {
        bail!(
            "one {column} is {text:?}, which is no number; to leave such rows out, add: typeof({column:?}) != 'text'"
        );
    }
    Ok(())
}

/// The columns of one table, or of all.
pub async fn schema(client: &Client, scope: &Scope, only: Option<&str>) -> anyhow::Result<Answer<Rows>> {
    let fleet = &Fleet::open(client, scope).await?;
    let tables = only.map_or_else(
        || Ok(Table::all(fleet)),
        |name| Table::named(fleet, name).map(|table| vec![table]),
    )?;
    if let Some(problem) = fleet.catalog.problem().filter(|_| only.is_none()) {
        fleet.gaps.note(None, &problem);
    }
    let describe = async |table: Table| (table.columns(fleet).await, table.name);
    let mut rows = Vec::new();
    for (columns, name) in stream::iter(tables)
        .map(describe)
        .buffered(SCHEMAS_AT_ONCE)
        .collect::<Vec<_>>()
        .await
    {
        let columns = match columns {
            Ok(columns) => Vec::from_iter(columns.into_iter().map(|column| column.name)).join(", "),
            Err(error) if only.is_some() => return Err(error),
            Err(error) => format!("not known: {}", seedlet_text::describe(error.as_ref())),
        };
        rows.push(vec![Cell::Text(name), Cell::Text(columns)]);
    }
    let columns = vec!["table".into(), "columns".into()];
    Ok(fleet.answer(Rows { columns, rows }))
}

/// The known name that was probably meant.
fn nearest<'a>(mistyped: &str, known: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let mistyped = mistyped.to_lowercase();
    let distance = |name: &&String| strsim::damerau_levenshtein(&mistyped, name);
    known.min_by_key(distance).filter(|name| distance(name) <= MOST_TYPOS)
}

/// `name`, or else the first of `name_2`, `name_3` and so on that is free.
fn free_name(name: &str, taken: &[String]) -> String {
    let mut candidates = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}_{number}")));
    candidates
        .find(|candidate| !taken.contains(candidate))
        .unwrap_or_default()
}
