//! What the targets of one controller on one seed share.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use kube::api::ObjectMeta;
use parking_lot::Mutex;
use seedlet_supervisor::{Context, status::Mode};
use seedlet_watch::ObjectKey;

use super::marks;
use crate::engine::{Immutable, Writes};

pub struct Writer {
    pub name: &'static str,
    mode: Mode,
    pub context: Context,
    pub writes: Writes,
    /// By object. Only what our own comparison could not tell is kept.
    answers: Mutex<HashMap<String, (Question, Answer)>>,
    /// The objects that each key has applied, but for those that name that key themselves.
    shared: Mutex<BTreeMap<ObjectKey, BTreeSet<ObjectKey>>>,
}

/// What an apply does to an object: the hashes of what is wanted, and of what is there.
#[derive(Clone, Copy, PartialEq)]
pub struct Question {
    pub wanted: u64,
    pub live: u64,
}

#[derive(Clone)]
pub enum Answer {
    NoChange,
    Refused(Immutable),
}

impl Writer {
    pub fn new(name: &'static str, mode: Mode, context: &Context) -> Arc<Self> {
        Arc::new(Self {
            name,
            mode,
            context: context.clone(),
            writes: Writes::default(),
            answers: Mutex::default(),
            shared: Mutex::default(),
        })
    }

    pub fn mode(&self) -> Mode {
        if self.context.may_write() {
            self.mode
        } else {
            Mode::Observe
        }
    }

    pub fn recall(&self, object: &str, question: Question) -> Option<Answer> {
        let answers = self.answers.lock();
        let (asked, answer) = answers.get(object)?;
        (*asked == question).then(|| answer.clone())
    }

    pub fn remember(&self, object: &str, question: Question, answer: Answer) {
        self.answers.lock().insert(object.into(), (question, answer));
    }

    pub fn forget(&self, object: &str) {
        self.answers.lock().remove(object);
    }

    /// The keys to reconcile when this object changes.
    pub fn requesters_of(&self, key: &ObjectKey, object: &ObjectMeta) -> Vec<ObjectKey> {
        let shared = self.shared.lock();
        let others = shared.iter().filter(|(_, objects)| objects.contains(key));
        let others = others.map(|(requester, _)| requester.clone());
        others.chain(marks::requester_of(object, self.name)).collect()
    }

    /// Returns whether that is news.
    pub fn share(&self, requester: &ObjectKey, object: &ObjectKey) -> bool {
        self.shared
            .lock()
            .entry(requester.clone())
            .or_default()
            .insert(object.clone())
    }

    /// A key says anew in each reconciliation what it wants.
    pub fn unshare_all(&self, requester: &ObjectKey) {
        self.shared.lock().remove(requester);
    }
}
