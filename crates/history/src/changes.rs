//! What changed in a time, and how much of that time was recorded.

use std::collections::BTreeMap;

use rusqlite::params;
use seedlet_fleet_store::past::{ChangePage, ChangeQuery, RecordedChange, RecordedSpan};
use serde_json::value::RawValue;

use crate::{
    content::json_of,
    database::{Role, timestamp},
    reader::{self, Reader},
};

const PAGE_BYTES: usize = 4 << 20;

impl Reader {
    /// In the order of the objects' ids. A page ends at an object and a row.
    pub fn changes(&mut self, query: &ChangeQuery) -> anyhow::Result<ChangePage> {
        let oldest = reader::oldest(&self.database)?.unwrap_or(i64::MAX);
        let (since, until) = (query.since.as_millisecond(), query.until.as_millisecond());
        let mut page = ChangePage {
            seeds: self.spans(query, oldest)?,
            ..ChangePage::default()
        };
        let (first, last) = query
            .namespace
            .as_deref()
            .map_or(("", "\u{10ffff}"), |only| (only, only));
        let (object, row) = query.after.unwrap_or_default();
        let least_role = if query.with_derived {
            Role::Derived
        } else {
            Role::Intended
        };
        let mut select = self.database.prepare(
            "SELECT parts.seed, objects.id, changes.id, time, not_before
             FROM parts CROSS JOIN objects ON objects.part = parts.id CROSS JOIN changes ON changes.object = objects.id
             WHERE resource = ?1 AND objects.namespace BETWEEN ?2 AND ?3 AND coalesce(?4, name) = name
               AND objects.id >= ?8 AND (objects.id, changes.id) > (?8, ?9) AND time BETWEEN ?5 AND ?6 AND role >= ?7
             ORDER BY objects.id, changes.id LIMIT 10000",
        )?;
        let values = params![
            query.resource,
            first,
            last,
            query.name,
            since.max(oldest.saturating_add(1)),
            until,
            least_role as u8,
            object,
            row
        ];
        let rows: Vec<(String, i64, i64, i64, Option<i64>)> = select
            .query_map(values, |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        let mut bytes = 0;
        for (seed, object, row, time, not_before) in rows {
            let mut state = |row| {
                let state = reader::state_up_to(&self.database, &mut self.packer, object, (time, row))?;
                let json = state.map(|(_, content)| json_of(&content).to_owned());
                bytes += json.as_ref().map_or(0, String::len);
                anyhow::Ok(json.map(RawValue::from_string).transpose()?)
            };
            let (old, new) = (state(row - 1)?, state(row)?);
            page.changes.push(RecordedChange {
                seed,
                time: timestamp(time),
                not_before: not_before.map(timestamp),
                old,
                new,
            });
            if bytes >= PAGE_BYTES || page.changes.len() == 10_000 {
                page.next = Some((object, row));
                break;
            }
        }
        Ok(page)
    }

    fn spans(&mut self, query: &ChangeQuery, oldest: i64) -> anyhow::Result<Vec<RecordedSpan>> {
        let (since, until) = (query.since.as_millisecond(), query.until.as_millisecond());
        let sql = "SELECT seed, min(began), max(coalesce(ended, (SELECT max(ended) FROM runs))),
                          iif(count(*) > count(DISTINCT api_version || '/' || namespace), max(began), NULL)
                   FROM parts WHERE resource = ?1 AND (?4 IS NULL OR namespace IN ('', ?4))
                                AND coalesce(ended, ?2) >= ?3 AND began <= ?2 GROUP BY seed";
        let values = params![query.resource, until, since, query.namespace];
        let seeds: Vec<(String, i64, i64, Option<i64>)> = self
            .database
            .prepare(sql)?
            .query_map(values, |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        let hole = self.first_hole(since, until, oldest)?;
        let mut spans = Vec::new();
        for (seed, began, ended, began_anew) in seeds {
            let interruption = began_anew.map(|time| format!("its recording began anew at {:.0}", timestamp(time)));
            let mut span = RecordedSpan {
                seed,
                labels: BTreeMap::new(),
                on_demand: true,
                since: timestamp(began.max(oldest)),
                until: timestamp(ended),
                is_selective: false,
                gap: hole.clone().or(interruption),
            };
            self.look_through(&mut span, query, (since.max(began).max(oldest), until))?;
            spans.push(span);
        }
        Ok(spans)
    }

    fn first_hole(&self, since: i64, until: i64, oldest: i64) -> anyhow::Result<Option<String>> {
        if since < oldest {
            return Ok(Some(format!("the history begins at {:.0}", timestamp(oldest))));
        }
        let runs: Vec<(i64, i64)> = self
            .database
            .prepare("SELECT began, ended FROM runs ORDER BY id")?
            .query_map([], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        let next_starts = runs.iter().skip(1).map(|(began, _)| *began).chain([i64::MAX]);
        let hole = runs
            .iter()
            .zip(next_starts)
            .find(|((_, ended), next)| *ended <= until && *next > since);
        Ok(hole.map(|((_, ended), _)| format!("nothing was recorded for a while after {:.0}", timestamp(*ended))))
    }

    /// Goes through what the seed's records say of the resource within a time.
    fn look_through(
        &mut self,
        span: &mut RecordedSpan,
        query: &ChangeQuery,
        (from, to): (i64, i64),
    ) -> anyhow::Result<()> {
        let Some(id) = self.seed_id(&span.seed)? else {
            return Ok(());
        };
        let sql = "SELECT DISTINCT time FROM changes WHERE object = ? AND time > ? AND time <= ?";
        let times: Vec<i64> = self
            .database
            .prepare_cached(sql)?
            .query_map([id, from, to], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for time in std::iter::once(from).chain(times) {
            let Some((record, _)) = self.record(id, time)? else {
                continue;
            };
            let parts = Vec::from_iter(
                record
                    .parts
                    .iter()
                    .filter(|part| part.resource.qualified_name() == query.resource),
            );
            if parts.is_empty() && record.is_settled && !record.is_asleep && time > from {
                span.gap
                    .get_or_insert(format!("it was not cached from {:.0} on", timestamp(time)));
            }
            for part in parts {
                span.is_selective |= !part.rule.selector.is_empty() || !part.rule.field_selector.is_empty();
                span.on_demand &= part.on_demand;
                let stale = part.failure.as_ref().filter(|_| part.id.is_some());
                let omission = part.rule.omission(&part.resource, query.namespace.as_deref());
                let gap = stale.map(|failure| format!("it was stale from {:.0} on: {}", failure.since, failure.reason));
                span.gap = span.gap.take().or(gap).or(omission);
            }
            span.labels = record.labels;
        }
        Ok(())
    }
}
