//! A scratch database in memory, and the guards around the user's statement.

use std::{collections::HashSet, sync::Arc, time::Instant};

use anyhow::{anyhow, bail, ensure};
use parking_lot::Mutex;
use rusqlite::{
    Connection, ErrorCode,
    config::DbConfig,
    functions::FunctionFlags,
    hooks::{AuthAction, AuthContext, Authorization},
    limits::Limit,
    params_from_iter,
};

use super::printed::{Column, Type};
use crate::query::{Cell, Limits, Rows, free_name, quantity};

const ONLY_READS: &str = "a query can only read: it cannot write, attach a file or load an extension";
const STEPS_BETWEEN_CHECKS: i32 = 200;
const PAGE_BYTES: usize = 4096;
const ABOUT_A_CELL: usize = size_of::<Cell>();

pub struct Database {
    connection: Connection,
    limits: Limits,
}

/// What a statement names, and the database does not have.
pub enum Lack {
    Table(String),
    Column(String),
}

/// Which columns a statement may read.
pub struct Usage {
    /// Tables and columns, as the authorizer has named them.
    named: HashSet<(String, String)>,
    lower_case_sql: String,
}

impl Usage {
    /// The authorizer is not told of the columns of `USING` and `NATURAL`, so with those words we err towards filling.
    pub fn may_read(&self, table: &str, column: &str) -> bool {
        let sql = &self.lower_case_sql;
        let is_spelled_out = sql.contains(column) || column.contains(['"', '\'', '`']);
        self.named.contains(&(table.into(), column.into()))
            || sql.contains("natural")
            || (sql.contains("using") && is_spelled_out)
    }
}

/// Bounds all that the queries of this process take together. SQLite lets that limit only fall.
pub fn limit_memory(mib: usize) -> anyhow::Result<()> {
    let bytes = mib.saturating_mul(1 << 20);
    Ok(Connection::open_in_memory()?.execute_batch(&format!("PRAGMA hard_heap_limit = {bytes}"))?)
}

impl Database {
    pub fn open(limits: Limits) -> anyhow::Result<Self> {
        let connection = Connection::open_in_memory()?;
        let bytes = limits.memory_mib.saturating_mul(1 << 20);
        let pages = (bytes / PAGE_BYTES).min(1 << 30);
        connection.execute_batch(&format!(
            "PRAGMA temp_store = MEMORY; PRAGMA journal_mode = OFF;
             PRAGMA page_size = {PAGE_BYTES}; PRAGMA max_page_count = {pages}; BEGIN"
        ))?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, bytes.try_into().unwrap_or(i32::MAX))?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        // Else a mistyped name in double quotes would be taken for a text.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
        connection.create_scalar_function("quantity", 1, flags, |call| {
            Ok(match call.get(0)? {
                Cell::Text(text) => quantity::parse(&text),
                Cell::Integer(number) => quantity::parse(&number.to_string()),
                Cell::Blob(_) => Cell::Null,
                other => other,
            })
        })?;
        connection.create_scalar_function("version", 1, flags, |call| {
            Ok(match call.get(0)? {
                Cell::Text(text) => quantity::version_key(&text),
                Cell::Null => None,
                // As a number, 1.30 would be 1.3.
                _ => {
                    return Err(rusqlite::Error::UserFunctionError(
                        "version() takes a text, such as '1.30'".into(),
                    ));
                }
            })
        })?;
        connection.create_collation("age", quantity::compare_ages)?;
        Ok(Self { connection, limits })
    }

    /// Each cell keeps its own type. With an affinity, a number and the same in quotes are equal.
    pub fn create(&self, table: &str, columns: &[Column]) -> anyhow::Result<()> {
        let define = |column: &Column| match column.r#type {
            Type::Number => quoted(&column.name) + " NUMERIC",
            Type::Age => quoted(&column.name) + " TEXT COLLATE age",
            Type::Text => quoted(&column.name) + " TEXT",
            _ => quoted(&column.name),
        };
        let columns = Vec::from_iter(columns.iter().map(define));
        Ok(self
            .connection
            .execute_batch(&format!("CREATE TABLE {} ({})", quoted(table), columns.join(", ")))?)
    }

    /// Prepares a statement without running it, and refuses one that does more than read.
    pub fn inspect(&mut self, sql: &str) -> anyhow::Result<Result<Usage, Lack>> {
        let named = Arc::new(Mutex::new(HashSet::new()));
        let seen = named.clone();
        self.connection
            .authorizer(Some(move |context: AuthContext| match context.action {
                AuthAction::Read {
                    table_name,
                    column_name,
                } => {
                    seen.lock().insert((table_name.to_owned(), column_name.to_owned()));
                    Authorization::Allow
                }
                AuthAction::Function {
                    function_name: "load_extension",
                } => Authorization::Deny,
                // SQLite asks for the last when it sets up a function such as json_each.
                AuthAction::Select
                | AuthAction::Recursive
                | AuthAction::Function { .. }
                | AuthAction::Update {
                    table_name: "sqlite_master",
                    ..
                } => Authorization::Allow,
                _ => Authorization::Deny,
            }))?;
        let only_reads = self
            .connection
            .prepare(sql)
            .map(|statement| statement.readonly() && statement.column_count() > 0);
        self.connection.authorizer(None::<fn(AuthContext) -> Authorization>)?;
        let message = match only_reads {
            Ok(true) => {
                let named = std::mem::take(&mut *named.lock());
                return Ok(Ok(Usage {
                    named,
                    lower_case_sql: sql.to_lowercase(),
                }));
            }
            Ok(false) => bail!("expected a SELECT; {ONLY_READS}"),
            Err(error) => self.explain(error).to_string(),
        };
        if let Some(table) = message.strip_prefix("no such table: ") {
            return Ok(Err(Lack::Table(table.trim_start_matches("main.").into())));
        }
        if let Some(column) = message.strip_prefix("no such column: ") {
            let column = column.split(" - should this be").next().unwrap_or(column);
            return Ok(Err(Lack::Column(column.trim_matches('"').into())));
        }
        if let Some(rest) = message.strip_prefix("cannot join using column ") {
            return Ok(Err(Lack::Column(rest.split(" - ").next().unwrap_or(rest).into())));
        }
        bail!(message)
    }

    /// Takes rows with a cell for each of `columns`. The table's other columns stay null.
    pub fn inserter(
        &mut self,
        table: &str,
        columns: &[String],
    ) -> impl FnMut(Vec<Cell>) -> anyhow::Result<()> + Send + use<'_> {
        let names: Vec<_> = columns.iter().map(|column| quoted(column)).collect();
        let values = match names.len() {
            0 => "DEFAULT VALUES".into(),
            count => format!("({}) VALUES ({})", names.join(", "), vec!["?"; count].join(", ")),
        };
        let sql = format!("INSERT INTO {} {values}", quoted(table));
        move |row| {
            let inserted = self.connection.prepare_cached(&sql)?.execute(params_from_iter(row));
            inserted.map(drop).map_err(|error| self.explain(error))
        }
    }

    /// Blocks. The statement has been inspected.
    pub fn run(mut self, sql: &str) -> anyhow::Result<Rows> {
        let started = Instant::now();
        let time = self.limits.time;
        self.connection
            .progress_handler(STEPS_BETWEEN_CHECKS, Some(move || started.elapsed() > time))?;
        self.connection.execute_batch("COMMIT; PRAGMA query_only = true")?;
        let mut statement = self.connection.prepare(sql).map_err(|error| self.explain(error))?;
        let mut answer = Rows {
            columns: Vec::new(),
            rows: Vec::new(),
        };
        for name in statement.column_names() {
            answer.columns.push(free_name(name, &answer.columns));
        }
        let mut bytes = 0;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next().map_err(|error| self.explain(error))? {
            let cells: Vec<Cell> = (0..answer.columns.len())
                .map(|index| row.get(index))
                .collect::<Result<_, _>>()?;
            bytes += cells.iter().map(size).sum::<usize>() + size_of::<Vec<Cell>>();
            ensure!(bytes >> 20 < self.limits.memory_mib, self.too_much_memory());
            answer.rows.push(cells);
        }
        Ok(answer)
    }

    fn explain(&self, error: rusqlite::Error) -> anyhow::Error {
        match (error.sqlite_error_code(), error) {
            (Some(ErrorCode::OutOfMemory | ErrorCode::DiskFull | ErrorCode::TooBig), _) => {
                anyhow!(self.too_much_memory())
            }
            (Some(ErrorCode::OperationInterrupted), _) => too_slow(self.limits),
            (_, error) if error.to_string().contains("not authorized") => anyhow!(ONLY_READS),
            (_, rusqlite::Error::SqlInputError { msg, .. }) => anyhow!(msg),
            (_, error) => error.into(),
        }
    }

    fn too_much_memory(&self) -> String {
        let limit = self.limits.memory_mib;
        format!("the query needs more than {limit} MiB; select fewer columns or objects, or raise --memory-limit")
    }
}

pub fn too_slow(limits: Limits) -> anyhow::Error {
    anyhow!(
        "the query takes longer than {:?}; simplify it, or raise --timeout",
        limits.time
    )
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn size(cell: &Cell) -> usize {
    match cell {
        Cell::Text(text) => ABOUT_A_CELL + text.len(),
        Cell::Blob(bytes) => ABOUT_A_CELL + bytes.len(),
        _ => ABOUT_A_CELL,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const LIMITS: Limits = Limits {
        time: Duration::from_secs(600),
        memory_mib: 16,
    };

    /// With only the columns that `Usage` allows, or with all.
    fn answer(sql: &str, is_whole: bool, limits: Limits) -> anyhow::Result<Vec<Vec<Cell>>> {
        let tables = [("a", ["seed", "name", "x y"]), ("b", ["seed", "name", "z"])];
        let tables = tables.map(|(name, columns)| (name, columns.map(String::from).to_vec()));
        let mut database = Database::open(limits)?;
        for (table, columns) in &tables {
            database.create(
                table,
                &Vec::from_iter(columns.iter().map(|name| Column::computed(name))),
            )?;
        }
        let Ok(usage) = database.inspect(sql)? else {
            bail!("it lacks a name")
        };
        for (table, mut columns) in tables {
            columns.retain(|column| is_whole || usage.may_read(table, column));
            let mut insert = database.inserter(table, &columns);
            for row in 0..12 {
                let cell = |column: &String| Cell::Integer(row % i64::from(column.as_bytes()[0] % 5 + 2));
                insert(columns.iter().map(cell).collect())?;
            }
        }
        Ok(database.run(sql)?.rows)
    }

    #[test]
    fn tables_that_are_filled_in_part_answer_like_whole_ones() {
        for sql in [
            "select count(*) from a",
            "select * from a",
            "select count(*) from a join b USING (SEED, \"name\")",
            "select z from a natural join b",
            "select count(*) from (select * from a) full join b using(name)",
            "with c as (select A.* from A) select sum(\"X Y\") from c where exists (select 1 from b where z = c.seed)",
            "select rank() over (partition by seed order by name) from a group by [x y] having max(name) > 0",
            "select seed from a except select z from b where z > 0",
            "select value from a, json_each(json_array(name)) order by 1",
        ] {
            let mut rows = [true, false].map(|is_whole| answer(sql, is_whole, LIMITS).unwrap());
            for rows in &mut rows {
                rows.sort_by_key(|row| format!("{row:?}"));
            }
            assert!(!rows[0].is_empty() && rows[0] == rows[1], "{sql}");
        }
    }

    #[test]
    fn a_statement_only_reads_and_has_limits() {
        let refusal = |sql: &str, limits| answer(sql, true, limits).unwrap_err().to_string();
        for sql in [
            "delete from a",
            "select 1; delete from a",
            "insert into a default values returning seed",
            "create table c (x)",
            "attach 'file' as other",
            "vacuum into 'file'",
            "pragma hard_heap_limit = 0",
            "select load_extension('x')",
        ] {
            assert!(
                refusal(sql, LIMITS).contains("can only read"),
                "{sql}: {}",
                refusal(sql, LIMITS)
            );
        }
        assert!(refusal("select 1; select 2", LIMITS).contains("Multiple statements"));
        let endless = "with recursive n(i) as (select 1 union all select i + 1 from n)";
        assert!(
            refusal(
                &format!("{endless} select max(i) from n"),
                Limits {
                    time: Duration::ZERO,
                    ..LIMITS
                }
            )
            .contains("--timeout")
        );
        assert!(refusal(&format!("{endless} select i from n"), LIMITS).contains("--memory-limit"));
        assert!(refusal("select length(randomblob(100000000))", LIMITS).contains("--memory-limit"));
    }
}
