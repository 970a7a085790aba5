//! Gives memory back after most objects have gone.
//!
//! Seeds list at once, so their objects lie mixed, and the few that remain hold on to nearly every page. Copies of
//! them lie together.

use std::sync::Arc;

use crate::{
    Collection, Object, Version,
    storage::{contents::Contents, labels::LabelIndex, object::Stored, pack::Copier},
};

/// Losing fewer objects frees too little to notice.
const FEWEST_GONE: usize = 10_000;
/// The share that may remain. For a moment they take twice their memory.
const REMAINING: usize = 3;

/// Copies of the objects at one version, with their indexes.
#[derive(Default)]
pub(crate) struct Copies {
    version: Version,
    contents: Contents,
    labels: LabelIndex,
    /// Kept until the end, or the copies would take their scattered places.
    originals: Contents,
}

impl Collection {
    pub(crate) fn needs_compacting(&self) -> bool {
        let state = self.0.state.lock();
        let count = state.contents.len();
        count * REMAINING <= state.most_objects && count + FEWEST_GONE <= state.most_objects
    }

    /// Replaces each object with an equal one, unseen by readers. Blocks.
    pub(crate) fn compact(&self) {
        self.adopt(self.copy());
    }

    /// Holds the lock only for a moment.
    pub(crate) fn copy(&self) -> Copies {
        let state = self.0.state.lock();
        let mut copies = Copies {
            version: self.0.clock.now(),
            originals: state.contents.clone(),
            ..Copies::default()
        };
        drop(state);

        let mut copier = Copier::default();
        for Object(original) in copies.originals.scan(None, ("", "")) {
            let body = copier.copy(&original.body);
            let labels = copies.labels.intern(&original.labels);
            let copy = Object(Arc::new(Stored {
                labels,
                body,
                ..Stored::clone(original)
            }));
            copies.contents.replace(None, Some(&copy));
            copies.labels.replace(None, Some(&copy));
        }
        copies
    }

    /// Brings the copies up to date and puts them in place. If the log no longer reaches them, nothing changes.
    pub(crate) fn adopt(&self, mut copies: Copies) {
        let mut state = self.0.state.lock();
        if !state.history.reaches(copies.version) {
            return;
        }
        for change in state.history.changes_after(copies.version) {
            copies.contents.replace(change.old.as_ref(), change.new.as_ref());
            copies.labels.replace(change.old.as_ref(), change.new.as_ref());
        }
        // What is replaced goes with `copies`, after the lock.
        std::mem::swap(&mut state.contents, &mut copies.contents);
        std::mem::swap(&mut state.labels, &mut copies.labels);
        state.most_objects = state.contents.len();
        drop(state);
        self.0.packer.forget_families();
    }
}
