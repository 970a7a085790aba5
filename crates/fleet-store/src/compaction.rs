//! Gives memory back after most objects have gone.
//!
//! Seeds list at once, so their objects lie mixed, and the few that remain hold on to nearly every page. Copies of
//! them lie together.

use std::sync::Arc;

use crate::{Collection, Object, object::Stored, pack::Copier};

/// Losing fewer objects frees too little to notice.
const FEWEST_GONE: usize = 10_000;
/// The share that may remain. For a moment they take twice their memory.
const REMAINING: usize = 3;
/// Readers and seeds get the lock between batches.
const BATCH: usize = 500;

impl Collection {
    pub(crate) fn needs_compacting(&self) -> bool {
        let state = self.0.state.lock();
        let count = state.contents.len();
        count * REMAINING <= state.most_objects && count + FEWEST_GONE <= state.most_objects
    }

    /// Replaces each object with an equal one, unseen by readers. Blocks.
    pub(crate) fn compact(&self) {
        let mut state = self.0.state.lock();
        state.most_objects = state.contents.len();
        // This keeps the originals until the end, or the copies would take their scattered places.
        let originals = state.contents.clone();
        drop(state);

        let mut copier = Copier::default();
        let mut objects = originals.scan(None, ("", "")).peekable();
        while objects.peek().is_some() {
            let mut state = self.0.state.lock();
            for original in objects.by_ref().take(BATCH) {
                let current = state.contents.get(original.seed(), original.key());
                if current.is_some_and(|current| Arc::ptr_eq(&current.0, &original.0)) {
                    let copy = copy(original, &mut copier);
                    state.contents.replace(Some(original), Some(&copy));
                    state.labels.remove(original);
                    state.labels.insert(&copy);
                }
            }
            parking_lot::MutexGuard::unlock_fair(state);
        }
    }
}

fn copy(original: &Object, copier: &mut Copier) -> Object {
    Object(Arc::new(Stored { body: copier.copy(&original.0.body), ..Stored::clone(&original.0) }))
}
