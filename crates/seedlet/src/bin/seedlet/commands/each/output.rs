//! What `seedlet each` prints.

use std::io::{IsTerminal, Write};

use indicatif::ProgressBar;
use seedlet::{
    client_map::printable,
    programs::{Line, Stream},
    supervisor::SeedHandle,
};
use serde::Serialize;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::{
    preview::{self, Change},
    result::{Outcome, SeedResult, tally, who_was_changed},
    spool::{Spool, Spooled},
};
use crate::{
    cli::Format,
    commands::terminal::{self, BAD, DOUBTFUL, HEADING, paint},
};

/// What is kept of each stream of each seed, for JSON.
const LARGEST_OUTPUT: usize = 64 << 20;

#[derive(Serialize)]
struct Document<'a> {
    seeds: Vec<WithOutput<'a>>,
    problems: &'a [String],
    /// Of a dry run.
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<&'a [Change]>,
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
        self.explain(result).await;
    }

    /// Says why a seed has not simply succeeded.
    pub async fn explain(&self, result: &SeedResult) {
        let what = match result.outcome {
            Outcome::Succeeded => "succeeded".into(),
            Outcome::Failed => paint(BAD, "failed:"),
            Outcome::Unhealthy => paint(BAD, "the gate is closed:"),
            Outcome::Unknown => paint(BAD, "unknown:"),
            Outcome::NotReached => paint(BAD, "not reached:"),
            Outcome::Skipped => paint(DOUBTFUL, "skipped:"),
        };
        let Some(reason) = result.reason.as_ref().filter(|_| self.format == Format::Text) else {
            return;
        };
        self.tell(self.about(&result.seed, &format!("{what} {reason}"))).await;
        for problem in &result.new_problems {
            let place = format!("{} in {}", problem.owner, problem.namespace);
            let line = format!(
                "{}  {}: {}",
                problem.cause.title(),
                place.trim_end_matches(" in "),
                problem.reason
            );
            self.tell(self.about(&result.seed, &format!("  {}", printable(&line))))
                .await;
        }
    }

    pub async fn tell(&self, line: String) {
        self.say(Stream::Error, line).await;
    }

    pub async fn finish(
        mut self,
        mut results: Vec<SeedResult>,
        problems: Vec<String>,
        is_a_dry_run: bool,
    ) -> anyhow::Result<()> {
        let previews = results
            .iter_mut()
            .flat_map(|result| std::mem::take(&mut result.preview));
        let changes = is_a_dry_run.then(|| preview::group(previews.collect()));
        self.progress.finish_and_clear();
        let mut last_lines = Vec::from_iter(
            problems
                .iter()
                .map(|problem| format!("{} {problem}", paint(BAD, "Problem:"))),
        );
        last_lines.extend(who_was_changed(&results));
        last_lines.push(tally(&results));
        let mut written = Ok(());
        if self.format == Format::Json {
            let spool = std::mem::take(&mut self.spool);
            written = tokio::task::spawn_blocking(move || print_json(&results, &problems, changes.as_deref(), &spool))
                .await?;
        } else if let Some(changes) = changes {
            let mut text = Vec::new();
            preview::write_text(&mut text, &changes)?;
            self.say(Stream::Output, String::from_utf8(text)?.trim_end().into())
                .await;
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
fn print_json(
    results: &[SeedResult],
    problems: &[String],
    changes: Option<&[Change]>,
    spool: &Spool,
) -> anyhow::Result<()> {
    let seeds = results.iter().map(|result| WithOutput {
        result,
        stdout: Spooled(spool, &result.stdout),
        stderr: Spooled(spool, &result.stderr),
    });
    let seeds = seeds.collect();
    let mut out = terminal::stdout();
    terminal::json(
        &mut out,
        &Document {
            seeds,
            problems,
            changes,
        },
    )?;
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
