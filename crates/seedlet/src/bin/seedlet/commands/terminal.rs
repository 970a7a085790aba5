//! Colours and tables. They are written through `anstream`, which drops the colours anywhere but on a terminal.

use std::{fmt::Display, io::Write};

use clap::builder::styling::{AnsiColor, Style};
use seedlet::supervisor::status::Phase;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const HEADING: Style = Style::new().bold();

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

pub fn table(out: &mut impl Write, rows: &[Vec<String>]) -> std::io::Result<()> {
    let width = |cell: &String| anstream::adapter::strip_str(cell).map(|part| part.chars().count()).sum::<usize>();
    let widest = |column| rows.iter().filter_map(|row| row.get(column)).map(width).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(widest).collect();
    for row in rows {
        let cells = row.iter().zip(&widths).map(|(cell, widest)| cell.clone() + &" ".repeat(widest - width(cell)));
        writeln!(out, "{}", Vec::from_iter(cells).join("  ").trim_end())?;
    }
    Ok(())
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
