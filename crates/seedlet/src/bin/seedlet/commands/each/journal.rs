//! What has been done, as lines of JSON in format version 1. Each is on the disk before the next step.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{File, OpenOptions},
    io::{Read, Write as _},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;
use seedlet::programs::writes::{Target, Write};
use seedlet_questions::problems::Sighting;
use serde::{Deserialize, Serialize};

use super::{fingerprint::Fingerprint, plan::Plan};
use crate::config::ConfigError;

const FORMAT: u32 = 1;
const BEGINNING: &str = r#"{"seedlet_journal":"#;

#[derive(Serialize, Deserialize)]
pub struct Header {
    seedlet_journal: u32,
    #[serde(flatten)]
    pub fingerprint: Fingerprint,
    #[serde(flatten)]
    pub plan: Plan,
}

#[derive(Serialize, Deserialize)]
struct Line {
    time: Timestamp,
    seed: String,
    #[serde(flatten)]
    event: Event,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// Before its first start.
    Examined {
        problems: Vec<Sighting>,
    },
    Started,
    /// Once before it is sent, and once with its answer.
    Write(Write),
    Succeeded,
    Failed {
        exit_code: Option<u8>,
    },
    /// A person has said that it succeeded.
    AssumedDone,
    PassedTheGate,
    /// With the versions of what it has written, by path.
    GateClosed {
        versions: BTreeMap<String, String>,
    },
}

/// What the events of one seed come to.
#[derive(Clone, Default)]
pub struct Progress {
    pub stage: Stage,
    pub problems_before: Option<Vec<Sighting>>,
    pub writes: Vec<Write>,
    /// Set while its gate is closed.
    pub versions: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Pending,
    /// In a journal that is opened, this is an unknown outcome.
    Started,
    Failed,
    Succeeded,
    Passed,
}

/// Without a file, it lasts for this run.
#[derive(Default)]
pub struct Journal {
    /// None after a failure, too.
    file: Mutex<Option<Locked>>,
    has_a_file: bool,
    seeds: Mutex<BTreeMap<String, Progress>>,
}

/// A file that no other seedlet may use meanwhile.
struct Locked(File);

impl Locked {
    fn new(file: File) -> anyhow::Result<Self> {
        ensure!(file.try_lock().is_ok(), "another seedlet is using it");
        Ok(Self(file))
    }
}

impl Drop for Locked {
    /// Closing is not enough, since a child process shares the lock until it has started its program.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Progress {
    fn take_in(&mut self, event: Event) {
        if matches!(event, Event::Started | Event::AssumedDone | Event::PassedTheGate) {
            self.versions = None;
        }
        match event {
            Event::GateClosed { versions } => self.versions = Some(versions),
            Event::Examined { problems } => self.problems_before = Some(problems),
            Event::Started => self.stage = Stage::Started,
            Event::Succeeded | Event::AssumedDone => self.stage = Stage::Succeeded,
            Event::Failed { .. } => self.stage = Stage::Failed,
            Event::PassedTheGate => self.stage = Stage::Passed,
            Event::Write(write) => {
                let is_answered =
                    |sent: &Write| sent.code.is_none() && (&sent.method, &sent.path) == (&write.method, &write.path);
                match self
                    .writes
                    .iter()
                    .rposition(is_answered)
                    .filter(|_| write.code.is_some())
                {
                    Some(place) => self.writes[place] = write,
                    None => self.writes.push(write),
                }
            }
        }
    }

    /// The objects of its writes.
    pub fn written(&self) -> BTreeSet<Target> {
        self.effective_writes().filter_map(Write::object).collect()
    }

    /// Those that the server has not refused.
    pub fn effective_writes(&self) -> impl Iterator<Item = &Write> {
        self.writes.iter().filter(|write| !matches!(write.code, Some(400..500)))
    }
}

impl Journal {
    /// Also returns its header, unless it is new.
    pub fn open(path: &Path) -> anyhow::Result<(Self, Option<Header>)> {
        Self::open_file(path).with_context(|| format!("the journal {}", path.display()))
    }

    fn open_file(path: &Path) -> anyhow::Result<(Self, Option<Header>)> {
        let file = OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)?;
        ensure!(file.metadata()?.is_file(), ConfigError("it is no plain file".into()));
        let locked = Locked::new(file)?;
        let mut file = &locked.0;
        File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(&bytes);
        let is_ours = text.starts_with(BEGINNING) || BEGINNING.starts_with(&*text);
        ensure!(is_ours, ConfigError("this file is not a journal of seedlet".into()));

        // A crash can leave half a line, whose step was then not taken.
        let last = bytes.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        let is_torn = !last.is_empty()
            && serde_json::from_slice::<serde::de::IgnoredAny>(last).is_err_and(|error| error.is_eof());
        let whole = if is_torn {
            text.rsplit_once('\n').map_or("", |(whole, _)| whole)
        } else {
            &text
        };
        let mut lines = whole.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
        let header = lines.next().map(|(line, _)| read_header(line)).transpose()?;
        let mut seeds = BTreeMap::<_, Progress>::new();
        for (line, number) in lines {
            let Ok(Line { seed, event, .. }) = serde_json::from_str(line) else {
                bail!("line {number} is damaged, so what has been done is not known");
            };
            seeds.entry(seed).or_default().take_in(event);
        }
        if is_torn {
            file.set_len((bytes.len() - last.len()) as u64)?;
        } else if !last.is_empty() {
            file.write_all(b"\n")?;
        }
        let journal = Self {
            file: Some(locked).into(),
            has_a_file: true,
            seeds: seeds.into(),
        };
        Ok((journal, header))
    }

    pub fn begin(&self, fingerprint: Fingerprint, plan: Plan) -> anyhow::Result<()> {
        self.append(&Header {
            seedlet_journal: FORMAT,
            fingerprint,
            plan,
        })
    }

    /// Blocks.
    pub fn record(&self, seed: &str, event: Event) -> anyhow::Result<()> {
        let line = Line {
            time: Timestamp::now(),
            seed: seed.into(),
            event,
        };
        self.append(&line)?;
        self.seeds.lock().entry(line.seed).or_default().take_in(line.event);
        Ok(())
    }

    pub fn progress(&self, seed: &str) -> Progress {
        self.seeds.lock().get(seed).cloned().unwrap_or_default()
    }

    /// After a failure nothing more is written, since half a line may be there.
    fn append(&self, line: &impl Serialize) -> anyhow::Result<()> {
        if !self.has_a_file {
            return Ok(());
        }
        let mut place = self.file.lock();
        let locked = place.take().context("the journal cannot be written")?;
        let mut file = &locked.0;
        let written = file.write_all(format!("{}\n", serde_json::to_string(line)?).as_bytes());
        written
            .and_then(|()| file.sync_data())
            .context("the journal cannot be written")?;
        *place = Some(locked);
        Ok(())
    }
}

fn read_header(line: &str) -> anyhow::Result<Header> {
    let damaged = "line 1 is damaged";
    let header: serde_json::Value = serde_json::from_str(line).ok().context(damaged)?;
    let format = &header["seedlet_journal"];
    ensure!(
        *format == FORMAT,
        "it has the format {format}, which needs a newer seedlet"
    );
    serde_json::from_value(header).ok().context(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cut_at_any_byte_it_opens_and_claims_no_more_than_was_recorded() {
        let whole = include_str!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../compatibility/format-3/cart.journal"
        ));
        let file = tempfile::NamedTempFile::new().unwrap();
        let end_of = |event: &str| whole.find(event).unwrap() + event.len();
        let (started, succeeded) = (end_of(r#""event":"started"}"#), end_of(r#""event":"succeeded"}"#));
        for length in (0..succeeded).step_by(7).chain([started, succeeded]) {
            std::fs::write(file.path(), &whole[..length]).unwrap();
            let stage = Journal::open(file.path()).unwrap().0.progress("a").stage;
            let expected = match length {
                _ if length >= succeeded => Stage::Succeeded,
                _ if length >= started => Stage::Started,
                _ => Stage::Pending,
            };
            assert!(stage == expected, "{length}");
            let left = std::fs::read_to_string(file.path()).unwrap();
            assert!(left.is_empty() || left.ends_with('\n'), "{length}");
        }
    }

    #[test]
    fn the_lock_ends_with_the_journal_though_its_descriptor_was_copied() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (journal, _) = Journal::open(file.path()).unwrap();
        let _of_a_child = journal.file.lock().as_ref().unwrap().0.try_clone().unwrap();
        assert!(Journal::open(file.path()).is_err());
        drop(journal);
        assert!(Journal::open(file.path()).is_ok());
    }

    #[test]
    fn another_file_is_left_as_it_is() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for content in ["kind: Deployment", "{\"seedlet_journal\":1}\r{}\r"] {
            std::fs::write(file.path(), content).unwrap();
            assert!(Journal::open(file.path()).is_err());
            assert_eq!(std::fs::read_to_string(file.path()).unwrap(), content);
        }
    }
}
