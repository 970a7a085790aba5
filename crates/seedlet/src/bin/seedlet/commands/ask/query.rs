use std::{
    fs::File,
    io::{IsTerminal, Read, Write},
    process::ExitCode,
};

use anyhow::Context;
use seedlet_questions::query::{self, Cell, Limits, Rows};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{
    QueryArgs,
    args::RowFormat,
    connect::{self, Fleet},
    exit_code,
    layout::{plain, table},
    write_notes_and_gaps,
};
use crate::{commands::terminal, config::ConfigError};

const LARGEST_STATEMENT: u64 = 1 << 20;

pub async fn run(args: &QueryArgs) -> anyhow::Result<ExitCode> {
    let limits = Limits {
        time: args.timeout,
        memory_mib: args.memory_limit.get(),
    };
    let sql = args.schema.is_none().then(|| statement(args)).transpose()?;
    query::limit_memory(limits.memory_mib)?;
    let ask = async |client: &_, scope: &_| match (&sql, args.schema.as_deref()) {
        (Some(sql), _) => query::query(client, scope, sql, limits).await,
        (None, None | Some("")) => query::schema(client, scope, None).await,
        (None, table) => query::schema(client, scope, table).await,
    };
    let answer = connect::with(&args.choice, args.moment.at, async |fleet: Fleet| {
        fleet.with_progress(ask).await
    })
    .await?;
    let Rows { columns, rows } = &answer.value;
    let as_text = || {
        rows.iter()
            .map(|cells| Vec::from_iter(cells.iter().map(|cell| plain(&text(cell)))))
    };
    let mut out = terminal::stdout();
    match args.format {
        RowFormat::Table if args.schema.is_some() => {
            as_text().try_for_each(|row| writeln!(out, "{}", row.join(": ")))?;
        }
        RowFormat::Table => table(&mut out, columns, as_text)?,
        RowFormat::Csv => write_csv(&mut out, &answer.value)?,
        RowFormat::Json => terminal::json(
            &mut out,
            &Vec::from_iter(rows.iter().map(|cells| JsonRow { columns, cells })),
        )?,
    }
    out.flush()?;
    write_notes_and_gaps(&mut anstream::stderr(), &answer.notes, &answer.gaps)?;
    Ok(exit_code(false, &answer.gaps))
}

fn statement(args: &QueryArgs) -> anyhow::Result<String> {
    let source: Box<dyn Read> = match (args.sql.as_deref(), args.file.as_deref().filter(|path| *path != "-")) {
        (Some(sql), _) if sql != "-" => return Ok(sql.into()),
        (_, Some(path)) => Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
        (None, None) if std::io::stdin().is_terminal() && args.file.is_none() => Box::new(std::io::empty()),
        _ => Box::new(std::io::stdin()),
    };
    let mut bytes = Vec::new();
    source
        .take(LARGEST_STATEMENT + 1)
        .read_to_end(&mut bytes)
        .context("cannot read the statement")?;
    let (sql, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    let mistake = match sql.trim() {
        _ if bytes.len() as u64 > LARGEST_STATEMENT => "the statement is larger than 1 MiB",
        _ if is_damaged => "the statement is neither UTF-8 nor UTF-16 text",
        "" => "give a SELECT as an argument, with --file or on standard input",
        sql => return Ok(sql.into()),
    };
    Err(ConfigError(mistake.into()).into())
}

fn write_csv(out: &mut impl Write, answer: &Rows) -> anyhow::Result<()> {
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
    match cell {
        Cell::Null => String::new(),
        Cell::Integer(number) => number.to_string(),
        Cell::Real(number) => number.to_string(),
        Cell::Text(text) => text.clone(),
        Cell::Blob(bytes) => String::from_utf8_lossy(bytes).into(),
    }
}

pub fn json(cell: &Cell) -> Value {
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
