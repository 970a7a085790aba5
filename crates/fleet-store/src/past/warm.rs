//! A warm restart: a seed gets its last recorded objects, which are stale until its watches have resumed.

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use jiff::Timestamp;
use seedlet_client_map::discovery::Catalog;
use seedlet_text::describe;
use seedlet_watch::{Checkpoint, Step};
use tokio::{sync::Semaphore, time::timeout};

use super::{Archive, PartRecord};
use crate::{
    Store,
    intake::sink::Intake,
    member::{CachedResource, Member, Part},
    rule::Scope,
};

/// After this, the seed is listed as if there were no history.
const PATIENCE: Duration = Duration::from_secs(60);
static AT_ONCE: Semaphore = Semaphore::const_new(2);

/// One part, loaded and not yet shown.
struct Loaded {
    record: PartRecord,
    intake: Intake,
    checkpoint: Checkpoint,
}

impl Store {
    /// Cancels the member's token `restored` when it is done, however that went.
    pub(crate) fn restore(&self, member: &Arc<Member>) {
        let Some(archive) = self.archive().cloned() else {
            return member.restored.cancel();
        };
        let (store, member) = (self.clone(), member.clone());
        self.0.supervisor_runtime.spawn(async move {
            let (for_loading, of_the_member) = (store.clone(), member.clone());
            let load = async {
                let turn = AT_ONCE.acquire().await?;
                let load = move || for_loading.load(&*archive, &of_the_member).inspect(|_| drop(turn));
                tokio::task::spawn_blocking(load).await?
            };
            match timeout(PATIENCE, load).await.unwrap_or_else(|late| Err(late.into())) {
                Ok((cluster, parts)) => store.show(&member, cluster, parts),
                Err(error) => tracing::warn!(
                    seed = member.handle.name(),
                    error = describe(error.as_ref()),
                    "no warm start"
                ),
            }
            member.restored.cancel();
            store.record_seed(&member);
        });
    }

    /// Blocks.
    fn load(&self, archive: &dyn Archive, member: &Member) -> anyhow::Result<(Option<String>, Vec<Loaded>)> {
        let seed = member.handle.description();
        let last = archive.last(seed.name())?;
        let Some(last) = last.filter(|last| last.status.uid == member.handle.status().uid && !seed.is_paused()) else {
            return Ok((None, Vec::new()));
        };
        let mut loaded = Vec::new();
        for record in last.parts {
            let (Some(id), Some(version), Some(columns)) = (record.id, &record.version, &record.columns) else {
                continue;
            };
            // The history has no credentials.
            if record.rule.secret_values || !self.cache().take_up(&seed, &record) {
                continue;
            }
            let collection = self.collection_for(&record.resource);
            let mut intake = Intake::new(&collection, member, record.namespace.as_deref(), &record.rule);
            let columns = if record.has_table { columns.to_vec() } else { Vec::new() };
            intake.set_columns(columns.clone());
            intake.take_in(Step::ListBegan);
            let mut newest = None;
            archive.objects(id, None, Timestamp::MAX, &mut |recorded| {
                ensure!(!member.restored.is_cancelled(), "it has taken too long");
                let version = intake.add_recorded(&recorded, false);
                newest = newest.take().max(version.map(|version| (version, recorded.key)));
                Ok(())
            })?;
            let checkpoint = Checkpoint {
                version: version.clone(),
                newest: newest.map(|(version, key)| (key, version.to_string())),
                columns,
            };
            loaded.push(Loaded {
                record,
                intake,
                checkpoint,
            });
        }
        Ok((last.cluster, loaded))
    }

    fn show(&self, member: &Member, cluster: Option<String>, parts: Vec<Loaded>) {
        // Held throughout, so that a seed which leaves meanwhile leaves nothing behind.
        let mut state = member.state.lock();
        if state.has_left || parts.is_empty() {
            return;
        }
        let resources = parts.iter().map(|loaded| (*loaded.record.resource).clone());
        state.catalog = Some(Catalog::of(resources, Some("it is not connected yet")));
        state.restored_cluster = cluster;
        for Loaded {
            record,
            mut intake,
            checkpoint,
        } in parts
        {
            intake.take_in(Step::ListEnded);
            let part = Part {
                checkpoint: Some(checkpoint.into()),
                ..Part::recorded(&record, Some(intake.columns().clone()), Timestamp::now())
            };
            state.add_part(&self.collection_for(&record.resource), &record, part);
        }
        drop(state);
        self.0.progress.send_replace(());
    }
}

impl crate::member::MemberState {
    pub(super) fn add_part(&mut self, collection: &crate::Collection, record: &PartRecord, part: Part) {
        if self.cached_in(collection).is_none() {
            let cached = CachedResource::new(collection.clone(), record.rule.clone(), [].into(), record.on_demand);
            self.resources.push(cached);
        }
        let scope = record.namespace.clone().map_or(Scope::All, Scope::Namespace);
        if let Some(cached) = self.cached_in(collection) {
            cached.parts.insert(scope, part);
        }
    }
}
