//! What `seedlet each` prints.

use std::io::{IsTerminal, Write};

use indicatif::ProgressBar;
use seedlet::{
    programs::{Line, Stream},
    supervisor::SeedHandle,
};
use serde::Serialize;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::spool::{Spool, Spooled, Text};
use crate::{
    cli::Format,
    commands::terminal::{self, BAD, DOUBTFUL, GOOD, HEADING, count, paint},
};

/// What is kept of each stream of each seed, for JSON.
const LARGEST_OUTPUT: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Failed,
    NotReached,
    /// It was not started, after a failure or Ctrl-C, or since it is an alias.
    Skipped,
}

#[derive(Serialize)]
pub struct SeedResult {
    pub seed: String,
    pub outcome: Outcome,
    pub exit_code: Option<u8>,
    reason: Option<String>,
    /// The seed on which the command has run in its place.
    alias_of: Option<String>,
    truncated: bool,
    #[serde(skip)]
    stdout: Text,
    #[serde(skip)]
    stderr: Text,
}

#[derive(Serialize)]
struct Document<'a> {
    seeds: Vec<WithOutput<'a>>,
    problems: &'a [String],
}

#[derive(Serialize)]
struct WithOutput<'a> {
    #[serde(flatten)]
    result: &'a SeedResult,
    stdout: Spooled<'a>,
    stderr: Spooled<'a>,
}

pub struct Output {
    format: Format,
    width: usize,
    spool: Spool,
    progress: ProgressBar,
    lines: mpsc::Sender<(Stream, String)>,
    printer: JoinHandle<std::io::Result<()>>,
}

impl SeedResult {
    pub fn skipped(seed: &str) -> Self {
        Self {
            seed: seed.into(),
            outcome: Outcome::Skipped,
            exit_code: None,
            reason: None,
            alias_of: None,
            stdout: Text::default(),
            stderr: Text::default(),
            truncated: false,
        }
    }

    pub fn end(&mut self, outcome: Outcome, reason: String) {
        self.outcome = outcome;
        self.reason = Some(reason);
    }

    pub fn skip_as_alias_of(&mut self, first: String) {
        self.end(Outcome::Skipped, format!("the same cluster and namespace as {first}"));
        self.alias_of = Some(first);
    }

    pub fn is_well(&self) -> bool {
        self.outcome == Outcome::Succeeded || self.alias_of.is_some()
    }
}

impl Output {
    /// `unread` is cancelled if nothing reads our output any more.
    pub fn start(format: Format, seeds: &[SeedHandle], unread: CancellationToken) -> Self {
        let progress = terminal::progress(seeds.len(), "seeds done");
        progress.enable_steady_tick(std::time::Duration::from_secs(1));
        let (lines, queued) = mpsc::channel(256);
        let bar = progress.clone();
        let printer = tokio::task::spawn_blocking(move || print(queued, &bar, &unread));
        let width = seeds.iter().map(|seed| seed.name().len()).max().unwrap_or(0);
        Self {
            format,
            width,
            spool: Spool::default(),
            progress,
            lines,
            printer,
        }
    }

    pub async fn line(&self, result: &mut SeedResult, line: Line) {
        let text = String::from_utf8_lossy(&line.bytes);
        if self.format == Format::Text {
            let plain = anstream::adapter::strip_str(text.trim_end_matches(['\n', '\r'])).to_string();
            let plain = plain.replace(|c: char| c.is_control() && c != '\t', " ");
            return self.say(line.stream, self.about(&result.seed, &plain)).await;
        }
        let kept = if line.stream == Stream::Output {
            &mut result.stdout
        } else {
            &mut result.stderr
        };
        result.truncated |= kept.length + text.len() > LARGEST_OUTPUT;
        if !result.truncated {
            result.truncated = !self.spool.append(kept, &text);
        }
    }

    pub async fn seed_ended(&self, result: &mut SeedResult) {
        for text in [&mut result.stdout, &mut result.stderr] {
            result.truncated |= !self.spool.close(text);
        }
        self.progress.inc(1);
        let what = match result.outcome {
            Outcome::NotReached => paint(BAD, "not reached:"),
            Outcome::Skipped => paint(DOUBTFUL, "skipped:"),
            _ => paint(BAD, "failed:"),
        };
        if let Some(reason) = &result.reason
            && self.format == Format::Text
        {
            self.say(Stream::Error, self.about(&result.seed, &format!("{what} {reason}")))
                .await;
        }
    }

    pub async fn finish(mut self, results: Vec<SeedResult>, problems: Vec<String>) -> anyhow::Result<()> {
        self.progress.finish_and_clear();
        let mut last_lines = Vec::from_iter(
            problems
                .iter()
                .map(|problem| format!("{} {problem}", paint(BAD, "Problem:"))),
        );
        last_lines.push(tally(&results));
        let mut written = Ok(());
        if self.format == Format::Json {
            let spool = std::mem::take(&mut self.spool);
            written = tokio::task::spawn_blocking(move || print_json(&results, &problems, &spool)).await?;
        }
        for line in last_lines {
            self.say(Stream::Error, line).await;
        }
        drop(self.lines);
        self.printer.await??;
        written
    }

    fn about(&self, seed: &str, text: &str) -> String {
        format!("{} | {text}", paint(HEADING, format!("{seed:0$}", self.width)))
    }

    async fn say(&self, stream: Stream, line: String) {
        // `finish` reports why the printer has stopped.
        let _ = self.lines.send((stream, line)).await;
    }
}

/// Blocks.
fn print_json(results: &[SeedResult], problems: &[String], spool: &Spool) -> anyhow::Result<()> {
    let seeds = results.iter().map(|result| WithOutput {
        result,
        stdout: Spooled(spool, &result.stdout),
        stderr: Spooled(spool, &result.stderr),
    });
    let seeds = seeds.collect();
    let mut out = terminal::stdout();
    terminal::json(&mut out, &Document { seeds, problems })?;
    out.flush()?;
    spool.check()
}

/// Blocks. It goes on after a failure, since the other stream may still have a reader.
fn print(
    mut lines: mpsc::Receiver<(Stream, String)>,
    progress: &ProgressBar,
    unread: &CancellationToken,
) -> std::io::Result<()> {
    let shares_the_screen = std::io::stdout().is_terminal();
    let mut outcome = Ok(());
    while let Some((stream, line)) = lines.blocking_recv() {
        let written = match stream {
            Stream::Output if !shares_the_screen => writeln!(anstream::stdout(), "{line}"),
            Stream::Output => progress.suspend(|| writeln!(anstream::stdout(), "{line}")),
            Stream::Error => progress.suspend(|| writeln!(anstream::stderr(), "{line}")),
        };
        if let Err(error) = written {
            unread.cancel();
            if error.kind() != std::io::ErrorKind::BrokenPipe {
                outcome = Err(error);
            }
        }
    }
    outcome
}

/// `3 seeds: 2 succeeded, 1 failed (eu-1).`
fn tally(results: &[SeedResult]) -> String {
    let kinds = [
        (Outcome::Succeeded, "succeeded", GOOD),
        (Outcome::Failed, "failed", BAD),
        (Outcome::NotReached, "not reached", BAD),
        (Outcome::Skipped, "skipped", DOUBTFUL),
    ];
    let mut parts = Vec::new();
    for (outcome, words, style) in kinds {
        let names: Vec<_> = results
            .iter()
            .filter(|one| one.outcome == outcome)
            .map(|one| one.seed.as_str())
            .collect();
        let part = paint(style, format!("{} {words}", names.len()));
        match outcome {
            _ if names.is_empty() => {}
            Outcome::Succeeded => parts.push(part),
            _ => parts.push(format!("{part} ({})", names.join(", "))),
        }
    }
    format!("{}: {}.", count(results.len(), "seed"), parts.join(", "))
}
