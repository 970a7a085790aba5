//! Colours and tables. They are written through `anstream`, which drops the colours anywhere but on a terminal.

use std::{
    fmt::Display,
    io::{self, BufWriter, Write},
};

use clap::builder::styling::{AnsiColor, Style};
use console::{Alignment, measure_text_width, pad_str, truncate_str};
use indicatif::{ProgressBar, ProgressStyle};
use seedlet::{client_map::is_hazardous, supervisor::status::Phase};

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const HEADING: Style = Style::new().bold();
const NARROWEST_COLUMN: usize = 8;
/// One huge cell must not make every row as large.
const WIDEST_PADDING: usize = 500;
const BETWEEN_COLUMNS: &str = "  ";

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// A bar with an estimate, drawn only if standard error is a terminal.
pub fn progress(total: usize, what: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:20} {pos} of {len} {msg}, about {eta} left");
    let bar = ProgressBar::new(total as u64).with_message(what);
    bar.with_style(style.expect("the template is valid"))
}

pub fn phase(phase: Phase) -> String {
    let style = match phase {
        Phase::Running => GOOD,
        Phase::Unreachable => BAD,
        Phase::Degraded => DOUBTFUL,
        _ => Style::new(),
    };
    paint(style, phase)
}

/// Standard output. A reader that has had enough, as `head` and `grep -q` have, changes nothing about the exit status.
pub fn stdout() -> impl Write {
    BufWriter::new(UntilClosed(anstream::stdout()))
}

struct UntilClosed<W>(W);

fn unless_closed<T>(outcome: io::Result<T>, instead: T) -> io::Result<T> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(instead),
        outcome => outcome,
    }
}

impl<W: Write> Write for UntilClosed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(self.0.write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(self.0.flush(), ())
    }
}

/// For serde_json, which writes whole characters, and leaves raw some that a terminal would obey.
pub struct EscapedJson<W>(pub W);

impl<W: Write> Write for EscapedJson<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let needs_escaping = |c: char| c > '~' && is_hazardous(c);
        for piece in str::from_utf8(bytes)
            .map_err(io::Error::other)?
            .split_inclusive(needs_escaping)
        {
            let plain = piece.trim_end_matches(needs_escaping);
            self.0.write_all(plain.as_bytes())?;
            for hazard in piece[plain.len()..].chars() {
                write!(self.0, "\\u{:04x}", u32::from(hazard))?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn json(out: &mut impl Write, document: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(EscapedJson(&mut *out), document)?;
    writeln!(out)
}

/// Aligns the cells of some rows, which it reads twice. Given the width of a `screen`, the widest columns give way.
pub fn table<R: Iterator<Item = Vec<String>>>(
    out: &mut impl Write,
    rows: impl Fn() -> R,
    screen: Option<usize>,
) -> io::Result<()> {
    let widths = column_widths(rows(), screen);
    for row in rows() {
        let fill = |(cell, width): (&String, &usize)| {
            let is_too_wide = measure_text_width(cell) > *width;
            let cell = if is_too_wide {
                truncate_str(cell, *width, "…")
            } else {
                cell.into()
            };
            pad_str(&cell, WIDEST_PADDING.min(*width), Alignment::Left, None).into_owned()
        };
        let cells = Vec::from_iter(row.iter().zip(&widths).map(fill));
        writeln!(out, "{}", cells.join(BETWEEN_COLUMNS).trim_end())?;
    }
    Ok(())
}

fn column_widths(rows: impl Iterator<Item = Vec<String>>, screen: Option<usize>) -> Vec<usize> {
    let mut widths = Vec::new();
    for row in rows {
        widths.resize(widths.len().max(row.len()), 0);
        for (width, cell) in widths.iter_mut().zip(&row) {
            *width = measure_text_width(cell).max(*width);
        }
    }
    let Some(screen) = screen else { return widths };
    let room = screen.saturating_sub(BETWEEN_COLUMNS.len() * widths.len().saturating_sub(1));
    let fits = |most: &usize| widths.iter().map(|width| *width.min(most)).sum::<usize>() <= room;
    let most = (NARROWEST_COLUMN..=room).rev().find(fits).unwrap_or(NARROWEST_COLUMN);
    widths.into_iter().map(|width| width.min(most)).collect()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
