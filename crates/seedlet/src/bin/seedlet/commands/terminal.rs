//! Colours and tables. They are written through `anstream`, which drops the colours anywhere but on a terminal.

use std::{fmt::Display, io::Write};

use clap::builder::styling::{AnsiColor, Style};
use console::{Alignment, measure_text_width, pad_str, truncate_str};
use seedlet::supervisor::status::Phase;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const HEADING: Style = Style::new().bold();
const NARROWEST_COLUMN: usize = 8;
const BETWEEN_COLUMNS: &str = "  ";

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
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

/// Aligns the cells of some rows. Given the width of a `screen`, the widest columns give way.
pub fn table(out: &mut impl Write, rows: &[Vec<String>], screen: Option<usize>) -> std::io::Result<()> {
    let widths = column_widths(rows, screen);
    for row in rows {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| fill(cell, *width))
            .collect();
        writeln!(out, "{}", cells.join(BETWEEN_COLUMNS).trim_end())?;
    }
    Ok(())
}

fn column_widths(rows: &[Vec<String>], screen: Option<usize>) -> Vec<usize> {
    let widest = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| measure_text_width(cell)).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(widest).collect();
    let Some(screen) = screen else { return widths };
    let room = screen.saturating_sub(BETWEEN_COLUMNS.len() * widths.len().saturating_sub(1));
    let fits = |most: &usize| widths.iter().map(|width| *width.min(most)).sum::<usize>() <= room;
    let most = (NARROWEST_COLUMN..=room).rev().find(fits).unwrap_or(NARROWEST_COLUMN);
    widths.into_iter().map(|width| width.min(most)).collect()
}

fn fill(cell: &str, width: usize) -> String {
    let cell = if measure_text_width(cell) > width {
        truncate_str(cell, width, "…")
    } else {
        cell.into()
    };
    pad_str(&cell, width, Alignment::Left, None).into_owned()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
