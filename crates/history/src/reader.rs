//! Seeds and objects as they were.

use std::path::Path;

use anyhow::ensure;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};
use seedlet_fleet_store::past::{FailureRecord, Recorded, SeedRecord};
use seedlet_watch::{ObjectKey, TableColumn};

use crate::{
    content::{Packer, json_of},
    database::{self, Damaged, SEEDS, timestamp},
};

pub struct Reader {
    pub(crate) database: Connection,
    pub(crate) packer: Packer,
}

/// An object's id, namespace and name.
type Named = (i64, (String, String));

impl Reader {
    /// None while there is no history.
    pub fn open(folder: &Path) -> anyhow::Result<Option<Self>> {
        let reader = |database| Self {
            database,
            packer: Packer::default(),
        };
        Ok(database::open_for_reading(folder)?.map(reader))
    }

    pub fn last(&mut self, seed: &str) -> anyhow::Result<Option<SeedRecord>> {
        let Some(mut record) = self.seed_at(seed, i64::MAX)? else {
            return Ok(None);
        };
        for part in &mut record.parts {
            let sql = "SELECT version, seen FROM parts WHERE id = ? AND ended IS NULL";
            let position: Option<(Option<String>, i64)> = self
                .database
                .query_row(sql, [part.id], |row| row.try_into())
                .optional()?;
            let (version, seen) = position.unwrap_or_default();
            part.version = version;
            part.failure = Some(failure(
                seen,
                "seedlet has restarted, and has yet to resume its watch".into(),
            ));
        }
        Ok(Some(record))
    }

    pub fn seeds_at(&mut self, time: Timestamp) -> anyhow::Result<Vec<SeedRecord>> {
        let time = time.as_millisecond();
        let Some(oldest) = oldest(&self.database)? else {
            return Ok(Vec::new());
        };
        let sql = "SELECT began, ended FROM runs WHERE began <= ? ORDER BY id DESC LIMIT 1";
        let run: Option<(i64, i64)> = self.database.query_row(sql, [time], |row| row.try_into()).optional()?;
        let mut records = Vec::new();
        for (id, _) in objects_of(&self.database, SEEDS, None)? {
            // Before the history there were seeds too, and these are the best guess.
            let Some((mut record, its_run)) = self.record(id, run.map_or(i64::MAX, |_| time))? else {
                continue;
            };
            let its_end: Option<i64> = self
                .database
                .query_row("SELECT ended FROM runs WHERE id = ?", [its_run], |row| row.get(0))
                .optional()?;
            let its_end = its_end.unwrap_or(oldest);
            for part in &mut record.parts {
                if run.is_none() {
                    part.columns = None;
                    part.failure = Some(failure(time, format!("the history begins at {:.0}", timestamp(oldest))));
                } else if its_end <= time {
                    let since = part
                        .failure
                        .as_ref()
                        .map_or(its_end, |earlier| earlier.since.as_millisecond());
                    part.failure = Some(failure(
                        since,
                        format!("nothing was recorded after {:.0}", timestamp(its_end)),
                    ));
                }
            }
            records.push(record);
        }
        Ok(records)
    }

    pub fn objects(
        &mut self,
        part: i64,
        namespace: Option<&str>,
        time: Timestamp,
        take: &mut dyn FnMut(Recorded) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let time = time.as_millisecond();
        ensure!(
            oldest(&self.database)?.is_some_and(|oldest| oldest <= time),
            "that time has just been dropped from the history"
        );
        for (id, (namespace, name)) in objects_of(&self.database, part, namespace)? {
            if let Some((version, content)) = state_at(&self.database, &mut self.packer, id, time)? {
                let key = ObjectKey::new(namespace, name);
                take(Recorded {
                    key,
                    version,
                    content: String::from_utf8(content).map_err(|_| Damaged)?,
                })?;
            }
        }
        Ok(())
    }

    pub(crate) fn seed_id(&self, seed: &str) -> anyhow::Result<Option<i64>> {
        let mut select = self
            .database
            .prepare_cached("SELECT id FROM objects WHERE part = ? AND namespace = '' AND name = ?")?;
        Ok(select.query_row(params![SEEDS, seed], |row| row.get(0)).optional()?)
    }

    fn seed_at(&mut self, seed: &str, time: i64) -> anyhow::Result<Option<SeedRecord>> {
        let Some(id) = self.seed_id(seed)? else { return Ok(None) };
        Ok(self.record(id, time)?.map(|(record, _)| record))
    }

    /// With the run in which it was written.
    pub(crate) fn record(&mut self, id: i64, time: i64) -> anyhow::Result<Option<(SeedRecord, i64)>> {
        let Some((_, content)) = state_at(&self.database, &mut self.packer, id, time)? else {
            return Ok(None);
        };
        let json = json_of(&content);
        let run = serde_json::from_slice(&content[json.len()..])?;
        let mut record: SeedRecord = serde_json::from_str(json)?;
        for part in &mut record.parts {
            let json = part
                .id
                .map(|id| headings(&self.database, id, time))
                .transpose()?
                .flatten();
            part.columns = json
                .map(|json| serde_json::from_str::<Vec<TableColumn>>(&json))
                .transpose()?
                .map(Into::into);
        }
        Ok(Some((record, run)))
    }
}

fn failure(since: i64, reason: String) -> FailureRecord {
    FailureRecord {
        since: timestamp(since),
        reason,
        code: None,
    }
}

/// The earliest time that can be read.
pub fn oldest(database: &Connection) -> rusqlite::Result<Option<i64>> {
    database
        .prepare_cached("SELECT min(began) FROM runs")?
        .query_row([], |row| row.get(0))
}

pub fn headings(database: &Connection, part: i64, time: i64) -> rusqlite::Result<Option<String>> {
    let mut select =
        database.prepare_cached("SELECT json FROM headings WHERE part = ? AND time <= ? ORDER BY time DESC LIMIT 1")?;
    select.query_row([part, time], |row| row.get(0)).optional()
}

/// All that it has ever had.
fn objects_of(database: &Connection, part: i64, namespace: Option<&str>) -> rusqlite::Result<Vec<Named>> {
    let (first, last) = namespace.map_or(("", "\u{10ffff}"), |only| (only, only));
    let mut select = database
        .prepare_cached("SELECT id, namespace, name FROM objects WHERE part = ? AND namespace BETWEEN ? AND ?")?;
    select
        .query_map(params![part, first, last], |row| {
            Ok((row.get(0)?, (row.get(1)?, row.get(2)?)))
        })?
        .collect()
}

/// Those that are not deleted.
pub fn present_objects(database: &Connection, part: i64) -> rusqlite::Result<Vec<Named>> {
    let mut present = Vec::new();
    for object in objects_of(database, part, None)? {
        present.extend(latest(database, object.0)?.map(|_| object));
    }
    Ok(present)
}

/// The depth and checksum of its last state. None if it is deleted.
pub fn latest(database: &Connection, object: i64) -> rusqlite::Result<Option<(i64, i32)>> {
    let sql =
        "SELECT depth, checksum, content IS NULL FROM changes WHERE object = ? ORDER BY time DESC, id DESC LIMIT 1";
    let row: Option<(i64, i32, bool)> = database
        .prepare_cached(sql)?
        .query_row([object], |row| row.try_into())
        .optional()?;
    Ok(row
        .filter(|(.., is_deleted)| !is_deleted)
        .map(|(depth, checksum, _)| (depth, checksum)))
}

/// Its version and content. None if it did not exist then.
pub fn state_at(
    database: &Connection,
    packer: &mut Packer,
    object: i64,
    time: i64,
) -> anyhow::Result<Option<(u64, Vec<u8>)>> {
    state_up_to(database, packer, object, (time, i64::MAX))
}

/// The same, up to a time and a row.
pub fn state_up_to(
    database: &Connection,
    packer: &mut Packer,
    object: i64,
    (time, row): (i64, i64),
) -> anyhow::Result<Option<(u64, Vec<u8>)>> {
    let sql = "SELECT version, depth, checksum, content FROM changes WHERE object = ? AND time <= ? AND id <= ? ORDER BY time DESC, id DESC";
    let mut select = database.prepare_cached(sql)?;
    let mut chain = Vec::new();
    for row in select.query_map([object, time, row], |row| row.try_into())? {
        let (version, depth, checksum, content): (i64, i64, i32, Option<Vec<u8>>) = row?;
        let Some(content) = content else { break };
        chain.push((version, checksum, content));
        if depth == 0 {
            break;
        }
    }
    let mut state = Vec::new();
    for (_, checksum, packed) in chain.iter().rev() {
        state = packer.unpack(packed, &state, *checksum)?;
    }
    Ok(chain.first().map(|(version, ..)| (version.cast_unsigned(), state)))
}
