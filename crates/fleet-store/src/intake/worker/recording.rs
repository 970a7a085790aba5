//! What one feed tells the archive.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use jiff::Timestamp;
use seedlet_watch::Step;

use crate::{
    Collection, Selection,
    intake::sink::Intake,
    past::{Archive, Note, Tap},
};

pub struct Recording {
    pub archive: Arc<dyn Archive>,
    pub tap: Arc<Tap>,
    pub stale_since: Option<Timestamp>,
    /// Whether the collection has all that the feed follows.
    pub is_listed: bool,
}

impl Recording {
    /// Has `intake` take in the step, and tells what that has changed.
    pub fn take_in(&mut self, step: Step, intake: &mut Intake, collection: &Collection) {
        let key = match &step {
            Step::Applied(object) => Some(object.key()),
            Step::Deleted(key) => Some(key.clone()),
            _ => None,
        };
        let get = || {
            key.as_ref()
                .and_then(|key| collection.get(&self.tap.seed, &key.namespace, &key.name))
        };
        let has_listed = matches!(step, Step::ListEnded);
        match step {
            Step::Stale(_) => drop(self.stale_since.get_or_insert_with(Timestamp::now)),
            Step::ListEnded | Step::Resumed => self.stale_since = None,
            _ => {}
        }
        if matches!(step, Step::Stale(_) | Step::ListBegan | Step::Resumed) {
            self.tap.is_live.store(matches!(step, Step::Resumed), Relaxed);
        }
        let old = get();
        intake.take_in(step);
        let new = get();
        if old.as_ref().map(crate::Object::version) != new.as_ref().map(crate::Object::version) {
            self.archive
                .note(Note::Changed(self.tap.clone(), old, new, self.stale_since));
        }
        if has_listed {
            self.is_listed = true;
            self.tell_all(intake, collection);
            self.tap.is_live.store(true, Relaxed);
        }
    }

    pub fn tell_all(&self, intake: &Intake, collection: &Collection) {
        if self.is_listed {
            let of_the_seed = Selection::default().seed(&self.tap.seed);
            let objects = collection.list(&self.tap.namespace.iter().fold(of_the_seed, Selection::namespace));
            self.archive
                .note(Note::Listed(self.tap.clone(), intake.columns().clone(), objects));
        }
    }
}
