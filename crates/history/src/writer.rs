//! From notes to rows.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
};

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};
use seedlet_fleet_store::{
    Intent, Object,
    past::{Note, SeedRecord, Tap},
};
use seedlet_watch::TableColumn;

use crate::{
    Settings,
    content::{self, Packer, checksum},
    database::{self, Role, SEEDS},
    queue::{Batch, Next},
    reader,
};

/// A read unpacks half as many states on average, and each whole one takes the room of eight differences.
const LONGEST_CHAIN: i64 = 40;
/// In milliseconds: how often a part that is quiet has its time written.
const SEEN_INTERVAL: i64 = 300_000;

pub struct Writer {
    pub(crate) database: Connection,
    pub(crate) settings: Settings,
    pub(crate) file_bytes: u64,
    /// The last row that pruning has looked at.
    pub(crate) pruned: i64,
    log_bytes: u64,
    run: i64,
    packer: Packer,
    /// The parts that have told all in this run, by the address of their tap.
    parts: HashMap<usize, Part>,
    /// Since the last commit.
    rows: usize,
}

struct Part {
    id: i64,
    tap: Weak<Tap>,
    /// That of the seed, up to which all is written.
    version: Option<u64>,
    seen: i64,
    /// The last two, as the file has them.
    stored: (Option<u64>, i64),
}

/// One change, before it is packed. An empty state is none.
struct Row<'a> {
    part: i64,
    key: (&'a str, &'a str),
    time: i64,
    not_before: Option<i64>,
    role: Role,
    version: u64,
    old: &'a [u8],
    new: &'a [u8],
}

/// For each part that is live: the address of its tap, and its version.
pub struct Bookmarks(Vec<(usize, Option<u64>)>);

fn address(tap: &Arc<Tap>) -> usize {
    Arc::as_ptr(tap).addr()
}

impl Writer {
    pub fn open(settings: &Settings) -> anyhow::Result<Self> {
        let log_bytes = (settings.max_bytes / 4).min(64 << 20);
        let file_bytes = settings.max_bytes - log_bytes;
        Ok(Self {
            database: database::open_for_writing(&settings.path, file_bytes, log_bytes)?,
            settings: settings.clone(),
            file_bytes,
            pruned: 0,
            log_bytes,
            run: 0,
            packer: Packer::default(),
            parts: HashMap::new(),
            rows: 0,
        })
    }

    /// Each row can touch a page of its own, and a commit must fit into the log.
    pub fn batch_size(&self) -> usize {
        usize::try_from(self.log_bytes / database::PAGE_BYTES / 6).map_or(1, |rows| rows.max(1))
    }

    pub fn end_of_the_last_run(&self) -> anyhow::Result<i64> {
        let latest = "SELECT max(coalesce((SELECT max(ended) FROM runs), 0), coalesce((SELECT time FROM changes ORDER BY id DESC LIMIT 1), 0))";
        Ok(self.database.query_row(latest, [], |row| row.get(0))?)
    }

    pub fn oldest(&self) -> anyhow::Result<Option<Timestamp>> {
        Ok(reader::oldest(&self.database)?.map(database::timestamp))
    }

    pub fn begin_run(&mut self, time: i64) -> anyhow::Result<()> {
        self.database
            .execute("INSERT INTO runs (began, ended) VALUES (?1, ?1)", [time])?;
        self.run = self.database.last_insert_rowid();
        Ok(())
    }

    /// Call this before taking a batch. All that they cover is then in the queue, or written.
    pub fn read_bookmarks(&mut self) -> Bookmarks {
        let live = self.parts.iter().filter_map(|(address, part)| {
            let tap = part.tap.upgrade().filter(|tap| tap.is_live())?;
            Some((
                *address,
                tap.bookmark.version().and_then(|version| version.parse().ok()),
            ))
        });
        Bookmarks(live.collect())
    }

    pub fn write(&mut self, batch: &Batch, Bookmarks(bookmarks): Bookmarks) -> anyhow::Result<()> {
        self.database.execute_batch("BEGIN")?;
        let mut bookmarks = HashMap::<_, _>::from_iter(bookmarks);
        for (time, note) in &batch.notes {
            match note {
                Note::Listed(tap, columns, objects) => {
                    // It is from before the list, perhaps of another history.
                    bookmarks.remove(&address(tap));
                    self.listed(*time, tap, columns, objects)?;
                }
                Note::Changed(tap, old, new, stale_since) => {
                    self.changed(*time, tap, old.as_ref(), new.as_ref(), *stale_since)?;
                }
                Note::Seed(record) => self.seed(*time, record)?,
                Note::Left(seed) => self.left(*time, seed)?,
            }
        }
        let has_caught_up = matches!(batch.then, Next::Rest | Next::Stop);
        for (address, version) in bookmarks.into_iter().filter(|_| has_caught_up) {
            if let Some(part) = self.parts.get_mut(&address) {
                part.version = part.version.max(version);
                part.seen = batch.complete_until;
            }
        }
        self.store_positions(batch.then == Next::Stop)?;
        self.database
            .prepare_cached("UPDATE runs SET ended = ? WHERE id = ?")?
            .execute([batch.complete_until, self.run])?;
        self.rows = 0;
        Ok(self.database.execute_batch("COMMIT")?)
    }

    /// Those that left while nothing was recorded.
    pub fn note_the_absent(&mut self, time: i64, is_present: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        let recorded = reader::present_objects(&self.database, SEEDS)?;
        self.database.execute_batch("BEGIN")?;
        for (_, (_, seed)) in recorded.iter().filter(|(_, (_, seed))| !is_present(seed)) {
            self.left(time, seed)?;
        }
        Ok(self.database.execute_batch("COMMIT")?)
    }

    fn store_positions(&mut self, is_the_last_time: bool) -> anyhow::Result<()> {
        let mut update = self
            .database
            .prepare_cached("UPDATE parts SET version = ?, seen = ? WHERE id = ?")?;
        for part in self.parts.values_mut() {
            if part.version != part.stored.0 || part.seen - part.stored.1 >= SEEN_INTERVAL || is_the_last_time {
                update.execute(params![
                    part.version.map(|version| version.to_string()),
                    part.seen,
                    part.id
                ])?;
                part.stored = (part.version, part.seen);
            }
        }
        self.parts.retain(|_, part| part.tap.strong_count() > 0);
        Ok(())
    }

    /// Writes how the objects differ from what the file has.
    fn listed(&mut self, time: i64, tap: &Arc<Tap>, columns: &[TableColumn], objects: &[Object]) -> anyhow::Result<()> {
        let (part, seen) = self.open_part(time, tap)?;
        let headings = serde_json::to_string(columns)?;
        if reader::headings(&self.database, part, time)?.as_ref() != Some(&headings) {
            self.database.execute(
                "INSERT OR REPLACE INTO headings VALUES (?, ?, ?)",
                params![part, time, headings],
            )?;
        }
        let resource = tap.resource.qualified_name();
        let mut new = Vec::new();
        let mut compare = |writer: &mut Self, key: (&str, &str), object: Option<&Object>| {
            new.clear();
            object.map_or(Ok(()), |object| tap.content(object, &mut new))?;
            let id = writer.object_id(part, key)?;
            if reader::latest(&writer.database, id)?.map(|(_, sum)| sum) == object.map(|_| checksum(&new)) {
                return Ok(());
            }
            let old = reader::state_at(&writer.database, &mut writer.packer, id, i64::MAX)?;
            let old = old.map(|(_, content)| content).unwrap_or_default();
            let role = if seen.is_some() {
                let intents = [&old, &new].map(|state| Intent::of(content::json_of(state)));
                content::role(&resource, &old, &new, intents)
            } else {
                Role::Baseline
            };
            let version = object.map_or(0, Object::version);
            writer.insert(&Row {
                part,
                key,
                time,
                not_before: seen,
                role,
                version,
                old: &old,
                new: &new,
            })
        };
        let listed = HashSet::<_>::from_iter(objects.iter().map(|object| (object.namespace(), object.name())));
        for (_, (namespace, name)) in reader::present_objects(&self.database, part)? {
            if !listed.contains(&(&namespace, &name)) {
                compare(self, (&namespace, &name), None)?;
            }
        }
        for object in objects {
            compare(self, (object.namespace(), object.name()), Some(object))?;
        }
        Ok(())
    }

    /// Returns its id, and when it was last live unless it is new. Until its bookmark is read, it cannot be resumed.
    fn open_part(&mut self, time: i64, tap: &Arc<Tap>) -> anyhow::Result<(i64, Option<i64>)> {
        let place = params![
            tap.seed,
            tap.resource.qualified_name(),
            tap.resource.version,
            tap.namespace.as_deref().unwrap_or_default()
        ];
        let origin = tap.origin.cast_signed();
        let sql = "SELECT id, origin, seen FROM parts WHERE seed = ? AND resource = ? AND api_version = ? AND namespace = ? AND ended IS NULL";
        let open: Option<(i64, i64, i64)> = self.database.query_row(sql, place, |row| row.try_into()).optional()?;
        let (id, seen) = match open {
            Some((id, theirs, seen)) if theirs == origin => {
                let earlier = self
                    .parts
                    .extract_if(|_, part| part.id == id)
                    .map(|(_, part)| part.seen)
                    .max();
                (id, Some(earlier.unwrap_or(seen)))
            }
            _ => {
                self.database.execute(
                    "UPDATE parts SET ended = ? WHERE id = ?",
                    params![time, open.map(|(id, ..)| id)],
                )?;
                let sql = "INSERT INTO parts (seed, resource, api_version, namespace, origin, began, seen) VALUES (?, ?, ?, ?, ?, ?6, ?6)";
                self.database
                    .execute(sql, [place, params![origin, time]].concat().as_slice())?;
                (self.database.last_insert_rowid(), None)
            }
        };
        self.database
            .execute("UPDATE parts SET version = NULL WHERE id = ?", [id])?;
        let seen_now = seen.filter(|_| !tap.is_live()).unwrap_or(time);
        let part = Part {
            id,
            tap: Arc::downgrade(tap),
            version: None,
            seen: seen_now,
            stored: (None, seen_now),
        };
        self.parts.insert(address(tap), part);
        Ok((id, seen))
    }

    fn changed(
        &mut self,
        time: i64,
        tap: &Arc<Tap>,
        old: Option<&Object>,
        new: Option<&Object>,
        stale_since: Option<Timestamp>,
    ) -> anyhow::Result<()> {
        // Its list is yet to come, and will have this.
        let (Some(part), Some(object)) = (self.parts.get_mut(&address(tap)), new.or(old)) else {
            return Ok(());
        };
        let [mut before, mut after] = [Vec::new(), Vec::new()];
        old.map_or(Ok(()), |old| tap.content(old, &mut before))?;
        new.map_or(Ok(()), |new| tap.content(new, &mut after))?;
        part.version = part.version.map(|version| version.max(content::seed_version(&after)));
        let resource = tap.resource.qualified_name();
        if content::is_a_heartbeat(&resource, &before, &after) {
            return Ok(());
        }
        let row = Row {
            part: part.id,
            key: (object.namespace(), object.name()),
            time,
            not_before: stale_since.map(|since| since.as_millisecond().min(part.seen)),
            role: content::role(&resource, &before, &after, [old, new].map(|state| state?.intent())),
            version: object.version(),
            old: &before,
            new: &after,
        };
        self.insert(&row)
    }

    fn seed(&mut self, time: i64, record: &SeedRecord) -> anyhow::Result<()> {
        let mut record = record.clone();
        let seed = &record.status.name;
        let sql = "SELECT id, resource, api_version, namespace FROM parts WHERE seed = ? AND ended IS NULL";
        let open: Vec<(i64, String, String, String)> = self
            .database
            .prepare_cached(sql)?
            .query_map([seed], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        for (id, resource, version, namespace) in open {
            let is_it = |part: &&mut seedlet_fleet_store::past::PartRecord| {
                (&part.resource.version, part.namespace.as_deref().unwrap_or_default()) == (&version, &namespace)
                    && part.resource.qualified_name() == resource
            };
            match record.parts.iter_mut().find(is_it) {
                Some(part) => part.id = part.columns.as_ref().map(|_| id),
                None if record.is_settled => drop(
                    self.database
                        .execute("UPDATE parts SET ended = ? WHERE id = ?", [time, id])?,
                ),
                None => {}
            }
        }
        // With the run, so that the first note of each run is written.
        let new = format!("{}\n{}", serde_json::to_string(&record)?, self.run).into_bytes();
        let id = self.object_id(SEEDS, ("", seed))?;
        if reader::latest(&self.database, id)?.is_some_and(|(_, sum)| sum == checksum(&new)) {
            return Ok(());
        }
        self.insert(&Row::of_a_seed(seed, time, &new))
    }

    fn left(&mut self, time: i64, seed: &str) -> anyhow::Result<()> {
        self.database.execute(
            "UPDATE parts SET ended = ? WHERE seed = ? AND ended IS NULL",
            params![time, seed],
        )?;
        self.insert(&Row::of_a_seed(seed, time, &[]))
    }

    fn object_id(&self, part: i64, (namespace, name): (&str, &str)) -> anyhow::Result<i64> {
        let key = params![part, namespace, name];
        let mut select = self
            .database
            .prepare_cached("SELECT id FROM objects WHERE part = ? AND namespace = ? AND name = ?")?;
        Ok(match select.query_row(key, |row| row.get(0)).optional()? {
            Some(id) => id,
            None => self
                .database
                .prepare_cached("INSERT INTO objects (part, namespace, name) VALUES (?, ?, ?)")?
                .insert(key)?,
        })
    }

    fn insert(&mut self, row: &Row) -> anyhow::Result<()> {
        let object = self.object_id(row.part, row.key)?;
        // The file lacks the old state if a heartbeat led to it.
        let follows =
            |(depth, sum): &(i64, i32)| *depth < LONGEST_CHAIN && !row.old.is_empty() && *sum == checksum(row.old);
        let depth = reader::latest(&self.database, object)?
            .filter(follows)
            .filter(|_| !row.new.is_empty())
            .map_or(0, |(depth, _)| depth + 1);
        let base = if depth == 0 { &[] } else { row.old };
        let content = (!row.new.is_empty())
            .then(|| self.packer.pack(row.new, base))
            .transpose()?;
        // A large difference counts as several, since no part of a chain can be pruned.
        let pages = content.as_ref().map_or(0, Vec::len) as u64 / database::PAGE_BYTES;
        let depth = if depth == 0 { 0 } else { depth + pages.cast_signed() };
        let sql = "INSERT INTO changes (object, time, not_before, role, version, depth, checksum, content) VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        let values = params![
            object,
            row.time,
            row.not_before,
            row.role as u8,
            row.version.cast_signed(),
            depth,
            checksum(row.new),
            content
        ];
        self.database.prepare_cached(sql)?.execute(values)?;

        // A long list is written in pieces. No reader believes them before the run has reached their time.
        self.rows += 1;
        if self.rows > self.batch_size() {
            self.rows = 0;
            self.database.execute_batch("COMMIT")?;
            self.make_room(false)?;
            self.database.execute_batch("BEGIN")?;
        }
        Ok(())
    }
}

impl<'a> Row<'a> {
    fn of_a_seed(seed: &'a str, time: i64, new: &'a [u8]) -> Self {
        Self {
            part: SEEDS,
            key: ("", seed),
            time,
            not_before: None,
            role: Role::Baseline,
            version: 0,
            old: &[],
            new,
        }
    }
}
