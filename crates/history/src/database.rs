//! The file: format version 1. Times are milliseconds since 1970.

use std::{
    fs::{DirBuilder, File, OpenOptions},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode, OpenFlags};

const NAME: &str = "history.db";
const FORMAT: i64 = 1;
pub const PAGE_BYTES: u64 = 4096;
/// The part of `objects` that holds the seeds themselves, each as the JSON of its `SeedRecord`.
pub const SEEDS: i64 = 0;

const SCHEMA: &str = "
    -- A time in which nothing was missed. Pruning moves the start of the first.
    CREATE TABLE runs (id INTEGER PRIMARY KEY, began INTEGER NOT NULL, ended INTEGER NOT NULL);
    -- One watch of one seed. `version` is where it can go on, and `seen` when it was last known to be live.
    CREATE TABLE parts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, seed TEXT NOT NULL, resource TEXT NOT NULL, api_version TEXT NOT NULL,
        namespace TEXT NOT NULL, origin INTEGER NOT NULL, began INTEGER NOT NULL, ended INTEGER, version TEXT,
        seen INTEGER NOT NULL);
    CREATE INDEX parts_by_resource ON parts (resource, seed);
    CREATE INDEX parts_by_seed ON parts (seed);
    -- The columns of a part's rows from a time on, as JSON.
    CREATE TABLE headings (part INTEGER NOT NULL, time INTEGER NOT NULL, json TEXT NOT NULL, PRIMARY KEY (part, time));
    CREATE TABLE objects (
        id INTEGER PRIMARY KEY AUTOINCREMENT, part INTEGER NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL,
        UNIQUE (part, namespace, name));
    -- `content` is zstd: NULL for a deletion, whole at depth 0, and else against the object's state before.
    -- `role` is a `Role`, and `checksum` the low half of the content's XXH3.
    CREATE TABLE changes (
        id INTEGER PRIMARY KEY, object INTEGER NOT NULL, time INTEGER NOT NULL, not_before INTEGER, role INTEGER NOT NULL,
        version INTEGER NOT NULL, depth INTEGER NOT NULL, checksum INTEGER NOT NULL, content BLOB);
    CREATE INDEX changes_by_object ON changes (object, time);
";

/// What a row of `changes` is.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The state that a part began with, which is no change.
    Baseline = 0,
    /// Of the status, or the coming and going of what a controller makes.
    Derived = 1,
    Intended = 2,
}

/// What SQLite has not noticed, or cannot.
#[derive(Debug)]
pub struct Damaged;

impl std::fmt::Display for Damaged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the history is damaged")
    }
}

impl std::error::Error for Damaged {}

pub fn code_of(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref::<rusqlite::Error>()?.sqlite_error_code()
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    error.is::<Damaged>()
        || matches!(
            code_of(error),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        )
}

/// The one writer holds this.
pub fn lock(folder: &Path) -> anyhow::Result<File> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let file = made.and_then(|()| private_file(&folder.join("lock")));
    let file = file.with_context(|| format!("cannot write to {}", folder.display()))?;
    ensure!(
        file.try_lock().is_ok(),
        "another seedlet records to {}",
        folder.display()
    );
    Ok(file)
}

fn private_file(path: &Path) -> std::io::Result<File> {
    OpenOptions::new().create(true).append(true).mode(0o600).open(path)
}

/// `log_bytes` is for the write-ahead log, and `file_bytes` for the rest.
pub fn open_for_writing(folder: &Path, file_bytes: u64, log_bytes: u64) -> anyhow::Result<Connection> {
    let path = folder.join(NAME);
    // SQLite gives its other files the mode of this one. Closing it later would drop the locks of our readers.
    if !path.exists() {
        private_file(&path)?;
    }
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    connection.set_prepared_statement_cache_capacity(32);
    if format_of(&connection)? == 0 {
        connection.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
             BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"
        ))?;
    }
    connection.execute_batch(&format!(
        "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -8192; PRAGMA max_page_count = {};
         PRAGMA wal_autocheckpoint = {}; PRAGMA journal_size_limit = {};",
        file_bytes / PAGE_BYTES,
        log_bytes / PAGE_BYTES / 2,
        log_bytes / 2,
    ))?;
    Ok(connection)
}

/// None while there is no history. What is read through it is of one moment.
pub fn open_for_reading(folder: &Path) -> anyhow::Result<Option<Connection>> {
    let path = folder.join(NAME);
    if !path.exists() {
        return Ok(None);
    }
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    connection.execute_batch("BEGIN")?;
    Ok((format_of(&connection)? != 0).then_some(connection))
}

fn format_of(connection: &Connection) -> anyhow::Result<i64> {
    let format = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(
        format <= FORMAT,
        "the history has the format {format}, which needs a newer seedlet"
    );
    Ok(format)
}

fn files(folder: &Path, name: &str) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|end| folder.join(format!("{name}{end}")))
}

pub fn bytes(folder: &Path) -> u64 {
    files(folder, NAME)
        .iter()
        .filter_map(|path| path.metadata().ok())
        .map(|file| file.len())
        .sum()
}

/// Returns the new name.
pub fn set_aside(folder: &Path) -> std::io::Result<String> {
    let name = format!("damaged-{}.db", Timestamp::now().strftime("%Y%m%dT%H%M%S%.3f"));
    for (from, to) in files(folder, NAME)
        .iter()
        .zip(files(folder, &name))
        .filter(|(from, _)| from.exists())
    {
        std::fs::rename(from, to)?;
    }
    Ok(name)
}

pub fn timestamp(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}
