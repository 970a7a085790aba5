//! The commands that ask the fleet a question: `problems`, `changes`, `compare` and `query`.

mod args;
mod changes;
mod compare;
pub(super) mod connect;
pub(super) mod layout;
mod problems;
mod query;

use std::{io::Write, process::ExitCode};

use seedlet_questions::Gap;

use super::terminal::{DOUBTFUL, paint};

pub use args::{ChangesArgs, CompareArgs, FleetChoice, ProblemsArgs, QueryArgs, namespace, targets};
pub use changes::{options as changes_options, run as changes, write_fields};
pub use compare::run as compare;
pub use problems::run as problems;
pub use query::{json as cell_as_json, run as query};

const FINDINGS: u8 = 3;

/// An answer that lacks a seed never reads as "all is well".
fn exit_code(has_findings: bool, gaps: &[Gap]) -> ExitCode {
    match (has_findings, gaps) {
        (true, _) => FINDINGS.into(),
        (false, []) => ExitCode::SUCCESS,
        (false, _) => ExitCode::FAILURE,
    }
}

fn write_notes_and_gaps(out: &mut impl Write, notes: &[String], gaps: &[Gap]) -> std::io::Result<()> {
    for note in notes {
        writeln!(out, "{}", layout::plain(note))?;
    }
    if !gaps.is_empty() {
        writeln!(out, "{}", paint(DOUBTFUL, "This answer is incomplete:"))?;
    }
    gaps.iter().try_for_each(|gap| writeln!(out, "  {}", gap.reason))
}
