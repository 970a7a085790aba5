//! Reading kubeconfig files again and again, while editors and login tools rewrite them.

use std::{
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use seedlet_text::describe;
use tokio::time::Instant;

use super::{Kubeconfig, document::Document};

/// Two writes can share a timestamp, so a file this young is read again.
const YOUNG: Duration = Duration::from_secs(3);
/// A tool may delete a file before it writes it anew. One of several that stays away for longer is gone for good.
const LONGEST_ABSENCE: Duration = Duration::from_secs(10);

/// Files that are merged as kubectl merges them. Each keeps its last content while it is empty, broken or missing.
pub struct KubeconfigReader {
    files: Vec<File>,
    merged: Option<Kubeconfig>,
}

struct File {
    path: PathBuf,
    stamp: Option<(SystemTime, u64)>,
    content: Option<Document>,
    state: State,
}

enum State {
    Read,
    Empty,
    Missing { since: Instant, why: String },
    Broken(String),
}

impl KubeconfigReader {
    /// Reads nothing yet.
    pub fn new(paths: &[PathBuf]) -> Self {
        let file = |path: &PathBuf| File {
            path: path.clone(),
            stamp: None,
            content: None,
            state: State::Empty,
        };
        Self {
            files: paths.iter().map(file).collect(),
            merged: None,
        }
    }

    /// Reads the files that have changed. Blocks.
    pub fn refresh(&mut self) {
        let mut has_changed = false;
        for file in &mut self.files {
            has_changed |= file.refresh();
        }
        if self.has_a_readable_file() {
            for file in self.files.iter_mut().filter(|file| file.is_gone_for_good()) {
                has_changed |= file.content.take().is_some();
            }
        }
        // A file that has never parsed may define the names that the others use.
        let is_unknown = |file: &File| file.content.is_none() && matches!(file.state, State::Broken(_));
        if has_changed && !self.files.iter().any(is_unknown) {
            let contents = self.files.iter().filter_map(|file| file.content.clone());
            let merged = contents.reduce(|mut merged, next| {
                merged.append(next);
                merged
            });
            self.merged = merged.map(Kubeconfig);
        }
    }

    /// None until there has been something to read.
    pub fn kubeconfig(&self) -> Option<&Kubeconfig> {
        self.merged.as_ref()
    }

    /// Whether no file is broken, and at least one is more than a memory.
    pub(crate) fn is_current(&self) -> bool {
        self.has_a_readable_file() && !self.files.iter().any(|file| matches!(file.state, State::Broken(_)))
    }

    fn has_a_readable_file(&self) -> bool {
        self.files.iter().any(|file| matches!(file.state, State::Read))
    }

    /// What is wrong with the files. Like kubectl, it passes over those that never had content, if another has.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        let any_has_content = self.files.iter().any(|file| file.content.is_some());
        self.files.iter().filter_map(move |file| match &file.state {
            State::Read => None,
            State::Empty | State::Missing { .. } if any_has_content && file.content.is_none() => None,
            State::Empty => Some(format!("{} is empty", file.path.display())),
            State::Missing { why, .. } | State::Broken(why) => Some(why.clone()),
        })
    }
}

impl File {
    /// Returns whether anything may have changed.
    fn refresh(&mut self) -> bool {
        // A pipe can be read only once.
        let is_a_pipe = self.path.metadata().is_ok_and(|found| found.file_type().is_fifo());
        if is_a_pipe && self.stamp.is_some() {
            return false;
        }
        let stamp = stamp(&self.path);
        let is_young = stamp.is_some_and(|(modified, _)| modified.elapsed().is_ok_and(|age| age < YOUNG));
        let is_settled = matches!(self.state, State::Read | State::Missing { .. });
        if stamp == self.stamp && !is_young && is_settled {
            return false;
        }
        self.stamp = stamp;
        self.state = match Kubeconfig::read_one(&self.path) {
            // A file whose last context was deleted still has its `kind`.
            Ok(Kubeconfig(content)) if content.is_blank => State::Empty,
            Ok(Kubeconfig(content)) => {
                self.content = Some(content);
                State::Read
            }
            Err(error) if stamp.is_none() => State::Missing {
                since: Instant::now(),
                why: describe(&error),
            },
            Err(error) => State::Broken(describe(&error)),
        };
        true
    }

    fn is_gone_for_good(&self) -> bool {
        matches!(self.state, State::Missing { since, .. } if since.elapsed() >= LONGEST_ABSENCE)
    }
}

fn stamp(path: &Path) -> Option<(SystemTime, u64)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}
