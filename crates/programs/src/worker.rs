//! A program as a worker.

use std::{collections::VecDeque, process::ExitStatus, time::Duration};

use anyhow::bail;
use futures::StreamExt;
use seedlet_pacing::Throttle;
use seedlet_supervisor::{
    Context, RunAgain, Seed, Worker,
    status::{Mode, Report},
};
use seedlet_text::printable;
use tokio::time::timeout;
use wildmatch::WildMatch;

use crate::{
    Launcher, Program, Restart,
    environment::Inherit,
    launcher::Launch,
    lines::{Line, Lines},
    proxy::{Rights, Route},
};

/// What is beyond this in a line is not logged.
const LONGEST_LINE: u64 = 4 << 10;
const LINES_A_SECOND: u32 = 1000;
const KEPT_LINES: usize = 10;
/// How long we read on after its end, if something that it started has left its group and holds the pipes.
const LINGER: Duration = Duration::from_millis(200);

/// Keeps one process of a [`Program`] running for each seed.
pub struct ProgramWorker {
    name: &'static str,
    program: Program,
    launcher: Launcher,
}

impl Worker for ProgramWorker {
    fn name(&self) -> &'static str {
        self.name
    }

    fn writes(&self) -> bool {
        self.program.writes
    }

    fn cleans_up(&self, _: &seedlet_supervisor::Seed) -> bool {
        false
    }

    fn applies_to(&self, seed: &Seed) -> bool {
        let patterns = &self.program.seeds;
        patterns.is_empty()
            || patterns
                .iter()
                .any(|pattern| WildMatch::new(pattern).matches(seed.name()))
    }

    async fn run(&self, context: Context) -> anyhow::Result<()> {
        let turn = context.token().run_until_cancelled(self.launcher.wait_for_a_turn());
        if turn.await.is_some() {
            self.run_once(&context).await?;
        }
        if self.program.restart == Restart::Always {
            return Err(RunAgain.into());
        }
        Ok(())
    }
}

impl ProgramWorker {
    /// Make one for each program, when the process starts.
    pub fn new(program: Program, launcher: &Launcher) -> Self {
        Self {
            name: program.name.clone().leak(),
            program,
            launcher: launcher.clone(),
        }
    }

    /// Fails if the program does.
    async fn run_once(&self, context: &Context) -> anyhow::Result<()> {
        let rights = Box::new(ProgramRights {
            context: context.clone(),
            writes: self.program.writes,
        });
        let launch = Launch {
            command: &self.program.command,
            env: &self.program.env,
            inherit: Inherit::Harmless,
            route: Route {
                seed: context.seed().name().into(),
                client: context.client(),
                rights,
            },
            stdin: std::process::Stdio::null(),
            longest_line: LONGEST_LINE,
        };
        context.report_program(|_| {});
        let (mut process, mut lines) = self.launcher.start(launch).await?;
        let _shows_its_process = Running::announce(context, process.id(), self.program.writes);

        let mut log = Log::new(self.name, process.token());
        let ending = async {
            tokio::select! {
                status = process.wait() => return status.map(Some),
                () = context.cancelled() => {}
            }
            process.stop().await.map(|_| None)
        };
        let status: Option<ExitStatus> = tokio::select! {
            status = ending => status?,
            never = async { log.copy(&mut lines).await; std::future::pending().await } => never,
        };
        // Either way there is no more to read.
        let _ = timeout(LINGER, log.copy(&mut lines)).await;

        match status {
            Some(status) if !status.success() => {
                let last = log.last.back().map(|line| format!(": {line}")).unwrap_or_default();
                context.report_program(|program| program.last_lines = log.last.into());
                bail!("it ended with {status}{last}")
            }
            _ => Ok(()),
        }
    }
}

/// Keeps a process id in the status until it is dropped.
struct Running<'a>(&'a Context);

impl<'a> Running<'a> {
    fn announce(context: &'a Context, id: u32, writes: bool) -> Self {
        tracing::info!(pid = id, "program started");
        context.report_program(|program| program.pid = Some(id));
        let mut report = Report::default();
        report.settled = true;
        report.mode = writes.then(|| {
            if context.may_write() {
                Mode::Write
            } else {
                Mode::Observe
            }
        });
        context.report(report);
        Self(context)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.report_program(|program| program.pid = None);
    }
}

struct ProgramRights {
    context: Context,
    writes: bool,
}

impl Rights for ProgramRights {
    fn refusal(&self) -> Option<&'static str> {
        let why = match (self.writes, self.context.may_write()) {
            (true, true) => return None,
            (true, false) => "seedlet runs with read_only, or does not hold its Lease",
            (false, _) => "this program is read-only; set writes = true to let it write",
        };
        self.context.report_program(|program| program.refused_writes += 1);
        Some(why)
    }
}

/// Copies a program's output to our log, within bounds.
struct Log {
    program: &'static str,
    token: String,
    last: VecDeque<String>,
    /// Whether the last piece of each stream lacked its line's end.
    is_within_a_line: [bool; 2],
    lines: Throttle,
    complaints: Throttle,
}

impl Log {
    fn new(program: &'static str, token: &str) -> Self {
        Self {
            program,
            token: token.into(),
            last: VecDeque::new(),
            is_within_a_line: [false; 2],
            lines: Throttle::new(LINES_A_SECOND, LINES_A_SECOND),
            complaints: Throttle::new(1, 1),
        }
    }

    async fn copy(&mut self, lines: &mut Lines) {
        while let Some(line) = lines.next().await {
            self.take_in(&line);
            tokio::task::coop::consume_budget().await;
        }
    }

    fn take_in(&mut self, line: &Line) {
        let is_within_a_line = &mut self.is_within_a_line[line.stream as usize];
        let is_a_rest = *is_within_a_line;
        *is_within_a_line = !line.bytes.ends_with(b"\n");
        if is_a_rest {
            return;
        }
        let text = printable(&String::from_utf8_lossy(&line.bytes).replace(&self.token, "[token]"));
        if text.is_empty() {
            return;
        }
        let program = self.program;
        if self.lines.try_turn() {
            tracing::info!(program, "{text}");
        } else if self.complaints.try_turn() {
            tracing::warn!(
                program,
                "it prints over {LINES_A_SECOND} lines a second, and the rest are not logged"
            );
        }
        if self.last.len() == KEPT_LINES {
            self.last.pop_front();
        }
        self.last.push_back(text);
    }
}
