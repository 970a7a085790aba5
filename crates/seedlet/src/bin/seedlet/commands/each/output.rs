//! What `seedlet each` prints.

use std::io::{IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle};
use seedlet::{
    programs::{Line, Stream},
    supervisor::SeedHandle,
};
use serde::Serialize;
use serde_json::json;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::{
    cli::Format,
    commands::terminal::{BAD, DOUBTFUL, EscapedJson, GOOD, HEADING, count, paint},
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
    stdout: String,
    stderr: String,
    truncated: bool,
}

pub struct Output {
    format: Format,
    width: usize,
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
            stdout: String::new(),
            stderr: String::new(),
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
        let style = ProgressStyle::with_template("{bar:20} {pos} of {len} seeds done, {elapsed}");
        let progress = ProgressBar::new(seeds.len() as u64).with_style(style.unwrap_or(ProgressStyle::default_bar()));
        progress.enable_steady_tick(std::time::Duration::from_secs(1));
        let (lines, queued) = mpsc::channel(256);
        let bar = progress.clone();
        let printer = tokio::task::spawn_blocking(move || print(queued, &bar, &unread));
        let width = seeds.iter().map(|seed| seed.name().len()).max().unwrap_or(0);
        Self {
            format,
            width,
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
        result.truncated |= kept.len() + text.len() > LARGEST_OUTPUT;
        if !result.truncated {
            kept.push_str(&text);
        }
    }

    pub async fn seed_ended(&self, result: &SeedResult) {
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

    pub async fn finish(self, results: &[SeedResult], problems: &[String]) -> anyhow::Result<()> {
        self.progress.finish_and_clear();
        if self.format == Format::Json {
            let document = json!({"seeds": results, "problems": problems});
            let mut text = Vec::new();
            serde_json::to_writer_pretty(EscapedJson(&mut text), &document)?;
            self.say(Stream::Output, String::from_utf8(text)?).await;
        }
        for problem in problems {
            self.say(Stream::Error, format!("{} {problem}", paint(BAD, "Problem:")))
                .await;
        }
        self.say(Stream::Error, tally(results)).await;
        drop(self.lines);
        Ok(self.printer.await??)
    }

    fn about(&self, seed: &str, text: &str) -> String {
        format!("{} | {text}", paint(HEADING, format!("{seed:0$}", self.width)))
    }

    async fn say(&self, stream: Stream, line: String) {
        // `finish` reports why the printer has stopped.
        let _ = self.lines.send((stream, line)).await;
    }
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
