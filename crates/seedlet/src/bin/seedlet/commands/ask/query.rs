use std::{io::Write, process::ExitCode};

use seedlet_questions::query::{self, Cell, Limits, Rows};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{
    QueryArgs,
    args::RowFormat,
    connect::{self, Fleet},
    exit_code,
    layout::{plain, table},
    write_gaps, write_json,
};

pub async fn run(args: &QueryArgs) -> anyhow::Result<ExitCode> {
    let limits = Limits {
        time: args.timeout,
        memory_mib: args.memory_limit.get(),
    };
    query::limit_memory(limits.memory_mib)?;
    let ask = async |client: &_, scope: &_| match (&args.sql, args.schema.as_deref()) {
        (Some(sql), _) => query::query(client, scope, sql, limits).await,
        (None, None | Some("")) => query::schema(client, scope, None).await,
        (None, table) => query::schema(client, scope, table).await,
    };
    let found = connect::with(&args.choice, async |fleet: Fleet| fleet.with_progress(ask).await).await?;
    let (answer, gaps) = (found.value, found.gaps);
    let mut out = Vec::new();
    match args.format {
        RowFormat::Table if args.schema.is_some() => {
            for cells in &answer.rows {
                writeln!(
                    out,
                    "{}",
                    Vec::from_iter(cells.iter().map(|cell| plain(&text(cell)))).join(": ")
                )?;
            }
        }
        RowFormat::Table => write_table(&mut out, &answer)?,
        RowFormat::Csv => write_csv(&mut out, &answer)?,
        RowFormat::Json => {
            let rows: Vec<_> = answer
                .rows
                .iter()
                .map(|cells| JsonRow {
                    columns: &answer.columns,
                    cells,
                })
                .collect();
            write_json(&mut out, &rows)?;
        }
    }
    super::print(&out)?;
    write_gaps(&mut anstream::stderr(), &gaps)?;
    Ok(exit_code(false, &gaps))
}

fn write_table(out: &mut Vec<u8>, answer: &Rows) -> std::io::Result<()> {
    let mut rows = vec![answer.columns.iter().map(|name| plain(name)).collect()];
    rows.extend(
        answer
            .rows
            .iter()
            .map(|cells| cells.iter().map(|cell| plain(&text(cell))).collect::<Vec<_>>()),
    );
    table(out, &rows)
}

fn write_csv(out: &mut Vec<u8>, answer: &Rows) -> anyhow::Result<()> {
    let field = |cell: &Cell| match cell {
        Cell::Text(_) | Cell::Blob(_) => defused(&text(cell)),
        _ => text(cell),
    };
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(answer.columns.iter().map(|name| defused(name)))?;
    for cells in &answer.rows {
        writer.write_record(cells.iter().map(field))?;
    }
    Ok(writer.flush()?)
}

/// A spreadsheet runs a cell that starts like a formula, and a terminal obeys control characters.
fn defused(text: &str) -> String {
    let text = text.split('\n').map(plain).collect::<Vec<_>>().join("\n");
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text
    }
}

fn text(cell: &Cell) -> String {
    match json(cell) {
        Value::Null => String::new(),
        Value::String(text) => text,
        number => number.to_string(),
    }
}

fn json(cell: &Cell) -> Value {
    match cell {
        Cell::Null => Value::Null,
        Cell::Integer(number) => (*number).into(),
        Cell::Real(number) => (*number).into(),
        Cell::Text(text) => text.as_str().into(),
        Cell::Blob(bytes) => String::from_utf8_lossy(bytes).into(),
    }
}

/// An object whose keys keep the order of the columns.
struct JsonRow<'a> {
    columns: &'a [String],
    cells: &'a [Cell],
}

impl Serialize for JsonRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.columns.iter().zip(self.cells.iter().map(json)))
    }
}
