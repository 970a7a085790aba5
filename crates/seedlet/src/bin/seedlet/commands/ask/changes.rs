use std::{io::Write, process::ExitCode, time::Duration};

use jiff::Timestamp;
use seedlet::client_map::printable;
use seedlet_questions::{
    Answer, Gap,
    changes::{self, Action, Change, Options},
    compare::FieldChange,
};
use serde::Serialize;
use serde_json::Value;

use super::{
    ChangesArgs,
    args::targets,
    compare::show_both,
    connect::{self, Fleet},
    exit_code,
    layout::{age, fit, names, plain},
    write_notes_and_gaps,
};
use crate::{
    cli::Format,
    commands::terminal::{self, BAD, GOOD, HEADING, count, paint},
    config::ConfigError,
};

const USUAL_LENGTH: Duration = Duration::from_hours(1);
const MOST_FIELDS: usize = 20;

#[derive(Serialize)]
struct Document<'a> {
    changes: &'a [Change],
    notes: &'a [String],
    gaps: &'a [Gap],
}

/// What `--since`, `--until` and `--all` come to.
pub fn options(since: Option<Timestamp>, until: Option<Timestamp>, all: bool) -> anyhow::Result<Options> {
    let until = until.unwrap_or_else(Timestamp::now);
    let since = since.map_or_else(|| until.checked_sub(USUAL_LENGTH), Ok)?;
    anyhow::ensure!(since <= until, ConfigError("--since is later than --until".into()));
    Ok(Options {
        since,
        until,
        with_derived: all,
    })
}

pub async fn run(args: &ChangesArgs) -> anyhow::Result<ExitCode> {
    let (targets, options) = (targets(&args.targets), options(args.since, args.until, args.all)?);
    let ask = async |client: &_, scope: &_| changes::changes(client, scope, &targets, &options).await;
    let answer = connect::with(&args.choice, None, async |fleet: Fleet| fleet.with_progress(ask).await).await?;
    let Answer {
        value: changes,
        notes,
        gaps,
        seeds,
    } = &answer;
    let mut out = terminal::stdout();
    if args.format == Format::Json {
        terminal::json(&mut out, &Document { changes, notes, gaps })?;
    } else {
        for change in changes {
            writeln!(
                out,
                "{}, on {}",
                heading(change, Timestamp::now()),
                names(&change.seeds)
            )?;
            write_fields(&mut out, &change.differences)?;
        }
        write_notes_and_gaps(&mut out, notes, gaps)?;
        let (found, seeds) = (count(changes.len(), "change"), count(*seeds, "seed"));
        writeln!(out, "{found} found on {seeds} since {:.0}.", options.since)?;
    }
    out.flush()?;
    Ok(exit_code(false, gaps))
}

/// `10m ago  helm changed Deployment/cart in shop`
fn heading(change: &Change, now: Timestamp) -> String {
    let when = match change.not_before {
        Some(earliest) => format!("Between {} and {} ago", age(earliest, now), age(change.time, now)),
        None => format!("{} ago", age(change.time, now)),
    };
    let verb = match change.action {
        Action::Created => "created",
        Action::Changed => "changed",
        Action::Deleted => "deleted",
    };
    let by = printable(change.by.as_deref().unwrap_or("someone"));
    let object = paint(HEADING, printable(&format!("{}/{}", change.kind, change.name)));
    let place = change
        .namespace
        .as_ref()
        .map(|namespace| format!(" in {}", printable(namespace)));
    format!("{when}  {by} {verb} {object}{}", place.unwrap_or_default())
}

pub fn in_one_line(change: &Change, now: Timestamp) -> String {
    let heading = heading(change, now);
    let Some((FieldChange { path, old, new }, others)) = change.differences.split_first() else {
        return heading;
    };
    let more = (!others.is_empty()).then(|| format!(", and {} more", others.len()));
    let values = old
        .as_ref()
        .map(|old| show_both(old, new))
        .map(|[old, new]| format!(" {old} → {new}"));
    format!(
        "{heading}: {}{}{}",
        plain(path),
        values.unwrap_or_default(),
        more.unwrap_or_default()
    )
}

pub fn write_fields(out: &mut impl Write, fields: &[FieldChange]) -> std::io::Result<()> {
    if fields.len() > 1 && fields.iter().any(|field| field.old.is_none()) {
        writeln!(out, "  It wrote one or more of these:")?;
    }
    for FieldChange { path, old, new } in fields.iter().take(MOST_FIELDS) {
        let [shown_new, shown_old] = show_both(new, old.as_ref().unwrap_or(&Value::Null));
        writeln!(out, "  {}", plain(path))?;
        match old {
            Some(_) => writeln!(
                out,
                "    {}\n    {}",
                paint(BAD, format!("+ {shown_new}")),
                paint(GOOD, format!("- {shown_old}"))
            )?,
            None => writeln!(out, "{}", fit(&format!("    = {shown_new}")))?,
        }
    }
    if fields.len() > MOST_FIELDS {
        writeln!(
            out,
            "  and {} more, which --format json lists",
            fields.len() - MOST_FIELDS
        )?;
    }
    Ok(())
}
