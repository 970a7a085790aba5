//! Dropping the oldest. An object keeps its states from the last whole one before the oldest readable time.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::params;

use crate::{database::PAGE_BYTES, reader, writer::Writer};

/// In percent of the file's limit. The rest is for the next batch, and for the pruning itself.
const FULL: u64 = 85;

impl Writer {
    /// Drops what is too old, and then the oldest until there is room. After a failure, a quarter more.
    pub fn make_room(&mut self, has_failed: bool) -> anyhow::Result<()> {
        let oldest_to_keep = Timestamp::now().checked_sub(self.settings.keep.min(Duration::from_secs(1 << 34)))?;
        while self.prune(oldest_to_keep.as_millisecond())? {}
        let mut room = self.file_bytes / 100 * FULL;
        // The limit may be the disk's, and the file reuses what it has.
        if has_failed && self.pragma("freelist_count")? == 0 && self.is_the_disk_full() {
            room = room.min(self.used_bytes()? / 4 * 3);
        }
        while self.used_bytes()? > room && self.prune(self.end_of_what_is_complete()?)? {}
        // The limit has been lowered.
        if self.pragma("page_count")? * PAGE_BYTES > self.file_bytes {
            self.database.execute_batch("PRAGMA incremental_vacuum")?;
        }
        Ok(())
    }

    fn is_the_disk_full(&self) -> bool {
        let probe = self.settings.path.join("probe");
        let outcome = std::fs::write(&probe, vec![0; 1 << 20]);
        // It may not have been made.
        let _ = std::fs::remove_file(probe);
        outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::StorageFull)
    }

    fn pragma(&self, name: &str) -> anyhow::Result<u64> {
        Ok(self
            .database
            .pragma_query_value(None, name, |row| row.get::<_, i64>(0))?
            .unsigned_abs())
    }

    fn used_bytes(&self) -> anyhow::Result<u64> {
        Ok((self.pragma("page_count")? - self.pragma("freelist_count")?) * PAGE_BYTES)
    }

    fn end_of_what_is_complete(&self) -> anyhow::Result<i64> {
        Ok(self
            .database
            .query_row("SELECT coalesce(max(ended), 0) FROM runs", [], |row| row.get(0))?)
    }

    /// Moves the oldest readable time on, by one batch of rows and no further than `limit`. Returns whether it could.
    fn prune(&mut self, limit: i64) -> anyhow::Result<bool> {
        let Some(oldest) = reader::oldest(&self.database)?.filter(|oldest| *oldest < limit) else {
            return Ok(false);
        };
        let sql = "SELECT id, object, time, depth = 0, content IS NULL FROM changes WHERE id > ? ORDER BY id LIMIT ?";
        let mut select = self.database.prepare_cached(sql)?;
        let rows = select.query_map(params![self.pruned, i64::try_from(self.batch_size())?], |row| {
            row.try_into()
        })?;
        let is_old = |row: &rusqlite::Result<(i64, i64, i64, bool, bool)>| {
            !row.as_ref().is_ok_and(|(_, _, time, ..)| *time > limit)
        };
        let rows = rows.take_while(is_old).collect::<Result<Vec<_>, _>>()?;
        let horizon = rows.last().map_or(limit, |(_, _, time, ..)| oldest.max(*time));

        let transaction = self.database.unchecked_transaction()?;
        for (id, object, _, _, is_a_deletion) in rows.iter().filter(|(_, _, _, is_whole, _)| *is_whole) {
            let last = id - i64::from(!is_a_deletion);
            transaction
                .prepare_cached("DELETE FROM changes WHERE object = ? AND id <= ?")?
                .execute([*object, last])?;
            let unless_in_use =
                "DELETE FROM objects WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM changes WHERE object = ?1)";
            transaction.prepare_cached(unless_in_use)?.execute([object])?;
        }
        let ended = "(SELECT id FROM parts WHERE ended <= ?1)";
        for sql in [
            &format!("DELETE FROM changes WHERE object IN (SELECT id FROM objects WHERE part IN {ended})"),
            &format!("DELETE FROM objects WHERE part IN {ended}"),
            &format!("DELETE FROM headings WHERE part IN {ended}"),
            "DELETE FROM parts WHERE ended <= ?1",
            // The last one says up to when the parts' states hold.
            "DELETE FROM runs WHERE ended < ?1 AND id < (SELECT max(id) FROM runs)",
            "UPDATE runs SET began = ?1 WHERE began < ?1",
        ] {
            transaction.prepare_cached(sql)?.execute([horizon])?;
        }
        transaction.commit()?;
        self.pruned = rows.last().map_or(self.pruned, |(id, ..)| *id);
        Ok(!rows.is_empty())
    }
}
