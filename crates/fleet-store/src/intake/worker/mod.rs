//! The worker that fills the store. One task does all of a seed's writing, so nothing arrives after a removal.
//!
//! `plan` says which watches a seed should have, `seed_cache` runs them as `feed`s, and `report` tells the supervisor.

mod feed;
mod plan;
mod recording;
mod report;
mod seed_cache;

use std::sync::Arc;

use anyhow::Context as _;
use seedlet_supervisor::{Context, Departure, SeedHandle, Worker};

use self::seed_cache::SeedCache;
use crate::{Collection, Store, member::Member};

/// Fills a [`Store`]. It only reads, so it runs on every replica and in every shard.
pub struct CacheWorker(pub(crate) Store);

impl Worker for CacheWorker {
    fn name(&self) -> &'static str {
        "cache"
    }

    fn writes(&self) -> bool {
        false
    }

    fn cleans_up(&self, _: &seedlet_supervisor::Seed) -> bool {
        false
    }

    fn seed_changed(&self, seed: &SeedHandle) {
        let store = &self.0;
        let description = seed.description();
        // One that an earlier supervisor left behind.
        if let Some(earlier) = store.member(seed.name()).filter(|member| member.handle != *seed) {
            store.0.members.write().remove(seed.name());
            store.drop_objects_of(&earlier);
        }
        let member = store.member(seed.name()).unwrap_or_else(|| {
            let member = Arc::new(Member::new(seed));
            store.0.members.write().insert(seed.name().into(), member.clone());
            store.restore(&member);
            member
        });
        let before = std::mem::replace(&mut *member.described.lock(), description.clone());
        if before.labels() != description.labels() {
            store.cache().seed_relabelled(&before, &description);
            member.labels.write().clone_from(description.labels());
            store.collections().iter().for_each(Collection::seed_relabelled);
            store.record_seed(&member);
        }
        store.0.progress.send_replace(());
    }

    fn seed_ended(&self, seed: &SeedHandle) {
        // Readers must not take our own stop for the deletion of every object.
        if seed.departure() == Some(Departure::Shutdown) {
            if let Some(member) = self.0.member(seed.name()) {
                member.state.lock().mark_stale("seedlet is stopping");
            }
            return;
        }
        let removed = self.0.0.members.write().remove(seed.name());
        if let Some(member) = removed {
            self.0.record_departure(&member);
            self.0.drop_objects_of(&member);
        }
    }

    async fn run(&self, context: Context) -> anyhow::Result<()> {
        let member = self.0.member(context.seed().name()).context("the seed is gone")?;
        context
            .token()
            .run_until_cancelled(SeedCache::new(&self.0, &context, member).run())
            .await;
        Ok(())
    }
}

impl Store {
    /// The worker that fills this store. Give it to one supervisor.
    pub fn worker(&self) -> CacheWorker {
        CacheWorker(self.clone())
    }
}
