//! Telling the archive. Nothing here waits.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use jiff::Timestamp;
use seedlet_client_map::discovery::Resource;
use seedlet_watch::Bookmark;

use super::{Archive, FailureRecord, Note, PartRecord, SeedRecord};
use crate::{
    Collection, Form, Object, Redaction, Rule, Store,
    intake::cells::RowWriter,
    member::{CachedResource, Member, Part},
    rule::Scope,
};

/// One watch of one seed, for as long as it runs.
pub struct Tap {
    /// The seed's name.
    pub seed: String,
    /// What it watches.
    pub resource: Arc<Resource>,
    /// None for all.
    pub namespace: Option<String>,
    /// Differs if the objects are another cluster's, or are chosen or cut differently. They then have no common past.
    pub origin: u64,
    /// How far it has come.
    pub bookmark: Bookmark,
    pub(crate) is_live: AtomicBool,
    /// Set if the cache holds credentials.
    redaction: Option<Redaction>,
}

impl Tap {
    pub(crate) fn new(member: &Member, collection: &Collection, scope: &Scope, rule: &Rule) -> Self {
        let cluster = member
            .handle
            .connection()
            .and_then(|connection| connection.cluster_id().uid().map(String::from));
        let origin = serde_json::json!([
            member.handle.description().uid(),
            cluster,
            rule.selector,
            rule.field_selector,
            rule.prune
        ]);
        Self {
            seed: member.handle.name().into(),
            resource: collection.0.resource.clone(),
            namespace: scope.namespace().map(String::from),
            origin: seedlet_text::stable_hash(&origin.to_string()),
            bookmark: Bookmark::default(),
            is_live: false.into(),
            redaction: rule
                .secret_values
                .then(|| Redaction::new(&Rule::default(), collection.resource())),
        }
    }

    /// Whether it follows its seed now.
    pub fn is_live(&self) -> bool {
        self.is_live.load(Relaxed)
    }

    /// Replaces `out` by what is to be kept of an object: a line of JSON, and its row. It never has credentials.
    pub fn content(&self, object: &Object, out: &mut Vec<u8>) -> anyhow::Result<()> {
        let form = Form {
            version: Some(0),
            ..Form::default()
        };
        let mut row = Vec::new();
        out.clear();
        object.write_json_and_row(form, out, &mut row);
        let Some(redaction) = &self.redaction else {
            out.push(b'\n');
            out.append(&mut row);
            return Ok(());
        };
        let json = String::from_utf8(std::mem::take(out))?;
        let redacted = redaction.apply(&json)?;
        out.extend(redacted.json.bytes().chain([b'\n']));
        RowWriter::new(object.columns(), &self.resource, redaction).rewrite(str::from_utf8(&row)?, &redacted, out);
        Ok(())
    }
}

impl Store {
    /// From now on `archive` is told of all that the cache holds. Call this before the store has seeds.
    pub fn record_to(&self, archive: Arc<dyn Archive>) {
        self.0.archive.get_or_init(|| archive);
    }

    /// None unless there is a history.
    pub fn archive(&self) -> Option<&Arc<dyn Archive>> {
        self.0.archive.get()
    }

    /// Tells of each seed whose phase has changed since it was last told of, or of all. No worker sees that.
    pub fn record_seeds(&self, since: Option<tokio::time::Instant>) {
        let has_changed = |member: &Arc<Member>| since.is_none_or(|since| member.handle.phase_began() >= since);
        self.members()
            .into_iter()
            .filter(has_changed)
            .for_each(|member| self.record_seed(&member));
    }

    pub(crate) fn record_seed(&self, member: &Member) {
        let Some(archive) = self.archive().filter(|_| member.restored.is_cancelled()) else {
            return;
        };
        let generation = self.0.desired.borrow().generation;
        let seed = member.handle.description();
        let mut status = member.handle.status();
        (status.last_contact, status.credential_expiry, status.connections) = (None, None, 0);
        status.workers.clear();
        let cluster = member
            .handle
            .connection()
            .and_then(|connection| connection.cluster_id().uid().map(String::from));
        // Held until the note is queued, so that two notes cannot overtake each other.
        let state = member.state.lock();
        if state.has_left {
            return;
        }
        let is_in_step = state.epoch == *archive.epoch().borrow();
        let parts = state.resources.iter().flat_map(|cached| {
            cached
                .parts
                .iter()
                .map(move |(scope, part)| describe(cached, scope, part, is_in_step))
        });
        archive.note(Note::Seed(Box::new(SeedRecord {
            status,
            labels: seed.labels().clone(),
            namespaces: seed.namespaces().into(),
            is_asleep: seed.is_asleep(),
            cluster: cluster.or_else(|| state.restored_cluster.clone()),
            is_settled: state.generation == Some(generation),
            parts: parts.collect(),
        })));
    }

    pub(crate) fn record_departure(&self, member: &Member) {
        let mut state = member.state.lock();
        state.has_left = true;
        self.archive()
            .inspect(|archive| archive.note(Note::Left(member.handle.name().into())));
    }
}

fn describe(cached: &CachedResource, scope: &Scope, part: &Part, is_in_step: bool) -> PartRecord {
    let failure = part.failure.as_ref().map(|failure| FailureRecord {
        since: failure.since.time,
        reason: failure.reason.clone(),
        code: failure.code,
    });
    let out_of_step = || FailureRecord {
        since: Timestamp::now(),
        reason: "the recorder has lost track".into(),
        code: None,
    };
    PartRecord {
        resource: cached.collection.0.resource.clone(),
        namespace: scope.namespace().map(String::from),
        rule: cached.rule.clone(),
        on_demand: cached.on_demand,
        has_table: part.has_table,
        failure: failure.or_else(|| (!is_in_step).then(out_of_step)),
        columns: part.columns.clone(),
        id: None,
        version: None,
    }
}
