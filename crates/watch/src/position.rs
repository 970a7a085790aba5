//! Where a copy stands in its server's history, and the check that the server still has that history.
//!
//! After a restore from an older etcd, a watch from our version would wait in silence, or skip what differs.

use std::{collections::VecDeque, sync::Arc};

use kube::{Client, Resource};
use parking_lot::Mutex;

use crate::{
    Exchange, ObjectKey, Query, RawObject, TableColumn,
    list::{Page, Part},
    query::Ask,
    request::{self, Error},
};

/// Enough that the newest object is still known after a few were created and deleted again.
const MOST_WITNESSES: usize = 8;

#[derive(Default)]
pub struct Position {
    pub version: String,
    /// Which cluster the version is from, where the client can come to lead to another.
    pub cluster: Option<u64>,
    /// Whether it is from an earlier process, which numbered its clusters differently.
    is_restored: bool,
    /// The latest changes, newest first. A restore that loses any change loses these.
    witnesses: VecDeque<Witness>,
}

struct Witness {
    key: ObjectKey,
    /// None if the object was deleted.
    version: Option<String>,
}

/// Where a copy stood when it was stored.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// What its [`Bookmark`] said.
    pub version: String,
    /// The object with the highest version, and that version.
    pub newest: Option<(ObjectKey, String)>,
    /// Those of its cells.
    pub columns: Vec<TableColumn>,
}

/// Shows the version up to which a [`ListWatch`](crate::ListWatch)'s steps have been taken. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Bookmark(Arc<Mutex<String>>);

impl Bookmark {
    /// None until a list has ended.
    pub fn version(&self) -> Option<String> {
        Some(self.0.lock().clone()).filter(|version| !version.is_empty())
    }

    pub(crate) fn set(&self, version: &String) {
        self.0.lock().clone_from(version);
    }
}

pub enum Verdict {
    /// A watch can go on from our version. The server is at this one.
    Resume(u64),
    ListAgain(&'static str),
}

impl Position {
    pub fn at(checkpoint: &Checkpoint) -> Self {
        let witness = checkpoint.newest.clone().map(|(key, version)| Witness {
            key,
            version: Some(version),
        });
        Self {
            version: checkpoint.version.clone(),
            cluster: None,
            is_restored: true,
            witnesses: witness.into_iter().collect(),
        }
    }

    /// Keeps the newest object of a list as its witness.
    pub fn note_item(&mut self, object: &RawObject) {
        let newest = self
            .witnesses
            .front()
            .and_then(|witness| number(witness.version.as_deref()));
        if number(object.meta().resource_version.as_deref()) > newest {
            self.witnesses.clear();
            self.note_applied(object);
        }
    }

    pub fn note_applied(&mut self, object: &RawObject) {
        if let Some(version) = &object.meta().resource_version {
            self.note(Witness {
                key: object.key(),
                version: Some(version.clone()),
            });
        }
    }

    pub fn note_deleted(&mut self, key: ObjectKey) {
        self.note(Witness { key, version: None });
    }

    fn note(&mut self, witness: Witness) {
        self.witnesses.retain(|older| older.key != witness.key);
        self.witnesses.truncate(MOST_WITNESSES - 1);
        self.witnesses.push_front(witness);
    }

    pub fn has_reached(&self, version: u64) -> bool {
        number(Some(&self.version)).is_some_and(|ours| ours >= version)
    }

    /// Asks whether the server has reached our version, and had our newest object and deletion at that version.
    pub async fn check(&mut self, client: &Client, query: &Query, exchange: &Arc<Exchange>) -> Result<Verdict, Error> {
        let is_borne_out = async |witness: Option<&Witness>| {
            let Some(witness) = witness else { return Ok(true) };
            let answer = first_of(client, query.object_at(&witness.key, &self.version), exchange).await;
            self.bears_out(witness, answer)
        };
        let (current, present, absent) = tokio::join!(
            first_of(client, query.current_version(), exchange),
            is_borne_out(self.witnesses.iter().find(|witness| witness.version.is_some())),
            is_borne_out(self.witnesses.iter().find(|witness| witness.version.is_none())),
        );
        let (_, current) = current?;
        if std::mem::take(&mut self.is_restored) {
            self.cluster = exchange.cluster();
        }
        if exchange.cluster() != self.cluster {
            return Ok(Verdict::ListAgain("this is another cluster"));
        }
        let (Some(current), Some(ours)) = (number(current.as_deref()), number(Some(&self.version))) else {
            return Ok(Verdict::ListAgain("the server's versions cannot be compared"));
        };
        let is_borne_out = match present.and_then(|present| Ok(present && absent?)) {
            Ok(is_borne_out) => is_borne_out,
            Err(error) if matches!(error, Error::Connection(_)) || error.retry_after().is_some() => return Err(error),
            Err(_) => return Ok(Verdict::ListAgain("the server cannot show its earlier state")),
        };
        if current < ours || !is_borne_out {
            return Ok(Verdict::ListAgain("the server has gone back to an earlier state"));
        }
        Ok(Verdict::Resume(current))
    }

    fn bears_out(&self, witness: &Witness, answer: Result<First, Error>) -> Result<bool, Error> {
        match answer {
            // A server that ignores the version or the selector says nothing against us.
            Ok((_, version)) if version.as_ref() != Some(&self.version) => Ok(true),
            Ok((Some(other), _)) if other.key() != witness.key => Ok(true),
            Ok((object, _)) => Ok(object.and_then(|object| object.meta().resource_version.clone()) == witness.version),
            // Nor does one that has compacted the version, or does not know the parameters.
            Err(error) if matches!(error.code(), Some(400 | 403 | 410 | 422)) => Ok(true),
            Err(error) => Err(error),
        }
    }
}

/// The first object of a list, and the list's version.
type First = (Option<RawObject>, Option<String>);

async fn first_of(client: &Client, ask: Ask, exchange: &Arc<Exchange>) -> Result<First, Error> {
    let mut page = Page::new(request::send(client, ask, exchange).await?.into_body());
    let mut first = None;
    loop {
        match page.next().await? {
            Part::Object(object) => first = first.or(Some(object)),
            Part::Columns(_) => {}
            Part::End(metadata) => return Ok((first, metadata.resource_version)),
        }
    }
}

fn number(version: Option<&str>) -> Option<u64> {
    version?.parse().ok()
}
