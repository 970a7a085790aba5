//! Passing on what a plugin says on standard error, such as a device code, under its seed's name.

use std::{io::Write, time::Duration};

use seedlet_text::without_controls;
use tokio::time::Instant;

/// A login address with its parameters is far longer than other text that we show.
const LONGEST_LINE: usize = 4096;
const MOST_LINES: usize = 200;
/// Longer than it takes to notice that a plugin waits for the terminal, so that a prompt shows only in its turn.
const PROMPT_DELAY: Duration = Duration::from_millis(300);

pub struct Messages {
    name: String,
    /// Whether they go to our standard error, rather than to the log.
    prints: bool,
    /// The line that has yet to end, and when it last grew.
    unfinished: Vec<u8>,
    last_heard: Instant,
    last_line: Option<String>,
    lines: usize,
}

impl Messages {
    pub fn new(name: String, prints: bool) -> Self {
        Self {
            name,
            prints,
            unfinished: Vec::new(),
            last_heard: Instant::now(),
            last_line: None,
            lines: 0,
        }
    }

    pub fn take_in(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = LONGEST_LINE - self.unfinished.len();
            self.unfinished.extend(&piece[..piece.len().min(room)]);
            self.last_heard = Instant::now();
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    pub fn end_line(&mut self) {
        self.show_unfinished("\n");
    }

    /// Shows a line that the plugin has left unfinished for a while.
    pub fn show_prompt(&mut self) {
        if self.last_heard.elapsed() >= PROMPT_DELAY {
            self.end_line();
        }
    }

    /// Makes plain which seed is asking, since others may have spoken after it.
    pub fn announce_turn(&mut self) {
        if !self.unfinished.trim_ascii().is_empty() {
            return self.show_unfinished(" ");
        }
        let line = self
            .last_line
            .clone()
            .unwrap_or_else(|| "its login plugin needs the terminal".into());
        self.show(&line, "\n");
    }

    pub fn has_shown_any(&self) -> bool {
        self.lines > 0
    }

    pub fn last_line(&self) -> Option<&str> {
        self.last_line.as_deref()
    }

    fn show_unfinished(&mut self, end: &str) {
        let bytes = anstream::adapter::strip_bytes(&std::mem::take(&mut self.unfinished)).into_vec();
        let line: String = without_controls(String::from_utf8_lossy(&bytes).trim_end()).collect();
        if line.is_empty() {
            return;
        }
        self.lines += 1;
        if self.lines <= MOST_LINES {
            self.show(&line, end);
        }
        self.last_line = Some(line);
    }

    fn show(&self, line: &str, end: &str) {
        if self.prints {
            // There is nowhere to report that this failed.
            let _ = std::io::stderr().write_all(format!("{}: {line}{end}", self.name).as_bytes());
        } else {
            tracing::warn!(seed = self.name, text = line, "the login plugin says");
        }
    }
}
