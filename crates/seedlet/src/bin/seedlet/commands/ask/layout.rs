//! Text that fits a terminal. Anywhere else, nothing is cut.

use std::io::Write;

use console::{Term, truncate_str};
use jiff::Timestamp;
use seedlet::{client_map::is_hazardous, fleet_store::Age};

use crate::commands::terminal::{self, HEADING, paint};

const NAMES_SHOWN: usize = 6;

fn terminal_width() -> Option<usize> {
    Term::stdout().size_checked().map(|(_, columns)| columns.into())
}

pub fn fit(line: &str) -> String {
    terminal_width().map_or(line.into(), |width| truncate_str(line, width, "…").into())
}

/// The start of a text, and its last line, which sums it up.
pub fn one_screen(text: &str) -> String {
    let room = usize::from(Term::stdout().size().0).saturating_sub(1).max(3);
    let mut lines: Vec<_> = text.lines().map(fit).collect();
    if lines.len() > room {
        let left_out = room - 2..lines.len() - 1;
        let remark = format!("… {} more lines, which show without --watch", left_out.len());
        lines.splice(left_out, [fit(&remark)]);
    }
    lines.join("\n") + "\n"
}

/// `a, b and 3 more`.
pub fn names<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().map(String::as_str).collect();
    if terminal_width().is_none() || names.len() <= NAMES_SHOWN {
        return names.join(", ");
    }
    format!(
        "{} and {} more",
        names[..NAMES_SHOWN - 1].join(", "),
        names.len() - (NAMES_SHOWN - 1)
    )
}

pub fn age(since: Timestamp, now: Timestamp) -> Age {
    Age(now.duration_since(since).as_secs().max(0))
}

/// Outside text on one line, at its full length.
pub fn plain(text: &str) -> String {
    text.replace(is_hazardous, " ")
}

/// On a terminal the widest columns give way.
pub fn table<R: Iterator<Item = Vec<String>>>(
    out: &mut impl Write,
    heading: &[String],
    rows: impl Fn() -> R,
) -> std::io::Result<()> {
    let heading = || heading.iter().map(|title| paint(HEADING, plain(title))).collect();
    terminal::table(out, || std::iter::once(heading()).chain(rows()), terminal_width())
}
