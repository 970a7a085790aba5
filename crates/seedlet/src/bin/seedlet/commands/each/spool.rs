//! What the commands print, kept in one unnamed file until the JSON is written, so that memory stays bounded.

use std::{fmt, fs::File, io, ops::Range, os::unix::fs::FileExt};

use anyhow::Context;
use parking_lot::Mutex;
use serde::{Serialize, Serializer};

const CHUNK: usize = 64 << 10;
/// An output up to this size stays in memory, so most runs need no file.
const SMALL: usize = 4 << 10;

#[derive(Default)]
pub struct Spool(Mutex<State>);

#[derive(Default)]
struct State {
    file: Option<File>,
    length: u64,
    failure: Option<io::Error>,
}

/// One stream of one seed.
#[derive(Default)]
pub struct Text {
    /// Each is whole characters.
    chunks: Vec<Range<u64>>,
    tail: String,
    pub length: usize,
}

/// Serializes as one string.
pub struct Spooled<'a>(pub &'a Spool, pub &'a Text);

impl Spool {
    /// Returns whether the text is still whole.
    pub fn append(&self, text: &mut Text, more: &str) -> bool {
        text.length += more.len();
        text.tail.push_str(more);
        text.tail.len() < CHUNK || self.put_away(text)
    }

    /// For when no more will come. Returns whether the text is whole.
    pub fn close(&self, text: &mut Text) -> bool {
        text.tail.len() <= SMALL || self.put_away(text)
    }

    /// Fails if some text could not be kept, or read back.
    pub fn check(&self) -> anyhow::Result<()> {
        let outcome = self.0.lock().failure.take().map_or(Ok(()), Err);
        outcome.with_context(|| {
            format!(
                "cannot keep the output in {}; set TMPDIR",
                std::env::temp_dir().display()
            )
        })
    }

    fn put_away(&self, text: &mut Text) -> bool {
        let mut state = self.0.lock();
        match state.write(&std::mem::take(&mut text.tail)) {
            Ok(chunk) => text.chunks.push(chunk),
            Err(error) => state.failure = Some(error),
        }
        state.failure.is_none()
    }
}

impl State {
    fn file(&mut self) -> io::Result<&File> {
        match &mut self.file {
            Some(file) => Ok(file),
            none => Ok(none.insert(tempfile::tempfile()?)),
        }
    }

    fn write(&mut self, text: &str) -> io::Result<Range<u64>> {
        let start = self.length;
        self.file()?.write_all_at(text.as_bytes(), start)?;
        self.length += text.len() as u64;
        Ok(start..self.length)
    }

    fn read(&mut self, chunk: &Range<u64>) -> io::Result<String> {
        let mut bytes = vec![0; usize::try_from(chunk.end - chunk.start).map_err(io::Error::other)?];
        self.file()?.read_exact_at(&mut bytes, chunk.start)?;
        String::from_utf8(bytes).map_err(io::Error::other)
    }
}

impl fmt::Display for Spooled<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(spool, text) = self;
        let mut state = spool.0.lock();
        for chunk in &text.chunks {
            match state.read(chunk) {
                Ok(chunk) => f.write_str(&chunk)?,
                Err(error) => state.failure = Some(error),
            }
        }
        f.write_str(&text.tail)
    }
}

impl Serialize for Spooled<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
